#include "wdro/terms/constraint_term.hpp"

#include <algorithm>

#include "wdro/tuning.hpp"

namespace wdro {

ConstraintTerm::ConstraintTerm(Polyhedron polyhedron, Workers& workers)
    : polyhedron_(std::move(polyhedron)),
      workers_(workers),
      anchor_(Vector::Zero(polyhedron_.rows())),
      multiplier_(anchor_) {}

void ConstraintTerm::set_slopes(double loss_slope, double penalty_slope) {
  loss_slope_ = loss_slope;
  stiffness_ = kTuning.constraints.lead * std::max(1.0, penalty_slope / loss_slope);
}

void ConstraintTerm::set_sharpness(double sharpness) { sharpness_ = stiffness_ * sharpness; }

void ConstraintTerm::move_to(const Vector& x) {
  x_ = x;
  slack_ = polyhedron_.times(x) + polyhedron_.constant;
  aim(Vector::Zero(x.size()));
}

void ConstraintTerm::aim(const Vector& direction) {
  direction_ = direction;
  change_ = polyhedron_.times(direction);
}

void ConstraintTerm::advance(double step) {
  x_ += step * direction_;
  slack_ += step * change_;
}

Vector ConstraintTerm::multipliers_at(double step) const {
  return polyhedron_.admissible(anchor_ - sharpness_ * (slack_ + step * change_));
}

double ConstraintTerm::slope(double step) { return -multipliers_at(step).dot(change_); }

Vector ConstraintTerm::gradient() {
  multiplier_ = multipliers_at(0);
  tight_.clear();
  for (Index i = 0; i < polyhedron_.rows(); ++i) {
    if (i < polyhedron_.equations || multiplier_[i] > 0) tight_.push_back(i);
  }
  return polyhedron_.transposed(-multiplier_, x_.size());
}

double ConstraintTerm::movement() const {
  return (multiplier_ - anchor_).squaredNorm() / sharpness_;
}

// A step on to a tight row costs its multiplier, or the loss's slope if it passes a kink.
double ConstraintTerm::gap() const {
  double total = 0;
  for (const Index i : tight_) {
    const double rounding = kTuning.certificate.rounding * polyhedron_.terms(i, x_);
    total += std::max(std::abs(multiplier_[i]), loss_slope_) *
             std::max(std::abs(slack_[i]) - rounding, 0.0);
  }
  return total;
}

std::optional<Vector> ConstraintTerm::feasible(const Vector& x) const {
  if (is_empty()) return x;
  Indices zeros;
  for (Index j = 0; j < x.size(); ++j) {
    if (x[j] == 0) zeros.push_back(j);
  }
  if (auto found = polyhedron_.point_near(x, tight_, zeros, workers_)) return found;
  return polyhedron_.point_near(x, {}, {}, workers_);
}

void ConstraintTerm::add_hessian(Matrix& lower) {
  const Polyhedron& set = polyhedron_;
  for (const Index i : tight_) {
    for (Index b = set.starts[i]; b < set.starts[i + 1]; ++b) {
      for (Index a = b; a < set.starts[i + 1]; ++a) {
        lower(set.columns[a], set.columns[b]) += sharpness_ * set.values[a] * set.values[b];
      }
    }
  }
}

Vector ConstraintTerm::hessian_times(const Vector& v) const {
  Vector out = Vector::Zero(v.size());
  for (const Index i : tight_) polyhedron_.add_row(i, sharpness_ * polyhedron_.times(i, v), out);
  return out;
}

void ConstraintTerm::add_outline(Outline& outline) const {
  const Polyhedron& set = polyhedron_;
  const Index coupled =
      std::count_if(tight_.begin(), tight_.end(), [&](Index i) { return !set.is_limit(i); });
  outline.is_exact &= coupled == 0;
  outline.is_diagonal |= coupled > kTuning.constraints.most_left_out;
  for (const Index i : tight_) {
    if (!set.is_limit(i) && !outline.is_diagonal) continue;
    for (Index k = set.starts[i]; k < set.starts[i + 1]; ++k) {
      outline.unknowns.diagonal[set.columns[k]] += sharpness_ * set.values[k] * set.values[k];
    }
  }
}

}  // namespace wdro

#include "wdro/terms/penalty.hpp"

#include <algorithm>

namespace wdro {

namespace {
// A sum over rows cannot be made exactly zero in floating point. Within this fraction of the size
// of its terms, an entry of the gradient counts as zero.
constexpr double kRoundingAllowance = 1e-11;
}  // namespace

double Penalised::unit() const {
  if (multiplier.size() == 0) return 1;
  Vector sorted = multiplier;
  std::nth_element(sorted.begin(), sorted.begin() + sorted.size() / 2, sorted.end());
  return sorted[sorted.size() / 2];
}

Penalty::Penalty(Penalised penalised, double weight, double typical_slope, Index width,
                 Index classes)
    : penalised_(std::move(penalised)),
      weight_(weight),
      typical_slope_(typical_slope),
      width_(width),
      classes_(classes) {
  const Vector zero = Vector::Zero(penalised_.size());
  if (classes == 1) parts_.push_back({0, -1, zero, zero, zero, {}, {}});
  for (Index j = 0; j < classes; ++j) {
    for (Index k = 0; k < j; ++k)
      parts_.push_back({j * width, k * width, zero, zero, zero, {}, {}});
  }
}

void Penalty::inherit(const Penalty& other) {
  if (other.penalised_.size() != penalised_.size()) return;
  for (Index b = 0; b < length(parts_); ++b) parts_[b].anchor = other.parts_[b].multiplier;
}

void Penalty::move_to(const Vector& x) {
  x_ = x;
  direction_.setZero(x.size());
  for (Part& part : parts_) part.predicted.resize(0);
}

void Penalty::aim(const Vector& direction) { direction_ = direction; }

void Penalty::advance(double step) {
  x_ += step * direction_;
  for (Part& part : parts_) {
    const Vector change = std::max(step, 1.0) * sharpness_ * extract(part, direction_, false);
    part.predicted = part.multiplier + part.jacobian * change;
  }
}

void Penalty::reanchor() {
  for (Part& part : parts_) part.anchor = part.multiplier;
}

// A light penalty is sharpened towards the curvature of the risk. So is a heavy one, because it
// keeps the penalised vector far below its unit.
void Penalty::set_sharpness(double sharpness) {
  const double unit = penalised_.unit(), lightness = typical_slope_ / (weight_ * unit);
  const double factor = lightness < 1 ? 1 / lightness : std::min(lightness, 30.0);
  sharpness_ = sharpness * factor / (typical_slope_ * unit);
}

Vector Penalty::extract(const Part& part, const Vector& x, bool add_fixed) const {
  Vector out(penalised_.size());
  if (penalised_.fixed != 0) out[out.size() - 1] = add_fixed ? penalised_.fixed : 0;
  for (Index k = 0; k < length(penalised_.unknown); ++k) {
    const Index j = penalised_.unknown[k];
    out[k] =
        penalised_.multiplier[k] * (x[part.plus + j] - (part.minus < 0 ? 0 : x[part.minus + j]));
  }
  return out;
}

void Penalty::scatter(const Part& part, const Vector& v, double scale, Vector& out) const {
  for (Index k = 0; k < length(penalised_.unknown); ++k) {
    const double entry = scale * penalised_.multiplier[k] * v[k];
    out[part.plus + penalised_.unknown[k]] += entry;
    if (part.minus >= 0) out[part.minus + penalised_.unknown[k]] -= entry;
  }
}

Vector Penalty::shifted(const Part& part, double step) const {
  return part.anchor + sharpness_ * extract(part, x_ + step * direction_, true);
}

Vector Penalty::pull(const Vector& risk_gradient) const {
  Vector v = Vector::Zero(penalised_.size());
  v.head(length(penalised_.unknown)) =
      risk_gradient(penalised_.unknown).cwiseQuotient(penalised_.multiplier) / -weight_;
  return v;
}

bool Penalty::is_active(Index entry) const {
  const auto is_moved = [&](const Part& part) {
    return part.multiplier[entry] != part.shifted[entry];
  };
  return std::any_of(parts_.begin(), parts_.end(), is_moved);
}

Vector Penalty::with_zeros(Vector x) const {
  for (Index k = 0; k < length(penalised_.unknown); ++k) {
    if (is_active(k)) continue;
    for (Index c = 0; c < classes_; ++c) x[c * width_ + penalised_.unknown[k]] = 0;
  }
  return x;
}

void Penalty::add_part_hessian(const Part& part, Matrix& lower) const {
  const Matrix jacobian = part.jacobian.to_dense();
  const Indices& unknown = penalised_.unknown;
  const Vector scale = std::sqrt(weight_ * sharpness_) * penalised_.multiplier;
  for (Index b = 0; b < length(unknown); ++b) {
    for (Index a = 0; a < length(unknown); ++a) {
      const double entry = scale[a] * scale[b] * jacobian(a, b);
      lower(part.plus + unknown[a], part.plus + unknown[b]) += entry;
      if (part.minus < 0) continue;
      lower(part.minus + unknown[a], part.minus + unknown[b]) += entry;
      lower(part.plus + unknown[a], part.minus + unknown[b]) -= entry;
    }
  }
}

void Penalty::add_part_outline(const Part& part, Outline& outline) const {
  const Jacobian& jacobian = part.jacobian;
  const Index count = length(penalised_.unknown);
  const Vector scale = std::sqrt(weight_ * sharpness_) * penalised_.multiplier;
  const bool is_dense = jacobian.dense.size() > 0;
  for (Index k = 0; k < count; ++k) {
    const double entry =
        scale[k] * scale[k] * (is_dense ? jacobian.dense(k, k) : jacobian.diagonal[k]);
    outline.unknowns.diagonal[part.plus + penalised_.unknown[k]] += entry;
    if (part.minus >= 0) outline.unknowns.diagonal[part.minus + penalised_.unknown[k]] += entry;
  }
  outline.is_diagonal |= is_dense || part.minus >= 0;
  if (outline.is_diagonal) return;
  for (auto [support, values] : jacobian.removed) {
    if (!support.empty() && support.back() == count) support.pop_back();  // the fixed entry
    const Vector scaled = values.head(length(support)).cwiseProduct(scale(support));
    for (Index& k : support) k = penalised_.unknown[k];
    outline.unknowns.removed.push_back({std::move(support), scaled});
  }
}

// Correct the multipliers v until weight B'v cancels the risk's gradient exactly. The minorant then
// reads  value - weight v'(z' - z)  in the penalised vector z, and by Hoelder's inequality the
// penalty outweighs its dependence on z' as long as v is in the ball. If it is not, mix the
// minorant with the constant one, `floor`, until it is.
double Penalty::lower_bound(const Minorant& minorant, const Vector& risk_gradient,
                            double floor) const {
  Vector gradient = risk_gradient;
  for (const Part& part : parts_) scatter(part, part.multiplier, weight_, gradient);
  const double allowance = kRoundingAllowance * (minorant.slope_size + 1e-3 * typical_slope_);
  Vector rest = gradient - gradient.cwiseMax(-allowance).cwiseMin(allowance);
  Vector unpenalised = rest.head(width_ * classes_);
  for (Index c = 0; c < classes_; ++c)
    unpenalised.segment(c * width_, width_)(penalised_.unknown).setZero();
  if (penalised_.is_strict) rest = gradient;
  if (!(unpenalised.array() == 0).all()) return -kInfinity;
  rest /= weight_ * double(classes_);

  double demand = 0, value = minorant.value;
  for (const Part& part : parts_) {
    Vector v = part.multiplier;
    const Index count = length(penalised_.unknown);
    v.head(count) -=
        extract(part, rest, false).head(count).cwiseQuotient(penalised_.multiplier.cwiseAbs2());
    demand += weight_ * penalised_.norm->value(v);
    value += weight_ * v.dot(extract(part, x_, true));
  }
  const auto [limit, supply, offset] = budget(risk_gradient, allowance);
  const double kept = demand - supply <= limit ? 1 : limit / (demand - supply);
  return kept * (value + offset) + (1 - kept) * floor;
}

}  // namespace wdro

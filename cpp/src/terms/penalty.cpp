#include "wdro/terms/penalty.hpp"

#include <algorithm>

#include "wdro/tuning.hpp"

namespace wdro {

Penalty::Penalty(Penalised penalised, double weight, double typical_slope, Index width,
                 Index classes)
    : penalised_(std::move(penalised)),
      weight_(weight),
      typical_slope_(typical_slope),
      width_(width),
      classes_(classes) {
  const Vector zero = Vector::Zero(penalised_.size());
  for (const BlockPair pair : block_pairs(width, classes)) {
    parts_.push_back({pair, zero, zero, zero, {}, {}});
  }
}

std::vector<Vector> Penalty::multipliers() const {
  std::vector<Vector> all;
  for (const Part& part : parts_) all.push_back(part.multiplier);
  return all;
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
    const Vector change =
        std::max(step, 1.0) * sharpness_ * penalised_.extract(part, direction_, false);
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
  const double factor = lightness < 1
                            ? 1 / lightness
                            : std::min(lightness, kTuning.sharpness.most_light_penalty_factor);
  sharpness_ = sharpness * factor / (typical_slope_ * unit);
}

Vector Penalty::shifted(const Part& part, double step) const {
  if (parts_.size() == 1) {
    return part.anchor + sharpness_ * penalised_.extract(part, x_ + step * direction_, true);
  }
  // Each of many pairs reads only its own two blocks.
  return part.anchor + sharpness_ * (penalised_.extract(part, x_, true) +
                                     step * penalised_.extract(part, direction_, false));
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
  const bool is_dense = jacobian.dense.size() > 0;
  outline.is_diagonal |= is_dense || part.minus >= 0;
  if (!outline.is_diagonal)
    return penalised_.add_curvature(jacobian, weight_ * sharpness_, outline.unknowns);
  const Vector scale = weight_ * sharpness_ * penalised_.multiplier.cwiseAbs2();
  for (Index k = 0; k < scale.size(); ++k) {
    const double entry = scale[k] * (is_dense ? jacobian.dense(k, k) : jacobian.diagonal[k]);
    outline.unknowns.diagonal[part.plus + penalised_.unknown[k]] += entry;
    if (part.minus >= 0) outline.unknowns.diagonal[part.minus + penalised_.unknown[k]] += entry;
  }
}

}  // namespace wdro

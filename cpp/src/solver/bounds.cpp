#include "wdro/solver/bounds.hpp"

#include <algorithm>

namespace wdro {

// A few wild responses, or a huge radius, can make the objective far larger than a typical loss.
// Measuring against the smaller of the two keeps the coefficients accurate then too.
double allowed_gap(double tolerance, double objective, const Scales& scales) {
  const auto& tuning = kTuning.certificate;
  const double size = std::clamp(std::abs(objective), scales.close_fit(), scales.loss());
  return std::max(tolerance * size, tuning.rounding * std::min(std::abs(objective),
                                                               tuning.most_objective_ratio * size));
}

// Within rounding, the later point wins: it is closer to the optimum even if a large constant in
// the objective hides that.
void Bounds::offer(const Vector& point, double objective) {
  if (objective <= upper + kTuning.certificate.rounding * std::abs(upper) || x.size() == 0) {
    x = point;
    upper = objective;
  }
}

// A bound that lies above an objective, by more than rounding explains, proves nothing.
double Bounds::best_lower(const Scales& scales) const {
  const auto& tuning = kTuning.certificate;
  const double leftover =
      tuning.gradient_allowance * scales.slope * (scales.argument + x.lpNorm<1>());
  const double size = std::max(std::abs(upper), scales.close_fit());
  const double rounding =
      std::min(tuning.usual_excess * size + leftover, tuning.most_excess * size);
  return lower > upper + rounding ? scales.floor : std::min(std::max(lower, scales.floor), upper);
}

double Bounds::gap(const Scales& scales) const {
  if (!std::isfinite(upper)) return kInfinity;
  return (upper - best_lower(scales)) / std::max(std::abs(upper), scales.close_fit());
}

}  // namespace wdro

#include "wdro/losses/loss.hpp"

#include <algorithm>
#include <stdexcept>

namespace wdro {

void KinkedLoss::smooth(ConstSpan argument, ConstSpan anchor, double sharpness,
                        const Smoothed& out) const {
  envelope(argument, anchor, sharpness, out);
  if (!out.value && !out.tangent) return;
  const Index n = argument.size();
  const Eigen::Map<const Vector> slope(out.slope, n);
  const auto shift = (slope - anchor) * (1 / sharpness);
  Eigen::Map<Vector> line(out.tangent ? out.tangent : out.value, n);
  value(argument - shift, line);
  line += slope.cwiseProduct(shift);
  if (out.value) Eigen::Map<Vector>(out.value, n) = line - 0.5 * sharpness * shift.cwiseAbs2();
}

void SmoothLoss::smooth(ConstSpan argument, ConstSpan /*anchor*/, double sharpness,
                        const Smoothed& out) const {
  using Output = Eigen::Map<Vector>;
  const Index n = argument.size();
  const double width = peak_curvature_ / sharpness;
  double* values = out.value ? out.value : out.tangent;
  if (width <= 2) {
    derivatives(argument, out.slope, out.curvature, values);
    if (out.tangent) Output(out.tangent, n) = Output(values, n);
    return;
  }
  const Vector point = argument / width;
  derivatives(point, out.slope, out.curvature, values);
  if (out.curvature) Output(out.curvature, n) /= width;
  if (out.tangent) {
    Output(out.tangent, n) =
        Output(values, n) + Output(out.slope, n).cwiseProduct(argument - point);
  }
  if (out.value) Output(out.value, n) *= width;
}

void LinkedLoss::value_for(const double* responses, ConstSpan argument, Span out) const {
  smooth(argument, argument, 1, {nullptr, nullptr, out.data(), nullptr, nullptr, responses});
}

void LinkedLoss::smooth(ConstSpan argument, ConstSpan /*anchor*/, double /*sharpness*/,
                        const Smoothed& out) const {
  if (!out.responses) throw std::invalid_argument("the loss needs the rows' responses");
  const Index n = argument.size();
  derivatives(Eigen::Map<const Vector>(out.responses, n), argument, out.slope, out.curvature,
              out.value ? out.value : out.tangent);
  if (out.value && out.tangent) std::copy_n(out.value, n, out.tangent);
}

}  // namespace wdro

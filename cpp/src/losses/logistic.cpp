#include "wdro/losses/builtin.hpp"

namespace wdro {
namespace {

class Logistic final : public SmoothLoss {
 public:
  Logistic() : SmoothLoss(0.25) {}

  void value(ConstSpan margin, Span out) const override { value_from(margin, decay(margin), out); }

 private:
  // exp(-|margin|), kept clear of denormal numbers, which are slow.
  static Eigen::ArrayXd decay(ConstSpan margin) { return (-margin.array().abs().min(600.0)).exp(); }

  // log1p(e) is log(1 + e) less the rounding error of that sum; unlike log1p, this vectorises.
  static void value_from(ConstSpan margin, const Eigen::ArrayXd& e, Span out) {
    out = (1 + e).log() - (((1 + e) - 1) - e) * (1 - 0.5 * e) + (-margin.array()).max(0.0);
  }

  void derivatives(ConstSpan margin, double* slope, double* curvature,
                   double* value) const override {
    const Index n = margin.size();
    const Eigen::ArrayXd e = decay(margin);
    const double *m = margin.data(), *small = e.data();
    for (Index i = 0; i < n; ++i) slope[i] = (m[i] > 0 ? -small[i] : -1) / (1 + small[i]);
    if (curvature) Eigen::Map<Vector>(curvature, n) = e / (1 + e).square();
    if (value) value_from(margin, e, Eigen::Map<Vector>(value, n));
  }
};

}  // namespace

std::shared_ptr<Loss> logistic_loss() { return std::make_shared<Logistic>(); }

}  // namespace wdro

#include "wdro/losses/builtin.hpp"

namespace wdro {
namespace {

// With the mean exp(a), u = 2 - power and v = 1 - power, the deviance has the slope
//   2 (exp(u a) - y exp(v a)).
// It is written in t = a - log y, so that it keeps its digits near its minimum of zero.
class Tweedie final : public LinkedLoss {
 public:
  explicit Tweedie(double power) : u_(2 - power), v_(1 - power) {}

 private:
  using Array = Eigen::ArrayXd;
  // A line search may try any score, and needs a finite slope there.
  static constexpr double kLargestExponent = 300;

  static Array grown(double rate, const Array& x) {
    if (rate == 0) return Array::Ones(x.size());
    return (rate * x).max(-kLargestExponent).min(kLargestExponent).exp();
  }

  // (exp(rate t) - 1) / rate, given that exponential
  static Array integral(double rate, const Array& t, const Array& exponential) {
    if (rate == 0) return t;
    if (std::abs(rate) > 0.01) return (exponential - 1) / rate;
    return (rate * t).min(kLargestExponent).expm1() / rate;
  }

  void derivatives(ConstSpan response, ConstSpan score, double* slope, double* curvature,
                   double* value) const override {
    using Output = Eigen::Map<Array>;
    const Index n = score.size();
    // A response of zero is measured from 1, and has only the first term.
    const Array is_positive = (response.array() > 0).cast<double>();
    const Array base = response.array() + (1 - is_positive), log_base = base.log();
    const Array t = score.array() - log_base;
    const Array size = 2 * (v_ == 0 ? base : grown(u_, log_base));
    const Array up = grown(u_, t), down = is_positive * grown(v_, t);
    if (slope) Output(slope, n) = size * (up - down);
    if (curvature) Output(curvature, n) = size * (u_ * up - v_ * down);
    if (!value) return;
    const Array if_positive = integral(u_, t, up) - integral(v_, t, down);
    Output(value, n) = size * (is_positive > 0).select(if_positive, up / (u_ > 0 ? u_ : 1));
  }

  double u_, v_;
};

}  // namespace

std::shared_ptr<Loss> tweedie_loss(double power) { return std::make_shared<Tweedie>(power); }

}  // namespace wdro

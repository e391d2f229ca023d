#include "wdro/terms/risk.hpp"

namespace wdro {
namespace {

// The risk is a weighted Euclidean norm of the residuals, so its multipliers are the projection of
// anchor + sharpness * residuals on that norm's unit ball.
class RootMeanSquareRisk final : public Risk {
 public:
  explicit RootMeanSquareRisk(const Sample& sample)
      : Risk(sample, 1), anchor_(Vector::Zero(sample.size())) {}

  double value_at(const Vector& x) const override { return size(arguments(x, true).col(0)); }

  Minorant minorant() const override {
    const double value = inner(multiplier_, argument_.col(0));
    return {value, size(argument_.col(0)) - value, size(multiplier_)};
  }

  void forget_passes() override {
    Risk::forget_passes();
    gram_.resize(0, 0);
  }

  double slope(double step) override {
    const auto shifted = anchor_ + sharpness_ * (argument_.col(0) + step * change_.col(0));
    return inner(shifted, change_.col(0)) / std::max(1.0, size(shifted));
  }

  Trial trial(double step) override {
    const Vector argument = arguments_at(step, 0, sample_.size());
    Vector u = anchor_ + sharpness_ * argument;
    u /= std::max(1.0, size(u));
    return {inner(u, argument) - inner(u - anchor_, u - anchor_) / (2 * sharpness_),
            step == 0 ? 0 : inner(u, change_.col(0))};
  }

  Vector gradient() override {
    multiplier_ = anchor_ + sharpness_ * argument_.col(0);
    const double reach = std::max(1.0, size(multiplier_));
    multiplier_ /= reach;
    curvature_ = sharpness_ / reach;
    const Vector gradient = sample_.multiply_transposed(multiplier_.cwiseProduct(sample_.weight()));
    flat_ = reach > 1 ? gradient : Vector::Zero(gradient.size());
    return gradient;
  }

  double movement() const override {
    return inner(multiplier_ - anchor_, multiplier_ - anchor_) / sharpness_;
  }

  void add_hessian(Matrix& lower) override {
    if (gram_.size() == 0) gram_ = sample_.gram(sample_.weight());
    lower += curvature_ * gram_;
    for (Index j = 0; j < flat_.size(); ++j) lower.col(j) -= curvature_ * flat_[j] * flat_;
  }

  Vector hessian_times(const Vector& v) const override {
    const Vector weighted = arguments(v, false).col(0).cwiseProduct(sample_.weight());
    return curvature_ * (sample_.multiply_transposed(weighted) - flat_.dot(v) * flat_);
  }

  void add_outline(Outline& outline) const override {
    outline.rows = curvature_ * sample_.weight();
    outline.is_exact = false;
  }

  void reanchor() override { anchor_ = multiplier_; }

 private:
  template <class A, class B>
  double inner(const A& a, const B& b) const {
    return a.cwiseProduct(b).dot(sample_.weight());
  }
  template <class A>
  double size(const A& a) const {
    return std::sqrt(inner(a, a));
  }

  Vector anchor_, multiplier_;
  Vector flat_;  // outside the ball the Hessian is curvature (A'WA - flat flat')
  double curvature_ = 0;
  Matrix gram_;
};

}  // namespace

std::unique_ptr<Risk> root_mean_square_risk(const Sample& sample) {
  return std::make_unique<RootMeanSquareRisk>(sample);
}

}  // namespace wdro

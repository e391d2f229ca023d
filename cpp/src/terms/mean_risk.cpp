#include "wdro/terms/mean_risk.hpp"

#include "wdro/tempering.hpp"

namespace wdro {

MeanRisk::MeanRisk(const Sample& sample, const Loss& loss, double anchor)
    : Risk(sample, 1, 5),
      loss_(loss),
      anchor_(slab_.take_vector()),
      multiplier_(slab_.take_vector()),
      weighted_curvature_(slab_.take_vector()),
      gradient_(slab_),
      gram_(slab_) {
  sample.workers().each(Chunks(sample.size(), 8), [&](Index first, Index n) {
    anchor_.segment(first, n).setConstant(anchor);
  });
}

double MeanRisk::mean_loss(ConstSpan argument) const {
  return sum_blocks(loss_.is_native(), [&](Index first, Index n) {
    Vector values(n);
    loss_.value_for(responses(first), argument.segment(first, n), values);
    return values.dot(sample_.weight().segment(first, n));
  });
}

double MeanRisk::value_at(const Vector& x) const { return mean_loss(arguments(x, true).col(0)); }

Minorant MeanRisk::minorant() const {
  const Eigen::Array3d sums = sum_blocks(loss_.is_native(), [&](Index first, Index n) {
    const auto argument = argument_.col(0).segment(first, n);
    const auto weight = sample_.weight().segment(first, n);
    Vector slope(n), tangent(n), value(n);
    loss_.smooth(argument, anchor_.segment(first, n), sharpness_,
                 {slope.data(), nullptr, nullptr, tangent.data(), nullptr, responses(first)});
    loss_.value_for(responses(first), argument, value);
    return Eigen::Array3d(weight.dot(tangent), weight.dot(value - tangent),
                          weight.dot(slope.cwiseAbs2()));
  });
  return {sums[0], sums[1], std::sqrt(sums[2])};
}

void MeanRisk::forget_passes() {
  Risk::forget_passes();
  gradient_.forget();
  gram_.forget();
}

double MeanRisk::slope(double step) {
  return sum_blocks(loss_.is_native(), [&](Index first, Index n) {
    const auto change = change_.col(0).segment(first, n);
    const Vector trial = argument_.col(0).segment(first, n) + step * change;
    Vector slope(n);
    loss_.smooth(trial, anchor_.segment(first, n), sharpness_,
                 {slope.data(), nullptr, nullptr, nullptr, nullptr, responses(first)});
    return slope.cwiseProduct(change).dot(sample_.weight().segment(first, n));
  });
}

Risk::Trial MeanRisk::trial(double step) {
  const Eigen::Array2d sums = sum_blocks(loss_.is_native(), [&](Index first, Index n) {
    const auto weight = sample_.weight().segment(first, n);
    Vector slope(n), value(n);
    loss_.smooth(arguments_at(step, first, n), anchor_.segment(first, n), sharpness_,
                 {slope.data(), nullptr, value.data(), nullptr, nullptr, responses(first)});
    if (step == 0) return Eigen::Array2d(weight.dot(value), 0);
    const auto change = change_.col(0).segment(first, n);
    return Eigen::Array2d(weight.dot(value), weight.dot(slope.cwiseProduct(change)));
  });
  return {sums[0], sums[1]};
}

void MeanRisk::advance(double step) {
  Risk::advance(step);
  predicted_.resize(0);
  if (!loss_.has_kinks() || curved_rows_ > kTuning.tempering.rows_per_unknown * sample_.width())
    return;
  const auto curvature =
      sharpness_ * weighted_curvature_.cwiseQuotient(sample_.weight().cwiseMax(1e-300));
  predicted_ = multiplier_ + std::max(step, 1.0) * curvature.cwiseProduct(change_.col(0));
}

Vector MeanRisk::gradient() {
  const Eigen::Array2d sums = sum_blocks(loss_.is_native(), [&](Index first, Index n) {
    const auto weight = sample_.weight().segment(first, n);
    const auto anchor = anchor_.segment(first, n);
    const double* predicted = predicted_.size() > 0 ? &predicted_[first] : nullptr;
    auto slope = multiplier_.segment(first, n), curvature = weighted_curvature_.segment(first, n);
    loss_.smooth(argument_.col(0).segment(first, n), anchor, sharpness_,
                 {slope.data(), curvature.data(), nullptr, nullptr, predicted, responses(first)});
    curvature = curvature.cwiseProduct(weight) * (1 / curvature_unit());
    Index curved = 0;
    for (Index i = 0; i < n; ++i) curved += curvature[i] != 0;
    return Eigen::Array2d(weight.dot((slope - anchor).cwiseAbs2()), double(curved));
  });
  movement_ = loss_.has_kinks() ? sums[0] / sharpness_ : 0;
  curved_rows_ = static_cast<Index>(sums[1]);
  return gradient_.update(sample_, multiplier_);
}

void MeanRisk::add_hessian(Matrix& lower) {
  lower += curvature_unit() * gram_.update(sample_, weighted_curvature_);
}

Vector MeanRisk::hessian_times(const Vector& v) const {
  const Vector bent = arguments(v, false).col(0).cwiseProduct(weighted_curvature_);
  return curvature_unit() * sample_.multiply_transposed(bent);
}

void MeanRisk::add_outline(Outline& outline) const {
  outline.rows = curvature_unit() * weighted_curvature_;
}

}  // namespace wdro

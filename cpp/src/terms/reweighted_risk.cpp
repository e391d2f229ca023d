#include <optional>

#include "wdro/linalg.hpp"
#include "wdro/terms/risk.hpp"
#include "wdro/terms/tilts.hpp"
#include "wdro/tuning.hpp"

namespace wdro {
namespace {

// Two layers of multipliers: each row's slope, and the weight that the adversary gives the row. Any
// weights in the ball, with any tangents of the loss, lie below the risk, which gives the minorant.
class ReweightedRisk final : public Risk {
 public:
  ReweightedRisk(const Sample& sample, const Loss& loss, Ball ball, double typical_slope)
      : Risk(sample, 1, 6),
        loss_(loss),
        typical_slope_(typical_slope),
        may_lag_(loss.has_kinks() && !ball.is_polyhedral() &&
                 sample.size() > kTuning.running_sums.lag_rows_per_unknown * sample.width()),
        tilts_(ball, sample.weight(), sample.width(), sample.workers()),
        anchor_(slab_.take_vector()),
        slope_(slab_.take_vector()),
        value_(slab_.take_vector()),
        curvature_(slab_.take_vector()),
        of_tilt_(slab_.take_vector()),
        gram_(slab_) {
    anchor_.setZero(), of_tilt_.setZero();
  }

  double value_at(const Vector& x) const override {
    return tilts_.worst_mean(losses(arguments(x, true).col(0)));
  }

  Minorant minorant() const override {
    const Eigen::Array2d sums = sum_blocks(loss_.is_native(), [&](Index first, Index n) {
      Vector slope(n), tangent(n);
      loss_.smooth(argument_.col(0).segment(first, n), anchor_.segment(first, n), sharpness_,
                   {slope.data(), nullptr, nullptr, tangent.data(), nullptr, responses(first)});
      const auto mass = tilts_.mass.segment(first, n);
      return Eigen::Array2d(mass.dot(tangent), mass.dot(slope.cwiseAbs2()));
    });
    return {sums[0], tilts_.reached(losses(argument_.col(0))) - sums[0], std::sqrt(sums[1])};
  }

  void forget_passes() override {
    Risk::forget_passes();
    gram_.forget();
  }

  double slope(double step) override {
    smooth(step, true);
    return tilts_.slope(value_, tilt_sharpness(), slope_);
  }

  Trial trial(double step) override {
    smooth(step, step != 0);
    const double along = tilts_.slope(value_, tilt_sharpness(), slope_);
    return {tilts_.smoothed_mean(value_, tilt_sharpness()), along};
  }

  Vector gradient() override {
    smooth(0, false);
    tilts_.respond(value_, tilt_sharpness());
    flat_.reset();
    const double light = may_lag_ ? kTuning.running_sums.light_mass / double(sample_.size()) : 0;
    return sample_.sum_rows([&](Index first, Span v) {
      const auto mass = tilts_.mass.segment(first, v.size()).array();
      const auto slope = slope_.segment(first, v.size()).array();
      const double *bend = &tilts_.curvature[first], *u = slope.data(), *q = mass.data(),
                   limit = light;
      double* __restrict held = &of_tilt_[first];
      for (Index i = 0; i < v.size(); ++i) {
        const double exact = bend[i] * u[i] * u[i];
        const double above = q[i] < limit ? 1 + kTuning.running_sums.tilt_slack : 1;
        const bool is_close = (held[i] >= exact) & (held[i] <= above * above * exact);
        held[i] = is_close ? held[i] : above * exact;
      }
      auto curvature = curvature_.segment(first, v.size()).array();
      curvature = curvature * mass + of_tilt_.segment(first, v.size()).array();
      v = mass * slope;
    });
  }

  double movement() const override {
    const auto part = [&](Index first, Index n) {
      return tilts_.mass.segment(first, n).dot((slope_ - anchor_).segment(first, n).cwiseAbs2());
    };
    const double of_slopes = loss_.has_kinks() ? sum_blocks(true, part) : 0;
    return of_slopes / sharpness_ + tilts_.movement(tilt_sharpness());
  }

  void add_hessian(Matrix& lower) override {
    lower += may_lag_ ? gram_.update(sample_, curvature_) : sample_.gram(curvature_);
    add_outer(lower, flat(), -1);
  }

  Vector hessian_times(const Vector& v) const override {
    Vector out = sample_.multiply_transposed(arguments(v, false).col(0).cwiseProduct(curvature_));
    for (Index k = 0; k < flat().cols(); ++k) out -= flat().col(k).dot(v) * flat().col(k);
    return out;
  }

  void add_outline(Outline& outline) const override {
    outline.rows = curvature_;
    outline.is_exact = false;
  }

  void reanchor() override {
    anchor_ = slope_;
    tilts_.reanchor();
  }

 private:
  double tilt_sharpness() const { return sharpness_ / (typical_slope_ * typical_slope_); }

  Vector losses(ConstSpan argument) const {
    Vector values(argument.size());
    sum_blocks(loss_.is_native(), [&](Index first, Index n) {
      loss_.value_for(responses(first), argument.segment(first, n), values.segment(first, n));
      return 0;
    });
    return values;
  }

  // For a trial step, `slope_` is along the direction.
  void smooth(double step, bool is_trial) {
    sum_blocks(loss_.is_native(), [&](Index first, Index n) {
      loss_.smooth(arguments_at(step, first, n), anchor_.segment(first, n), sharpness_,
                   {&slope_[first], is_trial ? nullptr : &curvature_[first], &value_[first],
                    nullptr, nullptr, responses(first)});
      if (is_trial) slope_.segment(first, n).array() *= change_.col(0).segment(first, n).array();
      return 0;
    });
  }

  // The Hessian is A' diag(curvature_) A less v v' for each column, one per constraint on q.
  const Matrix& flat() const {
    if (flat_) return *flat_;
    const Matrix& by_row = tilts_.flat();
    flat_ = sample_.sum_rows(by_row.cols(), [&](Index first, Matrix& v) {
      v = slope_.segment(first, v.rows()).asDiagonal() * by_row.middleRows(first, v.rows());
    });
    return *flat_;
  }

  const Loss& loss_;
  double typical_slope_;
  bool may_lag_;
  Tilts tilts_;
  Eigen::Map<Vector> anchor_, slope_, value_, curvature_;
  Eigen::Map<Vector> of_tilt_;  // the weights' part of the curvature, or a little more
  RunningGram gram_;
  mutable std::optional<Matrix> flat_;
};

}  // namespace

std::unique_ptr<Risk> reweighted_risk(const Sample& sample, const Loss& loss, Ball ball,
                                      double typical_slope) {
  return std::make_unique<ReweightedRisk>(sample, loss, ball, typical_slope);
}

}  // namespace wdro

#include <optional>

#include "wdro/terms/risk.hpp"
#include "wdro/terms/tilts.hpp"

namespace wdro {
namespace {

// Two layers of multipliers: each row's slope, and the weight that the adversary gives the row. Any
// weights in the ball, with any tangents of the loss, lie below the risk, which gives the minorant.
class ReweightedRisk final : public Risk {
 public:
  ReweightedRisk(const Sample& sample, const Loss& loss, Ball ball, double typical_slope)
      : Risk(sample, 1),
        loss_(loss),
        typical_slope_(typical_slope),
        tilts_(ball, sample.weight(), sample.width(), sample.workers()),
        anchor_(Vector::Zero(sample.size())),
        slope_(sample.size()),
        value_(sample.size()),
        curvature_(sample.size()) {}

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

  double slope(double step) override {
    smooth(step, false);
    slope_.array() *= change_.col(0).array();
    return tilts_.slope(value_, tilt_sharpness(), slope_);
  }

  Vector gradient() override {
    smooth(0, true);
    tilts_.respond(value_, tilt_sharpness());
    flat_.reset();
    return sample_.sum_rows([&](Index first, Span v) {
      const auto mass = tilts_.mass.segment(first, v.size()).array();
      const auto slope = slope_.segment(first, v.size()).array();
      auto curvature = curvature_.segment(first, v.size()).array();
      curvature =
          curvature * mass + tilts_.curvature.segment(first, v.size()).array() * slope.square();
      v = mass * slope;
    });
  }

  double movement() const override {
    const double of_slopes =
        loss_.has_kinks() ? tilts_.mass.dot((slope_ - anchor_).cwiseAbs2()) : 0;
    return of_slopes / sharpness_ + tilts_.movement(tilt_sharpness());
  }

  void add_hessian(Matrix& lower) override {
    lower += sample_.gram(curvature_);
    for (const Vector& v : flat()) lower -= v * v.transpose();
  }

  Vector hessian_times(const Vector& v) const override {
    Vector out = sample_.multiply_transposed(arguments(v, false).col(0).cwiseProduct(curvature_));
    for (const Vector& removed : flat()) out -= removed.dot(v) * removed;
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

  void smooth(double step, bool with_curvature) {
    sum_blocks(loss_.is_native(), [&](Index first, Index n) {
      Vector trial = argument_.col(0).segment(first, n);
      if (step != 0) trial += step * change_.col(0).segment(first, n);
      loss_.smooth(trial, anchor_.segment(first, n), sharpness_,
                   {&slope_[first], with_curvature ? &curvature_[first] : nullptr, &value_[first],
                    nullptr, nullptr, responses(first)});
      return 0;
    });
  }

  // The Hessian is A' diag(curvature_) A less v v' for each of these, one per constraint on q.
  const std::vector<Vector>& flat() const {
    if (flat_) return *flat_;
    flat_.emplace();
    for (const Vector& f : tilts_.flat()) {
      flat_->push_back(sample_.multiply_transposed(f.cwiseProduct(slope_)));
    }
    return *flat_;
  }

  const Loss& loss_;
  double typical_slope_;
  Tilts tilts_;
  Vector anchor_, slope_, value_, curvature_;
  mutable std::optional<std::vector<Vector>> flat_;
};

}  // namespace

std::unique_ptr<Risk> reweighted_risk(const Sample& sample, const Loss& loss, Ball ball,
                                      double typical_slope) {
  return std::make_unique<ReweightedRisk>(sample, loss, ball, typical_slope);
}

}  // namespace wdro

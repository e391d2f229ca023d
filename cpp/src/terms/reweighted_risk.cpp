#include <optional>

#include "wdro/terms/risk.hpp"

namespace wdro {
namespace {

// Two layers of multipliers: each row's slope, and the weight that the adversary gives the row. Any
// weights in the ball, with any tangents of the loss, lie below the risk, which gives the minorant.
class ReweightedRisk final : public Risk {
 public:
  ReweightedRisk(const Sample& sample, const Loss& loss, Ball ball, double typical_slope)
      : Risk(sample, 1),
        loss_(loss),
        ball_(ball),
        typical_slope_(typical_slope),
        tilts_(make_tilts(ball, sample.weight(), sample.width(), sample.workers())),
        anchor_(Vector::Zero(sample.size())),
        slope_(sample.size()),
        value_(sample.size()),
        curvature_(sample.size()) {}

  double value_at(const Vector& x) const override {
    const Vector values = losses(arguments(x, true).col(0));
    if (!values.allFinite()) return kInfinity;
    return worst_mean(ball_, values, sample_.weight(), sample_.workers());
  }

  Minorant minorant() const override {
    const Eigen::Array2d sums = sum_blocks(loss_.is_native(), [&](Index first, Index n) {
      Vector slope(n), tangent(n);
      loss_.smooth(argument_.col(0).segment(first, n), anchor_.segment(first, n), sharpness_,
                   {slope.data(), nullptr, nullptr, tangent.data(), nullptr, responses(first)});
      const auto mass = mass_.segment(first, n);
      return Eigen::Array2d(mass.dot(tangent), mass.dot(slope.cwiseAbs2()));
    });
    // Not `worst_mean`, whose slack for a table no round could close.
    const Vector values = losses(argument_.col(0));
    const double reached =
        values.allFinite()
            ? worst_weights(ball_, values, sample_.weight(), sample_.workers()).dot(values)
            : kInfinity;
    return {sums[0], reached - sums[0], std::sqrt(sums[1])};
  }

  double slope(double step) override {
    respond(step, false);
    double total = 0;
    for (const auto& tilt : tilts_) total += tilt->mass.cwiseProduct(slope_).dot(change_.col(0));
    return total;
  }

  Vector gradient() override {
    respond(0, true);
    mass_ = tilts_[0]->mass;
    if (tilts_.size() > 1) mass_ += tilts_[1]->mass;
    if (!tilts_[0]->is_inside) pull_into_ball(ball_, sample_.weight(), mass_);
    curvature_.array() *= mass_.array();
    for (const auto& tilt : tilts_) curvature_ += tilt->curvature.cwiseProduct(slope_.cwiseAbs2());
    flat_.reset();
    return sample_.multiply_transposed(mass_.cwiseProduct(slope_));
  }

  double movement() const override {
    double total = loss_.has_kinks() ? mass_.dot((slope_ - anchor_).cwiseAbs2()) / sharpness_ : 0;
    for (const auto& tilt : tilts_) total += tilt->movement(tilt_sharpness());
    return total;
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
    for (const auto& tilt : tilts_) tilt->reanchor();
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

  void respond(double step, bool with_curvature) {
    sum_blocks(loss_.is_native(), [&](Index first, Index n) {
      Vector trial = argument_.col(0).segment(first, n);
      if (step != 0) trial += step * change_.col(0).segment(first, n);
      loss_.smooth(trial, anchor_.segment(first, n), sharpness_,
                   {&slope_[first], with_curvature ? &curvature_[first] : nullptr, &value_[first],
                    nullptr, nullptr, responses(first)});
      return 0;
    });
    for (const auto& tilt : tilts_) tilt->respond(value_, tilt_sharpness(), with_curvature);
  }

  // The Hessian is A' diag(curvature_) A less v v' for each of these, one per constraint on q.
  const std::vector<Vector>& flat() const {
    if (flat_) return *flat_;
    flat_.emplace();
    const auto remove = [&](const Vector& weighted, double size) {
      if (!(size > 0)) return;
      flat_->push_back(sample_.multiply_transposed(weighted.cwiseProduct(slope_)) /
                       std::sqrt(size));
    };
    for (const auto& tilt : tilts_) {
      remove(tilt->curvature, tilt->curvature.sum());
      if (tilt->edge.size() == 0) continue;
      const Vector weighted = tilt->curvature.cwiseProduct(tilt->edge);
      remove(weighted, weighted.dot(tilt->edge));
    }
    return *flat_;
  }

  const Loss& loss_;
  Ball ball_;
  double typical_slope_;
  std::vector<std::unique_ptr<Tilt>> tilts_;
  Vector anchor_, slope_, value_, curvature_, mass_;
  mutable std::optional<std::vector<Vector>> flat_;
};

}  // namespace

std::unique_ptr<Risk> reweighted_risk(const Sample& sample, const Loss& loss, Ball ball,
                                      double typical_slope) {
  return std::make_unique<ReweightedRisk>(sample, loss, ball, typical_slope);
}

}  // namespace wdro

#include <array>

#include "wdro/tempering.hpp"
#include "wdro/terms/risk.hpp"

namespace wdro {
namespace {

using Array = Eigen::ArrayXd;

// Row by row, max(f_0, f_1) is max over q in [0, 1] of (1 - q) f_0 + q f_1. The share q is one more
// multiplier, smoothed about its anchor like the slopes of the two losses. The result increases in
// f_0 and f_1, so it is convex.
class WorstMoveRisk final : public Risk {
 public:
  WorstMoveRisk(const Sample& sample, const Loss& loss, std::array<Move, 2> moves,
                double typical_slope)
      : Risk(sample, 1, 2),
        loss_(loss),
        moves_(moves),
        typical_slope_(typical_slope),
        anchor_(Matrix::Zero(sample.size(), 3)),
        multiplier_(anchor_),
        response_(sample.size(), 4),
        slope_(sample.size()),
        curvature_(sample.size()),
        coupling_(sample.size()),
        gradient_(slab_),
        gram_(slab_) {
    row_cost_ = 100;
  }

  void move_to(const Vector& x) override {
    Risk::move_to(x);
    bound_ = x[sample_.width()];
  }
  void aim(const Vector& direction) override {
    Risk::aim(direction);
    bound_change_ = direction[sample_.width()];
  }
  void advance(double step) override {
    Risk::advance(step);
    bound_ += step * bound_change_;
    predicted_.resize(0, 0);
    if (curved_rows_ > kTuning.tempering.rows_per_unknown * sample_.width()) return;
    predicted_ = multiplier_;
    const auto change = std::max(step, 1.0) * change_.col(0).array();
    const double bound_change = std::max(step, 1.0) * bound_change_;
    for (int k = 0; k < 2; ++k) {
      predicted_.col(k).array() +=
          response_.col(k) * (moves_[k].sign * change + shift(k) * bound_change);
    }
    predicted_.col(2).array() += response_.col(2) * change + response_.col(3) * bound_change;
  }

  double value_at(const Vector& x) const override {
    const Matrix argument = arguments(x, true);
    return sum_blocks(loss_.is_native(), [&](Index first, Index n) {
      return weigh(first, worst(first, argument.col(0).segment(first, n), x[sample_.width()]));
    });
  }

  Minorant minorant() const override {
    const Eigen::Array3d sums = sum_blocks(loss_.is_native(), [&](Index first, Index n) {
      const auto argument = argument_.col(0).segment(first, n);
      const Block b = smooth(first, argument, bound_, Want::kTangent);
      const Array tangent =
          b.mix(b.extra[0] - moves_[0].price * bound_, b.extra[1] - moves_[1].price * bound_);
      return Eigen::Array3d(weigh(first, tangent),
                            weigh(first, worst(first, argument, bound_) - tangent),
                            weigh(first, b.mix(b.slope[0].square(), b.slope[1].square())));
    });
    return {sums[0], sums[1], std::sqrt(sums[2])};
  }

  void forget_passes() override {
    Risk::forget_passes();
    gradient_.forget();
    gram_.forget();
  }

  double slope(double step) override { return trial(step).slope; }

  Trial trial(double step) override {
    const double bound = bound_ + step * bound_change_;
    const Eigen::Array2d sums = sum_blocks(loss_.is_native(), [&](Index first, Index n) {
      const Block b = smooth(first, arguments_at(step, first, n), bound, Want::kSlope);
      const auto along = [&](int k) -> Array {
        return by_argument(b, k) * change_.col(0).segment(first, n).array() +
               by_bound(b, k) * bound_change_;
      };
      const auto moved = b.share - anchor_.col(2).segment(first, n).array();
      return Eigen::Array2d(
          weigh(first, b.mix(b.value[0], b.value[1]) - moved.square() / (2 * share_sharpness())),
          step == 0 ? 0 : weigh(first, b.mix(along(0), along(1))));
    });
    return {sums[0], sums[1]};
  }

  Vector gradient() override {
    const Eigen::Array4d sums = sum_blocks(loss_.is_native(), [&](Index first, Index n) {
      const Block b = smooth(first, argument_.col(0).segment(first, n), bound_, Want::kCurvature);
      const auto weight = sample_.weight().segment(first, n).array();
      auto multiplier = multiplier_.middleRows(first, n).array();
      multiplier << b.slope[0], b.slope[1], b.share;
      slope_.segment(first, n) = b.mix(by_argument(b, 0), by_argument(b, 1));

      // Each loss curves along its own (sign, shift), and the maximum along the difference of the
      // two gradients.
      Array turn(n);
      for (Index i = 0; i < n; ++i) {
        const double predicted = predicted_.size() > 0 ? predicted_(first + i, 2) : b.share[i];
        turn[i] = share_sharpness() * tempered_clamp_slope(b.unclamped[i], 1, predicted);
      }
      const Array in_a = by_argument(b, 1) - by_argument(b, 0);
      const Array in_t = by_bound(b, 1) - by_bound(b, 0);
      const auto own = [&](double c0, double c1) {
        return b.mix(c0 * b.extra[0], c1 * b.extra[1]);
      };
      curvature_.segment(first, n) = weight * (own(1, 1) + turn * in_a.square());
      coupling_.segment(first, n) =
          weight * (own(moves_[0].sign * shift(0), moves_[1].sign * shift(1)) + turn * in_a * in_t);
      response_.middleRows(first, n) << b.extra[0], b.extra[1], turn * in_a, turn * in_t;

      const Eigen::ArrayXXd moved = (multiplier - anchor_.middleRows(first, n).array()).square();
      const double per_slope = loss_.has_kinks() / sharpness_;
      return Eigen::Array4d(
          weigh(first, b.mix(by_bound(b, 0), by_bound(b, 1))),
          weigh(first, own(shift(0) * shift(0), shift(1) * shift(1)) + turn * in_t.square()),
          weigh(first,
                per_slope * b.mix(moved.col(0), moved.col(1)) + moved.col(2) / share_sharpness()),
          double((curvature_.segment(first, n).array() != 0).count()));
    });
    bound_slope_ = sums[0];
    bound_curvature_ = sums[1];
    movement_ = sums[2];
    curved_rows_ = static_cast<Index>(sums[3]);
    Vector gradient(sample_.width() + 1);
    gradient << gradient_.update(sample_, slope_), bound_slope_;
    return gradient;
  }

  double movement() const override { return movement_; }

  void add_hessian(Matrix& lower) override {
    const Index width = sample_.width();
    lower.topLeftCorner(width, width) += gram_.update(sample_, curvature_);
    lower.row(width).head(width) += sample_.multiply_transposed(coupling_);
    lower(width, width) += bound_curvature_;
  }

  Vector hessian_times(const Vector& v) const override {
    const Vector change = arguments(v, false);
    const double bound_change = v[sample_.width()];
    Vector out(v.size());
    out << sample_.multiply_transposed(curvature_.cwiseProduct(change) + bound_change * coupling_),
        coupling_.dot(change) + bound_curvature_ * bound_change;
    return out;
  }

  void add_outline(Outline& outline) const override {
    outline.rows = curvature_;
    outline.unknowns.diagonal[sample_.width()] += bound_curvature_;
    outline.is_exact = false;
  }

  void reanchor() override { anchor_ = multiplier_; }

 private:
  enum class Want { kSlope, kCurvature, kTangent };

  struct Block {
    Array value[2], slope[2], extra[2];  // `extra` is the curvature or the tangent, as wanted
    Array share, unclamped;

    template <class A, class B>
    Array mix(const A& first, const B& second) const {
      return (1 - share) * first + share * second;
    }
  };

  double shift(int k) const { return moves_[k].shift; }
  double share_sharpness() const { return sharpness_ / (typical_slope_ * typical_slope_); }
  Array by_argument(const Block& b, int k) const { return moves_[k].sign * b.slope[k]; }
  Array by_bound(const Block& b, int k) const { return shift(k) * b.slope[k] - moves_[k].price; }

  template <class A>
  double weigh(Index first, const A& values) const {
    return (values * sample_.weight().segment(first, values.size()).array()).sum();
  }

  Block smooth(Index first, ConstSpan argument, double bound, Want want) const {
    const Index n = argument.size();
    Block b;
    for (int k = 0; k < 2; ++k) {
      b.slope[k].resize(n);
      b.value[k].resize(n);
      if (want != Want::kSlope) b.extra[k].resize(n);
      const Vector moved = moves_[k].sign * argument.array() + shift(k) * bound;
      loss_.smooth(moved, anchor_.col(k).segment(first, n), sharpness_,
                   {b.slope[k].data(), want == Want::kCurvature ? b.extra[k].data() : nullptr,
                    b.value[k].data(), want == Want::kTangent ? b.extra[k].data() : nullptr,
                    predicted_.size() > 0 ? &predicted_(first, k) : nullptr, responses(first)});
      b.value[k] -= moves_[k].price * bound;
    }
    const auto advantage = b.value[1] - b.value[0];
    b.unclamped = anchor_.col(2).segment(first, n).array() + share_sharpness() * advantage;
    b.share = b.unclamped.max(0.0).min(1.0);
    return b;
  }

  Array worst(Index first, ConstSpan argument, double bound) const {
    Vector value[2];
    for (int k = 0; k < 2; ++k) {
      value[k].resize(argument.size());
      const Vector moved = moves_[k].sign * argument.array() + moves_[k].shift * bound;
      loss_.value_for(responses(first), moved, value[k]);
      value[k].array() -= moves_[k].price * bound;
    }
    return value[0].cwiseMax(value[1]);
  }

  const Loss& loss_;
  std::array<Move, 2> moves_;
  double typical_slope_;
  double bound_ = 0, bound_change_ = 0, bound_slope_ = 0, bound_curvature_ = 0, movement_ = 0;
  Index curved_rows_ = 0;
  Matrix anchor_, multiplier_, predicted_;  // the two slopes and the share
  // Derivatives of each slope in its own argument, then of the share in a and in t.
  Eigen::ArrayXXd response_;
  Vector slope_, curvature_, coupling_;
  RunningSum gradient_;
  RunningGram gram_;
};

}  // namespace

std::unique_ptr<Risk> worst_move_risk(const Sample& sample, const Loss& loss, Move first,
                                      Move second, double typical_slope) {
  return std::make_unique<WorstMoveRisk>(sample, loss, std::array{first, second}, typical_slope);
}

}  // namespace wdro

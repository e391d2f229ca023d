#include <algorithm>
#include <stdexcept>

#include "wdro/losses/builtin.hpp"
#include "wdro/tempering.hpp"

namespace wdro {
namespace {

// The slope of a piecewise linear-quadratic loss is a sum of ramps, one for each kink and each
// curved piece, and so is the slope of its Moreau envelope.
class Ramps {
 public:
  Ramps(const Vector& knots, const Matrix& pieces) : knots_(knots), pieces_(pieces) {
    const auto slope = [&](Index k, double x) { return 2 * pieces(k, 0) * x + pieces(k, 1); };
    const Index last = knots.size();
    const double origin = last > 0 ? knots[0] : 0;
    base_slope_ = slope(0, origin);
    if (pieces(0, 0) > 0) {
      ramps_.push_back({origin, base_slope_, 2 * pieces(0, 0), -kInfinity, last ? 0 : kInfinity});
    }
    for (Index k = 1; k <= last; ++k) {
      const double knot = knots[k - 1], left = slope(k - 1, knot), right = slope(k, knot);
      if (right - left > 8 * kEpsilon * (std::abs(left) + std::abs(right))) {
        ramps_.push_back({knot, left, kInfinity, 0, right - left});
      }
      if (pieces(k, 0) > 0) {
        const double rise = k < last ? slope(k, knots[k]) - right : kInfinity;
        ramps_.push_back({knot, right, 2 * pieces(k, 0), 0, rise});
      }
    }
  }

  double peak_curvature() const {
    double peak = 0;
    for (const Ramp& ramp : ramps_) peak = std::max(peak, ramp.curvature);
    return peak;
  }

  std::optional<Corner> corner() const {
    if (ramps_.size() != 1 || ramps_[0].curvature != kInfinity) return std::nullopt;
    return Corner{ramps_[0].knot, ramps_[0].slope, ramps_[0].slope + ramps_[0].high};
  }

  void value(ConstSpan argument, double* __restrict out) const {
    const double* __restrict x = argument.data();
    const Index n = argument.size();
    for (Index k = 0; k < pieces_.rows(); ++k) {
      const double a = pieces_(k, 0), b = pieces_(k, 1), c = pieces_(k, 2);
      if (k == 0) {
        for (Index i = 0; i < n; ++i) out[i] = (a * x[i] + b) * x[i] + c;
        continue;
      }
      const double from = knots_[k - 1];
      for (Index i = 0; i < n; ++i) {
        const double piece = (a * x[i] + b) * x[i] + c, before = out[i];
        out[i] = x[i] > from ? piece : before;
      }
    }
  }

  // Derivatives of the envelope with this step at argument + step * anchor; a step of 0 gives those
  // of the loss. Clamping the slope, not the argument, keeps it exactly within its range.
  void slopes(ConstSpan argument, ConstSpan anchor, double step, const Smoothed& out) const {
    double* __restrict slope = out.slope, * __restrict curvature = out.curvature;
    const Index n = argument.size();
    const double* __restrict x = argument.data(), * __restrict u = anchor.data();
    std::fill_n(slope, n, base_slope_);
    if (curvature) std::fill_n(curvature, n, 0.0);
    for (const Ramp ramp : ramps_) {
      const double rate = 1 / (1 / ramp.curvature + step);
      const auto rise = [&](Index i) {
        return rate * ((x[i] - ramp.knot) + step * (u[i] - ramp.slope));
      };
      for (Index i = 0; i < n; ++i) slope[i] += std::min(std::max(rise(i), ramp.low), ramp.high);
      if (!curvature) continue;
      if (out.predicted && ramp.curvature == kInfinity) {
        for (Index i = 0; i < n; ++i) {
          curvature[i] +=
              rate * tempered_clamp_slope(rise(i), ramp.high, out.predicted[i] - ramp.slope);
        }
        continue;
      }
      for (Index i = 0; i < n; ++i) {
        const double height = rise(i);
        const bool is_on_ramp = (height >= ramp.low) & (height < ramp.high);
        curvature[i] += is_on_ramp ? rate : 0;
      }
    }
  }

 private:
  // From `slope` at `knot`, the slope grows at the rate `curvature` by between `low` and `high`.
  struct Ramp {
    double knot, slope, curvature, low, high;
  };
  Vector knots_;
  Matrix pieces_;
  double base_slope_;
  std::vector<Ramp> ramps_;
};

class KinkedPiecewise final : public KinkedLoss {
 public:
  explicit KinkedPiecewise(Ramps ramps) : ramps_(std::move(ramps)) {}
  void value(ConstSpan argument, Span out) const override { ramps_.value(argument, out.data()); }
  std::optional<Corner> corner() const override { return ramps_.corner(); }

 private:
  void envelope(ConstSpan argument, ConstSpan anchor, double sharpness,
                const Smoothed& out) const override {
    ramps_.slopes(argument, anchor, 1 / sharpness, out);
  }
  Ramps ramps_;
};

class SmoothPiecewise final : public SmoothLoss {
 public:
  explicit SmoothPiecewise(Ramps ramps)
      : SmoothLoss(ramps.peak_curvature()), ramps_(std::move(ramps)) {}
  void value(ConstSpan argument, Span out) const override { ramps_.value(argument, out.data()); }

 private:
  void derivatives(ConstSpan argument, double* slope, double* curvature,
                   double* value) const override {
    ramps_.slopes(argument, argument, 0, {slope, curvature});
    if (value) ramps_.value(argument, value);
  }
  Ramps ramps_;
};

}  // namespace

std::shared_ptr<Loss> piecewise_loss(const Vector& knots, const Matrix& pieces) {
  if (pieces.rows() != knots.size() + 1 || pieces.cols() != 3) {
    throw std::invalid_argument("a piecewise loss needs one row (a, b, c) more than it has knots");
  }
  Ramps ramps(knots, pieces);
  if (ramps.peak_curvature() == kInfinity) return std::make_shared<KinkedPiecewise>(ramps);
  return std::make_shared<SmoothPiecewise>(ramps);
}

}  // namespace wdro

#include "wdro/terms/reweighting.hpp"

#include "wdro/root.hpp"
#include "wdro/terms/table_tilt.hpp"

namespace wdro {

double Tilt::set_score(ConstSpan loss, double sharpness, bool from_top) {
  score_.resizeLike(loss);
  const Range range = workers_.sum(row_chunks(weight_), [&](Index first, Index n) {
    auto score = score_.segment(first, n);
    score = loss.segment(first, n) + anchor_.segment(first, n) * (1 / sharpness);
    if (!has_empty_rows_) return Range{score.minCoeff(), score.maxCoeff()};
    const auto is_used = weight_.segment(first, n).array() > 0;
    return Range{is_used.select(score, kInfinity).minCoeff(),
                 is_used.select(score, -kInfinity).maxCoeff()};
  });
  top_ = range.top, bottom_ = range.bottom;
  if (has_empty_rows_) score_ = (weight_.array() > 0).select(score_, bottom_);
  if (from_top) each([&](Index first, Index n) { score_.segment(first, n).array() -= top_; });
  return std::max(top_ - bottom_, 1e-100);
}

double Tilt::distance_from(const Vector& other) const {
  return workers_.sum(row_chunks(weight_), [&](Index first, Index n) {
    const auto now = mass.segment(first, n).array(), old = other.segment(first, n).array();
    return ((now - old).square() / (now.max(old) + 1e-300)).sum();
  });
}

namespace {

using ValueAndSlope = std::pair<double, double>;
constexpr double kLargestExponent = 300;

// For a divergence computed from sums of size one.
double root_tolerance(double radius) { return 1e-13 + 4 * kEpsilon / radius; }

// q is proportional to weight * exp(c score), with the largest c up to the sharpness that keeps it
// in the ball. The anchor is a log density, as the proximal term is itself a KL divergence.
class ExponentialTilt final : public Tilt {
 public:
  ExponentialTilt(double radius, const Vector& weight, Workers& workers)
      : Tilt(weight, workers), radius_(radius), anchor_mass_(weight) {
    anchor_.setZero(weight.size());
    mass.resizeLike(weight);
    root_ = -kInfinity;
  }

  void respond(ConstSpan loss, double sharpness, bool with_curvature) override {
    const double range = set_score(loss, sharpness);
    // Well below the cut in the exponent, so that the rate cannot magnify what that cut leaves.
    const double high = std::min(std::log(sharpness), kLargestExponent / 3 - std::log(range));
    const double low = std::min(std::log(std::sqrt(radius_) / range), high);
    double total = 1, mean = 0, used = 0;
    const auto excess = [&](double log_rate) -> ValueAndSlope {
      const double rate = std::exp(log_rate);
      const Eigen::Array3d sums = sum([&](Index first, Index n) {
        const auto z = score_.segment(first, n).array();
        auto q = mass.segment(first, n).array();
        q = weight_.segment(first, n).array() * (rate * z).max(-kLargestExponent).exp();
        return Eigen::Array3d(q.sum(), (q * z).sum(), (q * z * z).sum());
      });
      total = sums[0], mean = sums[1] / total;
      used = std::max(rate * mean - std::log(total), 1e-300);
      return {std::log(used / radius_), rate * rate * (sums[2] / total - mean * mean) / used};
    };
    root_ = newton_root(excess, root_, low, high, root_tolerance(radius_));
    is_inside = is_in_ball(used, radius_);
    const double rate = std::exp(root_);
    curvature.resizeLike(mass);
    if (with_curvature) edge.resize(root_ < high ? mass.size() : 0);
    each([&](Index first, Index n) {
      mass.segment(first, n) *= 1 / total;
      if (!with_curvature) return;
      curvature.segment(first, n) = rate * mass.segment(first, n);
      if (edge.size() > 0) edge.segment(first, n) = score_.segment(first, n).array() - mean;
    });
  }

  double movement(double sharpness) const override {
    return distance_from(anchor_mass_) / sharpness;
  }

  void reanchor() override {
    anchor_ = std::exp(root_) * score_;
    anchor_mass_ = mass;
  }

 private:
  double radius_;
  Vector anchor_mass_;
};

// Tilts whose anchor is a density, with a squared distance as the proximal term.
class EuclideanTilt : public Tilt {
 public:
  EuclideanTilt(const Vector& weight, double density, Workers& workers) : Tilt(weight, workers) {
    anchor_.setConstant(weight.size(), density);
    density_ = mass = curvature = Vector::Zero(weight.size());
  }
  double movement(double sharpness) const override {
    return workers_.sum(row_chunks(weight_), [&](Index first, Index n) {
      return weight_.segment(first, n).dot((density_ - anchor_).segment(first, n).cwiseAbs2()) /
             sharpness;
    });
  }
  void reanchor() override { anchor_ = density_; }

 protected:
  Vector density_;
};

// The density is c (score + depth)+. The depth is the least that keeps it in the ball and c within
// the sharpness.
class LinearTilt final : public EuclideanTilt {
 public:
  LinearTilt(double radius, const Vector& weight, Workers& workers)
      : EuclideanTilt(weight, 1, workers), radius_(radius) {}

  void respond(ConstSpan loss, double sharpness, bool with_curvature) override {
    const double deepest =
        set_score(loss, sharpness) * (1 + 1 / std::sqrt(radius_)) + 2 / sharpness;
    Eigen::Array3d sums;
    bool is_on_edge = false;
    const auto excess = [&](double minus_log_depth) -> ValueAndSlope {
      const double depth = std::exp(-minus_log_depth);
      // In units of the depth, so that nothing underflows.
      sums = sum([&](Index first, Index n) {
        const double *z = &score_[first], *w = &weight_[first], lowest = -depth;
        const auto height = (score_.segment(first, n).array() * (1 / depth) + 1).max(0.0);
        const auto weight = weight_.segment(first, n).array();
        Eigen::ArrayXd above(n);
        for (Index i = 0; i < n; ++i) above[i] = w[i] * (z[i] > lowest);
        return Eigen::Array3d(above.sum(), (weight * height).sum(),
                              (weight * height.square()).sum());
      });
      const double ratio = sums[2] / (sums[1] * sums[1]), used = std::max(ratio - 1, 1e-300);
      const double by_ball = std::log(used / radius_);
      const double by_sharpness = -std::log(sharpness * depth * sums[1]);
      is_on_edge = by_ball >= by_sharpness;
      if (is_on_edge) return {by_ball, 2 * (ratio * sums[0] - 1) / (sums[1] * used)};
      return {by_sharpness, sums[0] / sums[1]};
    };
    const double high = std::min(std::log(sharpness), kLargestExponent);
    root_ = newton_root(excess, root_, -std::log(deepest), high, root_tolerance(radius_));
    const double depth = std::exp(-root_), rate = 1 / (depth * sums[1]);
    if (with_curvature) edge.resize(is_on_edge ? mass.size() : 0);
    each([&](Index first, Index n) {
      auto density = density_.segment(first, n);
      density = rate * (score_.segment(first, n).array() + depth).max(0.0);
      mass.segment(first, n) = weight_.segment(first, n).cwiseProduct(density);
      if (!with_curvature) return;
      const double *height = density.data(), *w = &weight_[first], slope = rate;
      double* __restrict bend = &curvature[first];
      for (Index i = 0; i < n; ++i) bend[i] = slope * w[i] * (height[i] > 0);
      if (is_on_edge) edge.segment(first, n) = density.array() - 1 / sums[0];
    });
  }

 private:
  double radius_;
};

// Total variation takes the mass `radius` from the smallest losses and puts it on the largest. What
// stays has the density clamp(sharpness (score - level), 0, 1), at the level that gives its total.
// The CVaR only scales that up again.
class LevelTilt final : public EuclideanTilt {
 public:
  LevelTilt(const Vector& weight, double total, double scale, Workers& workers)
      : EuclideanTilt(weight, total, workers), total_(total), scale_(scale) {}

  void respond(ConstSpan loss, double sharpness, bool /*with_curvature*/) override {
    set_score(loss, sharpness, false);
    const auto shortfall = [&](double trial) -> ValueAndSlope {
      const Eigen::Array3d sums = sum([&](Index first, Index n) {
        const double *z = &score_[first], *w = &weight_[first], rate = sharpness, level = trial;
        const double steepness = scale_ * sharpness;
        double* __restrict density = &density_[first], * __restrict bend = &curvature[first];
        for (Index i = 0; i < n; ++i) {
          const double height = rate * (z[i] - level), slope = steepness * w[i];
          density[i] = std::min(std::max(height, 0.0), 1.0);
          const bool is_free = (height > 0) & (height < 1);
          bend[i] = is_free ? slope : 0;
        }
        mass.segment(first, n) = scale_ * weight_.cwiseProduct(density_).segment(first, n);
        return Eigen::Array3d(mass.segment(first, n).sum(), curvature.segment(first, n).sum(), 0);
      });
      return {total_ - sums[0] / scale_, sums[1] / scale_};
    };
    root_ = newton_root(shortfall, root_, bottom_ - 1 / sharpness, top_, 1e-14 * total_);
  }

  double movement(double sharpness) const override {
    return scale_ * EuclideanTilt::movement(sharpness);
  }

 private:
  double total_, scale_;
};

// What is moved has the density sharpness (score - level)+, which sums to `ties`. Here every row
// counts alike, whatever its weight.
class PeakTilt final : public EuclideanTilt {
 public:
  PeakTilt(const Vector& weight, double radius, Index ties, Workers& workers)
      : EuclideanTilt(weight, 0, workers), ties_(double(ties)), share_(radius / ties_) {}

  // The level that any set of rows would have alone is at most the true one. So the last set rules
  // out most rows, and the rest are thinned until all lie above their own level.
  void respond(ConstSpan loss, double sharpness, bool /*with_curvature*/) override {
    set_score(loss, sharpness);
    const auto own_level = [&] {
      double total = -ties_ / sharpness;
      for (const Index i : rows_) total += score_[i];
      return total / double(rows_.size());
    };
    double level = std::max(-ties_ / sharpness, rows_.empty() ? -kInfinity : own_level());
    for (const Index i : rows_) density_[i] = mass[i] = curvature[i] = 0;
    rows_.clear();
    for (Index i = 0; i < score_.size(); ++i) {
      if (!(score_[i] < level) && weight_[i] > 0) rows_.push_back(i);
    }
    for (std::size_t before = 0; before != rows_.size();) {
      before = rows_.size(), level = own_level();
      const auto is_below = [&](Index i) { return score_[i] < level; };
      rows_.erase(std::remove_if(rows_.begin(), rows_.end(), is_below), rows_.end());
    }
    for (const Index i : rows_) {
      density_[i] = sharpness * (score_[i] - level);
      mass[i] = share_ * density_[i], curvature[i] = share_ * sharpness;
    }
  }

  double movement(double sharpness) const override {
    return share_ * (density_ - anchor_).squaredNorm() / sharpness;
  }

 private:
  double ties_, share_;
  Indices rows_;
};

}  // namespace

std::vector<std::unique_ptr<Tilt>> make_tilts(Ball ball, const Vector& weight, Index unknowns,
                                              Workers& workers) {
  std::vector<std::unique_ptr<Tilt>> tilts;
  if (ball.divergence == Divergence::kKullbackLeibler) {
    tilts.push_back(std::make_unique<ExponentialTilt>(ball.radius, weight, workers));
  } else if (ball.divergence == Divergence::kChiSquare) {
    tilts.push_back(std::make_unique<LinearTilt>(ball.radius, weight, workers));
  } else if (ball.divergence == Divergence::kTabulated) {
    tilts.push_back(std::make_unique<TableTilt>(*ball.table, ball.radius, weight, workers));
  } else if (ball.divergence == Divergence::kCvar) {
    const double tail = 1 - ball.radius;
    tilts.push_back(std::make_unique<LevelTilt>(weight, tail, 1 / tail, workers));
  } else {
    tilts.push_back(
        std::make_unique<PeakTilt>(weight, std::min(ball.radius, 1.0), unknowns, workers));
    if (ball.radius < 1) {
      tilts.push_back(std::make_unique<LevelTilt>(weight, 1 - ball.radius, 1, workers));
    }
  }
  return tilts;
}

}  // namespace wdro

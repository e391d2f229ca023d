#include "wdro/terms/reweighting.hpp"

#include "wdro/root.hpp"
#include "wdro/terms/table_tilt.hpp"

namespace wdro {

double Tilt::set_score(const Vector& loss, double sharpness, bool from_top) {
  score_ = loss + anchor_ * (1 / sharpness);
  double top = -kInfinity, bottom = kInfinity;
  if (weight_.minCoeff() > 0) {
    top = score_.maxCoeff(), bottom = score_.minCoeff();
  } else {
    top = (weight_.array() > 0).select(score_, top).maxCoeff();
    bottom = (weight_.array() > 0).select(score_, bottom).minCoeff();
    score_ = (weight_.array() > 0).select(score_, bottom);
  }
  top_ = top;
  if (from_top) score_.array() -= top;
  return std::max(top - bottom, 1e-100);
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

  void respond(const Vector& loss, double sharpness, bool with_curvature) override {
    const double range = set_score(loss, sharpness);
    // Well below the cut in the exponent, so that the rate cannot magnify what that cut leaves.
    const double high = std::min(std::log(sharpness), kLargestExponent / 3 - std::log(range));
    const double low = std::min(std::log(std::sqrt(radius_) / range), high);
    double total = 1, mean = 0;
    const auto excess = [&](double log_rate) -> ValueAndSlope {
      const double rate = std::exp(log_rate);
      const Eigen::Array3d sums = sum([&](Index first, Index n) {
        const auto z = score_.segment(first, n).array();
        auto q = mass.segment(first, n).array();
        q = weight_.segment(first, n).array() * (rate * z).max(-kLargestExponent).exp();
        return Eigen::Array3d(q.sum(), (q * z).sum(), (q * z * z).sum());
      });
      total = sums[0], mean = sums[1] / total;
      const double used = std::max(rate * mean - std::log(total), 1e-300);
      return {std::log(used / radius_), rate * rate * (sums[2] / total - mean * mean) / used};
    };
    root_ = newton_root(excess, root_, low, high, root_tolerance(radius_));
    mass *= 1 / total;
    if (!with_curvature) return;
    curvature = std::exp(root_) * mass;
    edge = root_ < high ? Vector(score_.array() - mean) : Vector();
  }

  double movement(double sharpness) const override {
    const auto larger = mass.cwiseMax(anchor_mass_).array() + 1e-300;
    return ((mass - anchor_mass_).array().square() / larger).sum() / sharpness;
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
  }
  double movement(double sharpness) const override {
    return weight_.dot((density_ - anchor_).cwiseAbs2()) / sharpness;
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

  void respond(const Vector& loss, double sharpness, bool with_curvature) override {
    const double deepest =
        set_score(loss, sharpness) * (1 + 1 / std::sqrt(radius_)) + 2 / sharpness;
    Eigen::Array3d sums;
    bool is_on_edge = false;
    const auto excess = [&](double minus_log_depth) -> ValueAndSlope {
      const double depth = std::exp(-minus_log_depth);
      // In units of the depth, so that nothing underflows.
      sums = sum([&](Index first, Index n) {
        const double *z = &score_[first], *w = &weight_[first];
        const auto height = (score_.segment(first, n).array() * (1 / depth) + 1).max(0.0);
        const auto weight = weight_.segment(first, n).array();
        Eigen::ArrayXd above(n);
        for (Index i = 0; i < n; ++i) above[i] = z[i] > -depth ? w[i] : 0;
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
    density_ = rate * (score_.array() + depth).max(0.0);
    mass = weight_.cwiseProduct(density_);
    if (!with_curvature) return;
    curvature = (density_.array() > 0).select(rate * weight_, 0);
    edge = is_on_edge ? Vector(density_.array() - 1 / sums[0]) : Vector();
  }

 private:
  double radius_;
};

// The density is clamp(sharpness (score - level), 0, cap), with the level that gives this total.
class LevelTilt : public EuclideanTilt {
 public:
  LevelTilt(const Vector& weight, double total, double cap, Workers& workers)
      : EuclideanTilt(weight, std::isinf(cap) ? 0 : total, workers), total_(total), cap_(cap) {}

  void respond(const Vector& loss, double sharpness, bool /*with_curvature*/) override {
    set_score(loss, sharpness, std::isinf(cap_));
    density_.resizeLike(loss);
    curvature.resizeLike(loss);
    const auto shortfall = [&](double level) -> ValueAndSlope {
      const Eigen::Array3d sums = sum([&](Index first, Index n) {
        const double *z = &score_[first], *w = &weight_[first], cap = cap_, rate = sharpness;
        double* __restrict density = &density_[first], * __restrict bend = &curvature[first];
        for (Index i = 0; i < n; ++i) {
          const double height = rate * (z[i] - level);
          density[i] = std::min(std::max(height, 0.0), cap);
          const bool is_free = (height > 0) & (height < cap);
          bend[i] = is_free ? rate * w[i] : 0;
        }
        return Eigen::Array3d(weight_.segment(first, n).dot(density_.segment(first, n)),
                              curvature.segment(first, n).sum(), 0);
      });
      return {total_ - sums[0], sums[1]};
    };
    const double low = std::isinf(cap_) ? -total_ / (sharpness * weight_.maxCoeff())
                                        : score_.minCoeff() - cap_ / sharpness;
    root_ = newton_root(shortfall, root_, low, score_.maxCoeff(), 1e-14 * total_);
    mass = weight_.cwiseProduct(density_);
  }

 private:
  double total_, cap_;
};

struct OwnWeight {
  Vector own_weight;
};

// Total variation takes the mass `radius` from the smallest losses and puts it on the largest. Here
// every row counts alike, whatever its weight.
class PeakTilt final : private OwnWeight, public LevelTilt {
 public:
  PeakTilt(const Vector& weight, double radius, Index unknowns, Workers& workers)
      : OwnWeight{(weight.array() > 0).cast<double>() * (radius / double(unknowns))},
        LevelTilt(own_weight, radius, kInfinity, workers) {}
};

double divergence_of(const Ball& ball, const Vector& weight, const Vector& q) {
  const auto floored = weight.array().max(1e-300);
  const auto term = [&](double share, double w) {
    return w > 0 ? w * ball.table->phi_above(share / w) : 0;
  };
  switch (ball.divergence) {
    case Divergence::kTabulated:
      return q.binaryExpr(weight, term).sum();
    case Divergence::kKullbackLeibler:
      return (q.array() * (q.array() / floored).max(1e-300).log()).sum();
    case Divergence::kChiSquare:
      return ((q - weight).array().square() / floored).sum();
    default:
      return 0.5 * (q - weight).lpNorm<1>();
  }
}

// The weights less the mass `amount`, taken from the smallest losses by repeated halving.
Vector without_smallest(const Vector& loss, Vector weight, double amount) {
  std::vector<std::pair<double, Index>> rows(loss.size());
  for (Index i = 0; i < loss.size(); ++i) rows[i] = {loss[i], i};
  auto begin = rows.begin(), end = rows.end();
  while (end - begin > 1) {
    const auto middle = begin + (end - begin) / 2;
    std::nth_element(begin, middle, end);
    double below = 0;
    for (auto row = begin; row < middle; ++row) below += weight[row->second];
    if (below >= amount) {
      end = middle;
    } else {
      for (amount -= below; begin < middle; ++begin) weight[begin->second] = 0;
    }
  }
  weight[begin->second] = std::max(weight[begin->second] - amount, 0.0);
  return weight;
}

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
  } else {
    tilts.push_back(
        std::make_unique<PeakTilt>(weight, std::min(ball.radius, 1.0), unknowns, workers));
    if (ball.radius < 1) {
      tilts.push_back(std::make_unique<LevelTilt>(weight, 1 - ball.radius, 1, workers));
    }
  }
  return tilts;
}

void pull_into_ball(Ball ball, const Vector& weight, Vector& q) {
  q *= 1 / q.sum();
  // A table may start just above the density zero, where phi is infinite.
  if (ball.table) q += 2 * ball.table->at(-kInfinity).density * (weight - q);
  const double used = divergence_of(ball, weight, q);
  if (used <= ball.radius * (1 + 1e-12) + 8 * kEpsilon) return;
  q = std::isfinite(used) ? Vector(weight + ball.radius / used * (q - weight)) : weight;
}

Vector worst_weights(Ball ball, const Vector& loss, const Vector& weight, Workers& workers) {
  if (ball.radius == 0) return weight;
  const double top = (weight.array() > 0).select(loss, -kInfinity).maxCoeff();
  Vector peak = (loss.array() == top).select(weight, 0);
  peak /= peak.sum();
  if (divergence_of(ball, weight, peak) <= ball.radius) return peak;
  if (ball.divergence == Divergence::kTotalVariation) {
    return without_smallest(loss, weight, ball.radius) + ball.radius * peak;
  }
  const auto tilts = make_tilts(ball, weight, 1, workers);
  tilts[0]->respond(loss, kInfinity, false);
  if (!tilts[0]->is_inside) pull_into_ball(ball, weight, tilts[0]->mass);
  return std::move(tilts[0]->mass);
}

double worst_mean(Ball ball, const Vector& loss, const Vector& weight, Workers& workers) {
  if (!ball.table || ball.radius == 0) return worst_weights(ball, loss, weight, workers).dot(loss);
  TableTilt tilt(*ball.table, ball.radius, weight, workers);
  tilt.respond(loss, kInfinity, false);
  return (weight.array() > 0).select(loss, -kInfinity).maxCoeff() + tilt.bound_below_top();
}

}  // namespace wdro

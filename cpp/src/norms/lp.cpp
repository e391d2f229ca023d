#include <algorithm>
#include <functional>
#include <stdexcept>

#include "wdro/norms/builtin.hpp"
#include "wdro/root.hpp"
#include "wdro/tempering.hpp"

namespace wdro {
namespace {

double lp_value(const Vector& x, double p) {
  if (p == 1) return x.lpNorm<1>();
  if (p == 2) return x.norm();
  const double peak = x.lpNorm<Eigen::Infinity>();
  if (p == kInfinity || peak == 0) return peak;
  return peak * std::pow((x.array().abs() / peak).pow(p).sum(), 1 / p);
}

Vector project_l2(const Vector& x, Jacobian* jacobian) {
  const double size = x.norm();
  if (jacobian) {
    jacobian->diagonal /= size;
    jacobian->remove(x / size / std::sqrt(size));
  }
  return x / size;
}

Vector project_linf(const Vector& x, Jacobian* jacobian) {
  if (jacobian) jacobian->diagonal = (x.array().abs() <= 1).cast<double>();
  return x.cwiseMax(-1.0).cwiseMin(1.0);
}

// Soft thresholding. Magnitudes are measured down from the largest, which keeps the result accurate
// when x is far outside the ball.
Vector project_l1(const Vector& x, Jacobian* jacobian) {
  const Eigen::ArrayXd depth = x.lpNorm<Eigen::Infinity>() - x.array().abs();
  double level = 1;
  for (Index previous = -1;;) {
    const Index count = (depth < level).count();
    if (count == previous || count == 0) break;
    previous = count;
    level = std::min(level, (1 + (depth < level).select(depth, 0).sum()) / count);
  }
  const Vector projection = (level - depth).max(0.0) * x.array().sign();
  if (jacobian) {
    const Vector signs = projection.array().sign();
    jacobian->diagonal = signs.cwiseAbs();
    jacobian->remove(signs.normalized());
  }
  return projection;
}

// An entry that was predicted to stay above the threshold keeps part of its derivative.
void temper_l1(const Vector& x, const Vector& predicted, Jacobian& jacobian) {
  const Vector projection = project_l1(x, nullptr);
  const double threshold = (x - projection).lpNorm<Eigen::Infinity>();
  Vector signs = projection.cwiseSign();
  for (Index j = 0; j < x.size(); ++j) {
    const double expected = x[j] > 0 ? predicted[j] : -predicted[j];
    if (signs[j] != 0 || expected <= kTuning.tempering.least_error) continue;
    signs[j] = x[j] > 0 ? 1 : -1;
    jacobian.diagonal[j] =
        std::min(expected, 1.0) / (1 + std::max(threshold - std::abs(x[j]), 0.0));
  }
  jacobian.removed.clear();
  jacobian.remove(jacobian.diagonal.cwiseProduct(signs) / std::sqrt(jacobian.diagonal.sum()));
}

// Each magnitude splits as |x_j| = v_j + m_j with m_j = lambda v_j^(p - 1), and lambda is such that
// v lies on the sphere. Both searches run on logarithms.
Vector project_lp(const Vector& x, double p, Jacobian* jacobian) {
  Vector kept = Vector::Zero(x.size()), cut = kept;
  const auto excess = [&](double log_lambda) {
    for (Index j = 0; j < x.size(); ++j) {
      if (x[j] == 0) continue;
      // log(v + m) is convex in log v, so Newton's method descends from this upper bound.
      const double log_x = std::log(std::abs(x[j]));
      double log_v = std::min(log_x, (log_x - log_lambda) / (p - 1));
      for (int step = 0; step < 100; ++step) {
        const double v = std::exp(log_v - log_x),
                     m = std::exp(log_lambda + (p - 1) * log_v - log_x);
        const double move = std::log(v + m) * (v + m) / (v + (p - 1) * m);
        log_v -= move;
        if (!(move * std::max(1.0, p - 1) > 1e-9)) break;
      }
      kept[j] = std::exp(log_v);
      cut[j] = std::exp(log_lambda + (p - 1) * log_v);
    }
    return 1 - lp_value(kept, p);
  };
  const double high = std::log(lp_value(x, p / (p - 1))), at_high = excess(high);
  double low = high, at_low = at_high;
  for (double drop = 1; at_low > 0 && drop < 1e3; drop *= 2) at_low = excess(low = high - drop);
  if (at_low < 0 && at_high > 0) find_root(excess, low, at_low, high, at_high, 32 * kEpsilon);

  if (jacobian) {
    for (Index j = 0; j < x.size(); ++j) {
      jacobian->diagonal[j] = x[j] == 0 ? double(p > 2) : kept[j] / (kept[j] + (p - 1) * cut[j]);
    }
    const Vector normal = cut.cwiseProduct(x.cwiseSign()) / cut.maxCoeff();
    const Vector q = jacobian->diagonal.cwiseProduct(normal);
    if (q.dot(normal) > 0) jacobian->remove(q / std::sqrt(q.dot(normal)));
  }
  return kept.cwiseProduct(x.cwiseSign());
}

class LpNorm final : public Norm {
 public:
  explicit LpNorm(double p) : p_(p) {}
  double value(const Vector& x) const override { return lp_value(x, p_); }
  double dual(const Vector& x) const override { return lp_value(x, 1 / (1 - 1 / p_)); }

  std::optional<Groups> groups(Index size) const override {
    if (p_ < kInfinity) return std::nullopt;
    return Groups::of_single_entries(Vector::Ones(size));
  }

  Vector project(const Vector& x, Jacobian* jacobian) const override {
    if (jacobian) jacobian->reset(x.size(), 1);
    if (!(value(x) > 1)) return x;
    if (p_ == 1) return project_l1(x, jacobian);
    if (p_ == 2) return project_l2(x, jacobian);
    if (p_ == kInfinity) return project_linf(x, jacobian);
    return project_lp(x, p_, jacobian);
  }

  void temper(const Vector& x, const Vector& predicted, Jacobian& jacobian) const override {
    if (p_ == 2 && !jacobian.removed.empty()) {
      jacobian.removed[0].values *=
          std::sqrt(agreement(x.dot(predicted), x.norm(), predicted.norm(), 1));
    }
    if (p_ == 1 && !jacobian.removed.empty()) temper_l1(x, predicted, jacobian);
    for (Index j = 0; p_ == kInfinity && j < x.size(); ++j) {
      jacobian.diagonal[j] = tempered_clamp_slope(x[j] + 1, 2, predicted[j] + 1);
    }
  }

 private:
  double p_;
};

}  // namespace

std::shared_ptr<Norm> lp_norm(double p) {
  if (!(p >= 1)) throw std::invalid_argument("an lp norm needs p >= 1");
  return std::make_shared<LpNorm>(p);
}

}  // namespace wdro

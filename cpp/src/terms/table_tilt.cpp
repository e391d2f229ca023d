#include "wdro/terms/table_tilt.hpp"

#include "wdro/compensated.hpp"
#include "wdro/root.hpp"

namespace wdro {

TableTilt::TableTilt(const DivergenceTable& table, double radius, const Vector& weight,
                     Workers& workers)
    : Tilt(weight, workers),
      table_(table),
      radius_(radius),
      level_(table.neutral()),
      anchor_mass_(weight) {
  anchor_.setZero(weight.size());
  mass.resizeLike(weight);
  curvature.resizeLike(weight);
  root_ = -kInfinity;
}

// The level is that of the top score, so that it alone keeps the densities within the table.
TableTilt::Sums TableTilt::evaluate() {
  using Six = Eigen::Array<double, 6, 1>;
  const double rate = std::exp(root_);
  const Six sums = workers_.sum(Chunks(weight_.size(), 40), [&](Index first, Index n) {
    // In blocks, so that rounding in the total stays far below the accuracy that is sought.
    constexpr Index kBlock = 256;
    Six whole = Six::Zero();
    for (Index start = first; start < first + n; start += kBlock) {
      Six part = Six::Zero();
      for (Index i = start; i < std::min(start + kBlock, first + n); ++i) {
        const double tilt = rate * score_[i], w = weight_[i];
        const DivergenceTable::Point point = table_.at(tilt + level_);
        const double bend = curvature[i] = w * point.density_slope, rise = w * point.phi_slope;
        mass[i] = w * point.density;
        part += Six(mass[i], bend, bend * tilt, w * point.phi, rise, rise * tilt);
      }
      whole += part;
    }
    return whole;
  });
  return {sums[0], sums[1], sums[2], sums[3], sums[4], sums[5]};
}

bool TableTilt::step_in_both(double high) {
  for (int step = 0; step < 8 && std::isfinite(root_); ++step) {
    const Sums s = evaluate();
    // Along the level that keeps the total at one, `used` is nearly a power of the rate.
    const double follow = -s.total_by_rate / s.total_by_level;
    const double to_one = (1 - s.total) / s.total_by_level;
    const double used = s.used + s.used_by_level * to_one;
    const double slope = s.used_by_rate + s.used_by_level * follow;
    if (!(used > 0 && slope > 0 && std::abs(s.total - 1) < 0.5)) return false;
    const double wanted = std::clamp(std::log(radius_ / used) * used / slope, -1.0, 1.0);
    const double rate_step = std::min(wanted, high - root_);
    const double growth = std::expm1(rate_step), level_step = to_one + follow * growth;
    // The error of a linear step is about the square of these.
    if (std::abs(rate_step) < 3e-7 && std::abs(1 - s.total) < 3e-7 * std::sqrt(radius_)) {
      const double rate = std::exp(root_);
      const double negative = sum([&](Index first, Index n) {
        auto own = mass.segment(first, n).array();
        own += curvature.segment(first, n).array() *
               (level_step + growth * rate * score_.segment(first, n).array());
        return Eigen::Array3d(!(own.minCoeff() >= 0), 0, 0);
      })[0];
      root_ += rate_step, level_ += level_step;
      used_ = used + slope * growth;
      return negative == 0;
    }
    root_ += rate_step, level_ += level_step;
  }
  return false;
}

void TableTilt::search_in_turn(double low, double high) {
  using ValueAndSlope = std::pair<double, double>;
  Sums s{};
  const auto excess = [&](double log_rate) -> ValueAndSlope {
    root_ = log_rate;
    const auto surplus = [&](double level) -> ValueAndSlope {
      level_ = level;
      s = evaluate();
      return {std::log(s.total), s.total_by_level / s.total};
    };
    const double top = table_.neutral() - std::exp(log_rate) * score_.minCoeff();
    newton_root(surplus, level_, table_.neutral(), std::min(top, table_.highest()), 1e-14);
    const double slope = s.used_by_rate - s.used_by_level * s.total_by_rate / s.total_by_level;
    used_ = std::max(s.used, 1e-300);
    return {std::log(used_ / radius_), slope / used_};
  };
  newton_root(excess, root_, low, high, 1e-12 + 16 * kEpsilon / radius_);
}

void TableTilt::respond(ConstSpan loss, double sharpness, bool with_curvature) {
  const double old_top = top_, range = set_score(loss, sharpness);
  const double span = table_.highest() - table_.lowest();
  const double high = std::min(std::log(sharpness), std::log(span) + 30 - std::log(range));
  const double near = table_.at(table_.neutral()).density_slope;
  const double low = std::min(std::log(1e-3 * std::sqrt(radius_) / (near * range)), high);
  if (std::isfinite(root_)) {
    // Other rows keep their places where the top score has moved.
    root_ = std::min(root_, high);
    level_ += std::exp(root_) * (top_ - old_top);
  }
  const double start_root = root_, start_level = level_;
  if (!step_in_both(high)) {
    root_ = start_root, level_ = start_level;
    search_in_turn(low, high);
  }
  // Only rounding, or a table that is too coarse near its ends, leaves the total off one.
  const Eigen::Array3d sums = sum([&](Index first, Index n) {
    const auto bend = curvature.segment(first, n);
    return Eigen::Array3d(mass.segment(first, n).sum(), bend.sum(),
                          bend.dot(score_.segment(first, n)));
  });
  const double total = sums[0], mean = sums[2] / sums[1], rate = std::exp(root_);
  is_inside = std::abs(total - 1) < 1e-13 && used_ <= radius_ * (1 + 1e-11) + 16 * kEpsilon;
  if (with_curvature) edge.resize(root_ < high && std::isfinite(mean) ? mass.size() : 0);
  each([&](Index first, Index n) {
    mass.segment(first, n) *= 1 / total;
    if (!with_curvature) return;
    curvature.segment(first, n) *= rate;
    if (edge.size() > 0) edge.segment(first, n) = score_.segment(first, n).array() - mean;
  });
}

double TableTilt::movement(double sharpness) const {
  return distance_from(anchor_mass_) / sharpness;
}

void TableTilt::reanchor() {
  const double rate = std::exp(root_);
  anchor_ = (rate * score_.array() + level_).max(table_.lowest()) - table_.neutral();
  anchor_mass_ = mass;
}

// For any rate and level, rate * sum q score <= radius - level + sum w conjugate(rate score +
// level).
double TableTilt::bound_below_top() const {
  const double rate = std::exp(root_);
  const double conjugates = workers_.sum(Chunks(weight_.size(), 40), [&](Index first, Index n) {
    CompensatedSum total(0);
    for (Index i = first; i < first + n; ++i) {
      const double w = weight_[i];
      if (w > 0) total.add_product(w, table_.conjugate_above(rate * score_[i] + level_, 1 / w));
    }
    return total.value();
  });
  return std::min((radius_ - level_ + conjugates) / rate, 0.0);
}

}  // namespace wdro

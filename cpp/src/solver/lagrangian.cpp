#include "wdro/solver/lagrangian.hpp"

#include <algorithm>

#include "wdro/root.hpp"

namespace wdro {

namespace {
constexpr double kMostDamping = 0.01;
constexpr int kRoundsPerRestart = 20;
}  // namespace

// Within rounding, the later point wins: it is closer to the optimum even if a large constant in
// the objective hides that.
void Bounds::offer(const Vector& point, double objective) {
  if (objective <= upper + 16 * kEpsilon * std::abs(upper) || x.size() == 0) {
    x = point;
    upper = objective;
  }
}

// A bound that lies above an objective, by more than rounding explains, proves nothing.
double Bounds::best_lower(const Scales& scales) const {
  const double leftover = 1e-11 * scales.slope * (scales.argument + x.lpNorm<1>());
  const double size = std::max(std::abs(upper), scales.close_fit());
  const double rounding = std::min(1e-9 * size + leftover, 1e-7 * size);
  return lower > upper + rounding ? scales.floor : std::min(std::max(lower, scales.floor), upper);
}

double Bounds::gap(const Scales& scales) const {
  if (!std::isfinite(upper)) return kInfinity;
  return (upper - best_lower(scales)) / std::max(std::abs(upper), scales.close_fit());
}

Lagrangian::Lagrangian(Risk& risk, Penalty& penalty, const Scales& scales, Effort& effort)
    : risk_(risk), penalty_(penalty), scales_(scales), effort_(effort), system_(risk, penalty) {}

void Lagrangian::start(const Vector& x, Sharpness sharpness) {
  x_ = x;
  risk_.move_to(x);
  penalty_.move_to(x);
  damping_ = kMostDamping;
  objective_ = scales_.loss();
  sharpen(sharpness);
}

void Lagrangian::sharpen(Sharpness sharpness) {
  sharpness_ = sharpness;
  risk_.set_sharpness(sharpness.risk);
  penalty_.set_sharpness(sharpness.penalty);
  refresh();
}

void Lagrangian::refresh() {
  risk_gradient_ = risk_.gradient();
  gradient_ = risk_gradient_ + penalty_.gradient();
}

// Where the Hessian is singular, the damping limits the step to a multiple of a typical residual.
// It vanishes with the gradient, so convergence stays quadratic.
Vector Lagrangian::newton_direction() {
  return system_.solve(gradient_, damping_ * gradient_.norm() / scales_.argument, sharpness_.risk);
}

double Lagrangian::newton_step() {
  ++effort_.steps;
  const Vector direction = newton_direction();
  const double decrement = -gradient_.dot(direction);
  step_ = 0;
  if (!(decrement > 0 && std::isfinite(decrement))) return 0;
  risk_.aim(direction);
  penalty_.aim(direction);
  step_ = line_search(-decrement);
  x_ += step_ * direction;
  risk_.advance(step_);
  penalty_.advance(step_);
  refresh();
  if (step_ < 0.3 && damping_ < kMostDamping) damping_ = std::min(4 * damping_, kMostDamping);
  // No step at all means that rounding errors in a flat direction have swamped the real one.
  if (step_ < 1e-9) damping_ = std::min(1e3 * damping_, 1e7);
  if (step_ >= 1) damping_ = std::max(damping_ / (2 * step_), 1e-12);
  return decrement;
}

// Finds a step at which the slope has flattened but not turned. Slopes keep their digits near the
// optimum, where differences of values do not.
double Lagrangian::line_search(double initial_slope) {
  const auto slope = [&](double step) {
    return (risk_.slope(step) + penalty_.slope(step)) / -initial_slope;
  };
  double low = 0, at_low = -1, high = 1, at_high = slope(high);
  while (at_high < -0.3 && high < 1e6) {
    low = high;
    at_low = at_high;
    high *= std::clamp(1 / std::max(1 + at_high, 1e-3), 2.0, 16.0);
    at_high = slope(high);
  }
  if (!(at_high > 0.02)) return high;
  const double aim = 0.05;
  return find_root([&](double step) { return slope(step) + aim; }, low, at_low + aim, high,
                   at_high + aim, aim);
}

// A few wild responses, or a huge radius, can make the objective far larger than a typical loss.
// Measuring against the smaller of the two keeps the coefficients accurate then too.
double allowed_gap(double tolerance, double objective, const Scales& scales) {
  const double size = std::clamp(std::abs(objective), scales.close_fit(), scales.loss());
  return std::max(tolerance * size, 16 * kEpsilon * std::min(std::abs(objective), 1e6 * size));
}

void Lagrangian::minimise(double tolerance, int most_steps) {
  is_minimised_ = false;
  for (round_steps_ = 0; round_steps_ < most_steps && !is_minimised_ && !effort_.is_spent();) {
    ++round_steps_;
    const double decrement = newton_step() * std::max(step_, 1.0);
    const double movement = risk_.movement() + penalty_.movement();
    const double enough = 0.1 * std::max(movement, allowed_gap(tolerance, objective_, scales_));
    // A small decrement alone may only mean that a kink blocks the way.
    const bool is_flat = gradient_.squaredNorm() <= 0.05 * sharpness_.risk * enough;
    is_minimised_ = decrement <= enough && (is_flat || decrement <= 1e-6 * enough);
  }
}

void Lagrangian::offer(Bounds& bounds, bool with_zeros) const {
  const Vector finished = penalty_.feasible(with_zeros ? penalty_.with_zeros(x_) : x_);
  bounds.offer(finished, risk_.value_at(finished) + penalty_.value_at(finished));
}

bool Lagrangian::is_within(double tolerance) {
  minorant_ = risk_.minorant();
  penalty_gap_ = std::max(penalty_.gap(), 0.0);
  objective_ = minorant_.value + minorant_.gap + penalty_.value_at(x_);
  const double gap = minorant_.gap + penalty_gap_;
  if (effort_.report) effort_.report(gap / std::max(std::abs(objective_), scales_.close_fit()));
  return gap <= allowed_gap(tolerance, objective_, scales_);
}

bool Lagrangian::certify(double tolerance, Bounds& bounds) {
  is_too_sharp_ = is_too_blunt_ = false;
  if (!is_within(tolerance)) return false;

  // The multipliers are feasible only at the exact minimum of this round.
  double smallest_gradient = kInfinity;
  for (int stalls = 0, steps = 0; stalls < 4 && steps < 50; ++steps) {
    const double allowed = allowed_gap(tolerance, objective_, scales_);
    const double lower = penalty_.lower_bound(minorant_, risk_gradient_, scales_.floor);
    bounds.lower = std::max(bounds.lower, lower);
    const bool is_exact_fit = objective_ - scales_.floor <= allowed;
    if (is_exact_fit || objective_ - lower <= tolerance * std::abs(objective_)) {
      offer(bounds);
      bounds.lower = bounds.best_lower(scales_);
      if (bounds.gap(scales_) <= tolerance) return true;
      // Zeroing the small coefficients cost too much. A sharper penalty leaves them smaller.
      is_too_blunt_ = steps > 0;
      if (is_too_blunt_) return false;
    }
    if (effort_.is_spent()) return false;
    const double decrement = newton_step();
    if (!is_within(tolerance)) return false;
    const bool is_noise = decrement < 1e-6 * allowed && gradient_.norm() > 0.5 * smallest_gradient;
    stalls += is_noise;
    smallest_gradient = std::min(smallest_gradient, gradient_.norm());
    is_too_sharp_ = stalls > 3;
  }
  return false;
}

void Lagrangian::next_round() {
  Sharpness next = sharpness_;
  if (is_too_sharp_) {
    // Rounding errors in the multipliers grow with the sharpness, and good anchors need less of it.
    next = {next.risk / 8, next.penalty / 8};
  } else if (is_too_blunt_) {
    next = {2 * next.risk, 10 * next.penalty};
  } else if (is_minimised_) {
    const double growth = round_steps_ <= 2 ? 6 : round_steps_ <= 10 ? 4 : 2;
    // A term whose gap is already far below the other's waits, but only so long.
    constexpr double kLead = 100, kApart = 1e4;
    if (kLead * minorant_.gap >= penalty_gap_ || next.penalty > kApart * next.risk)
      next.risk *= growth;
    if (kLead * penalty_gap_ >= minorant_.gap || next.risk > kApart * next.penalty)
      next.penalty *= growth;
  }
  const double blunt = scales_.blunt_sharpness();
  for (double* value : {&next.risk, &next.penalty})
    *value = std::clamp(*value, blunt, 1e16 * blunt);
  damping_ = std::min(damping_, kMostDamping);
  risk_.reanchor();
  penalty_.reanchor();
  sharpen(next);
}

void Lagrangian::next_penalty_round() {
  penalty_.reanchor();
  penalty_.set_sharpness(sharpness_.penalty *= 4);
  gradient_ = risk_gradient_ + penalty_.gradient();
}

void Lagrangian::next_round_from(const Vector& x, bool may_sharpen) {
  risk_.forget_passes();
  system_.forget_passes();
  risk_.move_to(x_ = x);
  penalty_.move_to(x);
  is_minimised_ &= may_sharpen;
  next_round();
}

bool Lagrangian::solve(double tolerance, Bounds& bounds, int rounds) {
  for (int round = 0; round < rounds && !effort_.is_spent(); ++round) {
    if (round > 0) next_round();
    if (round > 0 && round % kRoundsPerRestart == 0) {
      // By now rounding errors, which grow with the sharpness, are what is in the way. The anchors
      // are good, so the rounds start again from them.
      offer(bounds, false);
      if (bounds.gap(scales_) <= tolerance) return true;
      const double blunt = scales_.blunt_sharpness();
      start(Vector(x_), {blunt, blunt});
    }
    minimise(tolerance);
    if (certify(tolerance, bounds)) return true;
  }
  offer(bounds);
  if (bounds.gap(scales_) > tolerance) offer(bounds, false);
  return bounds.gap(scales_) <= tolerance;
}

double Lagrangian::last_move() const {
  return std::max(step_, 1.0) *
         std::sqrt(risk_.change().col(0).cwiseAbs2().dot(risk_.sample().weight()));
}

double Lagrangian::next_move() {
  risk_.aim(newton_direction());
  const auto range = [](const auto& scores) -> Eigen::ArrayXd {
    if (scores.cols() == 1) return scores.col(0).cwiseAbs();
    return scores.rowwise().maxCoeff() - scores.rowwise().minCoeff();
  };
  // A row that lies far out moves with the coefficients' rounding errors, in proportion.
  const Eigen::ArrayXd moves = range(risk_.change()) / (range(risk_.argument()) / 100).max(1.0);
  return (risk_.sample().weight().array() > 0).select(moves, 0).maxCoeff();
}

}  // namespace wdro

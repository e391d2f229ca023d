#include "wdro/solver/lagrangian.hpp"

#include <algorithm>

#include "wdro/root.hpp"

namespace wdro {

Lagrangian::Lagrangian(Risk& risk, Penalty& penalty, ConstraintTerm& constraints,
                       const Scales& scales, Effort& effort)
    : risk_(risk),
      penalty_(penalty),
      constraints_(constraints),
      scales_(scales),
      effort_(effort),
      system_(risk, penalty, constraints) {}

void Lagrangian::start(const Vector& x, Sharpness sharpness) {
  x_ = x;
  risk_.move_to(x);
  penalty_.move_to(x);
  constraints_.move_to(x);
  damping_ = effort_.is_trial ? kTuning.damping.of_trial : kTuning.damping.usual;
  objective_ = scales_.loss();
  sharpen(sharpness);
}

void Lagrangian::sharpen(Sharpness sharpness) {
  sharpness_ = sharpness;
  risk_.set_sharpness(sharpness.risk);
  penalty_.set_sharpness(sharpness.penalty);
  constraints_.set_sharpness(sharpness.penalty);
  refresh();
}

void Lagrangian::refresh() {
  risk_gradient_ = risk_.gradient();
  gradient_ = risk_gradient_ + penalty_.gradient() + constraints_.gradient();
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
  constraints_.aim(direction);
  step_ = line_search(-decrement);
  x_ += step_ * direction;
  risk_.advance(step_);
  penalty_.advance(step_);
  constraints_.advance(step_);
  refresh();
  const auto& tuning = kTuning.damping;
  if (step_ < tuning.short_step && damping_ < tuning.usual) {
    damping_ = std::min(tuning.growth * damping_, tuning.usual);
  }
  if (step_ < tuning.null_step) {
    damping_ = std::min(tuning.null_step_growth * damping_, tuning.most);
  }
  if (step_ >= 1) damping_ = std::max(damping_ / (tuning.relief * step_), tuning.least);
  return decrement;
}

// Finds a step at which the slope has flattened but not turned. Slopes keep their digits near the
// optimum, where differences of values do not.
double Lagrangian::line_search(double initial_slope) {
  const auto slope = [&](double step) {
    return (risk_.slope(step) + penalty_.slope(step) + constraints_.slope(step)) / -initial_slope;
  };
  const auto& tuning = kTuning.line_search;
  double low = 0, at_low = -1, high = 1, at_high = slope(high);
  while (at_high < tuning.steep && high < tuning.longest) {
    low = high;
    at_low = at_high;
    high *=
        std::clamp(1 / std::max(1 + at_high, kEpsilon), tuning.least_growth, tuning.most_growth);
    at_high = slope(high);
  }
  if (!(at_high > tuning.turned)) return high;
  const double aim = tuning.aim;
  return find_root([&](double step) { return slope(step) + aim; }, low, at_low + aim, high,
                   at_high + aim, aim);
}

void Lagrangian::minimise(double tolerance, int most_steps) {
  const auto& tuning = kTuning.round;
  is_minimised_ = false;
  for (round_steps_ = 0; round_steps_ < most_steps && !is_minimised_ && !effort_.is_spent();) {
    ++round_steps_;
    const double decrement = newton_step() * std::max(step_, 1.0);
    const double movement = risk_.movement() + penalty_.movement() + constraints_.movement();
    const double enough =
        tuning.accuracy * std::max(movement, allowed_gap(tolerance, objective_, scales_));
    // A small decrement alone may only mean that a kink blocks the way.
    const bool is_flat = gradient_.squaredNorm() <= tuning.flatness * sharpness_.risk * enough;
    is_minimised_ =
        decrement <= enough && (is_flat || decrement <= tuning.negligible_decrement * enough);
  }
}

void Lagrangian::offer(Bounds& bounds, bool with_zeros) const {
  const auto inside = constraints_.feasible(with_zeros ? penalty_.with_zeros(x_) : x_);
  if (!inside) return bounds.offer(x_, kInfinity);
  const Vector finished = penalty_.feasible(*inside);
  bounds.offer(finished, risk_.value_at(finished) + penalty_.value_at(finished));
}

bool Lagrangian::is_within(double tolerance) {
  minorant_ = risk_.minorant();
  penalty_gap_ = penalty_gap();
  objective_ = minorant_.value + minorant_.gap + penalty_.value_at(x_);
  const double gap = minorant_.gap + penalty_gap_;
  if (effort_.report) effort_.report(gap / std::max(std::abs(objective_), scales_.close_fit()));
  return gap <= allowed_gap(tolerance, objective_, scales_);
}

double Lagrangian::lower_bound(const Vector& risk_gradient) const {
  return wdro::lower_bound(penalty_.regulariser(),
                           {x_, minorant_, risk_gradient, penalty_.multipliers()}, scales_.floor,
                           scales_.slope, constraints_.polyhedron(), constraints_.multipliers());
}

Lagrangian::Verdict Lagrangian::certify(double tolerance, Bounds& bounds) const {
  const double lower = lower_bound(risk_gradient_);
  bounds.lower = std::max(bounds.lower, lower);
  bounds.highest = std::max(bounds.highest, lower);
  // The exact objective costs a pass, so it is computed only if the estimate is close enough.
  const bool is_exact_fit =
      objective_ - scales_.floor <= allowed_gap(tolerance, objective_, scales_);
  const bool is_close = objective_ - lower <= tolerance * std::abs(objective_);
  if (!is_exact_fit && !is_close) return Verdict::kBoundTooLow;
  offer(bounds);
  // The penalty only makes the classes' coefficients equal. Constraints may keep them from zero.
  if (has_classes() && !constraints_.is_empty() && bounds.gap(scales_) > tolerance) {
    offer(bounds, false);
  }
  bounds.lower = bounds.best_lower(scales_);
  return bounds.gap(scales_) <= tolerance ? Verdict::kCertified : Verdict::kZerosTooCostly;
}

// The multipliers are dual feasible only at the exact minimum of this round.
// A class that is nearly separable slides along its curved bounds with next to no pull, in steps
// that shrink as the penalty stiffens. So with classes, any step below the tolerance can be a
// stall.
bool Lagrangian::polish(double tolerance, Bounds& bounds) {
  const auto& tuning = kTuning.round;
  is_too_sharp_ = is_too_blunt_ = false;
  if (!is_within(tolerance)) return false;
  if (effort_.is_trial) {
    if (!is_minimised_) return false;
    offer(bounds, false);
    bounds.lower = bounds.upper;
    return std::isfinite(bounds.upper);
  }

  double smallest_gradient = kInfinity;
  for (int stalls = 0, steps = 0; !is_too_sharp_ && steps < tuning.most_steps; ++steps) {
    const Verdict verdict = certify(tolerance, bounds);
    if (verdict == Verdict::kCertified) return true;
    is_too_blunt_ = verdict == Verdict::kZerosTooCostly && steps > 0;
    if (is_too_blunt_ || effort_.is_spent()) return false;

    const double noise = (has_classes() ? 1 : tuning.negligible_decrement) *
                         allowed_gap(tolerance, objective_, scales_);
    const double decrement = newton_step();
    if (!is_within(tolerance)) return false;
    stalls += decrement < noise && gradient_.norm() > tuning.gradient_progress * smallest_gradient;
    smallest_gradient = std::min(smallest_gradient, gradient_.norm());
    is_too_sharp_ = stalls >= tuning.most_stalls;
  }
  return false;
}

void Lagrangian::next_round() {
  const auto& tuning = kTuning.sharpness;
  Sharpness next = sharpness_;
  if (is_too_sharp_) {
    next = {next.risk / tuning.retreat, next.penalty / tuning.retreat};
  } else if (is_too_blunt_) {
    next = {tuning.risk_growth_for_zeros * next.risk,
            tuning.penalty_growth_for_zeros * next.penalty};
  } else if (is_minimised_) {
    const double growth = round_steps_ <= tuning.easy_steps    ? tuning.easy_growth
                          : round_steps_ <= tuning.usual_steps ? tuning.usual_growth
                                                               : tuning.hard_growth;
    // A term whose gap is already far below the other's waits, but only so long.
    if (tuning.lead * minorant_.gap >= penalty_gap_ || next.penalty > tuning.most_apart * next.risk)
      next.risk *= growth;
    if (tuning.lead * penalty_gap_ >= minorant_.gap || next.risk > tuning.most_apart * next.penalty)
      next.penalty *= growth;
  }
  const double blunt = scales_.blunt_sharpness();
  const double most = tuning.most_per_blunt * blunt;
  next.risk = std::clamp(next.risk, blunt, most);
  next.penalty =
      std::clamp(next.penalty, has_classes() ? tuning.least_of_classes * blunt : blunt, most);
  damping_ = std::min(damping_, kTuning.damping.usual);
  risk_.reanchor();
  penalty_.reanchor();
  constraints_.reanchor();
  sharpen(next);
}

void Lagrangian::next_penalty_round() {
  penalty_.reanchor();
  constraints_.reanchor();
  penalty_.set_sharpness(sharpness_.penalty *= kTuning.sharpness.penalty_round_growth);
  constraints_.set_sharpness(sharpness_.penalty);
  gradient_ = risk_gradient_ + penalty_.gradient() + constraints_.gradient();
}

void Lagrangian::next_round_from(const Vector& x, bool may_sharpen) {
  risk_.forget_passes();
  system_.forget_passes();
  risk_.move_to(x_ = x);
  penalty_.move_to(x);
  constraints_.move_to(x);
  is_minimised_ &= may_sharpen;
  next_round();
}

bool Lagrangian::solve(double tolerance, Bounds& bounds, int rounds) {
  for (int round = 0; round < rounds && !effort_.is_spent(); ++round) {
    if (round > 0) next_round();
    if (round > 0 && round % kTuning.round.per_restart == 0) {
      // By now rounding errors, which grow with the sharpness, are what is in the way. The anchors
      // are good, so the rounds start again from them.
      offer(bounds, false);
      if (bounds.gap(scales_) <= tolerance) return true;
      const double blunt = scales_.blunt_sharpness();
      start(Vector(x_), {blunt, blunt});
    }
    minimise(tolerance);
    if (polish(tolerance, bounds)) return true;
  }
  offer(bounds);
  if (bounds.gap(scales_) > tolerance) offer(bounds, false);
  return bounds.gap(scales_) <= tolerance;
}

double Lagrangian::last_move() const {
  return std::max(step_, 1.0) *
         std::sqrt(risk_.change().col(0).cwiseAbs2().dot(risk_.sample().weight()));
}

// Where no minimiser exists, each Newton step moves some margin by about one. That ends once those
// rows' curvature is lost in rounding, and then x has gone far along a direction that has none.
bool Lagrangian::falls_for_ever() {
  const auto& tuning = kTuning.finish;
  if (largest_move(newton_direction()) > tuning.endless_move) return true;
  const double lost = tuning.lost_curvature * scales_.slope / scales_.argument;
  Vector flat = x_;
  for (int pass = 0; pass < 2; ++pass) flat = system_.solve(-lost * flat, lost, sharpness_.risk);
  if (largest_move(flat) <= tuning.endless_move) return false;
  const auto value_at = [&](const Vector& x) {
    const Vector finished = penalty_.feasible(x);
    return risk_.value_at(finished) + penalty_.value_at(finished);
  };
  const double here = value_at(x_), excess = kTuning.certificate.usual_excess;
  return value_at(x_ + tuning.far_margin * flat) <= here + excess * std::abs(here);
}

double Lagrangian::largest_move(const Vector& direction) {
  risk_.aim(direction);
  return risk_.largest_move();
}

}  // namespace wdro

#pragma once

#include "wdro/solver/newton_system.hpp"

namespace wdro {

// Typical sizes in a problem, from which every other scale follows.
struct Scales {
  double argument = 1;  // of a residual or margin of the constant model
  double slope = 1;     // of the loss there
  double floor = 0;     // a lower bound on the loss
  double loss() const { return argument * slope; }
  // Where sharpening starts: the smoothed kink spans most residuals.
  double blunt_sharpness() const { return 0.3 * slope / argument; }
  // A fit that is closer than this counts as exact: gaps are measured against this instead.
  double close_fit() const { return 1e-6 * loss(); }
};

// The absolute gap to aim for.
double allowed_gap(double tolerance, double objective, const Scales& scales);

// The best point so far, its objective, and the best lower bound on the optimum.
struct Bounds {
  Vector x;
  double upper = kInfinity;
  double lower = -kInfinity;

  void offer(const Vector& point, double objective);
  double best_lower(const Scales& scales) const;
  double gap(const Scales& scales) const;
};

// Shared by every stage of one solve.
struct Effort {
  int steps = 0;
  int limit = 0;
  std::function<void(double gap)> report;
  bool is_spent() const { return steps >= limit; }
};

// How closely the smoothed risk and penalty follow the exact ones.
struct Sharpness {
  double risk, penalty;
};

// The augmented Lagrangian method. Each round minimises the smoothed risk plus the smoothed penalty
// by semismooth Newton steps, then anchors both at their new multipliers and sharpens them.
class Lagrangian {
 public:
  Lagrangian(Risk& risk, Penalty& penalty, const Scales& scales, Effort& effort);

  void start(const Vector& x, Sharpness sharpness);
  // Runs up to `rounds` rounds; true once `bounds` certifies the tolerance.
  bool solve(double tolerance, Bounds& bounds, int rounds = 100);

  // The pieces of a round, for callers that act in between.
  void minimise(double tolerance, int most_steps = 50);
  // Whether the gap, as estimated without a certificate, meets the tolerance.
  bool is_within(double tolerance);
  bool certify(double tolerance, Bounds& bounds);
  void next_round();
  // The same for the penalty alone.
  void next_penalty_round();
  // Instead of next_round, after the sample's columns have changed.
  void next_round_from(const Vector& x, bool may_sharpen);
  const Minorant& minorant() const { return minorant_; }

  // Records the current point in `bounds`, with its zeros made exact.
  void offer(Bounds& bounds, bool with_zeros = true) const;
  // How far one more Newton step would move a row. It stays large where no minimiser exists.
  double next_move();

  Risk& risk() const { return risk_; }
  Penalty& penalty() const { return penalty_; }
  const Scales& scales() const { return scales_; }
  Effort& effort() const { return effort_; }
  const Vector& x() const { return x_; }
  double gradient_size() const { return gradient_.norm(); }
  Sharpness sharpness() const { return sharpness_; }
  // The length of the last step before any shortening, as the root mean square change of the rows'
  // arguments.
  double last_move() const;

 private:
  void refresh();
  void sharpen(Sharpness sharpness);
  Vector newton_direction();
  // Returns the Newton decrement before the step: twice the decrease that the step should achieve.
  double newton_step();
  double line_search(double initial_slope);

  Risk& risk_;
  Penalty& penalty_;
  const Scales& scales_;
  Effort& effort_;
  NewtonSystem system_;
  Sharpness sharpness_{1, 1};
  Vector x_, risk_gradient_, gradient_;
  double damping_ = 0, step_ = 0;
  // What the round showed, which decides how the next one is sharpened.
  int round_steps_ = 0;
  bool is_minimised_ = false, is_too_sharp_ = false, is_too_blunt_ = false;
  Minorant minorant_;
  double penalty_gap_ = 0, objective_ = 0;
};

}  // namespace wdro

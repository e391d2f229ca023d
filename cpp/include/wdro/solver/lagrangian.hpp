#pragma once

#include <chrono>

#include "wdro/solver/bounds.hpp"
#include "wdro/solver/newton_system.hpp"

namespace wdro {

// A time on a steady clock, which may be infinite.
using Deadline = std::chrono::time_point<std::chrono::steady_clock, std::chrono::duration<double>>;
inline constexpr Deadline kNever{Deadline::duration(kInfinity)};

// Shared by every stage of one solve.
struct Effort {
  int steps = 0;
  int limit = 0;
  std::function<void(double gap)> report;
  Deadline deadline = kNever;
  bool is_trial = false;  // the estimated gap then stands in for the certificate
  bool is_spent() const { return steps >= limit || deadline < Deadline::clock::now(); }
};

// How closely the smoothed risk and penalty follow the exact ones. The constraints go with the
// penalty, here and wherever rounds and gaps are told apart.
struct Sharpness {
  double risk, penalty;
};

struct Start {
  Vector x;
  Sharpness sharpness;
};

// The augmented Lagrangian method for min risk(x) + penalty(x) on a polyhedron. With the smoothed
// terms of term.hpp, each round is
//   x <- argmin risk_s(x; anchor) + penalty_s(x; anchor) + constraints_s(x; anchor)
//        by semismooth Newton steps,
//   anchor <- the multipliers at x,   s <- a larger sharpness.
class Lagrangian {
 public:
  Lagrangian(Risk& risk, Penalty& penalty, ConstraintTerm& constraints, const Scales& scales,
             Effort& effort);

  void start(const Vector& x, Sharpness sharpness);
  // Runs up to `rounds` rounds; true once `bounds` certifies the tolerance.
  bool solve(double tolerance, Bounds& bounds, int rounds = kTuning.round.most);

  // The pieces of a round, for callers that act in between.
  void minimise(double tolerance, int most_steps = kTuning.round.most_steps);
  // Whether the gap, as estimated without a certificate, meets the tolerance.
  bool is_within(double tolerance);
  // Takes Newton steps within this round until `bounds` certifies the tolerance; false if not.
  bool polish(double tolerance, Bounds& bounds);
  void next_round();
  // The same for the penalty alone.
  void next_penalty_round();
  // Instead of next_round, after the sample's columns have changed.
  void next_round_from(const Vector& x, bool may_sharpen);

  // The certificate from the minorant of the last is_within, given that minorant's gradient.
  double lower_bound(const Vector& risk_gradient) const;
  // Records the current point in `bounds`, with its zeros made exact and the constraints met.
  void offer(Bounds& bounds, bool with_zeros = true) const;
  // Whether the objective has no minimiser. It is asked at a point that met the tolerance.
  bool falls_for_ever();

  NewtonSystem& system() { return system_; }
  Risk& risk() const { return risk_; }
  Penalty& penalty() const { return penalty_; }
  ConstraintTerm& constraints() const { return constraints_; }
  double penalty_gap() const { return std::max(penalty_.gap(), 0.0) + constraints_.gap(); }
  const Scales& scales() const { return scales_; }
  Effort& effort() const { return effort_; }
  const Vector& x() const { return x_; }
  double gradient_size() const { return gradient_.norm(); }
  Sharpness sharpness() const { return sharpness_; }
  // The length of the last step before any shortening, as the root mean square change of the rows'
  // arguments.
  double last_move() const;

 private:
  enum class Verdict { kCertified, kBoundTooLow, kZerosTooCostly };
  // Records the current point's bounds. It takes no step.
  Verdict certify(double tolerance, Bounds& bounds) const;

  bool has_classes() const { return risk_.argument().cols() > 1; }
  void refresh();
  void sharpen(Sharpness sharpness);
  Vector newton_direction();
  // Returns the Newton decrement before the step: twice the decrease that the step should achieve.
  double newton_step();
  double line_search(double initial_slope);
  double largest_move(const Vector& direction);

  Risk& risk_;
  Penalty& penalty_;
  ConstraintTerm& constraints_;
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

#pragma once

#include "wdro/cones.hpp"
#include "wdro/decisions/program.hpp"

namespace wdro::decisions {

// The rows G x + h = s, for s in the cones. With D = z / s, or W^-2, a step dx changes their
// multipliers by  dz = -D (G dx + residual) + a term for the deficit.  Those of the equations are
// unknowns of the Newton system.
class Constraints {
 public:
  explicit Constraints(const Program& program);
  void start(double mu, double room);

  // Finds the residuals and the scalings at x.
  void move_to(const Vector& x);
  Vector multipliers() const;
  // The largest residual relative to its terms, and what the residuals are worth in the objective.
  double relative_residual(const Vector& x) const;
  double priced_residual() const { return residual_.cwiseAbs().dot(multipliers().cwiseAbs()); }

  const Matrix& equations() const { return equations_; }
  Vector equation_residual() const { return residual_(zero_); }
  // lower += G' D G over the inequalities
  void add_hessian(Matrix& lower) const;

  void aim(double mu, bool corrects);
  // Sets the step to what it is for dx = 0, and adds the response to a change.
  void clear_step();
  void add_step(const Vector& dx, const Vector& equation_change);
  Vector multiplier_step() const;

  Index degree() const { return linear_.s.size() + length(second_order_); }
  double gap_after(Lengths step) const;
  Lengths room() const;
  void advance(Lengths step);

 private:
  const Affine& map_;
  std::vector<std::vector<std::pair<Index, double>>> by_row_;
  Indices zero_, nonnegative_;
  Matrix equations_;  // one per column
  Vector residual_, free_, free_step_;
  Pairs linear_;
  std::vector<SecondOrder> second_order_;
};

}  // namespace wdro::decisions

#pragma once

#include "wdro/polyhedron.hpp"
#include "wdro/terms/term.hpp"

namespace wdro {

// The term that is zero on a polyhedron, whose rows have length one, and infinite outside it.
// Smoothed, its multipliers are y = admissible(anchor - s (C x + d)), its gradient is -C'y, and its
// Hessian is s C'C over the tight rows: the equations, and those with y > 0. With no rows, all of
// these are zero.
class ConstraintTerm final : public Term {
 public:
  ConstraintTerm(Polyhedron polyhedron, Workers& workers);

  const Polyhedron& polyhedron() const { return polyhedron_; }
  bool is_empty() const { return polyhedron_.rows() == 0; }
  const Vector& multipliers() const { return multiplier_; }
  const Indices& tight() const { return tight_; }
  // The loss's typical slope, and the penalty's in the unknowns. The multipliers must match either.
  void set_slopes(double loss_slope, double penalty_slope);

  // An estimate of this term's share of the duality gap, with its rounding error taken off.
  double gap() const;
  // A feasible point near x. If it can, it keeps x's zeros and meets the tight rows exactly.
  std::optional<Vector> feasible(const Vector& x) const;

  void move_to(const Vector& x) override;
  void aim(const Vector& direction) override;
  double slope(double step) override;
  void advance(double step) override;
  Vector gradient() override;
  double movement() const override;
  void add_hessian(Matrix& lower) override;
  Vector hessian_times(const Vector& v) const override;
  void add_outline(Outline& outline) const override;
  void reanchor() override { anchor_ = multiplier_; }
  void set_sharpness(double sharpness) override;

 private:
  Vector multipliers_at(double step) const;

  Polyhedron polyhedron_;
  Workers& workers_;
  double loss_slope_ = 1, stiffness_ = 1, sharpness_ = 1;
  // The slacks are updated, not recomputed, so that small ones keep their digits.
  Vector x_, direction_, slack_, change_;
  Vector anchor_, multiplier_;
  Indices tight_;
};

}  // namespace wdro

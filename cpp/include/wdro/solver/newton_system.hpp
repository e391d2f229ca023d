#pragma once

#include <memory>

#include "wdro/solver/wide_system.hpp"
#include "wdro/terms/constraint_term.hpp"
#include "wdro/terms/penalty.hpp"
#include "wdro/tuning.hpp"

namespace wdro {

// Solves (Hessian + damping I) direction = -gradient by the route that should cost least: Cholesky
// on the unknowns for tall data, Cholesky on the rows for wide data, or conjugate gradients.
class NewtonSystem {
 public:
  NewtonSystem(Risk& risk, Penalty& penalty, ConstraintTerm& constraints)
      : risk_(risk), penalty_(penalty), constraints_(constraints) {}
  // `scale` is the size of the largest curvature that one row can have.
  Vector solve(const Vector& gradient, double damping, double scale);
  void forget_passes() { wide_.reset(); }
  // What it has stored of a wide sample. That serves any weight of the same penalty.
  std::shared_ptr<WideSystem>& stored() { return wide_; }

  // Whether a system of this shape is solved on the rows.
  static bool is_wide(Index rows, Index unknowns) {
    const auto& tuning = kTuning.newton_system;
    return unknowns > tuning.least_wide && unknowns > tuning.wide_ratio * rows;
  }

 private:
  // In reads of an entry of a dense X. `direct` is infinite if its matrix would be too large.
  struct Costs {
    double iteration, direct;
  };
  Costs costs(Index unknowns) const;
  Vector preconditioner(const Outline& outline, double damping) const;
  Vector solve_on_rows(const Vector& right_side, double damping, Outline& outline);
  Vector solve_on_unknowns(const Vector& right_side, double damping);
  Vector solve_with_constraints(const Matrix& hessian, const Vector& right_side, double damping);
  Vector solve_dense(const Matrix& hessian, const Vector& right_side, double damping) const;
  Vector solve_iteratively(const Vector& right_side, const Vector& damping, double tolerance,
                           int most_steps,
                           const std::function<Vector(const Vector&)>& precondition) const;

  Risk& risk_;
  Penalty& penalty_;
  ConstraintTerm& constraints_;
  std::shared_ptr<WideSystem> wide_;
  double iterative_work_ = 0;
};

}  // namespace wdro

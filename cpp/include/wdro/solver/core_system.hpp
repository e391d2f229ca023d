#pragma once

#include "wdro/solver/wide_system.hpp"

namespace wdro {

// Solves M x + A' D (A x + drift) = right side by conjugate gradients, where D spans many orders of
// magnitude. The preconditioner is exact for M and for the core: the rows whose curvature most
// outweighs M. Of the other rows it has the diagonal. The core grows until factorising it costs as
// much as the iterations.
class CoreSystem {
 public:
  explicit CoreSystem(const Sample& sample) : sample_(sample), core_(sample) {}

  // False if rounding made the system indefinite.
  bool factorise(Outline outline);
  // Goes on from the last solution of this system, until the error's energy is below `enough`,
  // and the residual's entries below `most_residual`. False if that takes too many iterations.
  bool solve(const Vector& right_side, const Vector& drift, double enough, double most_residual);

  Vector solution;
  Vector bent;  // D (A solution + drift). On the core, that product would have lost its digits.

 private:
  Indices choose_core(const Outline& outline);

  const Sample& sample_;
  WideSystem core_;
  Vector outer_rows_, outer_diagonal_;  // D outside the core, and the diagonal of its A' D A
  Vector right_side_, drift_, residual_;
  Index iterations_ = 0, affordable_ = 0;
};

}  // namespace wdro

#pragma once

#include "wdro/decisions/program.hpp"

namespace wdro::decisions {

struct Limits {
  double accuracy = 1e-10;  // of the gap and the residuals, relative to the objective
  int steps = 200;
  double seconds = kInfinity;
};

// The best iterate. It makes no claim: the caller derives a bound from the multipliers.
struct Iterate {
  Vector x, constraint_multipliers, piece_multipliers;
  double error = kInfinity;
  int steps = 0;
};

// Mehrotra's primal-dual interior-point method, from x = 0. It does not detect that a program is
// infeasible or unbounded; its error then stays large.
Iterate solve_by_interior_points(const Program& program, const Limits& limits, Workers& workers);

}  // namespace wdro::decisions

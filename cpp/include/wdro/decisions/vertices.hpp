// The simplex method along a path of costs, for a small linear program in the form
//
//   minimise  cost'x + sum_j weight_j max(a_j'x + b_j, 0).
//
// An infinite weight makes its row the constraint a_j'x + b_j <= 0.
#pragma once

#include <functional>

#include "wdro/types.hpp"

namespace wdro::decisions {

struct Hinges {
  Matrix rows;  // the largest entry of each is about one
  Vector constant, weight;
};

// A minimiser for each column of `costs`, each started from the one before. From the first program
// that is infeasible, unbounded or not solved to rounding, the columns are NaN. `poll` may throw.
Matrix walk_vertices(const Hinges& hinges, const Matrix& costs, const std::function<void()>& poll);

}  // namespace wdro::decisions

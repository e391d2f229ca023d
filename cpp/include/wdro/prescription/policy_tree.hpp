#pragma once

#include "wdro/prescription/nearest.hpp"

namespace wdro {

// Rows whose rank in `column` is at most `rank` go left. The column -1 stands for no split.
struct RootSplit {
  Index column = -1, rank = 0;
  double value = -kInfinity;
};

// The first split of the tree of depth 1 or 2 that maximises sum_i scores(i, action of i's leaf),
// among those with at least `least_rows` in each leaf. ranks(j, i) orders the rows by column j,
// and lies in [0, rows). Depth 2 takes O(columns^2 actions^2 rows log rows).
RootSplit best_root_split(const IndexMatrix& ranks, RowsView scores, int depth, Index least_rows,
                          Workers& workers);

}  // namespace wdro

#pragma once

#include "wdro/prescription/tree.hpp"

namespace wdro {

// How a weight of k is spread over sorted neighbours that each stand for several rows. Each row of
// the first `whole` has weight 1; each row of the rest, up to `tied`, has `share`.
struct Sharing {
  Index whole, tied;
  double share;
};

// `before[i]` is the number of rows that the first i neighbours stand for.
Sharing share_out(const Neighbors& found, ConstSpan before, double k);

// Each row of `totals` belongs to a reference row: how many rows it stands for, then any sums over
// them. For each query and each k, the result has the sum of the squared weights, then the weighted
// mean of each summand. If `own` has rows, each query is a reference row and leaves itself out.
RowMatrix neighbor_averages(const Tree::Search& search, RowsView totals, RowsView queries,
                            const Indices& ks, RowsView own);

}  // namespace wdro

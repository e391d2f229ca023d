#pragma once

#include <utility>

#include "wdro/prescription/tree.hpp"

namespace wdro {

using IndexMatrix = Eigen::Matrix<Index, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

// Whether the columns in use stay within 1e150. Then, with finite weights, no sum of squares is
// NaN, which would break the ordering of neighbours.
bool is_searchable(RowsView values, const Vector& weight);

// For each query, the distances and the numbers of its k nearest rows.
std::pair<RowMatrix, IndexMatrix> nearest_rows(const Tree::Search& search, RowsView queries,
                                               Index k);

// Reference row i stands for counts[i] rows. For each query, one row per neighbour: its number, its
// distance, and the weight of each row that it stands for.
std::vector<RowMatrix> shared_neighbors(const Tree::Search& search, const Vector& counts,
                                        RowsView queries, Index k);

}  // namespace wdro

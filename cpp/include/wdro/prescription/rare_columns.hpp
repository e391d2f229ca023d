#pragma once

#include "wdro/prescription/tree.hpp"

namespace wdro {

// Row i has the entries from starts[i] to starts[i + 1], in ascending columns.
struct SparseEntries {
  Indices starts, columns;
  Vector values;

  bool has_shape(Index rows, Index cols) const;
};

// Further columns of a search, each of which is zero in nearly every row. Between a row x and a
// query q that share none of them, they add |x|^2 + |q|^2 to the squared distance. So the tree gets
// one last column that is |x| for rows and zero for queries, and the few rows that do share a
// column with a query are measured here.
struct RareColumns {
  SparseEntries reference, queries;
  Vector weight;
};

// The other arguments are the tree's, with that last column. All must outlive the result.
Tree::Seeder seeds_from(const RareColumns& rare, RowsView reference, RowsView queries,
                        const Vector& weight);

}  // namespace wdro

#include "wdro/prescription/forest.hpp"

#include <algorithm>

namespace wdro {

// Several rows descend at once, so that one's wait for a node hides behind the others' work.
RowMatrix sum_of_leaves(const std::vector<DecisionTree>& trees, Index width, RowsView rows) {
  constexpr Index kTogether = 16;
  RowMatrix sums = RowMatrix::Zero(rows.rows(), width);
  for (Index first = 0; first < rows.rows(); first += kTogether) {
    const Index count = std::min(kTogether, rows.rows() - first);
    for (const auto& [nodes, values] : trees) {
      Index at[kTogether] = {};
      for (bool has_moved = true; has_moved;) {
        has_moved = false;
        for (Index i = 0; i < count; ++i) {
          const DecisionNode& node = nodes[at[i]];
          const Index next = node.children[rows(first + i, node.feature) > node.threshold];
          has_moved |= next != at[i];
          at[i] = next;
        }
      }
      for (Index i = 0; i < count; ++i) sums.row(first + i) += values.row(at[i]);
    }
  }
  return sums;
}

}  // namespace wdro

#pragma once

#include "wdro/prescription/tree.hpp"

namespace wdro {

// A row at a node goes to `children[0]` if its `feature` is at most the threshold. Children come
// after their parent, and a leaf is its own child.
struct DecisionNode {
  double threshold;
  Index feature, children[2];
};

struct DecisionTree {
  std::vector<DecisionNode> nodes;
  RowMatrix values;  // a row for each node
};

// For each row, the sum over the trees of its leaf's values, of which each has `width`.
RowMatrix sum_of_leaves(const std::vector<DecisionTree>& trees, Index width, RowsView rows);

}  // namespace wdro

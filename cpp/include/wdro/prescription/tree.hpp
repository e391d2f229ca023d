#pragma once

#include "wdro/workers.hpp"

namespace wdro {

using RowsView = Eigen::Ref<const RowMatrix>;

// Squared distances that agree this closely are tied, so that a change of units breaks no tie.
inline constexpr double kTieTolerance = 1e-9;

struct Neighbor {
  double squared;
  Index row;
  bool operator<(const Neighbor& other) const {
    return squared < other.squared || (squared == other.squared && row < other.row);
  }
};
using Neighbors = std::vector<Neighbor>;

// A k-d tree for the squared distance sum_j weight_j (x_j - q_j)^2. Differences are taken before
// anything is rounded, so a far origin costs no digits. Columns of weight zero are never read.
class Tree {
 public:
  // For one query: the `rows` whose squared distances are known, in the order of their numbers, and
  // what is added to those of all others.
  struct Seeds {
    Neighbors rows;
    double offset = 0;
  };
  using Seeder = std::function<Seeds(Index query)>;

  // What a search runs with. A tree holds none of it, so it may serve many searches at once.
  struct Search {
    const Tree& tree;
    Workers& workers;
    Seeder seeder = nullptr;

    // Passes `use` each query's k nearest rows, nearest first, followed with `keep_ties` by those
    // tied with the last. It is called from several threads. With a finite squared `reach`, it gets
    // any one row within that instead, or none.
    void operator()(RowsView queries, Index k, bool keep_ties,
                    const std::function<void(Index query, const Neighbors&)>& use,
                    double reach = kInfinity) const;
  };

  Tree(RowsView reference, const Vector& weight, Workers& workers);

 private:
  struct Node {
    Index begin, end;     // positions in order_
    Index left = 0;       // the right child follows it; 0 for a leaf
    Index dimension = 0;  // a query below `cut` here goes left first
    double cut = 0;
    Index first_value = 0;  // of a leaf
  };
  struct Query;
  class Batch;

  void split(RowsView reference, Index node, int depth, Workers& workers);
  void fill_leaf(RowsView reference, Index node);
  Index leaf_position(RowsView queries, Index query) const;

  Indices columns_;  // those in use, the most telling first
  Vector weight_;
  Indices order_;
  std::vector<Node> nodes_;
  Matrix low_, high_;  // one bounding box per column of these
  Vector values_;      // leaves in tiles, each holding a few rows of one column after another
};

}  // namespace wdro

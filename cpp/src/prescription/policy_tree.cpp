// A stump that gives action a on its left and b on its right is worth
//   sum of all scores of b + sum over the left of (score of a - score of b),
// so the best one for a pair of actions lies at the largest or the least prefix sum of the
// differences. As the root's threshold moves, rows join one side one at a time, and a segment tree
// keeps those extremes up to date.
#include "wdro/prescription/policy_tree.hpp"

#include <algorithm>
#include <numeric>

namespace wdro {
namespace {

class PrefixSums {
 public:
  struct Extremes {
    double high = -kInfinity, low = kInfinity;
  };

  explicit PrefixSums(Index positions) {
    while (leaves_ < positions) leaves_ *= 2;
    nodes_.resize(2 * leaves_);
  }

  // Of the rows from `first` to before `last`. For many, one pass over all nodes is cheaper.
  void add(const Indices& positions, const Vector& values, Index first, Index last) {
    const bool is_bulk = 8 * (last - first) > leaves_;
    for (Index i = first; i < last; ++i) {
      Index at = leaves_ + positions[i];
      const double sum = nodes_[at].sum + values[i];
      nodes_[at] = {nodes_[at].count + 1, sum, sum, sum};
      while (!is_bulk && (at /= 2) > 0) join(at);
    }
    for (Index at = is_bulk ? leaves_ - 1 : 0; at > 0; --at) join(at);
  }

  // Over the prefixes that hold from `fewest` to `most` of the values.
  Extremes extremes(Index fewest, Index most) const {
    Extremes found;
    visit(1, fewest, most, 0, found);
    return found;
  }

 private:
  struct Node {
    Index count = 0;
    double sum = 0, high = 0, low = 0;
  };

  void join(Index at) {
    const Node &left = nodes_[2 * at], &right = nodes_[2 * at + 1];
    nodes_[at] = {left.count + right.count, left.sum + right.sum,
                  std::max(left.high, left.sum + right.high),
                  std::min(left.low, left.sum + right.low)};
  }

  void visit(Index at, Index fewest, Index most, double before, Extremes& found) const {
    const Node& node = nodes_[at];
    if (node.count < fewest || most < 0) return;
    if (node.count <= most && (fewest <= 0 || at >= leaves_)) {
      found = {std::max(found.high, before + node.high), std::min(found.low, before + node.low)};
    } else if (at < leaves_) {
      const Node& left = nodes_[2 * at];
      visit(2 * at, fewest, most, before, found);
      visit(2 * at + 1, fewest - left.count, most - left.count, before + left.sum, found);
    }
  }

  Index leaves_ = 1;
  std::vector<Node> nodes_;
};

// The rows in the order in which they join one side of the root, and the sizes that it can have.
struct Side {
  Indices rows, sizes;
};

// For each size of the side, the value of its best single action.
Vector leaf_values(const Side& side, RowsView scores) {
  Vector values(length(side.sizes)), totals = Vector::Zero(scores.cols());
  for (Index t = 0, joined = 0; t < values.size(); ++t) {
    for (; joined < side.sizes[t]; ++joined) totals += scores.row(side.rows[joined]).transpose();
    values[t] = totals.maxCoeff();
  }
  return values;
}

// The same for its best stump on one column, between the actions a and b.
Vector stump_values(const Side& side, const Indices& positions, const Vector& a, const Vector& b,
                    Index least_rows) {
  PrefixSums sums(*std::max_element(positions.begin(), positions.end()) + 1);
  // A stump with an empty half is a leaf, so single rows need no limit, which saves the descent.
  const Index margin = least_rows > 1 ? least_rows : 0;
  const Vector differences = a - b;
  Vector values(length(side.sizes));
  double total_a = 0, total_b = 0;
  for (Index t = 0, joined = 0; t < values.size(); ++t) {
    sums.add(positions, differences, joined, side.sizes[t]);
    for (; joined < side.sizes[t]; ++joined) {
      total_a += a[joined];
      total_b += b[joined];
    }
    const auto [high, low] = sums.extremes(margin, joined - margin);
    values[t] = std::max(total_b + high, total_a - low);
  }
  return values;
}

Vector side_values(const Side& side, const IndexMatrix& ranks, RowsView scores, int depth,
                   Index least_rows, Workers& workers) {
  Vector best = leaf_values(side, scores);
  if (depth == 1) return best;
  const Index n = length(side.rows), actions = scores.cols();
  std::vector<Vector> ordered(actions, Vector(n));
  for (Index i = 0; i < n; ++i) {
    for (Index a = 0; a < actions; ++a) ordered[a][i] = scores(side.rows[i], a);
  }
  std::mutex mutex;
  workers.run(ranks.rows() * actions * actions, [&](Index task) {
    const Index column = task / (actions * actions), a = task / actions % actions;
    const Index b = task % actions;
    if (a >= b) return;
    Indices positions(n);
    for (Index i = 0; i < n; ++i) positions[i] = ranks(column, side.rows[i]);
    const Vector values = stump_values(side, positions, ordered[a], ordered[b], least_rows);
    const std::lock_guard<std::mutex> lock(mutex);
    best = best.cwiseMax(values);
  });
  return best;
}

}  // namespace

RootSplit best_root_split(const IndexMatrix& ranks, RowsView scores, int depth, Index least_rows,
                          Workers& workers) {
  const Index n = scores.rows();
  RootSplit best{-1, 0, scores.colwise().sum().maxCoeff()};
  for (Index j = 0; j < ranks.rows(); ++j) {
    Side left{Indices(n), {}};
    workers.run(1, [&](Index) {  // so that an interrupt is noticed at depth 1 too
      std::iota(left.rows.begin(), left.rows.end(), 0);
      std::stable_sort(left.rows.begin(), left.rows.end(),
                       [&](Index p, Index q) { return ranks(j, p) < ranks(j, q); });
    });
    for (Index size = least_rows; size <= n - least_rows; ++size) {
      if (ranks(j, left.rows[size - 1]) < ranks(j, left.rows[size])) left.sizes.push_back(size);
    }
    if (left.sizes.empty()) continue;
    Side right{{left.rows.rbegin(), left.rows.rend()}, {left.sizes.rbegin(), left.sizes.rend()}};
    for (Index& size : right.sizes) size = n - size;
    const Vector lefts = side_values(left, ranks, scores, depth, least_rows, workers);
    const Vector rights = side_values(right, ranks, scores, depth, least_rows, workers);
    for (Index t = 0; t < lefts.size(); ++t) {
      const double value = lefts[t] + rights[lefts.size() - 1 - t];
      if (value > best.value) best = {j, ranks(j, left.rows[left.sizes[t] - 1]), value};
    }
  }
  return best;
}

}  // namespace wdro

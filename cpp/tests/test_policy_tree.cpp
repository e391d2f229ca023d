#include "support.hpp"
#include "wdro/prescription/policy_tree.hpp"

namespace wdro::test {

double best_tree_total(const IndexMatrix& ranks, const RowMatrix& scores, const Indices& rows,
                       int depth, Index least_rows) {
  Vector totals = Vector::Zero(scores.cols());
  for (const Index i : rows) totals += scores.row(i).transpose();
  double best = totals.maxCoeff();
  for (Index j = 0; depth > 0 && j < ranks.rows(); ++j) {
    for (const Index last : rows) {
      Indices left, right;
      for (const Index i : rows) (ranks(j, i) <= ranks(j, last) ? left : right).push_back(i);
      if (std::min(length(left), length(right)) < least_rows) continue;
      best = std::max(best, best_tree_total(ranks, scores, left, depth - 1, least_rows) +
                                best_tree_total(ranks, scores, right, depth - 1, least_rows));
    }
  }
  return best;
}

TEST_CASE("the best policy tree is that of brute force, with ties and a least size of leaf") {
  Random random;
  Workers workers(2, [] {});
  for (int draw = 0; draw < 60; ++draw) {
    CAPTURE(draw);
    const Index n = 9 + draw % 7, least_rows = 1 + draw % 4;
    const int depth = 1 + (draw % 5 > 0);
    IndexMatrix ranks(2, n);
    RowMatrix scores(n, 2 + draw % 3);
    for (Index i = 0; i < n; ++i) {
      ranks.col(i) << Index(std::abs(random.number(3))), Index(std::abs(random.number(8.9)));
      scores.row(i) = random.vector(scores.cols()).transpose();
    }
    CHECK(best_root_split(ranks, scores, depth, least_rows, workers).value ==
          doctest::Approx(best_tree_total(ranks, scores, first_indices(n), depth, least_rows)));
  }
}

}  // namespace wdro::test

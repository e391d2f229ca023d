#include "wdro/prescription/nearest.hpp"

#include "wdro/prescription/averages.hpp"

namespace wdro {

bool is_searchable(RowsView values, const Vector& weight) {
  for (Index i = 0; i < values.rows(); ++i) {
    if (!(values.row(i).array().abs() <= 1e150 || weight.transpose().array() == 0).all())
      return false;
  }
  return true;
}

std::pair<RowMatrix, IndexMatrix> nearest_rows(const Tree::Search& search, RowsView queries,
                                               Index k) {
  RowMatrix distances(queries.rows(), k);
  IndexMatrix rows(queries.rows(), k);
  search(queries, k, false, [&](Index q, const Neighbors& found) {
    for (Index i = 0; i < k; ++i) {
      distances(q, i) = std::sqrt(found[i].squared);
      rows(q, i) = found[i].row;
    }
  });
  return {std::move(distances), std::move(rows)};
}

std::vector<RowMatrix> shared_neighbors(const Tree::Search& search, const Vector& counts,
                                        RowsView queries, Index k) {
  std::vector<RowMatrix> lists(queries.rows());
  const auto list = [&](Index q, const Neighbors& found) {
    Vector before = Vector::Zero(length(found) + 1);
    for (Index i = 0; i < length(found); ++i) before[i + 1] = before[i] + counts[found[i].row];
    const auto [whole, tied, share] = share_out(found, before, double(k));
    lists[q].resize(tied, 3);
    for (Index i = 0; i < tied; ++i) {
      lists[q].row(i) << double(found[i].row), std::sqrt(found[i].squared),
          (i < whole ? 1 : share) / double(k);
    }
  };
  search(queries, std::min(k, counts.size()), true, list);
  return lists;
}

}  // namespace wdro

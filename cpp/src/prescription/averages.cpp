#include "wdro/prescription/averages.hpp"

#include <algorithm>

namespace wdro {

Sharing share_out(const Neighbors& found, ConstSpan before, double k) {
  const Index last = std::lower_bound(before.begin() + 1, before.end() - 1, k) - before.begin() - 1;
  const double edge = found[last].squared;
  Index whole = last, tied = last + 1;
  while (whole > 0 && found[whole - 1].squared * (1 + kTieTolerance) >= edge) --whole;
  while (tied < length(found) && found[tied].squared <= edge * (1 + kTieTolerance)) ++tied;
  return {whole, tied, (k - before[whole]) / (before[tied] - before[whole])};
}

RowMatrix neighbor_averages(const Tree::Search& search, RowsView totals, RowsView queries,
                            const Indices& ks, RowsView own) {
  const Index width = totals.cols();
  const bool leaves_out = own.rows() > 0;
  const Index most = std::min(*std::max_element(ks.begin(), ks.end()) + leaves_out, totals.rows());
  RowMatrix out(queries.rows(), length(ks) * width);
  search(queries, most, true, [&](Index query, const Neighbors& found) {
    Matrix before = Matrix::Zero(length(found) + 1, width);
    for (Index i = 0; i < length(found); ++i) {
      before.row(i + 1) = before.row(i) + totals.row(found[i].row);
      if (i == 0 && leaves_out) before.row(1) -= own.row(query);
    }
    for (Index position = 0; position < length(ks); ++position) {
      const auto k = double(ks[position]);
      const auto [whole, tied, share] = share_out(found, before.col(0), k);
      auto result = out.row(query).segment(position * width, width);
      result = (before.row(whole) + share * (before.row(tied) - before.row(whole))) / k;
      result[0] = (before(whole, 0) + share * (k - before(whole, 0))) / (k * k);
    }
  });
  return out;
}

}  // namespace wdro

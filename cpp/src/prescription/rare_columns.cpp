#include "wdro/prescription/rare_columns.hpp"

#include <algorithm>

namespace wdro {

bool SparseEntries::has_shape(Index rows, Index cols) const {
  return length(starts) == rows + 1 && starts[0] == 0 && starts[rows] == values.size() &&
         length(columns) == values.size() && std::is_sorted(starts.begin(), starts.end()) &&
         std::all_of(columns.begin(), columns.end(), [&](Index j) { return j >= 0 && j < cols; }) &&
         (values.array().abs() <= 1e150).all();
}

Tree::Seeder seeds_from(const RareColumns& rare, RowsView reference, RowsView queries,
                        const Vector& weight) {
  const auto holders = std::make_shared<std::vector<Indices>>(rare.weight.size());
  for (Index i = 0; i < reference.rows(); ++i) {
    for (Index k = rare.reference.starts[i]; k < rare.reference.starts[i + 1]; ++k) {
      (*holders)[rare.reference.columns[k]].push_back(i);
    }
  }
  return [&rare, &weight, holders, reference, queries](Index q) {
    const SparseEntries &x = rare.reference, &asked = rare.queries;
    const auto first = asked.columns.begin() + asked.starts[q];
    const auto end = asked.columns.begin() + asked.starts[q + 1];
    const auto square = [&](Index j, double value) { return rare.weight[j] * (value * value); };
    Tree::Seeds seeds;
    Indices rows;
    for (Index k = asked.starts[q]; k < asked.starts[q + 1]; ++k) {
      const Indices& own = (*holders)[asked.columns[k]];
      rows.insert(rows.end(), own.begin(), own.end());
      seeds.offset += square(asked.columns[k], asked.values[k]);
    }
    std::sort(rows.begin(), rows.end());
    rows.erase(std::unique(rows.begin(), rows.end()), rows.end());

    for (const Index i : rows) {
      double squared = 0, shared = 0;
      for (Index j = 0; j + 1 < weight.size(); ++j) {
        if (weight[j] > 0) squared += weight[j] * std::pow(reference(i, j) - queries(q, j), 2);
      }
      Index matches = 0;
      for (Index k = x.starts[i]; k < x.starts[i + 1]; ++k) {
        const auto at = std::lower_bound(first, end, x.columns[k]);
        const bool is_shared = at != end && *at == x.columns[k];
        const double value = is_shared ? asked.values[at - asked.columns.begin()] : 0;
        squared += square(x.columns[k], x.values[k] - value);
        shared += square(x.columns[k], value);
        matches += is_shared;
      }
      if (matches < end - first) squared += std::max(seeds.offset - shared, 0.0);
      seeds.rows.push_back({squared, i});
    }
    return seeds;
  };
}

}  // namespace wdro

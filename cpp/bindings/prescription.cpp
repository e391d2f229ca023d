#include "bindings.hpp"
#include "wdro/prescription/averages.hpp"
#include "wdro/prescription/nearest.hpp"
#include "wdro/prescription/policy_tree.hpp"
#include "wdro/prescription/rare_columns.hpp"
#include "wdro/prescription/softmax.hpp"

namespace wdro::bindings {
namespace {

void check_search(RowsView reference, RowsView queries, const Vector& weight, Index k,
                  double rows) {
  require(reference.cols() == weight.size() && queries.cols() == weight.size(),
          "reference, queries and weights must have the same number of columns");
  require(k >= 1 && double(k) <= rows, "k must lie between 1 and the number of reference rows");
  require((weight.array() >= 0 && weight.array() < kInfinity).all(),
          "weights must be finite, and not negative");
  require(is_searchable(reference, weight),
          "reference contains NaN, infinity or a value beyond 1e150");
  require(is_searchable(queries, weight), "queries contains NaN, infinity or a value beyond 1e150");
}

Tree::Seeder checked_seeds(const RareColumns* rare, RowsView reference, RowsView queries,
                           const Vector& weight) {
  if (!rare) return nullptr;
  require(rare->reference.has_shape(reference.rows(), rare->weight.size()) &&
              rare->queries.has_shape(queries.rows(), rare->weight.size()) &&
              (rare->weight.array() >= 0 && rare->weight.array() < kInfinity).all(),
          "the rare columns have another shape, NaN, infinity or a value beyond 1e150");
  return seeds_from(*rare, reference, queries, weight);
}

std::pair<RowMatrix, IndexMatrix> nearest(RowsView reference, RowsView queries,
                                          const Vector& weight, Index k, int threads) {
  const py::gil_scoped_release release;
  check_search(reference, queries, weight, k, double(reference.rows()));
  Workers workers(threads, poll_signals);
  return nearest_rows(Tree(reference, weight, workers), queries, k);
}

RowMatrix averages(RowsView reference, RowsView queries, const Vector& weight, RowsView totals,
                   const Indices& ks, RowsView own, const RareColumns* rare, int threads) {
  require(totals.rows() == reference.rows() && totals.cols() > 0 && !ks.empty() &&
              own.cols() == totals.cols() && (own.rows() == 0 || own.rows() == queries.rows()),
          "shapes do not match");
  const py::gil_scoped_release release;
  require(*std::min_element(ks.begin(), ks.end()) >= 1, "k must be at least 1");
  check_search(reference, queries, weight, *std::max_element(ks.begin(), ks.end()),
               totals.col(0).sum() - (own.rows() > 0));
  Workers workers(threads, poll_signals);
  const Tree tree(reference, weight, workers, checked_seeds(rare, reference, queries, weight));
  return neighbor_averages(tree, totals, queries, ks, own);
}

std::vector<RowMatrix> tied_neighbors(RowsView reference, RowsView queries, const Vector& weight,
                                      const Vector& counts, Index k, const RareColumns* rare,
                                      int threads) {
  require(counts.size() == reference.rows(), "one count per reference row needed");
  const py::gil_scoped_release release;
  check_search(reference, queries, weight, k, counts.sum());
  Workers workers(threads, poll_signals);
  const Tree tree(reference, weight, workers, checked_seeds(rare, reference, queries, weight));
  return shared_neighbors(tree, counts, queries, k);
}

RowMatrix softmax(RowsView cost, double xi, int threads) {
  require(cost.cols() > 0, "outcomes needs a column for each action");
  const py::gil_scoped_release release;
  Workers workers(threads, poll_signals);
  return softmax_prescription(cost, xi, workers);
}

std::tuple<Index, Index, double> root_split(const IndexMatrix& ranks, RowsView scores, int depth,
                                            Index least_rows, int threads) {
  require(scores.size() > 0 && ranks.rows() > 0 && ranks.cols() == scores.rows(),
          "shapes do not match");
  require((depth == 1 || depth == 2) && least_rows >= 1, "depth or least_rows is out of range");
  const py::gil_scoped_release release;
  require(ranks.minCoeff() >= 0 && ranks.maxCoeff() < ranks.cols(), "a rank is out of range");
  Workers workers(threads, poll_signals);
  const RootSplit split = best_root_split(ranks, scores, depth, least_rows, workers);
  return {split.column, split.rank, split.value};
}

}  // namespace

void bind_prescription(py::module_& module) {
  using namespace py::literals;
  using Entries = std::tuple<Indices, Indices, Vector>;
  py::class_<RareColumns>(module, "RareColumns", py::module_local())
      .def(py::init([](const Entries& reference, const Entries& queries, const Vector& weight) {
             const auto entries = [](auto... fields) { return SparseEntries{fields...}; };
             return RareColumns{std::apply(entries, reference), std::apply(entries, queries),
                                weight};
           }),
           "reference"_a, "queries"_a, "weight"_a);
  module.def("nearest", nearest, "reference"_a, "queries"_a, "weight"_a, "k"_a, "threads"_a);
  module.def("neighbor_averages", averages, "reference"_a, "queries"_a, "weight"_a, "totals"_a,
             "ks"_a, "own"_a, "rare"_a, "threads"_a);
  module.def("tied_neighbors", tied_neighbors, "reference"_a, "queries"_a, "weight"_a, "counts"_a,
             "k"_a, "rare"_a, "threads"_a);
  module.def("softmax_prescription", softmax, "cost"_a, "xi"_a, "threads"_a);
  module.def("best_root_split", root_split, "ranks"_a, "scores"_a, "depth"_a, "least_rows"_a,
             "threads"_a);
}

}  // namespace wdro::bindings

#include "bindings.hpp"
#include "wdro/prescription/averages.hpp"
#include "wdro/prescription/forest.hpp"
#include "wdro/prescription/nearest.hpp"
#include "wdro/prescription/policy_tree.hpp"
#include "wdro/prescription/rare_columns.hpp"
#include "wdro/prescription/softmax.hpp"

namespace wdro::bindings {
namespace {

void check_points(const char* name, RowsView points, const Vector& weight) {
  require(points.cols() == weight.size(),
          "reference, queries and weights must have the same number of columns");
  if (is_searchable(points, weight)) return;
  throw std::invalid_argument(std::string(name) +
                              " contains NaN, infinity or a value beyond 1e150");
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

// The tree of some reference rows, which is built once for all their searches.
class BoundTree {
 public:
  BoundTree(RowsView reference, const Vector& weight, int threads)
      : rows_(reference.rows()), weight_(weight) {
    const py::gil_scoped_release release;
    require((weight.array() >= 0 && weight.array() < kInfinity).all(),
            "weights must be finite, and not negative");
    check_points("reference", reference, weight);
    check_count(1, double(rows_));
    Workers workers(threads, poll_signals);
    tree_.emplace(reference, weight, workers);
  }

  std::pair<RowMatrix, IndexMatrix> nearest(RowsView queries, Index k, int threads) const {
    const py::gil_scoped_release release;
    check_points("queries", queries, weight_);
    check_count(k, double(rows_));
    Workers workers(threads, poll_signals);
    return nearest_rows({*tree_, workers}, queries, k);
  }

  Eigen::Array<bool, Eigen::Dynamic, 1> has_any(RowsView queries, double reach, int threads) const {
    const py::gil_scoped_release release;
    check_points("queries", queries, weight_);
    Workers workers(threads, poll_signals);
    Eigen::Array<bool, Eigen::Dynamic, 1> has(queries.rows());
    const auto note = [&](Index query, const Neighbors& found) { has[query] = !found.empty(); };
    Tree::Search{*tree_, workers}(queries, 1, false, note, reach * reach);
    return has;
  }

  // Here and below, `reference` is the tree's own, which the rare columns need again.
  RowMatrix averages(RowsView reference, RowsView queries, RowsView totals, const Indices& ks,
                     RowsView own, const RareColumns* rare, int threads) const {
    require(totals.rows() == rows_ && totals.cols() > 0 && !ks.empty() &&
                own.cols() == totals.cols() && (own.rows() == 0 || own.rows() == queries.rows()),
            "shapes do not match");
    const py::gil_scoped_release release;
    // Each reference row stands for at least one, so only a large k needs their sum.
    for (const Index k : ks) {
      check_count(k, k < rows_ ? double(k) : totals.col(0).sum() - (own.rows() > 0));
    }
    Workers workers(threads, poll_signals);
    return neighbor_averages(search(reference, queries, rare, workers), totals, queries, ks, own);
  }

  std::vector<RowMatrix> tied_neighbors(RowsView reference, RowsView queries, const Vector& counts,
                                        Index k, const RareColumns* rare, int threads) const {
    require(counts.size() == rows_, "one count per reference row needed");
    const py::gil_scoped_release release;
    check_count(k, counts.sum());
    Workers workers(threads, poll_signals);
    return shared_neighbors(search(reference, queries, rare, workers), counts, queries, k);
  }

 private:
  static void check_count(Index k, double rows) {
    require(k >= 1 && double(k) <= rows, "k must lie between 1 and the number of reference rows");
  }

  Tree::Search search(RowsView reference, RowsView queries, const RareColumns* rare,
                      Workers& workers) const {
    require(reference.rows() == rows_ && reference.cols() == weight_.size(), "another reference");
    check_points("queries", queries, weight_);
    return {*tree_, workers, checked_seeds(rare, reference, queries, weight_)};
  }

  Index rows_;
  Vector weight_;
  std::optional<Tree> tree_;
};

class BoundForest {
 public:
  // For each tree: the features, the thresholds, the left and right children, and the values.
  explicit BoundForest(
      const std::vector<std::tuple<Positions, Vector, Positions, Positions, RowMatrix>>& trees) {
    require(!trees.empty(), "a forest needs a tree");
    for (const auto& [feature, threshold, left, right, values] : trees) {
      const Index size = feature.size();
      require(size > 0 && threshold.size() == size && left.size() == size && right.size() == size &&
                  values.rows() == size && values.cols() == std::get<4>(trees[0]).cols(),
              "shapes do not match");
      std::vector<DecisionNode> nodes;
      for (Index k = 0; k < size; ++k) {
        require(feature[k] >= 0 && std::min(left[k], right[k]) >= k &&
                    std::max(left[k], right[k]) < size,
                "a node is out of place");
        nodes.push_back({threshold[k], feature[k], {left[k], right[k]}});
      }
      features_ = std::max(features_, feature.maxCoeff() + 1);
      trees_.push_back({std::move(nodes), values});
    }
  }

  RowMatrix predict(RowsView rows) const {
    require(rows.cols() >= features_, "the rows lack a feature");
    const py::gil_scoped_release release;
    return sum_of_leaves(trees_, trees_[0].values.cols(), rows);
  }

 private:
  std::vector<DecisionTree> trees_;
  Index features_ = 0;
};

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
  py::class_<BoundTree>(module, "SearchTree", py::module_local())
      .def(py::init<RowsView, const Vector&, int>(), "reference"_a, "weight"_a, "threads"_a)
      .def("nearest", &BoundTree::nearest, "queries"_a, "k"_a, "threads"_a)
      .def("has_any", &BoundTree::has_any, "queries"_a, "reach"_a, "threads"_a)
      .def("averages", &BoundTree::averages, "reference"_a, "queries"_a, "totals"_a, "ks"_a,
           "own"_a, "rare"_a, "threads"_a)
      .def("tied_neighbors", &BoundTree::tied_neighbors, "reference"_a, "queries"_a, "counts"_a,
           "k"_a, "rare"_a, "threads"_a);
  py::class_<BoundForest>(module, "Forest", py::module_local())
      .def(
          py::init<
              const std::vector<std::tuple<Positions, Vector, Positions, Positions, RowMatrix>>&>(),
          "trees"_a)
      .def("predict", &BoundForest::predict, "rows"_a);
  module.def("softmax_prescription", softmax, "cost"_a, "xi"_a, "threads"_a);
  module.def("best_root_split", root_split, "ranks"_a, "scores"_a, "depth"_a, "least_rows"_a,
             "threads"_a);
}

}  // namespace wdro::bindings

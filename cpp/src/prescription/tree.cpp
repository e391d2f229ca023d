#include "wdro/prescription/tree.hpp"

#include <algorithm>
#include <numeric>

namespace wdro {
namespace {

constexpr Index kTile = 16, kLeafRows = 128, kBatchQueries = 64;
using Tile = Eigen::Array<double, kTile, 1>;

Index whole_tiles(Index rows) { return (rows + kTile - 1) / kTile * kTile; }

// The mean and the variance of each column, over some evenly spread ones of the given rows.
std::pair<Vector, Vector> sampled_moments(RowsView reference, const Indices& columns,
                                          const Index* rows, Index count, Index most) {
  const Index used = std::min(count, most);
  Matrix sample(length(columns), used);
  for (Index i = 0; i < used; ++i) {
    for (Index j = 0; j < sample.rows(); ++j)
      sample(j, i) = reference(rows[i * count / used], columns[j]);
  }
  const Vector mean = sample.rowwise().mean();
  return {mean, (sample.colwise() - mean).rowwise().squaredNorm()};
}

}  // namespace

Tree::Tree(RowsView reference, const Vector& weight, Workers& workers) : order_(reference.rows()) {
  std::iota(order_.begin(), order_.end(), 0);
  for (Index j = 0; j < weight.size(); ++j) {
    if (weight[j] > 0) columns_.push_back(j);
  }
  Vector spread(weight.size());
  spread(columns_) =
      sampled_moments(reference, columns_, order_.data(), length(order_), 500).second;
  std::stable_sort(columns_.begin(), columns_.end(),
                   [&](Index a, Index b) { return weight[a] * spread[a] > weight[b] * spread[b]; });
  weight_ = weight(columns_);

  nodes_.push_back({0, reference.rows()});
  split(reference, 0, 0, workers);
  Index size = 0;
  for (Node& node : nodes_) {
    node.first_value = size;
    if (node.left == 0) size += whole_tiles(node.end - node.begin) * weight_.size();
  }
  values_.resize(size);
  low_.resize(weight_.size(), length(nodes_));
  high_.resizeLike(low_);
  workers.each(Chunks(length(nodes_), 4.0 * kLeafRows * weight_.size()), [&](Index first, Index n) {
    for (Index node = first; node < first + n; ++node) {
      if (nodes_[node].left == 0) fill_leaf(reference, node);
    }
  });
  for (Index node = length(nodes_) - 1; node >= 0; --node) {
    if (const Index left = nodes_[node].left) {
      low_.col(node) = low_.col(left).cwiseMin(low_.col(left + 1));
      high_.col(node) = high_.col(left).cwiseMax(high_.col(left + 1));
    }
  }
}

// Cutting at the mean separates the two values of an indicator, which a median would not.
void Tree::split(RowsView reference, Index node, int depth, Workers& workers) {
  const Index begin = nodes_[node].begin, end = nodes_[node].end, count = end - begin;
  if (count <= kLeafRows || columns_.empty()) return;
  if (count > 10'000) workers.run(1, [](Index) {});  // lets an interrupt through
  Index* rows = order_.data() + begin;
  const auto [mean, variance] = sampled_moments(reference, columns_, rows, count, 64);
  Index dimension = 0;
  variance.cwiseProduct(weight_).maxCoeff(&dimension);
  const auto value = [&](Index row) { return reference(row, columns_[dimension]); };
  double cut = mean[dimension];
  Index below = std::partition(rows, rows + count, [&](Index r) { return value(r) < cut; }) - rows;
  if (below == 0 || below == count || depth > 40) {
    below = count / 2;
    std::nth_element(rows, rows + below, rows + count,
                     [&](Index a, Index b) { return value(a) < value(b); });
    cut = value(rows[below]);
  }
  const Index left = length(nodes_);
  nodes_[node] = {begin, end, left, dimension, cut};
  nodes_.push_back({begin, begin + below});
  nodes_.push_back({begin + below, end});
  split(reference, left, depth + 1, workers);
  split(reference, left + 1, depth + 1, workers);
}

void Tree::fill_leaf(RowsView reference, Index node) {
  const Node& leaf = nodes_[node];
  const Index count = leaf.end - leaf.begin, width = weight_.size();
  low_.col(node).setConstant(kInfinity);
  high_.col(node).setConstant(-kInfinity);
  for (Index i = 0; i < whole_tiles(count); ++i) {
    const Index row = order_[leaf.begin + std::min(i, count - 1)];
    double* out = values_.data() + leaf.first_value + i / kTile * kTile * width + i % kTile;
    for (Index j = 0; j < width; ++j) {
      const double value = out[j * kTile] = reference(row, columns_[j]);
      low_(j, node) = std::min(low_(j, node), value);
      high_(j, node) = std::max(high_(j, node), value);
    }
  }
}

Index Tree::leaf_position(RowsView queries, Index query) const {
  const Node* node = &nodes_[0];
  while (node->left) {
    node = &nodes_[node->left + (queries(query, columns_[node->dimension]) >= node->cut)];
  }
  return node->begin;
}

struct Tree::Query {
  Index number;
  Vector point;
  Neighbors found;
  double limit = kInfinity;  // no row beyond this squared distance is wanted
  Index capacity;
  Seeds seeds;

  bool is_seed(Index row) const {
    const auto by_row = [](const Neighbor& a, const Neighbor& b) { return a.row < b.row; };
    return std::binary_search(seeds.rows.begin(), seeds.rows.end(), Neighbor{0, row}, by_row);
  }
};

// Nearby queries walk the tree together, so that each leaf is fetched from memory once for them.
class Tree::Batch {
 public:
  Batch(const Tree& tree, Index k, bool keep_ties, bool takes_any)
      : tree_(tree), k_(k), keep_ties_(keep_ties), takes_any_(takes_any) {}

  // Every query sees its nearer child first.
  void visit(Index number, Query** begin, Query** end) const {
    end = std::partition(begin, end, [&](const Query* query) { return may_reach(number, *query); });
    if (begin == end) return;
    const Node& node = tree_.nodes_[number];
    if (node.left == 0) {
      for (Query** query = begin; query < end; ++query) scan(node, **query);
      return;
    }
    const auto is_left = [&](const Query* q) { return q->point[node.dimension] < node.cut; };
    visit(node.left, begin, std::partition(begin, end, is_left));
    visit(node.left + 1, begin, end);
    visit(node.left, std::partition(begin, end, is_left), end);
  }

  // Drops all but the k nearest and their ties.
  void shrink(Query& query) const {
    Neighbors& found = query.found;
    const auto last = found.begin() + (k_ - 1);
    std::nth_element(found.begin(), last, found.end());
    query.limit = last->squared * (keep_ties_ ? 1 + kTieTolerance : 1);
    const auto is_tied = [&](const Neighbor& other) { return other.squared <= query.limit; };
    found.erase(keep_ties_ ? std::partition(last + 1, found.end(), is_tied) : last + 1,
                found.end());
    query.capacity = length(found) + length(found) / 2 + 4;
  }

 private:
  bool may_reach(Index node, const Query& query) const {
    const auto point = query.point.array();
    const auto outside =
        (tree_.low_.col(node).array() - point).max(point - tree_.high_.col(node).array()).max(0.0);
    // The allowance covers the other order of summation.
    return ((outside.square() * tree_.weight_.array()).sum() + query.seeds.offset) * (1 - 1e-10) <=
           query.limit;
  }

  void scan(const Node& leaf, Query& query) const {
    constexpr Index kStretch = 8;
    const Index width = tree_.weight_.size();
    const double *tile = tree_.values_.data() + leaf.first_value, *weight = tree_.weight_.data(),
                 *point = query.point.data();
    for (Index first = leaf.begin; first < leaf.end; first += kTile, tile += kTile * width) {
      Tile squared = Tile::Constant(query.seeds.offset);
      bool is_near = true;
      for (Index j = 0; j < width && is_near; is_near = squared.minCoeff() <= query.limit) {
        for (const Index stop = std::min(j + kStretch, width); j < stop; ++j) {
          squared += (Eigen::Map<const Tile>(tile + j * kTile) - point[j]).square() * weight[j];
        }
      }
      if (!is_near) continue;
      Neighbor near[kTile];
      Index count = 0;
      for (Index i = 0; i < std::min(kTile, leaf.end - first); ++i) {
        near[count] = {squared[i], tree_.order_[first + i]};
        count += squared[i] <= query.limit;
      }
      if (!query.seeds.rows.empty()) {
        const auto is_known = [&](const Neighbor& other) { return query.is_seed(other.row); };
        count = std::remove_if(near, near + count, is_known) - near;
      }
      query.found.insert(query.found.end(), near, near + count);
      if (takes_any_ && count > 0) {
        query.limit = -1;
        return;
      }
      if (length(query.found) >= query.capacity) shrink(query);
    }
  }

  const Tree& tree_;
  Index k_;
  bool keep_ties_, takes_any_;
};

void Tree::Search::operator()(RowsView queries, Index k, bool keep_ties,
                              const std::function<void(Index, const Neighbors&)>& use,
                              double reach) const {
  std::vector<std::pair<Index, Index>> by_leaf(queries.rows());
  for (Index q = 0; q < queries.rows(); ++q) by_leaf[q] = {tree.leaf_position(queries, q), q};
  std::sort(by_leaf.begin(), by_leaf.end());

  // Smaller batches on a large reference keep the time between polls short.
  const Index size =
      std::clamp<Index>(1'000'000'000 / (tree.values_.size() + 100 * k), 1, kBatchQueries);
  const Batch batch(tree, k, keep_ties, reach < kInfinity);
  workers.run((queries.rows() + size - 1) / size, [&](Index task) {
    std::vector<Query> own;
    for (Index i = task * size; i < std::min((task + 1) * size, queries.rows()); ++i) {
      const Index q = by_leaf[i].second;
      own.push_back({q, queries.row(q)(tree.columns_).transpose(), {}, reach, k + k / 2, {}});
      if (!seeder) continue;
      Query& query = own.back();
      query.found = (query.seeds = seeder(q)).rows;
      if (length(query.found) >= k) batch.shrink(query);
    }
    std::vector<Query*> active;
    for (Query& query : own) active.push_back(&query);
    batch.visit(0, active.data(), active.data() + active.size());
    for (Query& query : own) {
      if (!query.found.empty()) batch.shrink(query);
      std::sort(query.found.begin(), query.found.end());
      use(query.number, query.found);
    }
  });
}

}  // namespace wdro

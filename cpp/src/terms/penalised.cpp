#include "wdro/terms/penalised.hpp"

#include <algorithm>

namespace wdro {

std::vector<BlockPair> block_pairs(Index width, Index classes) {
  if (classes == 1) return {{0, -1}};
  std::vector<BlockPair> pairs;
  for (Index j = 0; j < classes; ++j) {
    for (Index k = 0; k < j; ++k) pairs.push_back({j * width, k * width});
  }
  return pairs;
}

double Penalised::unit() const {
  if (multiplier.size() == 0) return 1;
  Vector sorted = multiplier;
  std::nth_element(sorted.begin(), sorted.begin() + sorted.size() / 2, sorted.end());
  return sorted[sorted.size() / 2];
}

Vector Penalised::extract(BlockPair pair, const Vector& x, bool add_fixed) const {
  Vector out(size());
  if (fixed != 0) out[out.size() - 1] = add_fixed ? fixed : 0;
  for (Index k = 0; k < length(unknown); ++k) {
    const Index j = unknown[k];
    out[k] = multiplier[k] * (x[pair.plus + j] - (pair.minus < 0 ? 0 : x[pair.minus + j]));
  }
  return out;
}

void Penalised::scatter(BlockPair pair, const Vector& v, double scale, Vector& out) const {
  for (Index k = 0; k < length(unknown); ++k) {
    const double entry = scale * multiplier[k] * v[k];
    out[pair.plus + unknown[k]] += entry;
    if (pair.minus >= 0) out[pair.minus + unknown[k]] -= entry;
  }
}

void Penalised::add_curvature(const Jacobian& jacobian, double scale, Jacobian& out) const {
  const Index count = length(unknown);
  const Vector root = std::sqrt(scale) * multiplier;
  for (Index k = 0; k < count; ++k)
    out.diagonal[unknown[k]] += root[k] * root[k] * jacobian.diagonal[k];
  for (auto [support, values] : jacobian.removed) {
    if (!support.empty() && support.back() == count) support.pop_back();  // the fixed entry
    const Vector scaled = values.head(length(support)).cwiseProduct(root(support));
    for (Index& k : support) k = unknown[k];
    out.removed.push_back({std::move(support), scaled});
  }
}

}  // namespace wdro

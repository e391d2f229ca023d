#include "wdro/norms/norm.hpp"

#include <numeric>

namespace wdro {

void Jacobian::reset(Index size, double value) {
  diagonal.setConstant(size, value);
  removed.clear();
  dense.resize(0, 0);
}

void Jacobian::remove(const Vector& q) {
  Indices support;
  for (Index j = 0; j < q.size(); ++j) {
    if (q[j] != 0) support.push_back(j);
  }
  removed.push_back({support, q(support)});
}

Vector Jacobian::operator*(const Vector& x) const {
  if (dense.size() > 0) return dense * x;
  Vector out = diagonal.cwiseProduct(x);
  for (const SparseVector& term : removed) term.add_to(out, -term.dot(x));
  return out;
}

Matrix Jacobian::to_dense() const {
  if (dense.size() > 0) return dense;
  Matrix out = diagonal.asDiagonal();
  for (const auto& [support, values] : removed) {
    for (Index b = 0; b < values.size(); ++b) {
      for (Index a = 0; a < values.size(); ++a)
        out(support[a], support[b]) -= values[a] * values[b];
    }
  }
  return out;
}

Groups Groups::of_single_entries(Vector weights) {
  Indices labels(weights.size());
  std::iota(labels.begin(), labels.end(), 0);
  return {std::move(labels), std::move(weights)};
}

Vector Norm::dual_prox(const Vector& x, double step) const {
  if (step <= kEpsilon * kEpsilon * x.lpNorm<Eigen::Infinity>()) return x;
  const Vector scaled = x / step;
  return step * (scaled - project(scaled));
}

}  // namespace wdro

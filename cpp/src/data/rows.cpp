#include "wdro/data/rows.hpp"

#include <algorithm>

namespace wdro {

Moments& Moments::operator+=(const Moments& other) {
  scatter += other.scatter;
  if (other.weight == 0) return *this;
  if (weight == 0) mean = other.mean, lowest = other.lowest, highest = other.highest;
  lowest = lowest.cwiseMin(other.lowest);
  highest = highest.cwiseMax(other.highest);
  const double share = other.weight / (weight + other.weight);
  const Vector shift = other.mean - mean;
  scatter += weight * share * shift.cwiseAbs2();
  mean += share * shift;
  weight += other.weight;
  return *this;
}

void Rows::multiply_many(Index first, const Matrix& coef, Eigen::Ref<Matrix> out) const {
  for (Index k = 0; k < coef.cols(); ++k) multiply(first, coef.col(k), out.col(k));
}

void Rows::accumulate_many(Index first, const Matrix& weight, Eigen::Ref<Matrix> sum) const {
  for (Index k = 0; k < weight.cols(); ++k) accumulate(first, weight.col(k), sum.col(k));
}

Moments Rows::all_moments(ConstSpan weight, Workers& workers) const {
  return workers.sum(
      chunks(), [&](Index first, Index n) { return moments(first, weight.segment(first, n)); });
}

Vector Rows::all_products(const Vector& coef, Workers& workers) const {
  Vector out(rows());
  workers.each(chunks(),
               [&](Index first, Index n) { multiply(first, coef, out.segment(first, n)); });
  return out;
}

Vector Rows::all_squares(const Vector& factor, Workers& workers) const {
  Vector out(rows());
  workers.each(chunks(), [&](Index first, Index n) {
    multiply_squares(first, factor, out.segment(first, n));
  });
  return out;
}

Vector Rows::weighted_sum(ConstSpan weight, Workers& workers) const {
  return workers.sum(chunks(), [&](Index first, Index n) {
    Vector sum = Vector::Zero(cols());
    accumulate(first, weight.segment(first, n), sum);
    return sum;
  });
}

Matrix Rows::scatter_matrix(ConstSpan weight, Workers& workers) const {
  const Matrix lower = gram(weight, workers);
  return lower.topLeftCorner(cols(), cols()).selfadjointView<Eigen::Lower>();
}

template <class Offset>
bool are_valid_indices(const Offset* columns, const Offset* starts, Index rows, Index cols,
                       Index entries) {
  return rows > 0 && cols > 0 && starts[0] == 0 && std::is_sorted(starts, starts + rows + 1) &&
         starts[rows] <= entries &&
         std::all_of(columns, columns + starts[rows], [&](Offset j) { return j >= 0 && j < cols; });
}

template bool are_valid_indices(const std::int32_t*, const std::int32_t*, Index, Index, Index);
template bool are_valid_indices(const std::int64_t*, const std::int64_t*, Index, Index, Index);

}  // namespace wdro

#include "wdro/data/rows.hpp"

namespace wdro {

Moments& Moments::operator+=(const Moments& other) {
  scatter += other.scatter;
  if (other.weight == 0) return *this;
  if (weight == 0) mean = other.mean;
  const double share = other.weight / (weight + other.weight);
  const Vector shift = other.mean - mean;
  scatter += weight * share * shift.cwiseAbs2();
  mean += share * shift;
  weight += other.weight;
  return *this;
}

Moments Rows::all_moments(ConstSpan weight, Workers& workers) const {
  return workers.sum(
      chunks(), [&](Index first, Index n) { return moments(first, weight.segment(first, n)); });
}

}  // namespace wdro

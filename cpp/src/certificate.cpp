#include "wdro/certificate.hpp"

#include "wdro/tuning.hpp"

namespace wdro {

// The steps have the numbers that docs/solver.md gives them.
double lower_bound(const Regulariser& regulariser, const DualPoint& point, double floor,
                   double typical_slope, const Polyhedron& constraints, const Vector& prices) {
  const auto& [penalised, weight, width, classes, epigraph] = regulariser;
  const std::vector<BlockPair> pairs = block_pairs(width, classes);
  const Index count = length(penalised.unknown), last = width * classes;

  // 0. Where the constraints hold, y'(C x' + d) >= 0. The minorant less that is a minorant there.
  const Vector y = constraints.admissible(prices);
  double value = point.minorant.value - y.dot(constraints.times(point.x) + constraints.constant);
  Vector residual = point.gradient - constraints.transposed(y, point.x.size());

  // 1. The dual residual r = g + weight sum B'v.
  for (Index b = 0; b < length(pairs); ++b) {
    penalised.scatter(pairs[b], point.multipliers[b], weight, residual);
  }

  // 2. Up to the allowance, r is rounding error. The rest must lie on penalised unknowns.
  const double allowance =
      kTuning.certificate.gradient_allowance *
      (point.minorant.slope_size + kTuning.certificate.least_term_size * typical_slope);
  Vector rest = residual - residual.cwiseMax(-allowance).cwiseMin(allowance);
  Vector unpenalised = rest.head(last);
  for (Index c = 0; c < classes; ++c) {
    for (const Index j : penalised.unknown) unpenalised[c * width + j] = 0;
  }
  if (!(unpenalised.array() == 0).all()) return -kInfinity;
  // Nor does the penalty see what all classes share, on which only constraints can pull.
  for (Index j = 0; j < width && classes > 1 && constraints.rows() > 0; ++j) {
    double shared = 0;
    for (Index c = 0; c < classes; ++c) shared += residual[c * width + j];
    if (!(std::abs(shared) <= allowance)) return -kInfinity;
  }
  if (penalised.is_strict) rest = residual;

  // 3. Correct each v so that weight sum B'v cancels the rest.
  // 4. By Hoelder's inequality, risk(x') >= value - demand * max dual(z').
  rest /= weight * double(classes);
  double demand = 0;
  for (Index b = 0; b < length(pairs); ++b) {
    Vector v = point.multipliers[b];
    v.head(count) -= penalised.extract(pairs[b], rest, false)
                         .head(count)
                         .cwiseQuotient(penalised.multiplier.cwiseAbs2());
    demand += weight * penalised.norm->value(v);
    value += weight * v.dot(penalised.extract(pairs[b], point.x, true));
  }

  // 5. The penalty pays `price` per unit of dual(z'). The risk's own slope in t lowers the demand.
  const double price = epigraph ? epigraph->price : weight;
  if (epigraph) {
    demand -= (point.gradient[last] + allowance) / epigraph->unit;
    value -= point.gradient[last] * point.x[last];
  }

  // 6. Mix the minorant with the constant one, `floor`, until the price covers the demand.
  const double kept = demand <= price ? 1 : price / demand;
  return kept * value + (1 - kept) * floor;
}

}  // namespace wdro

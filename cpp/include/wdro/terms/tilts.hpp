#pragma once

#include "wdro/terms/reweighting.hpp"

namespace wdro {

// The adversary of a divergence ball as a risk sees it: the sum q of its tilts, with the derivative
//   dq / dloss = diag(curvature) - sum of f f' over the `flat` vectors f.
class Tilts {
 public:
  Tilts(Ball ball, const Vector& weight, Index unknowns, Workers& workers)
      : ball_(ball),
        weight_(weight),
        workers_(workers),
        tilts_(make_tilts(ball, weight, unknowns, workers)) {
    mass = curvature = weight;
    if (!ball.is_polyhedral()) exact_ = std::move(make_tilts(ball, weight, 1, workers)[0]);
  }

  // q'change, at these losses.
  double slope(ConstSpan loss, double sharpness, ConstSpan change);
  // After `slope`: q'loss less the proximal term, which `movement` only approximates unless that is
  // a sum of squares.
  double smoothed_mean(ConstSpan loss, double sharpness) const;
  // Sets `mass` to a q that is in the ball, and `curvature`.
  void respond(ConstSpan loss, double sharpness);
  // A column for each constraint on q.
  const Matrix& flat() const;
  double movement(double sharpness) const;
  void reanchor();

  // The exact risk. For a table it is a bound from above.
  double worst_mean(const Vector& loss) const;
  // The same without a table's slack, which no round could close.
  double reached(const Vector& loss) const;

  Vector mass, curvature;

 private:
  Ball ball_;
  const Vector& weight_;
  Workers& workers_;
  std::vector<std::unique_ptr<Tilt>> tilts_;
  std::unique_ptr<Tilt> exact_;  // unsmoothed, for the exact risk
  mutable Matrix flat_;
};

}  // namespace wdro

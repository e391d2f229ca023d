#pragma once

#include "wdro/cones.hpp"
#include "wdro/norms/norm.hpp"

namespace wdro {

// The sum over groups of weight_g |y_g|, as an interior-point method sees it. Its multipliers u
// have |u_g| < weight_g. A single entry is split as y = plus - minus, with the multipliers
// weight - u and weight + u. A larger group is the cone (t, y), with the multiplier (weight, -u).
// A group of weight zero is left out.
class LengthSum {
 public:
  explicit LengthSum(const Groups& groups);
  Index degree() const { return 2 * length(single_) + length(cones_); }
  void start(const Vector& y, double mu);
  void move_to(const Vector& y);
  Vector multipliers() const;

  // Newton's equations come to  du = curvature (dy + drift).
  Jacobian curvature() const;
  // Returns the drift for a step towards the central path at `mu`.
  Vector aim(double mu, bool corrects);
  void set_step(const Vector& du);
  double gap() const;
  double gap_after(Lengths step) const;
  Lengths room() const;
  void advance(Lengths step);

  // The entries of the groups that are heading for zero: those whose length, in this unit, is less
  // than their multiplier's relative distance from its bound.
  Indices vanishing(double unit) const;

 private:
  Index size_;
  Indices single_;
  Array single_weight_;
  Pairs singles_;  // all the pluses, then all the minuses
  std::vector<Indices> members_;
  std::vector<SecondOrder> cones_;
  Vector y_;
};

}  // namespace wdro

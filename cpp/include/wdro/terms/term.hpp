#pragma once

#include "wdro/norms/norm.hpp"

namespace wdro {

// The Hessian in the form A' diag(rows) A + unknowns, for systems too large to write out.
struct Outline {
  Vector rows;
  Jacobian unknowns;
  bool is_exact = true;      // false if a few rank-one terms were left out
  bool is_diagonal = false;  // true if all but the diagonal was left out
};

// One of the two summands of the augmented Lagrangian: a convex, differentiable function of the
// unknowns, smoothed about its multipliers of the previous round (the anchor). A term tracks its
// own linear function of the unknowns, so that a line search makes no pass over X.
class Term {
 public:
  virtual ~Term() = default;

  virtual void move_to(const Vector& x) = 0;
  virtual void aim(const Vector& direction) = 0;
  // The derivative along the direction, `step` away from the current point.
  virtual double slope(double step) = 0;
  virtual void advance(double step) = 0;

  // Also refreshes the multipliers, on which the methods below depend.
  virtual Vector gradient() = 0;
  // |multipliers - anchor|^2 / sharpness: the scale of what this round achieves.
  virtual double movement() const = 0;
  virtual void add_hessian(Matrix& lower) = 0;
  virtual Vector hessian_times(const Vector& v) const = 0;
  virtual void add_outline(Outline& outline) const = 0;

  // Makes the multipliers the anchor.
  virtual void reanchor() = 0;
  virtual void set_sharpness(double sharpness) = 0;
};

}  // namespace wdro

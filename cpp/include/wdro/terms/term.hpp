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

// One of the two summands of the augmented Lagrangian. The exact term is f(z) for a convex f and an
// affine z = M x + c. With f* the conjugate, the `anchor` being the multipliers of the previous
// round, and s the `sharpness` (the method's penalty parameter), the smoothed term is
//   f_s(z) = max_u  u'z - f*(u) - |u - anchor|^2 / (2 s).
// The best u, the multipliers, is prox_{s f*}(anchor + s z). The gradient in x is M'u, and a
// generalised Hessian is M' (du/dz) M. A term tracks its own z, so that a line search makes no pass
// over X.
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
  // Only the lower triangle of the result has a meaning.
  virtual void add_hessian(Matrix& lower) = 0;
  virtual Vector hessian_times(const Vector& v) const = 0;
  virtual void add_outline(Outline& outline) const = 0;

  // Makes the multipliers the anchor.
  virtual void reanchor() = 0;
  virtual void set_sharpness(double sharpness) = 0;
};

}  // namespace wdro

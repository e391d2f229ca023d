#pragma once

#include <optional>

#include "wdro/types.hpp"

namespace wdro {

// Where Loss::smooth writes, one entry per argument. Outputs left null are not computed.
struct Smoothed {
  double* slope = nullptr;
  double* curvature = nullptr;
  double* value = nullptr;
  // The value at the argument of a line with that slope which lies below the true loss.
  double* tangent = nullptr;
  // An input: the slopes that the last Newton step predicted, to temper the curvature at kinks.
  const double* predicted = nullptr;
  // An input: the rows' responses, for a LinkedLoss.
  const double* responses = nullptr;
};

// A loss of two linear pieces, with these slopes on either side of `place`.
struct Corner {
  double place, left, right;
};

// A convex function of a residual or a margin a, applied to whole vectors. Whatever the anchor and
// the sharpness, `smooth` gives a slope and a tangent with
//   loss(a') >= tangent + slope (a' - a)  for every a',
// which is all that the certificate needs of it.
class Loss {
 public:
  virtual ~Loss() = default;
  virtual void value(ConstSpan argument, Span out) const = 0;
  // The same on rows that may have responses of their own.
  virtual void value_for(const double* /*responses*/, ConstSpan argument, Span out) const {
    value(argument, out);
  }
  // A differentiable stand-in for the loss whose curvature is at most `sharpness`. `anchor` holds
  // the slopes from the previous round of the augmented Lagrangian.
  virtual void smooth(ConstSpan argument, ConstSpan anchor, double sharpness,
                      const Smoothed& out) const = 0;
  // False if the stand-in ignores its anchor.
  virtual bool has_kinks() const = 0;
  virtual std::optional<Corner> corner() const { return std::nullopt; }
  // False for a callback, which gets every row at once on the calling thread.
  virtual bool is_native() const { return true; }
};

// A loss with kinks. Its stand-in is max_u [u a - conjugate(u) - (u - anchor)^2 / (2 sharpness)].
// The best u is the slope of the Moreau envelope at a + anchor / sharpness, and is a subgradient of
// the loss at the proximal point a + (anchor - u) / sharpness.
class KinkedLoss : public Loss {
 public:
  void smooth(ConstSpan argument, ConstSpan anchor, double sharpness,
              const Smoothed& out) const final;
  bool has_kinks() const final { return true; }

 protected:
  // Writes the slope and, if asked, the curvature.
  virtual void envelope(ConstSpan argument, ConstSpan anchor, double sharpness,
                        const Smoothed& out) const = 0;
};

// A differentiable loss. Its stand-in is h loss(a / h), with h = 1 once the sharpness allows it:
// without that widening, residuals far beyond a narrow bend would show Newton's method no
// curvature.
class SmoothLoss : public Loss {
 public:
  explicit SmoothLoss(double peak_curvature) : peak_curvature_(peak_curvature) {}
  void smooth(ConstSpan argument, ConstSpan anchor, double sharpness,
              const Smoothed& out) const final;
  bool has_kinks() const final { return false; }

 protected:
  virtual void derivatives(ConstSpan argument, double* slope, double* curvature,
                           double* value) const = 0;

 private:
  double peak_curvature_;
};

// A differentiable function of a row's response and its score, which is the argument. It is convex
// in the score, and is its own stand-in.
class LinkedLoss : public Loss {
 public:
  void value(ConstSpan argument, Span out) const final { value_for(nullptr, argument, out); }
  void value_for(const double* responses, ConstSpan argument, Span out) const final;
  void smooth(ConstSpan argument, ConstSpan anchor, double sharpness,
              const Smoothed& out) const final;
  bool has_kinks() const final { return false; }

 protected:
  // Any output may be null.
  virtual void derivatives(ConstSpan response, ConstSpan score, double* slope, double* curvature,
                           double* value) const = 0;
};

}  // namespace wdro

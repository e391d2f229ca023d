// The adversary of a divergence ball, who moves weight towards the rows with the largest losses.
#pragma once

#include "wdro/terms/divergence_table.hpp"
#include "wdro/workers.hpp"

namespace wdro {

enum class Divergence { kKullbackLeibler, kChiSquare, kTotalVariation, kCvar, kTabulated };

// The weights q >= 0 that sum to one and lie within `radius` of the rows' own weights w:
//   sum q log(q / w),   sum (q - w)^2 / w,   sum |q - w| / 2,   1 - min(w / q),
// or the table's sum w phi(q / w). For the CVaR that radius is below one.
struct Ball {
  Divergence divergence = Divergence::kKullbackLeibler;
  double radius = 0;
  std::shared_ptr<const DivergenceTable> table = nullptr;

  // Then the worst weights depend only on the order of the losses.
  bool is_polyhedral() const {
    return divergence == Divergence::kTotalVariation || divergence == Divergence::kCvar;
  }
};

// Up to rounding.
inline bool is_in_ball(double divergence, double radius) {
  return divergence <= radius * (1 + 1e-12) + 8 * kEpsilon;
}

// Of scores. Adding two gives the range of both.
struct Range {
  double bottom, top;
  void operator+=(Range other) {
    *this = {std::min(bottom, other.bottom), std::max(top, other.top)};
  }
};

inline Chunks row_chunks(const Vector& weight) { return {weight.size(), 16}; }

// One summand q of the adversary's weights, smoothed like a Term so that it is continuous in the
// losses:
//   q = argmax over its feasible set of  q'loss - distance(q, anchor) / sharpness.
// The distance is the Kullback-Leibler divergence for that ball, and otherwise half a weighted sum
// of squares. Total variation has two summands: the mass that is moved, and the mass that stays.
class Tilt {
 public:
  Tilt(const Vector& weight, Workers& workers)
      : weight_(weight), workers_(workers), has_empty_rows_(!(weight.minCoeff() > 0)) {}
  virtual ~Tilt() = default;

  // Sets `mass` and, if asked, the two vectors below it.
  virtual void respond(ConstSpan loss, double sharpness, bool with_curvature) = 0;
  virtual double movement(double sharpness) const = 0;
  virtual void reanchor() = 0;

  Vector mass;
  // The derivative of q is D = diag(curvature) with its D-orthogonal projections taken out: on the
  // constant vector, and on `edge`. That is empty unless q lies on the boundary of a curved ball.
  Vector curvature, edge;
  // Set by a tilt that knows its mass to lie in the ball, which saves a check.
  bool is_inside = false;

 protected:
  // score_ = loss + anchor_ / sharpness, less its largest entry of any weight. Returns its range.
  double set_score(ConstSpan loss, double sharpness, bool from_top = true);
  // Of `mass` from other weights: near them, twice the Kullback-Leibler divergence.
  double distance_from(const Vector& other) const;
  template <class Part>
  Eigen::Array3d sum(Part part) const {
    return workers_.sum(row_chunks(weight_), part);
  }
  template <class Part>
  void each(Part part) const {
    workers_.each(row_chunks(weight_), part);
  }

  const Vector& weight_;
  Workers& workers_;
  bool has_empty_rows_;
  Vector anchor_, score_;
  double top_ = 0, bottom_ = 0;  // what the last `set_score` found
  double root_ = 0;              // of the last response, from which the next starts
};

// `unknowns` is about how many rows will tie for the largest loss.
std::vector<std::unique_ptr<Tilt>> make_tilts(Ball ball, const Vector& weight, Index unknowns,
                                              Workers& workers);

// Scales q to sum to one, and mixes it with `weight` if rounding has left it outside the ball.
void pull_into_ball(Ball ball, const Vector& weight, Vector& q, Workers& workers);

// The weights in the ball with the largest mean loss. A caller who asks again and again may keep
// one of `make_tilts` for it, whose search then starts from its last result.
Vector worst_weights(Ball ball, const Vector& loss, const Vector& weight, Workers& workers,
                     Tilt* warm = nullptr);

// That mean. For a table it is a bound from above, within the table's accuracy.
double worst_mean(Ball ball, const Vector& loss, const Vector& weight, Workers& workers,
                  Tilt* warm = nullptr);

}  // namespace wdro

#pragma once

#include "wdro/polyhedron.hpp"
#include "wdro/terms/penalty.hpp"

namespace wdro {

enum class Target { kResponse, kSign, kClass, kLinked };

struct Data {
  std::shared_ptr<const Rows> rows;
  Moments moments;
  Indices features;  // the column of each feature
  bool intercept = true;
  Target kind = Target::kResponse;
  Vector target;            // responses, labels -1 and +1, or classes from 0
  double target_scale = 1;  // the loss sees residuals divided by this
  Vector weight;            // sums to one
  // For kLinked, whose loss sees the response and the score: the constant model's score, and a
  // change in it that matters.
  double constant_score = 0, typical_change = 1;
};

// What the coordinates take from the target.
struct Frame {
  Index classes = 1;
  double target_center = 0;
  double typical_argument = 1;  // the median size of the constant model's nonzero residuals
};

Frame frame_of(const Data& data);

struct Model {
  Matrix coef;  // one row per class (or one in all), one entry per feature
  Vector intercept;
};

// The change of variables between a model in the data's units and the solver's unknowns, for which
// every column has mean zero and size one.
class Coordinates {
 public:
  // Unless they are constrained, a model's coefficients have mean zero over the classes.
  Coordinates(const Data& data, Frame frame, bool is_constrained = false);

  Sample sample(Data data, Workers& workers) const;
  const Frame& frame() const { return frame_; }

  // From multipliers of coefficients (in units of the target's scale) to those of unknowns.
  Penalised to_unknowns(Penalised penalised) const;
  // From rows over the coefficients, one class after another, to rows of length one over unknowns.
  Polyhedron to_unknowns(Polyhedron constraints) const;
  Model to_model(const Vector& x) const;
  // The unknowns that x's model stands for exactly, after its intercept is rounded to a double.
  Vector rounded(Vector x) const;

 private:
  // Class k's prediction at the centre of the columns, less the target's centre.
  double excess_at_center(const Matrix& coef, Index k, double intercept) const;

  Columns columns_;
  Vector center_;
  Indices constant_;  // features whose centred column is taken as exactly zero
  Frame frame_;
  bool is_constrained_;
  double target_factor_ = 1;  // the prediction is target_center + target_factor * (A theta)
};

}  // namespace wdro

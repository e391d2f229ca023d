// A lower bound on the minimum of risk plus penalty, by weak duality. It depends on nothing that
// the solver did to find its inputs. "The lower bound" in docs/solver.md derives each step.
#pragma once

#include <optional>

#include "wdro/polyhedron.hpp"
#include "wdro/terms/penalised.hpp"

namespace wdro {

// An affine function below the exact risk R. With g the gradient that goes with it at the point x,
//   R(x') >= value + g'(x' - x)  for every x'.
struct Minorant {
  double value = 0;
  double gap = 0;         // R(x) - value, summed row by row so that large losses cancel exactly
  double slope_size = 0;  // root mean square of the multipliers, the scale of rounding errors in g
};

// The penalty in epigraph form: price * t, subject to t >= dual(z) for every pair of blocks, where
// t is the last unknown times `unit`. The risk may depend on t too.
struct Epigraph {
  double price, unit;
};

// The penalty weight * dual(z); or the epigraph form, for which `weight` only scales multipliers.
// The unknowns are `classes` blocks of `width`, followed by the epigraph's.
struct Regulariser {
  Penalised penalised;
  double weight;
  Index width, classes;
  std::optional<Epigraph> epigraph;
};

// Any minorant with any multipliers gives a true bound. Better ones give a closer bound.
struct DualPoint {
  Vector x;
  Minorant minorant;
  Vector gradient;                  // g
  std::vector<Vector> multipliers;  // a guess of v, for each of block_pairs(width, classes)
};

// For a risk that is never below `floor`, a number L with
//   risk(x') + penalty(x') >= L + e'(x' - x)  for every feasible x',
// where e is the part of the gradient that is taken for rounding error, of which `typical_slope`
// sets the least size. It is -infinity if an unpenalised unknown has more gradient than that.
// A feasible x' lies in `constraints`, for whose rows `prices` is a guess of the multipliers. The
// point x need not.
double lower_bound(const Regulariser& regulariser, const DualPoint& point, double floor,
                   double typical_slope, const Polyhedron& constraints = {},
                   const Vector& prices = {});

}  // namespace wdro

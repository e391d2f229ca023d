// The variables of the interior-point methods.
#pragma once

#include <algorithm>

#include "wdro/types.hpp"

namespace wdro {

// The step lengths for the primal and for the dual variables.
struct Lengths {
  double primal = kInfinity, dual = kInfinity;
  void limit(Lengths other) {
    primal = std::min(primal, other.primal);
    dual = std::min(dual, other.dual);
  }
};

// Positive slacks s with their multipliers z. The central path has s z = mu in each entry, and
// Newton's equation for it is z ds + s dz = deficit.
struct Pairs {
  Array s, z, ds, dz, deficit;

  // The corrector makes up for the product of the predictor's steps, which Newton leaves out.
  void aim(double mu, bool corrects) {
    deficit = mu - s * z;
    if (corrects) deficit -= ds * dz;
  }
  double gap() const { return (s * z).sum(); }
  double gap_after(Lengths step) const {
    return ((s + step.primal * ds) * (z + step.dual * dz)).sum();
  }
  Lengths room() const {
    if (s.size() == 0) return {};
    // Zero comes first, or a step of nothing would divide by minus zero.
    return {1 / std::max(0.0, (-ds / s).maxCoeff()), 1 / std::max(0.0, (-dz / z).maxCoeff())};
  }
  void advance(Lengths step) {
    s += step.primal * ds;
    z += step.dual * dz;
  }
};

// A slack and a multiplier inside one second-order cone, with the scaling W of Nesterov and Todd,
// for which W z = W^-1 s = lambda. Newton's equation is W dz + W^-1 ds = lambda \ deficit.
struct SecondOrder {
  Index first;
  Vector s, z, ds, dz, deficit;
  Vector w, lambda;  // W is eta times the hyperbolic rotation that takes (1, 0) to w
  double eta = 1;

  void rescale();
  // W v or, for a power of -1, W^-1 v.
  Vector scaled(const Vector& v, int power) const;
  void aim(double mu, bool corrects);
  double gap() const { return s.dot(z); }
  double gap_after(Lengths step) const { return (s + step.primal * ds).dot(z + step.dual * dz); }
  Lengths room() const;
  void advance(Lengths step) {
    s += step.primal * ds;
    z += step.dual * dz;
  }
};

}  // namespace wdro

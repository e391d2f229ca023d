#pragma once

#include "wdro/decisions/program.hpp"

namespace wdro::decisions {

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
    return {1 / std::max((-ds / s).maxCoeff(), 0.0), 1 / std::max((-dz / z).maxCoeff(), 0.0)};
  }
  void advance(Lengths step) {
    s += step.primal * ds;
    z += step.dual * dz;
  }
};

}  // namespace wdro::decisions

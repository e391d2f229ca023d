#pragma once

#include "wdro/tuning.hpp"

namespace wdro {

// Typical sizes in a problem, from which every other scale follows.
struct Scales {
  double argument = 1;  // of a residual or margin of the constant model
  double slope = 1;     // of the loss there
  double floor = 0;     // a lower bound on the loss
  double loss() const { return argument * slope; }
  // Where sharpening starts.
  double blunt_sharpness() const { return kTuning.sharpness.blunt * slope / argument; }
  // A fit that is closer than this counts as exact: gaps are measured against this instead.
  double close_fit() const { return kTuning.certificate.close_fit * loss(); }
};

// The absolute gap to aim for.
double allowed_gap(double tolerance, double objective, const Scales& scales);

// lower <= the optimum <= upper, which is the objective of the best point so far, x.
struct Bounds {
  Vector x;
  double upper = kInfinity;
  double lower = -kInfinity;
  double highest = -kInfinity;  // also of the bounds that were discarded

  void offer(const Vector& point, double objective);
  // `lower`, within [floor, upper].
  double best_lower(const Scales& scales) const;
  // (upper - best_lower) / max(|upper|, close_fit)
  double gap(const Scales& scales) const;
};

}  // namespace wdro

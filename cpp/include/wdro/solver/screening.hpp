#pragma once

#include "wdro/solver/lagrangian.hpp"
#include "wdro/terms/mean_risk.hpp"

namespace wdro {

// The sharpness for Newton steps on all rows, from a risk on some of them at `current`. It leaves
// enough rows curved to estimate the Hessian, and no more, since smoothing biases the estimate.
Sharpness screening_sharpness(const MeanRisk& risk, Sharpness current, const Sample& whole);

// Finishes a solve on the few rows near a kink of the loss, after Portnoy and Koenker.
//
// Rows on the same linear piece are merged into their mean. By Jensen's inequality the merged
// problem lies below the true one, whatever the merging, so it is bounded and its lower bounds hold
// for the whole sample. The two agree as long as no merged row leaves its piece.
class Screening {
 public:
  Screening(MeanRisk& risk, const Vector& row_lengths, const Loss& loss, double lipschitz);

  // `whole` runs on the risk and has been started. False if too many rows are near a kink; `whole`
  // is then ready to go on by itself.
  bool solve(Lagrangian& whole, double tolerance, Bounds& bounds);

 private:
  // How far arguments may move before a merged row meets a kink, for a band of the useful size.
  double useful_reach(double sharpness, const Scales& scales) const;
  bool solve_on_band(const Lagrangian& whole, double reach, double tolerance, Bounds& bounds);
  // The linear piece of each row that stays on one within `reach`, and else kKeepRow.
  RowLabels pieces(double reach, const Scales& scales) const;

  MeanRisk& risk_;
  const Sample& sample_;
  const Vector& row_lengths_;
  const Loss& loss_;
  double lipschitz_;
  ClusterSums cluster_sums_;
};

}  // namespace wdro

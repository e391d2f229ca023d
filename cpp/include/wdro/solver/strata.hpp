// The rows of a problem with a polyhedral ball, sorted by whether they matter one by one.
#pragma once

#include "wdro/solver/bands.hpp"

namespace wdro {

// What one pass tells of the point x.
struct Survey {
  Vector x, argument;
  double objective = kInfinity;
  double level = 0;   // the smallest loss that keeps any weight
  double spread = 0;  // of the arguments: about the inverse of their density at a kink
  double missed = 0;  // by how much the largest loss exceeds that of the earlier peaks
};

// The peaks, the band, and the other rows merged.
struct Stage {
  Sample sample;
  double band_share;  // of all rows, before any thinning
  bool is_thinned;
};

class Strata {
 public:
  Strata(Ball ball, const PieceFinder& finder)
      : ball_(std::move(ball)), finder_(finder), all_(finder.sample) {}

  // For total variation the rows with the largest losses become peaks, which later stages keep.
  Survey survey(const Vector& x);
  // The band has the rows within `reach` of a kink or of the level. If they are far more than
  // `budget`, that many are drawn and get the weight of all. An infinite reach merges nothing.
  Stage stage(const Survey& at, double reach, Index budget);

 private:
  // Returns what the earlier peaks missed.
  double add_peaks(const Vector& losses);
  RowLabels classify(const Survey& at, double reach) const;

  Ball ball_;
  const PieceFinder& finder_;
  const Sample& all_;
  Indices peaks_;  // may repeat
  ClusterSums cluster_sums_;
};

}  // namespace wdro

#pragma once

#include <optional>

#include "wdro/solver/lagrangian.hpp"
#include "wdro/terms/mean_risk.hpp"

namespace wdro {

// The rows near a kink of the loss, then one mean row for each set C of rows on a linear piece.
// With W the total weight of C, Jensen's inequality gives, at every point,
//   W loss(sum_C w_i a_i / W) <= sum_C w_i loss(a_i),
// with equality as long as those rows share a piece.
struct Band {
  Sample merged;
  Index kept;     // how many rows are not merged
  Vector anchor;  // the multipliers of the last step on all rows
  Indices rows;   // the number of each kept row, where that is known
};

// What screening needs of the rows, wherever they lie. All of it is at the risk's current point.
class Bands {
 public:
  virtual ~Bands() = default;
  virtual Index rows() const = 0;
  virtual Index most_kept() const = 0;
  virtual Index curved_rows() const = 0;
  virtual double exact_risk() const = 0;

  // Marks the rows that a move of `reach` could take to a kink: those with one in the interval
  //   a_i +- reach * (length of row i) / (mean length).
  // `widen` keeps the earlier marks, and adds the rows that have changed their piece since.
  virtual void mark(double reach) = 0;
  virtual void widen(double reach) = 0;
  // Nothing if more than `most` rows are marked.
  virtual std::optional<Band> gather(Index most) = 0;
};

// Finds the linear piece of the loss that each row is on.
struct PieceFinder {
  const Sample& sample;
  const Vector& row_lengths;
  const Loss& loss;
  double lipschitz, typical_slope, mean_row_length;

  // kKeepRow for a row that leaves its piece within `reach`, scaled by the row's length.
  RowLabels pieces(ConstSpan argument, double reach) const;
};

// Keeps every row on which the two disagree.
void keep_differences(RowLabels& labels, const RowLabels& other);

std::unique_ptr<Bands> local_bands(const MeanRisk& risk, PieceFinder finder);

}  // namespace wdro

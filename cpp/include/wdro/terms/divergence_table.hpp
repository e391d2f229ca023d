// Any divergence sum_i w_i phi(q_i / w_i), given as a table of phi and of its conjugate.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "wdro/types.hpp"

namespace wdro {

// Node k has a density s_k, a score t_k near phi'(s_k), and the true phi(s_k) and conjugate(t_k).
// Between nodes all four are joined by chords. Chords lie above convex functions, so however coarse
// the table is, weights in its ball are in the true ball, and its dual bound is a true bound.
class DivergenceTable {
 public:
  // The scores must rise strictly, and the densities must not fall.
  DivergenceTable(const Vector& score, const Vector& density, const Vector& phi,
                  const Vector& conjugate);

  struct Point {
    double density, density_slope, phi, phi_slope;
  };
  // Beyond the ends, the density stays at that of the end.
  Point at(double score) const {
    const double inside = std::clamp(score, lowest(), highest());
    const Cell& cell = cells_[cell_of(inside)];
    const double offset = inside - cell.score, is_inside = inside == score;
    return {cell.density + offset * cell.density_slope, is_inside * cell.density_slope,
            cell.phi + offset * cell.phi_slope, is_inside * cell.phi_slope};
  }

  // No less than s score - phi(s), for any s from 0 to `most_density`.
  double conjugate_above(double score, double most_density) const;
  // No less than phi(density).
  double phi_above(double density) const;

  double lowest() const { return cells_.front().score; }
  double highest() const { return cells_.back().score; }
  // The score of the density 1.
  double neutral() const { return neutral_; }

 private:
  struct Cell {
    double score, density, density_slope, phi, phi_slope;
  };

  // Buckets rise with the score. Their width grows with the distance from the neutral score, as the
  // cells' does, so that most hold at most one node.
  Index bucket_of(double score) const {
    const double distance = std::abs(score - neutral_) * per_unit_ + 1;
    std::int64_t bits;
    std::memcpy(&bits, &distance, sizeof bits);
    const Index rank = std::min<Index>((bits - kBitsOfOne) >> (52 - kOctaveBits), kSide - 1);
    return score < neutral_ ? kSide - 1 - rank : kSide + rank;
  }

  Index cell_of(double score) const {
    const Index bucket = bucket_of(score);
    Index low = first_cell_[bucket], high = first_cell_[bucket + 1];
    while (high - low > 1) {
      const Index middle = (low + high + 1) / 2;
      (cells_[middle].score <= score ? low : high) = middle;
    }
    return low + (high - low) * (cells_[high].score <= score);
  }

  static constexpr int kOctaveBits = 12;
  static constexpr Index kSide = Index{24} << kOctaveBits;
  static constexpr std::int64_t kBitsOfOne = std::int64_t{1023} << 52;

  std::vector<Cell> cells_;
  Vector conjugate_;
  std::vector<std::int32_t> first_cell_;  // the last cell that starts in an earlier bucket
  double neutral_ = 0, per_unit_ = 1;
};

}  // namespace wdro

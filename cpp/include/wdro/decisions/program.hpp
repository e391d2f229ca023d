// A decision as plain numbers:
//
//   minimise  cost'x + offset + max over q in the ball of  sum_i q_i sum_b max_k f_bik(x)
//   subject to  G x + h in a product of cones.
//
// Piece k of block b is f_bik(x) = (sample_bi, 1)'o_bk, for the outputs o = M x + m.
#pragma once

#include "wdro/terms/reweighting.hpp"

namespace wdro::decisions {

// A sparse affine map. Entries at one position add up.
struct Affine {
  struct Entry {
    Index row, col;
    double value;
  };
  std::vector<Entry> entries;
  Vector constant;

  Index rows() const { return constant.size(); }
  // Neither includes the constant.
  Vector times(const Vector& x) const;
  void add_transposed(const Vector& y, double scale, Vector& out) const;
};

// The numbers agree with those of the Python package.
enum class ConeKind { kZero = 0, kNonnegative = 1, kSecondOrder = 2 };

struct Cone {
  ConeKind kind;
  Index size;  // 1 unless second-order, whose first row bounds the length of the others
};

struct Program {
  Vector cost;
  double offset = 0;
  Affine constraints;
  std::vector<Cone> cones;

  Index blocks = 1, pieces = 1;
  Matrix samples;  // one row per sample; the blocks' columns lie side by side
  Vector weight;   // positive, and sums to one
  Affine outputs;  // by block, then piece, then the block's columns and the intercept
  Ball ball;       // radius 0 gives the plain mean
};

}  // namespace wdro::decisions

#pragma once

#include <memory>

#include "wdro/norms/norm.hpp"

namespace wdro {

// Where two classes' blocks of unknowns start. Without classes there is one block: {0, -1}.
struct BlockPair {
  Index plus, minus;
};

// Every pair of classes, or the one block.
std::vector<BlockPair> block_pairs(Index width, Index classes);

// The vector z = B x + b whose dual norm is penalised. For a pair of blocks,
//   z_k = multiplier_k (x[plus + unknown_k] - x[minus + unknown_k]),
// followed by the constant entry `fixed` unless that is zero. No unknown appears twice.
struct Penalised {
  std::shared_ptr<const Norm> norm;
  Indices unknown;
  Vector multiplier;
  double fixed = 0;
  // Whether the certificate must cancel these unknowns' gradient exactly, with no allowance.
  bool is_strict = false;

  Index size() const { return length(unknown) + (fixed != 0); }
  // A typical multiplier: the size of the penalised vector for unknowns of size one.
  double unit() const;

  // B x, plus b if asked.
  Vector extract(BlockPair pair, const Vector& x, bool add_fixed) const;
  // out += scale B' v
  void scatter(BlockPair pair, const Vector& v, double scale, Vector& out) const;
  // out += scale B' J B for one block, and a J that is not dense.
  void add_curvature(const Jacobian& jacobian, double scale, Jacobian& out) const;
};

}  // namespace wdro

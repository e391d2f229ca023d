#pragma once

#include "wdro/terms/penalty.hpp"

namespace wdro {

// Inverts A' D A + M, where M is the penalty's Hessian, through a system with one equation per
// curved row. With S = D^1/2 A, Woodbury's identity is
//   (S'S + M)^-1 = M^-1 - M^-1 S' (I + S M^-1 S')^-1 S M^-1.
// On most unknowns M is one multiple of a fixed diagonal, the shape, so A M^-1 A' is a stored
// matrix plus a correction from the few columns that differ.
class WideSystem {
 public:
  static Vector shape_of(const Sample& sample, const Penalised& penalised, Index unknowns);
  WideSystem(const Sample& sample, Vector shape);
  // With no shape and nothing stored, for few curved rows.
  explicit WideSystem(const Sample& sample)
      : sample_(sample), shape_(Vector::Zero(sample.width())) {}

  bool has_shape(const Vector& shape) const {
    return shape.size() == shape_.size() && shape == shape_;
  }
  // Damping in proportion to these keeps M a multiple of the shape.
  Vector damping_weights() const { return (shape_.array() > 0).select(shape_, 1); }

  // `outline` includes the damping. The rows' matrix has its diagonal raised by the share `ridge`.
  // False if rounding made it indefinite.
  bool factorise(const Outline& outline, double ridge = 0);
  Vector solve(const Vector& right_side) const;
  // Solves M x + A' D (A x + drift) = right_side. `by_row` holds the drift, and gets D (A x +
  // drift) with more digits than that product would have.
  Vector solve(const Vector& right_side, Vector& by_row) const;

 private:
  Vector apply_inverse(const Vector& v) const;
  // lower += sum_j weight_j a_j a_j' over the chosen columns, plus (A w)(A w)' for each w in
  // `added`, whose supports are the first of those columns, in order.
  void add_columns(const Indices& chosen, const Vector& weight,
                   const std::vector<const SparseVector*>& added, Matrix& lower);

  const Sample& sample_;
  Vector shape_;  // zero on unknowns that have no part in the stored matrix
  Matrix stored_, factor_, tile_;
  Indices curved_;  // the rows of the system: D is zero on the others
  Vector root_rows_;
  Vector inverse_diagonal_;          // M^-1 is this diagonal
  std::vector<SparseVector> added_;  // plus w w' for each of these
};

}  // namespace wdro

#pragma once

#include <optional>

#include "wdro/types.hpp"

namespace wdro {

// A symmetric matrix diag(diagonal) - sum_k q_k q_k', where the q_k have disjoint supports; or, if
// `dense` is not empty, that matrix.
struct Jacobian {
  Vector diagonal;
  std::vector<SparseVector> removed;
  Matrix dense;

  void reset(Index size, double value);
  // Removes q q', storing the nonzero entries of q.
  void remove(const Vector& q);
  Vector operator*(const Vector& x) const;
  Matrix to_dense() const;
};

// The sum over groups g of weights_g times the Euclidean length of the entries labelled g.
struct Groups {
  Indices labels;
  Vector weights;

  static Groups of_single_entries(Vector weights);
};

// A transport norm |v|. The penalty is its dual, dual(z) = max over |v| <= 1 of v'z.
class Norm {
 public:
  virtual ~Norm() = default;
  virtual double value(const Vector& x) const = 0;
  virtual double dual(const Vector& x) const = 0;
  // argmin over |v| <= 1 of |v - x|_2 and, if asked, a generalised derivative of that map.
  virtual Vector project(const Vector& x, Jacobian* jacobian = nullptr) const = 0;

  // The dual norm of a vector of this size, if it is a sum over groups.
  virtual std::optional<Groups> groups(Index /*size*/) const { return std::nullopt; }

  // Adjusts the Jacobian at x, given the projection that was predicted for x (see tempering.hpp).
  virtual void temper(const Vector& /*x*/, const Vector& /*predicted*/, Jacobian&) const {}

  // argmin_z step * dual(z) + |z - x|^2 / 2, by Moreau's identity. Entries that the projection
  // leaves in place come out as exact zeros.
  Vector dual_prox(const Vector& x, double step) const;
};

}  // namespace wdro

#pragma once

#include "wdro/types.hpp"

namespace wdro {

// A symmetric matrix diag(diagonal) - sum_k q_k q_k', where the q_k have disjoint supports; or, if
// `dense` is not empty, that matrix.
struct Jacobian {
  struct RankOne {
    Indices support;
    Vector values;
  };
  Vector diagonal;
  std::vector<RankOne> removed;
  Matrix dense;

  void reset(Index size, double value);
  // Removes q q', storing the nonzero entries of q.
  void remove(const Vector& q);
  Vector operator*(const Vector& x) const;
  Matrix to_dense() const;
};

// A transport norm |v|. The penalty is its dual, dual(z) = max over |v| <= 1 of v'z.
class Norm {
 public:
  virtual ~Norm() = default;
  virtual double value(const Vector& x) const = 0;
  virtual double dual(const Vector& x) const = 0;
  // argmin over |v| <= 1 of |v - x|_2 and, if asked, a generalised derivative of that map.
  virtual Vector project(const Vector& x, Jacobian* jacobian = nullptr) const = 0;

  // Whether the ball is a product over groups of entries, so that the penalty is a sum over them.
  virtual bool is_separable() const { return false; }

  // Adjusts the Jacobian at x, given the projection that was predicted for x (see tempering.hpp).
  virtual void temper(const Vector& /*x*/, const Vector& /*predicted*/, Jacobian&) const {}

  // argmin_z step * dual(z) + |z - x|^2 / 2, by Moreau's identity. Entries that the projection
  // leaves in place come out as exact zeros.
  Vector dual_prox(const Vector& x, double step) const;
};

}  // namespace wdro

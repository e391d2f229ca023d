#pragma once

#include <memory>

#include "wdro/norms/norm.hpp"

namespace wdro {

// For 1 <= p <= infinity.
std::shared_ptr<Norm> lp_norm(double p);

// max_g |x_g| / weights[g], where entry j belongs to group labels[j] and the weights are positive.
std::shared_ptr<Norm> group_norm(const Indices& labels, const Vector& weights);

// The same for groups that overlap. Its projection is iterative, and its Jacobian is dense.
std::shared_ptr<Norm> overlapping_norm(std::vector<Indices> members, Vector weights, Index size);

// sqrt(x' M x) for M = axes diag(eigenvalues) axes'.
std::shared_ptr<Norm> ellipsoid_norm(const Matrix& axes, const Vector& eigenvalues);

}  // namespace wdro

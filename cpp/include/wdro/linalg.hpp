// The cubic-cost dense kernels. Symmetric matrices keep their lower triangle only.
#pragma once

#include "wdro/workers.hpp"

namespace wdro {

// lower += sign * factor * factor'
void add_outer(Eigen::Ref<Matrix> lower, const Eigen::Ref<const Matrix>& factor, double sign);
void add_outer(Eigen::Ref<Matrix> lower, const Eigen::Ref<const Matrix>& factor, double sign,
               Workers& workers);

// Overwrites `lower` with its Cholesky factor; false if it is not positive definite.
bool cholesky(Matrix& lower, Workers& workers);
Vector cholesky_solve(const Matrix& factor, Vector right_side);

}  // namespace wdro

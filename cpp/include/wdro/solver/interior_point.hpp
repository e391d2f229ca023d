#pragma once

#include "wdro/solver/lagrangian.hpp"

namespace wdro {

// A loss of two linear pieces, a penalty that sums over many groups, and a sparse X. The solution
// is then near a vertex with many nonzeros, and the rounds of the augmented Lagrangian need
// hundreds of factorisations to find which.
bool suits_interior_point(const Sample& sample, const Loss& loss, const Penalised& penalised);

// Mehrotra's predictor-corrector method, which needs about twenty. Its answer has exact zeros, and
// the usual certificate.
//
// `whole` lends its terms and scales, and need not be started. False if the tolerance was not met;
// `start` then holds the best point.
bool solve_by_interior_point(const Lagrangian& whole, const Loss& loss, double tolerance,
                             Start& start, Bounds& bounds);

}  // namespace wdro

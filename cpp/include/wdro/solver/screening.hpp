#pragma once

#include "wdro/solver/bands.hpp"

namespace wdro {

// The sharpness for Newton steps on all `rows`, given the share of rows that are curved at
// `current`. It leaves enough curved to estimate the Hessian, and no more, since smoothing biases
// the estimate.
Sharpness screening_sharpness(double curved_share, Sharpness current, Index rows, Index width);

// Finishes a solve on the few rows near a kink of the loss, after Portnoy and Koenker.
//
// Rows on the same linear piece are merged into their mean. By Jensen's inequality the merged
// problem lies below the true one, whatever the merging, so it is bounded and its lower bounds hold
// for the whole sample. The two agree as long as no merged row leaves its piece.
//
// `whole` runs on all rows and has been started. False if too many rows are near a kink; `whole` is
// then ready to go on by itself.
bool solve_by_screening(Lagrangian& whole, Bands& bands, const Loss& loss, double tolerance,
                        Bounds& bounds);

}  // namespace wdro

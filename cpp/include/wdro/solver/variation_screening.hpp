#pragma once

#include "wdro/solver/bands.hpp"
#include "wdro/solver/program.hpp"

namespace wdro {

// Solves for a total variation ball and a loss with kinks, on few rows at a time.
//
// The adversary takes all the weight of the rows whose loss is below a level, and gives it to the
// largest loss. So a row matters by itself only near a kink, the level or the top, and the others
// are merged as in screening.hpp. Weights for the merged rows, spread in proportion over their
// members, are as far from the data's. So again the merged problem lies below the true one.
//
// No Newton step reads all rows. A band that is too large is thinned, which proves nothing, but
// gives a better estimate and so a narrower band.
//
// `whole` lends its terms and scales, and need not be started. False if too many rows stay in the
// band; `start` is then a good one for it.
bool solve_by_variation_screening(const Lagrangian& whole, const Program& program,
                                  const PieceFinder& finder, double tolerance, Start& start,
                                  Bounds& bounds);

}  // namespace wdro

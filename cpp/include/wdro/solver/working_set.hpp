#pragma once

#include "wdro/solver/lagrangian.hpp"

namespace wdro {

// Whether most columns can be expected to stay at zero, and to cost most of the time.
bool suits_working_set(const Sample& sample, const Penalised& penalised);

// Runs the rounds of `method` on the features that are active or nearly so, choosing them anew from
// the gradient over all features after each round. The certificate uses that whole gradient too.
// `sample` is the one that the method's risk reads, and is whole again on return.
bool solve_on_working_sets(Sample& sample, Lagrangian& method, double tolerance, Bounds& bounds);

}  // namespace wdro

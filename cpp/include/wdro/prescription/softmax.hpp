#pragma once

#include "wdro/workers.hpp"

namespace wdro {

// Each row becomes exp(-xi cost) over its sum. A cost of infinity gets the probability zero; each
// row needs one that is finite. xi may be infinite.
RowMatrix softmax_prescription(const Eigen::Ref<const RowMatrix>& cost, double xi,
                               Workers& workers);

}  // namespace wdro

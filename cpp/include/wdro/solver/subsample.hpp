#pragma once

#include "wdro/data/sample.hpp"

namespace wdro {

// The number of rows from which a first estimate is made, or 0 if the sample is too small to gain.
Index subsample_size(const Sample& sample);

struct Draw {
  Indices rows;   // increasing
  Vector weight;  // sums to one
};

// About `size` rows, weighted to stand for all. Long rows are preferred, so that rare categories
// are present. The choice is pseudo-random but fixed.
Draw draw_rows(const Vector& weight, const Vector& row_lengths, Index size);

}  // namespace wdro

#pragma once

#include "wdro/types.hpp"

namespace wdro {

// One allocation for many vectors with an entry per row. On Linux it asks for huge pages: touching
// small ones for the first time costs as much as several passes over X.
class Slab {
 public:
  Slab(Index rows, Index columns);
  Slab(const Slab&) = delete;
  Slab& operator=(const Slab&) = delete;

  // The next unused columns, uninitialised.
  Eigen::Map<Matrix> take(Index columns);
  Eigen::Map<Vector> take_vector() { return {take(1).data(), rows_}; }

 private:
  Index rows_;
  Vector storage_;
  double* next_;
};

}  // namespace wdro

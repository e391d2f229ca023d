#pragma once

#include <optional>

#include "wdro/workers.hpp"

namespace wdro {

// The points x whose slacks C x + d are zero in the first `equations` rows, and at least zero in
// the others. Row i of C has the entries from starts[i] up to starts[i + 1]: at least one, none
// zero, in ascending columns. A row with one entry is a limit; the others are coupled.
struct Polyhedron {
  Indices starts{0}, columns;
  Vector values, constant;
  Index equations = 0;

  Index rows() const { return constant.size(); }
  bool is_limit(Index row) const { return starts[row + 1] - starts[row] == 1; }

  // Row `row` of C times x, and the sum of the sizes of that slack's terms.
  double times(Index row, const Vector& x) const;
  double terms(Index row, const Vector& x) const;
  // out += scale * row `row` of C
  void add_row(Index row, double scale, Vector& out) const;

  Vector times(const Vector& x) const;
  // C'y, for `size` unknowns.
  Vector transposed(const Vector& y, Index size) const;
  // The nearest multipliers of the right signs.
  Vector admissible(Vector y) const;

  // A point near x that meets every row, to within rounding of that row's own terms, and every
  // limit exactly. The rows in `tight` become equations, and the unknowns in `held` move only to
  // meet their limits. Empty if none was found.
  std::optional<Vector> point_near(const Vector& x, const Indices& tight, const Indices& held,
                                   Workers& workers) const;
};

}  // namespace wdro

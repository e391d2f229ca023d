#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>

#include "wdro/workers.hpp"

namespace wdro {

// Weighted column statistics. Merging is exact for a constant column: its scatter stays zero.
struct Moments {
  double weight = 0;
  Vector mean;
  Vector scatter;                    // weighted sum of squares about the mean
  Vector lowest = {}, highest = {};  // over the rows of any weight, unless they are distant

  Moments& operator+=(const Moments& other);
};

// Every way in which the solver touches X. Each method sees the rows less a fixed centre, which is
// subtracted entry by entry, so X is never copied and a large offset costs no digits. A range of
// rows starts at `first` and is as long as the vector that goes with it.
class Rows {
 public:
  virtual ~Rows() = default;
  virtual Index rows() const = 0;
  virtual Index cols() const = 0;
  virtual double entries_per_row() const = 0;
  virtual std::shared_ptr<const Rows> centered(const Vector& center) const = 0;

  // out_i = x_i' coef
  virtual void multiply(Index first, const Vector& coef, Span out) const = 0;
  // out_i = sum_j factor_j x_ij^2
  virtual void multiply_squares(Index first, const Vector& factor, Span out) const = 0;
  // sum += sum_i weight_i x_i. Rows of weight zero need not be read.
  virtual void accumulate(Index first, ConstSpan weight, Span sum) const = 0;
  // The same two for each column of `coef` or of `weight`.
  virtual void multiply_many(Index first, const Matrix& coef, Eigen::Ref<Matrix> out) const;
  virtual void accumulate_many(Index first, const Matrix& weight, Eigen::Ref<Matrix> sum) const;
  // A NaN or an infinity in any row, whatever its weight, makes that column's scatter non-finite.
  virtual Moments moments(Index first, ConstSpan weight) const = 0;
  // The lower triangle of sum_i weight_i (x_i, 1)(x_i, 1)'. Rows of weight zero are not read.
  virtual Matrix gram(ConstSpan weight, Workers& workers) const = 0;

  // lower += weight_j c_j c_j' for each column with few entries, whose weight then becomes zero.
  // c_j is the column on these rows, times their `sign`. Likewise c c' for each of the
  // `combinations` c of columns, whose support then becomes empty.
  virtual void add_thin_columns(const Indices& /*rows*/, const Vector& /*sign*/, Vector& /*weight*/,
                                std::vector<SparseVector>& /*combinations*/,
                                Matrix& /*lower*/) const {}

  // The chosen columns, side by side.
  virtual void copy_columns(const Indices& chosen, Eigen::Ref<Matrix> out,
                            Workers& workers) const = 0;
  // A copy of the chosen columns, which are increasing.
  virtual std::shared_ptr<const Rows> gather_columns(const Indices& chosen,
                                                     Workers& workers) const = 0;
  // A copy of the chosen rows, followed by `extra` rows that are already centred.
  virtual std::shared_ptr<const Rows> gather(const Indices& chosen, const RowMatrix& extra,
                                             Workers& workers) const = 0;

  // Distant rows are read only all at once.
  virtual bool is_distant() const { return false; }
  // With many vectors, each chunk's own sums must stay small beside its rows.
  Chunks chunks(Index vectors = 1) const {
    const Index most = vectors == 1 ? 64 : std::clamp<Index>(rows() / cols() / 4, 2, 32);
    return {rows(), (entries_per_row() + 4) * double(vectors), is_distant() ? 1 : most};
  }

  // The methods above, over all rows.
  Moments all_moments(ConstSpan weight, Workers& workers) const;
  Vector all_products(const Vector& coef, Workers& workers) const;
  Vector all_squares(const Vector& factor, Workers& workers) const;
  Vector weighted_sum(ConstSpan weight, Workers& workers) const;
  // sum_i weight_i x_i x_i', with both triangles.
  Matrix scatter_matrix(ConstSpan weight, Workers& workers) const;
};

// Views of memory that the caller, or `owner`, keeps alive. `stride` steps between rows if
// `row_major`, and otherwise between columns.
template <class Scalar>
std::shared_ptr<const Rows> dense_rows(const Scalar* data, Index rows, Index cols, Index stride,
                                       bool row_major, std::shared_ptr<const void> owner = nullptr);

// Compressed rows, each with sorted and distinct column numbers.
template <class Offset>
std::shared_ptr<const Rows> sparse_rows(const double* values, const Offset* columns,
                                        const Offset* starts, Index rows, Index cols);

// Whether sparse_rows would stay within arrays of this many entries, and within the columns.
template <class Offset>
bool are_valid_indices(const Offset* columns, const Offset* starts, Index rows, Index cols,
                       Index entries);

}  // namespace wdro

#pragma once

#include "wdro/data/rows.hpp"

namespace wdro {

// How unknowns map to columns of X. Unknown j multiplies column source[j] times scale[j]; a column
// may serve several unknowns (overlapping groups). The intercept, if any, comes last.
struct Columns {
  Indices source;
  Vector scale;
  bool intercept = true;

  Index features() const { return length(source); }
  Index width() const { return features() + intercept; }
};

// These mark a row that is copied as it is, and one that is dropped. Any other label names a
// cluster, and is odd if the cluster's rows are negated.
inline constexpr std::int8_t kKeepRow = -1, kIgnoreRow = -2;
using RowLabels = std::vector<std::int8_t>;
Indices kept_rows(const RowLabels& labels);

// Column k: the weighted sums of x and of the offset over the rows labelled k, then their weight.
struct ClusterSums {
  RowLabels labels;
  Matrix sums;
};

// Weighted observations. The loss of row i is a function of offset_i + (A theta)_i, where A holds
// the centred and scaled columns, with row i multiplied by sign_i. Each method is one pass.
class Sample {
 public:
  // An empty `sign` stands for all ones. Only a LinkedLoss needs `responses`.
  Sample(std::shared_ptr<const Rows> rows, Columns columns, Vector offset, Vector sign,
         Vector weight, Workers& workers, Vector responses = {});

  Index size() const { return rows_->rows(); }
  Index features() const { return columns_.features(); }
  Index width() const { return columns_.width(); }
  double entries_per_row() const { return rows_->entries_per_row(); }
  const Vector& offset() const { return offset_; }
  const Vector& weight() const { return weight_; }
  // From row `first` on, or null if there are none.
  const double* responses(Index first) const {
    return responses_.size() > 0 ? responses_.data() + first : nullptr;
  }
  bool has_signs() const { return sign_.size() > 0; }
  bool is_negated(Index i) const { return sign_[i] < 0; }
  Workers& workers() const { return *workers_; }

  // A theta, plus the offset if asked.
  void multiply(ConstSpan theta, Span out, bool add_offset = false) const;
  // A' v
  Vector multiply_transposed(ConstSpan v) const;
  // The same, for a v of which `fill` writes a stretch at a time, from row `first` on.
  Vector sum_rows(const std::function<void(Index first, Span v)>& fill) const;
  // A theta and A' v for many vectors in one pass.
  void multiply_many(const Eigen::Ref<const Matrix>& theta, Eigen::Ref<Matrix> out) const;
  Matrix sum_rows(Index vectors, const std::function<void(Index first, Matrix& v)>& fill) const;
  // lower += weight_j a_j a_j' on these rows of A, for each column that is sparse enough to gain
  // by it. Their weights become zero. Likewise (A c)(A c)' for the `combinations` c of features.
  // Returns those that are left.
  std::vector<const SparseVector*> add_thin_columns(const Indices& rows, Vector& weight,
                                                    const std::vector<SparseVector>& combinations,
                                                    Matrix& lower) const;
  // The lower triangle of A' diag(d) A, and its diagonal alone.
  Matrix gram(ConstSpan d) const;
  Vector gram_diagonal(ConstSpan d) const;
  // sum_j factor_j A_ij^2 over the features.
  Vector row_squares(ConstSpan factor) const;
  // The Euclidean length of each row of A, counting an intercept.
  Vector row_lengths() const;
  void copy_columns(const Indices& unknowns, Eigen::Ref<Matrix> out) const;

  Sample subsample(const Indices& chosen, Vector weight) const;
  Sample with_weight(Vector weight) const {
    return {rows_, columns_, offset_, sign_, std::move(weight), *workers_, responses_};
  }
  // The kept rows, then one row for each cluster with its mean and its total weight.
  // `known` holds the sums for earlier labels, if any, so that only relabelled rows are read.
  Sample aggregate(const RowLabels& labels, ClusterSums& known) const;
  // The same sample with only the chosen features: the others' columns are zero, and cost nothing.
  Sample with_only(const Indices& features) const;
  bool is_zeroed(Index unknown) const {
    return unknown < columns_.features() && columns_.scale[unknown] == 0;
  }

 private:
  Vector to_columns(ConstSpan by_feature, const Vector& factor) const;
  Vector to_unknowns(const Vector& by_column, double intercept, const Vector& factor) const;

  std::shared_ptr<const Rows> rows_;
  Columns columns_;
  Vector offset_, sign_, weight_, responses_;
  Workers* workers_;
};

}  // namespace wdro

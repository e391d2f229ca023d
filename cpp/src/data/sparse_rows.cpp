#include <numeric>
#include <utility>

#include "wdro/data/rows.hpp"

namespace wdro {
namespace {

template <class Offset>
struct Compressed {
  const double* values;
  const Offset* columns;
  const Offset* starts;
  Index rows, cols;
};

struct OwnedCompressed {
  std::vector<double> values;
  std::vector<std::int64_t> columns, starts{0};

  void append(Index column, double value) {
    columns.push_back(column);
    values.push_back(value);
  }
  void end_row() { starts.push_back(length(values)); }
};

// Centring would fill the matrix, so the centre is split in two. A column stored in every row has
// it subtracted from each entry (`direct`). Any other column holds a zero, so its mean is within
// sqrt(n) deviations of zero and can be subtracted from the finished sums (`deferred`).
template <class Offset>
class SparseRows final : public Rows {
 public:
  SparseRows(Compressed<Offset> matrix, Vector direct, Vector deferred,
             std::shared_ptr<const void> owner = nullptr)
      : matrix_(matrix),
        direct_(std::move(direct)),
        deferred_(std::move(deferred)),
        owner_(std::move(owner)) {}

  Index rows() const override { return matrix_.rows; }
  Index cols() const override { return matrix_.cols; }
  double entries_per_row() const override { return 4.0 * matrix_.starts[rows()] / rows(); }

  std::shared_ptr<const Rows> centered(const Vector& center) const override {
    Indices stored(cols(), 0);
    for (Offset k = 0; k < matrix_.starts[rows()]; ++k) ++stored[matrix_.columns[k]];
    Vector direct = direct_, deferred = deferred_;
    for (Index j = 0; j < cols(); ++j) (stored[j] == rows() ? direct : deferred)[j] += center[j];
    return std::make_shared<SparseRows>(matrix_, direct, deferred, owner_);
  }

  void multiply(Index first, const Vector& coef, Span out) const override {
    const double shift = -deferred_.dot(coef);
    for (Index i = 0; i < out.size(); ++i) {
      double sum = shift;
      for_row(first + i, [&](Index j, double x) { sum += x * coef[j]; });
      out[i] = sum;
    }
  }

  void multiply_squares(Index first, const Vector& factor, Span out) const override {
    const double shift = deferred_.cwiseAbs2().dot(factor);
    for (Index i = 0; i < out.size(); ++i) {
      double sum = shift;
      for_row(first + i, [&](Index j, double x) { sum += x * (x - 2 * deferred_[j]) * factor[j]; });
      out[i] = std::max(sum, 0.0);
    }
  }

  void accumulate(Index first, ConstSpan weight, Span sum) const override {
    double total = 0;  // in order: a vectorised sum rounds differently with the array's address
    for (Index i = 0; i < weight.size(); ++i) {
      const double w = weight[i];
      total += w;
      if (w != 0) for_row(first + i, [&](Index j, double x) { sum[j] += w * x; });
    }
    sum -= total * deferred_;
  }

  // Four vectors at a time share each entry and its index.
  void multiply_many(Index first, const Matrix& coef, Eigen::Ref<Matrix> out) const override {
    for (Index k = 0; k < coef.cols(); k += 4) {
      const Index n = std::min<Index>(4, coef.cols() - k);
      Eigen::Matrix4Xd lanes = Eigen::Matrix4Xd::Zero(4, cols());
      lanes.topRows(n) = coef.middleCols(k, n).transpose();
      const Eigen::Vector4d shift = -lanes * deferred_;
      for (Index i = 0; i < out.rows(); ++i) {
        Eigen::Vector4d sum = shift;
        for_row(first + i, [&](Index j, double x) { sum += x * lanes.col(j); });
        for (Index lane = 0; lane < n; ++lane) out(i, k + lane) = sum[lane];
      }
    }
  }

  void accumulate_many(Index first, const Matrix& weight, Eigen::Ref<Matrix> sum) const override {
    for (Index k = 0; k < weight.cols(); k += 4) {
      const Index n = std::min<Index>(4, weight.cols() - k);
      Eigen::Matrix4Xd lanes = Eigen::Matrix4Xd::Zero(4, cols());
      Eigen::Vector4d total = Eigen::Vector4d::Zero();
      for (Index i = 0; i < weight.rows(); ++i) {
        const auto at = [&](Index lane) { return lane < n ? weight(i, k + lane) : 0.0; };
        const Eigen::Vector4d w(at(0), at(1), at(2), at(3));
        total += w;
        for_row(first + i, [&](Index j, double x) { lanes.col(j) += x * w; });
      }
      for (Index lane = 0; lane < n; ++lane) {
        sum.col(k + lane) += lanes.row(lane).transpose() - total[lane] * deferred_;
      }
    }
  }

  Moments moments(Index first, ConstSpan weight) const override {
    // Sums are taken about the heaviest row; the entries that are not stored are added at the end.
    Index heaviest = 0;
    weight.maxCoeff(&heaviest);
    Vector origin = Vector::Zero(cols()), sum = origin, squares = origin, stored = origin;
    for_row(first + heaviest, [&](Index j, double x) { origin[j] = x; });
    Vector lowest = origin, highest = origin;
    Indices entries(cols(), 0);
    Index used = 0;
    double total = 0;
    for (Index i = 0; i < weight.size(); ++i) {
      const double w = weight[i];
      total += w;
      used += w != 0;
      for_row(first + i, [&](Index j, double x) {
        if (w != 0) {
          ++entries[j];
          lowest[j] = std::min(lowest[j], x);
          highest[j] = std::max(highest[j], x);
        }
        stored[j] += w;
        sum[j] += w * (x - origin[j]);
        squares[j] += w * (x - origin[j]) * (x - origin[j]);
      });
    }
    const Vector missing = (total - stored.array()) * origin.array();
    const Vector offset = (sum - missing) / (total > 0 ? total : 1);
    squares += missing.cwiseProduct(origin) - total * offset.cwiseAbs2();
    for (Index j = 0; j < cols(); ++j) {
      if (entries[j] == used) continue;
      lowest[j] = std::min(lowest[j], 0.0);
      highest[j] = std::max(highest[j], 0.0);
    }
    return {total, origin - deferred_ + offset, squares.cwiseAbs(), lowest - deferred_,
            highest - deferred_};
  }

  Matrix gram(ConstSpan weight, Workers& workers) const override {
    const Index last = cols();
    const double cost = entries_per_row() * entries_per_row() / 8;
    const Index most = std::clamp<Index>(rows() * 16 / (last * last), 1, 16);
    Matrix lower = workers.sum(Chunks(rows(), cost, most), [&](Index first, Index n) {
      Matrix part = Matrix::Zero(last + 1, last + 1);
      for (Index i = first; i < first + n; ++i) {
        if (weight[i] == 0) continue;
        const Offset end = matrix_.starts[i + 1];
        for (Offset a = matrix_.starts[i]; a < end; ++a) {
          double* column = &part(0, matrix_.columns[a]);
          const double scaled = weight[i] * entry(a);
          for (Offset b = a; b < end; ++b) column[matrix_.columns[b]] += scaled * entry(b);
          column[last] += scaled;
        }
        part(last, last) += weight[i];
      }
      return part;
    });
    const Vector sum = lower.row(last).head(last);
    const Vector centered_sum = sum - lower(last, last) * deferred_;
    for (Index j = 0; j < last; ++j) {
      const Index n = last - j;
      lower.col(j).segment(j, n) -=
          deferred_[j] * sum.tail(n) + centered_sum[j] * deferred_.tail(n);
    }
    lower.row(last).head(last) = centered_sum;
    return lower;
  }

  // With the stored entries s_j, the column is s_j - deferred_j sign.
  void add_thin_columns(const Indices& chosen, const Vector& sign, Vector& weight,
                        std::vector<SparseVector>& combinations, Matrix& lower) const override {
    // With more entries, a blocked product is faster, although it copies the whole column.
    const Index most = std::max<Index>(length(chosen) / 8, 64);
    using Entry = std::pair<Index, double>;
    Indices starts(cols() + 2, 0);
    for (const Index i : chosen) for_row(i, [&](Index j, double) { ++starts[j + 2]; });
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    std::vector<Entry> entries(starts.back()), mixed;
    for (Index k = 0; k < length(chosen); ++k) {
      for_row(chosen[k], [&](Index j, double x) { entries[starts[j + 1]++] = {k, sign[k] * x}; });
    }

    Vector shift = Vector::Zero(sign.size());
    double squares = 0;
    // The entries are sorted by row, and a row may have several.
    const auto add = [&](const Entry* begin, const Entry* end, double w, double deferred) {
      squares += w * deferred * deferred;
      for (const Entry *a = begin, *same_row = begin; a != end; ++a) {
        if (a->first != same_row->first) same_row = a;
        const double scaled = w * a->second;
        shift[a->first] += scaled * deferred;
        for (const Entry* b = same_row; b != end; ++b)
          lower(b->first, a->first) += scaled * b->second;
      }
    };
    for (Index j = 0; j < cols(); ++j) {
      if (weight[j] == 0 || starts[j + 1] - starts[j] > most) continue;
      add(entries.data() + starts[j], entries.data() + starts[j + 1], std::exchange(weight[j], 0),
          deferred_[j]);
    }
    for (auto& [support, values] : combinations) {
      Index count = 0;
      for (const Index j : support) count += starts[j + 1] - starts[j];
      if (count > most) continue;
      double deferred = 0;
      mixed.clear();
      for (Index k = 0; k < length(support); ++k) {
        deferred += values[k] * deferred_[support[k]];
        for (Index e = starts[support[k]]; e < starts[support[k] + 1]; ++e) {
          mixed.emplace_back(entries[e].first, values[k] * entries[e].second);
        }
      }
      std::sort(mixed.begin(), mixed.end());
      add(mixed.data(), mixed.data() + mixed.size(), 1, deferred);
      support.clear();
    }
    shift -= squares / 2 * sign;
    for (Index k = 0, n = sign.size(); n > 0; ++k, --n) {
      lower.col(k).tail(n) -= shift[k] * sign.tail(n) + sign[k] * shift.tail(n);
    }
  }

  void copy_columns(const Indices& chosen, Eigen::Ref<Matrix> out,
                    Workers& workers) const override {
    Indices place(cols(), -1);
    for (Index k = 0; k < length(chosen); ++k) {
      place[chosen[k]] = k;
      out.col(k).setConstant(-deferred_[chosen[k]]);
    }
    workers.each(chunks(), [&](Index first, Index n) {
      for (Index i = first; i < first + n; ++i) {
        for_row(i, [&](Index j, double x) {
          if (place[j] >= 0) out(i, place[j]) += x;
        });
      }
    });
    for (Index k = 0; k < length(chosen); ++k) {
      if (place[chosen[k]] != k) out.col(k) = out.col(place[chosen[k]]);
    }
  }

  std::shared_ptr<const Rows> gather_columns(const Indices& chosen, Workers&) const override {
    Indices place(cols(), -1);
    for (Index k = 0; k < length(chosen); ++k) place[chosen[k]] = k;
    const auto copy = std::make_shared<OwnedCompressed>();
    for (Index i = 0; i < rows(); ++i) {
      for_row(i, [&](Index j, double x) {
        if (place[j] >= 0) copy->append(place[j], x);
      });
      copy->end_row();
    }
    return from_copy(copy, deferred_(chosen));
  }

  std::shared_ptr<const Rows> gather(const Indices& chosen, const RowMatrix& extra,
                                     Workers&) const override {
    const auto copy = std::make_shared<OwnedCompressed>();
    for (const Index i : chosen) {
      for_row(i, [&](Index j, double x) { copy->append(j, x); });
      copy->end_row();
    }
    for (Index i = 0; i < extra.rows(); ++i) {
      for (Index j = 0; j < cols(); ++j) copy->append(j, extra(i, j) + deferred_[j]);
      copy->end_row();
    }
    return from_copy(copy, deferred_);
  }

 private:
  static std::shared_ptr<const Rows> from_copy(const std::shared_ptr<OwnedCompressed>& copy,
                                               const Vector& deferred) {
    const Compressed<std::int64_t> view{copy->values.data(), copy->columns.data(),
                                        copy->starts.data(), length(copy->starts) - 1,
                                        deferred.size()};
    return std::make_shared<SparseRows<std::int64_t>>(view, Vector::Zero(deferred.size()), deferred,
                                                      copy);
  }

  double entry(Offset k) const { return matrix_.values[k] - direct_[matrix_.columns[k]]; }

  template <class Visit>
  void for_row(Index i, Visit visit) const {
    for (Offset k = matrix_.starts[i]; k < matrix_.starts[i + 1]; ++k) {
      visit(matrix_.columns[k], entry(k));
    }
  }

  Compressed<Offset> matrix_;
  Vector direct_, deferred_;
  std::shared_ptr<const void> owner_;
};

}  // namespace

template <class Offset>
std::shared_ptr<const Rows> sparse_rows(const double* values, const Offset* columns,
                                        const Offset* starts, Index rows, Index cols) {
  return std::make_shared<SparseRows<Offset>>(
      Compressed<Offset>{values, columns, starts, rows, cols}, Vector::Zero(cols),
      Vector::Zero(cols));
}

template std::shared_ptr<const Rows> sparse_rows(const double*, const std::int32_t*,
                                                 const std::int32_t*, Index, Index);
template std::shared_ptr<const Rows> sparse_rows(const double*, const std::int64_t*,
                                                 const std::int64_t*, Index, Index);

}  // namespace wdro

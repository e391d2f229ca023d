#include <numeric>

#include "wdro/data/dense_kernels.hpp"
#include "wdro/data/rows.hpp"
#include "wdro/linalg.hpp"

namespace wdro {
namespace {

template <class Layout>
class DenseRows final : public Rows {
 public:
  DenseRows(Layout layout, Index rows, Vector center, std::shared_ptr<const void> owner = nullptr)
      : layout_(layout), rows_(rows), center_(std::move(center)), owner_(std::move(owner)) {
    layout_.center = center_.data();
  }

  Index rows() const override { return rows_; }
  Index cols() const override { return layout_.cols; }
  double entries_per_row() const override { return static_cast<double>(cols()); }

  std::shared_ptr<const Rows> centered(const Vector& center) const override {
    return std::make_shared<DenseRows>(layout_, rows_, center_ + center, owner_);
  }

  void multiply(Index first, const Vector& coef, Span out) const override {
    layout_.multiply(first, coef.data(), out, dense::Identity());
  }

  void multiply_squares(Index first, const Vector& factor, Span out) const override {
    layout_.multiply(first, factor.data(), out, dense::Square());
  }

  void accumulate(Index first, ConstSpan weight, Span sum) const override {
    layout_.template accumulate<false>(first, weight, sum.data());
  }

  void multiply_many(Index first, const Matrix& coef, Eigen::Ref<Matrix> out) const override {
    if (coef.cols() < kFewestForTiles) return Rows::multiply_many(first, coef, out);
    for_tiles(first, out.rows(), [&](Index done, const auto& tile) {
      out.middleRows(done, tile.cols()).noalias() = tile.transpose() * coef;
    });
  }

  void accumulate_many(Index first, const Matrix& weight, Eigen::Ref<Matrix> sum) const override {
    if (weight.cols() < kFewestForTiles) return Rows::accumulate_many(first, weight, sum);
    for_tiles(first, weight.rows(), [&](Index done, const auto& tile) {
      sum.noalias() += tile * weight.middleRows(done, tile.cols());
    });
  }

  Moments moments(Index first, ConstSpan weight) const override {
    // Sums are taken about the heaviest row, which lies within sqrt(n) deviations of the mean.
    Index heaviest = 0;
    weight.maxCoeff(&heaviest);
    Layout shifted = layout_;
    Vector origin = Vector::Zero(cols()), row(cols());
    shifted.center = origin.data();
    for (Index j = 0; j < cols(); ++j) row[j] = shifted.at(first + heaviest, j);
    shifted.center = row.data();

    Vector sum = Vector::Zero(cols()), squares = sum, lowest = sum, highest = sum;
    shifted.template accumulate<true>(first, weight, sum.data(),
                                      {squares.data(), lowest.data(), highest.data()});
    // In order: a vectorised sum would round differently with the address of the caller's array.
    const double total = std::accumulate(weight.begin(), weight.end(), 0.0);
    const Vector offset = sum / (total > 0 ? total : 1);
    return {total, row - center_ + offset, (squares - total * offset.cwiseAbs2()).cwiseAbs(),
            row - center_ + lowest, row - center_ + highest};
  }

  Matrix gram(ConstSpan weight, Workers& workers) const override {
    const Index size = cols() + 1;
    // With few columns threads split the rows; with many, copies of the result would cost too much.
    const bool split_rows = size <= 384;
    const auto part = [&](Index first, Index n) {
      Matrix lower = Matrix::Zero(size, size);
      for (const double sign : {1.0, -1.0}) {
        Indices rows(n + 1);
        Index count = 0;
        for (Index i = first; i < first + n; ++i) {
          rows[count] = i;
          count += sign * weight[i] > 0;
        }
        rows.resize(count);
        for_scaled_tiles(rows, weight, [&](const auto& tile) {
          split_rows ? add_outer(lower, tile, sign) : add_outer(lower, tile, sign, workers);
        });
      }
      return lower;
    };
    if (!split_rows) return part(0, rows_);
    return workers.sum(Chunks(rows_, size * (1 + size / 32.0) / 8, size < 64 ? 32 : 16), part);
  }

  void copy_columns(const Indices& chosen, Eigen::Ref<Matrix> out,
                    Workers& workers) const override {
    workers.each(Chunks(length(chosen), 4.0 * rows_), [&](Index first, Index n) {
      // Rows are read a few at a time, so that their pages stay in the address cache.
      const Index tile = std::is_same_v<Layout, dense::ByColumn<double>> ? rows_ : 16;
      for (Index top = 0; top < rows_; top += tile) {
        const Index bottom = std::min(top + tile, rows_);
        for (Index k = first; k < first + n; ++k) {
          for (Index i = top; i < bottom; ++i) out(i, k) = layout_.at(i, chosen[k]);
        }
      }
    });
  }

  std::shared_ptr<const Rows> gather_columns(const Indices& chosen,
                                             Workers& workers) const override {
    const auto copy = std::make_shared<Matrix>(rows_, length(chosen));
    copy_columns(chosen, *copy, workers);
    using Copy = dense::ByColumn<double>;
    return std::make_shared<DenseRows<Copy>>(Copy{{copy->data(), rows_, copy->cols(), nullptr}},
                                             rows_, Vector::Zero(copy->cols()), copy);
  }

  std::shared_ptr<const Rows> gather(const Indices& chosen, const RowMatrix& extra,
                                     Workers& workers) const override {
    const auto copy = std::make_shared<RowMatrix>(length(chosen) + extra.rows(), cols());
    workers.each(Chunks(length(chosen), 4.0 * cols()), [&](Index first, Index n) {
      for (Index k = first; k < first + n; k += kTileRows) {
        layout_.copy(
            &chosen[k], std::min(kTileRows, first + n - k), [](Index) { return 1.0; },
            copy->data() + k * cols(), cols());
      }
    });
    copy->bottomRows(extra.rows()) = extra;
    using Copy = dense::ByRow<double>;
    return std::make_shared<DenseRows<Copy>>(Copy{{copy->data(), cols(), cols(), nullptr}},
                                             copy->rows(), Vector::Zero(cols()), copy);
  }

 private:
  static constexpr Index kTileRows = 192;
  static constexpr Index kFewestForTiles = 6;  // vectors, to repay the copy

  // Passes `use` the number of rows done, and the next few rows as columns.
  template <class Use>
  void for_tiles(Index first, Index count, Use use) const {
    Matrix tile(cols(), std::min(kTileRows, count));
    Indices rows(tile.cols());
    for (Index done = 0; done < count; done += kTileRows) {
      const Index n = std::min(kTileRows, count - done);
      std::iota(rows.begin(), rows.end(), first + done);
      layout_.copy(rows.data(), n, [](Index) { return 1.0; }, tile.data(), cols());
      use(done, tile.leftCols(n));
    }
  }

  // Passes `use` a few rows at a time, as the columns sqrt|weight_i| (x_i, 1).
  template <class Use>
  void for_scaled_tiles(const Indices& rows, ConstSpan weight, Use use) const {
    Matrix tile(cols() + 1, std::min(kTileRows, length(rows)));
    for (Index first = 0; first < length(rows); first += kTileRows) {
      const Index n = std::min(kTileRows, length(rows) - first);
      for (Index k = 0; k < n; ++k) tile(cols(), k) = std::sqrt(std::abs(weight[rows[first + k]]));
      layout_.copy(
          &rows[first], n, [&](Index k) { return tile(cols(), k); }, tile.data(), tile.rows());
      use(tile.leftCols(n));
    }
  }

  Layout layout_;
  Index rows_;
  Vector center_;
  std::shared_ptr<const void> owner_;
};

}  // namespace

template <class Scalar>
std::shared_ptr<const Rows> dense_rows(const Scalar* data, Index rows, Index cols, Index stride,
                                       bool row_major, std::shared_ptr<const void> owner) {
  const DenseView<Scalar> view{data, stride, cols, nullptr};
  const auto wrap = [&](auto layout) -> std::shared_ptr<const Rows> {
    return std::make_shared<DenseRows<decltype(layout)>>(layout, rows, Vector::Zero(cols), owner);
  };
  return row_major ? wrap(dense::ByRow<Scalar>{view}) : wrap(dense::ByColumn<Scalar>{view});
}

template std::shared_ptr<const Rows> dense_rows(const double*, Index, Index, Index, bool,
                                                std::shared_ptr<const void>);
template std::shared_ptr<const Rows> dense_rows(const float*, Index, Index, Index, bool,
                                                std::shared_ptr<const void>);

}  // namespace wdro

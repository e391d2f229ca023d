#include "wdro/data/sample.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace wdro {

namespace {

constexpr Index kBlock = 2048;
constexpr Index kClusters = 128;

Indices present_clusters(const RowLabels& labels) {
  std::array<bool, 256> is_present{};
  for (const auto label : labels) is_present[static_cast<std::uint8_t>(label)] = true;
  Indices clusters;
  for (Index label = 0; label < kClusters; ++label) {
    if (is_present[label]) clusters.push_back(label);
  }
  return clusters;
}

}  // namespace

Indices kept_rows(const RowLabels& labels) {
  Indices rows;
  const auto *begin = labels.data(), *end = begin + labels.size();
  for (const auto* at = begin; at < end; ++at) {
    at = static_cast<const std::int8_t*>(std::memchr(at, kKeepRow, end - at));
    if (!at) break;
    rows.push_back(at - begin);
  }
  return rows;
}

Sample::Sample(std::shared_ptr<const Rows> rows, Columns columns, Vector offset, Vector sign,
               Vector weight, Workers& workers, Vector responses)
    : rows_(std::move(rows)),
      columns_(std::move(columns)),
      offset_(std::move(offset)),
      sign_(std::move(sign)),
      weight_(std::move(weight)),
      responses_(std::move(responses)),
      workers_(&workers) {}

Vector Sample::to_columns(ConstSpan by_feature, const Vector& factor) const {
  Vector by_column = Vector::Zero(rows_->cols());
  for (Index j = 0; j < columns_.features(); ++j) {
    by_column[columns_.source[j]] += by_feature[j] * factor[j];
  }
  return by_column;
}

Vector Sample::to_unknowns(const Vector& by_column, double intercept, const Vector& factor) const {
  Vector out = Vector::Constant(width(), intercept);
  for (Index j = 0; j < columns_.features(); ++j)
    out[j] = by_column[columns_.source[j]] * factor[j];
  return out;
}

void Sample::multiply(ConstSpan theta, Span out, bool add_offset) const {
  const Vector coef = to_columns(theta, columns_.scale);
  const double intercept = columns_.intercept ? theta[width() - 1] : 0;
  workers_->each(rows_->chunks(), [&](Index first, Index n) {
    auto part = out.segment(first, n);
    rows_->multiply(first, coef, part);
    part.array() += intercept;
    if (has_signs()) part.array() *= sign_.segment(first, n).array();
    if (add_offset) part += offset_.segment(first, n);
  });
}

Vector Sample::multiply_transposed(ConstSpan v) const {
  return sum_rows([&](Index first, Span part) { part = v.segment(first, part.size()); });
}

Vector Sample::sum_rows(const std::function<void(Index, Span)>& fill) const {
  const Index cols = rows_->cols();
  const Vector sum = workers_->sum(rows_->chunks(), [&](Index first, Index n) {
    const Index block = rows_->is_distant() ? n : std::min(kBlock, n);
    Vector part = Vector::Zero(cols + 1), buffer(block);
    for (Index start = first; start < first + n; start += block) {
      auto v = buffer.head(std::min(block, first + n - start));
      fill(start, v);
      if (has_signs()) v.array() *= sign_.segment(start, v.size()).array();
      rows_->accumulate(start, v, part.head(cols));
      part[cols] += v.sum();
    }
    return part;
  });
  return to_unknowns(sum, sum[cols], columns_.scale);
}

void Sample::multiply_many(const Eigen::Ref<const Matrix>& theta, Eigen::Ref<Matrix> out) const {
  Matrix coef(rows_->cols(), theta.cols());
  for (Index k = 0; k < coef.cols(); ++k) coef.col(k) = to_columns(theta.col(k), columns_.scale);
  workers_->each(rows_->chunks(coef.cols()), [&](Index first, Index n) {
    auto part = out.middleRows(first, n);
    rows_->multiply_many(first, coef, part);
    for (Index k = 0; k < coef.cols(); ++k) {
      if (columns_.intercept) part.col(k).array() += theta(width() - 1, k);
      if (has_signs()) part.col(k).array() *= sign_.segment(first, n).array();
    }
  });
}

Matrix Sample::sum_rows(Index vectors, const std::function<void(Index, Matrix&)>& fill) const {
  const Index cols = rows_->cols();
  const Matrix sums = workers_->sum(rows_->chunks(vectors), [&](Index first, Index n) {
    const Index block = rows_->is_distant() ? n : kBlock / 4;
    Matrix part = Matrix::Zero(cols + 1, vectors), v;
    for (Index start = first; start < first + n; start += block) {
      v.resize(std::min(block, first + n - start), vectors);
      fill(start, v);
      if (has_signs()) v.array().colwise() *= sign_.segment(start, v.rows()).array();
      rows_->accumulate_many(start, v, part.topRows(cols));
      for (Index k = 0; k < vectors; ++k) part(cols, k) += v.col(k).sum();
    }
    return part;
  });
  Matrix out(width(), vectors);
  for (Index k = 0; k < vectors; ++k) {
    out.col(k) = to_unknowns(sums.col(k), sums(cols, k), columns_.scale);
  }
  return out;
}

std::vector<const SparseVector*> Sample::add_thin_columns(
    const Indices& rows, Vector& weight, const std::vector<SparseVector>& combinations,
    Matrix& lower) const {
  Vector by_column = to_columns(weight, columns_.scale.cwiseAbs2());
  const Vector sign = has_signs() ? Vector(sign_(rows)) : Vector::Ones(length(rows));
  std::vector<SparseVector> of_columns = combinations;
  for (auto& [support, values] : of_columns) {
    for (Index k = 0; k < length(support); ++k) {
      values[k] *= columns_.scale[support[k]];
      support[k] = columns_.source[support[k]];
    }
  }
  rows_->add_thin_columns(rows, sign, by_column, of_columns, lower);
  for (Index j = 0; j < features(); ++j) {
    if (by_column[columns_.source[j]] == 0 || is_zeroed(j)) weight[j] = 0;
  }
  std::vector<const SparseVector*> left;
  for (Index k = 0; k < length(combinations); ++k) {
    if (!of_columns[k].support.empty()) left.push_back(&combinations[k]);
  }
  return left;
}

Matrix Sample::gram(ConstSpan d) const {
  const Matrix raw = rows_->gram(d, *workers_);

  Indices source = columns_.source;
  source.push_back(rows_->cols());
  Vector scale(columns_.features() + 1);
  scale << columns_.scale, 1;
  Matrix lower = Matrix::Zero(width(), width());
  for (Index j = 0; j < width(); ++j) {
    for (Index i = j; i < width(); ++i) {
      const auto [low, high] = std::minmax(source[i], source[j]);
      lower(i, j) = raw(high, low) * scale[i] * scale[j];
    }
  }
  return lower;
}

Vector Sample::gram_diagonal(ConstSpan d) const {
  const Moments moments = rows_->all_moments(d, *workers_);
  return to_unknowns(moments.scatter + moments.weight * moments.mean.cwiseAbs2(), moments.weight,
                     columns_.scale.cwiseAbs2());
}

Vector Sample::row_squares(ConstSpan factor) const {
  return rows_->all_squares(to_columns(factor, columns_.scale.cwiseAbs2()), *workers_);
}

Vector Sample::row_lengths() const {
  Vector lengths = row_squares(Vector::Ones(features()));
  workers_->each(Chunks(size(), 4), [&](Index first, Index n) {
    lengths.segment(first, n) = (lengths.segment(first, n).array() + 1).sqrt();
  });
  return lengths;
}

void Sample::copy_columns(const Indices& unknowns, Eigen::Ref<Matrix> out) const {
  Indices source;
  for (const Index j : unknowns) source.push_back(j < columns_.features() ? columns_.source[j] : 0);
  rows_->copy_columns(source, out, *workers_);
  for (Index k = 0; k < length(unknowns); ++k) {
    if (unknowns[k] < columns_.features()) {
      out.col(k) *= columns_.scale[unknowns[k]];
    } else {
      out.col(k).setOnes();
    }
    if (has_signs()) out.col(k).array() *= sign_.array();
  }
}

Sample Sample::subsample(const Indices& chosen, Vector weight) const {
  return {rows_->gather(chosen, RowMatrix(0, rows_->cols()), *workers_),
          columns_,
          offset_(chosen),
          has_signs() ? Vector(sign_(chosen)) : Vector(),
          std::move(weight),
          *workers_,
          responses(0) ? Vector(responses_(chosen)) : Vector()};
}

Sample Sample::with_only(const Indices& features) const {
  Indices used;
  for (const Index j : features) used.push_back(columns_.source[j]);
  std::sort(used.begin(), used.end());
  used.erase(std::unique(used.begin(), used.end()), used.end());
  Columns columns{Indices(columns_.features(), 0), Vector::Zero(columns_.features()),
                  columns_.intercept};
  for (const Index j : features) {
    columns.source[j] =
        std::lower_bound(used.begin(), used.end(), columns_.source[j]) - used.begin();
    columns.scale[j] = columns_.scale[j];
  }
  return {rows_->gather_columns(used, *workers_),
          std::move(columns),
          offset_,
          sign_,
          weight_,
          *workers_,
          responses_};
}

Sample Sample::aggregate(const RowLabels& labels, ClusterSums& known) const {
  const Index cols = rows_->cols();
  if (known.labels.empty())
    known = {RowLabels(size(), kKeepRow), Matrix::Zero(cols + 2, kClusters)};
  const Indices clusters = present_clusters(labels), former = present_clusters(known.labels);
  Indices touched;
  std::set_union(clusters.begin(), clusters.end(), former.begin(), former.end(),
                 std::back_inserter(touched));

  const Matrix changes = workers_->sum(rows_->chunks(), [&](Index first, Index n) {
    Matrix part = Matrix::Zero(cols + 2, length(touched));
    const Index block = rows_->is_distant() ? n : kBlock;
    Vector buffer(block);
    for (Index start = first; start < first + n; start += block) {
      const Index count = std::min(block, first + n - start);
      const std::int8_t *now = &labels[start], *before = &known.labels[start];
      const double* weight = &weight_[start];
      for (Index k = 0; k < length(touched); ++k) {
        const auto cluster = static_cast<std::int8_t>(touched[k]);
        double* __restrict change = buffer.data();
        for (Index i = 0; i < count; ++i)
          change[i] = weight[i] * ((now[i] == cluster) - (before[i] == cluster));
        rows_->accumulate(start, buffer.head(count), part.col(k).head(cols));
        part(cols, k) += buffer.head(count).dot(offset_.segment(start, count));
        part(cols + 1, k) += buffer.head(count).sum();
      }
    }
    return part;
  });
  known.labels = labels;
  for (Index k = 0; k < length(touched); ++k) known.sums.col(touched[k]) += changes.col(k);
  const Index count = length(clusters);
  Matrix sums(cols + 2, count);
  for (Index k = 0; k < count; ++k) sums.col(k) = known.sums.col(clusters[k]);
  const RowMatrix means =
      (sums.array().rowwise() / sums.row(cols + 1).array().max(1e-300)).transpose();

  const Indices kept = kept_rows(labels);
  Vector offset(length(kept) + count), weight(offset.size()), sign;
  offset << offset_(kept), means.col(cols);
  weight << weight_(kept), sums.row(cols + 1).transpose();
  if (has_signs()) {
    sign.resize(offset.size());
    sign.head(length(kept)) = sign_(kept);
    for (Index k = 0; k < count; ++k) sign[length(kept) + k] = clusters[k] % 2 ? -1 : 1;
  }
  return {rows_->gather(kept, means.leftCols(cols), *workers_),
          columns_,
          std::move(offset),
          std::move(sign),
          std::move(weight),
          *workers_};
}

}  // namespace wdro

#include "wdro/solver/wide_system.hpp"

#include <algorithm>
#include <numeric>

#include "wdro/linalg.hpp"
#include "wdro/tuning.hpp"

namespace wdro {

namespace {
constexpr Index kTileColumns = 512;
}

Vector WideSystem::shape_of(const Sample& sample, const Penalised& penalised, Index unknowns) {
  Vector shape = Vector::Zero(unknowns);
  if (penalised.unknown.empty()) shape.head(sample.width()).setOnes();
  const Vector relative = (penalised.multiplier / penalised.unit()).cwiseAbs2();
  for (Index k = 0; k < relative.size(); ++k) {
    if (relative[k] > kTuning.newton_system.least_shape) shape[penalised.unknown[k]] = relative[k];
  }
  return shape;
}

WideSystem::WideSystem(const Sample& sample, Vector shape)
    : sample_(sample), shape_(std::move(shape)) {
  stored_.setZero(sample.size(), sample.size());
  curved_.resize(sample.size());
  std::iota(curved_.begin(), curved_.end(), 0);
  Vector weight = (shape_.array() > 0).select(shape_.cwiseInverse(), 0);
  sample.add_thin_columns(curved_, weight, {}, stored_);
  Indices chosen;
  for (Index j = 0; j < sample.width(); ++j) {
    if (weight[j] != 0) chosen.push_back(j);
    if (length(chosen) < kTileColumns && j + 1 < sample.width()) continue;
    add_columns(chosen, weight, {}, stored_);
    chosen.clear();
  }
}

void WideSystem::add_columns(const Indices& chosen, const Vector& weight,
                             const std::vector<const SparseVector*>& added, Matrix& lower) {
  const Index count = length(chosen), total = count + length(added);
  if (total == 0) return;
  if (tile_.cols() < total) tile_.resize(sample_.size(), total);
  sample_.copy_columns(chosen, tile_.leftCols(count));
  auto tile = tile_.topRows(length(curved_));
  sample_.workers().each(Chunks(count, 2.0 * tile.rows()), [&](Index first, Index n) {
    for (Index k = first; k < first + n; ++k) {
      for (Index i = 0; i < tile.rows(); ++i) tile(i, k) = tile_(curved_[i], k);
    }
  });
  for (Index k = 0, first = 0; k < length(added); first += added[k++]->values.size()) {
    tile.col(count + k).noalias() =
        tile.middleCols(first, added[k]->values.size()) * added[k]->values;
  }
  // The columns that count go to the front, and first those to be subtracted.
  Index negative = 0, used = 0;
  for (Index k = 0; k < total; ++k) {
    const double own = k < count ? weight[chosen[k]] : 1;
    if (own == 0) continue;
    tile.col(used++) = std::sqrt(std::abs(own)) * tile.col(k);
    if (own < 0) tile.col(negative++).swap(tile.col(used - 1));
  }
  add_outer(lower, tile.leftCols(negative), -1, sample_.workers());
  add_outer(lower, tile.middleCols(negative, used - negative), 1, sample_.workers());
}

bool WideSystem::factorise(const Outline& outline, double ridge) {
  const Index width = sample_.width();
  inverse_diagonal_ = outline.unknowns.diagonal.cwiseInverse();
  added_ = outline.unknowns.removed;
  for (auto& [support, values] : added_) {  // Sherman and Morrison
    const Vector scaled = values.cwiseProduct(inverse_diagonal_(support));
    values =
        scaled / std::sqrt(std::max(1 - values.dot(scaled), kTuning.newton_system.least_pivot));
    if (length(support) == 1) inverse_diagonal_[support[0]] += values[0] * values[0];
  }
  const auto is_single = [](const SparseVector& term) { return length(term.support) == 1; };
  added_.erase(std::remove_if(added_.begin(), added_.end(), is_single), added_.end());

  std::vector<double> levels;
  for (Index j = 0; j < width; ++j) {
    if (shape_[j] > 0) levels.push_back(inverse_diagonal_[j] * shape_[j]);
  }
  std::nth_element(levels.begin(), levels.begin() + length(levels) / 2, levels.end());
  const double level = levels.empty() ? 0 : levels[levels.size() / 2];
  curved_.clear();
  for (Index i = 0; i < sample_.size(); ++i) {
    if (outline.rows[i] > 0) curved_.push_back(i);
  }
  if (curved_.empty()) curved_.push_back(0);
  const Index size = length(curved_);
  factor_.resize(size, size);
  for (Index k = 0; k < size; ++k) {
    for (Index i = k; i < size; ++i)
      factor_(i, k) = levels.empty() ? 0 : level * stored_(curved_[i], curved_[k]);
  }

  Vector excess = inverse_diagonal_.head(width);
  for (Index j = 0; j < width; ++j) {
    if (shape_[j] > 0) excess[j] -= level / shape_[j];
    if (std::abs(excess[j]) < kTuning.newton_system.same_level * inverse_diagonal_[j])
      excess[j] = 0;
  }
  Indices chosen;
  std::vector<const SparseVector*> batch;
  const auto flush = [&](Index least) {
    if (length(chosen) < least) return;
    add_columns(chosen, excess, batch, factor_);
    excess(chosen).setZero();
    chosen.clear();
    batch.clear();
  };
  for (const SparseVector* left : sample_.add_thin_columns(curved_, excess, added_, factor_)) {
    const SparseVector& term = *left;
    if (length(term.support) > kTileColumns) {
      Vector w = Vector::Zero(width), column(sample_.size());
      w(term.support) = term.values;
      sample_.multiply(w, column);
      add_outer(factor_, Vector(column(curved_)), 1);
    } else {
      chosen.insert(chosen.end(), term.support.begin(), term.support.end());
      batch.push_back(&term);
      flush(kTileColumns);
    }
  }
  flush(1);
  for (Index j = 0; j < width; ++j) {
    if (excess[j] != 0) chosen.push_back(j);
    flush(kTileColumns);
  }
  flush(1);

  root_rows_ = Vector(outline.rows(curved_)).cwiseSqrt();
  for (Index k = 0; k < size; ++k) {
    factor_.col(k).tail(size - k).array() *= root_rows_[k] * root_rows_.tail(size - k).array();
  }
  factor_.diagonal().array() += 1 + ridge * factor_.diagonal().array();
  return cholesky(factor_, sample_.workers());
}

Vector WideSystem::apply_inverse(const Vector& v) const {
  Vector out = inverse_diagonal_.cwiseProduct(v);
  for (const SparseVector& term : added_) term.add_to(out, term.dot(v));
  return out;
}

Vector WideSystem::solve(const Vector& right_side) const {
  Vector by_row = Vector::Zero(sample_.size());
  return solve(right_side, by_row);
}

Vector WideSystem::solve(const Vector& right_side, Vector& by_row) const {
  const Index width = sample_.width();
  Vector product(sample_.size());
  sample_.multiply(apply_inverse(right_side).head(width), product);
  by_row += product;
  const Vector solved = cholesky_solve(factor_, root_rows_.cwiseProduct(Vector(by_row(curved_))));
  by_row.setZero();
  for (Index k = 0; k < solved.size(); ++k) by_row[curved_[k]] = root_rows_[k] * solved[k];
  Vector rest = right_side;
  rest.head(width) -= sample_.multiply_transposed(by_row);
  return apply_inverse(rest);
}

}  // namespace wdro

#include "wdro/solver/wide_system.hpp"

#include <algorithm>

#include "wdro/linalg.hpp"
#include "wdro/tuning.hpp"

namespace wdro {

namespace {
constexpr Index kTileColumns = 512;
}

WideSystem::WideSystem(const Sample& sample, const Penalised& penalised, Index unknowns)
    : sample_(sample), shape_(Vector::Zero(unknowns)) {
  if (penalised.unknown.empty()) shape_.head(sample.width()).setOnes();
  const Vector relative = (penalised.multiplier / penalised.unit()).cwiseAbs2();
  for (Index k = 0; k < relative.size(); ++k) {
    if (relative[k] > kTuning.newton_system.least_shape) shape_[penalised.unknown[k]] = relative[k];
  }
  stored_.setZero(sample.size(), sample.size());
  const Vector weight = shape_.cwiseInverse();
  Indices chosen;
  for (Index j = 0; j < sample.width(); ++j) {
    if (shape_[j] > 0 && !sample.is_zeroed(j)) chosen.push_back(j);
    if (length(chosen) < kTileColumns && j + 1 < sample.width()) continue;
    add_columns(chosen, weight, {}, stored_);
    chosen.clear();
  }
}

void WideSystem::add_columns(const Indices& chosen, const Vector& weight,
                             const std::vector<const Jacobian::RankOne*>& added, Matrix& lower) {
  const Index count = length(chosen), total = count + length(added);
  if (tile_.cols() < total) tile_.resize(sample_.size(), total);
  sample_.copy_columns(chosen, tile_.leftCols(count));
  for (Index k = 0, first = 0; k < length(added); first += added[k++]->values.size()) {
    tile_.col(count + k).noalias() =
        tile_.middleCols(first, added[k]->values.size()) * added[k]->values;
  }
  // Columns of negative weight go to the front, to be subtracted together.
  Index negative = 0;
  for (Index k = 0; k < count; ++k) {
    tile_.col(k) *= std::sqrt(std::abs(weight[chosen[k]]));
    if (weight[chosen[k]] < 0) tile_.col(negative++).swap(tile_.col(k));
  }
  add_outer(lower, tile_.leftCols(negative), -1, sample_.workers());
  add_outer(lower, tile_.middleCols(negative, total - negative), 1, sample_.workers());
}

bool WideSystem::factorise(const Outline& outline) {
  const Index width = sample_.width();
  inverse_diagonal_ = outline.unknowns.diagonal.cwiseInverse();
  added_ = outline.unknowns.removed;
  for (auto& [support, values] : added_) {  // Sherman and Morrison
    const Vector scaled = values.cwiseProduct(inverse_diagonal_(support));
    values =
        scaled / std::sqrt(std::max(1 - values.dot(scaled), kTuning.newton_system.least_pivot));
  }

  std::vector<double> levels;
  for (Index j = 0; j < width; ++j) {
    if (shape_[j] > 0) levels.push_back(inverse_diagonal_[j] * shape_[j]);
  }
  std::nth_element(levels.begin(), levels.begin() + length(levels) / 2, levels.end());
  const double level = levels[levels.size() / 2];
  factor_ = level * stored_;

  Vector excess = inverse_diagonal_.head(width);
  for (Index j = 0; j < width; ++j) {
    if (shape_[j] > 0) excess[j] -= level / shape_[j];
    if (std::abs(excess[j]) < kTuning.newton_system.same_level * inverse_diagonal_[j])
      excess[j] = 0;
  }
  Indices chosen;
  std::vector<const Jacobian::RankOne*> batch;
  const auto flush = [&](Index least) {
    if (length(chosen) < least) return;
    add_columns(chosen, excess, batch, factor_);
    excess(chosen).setZero();
    chosen.clear();
    batch.clear();
  };
  for (const auto& term : added_) {
    if (length(term.support) > kTileColumns) {
      Vector w = Vector::Zero(width), column(sample_.size());
      w(term.support) = term.values;
      sample_.multiply(w, column);
      add_outer(factor_, column, 1);
    } else {
      chosen.insert(chosen.end(), term.support.begin(), term.support.end());
      batch.push_back(&term);
      flush(kTileColumns);
    }
  }
  flush(1);
  for (Index j = 0; j < width; ++j) {
    if (excess[j] != 0 && !sample_.is_zeroed(j)) chosen.push_back(j);
    flush(kTileColumns);
  }
  flush(1);

  root_rows_ = outline.rows.cwiseSqrt();
  factor_ = root_rows_.asDiagonal() * factor_ * root_rows_.asDiagonal();
  factor_.diagonal().array() += 1;
  return cholesky(factor_, sample_.workers());
}

Vector WideSystem::apply_inverse(const Vector& v) const {
  Vector out = inverse_diagonal_.cwiseProduct(v);
  for (const auto& [support, values] : added_) out(support) += values.dot(v(support)) * values;
  return out;
}

Vector WideSystem::solve(const Vector& right_side) const {
  const Index width = sample_.width();
  Vector by_row(sample_.size());
  sample_.multiply(apply_inverse(right_side).head(width), by_row);
  by_row = root_rows_.cwiseProduct(cholesky_solve(factor_, root_rows_.cwiseProduct(by_row)));
  Vector rest = right_side;
  rest.head(width) -= sample_.multiply_transposed(by_row);
  return apply_inverse(rest);
}

}  // namespace wdro

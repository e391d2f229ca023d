#include "wdro/solver/core_system.hpp"

#include <utility>

#include "wdro/tuning.hpp"

namespace wdro {

Indices CoreSystem::choose_core(const Outline& outline) {
  const auto& tuning = kTuning.sparse_interior;
  const auto& costs = kTuning.newton_system;
  const double rows = double(sample_.size()), width = double(sample_.width());
  const double reads = 2 * (rows * (2 * sample_.entries_per_row() + costs.work_per_row) +
                            costs.work_per_unknown * width);
  const double flops =
      tuning.core_effort * costs.flops_per_read * reads * double(std::exchange(iterations_, 0));
  affordable_ = std::clamp(Index(std::cbrt(3 * flops)), affordable_,
                           std::min(costs.largest_dense, Index(tuning.core_per_unknown * width)));

  // The intercept has no curvature of its own, but every row bears it alike.
  const Vector leverage =
      outline.rows.cwiseProduct(sample_.row_squares(outline.unknowns.diagonal.cwiseInverse()));
  Indices core;
  for (Index i = 0; i < leverage.size(); ++i) {
    if (leverage[i] > tuning.least_leverage) core.push_back(i);
  }
  if (length(core) <= affordable_) return core;
  std::nth_element(core.begin(), core.begin() + affordable_, core.end(),
                   [&](Index i, Index k) { return leverage[i] > leverage[k]; });
  core.resize(affordable_);
  return core;
}

bool CoreSystem::factorise(Outline outline) {
  const Indices core = choose_core(outline);
  outer_rows_ = outline.rows;
  for (const Index i : core) outer_rows_[i] = 0;
  outer_diagonal_ = sample_.gram_diagonal(outer_rows_);
  outline.rows -= outer_rows_;
  outline.unknowns.diagonal += outer_diagonal_;
  solution = right_side_ = residual_ = Vector::Zero(sample_.width());
  bent = drift_ = Vector::Zero(sample_.size());
  const auto& tuning = kTuning.sparse_interior;
  for (double ridge = tuning.ridge; ridge < tuning.most_ridge; ridge *= tuning.ridge_growth) {
    if (core_.factorise(outline, ridge)) return true;
  }
  return false;
}

// The preconditioner P and the core's D A are never applied. Their products with a direction follow
// from those with the preconditioned residual, which are known.
bool CoreSystem::solve(const Vector& right_side, const Vector& drift, double enough,
                       double most_residual) {
  Vector core_bent = drift - drift_, outer_bent = outer_rows_.cwiseProduct(core_bent);
  Vector pushed = residual_ + right_side - right_side_ - sample_.multiply_transposed(outer_bent);
  right_side_ = right_side, drift_ = drift;
  bent += outer_bent;
  residual_ = pushed;

  // The first step is taken whole, since it brings in the core's drift.
  Vector direction = core_.solve(pushed, core_bent), next_bent;
  double energy = 0;
  for (int step = 0; step < kTuning.sparse_interior.most_iterations; ++step) {
    ++iterations_;
    sample_.multiply(direction, outer_bent);
    outer_bent.array() *= outer_rows_.array();
    const Vector product =
        pushed + sample_.multiply_transposed(outer_bent) - outer_diagonal_.cwiseProduct(direction);
    const double length = step == 0 ? 1 : energy / direction.dot(product);
    if (!(length > 0 && std::isfinite(length))) return true;  // rounding allows no more
    solution += length * direction;
    bent += length * (core_bent + outer_bent);
    residual_ -= length * product;

    next_bent.setZero(sample_.size());
    const Vector preconditioned = core_.solve(residual_, next_bent);
    const double next_energy = residual_.dot(preconditioned);
    if (next_energy <= enough && residual_.lpNorm<Eigen::Infinity>() <= most_residual) return true;
    const double kept = step == 0 ? 0 : next_energy / energy;
    direction = preconditioned + kept * direction;
    core_bent = next_bent + kept * core_bent;
    pushed = residual_ + kept * pushed;
    energy = next_energy;
  }
  return false;
}

}  // namespace wdro

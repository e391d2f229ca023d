#include "wdro/solver/working_set.hpp"

#include <utility>

namespace wdro {
namespace {

using Mask = Eigen::Array<bool, Eigen::Dynamic, 1>;

// The entries whose groups are pulled beyond this fraction of the ball.
Mask pulled_beyond(const Norm& norm, const Vector& pull, double fraction) {
  const Vector stretched = pull / fraction;
  return norm.project(stretched).array() != stretched.array();
}

// The active entries, and as many of the most strongly pulled as a moderate budget allows.
Mask choose(const Penalty& penalty, const Vector& pull, Index rows) {
  Mask active(pull.size());
  for (Index k = 0; k < pull.size(); ++k) active[k] = penalty.is_active(k);
  const auto& tuning = kTuning.working_set;
  const double budget = tuning.growth * active.count() + rows;
  const Norm& norm = *penalty.penalised().norm;
  Mask chosen;
  for (double fraction = tuning.near_active;; fraction *= tuning.threshold_growth) {
    const Mask wider = std::exchange(chosen, active || pulled_beyond(norm, pull, fraction));
    if (chosen.count() > budget) continue;
    // A group that exceeds the whole budget must still be able to enter.
    return wider.size() > 0 && chosen.count() == active.count() ? wider : chosen;
  }
}

// The unpenalised columns, and the chosen ones of the others.
Sample with_chosen(const Sample& whole, const Indices& unknown, const Mask& chosen) {
  Mask is_kept = Mask::Constant(whole.features(), true);
  for (Index k = 0; k < length(unknown); ++k) is_kept[unknown[k]] = chosen[k];
  is_kept[0] |= !is_kept.any();
  Indices features;
  for (Index j = 0; j < is_kept.size(); ++j) {
    if (is_kept[j]) features.push_back(j);
  }
  const bool is_large =
      length(features) > kTuning.working_set.largest_copied_share * whole.features();
  return is_large ? whole : whole.with_only(features);
}

}  // namespace

bool suits_working_set(const Sample& sample, const Penalised& penalised) {
  const auto& tuning = kTuning.working_set;
  return length(penalised.unknown) >
             std::max(tuning.columns_per_row * sample.size(), tuning.least_columns) &&
         penalised.norm->groups(penalised.size());
}

bool solve_on_working_sets(Sample& sample, Lagrangian& method, double tolerance, Bounds& bounds) {
  const auto& tuning = kTuning.working_set;
  Risk& risk = method.risk();
  Penalty& penalty = method.penalty();
  const Scales& scales = method.scales();
  const Sample whole = sample;
  const Indices& unknown = penalty.penalised().unknown;
  const Norm& norm = *penalty.penalised().norm;
  Mask in_set = Mask::Constant(penalty.penalised().size(), true);
  Sample narrow = whole;
  Vector gradient = risk.gradient();
  const auto count_missed = [&](const Vector& pull) {
    return (!in_set && pulled_beyond(norm, pull, 1)).count();
  };

  for (int round = 0; round < tuning.rounds && !method.effort().is_spent(); ++round) {
    const Vector pull = penalty.pull(gradient);
    const Index missed = count_missed(pull);
    if (round > 0 && missed == 0) {
      // The same columns keep their copy, and the matrix that the Newton system has stored.
      sample = narrow;
      risk.forget_passes();
      method.next_round();
    } else {
      const Mask chosen = choose(penalty, pull, sample.size());
      const Vector feasible = norm.project(pull);
      Vector x = method.x();
      for (Index k = 0; k < length(unknown); ++k) {
        if (!chosen[k]) x[unknown[k]] = 0;
        if (!chosen[k] || !in_set[k]) penalty.multiplier()[k] = chosen[k] ? feasible[k] : 0;
      }
      in_set = chosen;
      sample = narrow = with_chosen(whole, unknown, chosen);
      method.next_round_from(x, round > 0 && missed <= tuning.most_missed * chosen.count());
    }

    method.minimise(tolerance);
    Bounds on_set;
    const bool is_solved = method.polish(tuning.tolerance * tolerance, on_set);
    sample = whole;
    risk.forget_passes();
    gradient = risk.gradient();
    if (!is_solved) continue;
    bounds.offer(on_set.x, on_set.upper);
    if (method.effort().is_trial && count_missed(penalty.pull(gradient)) == 0) return true;
    bounds.lower = std::max(bounds.lower, method.lower_bound(gradient));
    if (bounds.gap(scales) <= tolerance) return true;
  }
  method.next_round_from(method.x(), false);
  return false;
}

}  // namespace wdro

#include "wdro/solver/variation_screening.hpp"

#include <algorithm>

#include "wdro/solver/strata.hpp"
#include "wdro/solver/subsample.hpp"

namespace wdro {
namespace {

// Moves `start` to the end of the solve. A thinned stage gives no lower bound.
Bounds solve_stage(const Lagrangian& whole, const Program& program, const Stage& stage,
                   double tolerance, Start& start) {
  const auto risk = program.risk(stage.sample, whole.scales());
  whole.penalty().reanchor();
  whole.constraints().reanchor();
  Lagrangian method(*risk, whole.penalty(), whole.constraints(), whole.scales(), whole.effort());
  method.start(start.x, start.sharpness);
  Bounds bounds;
  if (stage.is_thinned) {
    for (int round = 0; round < kTuning.subsample.rounds; ++round) {
      method.minimise(tolerance, kTuning.subsample.steps_per_round);
      if (method.is_within(tolerance)) break;
      method.next_round();
    }
    method.offer(bounds);
  } else {
    method.solve(tolerance, bounds, kTuning.screening.band_rounds);
  }
  start = {bounds.x, method.sharpness()};
  return bounds;
}

}  // namespace

bool solve_by_variation_screening(const Lagrangian& whole, const Program& program,
                                  const PieceFinder& finder, double tolerance, Start& start,
                                  Bounds& bounds) {
  const auto& tuning = kTuning.variation;
  const Scales& scales = whole.scales();
  const Sample& all = finder.sample;
  const double rows = double(all.size()), most_share = kTuning.subsample.largest_copied_share;
  Strata strata(program.ball, finder);
  Survey at = strata.survey(start.x);
  double reach = kInfinity, budget = double(subsample_size(all)), sharpness = start.sharpness.risk;
  double wider_share = kInfinity;  // of the band before the reach was narrowed

  for (int attempt = 0; attempt < tuning.stages && budget <= most_share * rows; ++attempt) {
    if (!std::isfinite(at.objective) || whole.effort().is_spent()) break;
    const Stage stage = strata.stage(at, reach, Index(budget));
    const bool has_ties = stage.band_share > tuning.tied_share * wider_share;
    wider_share = kInfinity;
    if (stage.is_thinned && has_ties) {
      budget = stage.band_share * rows;
      continue;
    }

    const double noise = std::sqrt(double(all.width()) / budget);
    const double noise_gap = stage.is_thinned ? std::pow(noise * stage.band_share, 2) : 0;
    Start end{at.x, {sharpness, sharpness}};
    const Bounds found =
        solve_stage(whole, program, stage,
                    std::max(noise_gap, kTuning.screening.band_tolerance * tolerance), end);
    if (!std::isfinite(found.upper)) break;
    Survey next = strata.survey(found.x);
    bounds.offer(next.x, next.objective);
    bounds.lower = std::max(bounds.lower, found.lower);
    if (bounds.gap(scales) <= tolerance &&
        next.objective - found.upper <= allowed_gap(tolerance, next.objective, scales)) {
      return true;
    }

    const double move = std::sqrt((next.argument - at.argument).cwiseAbs2().dot(all.weight()));
    if (reach == kInfinity) start.sharpness = end.sharpness;
    const double missed = next.missed;
    if (reach == kInfinity || next.objective <= at.objective) at = std::move(next);
    const double spread = std::max(at.spread, tuning.least_spread * scales.argument);
    const double narrower = tuning.reach_per_noise * noise * std::min(reach, spread);
    if (missed > scales.slope * narrower) {
      // The stage is repeated with the new peaks.
    } else if (move > tuning.safe_move * reach) {
      reach *= kTuning.screening.reach_growth, budget *= tuning.growth;
    } else if (stage.is_thinned) {
      // The first band may hold most rows with no ties, if the level lies where they are dense.
      if (reach < kInfinity) wider_share = stage.band_share;
      reach = narrower;
    } else {
      reach *= tuning.growth;
    }
    sharpness = tuning.sharpness * scales.slope / std::min(reach, spread);
  }
  start.x = at.x;
  return false;
}

}  // namespace wdro

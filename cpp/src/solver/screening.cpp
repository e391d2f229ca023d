#include "wdro/solver/screening.hpp"

#include <algorithm>

namespace wdro {

namespace {

// The estimate's own noise moves about this many rows across a kink.
double uncertain_rows(Index rows, Index width) { return std::sqrt(double(rows) * double(width)); }

// How far arguments may move before a merged row meets a kink, for a band of the useful size.
double useful_reach(const Bands& bands, Index width, double kink_width) {
  const auto& tuning = kTuning.screening;
  const double uncertain = uncertain_rows(bands.rows(), width),
               curved = double(bands.curved_rows());
  // Far more curved rows than were aimed for are ties, which can lie anywhere in the smoothed kink.
  if (curved > tuning.tied_excess * tuning.curved_per_uncertain_row * uncertain) return kink_width;
  const double wanted = tuning.kept_per_uncertain_row * uncertain;
  return kink_width * wanted / std::max(curved, wanted / tuning.most_reach);
}

bool solve_on_band(const Lagrangian& whole, Bands& bands, const Loss& loss, double reach,
                   double tolerance, Bounds& bounds) {
  const auto& tuning = kTuning.screening;
  const Scales& scales = whole.scales();
  Penalty& penalty = whole.penalty();
  const Sharpness first_sharpness{tuning.band_sharpening * whole.sharpness().risk,
                                  tuning.band_sharpening * whole.sharpness().penalty};
  Vector x = whole.x(), solved_multiplier;
  Indices solved_rows;
  bands.mark(reach);
  std::optional<Band> band = bands.gather(bands.most_kept());

  for (int attempt = 0; band && attempt < tuning.attempts && !whole.effort().is_spent();
       ++attempt) {
    // Rows keep the latest multipliers known for them.
    for (Index k = 0, old = 0; old < length(solved_rows); ++k) {
      if (band->rows[k] == solved_rows[old]) band->anchor[k] = solved_multiplier[old++];
    }
    Bounds merged_bounds;
    {
      MeanRisk merged_risk(band->merged, loss, 0);
      merged_risk.set_anchor(band->anchor);
      penalty.reanchor();
      whole.constraints().reanchor();
      Lagrangian method(merged_risk, penalty, whole.constraints(), scales, whole.effort());
      method.start(x, first_sharpness);
      method.solve(tuning.band_tolerance * tolerance, merged_bounds, tuning.band_rounds);
      x = method.x();
      solved_multiplier = merged_risk.multiplier();
    }
    bounds.lower = std::max(bounds.lower, merged_bounds.lower);
    if (!std::isfinite(merged_bounds.upper)) return false;

    whole.risk().move_to(merged_bounds.x);
    const double objective = bands.exact_risk() + penalty.value_at(merged_bounds.x);
    bounds.offer(merged_bounds.x, objective);
    const double excess = objective - merged_bounds.upper;
    if (bounds.gap(scales) <= tolerance && excess <= allowed_gap(tolerance, objective, scales)) {
      return true;
    }

    // If few rows crossed, add them and their neighbours. If many did, the merged solution means
    // little: go back and widen the band.
    const Index most = std::min(tuning.most_band_growth * band->kept, bands.most_kept());
    solved_rows = std::move(band->rows);
    band.reset();
    bands.widen(tuning.neighbour_reach * reach);
    if ((band = bands.gather(most))) continue;
    whole.risk().move_to(x = whole.x());
    bands.mark(reach *= tuning.reach_growth);
    band = bands.gather(bands.most_kept());
    solved_rows.clear();
  }
  return false;
}

}  // namespace

Sharpness screening_sharpness(double curved_share, Sharpness current, Index rows, Index width) {
  const auto& tuning = kTuning.screening;
  const double wanted =
      tuning.curved_per_uncertain_row * uncertain_rows(rows, width) / double(rows);
  const double most = tuning.most_sharpening;
  const double factor =
      curved_share > tuning.tied_share ? 1 : std::clamp(curved_share / wanted, 1 / most, most);
  return {factor * current.risk,
          std::max(current.penalty, tuning.penalty_lead * factor * current.risk)};
}

// Smoothed Newton steps on all rows come first, until the next would stay well inside the band.
bool solve_by_screening(Lagrangian& whole, Bands& bands, const Loss& loss, double tolerance,
                        Bounds& bounds) {
  const auto& tuning = kTuning.screening;
  const double sharpness = whole.sharpness().risk;
  double move_per_gradient = 0;
  for (int steps = 0; steps < tuning.most_steps && !whole.effort().is_spent(); ++steps) {
    if (bands.curved_rows() > bands.most_kept() && steps > 0) return false;
    const double curved_share = std::max<double>(bands.curved_rows(), 1) / bands.rows();
    const double reach =
        useful_reach(bands, whole.risk().sample().width(), whole.scales().slope / sharpness);
    const double next_move = whole.gradient_size() *
                             std::max(move_per_gradient, (steps > 0 ? tuning.later_move_share : 1) /
                                                             (sharpness * curved_share));
    // The smoothing of the penalty can bias the estimate by about sqrt(gap / curvature).
    const bool is_biased =
        whole.penalty_gap() > tuning.most_bias * reach * reach * sharpness * curved_share;
    if (next_move <= tuning.safe_move * reach && !is_biased) {
      if (solve_on_band(whole, bands, loss, reach, tolerance, bounds)) return true;
      whole.start(Vector(whole.x()), whole.sharpness());
      return false;
    }
    if (is_biased && steps > 0) whole.next_penalty_round();
    const double gradient = whole.gradient_size();
    whole.minimise(tolerance, 1);
    move_per_gradient = whole.last_move() / gradient;
  }
  return false;
}

}  // namespace wdro

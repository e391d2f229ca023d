#include "wdro/solver/screening.hpp"

#include <algorithm>

namespace wdro {

namespace {

// The estimate's own noise moves about this many rows across a kink.
double uncertain_rows(Index rows, Index width) { return std::sqrt(double(rows) * double(width)); }

constexpr double kCurvedPerUncertainRow = 5, kKeptPerUncertainRow = 2;

// How far arguments may move before a merged row meets a kink, for a band of the useful size.
double useful_reach(const Bands& bands, Index width, double kink_width) {
  const double uncertain = uncertain_rows(bands.rows(), width),
               curved = double(bands.curved_rows());
  // Far more curved rows than were aimed for are ties, which can lie anywhere in the smoothed kink.
  if (curved > 2 * kCurvedPerUncertainRow * uncertain) return kink_width;
  const double wanted = kKeptPerUncertainRow * uncertain;
  return kink_width * wanted / std::max(curved, wanted / 4);
}

bool solve_on_band(const Lagrangian& whole, Bands& bands, const Loss& loss, double reach,
                   double tolerance, Bounds& bounds) {
  const Scales& scales = whole.scales();
  Penalty& penalty = whole.penalty();
  const Sharpness first_sharpness{4 * whole.sharpness().risk, 4 * whole.sharpness().penalty};
  Vector x = whole.x(), solved_multiplier;
  Indices solved_rows;
  bands.mark(reach);
  std::optional<Band> band = bands.gather(bands.most_kept());

  for (int attempt = 0; band && attempt < 8 && !whole.effort().is_spent(); ++attempt) {
    // Rows keep the latest multipliers known for them.
    for (Index k = 0, old = 0; old < length(solved_rows); ++k) {
      if (band->rows[k] == solved_rows[old]) band->anchor[k] = solved_multiplier[old++];
    }
    Bounds merged_bounds;
    {
      MeanRisk merged_risk(band->merged, loss, 0);
      merged_risk.set_anchor(band->anchor);
      penalty.reanchor();
      Lagrangian method(merged_risk, penalty, scales, whole.effort());
      method.start(x, first_sharpness);
      method.solve(0.5 * tolerance, merged_bounds, 30);
      x = method.x();
      solved_multiplier = merged_risk.multiplier();
    }
    bounds.lower = std::max(bounds.lower, merged_bounds.lower);

    whole.risk().move_to(merged_bounds.x);
    const double objective = bands.exact_risk() + penalty.value_at(merged_bounds.x);
    bounds.offer(merged_bounds.x, objective);
    const double excess = objective - merged_bounds.upper;
    if (bounds.gap(scales) <= tolerance && excess <= allowed_gap(tolerance, objective, scales)) {
      return true;
    }

    // If few rows crossed, add them and their neighbours. If many did, the merged solution means
    // little: go back and widen the band.
    const Index most = std::min(2 * band->kept, bands.most_kept());
    solved_rows = std::move(band->rows);
    band.reset();
    bands.widen(0.25 * reach);
    if ((band = bands.gather(most))) continue;
    whole.risk().move_to(x = whole.x());
    bands.mark(reach *= 2.5);
    band = bands.gather(bands.most_kept());
    solved_rows.clear();
  }
  return false;
}

}  // namespace

Sharpness screening_sharpness(double curved_share, Sharpness current, Index rows, Index width) {
  const double wanted = kCurvedPerUncertainRow * uncertain_rows(rows, width) / double(rows);
  // Rows tied at a kink stay curved at any sharpness, so the change is limited.
  const double factor = curved_share > 0.3 ? 1 : std::clamp(curved_share / wanted, 0.25, 4.0);
  return {factor * current.risk, std::max(current.penalty, 10 * factor * current.risk)};
}

// Smoothed Newton steps on all rows come first, until the next would stay well inside the band.
bool solve_by_screening(Lagrangian& whole, Bands& bands, const Loss& loss, double tolerance,
                        Bounds& bounds) {
  const double sharpness = whole.sharpness().risk;
  double move_per_gradient = 0;
  for (int steps = 0; steps < 20 && !whole.effort().is_spent(); ++steps) {
    if (bands.curved_rows() > bands.most_kept() && steps > 0) return false;
    const double curved_share = std::max<double>(bands.curved_rows(), 1) / bands.rows();
    const double reach =
        useful_reach(bands, whole.risk().sample().width(), whole.scales().slope / sharpness);
    const double next_move =
        whole.gradient_size() *
        std::max(move_per_gradient, (steps > 0 ? 0.5 : 1) / (sharpness * curved_share));
    // The smoothing of the penalty can bias the estimate by about sqrt(gap / curvature).
    const bool is_biased = whole.penalty().gap() > 0.1 * reach * reach * sharpness * curved_share;
    if (next_move <= 0.4 * reach && !is_biased) {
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

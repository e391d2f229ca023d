#include "wdro/solver/screening.hpp"

#include <algorithm>

#include "wdro/solver/subsample.hpp"

namespace wdro {

namespace {

double curved_rows_wanted(const Sample& sample) {
  return 5 * std::sqrt(double(sample.size()) * sample.width());
}

}  // namespace

Sharpness screening_sharpness(const MeanRisk& risk, Sharpness current, const Sample& whole) {
  const double wanted = curved_rows_wanted(whole) / whole.size();
  const double share = double(risk.curved_rows()) / risk.sample().size();
  // Rows tied at a kink stay curved at any sharpness, so the change is limited.
  const double factor = share > 0.3 ? 1 : std::clamp(share / wanted, 0.25, 4.0);
  return {factor * current.risk, std::max(current.penalty, 10 * factor * current.risk)};
}

Screening::Screening(MeanRisk& risk, const Vector& row_lengths, const Loss& loss, double lipschitz)
    : risk_(risk),
      sample_(risk.sample()),
      row_lengths_(row_lengths),
      loss_(loss),
      lipschitz_(lipschitz) {}

// The estimate's own noise moves about sqrt(rows * unknowns) rows across a kink.
double Screening::useful_reach(double sharpness, const Scales& scales) const {
  const double wanted = 2 * std::sqrt(double(sample_.size()) * sample_.width());
  // Far more curved rows than were aimed for are ties, and these can lie anywhere in the smoothed
  // kink.
  if (risk_.curved_rows() > 2 * curved_rows_wanted(sample_)) return scales.slope / sharpness;
  return scales.slope / sharpness * wanted / std::max<double>(risk_.curved_rows(), wanted / 4);
}

RowLabels Screening::pieces(double reach, const Scales& scales) const {
  constexpr double kSlopeBins = 31;
  const double sharpness = 1e3 * scales.slope / reach;
  const double per_length = reach / sample_.weight().dot(row_lengths_);
  const auto argument = risk_.argument().col(0);
  RowLabels labels(sample_.size());
  sum_blocks(sample_, loss_.is_native(), 40, [&](Index first, Index n) {
    const Vector zero = Vector::Zero(n);
    const auto margin = per_length * row_lengths_.segment(first, n);
    Vector left(n), right(n);
    loss_.smooth(argument.segment(first, n) - margin, zero, sharpness, {left.data()});
    loss_.smooth(argument.segment(first, n) + margin, zero, sharpness, {right.data()});
    const double per_slope = kSlopeBins / lipschitz_, equal = 1e-7 * lipschitz_;
    const double *low = left.data(), *high = right.data();
    std::int8_t* __restrict out = labels.data() + first;
    for (Index i = 0; i < n; ++i) {
      const double bin =
          std::min(std::max(low[i] * per_slope + kSlopeBins, 0.0), 2 * kSlopeBins) + 0.5;
      out[i] = static_cast<std::int8_t>(high[i] - low[i] <= equal ? 2 * int(bin) : kKeepRow);
    }
    const double* weight = &sample_.weight()[first];
    for (Index i = 0; i < n; ++i) out[i] = weight[i] > 0 ? out[i] : kIgnoreRow;
    if (sample_.has_signs()) {
      for (Index i = 0; i < n; ++i) out[i] += out[i] >= 0 && sample_.is_negated(first + i);
    }
    return 0;
  });
  return labels;
}

// Smoothed Newton steps on all rows come first, until the next would stay well inside the band.
bool Screening::solve(Lagrangian& whole, double tolerance, Bounds& bounds) {
  const double sharpness = whole.sharpness().risk;
  double move_per_gradient = 0;
  for (int steps = 0; steps < 20 && !whole.effort().is_spent(); ++steps) {
    const double curved_share = std::max<double>(risk_.curved_rows(), 1) / sample_.size();
    if (curved_share > kLargestCopiedShare && steps > 0) return false;
    const double reach = useful_reach(sharpness, whole.scales());
    const double next_move =
        whole.gradient_size() *
        std::max(move_per_gradient, (steps > 0 ? 0.5 : 1) / (sharpness * curved_share));
    // The smoothing of the penalty can bias the estimate by about sqrt(gap / curvature).
    const bool is_biased = whole.penalty().gap() > 0.1 * reach * reach * sharpness * curved_share;
    if (next_move <= 0.4 * reach && !is_biased) {
      if (solve_on_band(whole, reach, tolerance, bounds)) return true;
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

bool Screening::solve_on_band(const Lagrangian& whole, double reach, double tolerance,
                              Bounds& bounds) {
  const Scales& scales = whole.scales();
  Penalty& penalty = whole.penalty();
  RowLabels labels = pieces(reach, scales);
  const Sharpness first_sharpness{4 * whole.sharpness().risk, 4 * whole.sharpness().penalty};
  Vector x = whole.x(), solved_multiplier;
  Indices solved_rows;

  for (int attempt = 0; attempt < 8 && !whole.effort().is_spent(); ++attempt) {
    Indices rows = kept_rows(labels);
    if (length(rows) > kLargestCopiedShare * sample_.size()) return false;
    const Sample merged = sample_.aggregate(labels, cluster_sums_);

    // Rows keep the latest multipliers known for them.
    Vector anchor = Vector::Zero(merged.size());
    anchor.head(length(rows)) = risk_.multiplier()(rows);
    for (Index k = 0, old = 0; old < length(solved_rows); ++k) {
      if (rows[k] == solved_rows[old]) anchor[k] = solved_multiplier[old++];
    }
    MeanRisk merged_risk(merged, loss_, 0);
    merged_risk.set_anchor(anchor);
    penalty.reanchor();
    Lagrangian method(merged_risk, penalty, scales, whole.effort());
    method.start(x, first_sharpness);
    Bounds merged_bounds;
    method.solve(0.5 * tolerance, merged_bounds, 30);
    bounds.lower = std::max(bounds.lower, merged_bounds.lower);

    risk_.move_to(merged_bounds.x);
    const double objective = risk_.value() + penalty.value_at(merged_bounds.x);
    bounds.offer(merged_bounds.x, objective);
    const double excess = objective - merged_bounds.upper;
    if (bounds.gap(scales) <= tolerance && excess <= allowed_gap(tolerance, objective, scales)) {
      return true;
    }

    // If few rows crossed, add them and their neighbours. If many did, the merged solution means
    // little: go back and widen the band.
    RowLabels repaired = pieces(0.25 * reach, scales);
    for (Index i = 0; i < sample_.size(); ++i)
      repaired[i] = repaired[i] == labels[i] ? labels[i] : kKeepRow;
    if (std::count(repaired.begin(), repaired.end(), kKeepRow) <= 2 * length(rows)) {
      labels = std::move(repaired);
      x = method.x();
      solved_rows = std::move(rows);
      solved_multiplier = merged_risk.multiplier();
    } else {
      x = whole.x();
      risk_.move_to(x);
      labels = pieces(reach *= 2.5, scales);
      solved_rows.clear();
    }
  }
  return false;
}

}  // namespace wdro

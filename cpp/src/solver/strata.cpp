#include "wdro/solver/strata.hpp"

#include <algorithm>
#include <map>

#include "wdro/solver/subsample.hpp"

namespace wdro {
namespace {

// The first label that PieceFinder leaves free. The next is for negated rows.
constexpr std::int8_t kBelowLevel = 126;

// From the 5% and 95% quantiles of some entries, so that neither ties nor wild values decide it.
// For normal values it is their interquartile range.
double spread_of(const Vector& values) {
  const Index count = kTuning.subsample.least_rows;
  Vector some = values(Eigen::seqN(0, count, values.size() / count));
  std::sort(some.begin(), some.end());
  return 0.41 * (some[count - count / 20] - some[count / 20]);
}

}  // namespace

Survey Strata::survey(const Vector& x) {
  Survey found{x, Vector(all_.size())};
  all_.multiply(x, found.argument, true);
  Vector losses(all_.size());
  const double total = sum_blocks(all_, finder_.loss.is_native(), 10, [&](Index first, Index n) {
    finder_.loss.value(found.argument.segment(first, n), losses.segment(first, n));
    return losses.segment(first, n).sum();
  });
  if (!std::isfinite(total)) return found;
  const Vector worst = worst_weights(ball_, losses, all_.weight(), all_.workers());
  found.objective = worst.dot(losses);
  found.level = kInfinity;
  for (Index i = 0; i < losses.size(); ++i) {
    found.level = std::min(found.level, worst[i] > 0 ? losses[i] : kInfinity);
  }
  found.spread = spread_of(found.argument);
  if (ball_.divergence == Divergence::kTotalVariation) found.missed = add_peaks(losses);
  return found;
}

// Rows with equal losses are probably copies, so one of them is enough.
double Strata::add_peaks(const Vector& losses) {
  const Index wanted = kTuning.variation.peaks_per_unknown * all_.width();
  std::map<double, Index> largest;
  double least = -kInfinity, known = -kInfinity;
  for (Index i = 0; i < losses.size(); ++i) {
    if (!(losses[i] > least && all_.weight()[i] > 0)) continue;
    largest.try_emplace(losses[i], i);
    if (Index(largest.size()) <= wanted) continue;
    least = largest.begin()->first;
    largest.erase(largest.begin());
  }
  for (const Index i : peaks_) known = std::max(known, losses[i]);
  for (const auto& entry : largest) peaks_.push_back(entry.second);
  return largest.rbegin()->first - known;
}

// A convex loss that is below the level at both ends of a row's interval is so throughout. Such
// rows have no weight, so they are merged whatever their pieces.
RowLabels Strata::classify(const Survey& at, double reach) const {
  if (reach == kInfinity) {
    RowLabels labels(all_.size());
    std::transform(all_.weight().begin(), all_.weight().end(), labels.begin(),
                   [](double weight) { return weight > 0 ? kKeepRow : kIgnoreRow; });
    return labels;
  }
  RowLabels labels = finder_.pieces(at.argument, reach);
  sum_blocks(all_, finder_.loss.is_native(), 20, [&](Index first, Index n) {
    const auto margin = reach / finder_.mean_row_length * finder_.row_lengths.segment(first, n);
    Vector left(n), right(n);
    finder_.loss.value(at.argument.segment(first, n) - margin, left);
    finder_.loss.value(at.argument.segment(first, n) + margin, right);
    for (Index i = 0; i < n; ++i) {
      std::int8_t& label = labels[first + i];
      if (label == kIgnoreRow || std::min(left[i], right[i]) > at.level) continue;
      const bool is_negated = all_.has_signs() && all_.is_negated(first + i);
      label = std::max(left[i], right[i]) > at.level ? kKeepRow : kBelowLevel + is_negated;
    }
    return 0;
  });
  return labels;
}

Stage Strata::stage(const Survey& at, double reach, Index budget) {
  RowLabels labels = classify(at, reach);
  for (const Index i : peaks_) labels[i] = kIgnoreRow;
  const Indices band = kept_rows(labels);
  for (const Index i : peaks_) labels[i] = kKeepRow;
  const double share = double(length(band)) / double(all_.size());
  if (length(band) <= kTuning.variation.unthinned_excess * budget) {
    return {all_.aggregate(labels, cluster_sums_), share, false};
  }

  const Vector band_weight = all_.weight()(band);
  const Draw draw = draw_rows(band_weight, finder_.row_lengths(band), budget);
  for (const Index i : band) labels[i] = kIgnoreRow;
  for (const Index k : draw.rows) labels[band[k]] = kKeepRow;
  const Sample merged = all_.aggregate(labels, cluster_sums_);
  const Indices kept = kept_rows(labels);
  const double total = band_weight.sum();
  Vector weight = merged.weight();
  for (Index k = 0, drawn = 0; drawn < length(draw.rows); ++k) {
    if (kept[k] == band[draw.rows[drawn]]) weight[k] = total * draw.weight[drawn++];
  }
  return {merged.with_weight(std::move(weight)), share, true};
}

}  // namespace wdro

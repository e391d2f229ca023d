#include "wdro/solver/bands.hpp"

#include <algorithm>

namespace wdro {

RowLabels PieceFinder::pieces(ConstSpan argument, double reach) const {
  constexpr double kSlopeBins = 31;  // on each side of zero: what a label's seven bits can hold
  const double sharpness = kTuning.screening.probe_sharpness * typical_slope / reach;
  const double per_length = reach / mean_row_length;
  RowLabels labels(sample.size());
  sum_blocks(sample, loss.is_native(), 40, [&](Index first, Index n) {
    const Vector zero = Vector::Zero(n);
    const auto margin = per_length * row_lengths.segment(first, n);
    Vector left(n), right(n);
    loss.smooth(argument.segment(first, n) - margin, zero, sharpness, {left.data()});
    loss.smooth(argument.segment(first, n) + margin, zero, sharpness, {right.data()});
    const double per_slope = kSlopeBins / lipschitz,
                 equal = kTuning.screening.same_slope * lipschitz;
    const double *low = left.data(), *high = right.data();
    std::int8_t* __restrict out = labels.data() + first;
    for (Index i = 0; i < n; ++i) {
      const double bin =
          std::min(std::max(low[i] * per_slope + kSlopeBins, 0.0), 2 * kSlopeBins) + 0.5;
      out[i] = static_cast<std::int8_t>(high[i] - low[i] <= equal ? 2 * int(bin) : kKeepRow);
    }
    const double* weight = &sample.weight()[first];
    for (Index i = 0; i < n; ++i) out[i] = weight[i] > 0 ? out[i] : kIgnoreRow;
    if (sample.has_signs()) {
      for (Index i = 0; i < n; ++i) out[i] += out[i] >= 0 && sample.is_negated(first + i);
    }
    return 0;
  });
  return labels;
}

void keep_differences(RowLabels& labels, const RowLabels& other) {
  std::transform(labels.begin(), labels.end(), other.begin(), labels.begin(),
                 [](std::int8_t one, std::int8_t two) { return one == two ? one : kKeepRow; });
}

namespace {

class LocalBands final : public Bands {
 public:
  LocalBands(const MeanRisk& risk, PieceFinder finder) : risk_(risk), finder_(finder) {}

  Index rows() const override { return risk_.sample().size(); }
  Index most_kept() const override {
    return Index(kTuning.subsample.largest_copied_share * double(rows()));
  }
  Index curved_rows() const override { return risk_.curved_rows(); }
  double exact_risk() const override { return risk_.value(); }

  void mark(double reach) override { labels_ = finder_.pieces(risk_.argument().col(0), reach); }
  void widen(double reach) override {
    keep_differences(labels_, finder_.pieces(risk_.argument().col(0), reach));
  }

  std::optional<Band> gather(Index most) override {
    Indices rows = kept_rows(labels_);
    if (length(rows) > most) return std::nullopt;
    Sample merged = risk_.sample().aggregate(labels_, cluster_sums_);
    Vector anchor = Vector::Zero(merged.size());
    anchor.head(length(rows)) = risk_.multiplier()(rows);
    return Band{std::move(merged), length(rows), std::move(anchor), std::move(rows)};
  }

 private:
  const MeanRisk& risk_;
  PieceFinder finder_;
  RowLabels labels_;
  ClusterSums cluster_sums_;
};

}  // namespace

std::unique_ptr<Bands> local_bands(const MeanRisk& risk, PieceFinder finder) {
  return std::make_unique<LocalBands>(risk, finder);
}

}  // namespace wdro

#include "wdro/solver/subsample.hpp"

#include <algorithm>
#include <random>

#include "wdro/tuning.hpp"

namespace wdro {

Index subsample_size(const Sample& sample) {
  const auto& tuning = kTuning.subsample;
  const Index size = std::max(
      {tuning.rows_per_unknown * sample.width(), sample.size() / tuning.one_in, tuning.least_rows});
  return size <= tuning.largest_copied_share * sample.size() ? size : 0;
}

// One row is drawn from each stretch of equal importance, so sorted data are covered evenly.
Draw draw_rows(const Vector& weight, const Vector& row_lengths, Index size) {
  const double stretch = weight.dot(row_lengths) / double(size);
  std::minstd_rand random;
  const auto jitter = [&] { return double(random()) / std::minstd_rand::modulus; };
  Indices chosen;
  std::vector<double> weights;
  double covered = 0, next = jitter() * stretch;
  for (Index i = 0, drawn = 0; i < weight.size(); ++i) {
    for (; i + 8 < weight.size(); i += 8) {
      const double ahead = weight.segment<8>(i).dot(row_lengths.segment<8>(i));
      if (covered + ahead > next) break;
      covered += ahead;
    }
    covered += weight[i] * row_lengths[i];
    if (covered <= next) continue;
    const Index before = drawn;
    while (covered > next) next = (double(++drawn) + jitter()) * stretch;
    chosen.push_back(i);
    weights.push_back(double(drawn - before) / row_lengths[i]);
  }
  // Copied, because a vectorised sum rounds differently at each alignment.
  const Vector shares = Eigen::Map<Vector>(weights.data(), length(weights));
  return {std::move(chosen), shares / shares.sum()};
}

}  // namespace wdro

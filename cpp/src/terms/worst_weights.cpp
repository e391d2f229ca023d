#include <algorithm>
#include <optional>

#include "wdro/terms/reweighting.hpp"
#include "wdro/terms/table_tilt.hpp"

namespace wdro {
namespace {

double divergence_of(const Ball& ball, ConstSpan weight, ConstSpan q) {
  const auto floored = weight.array().max(1e-300);
  const auto term = [&](double share, double w) {
    return w > 0 ? w * ball.table->phi_above(share / w) : 0;
  };
  switch (ball.divergence) {
    case Divergence::kTabulated:
      return q.binaryExpr(weight, term).sum();
    case Divergence::kKullbackLeibler:
      return (q.array() * (q.array() / floored).max(1e-300).log()).sum();
    case Divergence::kChiSquare:
      return ((q - weight).array().square() / floored).sum();
    default:
      return 0.5 * (q - weight).lpNorm<1>();
  }
}

// Losses between which the smallest ones probably reach the mass `amount`, from a sample of rows.
Range likely_levels(const Vector& loss, double amount) {
  constexpr Index kSample = 2000;
  if (loss.size() < 10 * kSample) return {-kInfinity, kInfinity};
  Vector some(kSample);
  for (Index k = 0; k < kSample; ++k) some[k] = loss[k * loss.size() / kSample];
  std::sort(some.begin(), some.end());
  const double middle = amount * kSample, margin = 4 * std::sqrt(middle) + 4;
  return {middle > margin ? some[Index(middle - margin)] : -kInfinity,
          middle + margin < kSample ? some[Index(middle + margin)] : kInfinity};
}

// The weights less the mass `amount`, taken from the smallest losses by repeated halving.
Vector without_smallest(const Vector& loss, const Vector& own, double amount, Range levels) {
  std::vector<std::pair<double, Index>> rows;
  Vector weight(own.size());
  for (Index i = 0; i < loss.size(); ++i) weight[i] = own[i] * !(loss[i] < levels.bottom);
  double within = 0;
  for (Index i = 0; i < loss.size(); ++i) {
    // One test, because either half alone would be unpredictable.
    if (std::max(loss[i] - levels.top, levels.bottom - loss[i]) > 0) continue;
    rows.emplace_back(loss[i], i);
    within += own[i];
  }
  const double taken = (own - weight).sum();
  if (length(rows) < loss.size() && !(taken <= amount && amount < taken + within)) {
    return without_smallest(loss, own, amount, {-kInfinity, kInfinity});
  }
  amount -= taken;
  auto begin = rows.begin(), end = rows.end();
  while (end - begin > 1) {
    const auto middle = begin + (end - begin) / 2;
    std::nth_element(begin, middle, end);
    double below = 0;
    for (auto row = begin; row < middle; ++row) below += weight[row->second];
    if (below >= amount) {
      end = middle;
    } else {
      for (amount -= below; begin < middle; ++begin) weight[begin->second] = 0;
    }
  }
  weight[begin->second] = std::max(weight[begin->second] - amount, 0.0);
  return weight;
}

// Scales q, cuts it to `most` times the weights, and spreads what it then lacks over the room left.
void pull_under_cap(double most, const Vector& weight, double scale, Vector& q, Workers& workers) {
  const double total = workers.sum(row_chunks(weight), [&](Index first, Index n) {
    auto part = q.segment(first, n);
    return (part = (scale * part).cwiseMin(most * weight.segment(first, n))).sum();
  });
  if (1 - total > 1e-14) q += (1 - total) / (most - total) * (most * weight - q);
}

}  // namespace

void pull_into_ball(Ball ball, const Vector& weight, Vector& q, Workers& workers) {
  const Chunks chunks = row_chunks(weight);
  const double total =
      workers.sum(chunks, [&](Index first, Index n) { return q.segment(first, n).sum(); });
  if (ball.divergence == Divergence::kCvar) {
    if (!(total > 0)) q = weight;
    return pull_under_cap(1 / (1 - ball.radius), weight, total > 0 ? 1 / total : 1, q, workers);
  }
  const double used = workers.sum(chunks, [&](Index first, Index n) {
    auto part = q.segment(first, n);
    const auto own = weight.segment(first, n);
    part *= 1 / total;
    // A table may start just above the density zero, where phi is infinite.
    if (ball.table) part += 2 * ball.table->at(-kInfinity).density * (own - part);
    return divergence_of(ball, own, part);
  });
  if (is_in_ball(used, ball.radius)) return;
  q = std::isfinite(used) ? Vector(weight + ball.radius / used * (q - weight)) : weight;
}

Vector worst_weights(Ball ball, const Vector& loss, const Vector& weight, Workers& workers,
                     Tilt* warm) {
  if (ball.radius == 0) return weight;
  if (ball.divergence == Divergence::kCvar) {
    const Vector tail =
        without_smallest(loss, weight, ball.radius, likely_levels(loss, ball.radius));
    return tail / tail.sum();
  }
  Indices peak;
  double top = -kInfinity, on_peak = 0;
  for (Index i = 0; i < loss.size(); ++i) {
    if (loss[i] < top || !(weight[i] > 0)) continue;
    if (loss[i] > top) top = loss[i], on_peak = 0, peak.clear();
    peak.push_back(i), on_peak += weight[i];
  }
  const auto with_peak = [&](Vector q, double mass) {
    for (const Index i : peak) q[i] += mass * (weight[i] / on_peak);
    return q;
  };
  const double rest =
      length(peak) == (weight.array() > 0).count() ? 0 : std::max(weight.sum() - on_peak, 1e-300);
  if (divergence_of(ball, Eigen::Vector2d(on_peak, rest), Eigen::Vector2d(1, 0)) <= ball.radius) {
    return with_peak(Vector::Zero(loss.size()), 1);
  }
  if (ball.divergence == Divergence::kTotalVariation) {
    const Range levels = likely_levels(loss, ball.radius);
    return with_peak(without_smallest(loss, weight, ball.radius, levels), ball.radius);
  }
  std::unique_ptr<Tilt> cold;
  if (!warm) warm = (cold = std::move(make_tilts(ball, weight, 1, workers)[0])).get();
  warm->respond(loss, kInfinity, false);
  if (!warm->is_inside) pull_into_ball(ball, weight, warm->mass, workers);
  return warm->mass;
}

double worst_mean(Ball ball, const Vector& loss, const Vector& weight, Workers& workers,
                  Tilt* warm) {
  if (!ball.table || ball.radius == 0)
    return worst_weights(ball, loss, weight, workers, warm).dot(loss);
  std::optional<TableTilt> cold;
  TableTilt& tilt = warm ? static_cast<TableTilt&>(*warm)
                         : cold.emplace(*ball.table, ball.radius, weight, workers);
  tilt.respond(loss, kInfinity, false);
  return (weight.array() > 0).select(loss, -kInfinity).maxCoeff() + tilt.bound_below_top();
}

}  // namespace wdro

#include "support.hpp"

namespace wdro::test {
namespace {

struct Point {
  double slope, curvature, value, tangent;
};

Point smoothed(const Loss& loss, double argument, double anchor, double sharpness) {
  Point p{};
  loss.smooth(vector_of({argument}), vector_of({anchor}), sharpness,
              {&p.slope, &p.curvature, &p.value, &p.tangent});
  return p;
}

// The last has a kink between two curved pieces.
std::vector<std::shared_ptr<Loss>> kinked_losses() {
  return {absolute_loss(), hinge_loss(), loss_of({-1, 1}, {0, -1, -1, 0, 0, 0, 0, 1, -1}),
          loss_of({0}, {1, -1, 0, 0.5, 2, 0})};
}

}  // namespace

TEST_CASE("losses have their closed forms") {
  for (const double a : {-30.0, -1.5, 0.0, 0.4, 2.0, 30.0}) {
    CHECK(value_of(*absolute_loss(), a) == std::abs(a));
    CHECK(value_of(*hinge_loss(), a) == std::max(1 - a, 0.0));
    CHECK(std::abs(value_of(*logistic_loss(), a) / std::log1p(std::exp(-a)) - 1) < 1e-13);
  }
}

TEST_CASE("a smoothed kink is the Moreau envelope, and its slope gives the prox") {
  Random random;
  for (const auto& loss : kinked_losses()) {
    for (int trial = 0; trial < 20; ++trial) {
      const double a = random.number(3), anchor = random.number(), s = std::exp(random.number(2));
      const auto cost = [&](double z) {
        return value_of(*loss, z) + anchor * (a - z) + 0.5 * s * (a - z) * (a - z);
      };
      const Point p = smoothed(*loss, a, anchor, s);
      const double least = least_value(cost, 20);
      CHECK(std::abs(p.value - least) < 1e-9);
      CHECK(std::abs(cost(a + (anchor - p.slope) / s) - least) < 1e-9);
    }
  }
}

TEST_CASE("smoothed losses have the right derivatives, and tangents below the loss") {
  Random random;
  auto losses = kinked_losses();
  losses.insert(losses.end(), {huber_loss(), logistic_loss()});
  for (const auto& loss : losses) {
    for (int trial = 0; trial < 20; ++trial) {
      const double a = random.number(3), anchor = random.number(), s = std::exp(random.number(4));
      const Point p = smoothed(*loss, a, anchor, s);
      const Point left = smoothed(*loss, a - 1e-6, anchor, s),
                  right = smoothed(*loss, a + 1e-6, anchor, s);
      CHECK(std::abs((right.value - left.value) / 2e-6 - p.slope) < 1e-6);
      CHECK(std::abs((right.slope - left.slope) / 2e-6 - p.curvature) < 1e-6);
      const auto clearance = [&](double z) {
        return value_of(*loss, z) - p.tangent - p.slope * (z - a);
      };
      CHECK(std::abs(least_value(clearance, 20)) < 1e-9);
    }
  }
}

TEST_CASE("the Tweedie deviance has its closed form and its derivatives") {
  for (const double p : {1.0, 1.003, 1.5, 2.0}) {
    for (const double y : {p < 2 ? 0.0 : 1.0, 0.2, 40.0}) {
      const auto at = [&](double score) {
        Point point{};
        tweedie_loss(p)->smooth(
            vector_of({score}), vector_of({0}), 1,
            {&point.slope, &point.curvature, &point.value, nullptr, nullptr, &y});
        return point;
      };
      const double mean = 3, score = std::log(mean);
      const double half = p == 1   ? (y > 0 ? y * std::log(y / mean) : 0) - y + mean
                          : p == 2 ? std::log(mean / y) + y / mean - 1
                                   : std::pow(y, 2 - p) / ((1 - p) * (2 - p)) -
                                         y * std::pow(mean, 1 - p) / (1 - p) +
                                         std::pow(mean, 2 - p) / (2 - p);
      const Point here = at(score), left = at(score - 1e-6), right = at(score + 1e-6);
      CHECK(std::abs(here.value - 2 * half) < 1e-9);
      CHECK(std::abs((right.value - left.value) / 2e-6 - here.slope) < 1e-6);
      CHECK(std::abs((right.slope - left.slope) / 2e-6 - here.curvature) < 1e-6);
      CHECK(std::isfinite(at(1e6).slope + at(-1e6).slope));
    }
  }
}

}  // namespace wdro::test

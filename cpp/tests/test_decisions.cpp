#include "support.hpp"
#include "wdro/decisions/interior.hpp"

namespace wdro::test {

// Buy at 2 and sell at 5. The variables are the order q and a cost c >= |q - 1|, which is a cone.
TEST_CASE("the interior-point method finds the order that a search finds") {
  using namespace decisions;
  Random random;
  const Index n = 25;
  const Vector demand = random.vector(n, 3).array() + 4, share = random.vector(n).array() + 2;
  for (const double capacity : {2.0, 10.0}) {
    CAPTURE(capacity);
    decisions::Program program;
    program.cost = vector_of({0, 1});
    program.constraints = {{{0, 0, -1}, {1, 1, 1}, {2, 0, 1}}, vector_of({capacity, 0, -1})};
    program.cones = {{ConeKind::kNonnegative, 1}, {ConeKind::kSecondOrder, 2}};
    program.pieces = 2;
    program.samples = demand;
    program.weight = share / share.sum();
    program.outputs = {{{1, 0, 2}, {3, 0, -3}}, vector_of({-5, 0, 0, 0})};
    const auto objective = [&](double order) {
      const double q = std::min(order, capacity);
      const Vector sold = demand.cwiseMin(q);
      return std::abs(q - 1) + 2 * q - 5 * program.weight.dot(sold) + (order - q);
    };

    Workers workers(1, [] {});
    const Iterate found = solve_by_interior_points(program, {}, workers);
    CHECK(found.error < 1e-9);
    CHECK(std::abs(found.x[0] - minimiser(objective, 20)) < 1e-6);
    CHECK(std::abs(found.piece_multipliers.sum() - 1) < 1e-9);
  }
}

}  // namespace wdro::test

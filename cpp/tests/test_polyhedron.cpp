#include "support.hpp"

namespace wdro::test {

TEST_CASE("a feasible point is found from anywhere, even where there is only one") {
  Random random;
  Workers workers(1, [] {});
  for (int draw = 0; draw < 300; ++draw) {
    CAPTURE(draw);
    const Vector inside = random.vector(5), start = inside + random.vector(5, 1 + draw % 7 * 10);
    const Polyhedron set = random_polyhedron(random, inside, 3 + draw % 40, draw % 3);
    const auto found = set.point_near(start, {}, {}, workers);
    REQUIRE(found);
    const Vector slack = set.times(*found) + set.constant;
    CHECK(slack.minCoeff() > -1e-9);
    CHECK(slack.head(set.equations).norm() < 1e-9);
  }
}

TEST_CASE("a chain of tight rows from a limit ends in exact zeros, and held unknowns stay") {
  Workers workers(1, [] {});
  const Polyhedron set =
      polyhedron_of({vector_of({1, 1, 1, 1, 1, -1}), vector_of({1, 0, 0, 0, 0, 0}),
                     vector_of({-0.3, 0.7, 0, 0, 0, 0}), vector_of({0, -0.1, 0.9, 0, 0, 0})},
                    1);
  const Vector x =
      *set.point_near(vector_of({1e-7, 2e-7, -1e-7, 0.25, 0.7}), {1, 2, 3}, {3}, workers);
  CHECK(x.head(4) == vector_of({0, 0, 0, 0.25}));
  CHECK(std::abs(x[4] - 0.75) < 1e-11);
}

TEST_CASE("no point is found in an empty polyhedron") {
  Workers workers(1, [] {});
  for (const double miss : {1e-9, 1.0, 1e9}) {
    const Polyhedron set = polyhedron_of(
        {vector_of({1, 0, -1}), vector_of({0, 1, -1}), vector_of({-1, -1, 2 - miss})});
    CHECK(!set.point_near(Vector::Zero(2), {}, {}, workers));
  }
}

}  // namespace wdro::test

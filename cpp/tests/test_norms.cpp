#include "support.hpp"

namespace wdro::test {

TEST_CASE("projections have their closed forms") {
  const Vector x = vector_of({3, -4, 0});
  CHECK(distance(lp_norm(2)->project(x), vector_of({0.6, -0.8, 0})) < 1e-15);
  CHECK(distance(lp_norm(kInfinity)->project(x), vector_of({1, -1, 0})) == 0);
  CHECK(distance(lp_norm(1)->project(vector_of({1, -0.5, 0.1})), vector_of({0.75, -0.25, 0})) <
        1e-15);
  CHECK(distance(group_norm({0, 0, 1}, vector_of({2.5, 1}))->project(x), vector_of({1.5, -2, 0})) <
        1e-15);
}

// v is the projection exactly if it is in the ball and no point of the ball lies further along
// x - v, that is if (x - v)'v is the dual norm of x - v.
TEST_CASE("projections meet their optimality conditions") {
  Random random;
  for (const auto& norm : all_norms()) {
    for (const double size : {0.05, 1.0, 3.0, 1e6}) {
      const Vector x = random.vector(4, size), v = norm->project(x), normal = x - v;
      CHECK(norm->value(v) <= 1 + 1e-12);
      CHECK(std::abs(normal.dot(v) - norm->dual(normal)) <= 1e-9 * size);
      if (norm->value(x) <= 1) CHECK(distance(v, x) == 0);
    }
  }
}

TEST_CASE("Jacobians agree with finite differences") {
  Random random;
  for (const auto& norm : all_norms()) {
    for (const double size : {0.05, 1.0, 1.5, 3.0, 10.0}) {
      const Vector x = random.vector(4, size);
      Jacobian jacobian;
      norm->project(x, &jacobian);
      for (Index j = 0; j < 4; ++j) {
        const Vector unit = Vector::Unit(4, j);
        const Vector expected =
            derivative([&](const Vector& at) { return norm->project(at); }, x, unit);
        CHECK(distance(jacobian * unit, expected) < 1e-6);
        CHECK(distance(jacobian.to_dense().col(j), expected) < 1e-6);
      }
    }
  }
}

TEST_CASE("no nearby point beats the prox of the dual norm") {
  Random random;
  for (const auto& norm : all_norms()) {
    const Vector x = random.vector(4, 2), prox = norm->dual_prox(x, 0.7);
    const auto cost = [&](const Vector& z) {
      return 0.7 * norm->dual(z) + 0.5 * (z - x).squaredNorm();
    };
    for (int trial = 0; trial < 50; ++trial)
      CHECK(cost(prox) <= cost(prox + random.vector(4, 1e-3)));
  }
}

TEST_CASE("soft thresholding leaves exact zeros") {
  const Vector prox = lp_norm(kInfinity)->dual_prox(vector_of({2, -0.3, -1}), 0.5);
  CHECK(distance(prox, vector_of({1.5, 0, -0.5})) == 0);
}

}  // namespace wdro::test

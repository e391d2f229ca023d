#include "support.hpp"
#include "wdro/certificate.hpp"

namespace wdro::test {
namespace {

// The dual point of the risk |x - center|^2 / 2 at x.
DualPoint quadratic_at(const Vector& x, const Vector& center, std::vector<Vector> multipliers) {
  return {x, {0.5 * (x - center).squaredNorm(), 0, 1}, x - center, std::move(multipliers)};
}

Regulariser lasso(Index penalised, Index width, double weight) {
  return {{lp_norm(kInfinity), first_indices(penalised), Vector::Ones(penalised)},
          weight,
          width,
          1,
          {}};
}

}  // namespace

TEST_CASE("the bound is the optimum at the solution, and below it everywhere") {
  Random random;
  for (const auto& norm : all_norms()) {
    const Vector center = random.vector(4, 3), best = norm->dual_prox(center, 0.5);
    const double optimum = 0.5 * (best - center).squaredNorm() + 0.5 * norm->dual(best);
    const Regulariser regulariser{{norm, first_indices(4), Vector::Ones(4)}, 0.5, 4, 1, {}};
    for (const double error : {0.0, 1e-6, 1e-2, 1.0, 100.0}) {
      const DualPoint point =
          quadratic_at(best + random.vector(4, error), center, {random.vector(4, 5)});
      const double bound = lower_bound(regulariser, point, 0, 1);
      CHECK(bound <= optimum + 1e-9);
      CHECK(bound >= optimum - 1e-9 - 100 * error * (1 + error));
    }
  }
}

// The tangent of (x - 3)^2 / 2 at 0 is 4.5 - 3 x. The penalty |x| covers a third of that slope.
TEST_CASE("a minorant that is too steep is mixed with the floor") {
  const DualPoint point = quadratic_at(vector_of({0}), vector_of({3}), {vector_of({0})});
  CHECK(std::abs(lower_bound(lasso(1, 1, 1), point, 0, 1) - 1.5) < 1e-10);
  CHECK(std::abs(lower_bound(lasso(1, 1, 1), point, -3, 1) + 0.5) < 1e-10);
}

TEST_CASE("an unpenalised unknown may have no more gradient than rounding explains") {
  const auto bound = [](double gradient) {
    const DualPoint point =
        quadratic_at(vector_of({2, gradient}), vector_of({3, 0}), {vector_of({1})});
    return lower_bound(lasso(1, 2, 1), point, 0, 1);
  };
  CHECK(bound(0.9e-11) == 2.5);
  CHECK(bound(1.1e-11) == -kInfinity);
}

// max(1 - 1e-12 x, 0) + 1e-14 |x| has its minimum, 0.01, as far away as 1e12.
TEST_CASE("only the strict bound holds where a tiny gradient is real") {
  Regulariser regulariser = lasso(1, 1, 1e-14);
  const DualPoint point{vector_of({0}), {1, 0, 1}, vector_of({-1e-12}), {vector_of({0})}};
  CHECK(lower_bound(regulariser, point, 0, 1) == 1);
  regulariser.penalised.is_strict = true;
  CHECK(std::abs(lower_bound(regulariser, point, 0, 1) - 0.01) < 1e-15);
}

// The risk (x - 3)^2 / 2 + (y - 4)^2 / 2, and the penalty t = 2 y >= |(0.5 x, 1)|.
TEST_CASE("the epigraph form's bound agrees with a search") {
  const double price = 3;
  const Vector center = vector_of({3, 4});
  const Regulariser regulariser{
      {lp_norm(2), {0}, vector_of({0.5}), 1}, 0.7, 1, 1, Epigraph{price, 2}};
  const auto least_y = [](double x) { return std::hypot(0.5 * x, 1) / 2; };
  const auto objective = [&](double x) {
    const double y = least_y(x);  // the price makes the constraint bind
    return 0.5 * (vector_of({x, y}) - center).squaredNorm() + price * 2 * y;
  };
  const double optimum = least_value(objective, 10);

  // With the multiplier's direction right, the bound varies with x alone.
  const auto bound = [&](double x) {
    const double y = least_y(x), size = (price + (y - 4) / 2) / 0.7;
    const Vector v = size * vector_of({0.5 * x, 1}).normalized();
    return lower_bound(regulariser, quadratic_at(vector_of({x, y}), center, {v}), 0, 1);
  };
  for (double x = -1; x < 5; x += 0.1) CHECK(bound(x) <= optimum + 1e-9);
  CHECK(bound(minimiser(objective, 10)) >= optimum - 1e-6);
}

// With three classes of one unknown each, the penalty is their range. It draws in both ends.
TEST_CASE("multipliers of several classes are corrected together") {
  const Regulariser regulariser{{lp_norm(2), {0}, vector_of({1})}, 1, 1, 3, Epigraph{1, 1}};
  const Vector center = vector_of({-3, 0, 3, 4}), best = vector_of({-2, 0, 2, 4});
  const double optimum = 1 + 4;
  const auto bound = [&](double a, double b, double c) {
    return lower_bound(regulariser,
                       quadratic_at(best, center, {vector_of({a}), vector_of({b}), vector_of({c})}),
                       0, 1);
  };
  CHECK(std::abs(bound(0, 1, 0) - optimum) < 1e-9);
  // A wrong guess is repaired if its error has no cycle, as here, where it is (1, 1, 0) / 2.
  CHECK(std::abs(bound(0.5, 1.5, 0) - optimum) < 1e-9);
  // From nothing the multipliers become (1, 2, 1) / 3, which demand a third more than the price.
  CHECK(std::abs(bound(0, 0, 0) - 0.75 * optimum) < 1e-9);
}

// |x - (3, -2)|^2 / 2 + |x|_1 with x_1 >= 0 and x_0 + x_1 <= 1 is least at (1, 0), where it is 5.
TEST_CASE("multipliers of constraints raise the bound to the constrained optimum, and no further") {
  const Polyhedron set = polyhedron_of({vector_of({0, 1, 0}), vector_of({-1, -1, 1})});
  const Vector center = vector_of({3, -2}), best = vector_of({1, 0});
  const auto bound = [&](const Vector& x, const Vector& prices) {
    return lower_bound(lasso(2, 2, 1), quadratic_at(x, center, {best}), 0, 1, set, prices);
  };
  CHECK(std::abs(bound(best, vector_of({3, 1})) - 5) < 1e-9);
  Random random;
  for (int draw = 0; draw < 500; ++draw) {  // infeasible points, and prices of the wrong sign
    CHECK(bound(best + random.vector(2, 2), random.vector(2, 5)) <= 5 + 1e-9);
  }
}

TEST_CASE("only an equation's multiplier may be negative") {
  const auto bound = [](Index equations) {  // (x - 3)^2 / 2 at 1, with x = 1 or x >= 1
    return lower_bound(lasso(0, 1, 1), quadratic_at(vector_of({1}), vector_of({3}), {Vector()}), 0,
                       1, polyhedron_of({vector_of({1, -1})}, equations), vector_of({-2}));
  };
  CHECK(bound(1) == 2);
  CHECK(bound(0) == -kInfinity);
}

// Both classes may rise together for free, so a price on x_0 >= 0 that nothing cancels is no proof.
TEST_CASE("the penalty takes up no pull that all classes share") {
  const Regulariser regulariser{{lp_norm(2), {0}, vector_of({1})}, 1, 1, 2, Epigraph{1, 1}};
  const DualPoint point{vector_of({-1, -1, 0}), {1, 0, 1}, Vector::Zero(3), {vector_of({0})}};
  const Polyhedron set = polyhedron_of({vector_of({1, 0, 0})});
  CHECK(lower_bound(regulariser, point, 0, 1, set, vector_of({0})) == 1);
  CHECK(lower_bound(regulariser, point, 0, 1, set, vector_of({0.5})) == -kInfinity);
}

}  // namespace wdro::test

#include "support.hpp"
#include "wdro/solver/solver.hpp"

namespace wdro::test {

// The larger size goes through a subsample and screening.
TEST_CASE("a whole solve brackets the optimum that a search finds") {
  for (const Index n : {40, 6000}) {
    CAPTURE(n);
    Random random;
    const Vector x = random.vector(n, 3).array() + 5, y = 2 * x + random.vector(n);
    const double radius = 0.1;
    const auto objective = [&](double coef, double intercept) {
      double total = 0;
      for (Index i = 0; i < n; ++i) total += std::abs(y[i] - coef * x[i] - intercept);
      return total / double(n) + radius * std::hypot(coef, 1);
    };
    const auto with_median = [&](double coef) {
      Vector residual = y - coef * x;
      std::nth_element(residual.data(), residual.data() + n / 2, residual.data() + n);
      return objective(coef, residual[n / 2]);
    };
    const double optimum = least_value(with_median, 10);

    Workers workers(2, [] {});
    Data data;
    data.rows = dense_rows(x.data(), n, 1, 1, true);
    data.features = {0};
    data.target = y;
    data.weight = Vector::Constant(n, 1 / double(n));
    data.moments = data.rows->all_moments(data.weight, workers);
    Program program;
    program.loss = absolute_loss();
    program.penalised = {lp_norm(2), {0}, vector_of({1}), 1};
    program.weight = radius;
    const Result result = Solver(data, workers).solve(program, {});

    CHECK(std::abs(result.objective -
                   objective(result.model.coef(0, 0), result.model.intercept[0])) < 1e-12);
    CHECK(result.lower_bound <= optimum + 1e-10);
    CHECK(result.objective - result.lower_bound <= 1e-6 * result.objective);
  }
}

}  // namespace wdro::test

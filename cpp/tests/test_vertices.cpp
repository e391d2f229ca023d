#include <doctest/doctest.h>

#include "wdro/decisions/vertices.hpp"

namespace {

// sum_j max(j - x, 0) over j = 1, ..., 4, with x >= 0 and x <= most.
wdro::Matrix orders_up_to(double most, const wdro::Matrix& prices) {
  wdro::decisions::Hinges hinges{wdro::Matrix(6, 1), wdro::Vector(6), wdro::Vector(6)};
  hinges.rows << -1, -1, -1, -1, -1, 1;
  hinges.constant << 1, 2, 3, 4, 0, -most;
  hinges.weight << 1, 1, 1, 1, wdro::kInfinity, wdro::kInfinity;
  return wdro::decisions::walk_vertices(hinges, prices, [] {});
}

}  // namespace

TEST_CASE("the vertex walk follows a quantile along its prices") {
  const wdro::Matrix prices{{5, 3.5, 1.5, 0.5, 2.5}}, expected{{0, 1, 3, 3.5, 2}};
  CHECK((orders_up_to(3.5, prices) - expected).norm() < 1e-12);
}

TEST_CASE("the vertex walk gives NaN for an infeasible program") {
  CHECK(orders_up_to(-1, wdro::Matrix::Ones(1, 2)).array().isNaN().all());
}

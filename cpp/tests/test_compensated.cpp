#include "support.hpp"
#include "wdro/compensated.hpp"

namespace wdro::test {

TEST_CASE("a compensated sum keeps what additions and products round away") {
  CompensatedSum sum(1e17);
  sum.add_product(1, 3);
  sum.add_product(-1, 1e17);
  CHECK(sum.value() == 3);

  const double small = std::ldexp(1, -40);
  CompensatedSum square(-1);
  square.add_product(1 + small, 1 - small);
  CHECK(square.value() == -small * small);
}

// Cassini's identity: F(n - 1) F(n + 1) - F(n)^2 is 1 or -1, while its terms reach 1e28.
TEST_CASE("a compensated product is exact where its terms cancel") {
  double before = 0, now = 1, expected = -1;
  for (int n = 1; n <= 70; ++n, expected = -expected) {
    const double next = before + now;
    const Matrix row = vector_of({before, -now}).transpose();
    CHECK(compensated_product(row, vector_of({next, now}))[0] == expected);
    before = now, now = next;
  }
}

}  // namespace wdro::test

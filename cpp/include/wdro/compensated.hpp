// Sums of products with twice the digits of a double (Ogita, Rump and Oishi, 2005).
#pragma once

#include <cmath>

#include "wdro/types.hpp"

namespace wdro {

// The rounding error of each product and each addition is itself a double, and is kept.
class CompensatedSum {
 public:
  explicit CompensatedSum(double first = 0) : sum_(first) {}

  void add_product(double a, double b) {
    // Not a * b, which the compiler may fuse with the addition below.
    const double product = std::fma(a, b, 0.0), total = sum_ + product, taken = total - sum_;
    error_ += std::fma(a, b, -product) + ((sum_ - (total - taken)) + (product - taken));
    sum_ = total;
  }

  double value() const { return sum_ + error_; }

 private:
  double sum_, error_ = 0;
};

// matrix * vector, accurate even where the terms of a row cancel to 1e-16 of their size.
Vector compensated_product(const Eigen::Ref<const Matrix>& matrix, ConstSpan vector);

}  // namespace wdro

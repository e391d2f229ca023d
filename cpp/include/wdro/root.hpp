#pragma once

#include <cmath>

#include "wdro/types.hpp"

namespace wdro {

// Where an increasing function f comes within `tolerance` of zero, given f(low) < 0 < f(high).
// Secant steps, with a bisection whenever they stop shrinking the bracket. The result is the last
// point passed to f, so a caller may keep what f computed there.
template <class F>
double find_root(F f, double low, double f_low, double high, double f_high, double tolerance) {
  double x = high, f_x = f_high, previous = low, f_previous = f_low;
  double width = high - low;
  for (int step = 1; step <= 200; ++step) {
    double next = x - f_x * (x - previous) / (f_x - f_previous);
    if (step % 3 == 0) {
      if (high - low > 0.5 * width && std::abs(f_x) > 0.1 * std::abs(f_previous)) next = low;
      width = high - low;
    }
    if (!(next > low && next < high)) next = 0.5 * (low + high);
    previous = x;
    f_previous = f_x;
    x = next;
    f_x = f(x);
    (f_x < 0 ? low : high) = x;
    const bool exhausted = high - low <= 2 * kEpsilon * (std::abs(low) + std::abs(high));
    if (!(std::abs(f_x) > tolerance) || exhausted) break;
  }
  return x;
}

}  // namespace wdro

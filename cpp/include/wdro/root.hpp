#pragma once

#include <algorithm>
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

// The same from a guess, for an f that returns its value and its slope. If f stays negative the
// result is `high`.
template <class F>
double newton_root(F f, double guess, double low, double high, double tolerance) {
  double x = guess > low ? std::min(guess, high) : low, last_size = kInfinity;
  bool has_tried_high = false;
  for (int step = 0; step < 300; ++step) {
    const auto [value, slope] = f(x);
    has_tried_high |= value >= 0 || x == high;
    (value < 0 ? low : high) = x;
    double next = x - value / slope;
    if (!(std::abs(value) > tolerance) || low == high || next == x) break;
    if (!(next > low && next < high) || (step > 3 && std::abs(value) > 0.7 * last_size)) {
      next = has_tried_high ? 0.5 * (low + high) : high;
      if (has_tried_high && (next == low || next == high)) break;
    }
    last_size = std::abs(value);
    if (step < 299) x = next;
  }
  return x;
}

}  // namespace wdro

// Newton's method sees no curvature just outside a smoothed kink, so it overshoots that kink again
// and again. The primal-dual variant of Chan, Golub and Mulet tracks what the last linearisation
// predicted for each multiplier, and keeps curvature where the prediction was wrong. Predictions
// come true near the solution, so the last steps are Newton's own.
#pragma once

#include <algorithm>
#include <cmath>

#include "wdro/tuning.hpp"

namespace wdro {

// The derivative of clamp(x, 0, width), tempered by the value that was predicted for it.
inline double tempered_clamp_slope(double x, double width, double predicted) {
  const double error = x < 0 ? predicted : width - predicted, half = 0.5 * width;
  const double outside = std::min(std::max(error, 0.0), half) / std::max(std::abs(x - half), half);
  const bool is_inside = (x >= 0) & (x < width);  // not &&, whose branch would not vectorise
  return is_inside ? 1 : error > kTuning.tempering.least_error * width ? outside : 0;
}

// For x outside a round ball: how far the predicted projection, once inside the ball, reaches
// towards the true one, from 0 to 1. That share of the radial curvature is removed.
inline double agreement(double inner_product, double length, double predicted_length,
                        double radius) {
  return std::clamp(inner_product / (length * std::max(predicted_length, radius)), 0.0, 1.0);
}

}  // namespace wdro

#pragma once

#include <memory>

#include "wdro/losses/loss.hpp"

namespace wdro {

// A convex piecewise linear-quadratic loss. Row k of `pieces` is (a, b, c) for a x^2 + b x + c
// between knots k - 1 and k.
std::shared_ptr<Loss> piecewise_loss(const Vector& knots, const Matrix& pieces);

// log(1 + exp(-margin))
std::shared_ptr<Loss> logistic_loss();

// The Tweedie deviance of the mean exp(score), for a power from 1 (Poisson) to 2 (gamma).
std::shared_ptr<Loss> tweedie_loss(double power);

}  // namespace wdro

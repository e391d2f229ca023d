#pragma once

#include <memory>

#include "wdro/cones.hpp"
#include "wdro/decisions/program.hpp"

namespace wdro::decisions {

// The weights q in a divergence ball that answer the rows' losses T. Their optimality conditions
// have two more unknowns g, and are linearised as
//
//   dq = rate (dT - loading dg) + drift,      stiffness dg - loading'dq = imbalance.
class Adversary {
 public:
  virtual ~Adversary() = default;
  // Sets `rate`, `loading` and `stiffness`.
  virtual void move_to(const Array& loss, const Array& q) = 0;
  // Sets `drift` and `imbalance`, once `pairs` has its deficit.
  virtual void aim() = 0;
  // Sets the step of `pairs`.
  virtual void follow(const Array& loss_step, const Array& q_step, const Eigen::Vector2d& step) = 0;
  // What the conditions' residuals are worth in the objective.
  virtual double priced_residual() const = 0;

  Eigen::Vector2d unknowns, imbalance;
  Pairs pairs;
  Array rate, drift;
  Eigen::MatrixX2d loading;
  Eigen::Matrix2d stiffness;
};

// It starts at q = weight, near the central path for `mu`.
std::unique_ptr<Adversary> make_adversary(Ball ball, const Vector& weight, const Array& loss,
                                          double mu);

}  // namespace wdro::decisions

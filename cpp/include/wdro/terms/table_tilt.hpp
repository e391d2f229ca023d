#pragma once

#include "wdro/terms/divergence_table.hpp"
#include "wdro/terms/reweighting.hpp"

namespace wdro {

// The density is the table's at rate * score + level. The level makes the weights sum to one, and
// the rate is the largest up to the sharpness that keeps them in the ball. The proximal term is the
// Bregman distance of phi, so the anchor is the last round's phi'(density).
class TableTilt final : public Tilt {
 public:
  TableTilt(const DivergenceTable& table, double radius, const Vector& weight, Workers& workers);

  void respond(ConstSpan loss, double sharpness, bool with_curvature) override;
  double movement(double sharpness) const override;
  void reanchor() override;

  // After a response of infinite sharpness: the dual bound on the worst mean, less the top loss.
  double bound_below_top() const;

 private:
  // Sums over the rows, with their derivatives in the level and in the logarithm of the rate.
  struct Sums {
    double total, total_by_level, total_by_rate, used, used_by_level, used_by_rate;
  };
  Sums evaluate();
  // Newton steps in both unknowns. False unless they converge at once, as they do from close by.
  bool step_in_both(double high);
  void search_in_turn(double low, double high);

  const DivergenceTable& table_;
  double radius_, level_, used_ = 0;
  Vector anchor_mass_;
};

}  // namespace wdro

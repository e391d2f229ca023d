#pragma once

#include "wdro/terms/risk.hpp"

namespace wdro {

// sum_i w_i loss(a_i). The Hessian is A' diag(w curvature) A.
class MeanRisk final : public Risk {
 public:
  // Every multiplier starts at `anchor`.
  MeanRisk(const Sample& sample, const Loss& loss, double anchor);

  double value_at(const Vector& x) const override;
  // The exact risk at the current point.
  double value() const { return mean_loss(argument_.col(0)); }
  Minorant minorant() const override;
  void forget_passes() override;

  double slope(double step) override;
  Trial trial(double step) override;
  void advance(double step) override;
  Vector gradient() override;
  double movement() const override { return movement_; }
  void add_hessian(Matrix& lower) override;
  Vector hessian_times(const Vector& v) const override;
  void add_outline(Outline& outline) const override;
  void reanchor() override { anchor_ = multiplier_; }

  const auto& multiplier() const { return multiplier_; }
  void set_anchor(const Vector& anchor) { anchor_ = anchor; }
  // The number of rows on which the smoothed loss is curved.
  Index curved_rows() const { return curved_rows_; }

 private:
  double mean_loss(ConstSpan argument) const;
  // Curvatures are stored in this unit. At a kink they are then the same in every round, and the
  // Gram matrix carries over.
  double curvature_unit() const { return loss_.has_kinks() ? sharpness_ : 1; }

  const Loss& loss_;
  Eigen::Map<Vector> anchor_, multiplier_, weighted_curvature_;
  Vector predicted_;  // empty unless the curvature is tempered
  double movement_ = 0;
  Index curved_rows_ = 0;
  RunningSum gradient_;
  RunningGram gram_;
};

}  // namespace wdro

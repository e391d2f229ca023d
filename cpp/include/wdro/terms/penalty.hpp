#pragma once

#include <memory>

#include "wdro/terms/risk.hpp"

namespace wdro {

// The part of the objective that is a dual norm of the penalised vector z = B x + b:
//   weight dual(z) = weight max over |v| <= 1 of v'z.
// Smoothed, its multipliers are v = project(anchor + s z), its gradient is weight B'v, and its
// Hessian is weight s B'J B, where J is the Jacobian of the projection.
class Penalty : public Term {
 public:
  Penalty(Penalised penalised, double weight, double typical_slope, Index width, Index classes);

  const Penalised& penalised() const { return penalised_; }

  // Starts from the multipliers of the same penalty at another weight.
  virtual void inherit(const Penalty& other);

  // For working sets, which need a single part. The multipliers that would cancel this gradient;
  // whether the proximal step leaves an entry nonzero; and the multipliers to be anchored next.
  Vector pull(const Vector& risk_gradient) const;
  bool is_active(Index entry) const;
  Vector& multiplier() { return parts_[0].multiplier; }

  // Zeroes the unknowns that the proximal step zeroes.
  Vector with_zeros(Vector x) const;
  virtual Vector feasible(Vector x) const { return x; }
  // The exact value at a feasible x.
  virtual double value_at(const Vector& x) const = 0;
  // An estimate of this term's share of the duality gap, with its rounding error taken off.
  virtual double gap() const = 0;

  // The certificate's inputs.
  virtual Regulariser regulariser() const { return {penalised_, weight_, width_, classes_, {}}; }
  std::vector<Vector> multipliers() const;

  void move_to(const Vector& x) override;
  void aim(const Vector& direction) override;
  void advance(double step) override;
  void reanchor() override;
  void set_sharpness(double sharpness) override;

 protected:
  // The multipliers of one pair of blocks.
  struct Part : BlockPair {
    Vector anchor, shifted, multiplier;
    Vector predicted;  // by the last Newton step; empty before the first
    Jacobian jacobian;
  };

  // anchor + s z, at `step` along the direction.
  Vector shifted(const Part& part, double step) const;
  void add_part_hessian(const Part& part, Matrix& lower) const;
  void add_part_outline(const Part& part, Outline& outline) const;

  Penalised penalised_;
  double weight_, typical_slope_;
  Index width_, classes_;
  double sharpness_ = 1;
  std::vector<Part> parts_;
  Vector x_, direction_;
};

// weight * dual(penalised vector)
std::unique_ptr<Penalty> norm_penalty(Penalised penalised, double weight, double typical_slope,
                                      Index width);

// price * t, where t bounds the dual norm of every part and is the last unknown times
// `unit`. `weight` is the expected size of the multiplier of that constraint.
std::unique_ptr<Penalty> bound_penalty(Penalised penalised, double price, double unit,
                                       double weight, double typical_slope, Index width,
                                       Index classes);

}  // namespace wdro

#pragma once

#include <memory>

#include "wdro/terms/risk.hpp"

namespace wdro {

// The vector whose dual norm is penalised: multiplier[k] times unknown[k], then `fixed` unless it
// is zero. With several classes there is one such vector for each pair of their blocks of unknowns.
struct Penalised {
  std::shared_ptr<const Norm> norm;
  Indices unknown;
  Vector multiplier;
  double fixed = 0;
  // Whether the certificate must cancel these unknowns' gradient exactly, with no allowance.
  bool is_strict = false;

  Index size() const { return length(unknown) + (fixed != 0); }
  // A typical multiplier: the size of the penalised vector for unknowns of size one.
  double unit() const;
};

// The part of the objective that is a dual norm of the unknowns. Its multipliers lie in the unit
// ball of the norm, and enter the gradient times `weight`.
class Penalty : public Term {
 public:
  Penalty(Penalised penalised, double weight, double typical_slope, Index width, Index classes);

  const Penalised& penalised() const { return penalised_; }

  // Starts from the multipliers of the same penalty at another weight.
  void inherit(const Penalty& other);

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

  // A bound on the minimum of risk plus penalty, or -infinity if the multipliers give none.
  // `risk_gradient` belongs to `minorant`, and `floor` is a lower bound on the loss.
  double lower_bound(const Minorant& minorant, const Vector& risk_gradient, double floor) const;

  void move_to(const Vector& x) override;
  void aim(const Vector& direction) override;
  void advance(double step) override;
  void reanchor() override;
  void set_sharpness(double sharpness) override;

 protected:
  // The penalised vector of one pair of blocks. Without classes, `minus` is -1.
  struct Part {
    Index plus, minus;
    Vector anchor, shifted, multiplier;
    Vector predicted;  // by the last Newton step; empty before the first
    Jacobian jacobian;
  };

  // The linear map from unknowns to a part, and its transpose times `scale`, added to `out`.
  Vector extract(const Part& part, const Vector& x, bool add_fixed) const;
  void scatter(const Part& part, const Vector& v, double scale, Vector& out) const;
  Vector shifted(const Part& part, double step) const;
  void add_part_hessian(const Part& part, Matrix& lower) const;
  void add_part_outline(const Part& part, Outline& outline) const;

  // With the dual point scaled by s, feasibility reads s * (demand - supply) <= budget.
  struct Budget {
    double budget, supply, offset;
  };
  virtual Budget budget(const Vector& risk_gradient, double allowance) const = 0;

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

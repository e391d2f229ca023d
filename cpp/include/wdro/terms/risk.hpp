#pragma once

#include "wdro/certificate.hpp"
#include "wdro/data/sample.hpp"
#include "wdro/data/slab.hpp"
#include "wdro/losses/loss.hpp"
#include "wdro/terms/reweighting.hpp"
#include "wdro/terms/term.hpp"

namespace wdro {

// Adds up part(first, n) over blocks of rows that fit the cache; for a callback, over all at once.
template <class Part>
auto sum_blocks(const Sample& sample, bool is_native, double row_cost, Part part) {
  constexpr Index kBlock = 512;
  if (!is_native) return part(0, sample.size());
  return sample.workers().sum(Chunks(sample.size(), row_cost), [&](Index first, Index n) {
    auto total = part(first, std::min(kBlock, n));
    for (Index done = kBlock; done < n; done += kBlock) {
      total += part(first + done, std::min(kBlock, n - done));
    }
    return total;
  });
}

// The part of the objective that sums over rows: R(x) = f(a), with the arguments a = offset + A x.
// Its multipliers u are one slope per row. With the rows' weights w, the gradient is A'(w u), and
//   R(x') >= sum_i w_i (u_i a'_i - conjugate(u_i))  for every x'
// is the minorant.
class Risk : public Term {
 public:
  // The slab gets `spare` vectors for the subclass.
  Risk(const Sample& sample, Index outputs, Index spare = 0);

  const Sample& sample() const { return sample_; }
  // The exact risk at x, from a fresh pass.
  virtual double value_at(const Vector& x) const = 0;
  virtual Minorant minorant() const = 0;
  // Call after the sample's columns have changed.
  virtual void forget_passes() { exact_at_.resize(0); }

  // The smoothed risk and its slope, `step` along the direction. At 0 only the value counts.
  struct Trial {
    double value, slope;
  };
  virtual Trial trial(double step);
  // Of any row's argument along the direction, as a share of the argument if that is far out.
  virtual double largest_move() const;

  void move_to(const Vector& x) override;
  void aim(const Vector& direction) override;
  void advance(double step) override;
  void set_sharpness(double sharpness) override { sharpness_ = sharpness; }

  // One column per output: the residuals, margins or scores, and their change along the direction.
  const auto& argument() const { return argument_; }
  const auto& change() const { return change_; }

  // Whether an approximate Hessian will do.
  void set_rough(bool is_rough) { is_rough_ = is_rough; }

 protected:
  bool is_rough_ = false;
  Matrix arguments(const Vector& x, bool add_offset) const;
  // A stretch of the first output's arguments, `step` along the direction.
  Vector arguments_at(double step, Index first, Index n) const;
  const double* responses(Index first) const { return sample_.responses(first); }

  template <class Part>
  auto sum_blocks(bool is_native, Part part) const {
    return wdro::sum_blocks(sample_, is_native, row_cost_, part);
  }

  const Sample& sample_;
  Index outputs_;
  double row_cost_ = 20;
  double sharpness_ = 1;
  Slab slab_;
  Eigen::Map<Matrix> argument_, change_;

 private:
  void multiply(const Vector& x, bool add_offset, Eigen::Ref<Matrix> out) const;

  Vector exact_at_;  // the point of the last pass, until a step leaves it
};

// A' (weight * u) for a u that changes from call to call. Only the rows that changed are read.
class RunningSum {
 public:
  explicit RunningSum(Slab& slab) : counted_(slab.take_vector()) {}
  const Vector& update(const Sample& sample, ConstSpan u);
  void forget() { sum_.resize(0); }

 private:
  Eigen::Map<Vector> counted_;
  Vector sum_;
  double largest_ = 0;
};

// Likewise A' diag(d) A.
class RunningGram {
 public:
  explicit RunningGram(Slab& slab) : counted_(slab.take_vector()) {}
  const Matrix& update(const Sample& sample, ConstSpan d);
  void forget() { lower_.resize(0, 0); }

 private:
  Eigen::Map<Vector> counted_;
  Matrix lower_;
  double largest_total_ = 0, largest_trace_ = 0;
};

// sqrt(mean a^2)
std::unique_ptr<Risk> root_mean_square_risk(const Sample& sample);

// mean [log sum_k exp(a_k) - a_class], with a_k = A x_k.
// The unknowns are one block of coefficients per class. With a ball, the mean is the largest in it.
std::unique_ptr<Risk> softmax_risk(const Sample& sample, Index classes, Ball ball = {});

// max over q in the ball of sum_i q_i loss(a_i)
std::unique_ptr<Risk> reweighted_risk(const Sample& sample, const Loss& loss, Ball ball,
                                      double typical_slope);

// One of the two things that an adversary may do to a row: its loss becomes
// loss(sign a + shift t) - price t, where t is the last unknown and bounds the penalty.
struct Move {
  double sign, shift, price;
};

// mean max over the two moves of [loss(sign a + shift t) - price t]
std::unique_ptr<Risk> worst_move_risk(const Sample& sample, const Loss& loss, Move first,
                                      Move second, double typical_slope);

}  // namespace wdro

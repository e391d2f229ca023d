#pragma once

#include "wdro/solver/lagrangian.hpp"
#include "wdro/terms/worst_group_risk.hpp"

namespace wdro {

// With a_i the residual or margin of row i and P the dual norm of the penalised vector:
enum class Objective {
  kMean,        // mean loss(a) + weight P
  kRootMean,    // sqrt(mean a^2) + weight P
  kLabelFlip,   // min over t >= P of weight t + mean max(loss(a), loss(-a) - flip_price t)
  kWorstShift,  // mean max(loss(a - weight P), loss(a + weight P))
  kReweighted,  // the largest mean loss(a) over a divergence ball, with no penalty
  kSoftmax,     // mean multiclass log-loss + weight max_jk P(class j - class k), or in a ball
};

struct Program {
  Objective objective = Objective::kMean;
  std::shared_ptr<const Loss> loss;  // unused by kRootMean and kSoftmax
  double lipschitz = 1;
  // If NaN, a generous guess is used, and the lower bound is only an estimate.
  double loss_floor = 0;
  Penalised penalised;
  double weight = 0;
  double flip_price = 0;
  Ball ball;
  Index classes = 1;
  // Given for a LinkedLoss, which cannot be probed without rows.
  double typical_slope = 0;
  // Whether the loss differs from that of the program that was solved before.
  bool has_new_loss = false;
  // If given, the risk is the largest of theirs. That is not exact for kLabelFlip.
  std::shared_ptr<const RowGroups> groups = nullptr;

  // Whether the unknowns end with a bound t on the penalty.
  bool has_bound() const {
    return objective != Objective::kMean && objective != Objective::kRootMean &&
           objective != Objective::kReweighted;
  }

  Program pooled() const {
    Program other = *this;
    other.groups = nullptr;
    return other;
  }

  bool has_same_risk(const Program& other) const {
    return !has_new_loss && objective == other.objective && objective != Objective::kLabelFlip &&
           objective != Objective::kWorstShift && ball.radius == 0 && other.ball.radius == 0 &&
           groups == other.groups;
  }

  Scales scales(double typical_argument) const;
  // The multiplier that centres the smoothing on the kink.
  double middle_slope(const Scales& scales) const;
  std::unique_ptr<Risk> risk(const Sample& sample, const Scales& scales) const;
  std::unique_ptr<Penalty> penalty(Index width, const Scales& scales) const;
};

}  // namespace wdro

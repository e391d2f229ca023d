#include "wdro/solver/program.hpp"

#include "wdro/terms/mean_risk.hpp"

namespace wdro {

namespace {

// The size of the bound t at which it has a typical effect on the objective.
double bound_unit(const Program& program, const Scales& scales) {
  const double slope = program.objective == Objective::kWorstShift ? 1 : scales.slope;
  const double unit =
      std::min(std::max(program.penalised.unit(), program.penalised.fixed), slope / program.weight);
  return program.flip_price > 0 ? std::max(unit, slope / program.flip_price) : unit;
}

}  // namespace

Scales Program::scales(double typical_argument) const {
  // A response that moves shifts every residual, however well the model fits.
  if (objective == Objective::kWorstShift) typical_argument += weight * penalised.fixed;
  Scales scales{typical_argument, 1, loss_floor};
  if (!loss) return scales;
  Vector values = Vector::Zero(3);
  double secant = typical_slope;
  if (secant == 0) {
    loss->value(Eigen::Vector3d(-typical_argument, 0, typical_argument), values);
    secant = (std::max(values[0], values[2]) - values[1]) / typical_argument;
  }
  scales.slope = secant > 0 ? secant : std::isfinite(lipschitz) ? lipschitz : 1;
  if (std::isnan(loss_floor))
    scales.floor = values.minCoeff() - kTuning.certificate.guessed_floor_depth * scales.loss();
  return scales;
}

double Program::middle_slope(const Scales& scales) const {
  if (typical_slope > 0 || !std::isfinite(lipschitz)) return 0;
  Vector values(2);
  const double reach = 1e3 * scales.argument;
  loss->value(Eigen::Vector2d(-reach, reach), values);
  return (values[1] - values[0]) / (2e3 * scales.argument);
}

std::unique_ptr<Risk> Program::risk(const Sample& sample, const Scales& scales) const {
  if (groups) {
    return std::make_unique<WorstGroupRisk>(
        sample, groups, [&](const Sample& own) { return pooled().risk(own, scales); }, classes,
        scales.slope, !loss || loss->is_native());
  }
  const double unit = bound_unit(*this, scales);
  switch (objective) {
    case Objective::kRootMean:
      return root_mean_square_risk(sample);
    case Objective::kSoftmax:
      return softmax_risk(sample, classes, ball);
    case Objective::kLabelFlip:
      return worst_move_risk(sample, *loss, {1, 0, 0}, {-1, 0, flip_price * unit}, scales.slope);
    case Objective::kWorstShift:
      return worst_move_risk(sample, *loss, {1, -weight * unit, 0}, {1, weight * unit, 0},
                             scales.slope);
    case Objective::kReweighted:
      return reweighted_risk(sample, *loss, ball, scales.slope);
    default:
      return std::make_unique<MeanRisk>(sample, *loss, middle_slope(scales));
  }
}

std::unique_ptr<Penalty> Program::penalty(Index width, const Scales& scales) const {
  // With nothing to penalise the weight is immaterial, but it must not be zero.
  const double positive = weight > 0 ? weight : 1;
  if (!has_bound()) return norm_penalty(penalised, positive, scales.slope, width);
  const double unit = bound_unit(*this, scales);
  if (objective == Objective::kWorstShift) {
    return bound_penalty(penalised, 0, unit, positive * scales.slope, scales.slope, width, classes);
  }
  return bound_penalty(penalised, positive, unit, positive, scales.slope, width, classes);
}

}  // namespace wdro

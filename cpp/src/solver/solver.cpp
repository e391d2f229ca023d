#include "wdro/solver/solver.hpp"

#include <utility>

#include "wdro/solver/interior_point.hpp"
#include "wdro/solver/subsample.hpp"
#include "wdro/solver/variation_screening.hpp"
#include "wdro/solver/working_set.hpp"

namespace wdro {

Solver::Solver(Data data, Workers& workers, std::optional<Partitions> partitions,
               Polyhedron constraints)
    : coordinates_(data, frame_of(data), constraints.rows() > 0),
      sample_(coordinates_.sample(std::move(data), workers)),
      partitions_(std::move(partitions)),
      rows_(partitions_ ? partitions_->rows : sample_.size()),
      constraints_(coordinates_.to_unknowns(std::move(constraints)), workers),
      origin_(constraints_.polyhedron().point_near(
          Vector::Zero(sample_.width() * coordinates_.frame().classes), {}, {}, workers)) {}

Result Solver::solve(Program program, const Settings& settings) {
  auto started = Deadline::clock::now();
  program.penalised = coordinates_.to_unknowns(std::move(program.penalised));
  program.classes = coordinates_.frame().classes;
  const Scales scales = program.scales(coordinates_.frame().typical_argument);
  Effort effort{0, settings.step_limit, settings.report, settings.deadline, settings.is_trial};
  auto penalty = program.penalty(sample_.width(), scales);
  if (penalty_) penalty->inherit(*penalty_);
  penalty_ = std::move(penalty);
  constraints_.reanchor();
  constraints_.set_slopes(scales.slope, program.weight * program.penalised.unit());
  Start start = first_estimate(program, scales, *penalty_, effort);

  prepare_risk(program, scales);
  risk_->set_rough(settings.is_trial);
  Lagrangian method(*risk_, *penalty_, constraints_, scales, effort);
  method.system().stored() = std::move(wide_);
  Bounds bounds;
  Result result;
  const auto record = [&](Algorithm algorithm) {
    const auto since = std::exchange(started, Deadline::clock::now());
    const std::chrono::duration<double> taken = started - since;
    result.tries.push_back({algorithm, bounds.gap(scales), taken.count()});
  };
  const auto is_solved_by = [&](std::optional<Algorithm> algorithm) {
    if (!algorithm || settings.check_minimiser) return false;
    const bool is_solved = run(*algorithm, method, settings.tolerance, start, bounds);
    record(*algorithm);
    return is_solved;
  };
  if (!is_solved_by(algorithm_apart())) {
    method.start(start.x, start.sharpness);
    if (bands_) {
      const double share = double(bands_->curved_rows()) / double(rows_);
      start.sharpness = screening_sharpness(share, start.sharpness, rows_, sample_.width());
    }
    if (!is_solved_by(shortcut())) {
      result.has_minimiser = solve_directly(method, settings, bounds);
      record(Algorithm::kRounds);
    }
  }
  // What a working set stored is of its own columns.
  if (!suits_working_set(sample_, program.penalised)) wide_ = method.system().stored();
  if (!constraints_.is_empty() && !std::isfinite(bounds.upper)) {
    Vector x = Vector::Zero(start.x.size());
    x.head(origin_->size()) = *origin_;
    offer(x, bounds);
  }
  result.highest_bound = std::max(bounds.lower, bounds.highest);
  previous_ = {bounds.x, start.sharpness};
  if (settings.is_trial && !bands_) {
    // The next trial goes on from the last round but one. Blunt rounds would undo the warm start.
    const double back = kTuning.sharpness.usual_growth;
    previous_->sharpness = {std::max(method.sharpness().risk / back, start.sharpness.risk),
                            std::max(method.sharpness().penalty / back, start.sharpness.penalty)};
    risk_->reanchor();
  }
  clear_dust(scales, settings.tolerance, bounds);
  result.model = coordinates_.to_model(bounds.x);
  result.objective = bounds.upper = final_objective(method, bounds);
  result.lower_bound = bounds.best_lower(scales);
  result.close_fit = scales.close_fit();
  result.steps = effort.steps;
  if (program.groups) result.mixture = static_cast<const WorstGroupRisk&>(*risk_).mixture();
  return result;
}

Start Solver::first_estimate(const Program& program, const Scales& scales, Penalty& penalty,
                             Effort& effort) {
  const Index size = sample_.width() * program.classes + program.has_bound();
  const double blunt = scales.blunt_sharpness();
  Start start{Vector::Zero(size), {blunt, blunt}};
  start.x.head(origin_->size()) = *origin_;
  if (previous_) {
    const Index shared = std::min(size, previous_->x.size());
    start.x.head(shared) = previous_->x.head(shared);
    return {start.x, previous_->sharpness};
  }
  std::optional<Sample> drawn;
  if (!partitions_) {
    if (subsample_size(sample_) == 0) return start;
    row_lengths_ = sample_.row_lengths();
    if (may_screen_variation(program)) return start;
    const Draw draw = draw_rows(sample_.weight(), row_lengths_, subsample_size(sample_));
    drawn = sample_.subsample(draw.rows, draw.weight);
  }
  const Sample& subsample = drawn ? *drawn : sample_;
  const auto risk = program.pooled().risk(subsample, scales);
  const auto* mean = dynamic_cast<const MeanRisk*>(risk.get());
  Lagrangian method(*risk, penalty, constraints_, scales, effort);
  const auto& tuning = kTuning.subsample;
  method.start(start.x, {blunt, tuning.penalty_lead * blunt});
  // Sharpening stops where the subsample's own noise would exceed the smoothing.
  const double noise_rows =
      tuning.curved_per_uncertain_row * std::sqrt(double(subsample.size()) * subsample.width());
  for (int round = 0; round < tuning.rounds; ++round) {
    method.minimise(tuning.round_tolerance, tuning.steps_per_round);
    if (method.is_within(tuning.tolerance) || (mean && mean->curved_rows() <= noise_rows)) break;
    method.next_round();
  }
  const double small_gap = tuning.round_tolerance * scales.loss();
  for (int round = 0; round < tuning.penalty_rounds && method.penalty_gap() > small_gap; ++round) {
    method.next_penalty_round();
    method.minimise(tuning.round_tolerance, tuning.steps_per_round);
  }
  if (program.groups) return {method.x(), start.sharpness};
  if (!may_screen(program)) return {method.x(), method.sharpness()};
  const double share = double(mean->curved_rows()) / double(subsample.size());
  return {method.x(), screening_sharpness(share, method.sharpness(), rows_, sample_.width())};
}

void Solver::prepare_risk(const Program& program, const Scales& scales) {
  if (risk_ && !partitions_ && program.has_same_risk(program_)) return;
  bands_.reset();
  risk_.reset();  // first, so that its memory is used again
  program_ = program;
  if (partitions_) {
    const auto remote =
        std::make_shared<RemoteRisk>(sample_, *partitions_, program_, coordinates_.frame());
    risk_ = remote;
    if (may_screen(program)) bands_ = remote;
    return;
  }
  risk_ = program.risk(sample_, scales);
  if (!may_screen(program)) return;
  bands_ = local_bands(static_cast<const MeanRisk&>(*risk_), piece_finder(scales));
}

PieceFinder Solver::piece_finder(const Scales& scales) const {
  return {sample_,        row_lengths_,
          *program_.loss, program_.lipschitz,
          scales.slope,   sample_.weight().dot(row_lengths_)};
}

bool Solver::may_screen_variation(const Program& program) const {
  return program.objective == Objective::kReweighted && program.ball.is_polyhedral() &&
         !program.groups && program.loss->has_kinks() && std::isfinite(program.lipschitz) &&
         row_lengths_.size() > 0;
}

bool Solver::may_screen(const Program& program) const {
  return program.objective == Objective::kMean && !program.groups && program.loss->has_kinks() &&
         (partitions_ || row_lengths_.size() > 0);
}

std::optional<Algorithm> Solver::algorithm_apart() const {
  if (may_screen_variation(program_)) return Algorithm::kVariationScreening;
  if (!partitions_ && constraints_.is_empty() && program_.objective == Objective::kMean &&
      !program_.groups && suits_interior_point(sample_, *program_.loss, penalty_->penalised())) {
    return Algorithm::kInteriorPoint;
  }
  return std::nullopt;
}

std::optional<Algorithm> Solver::shortcut() const {
  if (!program_.has_bound() && !program_.groups && constraints_.is_empty() &&
      suits_working_set(sample_, penalty_->penalised())) {
    return Algorithm::kWorkingSets;
  }
  if (bands_) return Algorithm::kScreening;
  return std::nullopt;
}

bool Solver::run(Algorithm algorithm, Lagrangian& method, double tolerance, Start& start,
                 Bounds& bounds) {
  switch (algorithm) {
    case Algorithm::kVariationScreening:
      return solve_by_variation_screening(method, program_, piece_finder(method.scales()),
                                          tolerance, start, bounds);
    case Algorithm::kInteriorPoint:
      return solve_by_interior_point(method, *program_.loss, tolerance, start, bounds);
    case Algorithm::kWorkingSets:
      return solve_on_working_sets(sample_, method, tolerance, bounds);
    default:
      return solve_by_screening(method, *bands_, *program_.loss, tolerance, bounds);
  }
}

bool Solver::solve_directly(Lagrangian& method, const Settings& settings, Bounds& bounds) const {
  const auto& tuning = kTuning.finish;
  const bool is_solved = method.solve(settings.tolerance, bounds);
  if (settings.check_minimiser) {
    const bool is_at_floor = bounds.upper - method.scales().floor <= method.scales().close_fit();
    if (is_at_floor || (is_solved && method.falls_for_ever())) return false;
  }
  if (!is_solved || settings.is_trial) return true;
  if (!partitions_ && rows_ * sample_.entries_per_row() * program_.classes < tuning.small_problem) {
    Effort& effort = method.effort();
    effort.limit = std::min(effort.limit, effort.steps + tuning.extra_steps);
    method.next_round();
    method.solve(std::min(settings.tolerance, tuning.extra_tolerance), bounds, tuning.extra_rounds);
  }
  return true;
}

void Solver::offer(const Vector& x, Bounds& bounds) const {
  const Vector finished = penalty_->feasible(x);
  bounds.offer(finished, risk_->value_at(finished) + penalty_->value_at(finished));
}

// Ties in y can hold coefficients at zero with no help from the penalty, whose proximal step then
// leaves them as tiny numbers. They become zero if that costs nothing.
void Solver::clear_dust(const Scales& scales, double tolerance, Bounds& bounds) const {
  const auto& tuning = kTuning.finish;
  Vector x = bounds.x;
  Eigen::Map<RowMatrix> theta(x.data(), program_.classes, sample_.width());
  if (theta.rows() > 1 && constraints_.is_empty()) theta.rowwise() -= theta.colwise().mean().eval();
  const auto features = theta.leftCols(sample_.features()).array().abs();
  const bool is_constant = (features < tuning.dust_of_constant_model * scales.argument).all();
  const double dust = scales.argument * (is_constant ? tuning.dust_of_constant_model : tuning.dust);
  if (!(features > 0 && features < dust).any()) return;
  theta = (theta.array().abs() < dust).select(0, theta);

  const auto inside = constraints_.feasible(x);
  if (!inside) return;
  Bounds cleared{{}, kInfinity, bounds.lower};
  offer(*inside, cleared);
  const bool is_as_good =
      cleared.upper <= bounds.upper + tuning.dust_cost * tolerance * std::abs(bounds.upper);
  if (is_as_good && cleared.gap(scales) <= std::max(tolerance, bounds.gap(scales)))
    bounds = cleared;
}

// With a large offset in a column, rounding the intercept can change the objective.
double Solver::final_objective(const Lagrangian& method, const Bounds& bounds) const {
  const Vector rounded = coordinates_.rounded(bounds.x);
  const double change = (rounded - bounds.x).lpNorm<Eigen::Infinity>() * method.scales().slope;
  if (change <= kTuning.certificate.visible_change * std::abs(bounds.upper)) return bounds.upper;
  return risk_->value_at(rounded) + penalty_->value_at(rounded);
}

}  // namespace wdro

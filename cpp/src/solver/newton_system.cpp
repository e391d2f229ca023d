#include "wdro/solver/newton_system.hpp"

#include "wdro/linalg.hpp"
#include "wdro/root.hpp"

namespace wdro {

NewtonSystem::Costs NewtonSystem::costs(Index unknowns) const {
  const auto& tuning = kTuning.newton_system;
  const Sample& sample = risk_.sample();
  const double rows = sample.size(), size = unknowns, entries = sample.entries_per_row();
  const double outputs = risk_.argument().cols();
  const double iteration =
      outputs * rows * (2 * entries + tuning.work_per_row) + tuning.work_per_unknown * size;
  if (outputs == 1 && is_wide(sample.size(), unknowns)) {
    // The stored matrix serves many steps. Each corrects it by about as many columns as rows.
    const double density = std::min(entries / size, 1.0);
    const double flops = rows / 3 + density * (rows + size / tuning.steps_per_solve);
    const double direct = rows * rows * (flops / tuning.flops_per_read + tuning.work_per_cell);
    return {iteration, rows > tuning.largest_dense ? kInfinity : direct};
  }
  // One Gram matrix is kept up to date, but each pair of classes needs its own at every step.
  const double gram = entries * (tuning.work_per_gram_entry + entries / tuning.flops_per_read);
  const double direct = size * size * (size / 3 / tuning.flops_per_read + tuning.work_per_cell) +
                        outputs * (outputs - 1) / 2 * rows * gram;
  return {iteration, size > tuning.largest_dense ? kInfinity : direct};
}

// Conjugate gradients go first where a factorisation costs many of their iterations. They may need
// any number, so once they have cost as much as a good part of a direct solve, that takes over.
Vector NewtonSystem::solve(const Vector& gradient, double damping, double scale) {
  const auto& tuning = kTuning.newton_system;
  const Sample& sample = risk_.sample();
  const Index unknowns = gradient.size();
  const Costs cost = costs(unknowns);
  const bool is_direct = cost.direct < tuning.iterations_per_direct * cost.iteration ||
                         iterative_work_ > tuning.most_directs_spent * cost.direct;
  const bool is_wide = NewtonSystem::is_wide(sample.size(), unknowns);
  const double dense_damping = std::max(damping, tuning.least_dense_damping * scale);
  if (is_direct && !is_wide) return solve_on_unknowns(-gradient, dense_damping);

  Outline outline;
  outline.unknowns.reset(unknowns, 0);
  risk_.add_outline(outline);
  penalty_.add_outline(outline);
  constraints_.add_outline(outline);
  // Only a Hessian with the outline's form can be solved on the rows.
  const bool is_dense_only = outline.is_diagonal && (is_direct || risk_.argument().cols() == 1);
  if (is_dense_only && unknowns <= tuning.largest_dense) {
    return solve_on_unknowns(-gradient, dense_damping);
  }

  damping = std::max(damping, tuning.least_wide_damping * scale);
  if (is_direct && !outline.is_diagonal) return solve_on_rows(-gradient, damping, outline);

  const Vector total = preconditioner(outline, damping);
  const double affordable = tuning.most_directs_per_step * cost.direct / cost.iteration;
  int iterations = 0;
  const Vector direction = solve_iteratively(
      -gradient, Vector::Constant(unknowns, damping), tuning.rough_tolerance,
      int(std::min<double>(tuning.rough_steps, affordable + 1)), [&](const Vector& v) -> Vector {
        ++iterations;
        return v.cwiseQuotient(total);
      });
  // A rough direction may also be a poor one, so each counts for a share of a direct step.
  if (std::isfinite(cost.direct)) {
    const double work = iterations * cost.iteration + tuning.least_step_share * cost.direct;
    iterative_work_ += iterations > affordable ? kInfinity : work;
  }
  return direction;
}

// The Hessian's diagonal. But the rows can dominate it on no more unknowns than their rank: on the
// others the eigenvalues are the penalty's, whose own diagonal leaves them in one cluster. So the
// rows' part is scaled down until it claims no more than that.
Vector NewtonSystem::preconditioner(const Outline& outline, double damping) const {
  Vector total = outline.unknowns.diagonal.array() + damping;
  if (outline.rows.size() == 0) return total;
  Eigen::ArrayXd of_rows = risk_.sample().gram_diagonal(outline.rows);
  auto own = total.head(of_rows.size()).array();
  const double rank = (outline.rows.array() > 0).count();
  while ((of_rows / (own + of_rows)).sum() > rank) of_rows /= 2;
  own += of_rows;
  return total;
}

Vector NewtonSystem::solve_on_rows(const Vector& right_side, double damping, Outline& outline) {
  const auto& tuning = kTuning.newton_system;
  const Vector diagonal = outline.unknowns.diagonal;
  const Vector shape =
      WideSystem::shape_of(risk_.sample(), penalty_.penalised(), right_side.size());
  if (!wide_ || !wide_->has_shape(shape))
    wide_ = std::make_shared<WideSystem>(risk_.sample(), shape);
  for (int attempt = 0; attempt < tuning.tries; ++attempt, damping *= tuning.wide_damping_growth) {
    const Vector added = damping * wide_->damping_weights() + tuning.wide_ridge * diagonal;
    outline.unknowns.diagonal = diagonal + added;
    if (!wide_->factorise(outline)) continue;
    if (outline.is_exact) return wide_->solve(right_side);
    return solve_iteratively(right_side, added, tuning.refined_tolerance, tuning.refined_steps,
                             [&](const Vector& v) { return wide_->solve(v); });
  }
  return right_side;
}

Vector NewtonSystem::solve_on_unknowns(const Vector& right_side, double damping) {
  Matrix hessian = Matrix::Zero(right_side.size(), right_side.size());
  risk_.add_hessian(hessian);
  penalty_.add_hessian(hessian);
  if (constraints_.is_empty()) return solve_dense(hessian, right_side, damping);
  return solve_with_constraints(hessian, right_side, damping);
}

// A step that ignored the rows about to become tight would be cut short at the first of them, and
// each such step costs a pass. So only risk and penalty are replaced by their quadratic model, and
// its sum with the constraints' own term is minimised by Newton steps that read no data.
Vector NewtonSystem::solve_with_constraints(const Matrix& hessian, const Vector& right_side,
                                            double damping) {
  const auto& tuning = kTuning.constraints;
  const Sample& sample = risk_.sample();
  const double work =
      tuning.work_per_step + tuning.work_per_entry * sample.size() * sample.entries_per_row();
  const double searches = std::min(tuning.most_searches, work / std::pow(hessian.rows(), 3));

  ConstraintTerm ahead = constraints_;
  Vector direction = Vector::Zero(right_side.size()), pull = ahead.gradient();
  Vector model_gradient = -right_side - pull;
  for (int search = 1;; ++search) {
    Matrix total = hessian;
    ahead.add_hessian(total);
    const Vector move = solve_dense(total, -model_gradient - pull, damping);
    const double descent = -move.dot(model_gradient + pull);
    if (searches < 2 || !(descent > 0)) return search == 1 ? move : direction;

    Vector bent = (damping + hessian.diagonal().array()) * move.array();
    for (Index j = 0, below = move.size() - 1; below > 0; ++j, --below) {
      bent[j] += hessian.col(j).tail(below).dot(move.tail(below));
      bent.tail(below) += move[j] * hessian.col(j).tail(below);
    }
    ahead.aim(move);
    const double linear = move.dot(model_gradient), curvature = move.dot(bent);
    const auto slope = [&](double step) {
      return (linear + step * curvature + ahead.slope(step)) / descent;
    };
    const double accuracy = tuning.search_accuracy, at_end = slope(1);
    const double step = at_end > accuracy ? find_root(slope, 0, -1, 1, at_end, accuracy) : 1;
    direction += step * move;
    model_gradient += step * bent;
    const Indices was_tight = ahead.tight();
    ahead.advance(step);
    pull = ahead.gradient();
    if (ahead.tight() == was_tight || search >= searches) return direction;
  }
}

Vector NewtonSystem::solve_dense(const Matrix& hessian, const Vector& right_side,
                                 double damping) const {
  const auto& tuning = kTuning.newton_system;
  double relative = tuning.dense_ridge;
  for (int attempt = 0; attempt < tuning.tries; ++attempt) {
    Matrix factor = hessian;
    factor.diagonal().array() += damping + relative * hessian.diagonal().array().abs();
    if (cholesky(factor, risk_.sample().workers())) return cholesky_solve(factor, right_side);
    relative *= tuning.dense_ridge_growth;
    damping *= tuning.dense_damping_growth;
  }
  return right_side;
}

Vector NewtonSystem::solve_iteratively(
    const Vector& right_side, const Vector& damping, double tolerance, int most_steps,
    const std::function<Vector(const Vector&)>& precondition) const {
  Vector solution = Vector::Zero(right_side.size()), residual = right_side;
  Vector direction = precondition(residual);
  double energy = residual.dot(direction);
  const double enough = tolerance * tolerance * energy;
  for (int step = 0; step < most_steps && energy > enough; ++step) {
    const Vector bent = risk_.hessian_times(direction) + penalty_.hessian_times(direction) +
                        constraints_.hessian_times(direction) + damping.cwiseProduct(direction);
    const double curvature = direction.dot(bent);
    if (!(curvature > 0)) return step == 0 ? direction : solution;
    solution += energy / curvature * direction;
    residual -= energy / curvature * bent;
    const Vector preconditioned = precondition(residual);
    const double next_energy = residual.dot(preconditioned);
    direction = preconditioned + next_energy / energy * direction;
    energy = next_energy;
  }
  return solution;
}

}  // namespace wdro

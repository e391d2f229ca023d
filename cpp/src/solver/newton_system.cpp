#include "wdro/solver/newton_system.hpp"

#include "wdro/linalg.hpp"
#include "wdro/root.hpp"

namespace wdro {

Vector NewtonSystem::solve(const Vector& gradient, double damping, double scale) {
  const auto& tuning = kTuning.newton_system;
  const Sample& sample = risk_.sample();
  const Index unknowns = gradient.size();
  const bool is_wide = NewtonSystem::is_wide(sample.size(), unknowns);
  if (!is_wide && unknowns <= tuning.largest_dense) {
    return solve_on_unknowns(-gradient, std::max(damping, tuning.least_dense_damping * scale));
  }

  Outline outline;
  outline.unknowns.reset(unknowns, 0);
  risk_.add_outline(outline);
  penalty_.add_outline(outline);
  constraints_.add_outline(outline);
  if (outline.is_diagonal && unknowns <= tuning.largest_dense) {
    return solve_on_unknowns(-gradient, std::max(damping, tuning.least_dense_damping * scale));
  }

  damping = std::max(damping, tuning.least_wide_damping * scale);
  const Vector diagonal = outline.unknowns.diagonal;
  if (is_wide && !outline.is_diagonal && sample.size() <= tuning.largest_dense) {
    if (!wide_) wide_.emplace(sample, penalty_.penalised(), unknowns);
    for (int attempt = 0; attempt < tuning.tries;
         ++attempt, damping *= tuning.wide_damping_growth) {
      const Vector added = damping * wide_->damping_weights() + tuning.wide_ridge * diagonal;
      outline.unknowns.diagonal = diagonal + added;
      if (!wide_->factorise(outline)) continue;
      if (outline.is_exact) return wide_->solve(-gradient);
      return solve_iteratively(-gradient, added, tuning.refined_tolerance, tuning.refined_steps,
                               [&](const Vector& v) { return wide_->solve(v); });
    }
    return -gradient;
  }

  Vector total = diagonal.array() + damping;
  if (outline.rows.size() > 0) total.head(sample.width()) += sample.gram_diagonal(outline.rows);
  return solve_iteratively(-gradient, Vector::Constant(unknowns, damping), tuning.rough_tolerance,
                           tuning.rough_steps,
                           [&](const Vector& v) -> Vector { return v.cwiseQuotient(total); });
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

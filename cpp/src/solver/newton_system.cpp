#include "wdro/solver/newton_system.hpp"

#include "wdro/linalg.hpp"

namespace wdro {

namespace {
// The largest system that is written out: its matrix takes 290 MB.
constexpr Index kLargestDense = 6000;
constexpr int kFactorisationTries = 12;
}  // namespace

Vector NewtonSystem::solve(const Vector& gradient, double damping, double scale) {
  const Sample& sample = risk_.sample();
  const Index unknowns = gradient.size();
  const bool is_wide = NewtonSystem::is_wide(sample.size(), unknowns);
  if (!is_wide && unknowns <= kLargestDense) {
    return solve_on_unknowns(-gradient, std::max(damping, 1e-15 * scale));
  }

  Outline outline;
  outline.unknowns.reset(unknowns, 0);
  risk_.add_outline(outline);
  penalty_.add_outline(outline);
  if (outline.is_diagonal && unknowns <= kLargestDense) {
    return solve_on_unknowns(-gradient, std::max(damping, 1e-15 * scale));
  }

  // Woodbury's identity loses digits in proportion to scale / damping.
  damping = std::max(damping, 1e-9 * scale);
  const Vector diagonal = outline.unknowns.diagonal;
  if (is_wide && !outline.is_diagonal && sample.size() <= kLargestDense) {
    if (!wide_) wide_.emplace(sample, penalty_.penalised(), unknowns);
    for (int attempt = 0; attempt < kFactorisationTries; ++attempt, damping *= 100) {
      const Vector added = damping * wide_->damping_weights() + 1e-12 * diagonal;
      outline.unknowns.diagonal = diagonal + added;
      if (!wide_->factorise(outline)) continue;
      if (outline.is_exact) return wide_->solve(-gradient);
      return solve_iteratively(-gradient, added, 1e-6, 20,
                               [&](const Vector& v) { return wide_->solve(v); });
    }
    return -gradient;
  }

  Vector total = diagonal.array() + damping;
  if (outline.rows.size() > 0) total.head(sample.width()) += sample.gram_diagonal(outline.rows);
  return solve_iteratively(-gradient, Vector::Constant(unknowns, damping), 1e-2, 1000,
                           [&](const Vector& v) -> Vector { return v.cwiseQuotient(total); });
}

Vector NewtonSystem::solve_on_unknowns(const Vector& right_side, double damping) {
  Matrix hessian = Matrix::Zero(right_side.size(), right_side.size());
  risk_.add_hessian(hessian);
  penalty_.add_hessian(hessian);
  double relative = 1e-14;
  for (int attempt = 0; attempt < kFactorisationTries; ++attempt, relative *= 30, damping *= 4) {
    Matrix factor = hessian;
    factor.diagonal().array() += damping + relative * hessian.diagonal().array().abs();
    if (cholesky(factor, risk_.sample().workers())) return cholesky_solve(factor, right_side);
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
                        damping.cwiseProduct(direction);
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

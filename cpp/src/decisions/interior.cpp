#include "wdro/decisions/interior.hpp"

#include <chrono>
#include <memory>

#include "wdro/decisions/constraints.hpp"
#include "wdro/decisions/pieces.hpp"
#include "wdro/linalg.hpp"
#include "wdro/tuning.hpp"

namespace wdro::decisions {
namespace {

constexpr auto& kInterior = kTuning.interior;

// The Cholesky factor after the least relative shift of the diagonal that allows one.
bool factorise_shifted(Matrix& lower, Workers& workers) {
  const Matrix given = lower;
  for (double shift = 1e-15; shift < 1e-3; shift *= 100) {
    lower.diagonal().array() += shift * lower.diagonal().array() + 1e-100;
    if (cholesky(lower, workers)) return true;
    lower = given;
  }
  return false;
}

class Method {
 public:
  // The slacks and multipliers start at `room` times their usual size.
  Method(const Program& program, double room, Workers& workers)
      : program_(program),
        workers_(workers),
        constraints_(program),
        pieces_(program, workers),
        size_(program.cost.size()),
        x_(Vector::Zero(size_)) {
    Index degree = program.blocks * program.pieces * program.samples.rows();
    degree += length(program.cones);
    const double mu = room * room * std::max(1.0, pieces_.first_gap()) / double(degree);
    constraints_.start(mu, room);
    pieces_.start(mu);
  }

  // The largest of the gap and the residuals, relative to the objective.
  double assess() {
    constraints_.move_to(x_);
    pieces_.move_to(x_);
    gradient_.setZero(size_ + pieces_.extra_unknowns());
    gradient_.head(size_) = program_.cost;
    pieces_.add_gradient(gradient_);
    program_.constraints.add_transposed(constraints_.multipliers(), -1, gradient_);

    const double terms = program_.cost.cwiseProduct(x_).lpNorm<1>() + pieces_.size();
    const double objective = program_.offset + program_.cost.dot(x_) + pieces_.value();
    scale_ = std::clamp(std::abs(objective), kInterior.least_scale_share * terms, terms);
    scale_ = std::max(scale_, kInterior.least_scale);
    const double priced = constraints_.priced_residual() + pieces_.priced_residual();
    const double error = (gap_after({0, 0}) + priced + worth(gradient_)) / scale_;
    return std::isnan(error) ? kInfinity : std::max(error, constraints_.relative_residual(x_));
  }

  Iterate iterate() const { return {x_, constraints_.multipliers(), pieces_.multipliers()}; }

  // How much is left of the start's breach of the constraints.
  double unmet_share() const { return unmet_share_; }

  bool step(double accuracy) {
    if (!factorise()) return false;
    const double gap = gap_after({0, 0}),
                 mu = gap / double(constraints_.degree() + pieces_.degree());
    find_direction(0, false, kInfinity);
    const Lengths predicted = lengths(1);
    const double centring = std::pow(std::clamp(gap_after(predicted) / gap, 0.0, 1.0), 3);
    const double leftover = kInterior.leftover_share * std::max(accuracy * scale_, 1e-3 * gap);
    const bool corrects = std::min(predicted.primal, predicted.dual) > kInterior.short_predictor;
    find_direction(std::max(centring, kInterior.least_centring) * mu, corrects, leftover);
    const Lengths taken = lengths(kInterior.step_share);
    x_ += taken.primal * dx_;
    unmet_share_ *= 1 - taken.primal;
    constraints_.advance(taken);
    pieces_.advance(taken);
    return true;
  }

 private:
  // What a gradient is worth over the likely distance to the optimum.
  double worth(const Vector& gradient) const {
    return (gradient.head(size_).array().abs() * (x_.array().abs() + std::min(scale_, 1.0))).sum();
  }

  double gap_after(Lengths step) const {
    return constraints_.gap_after(step) + pieces_.gap_after(step);
  }

  Lengths lengths(double share) const {
    Lengths room = constraints_.room();
    room.limit(pieces_.room());
    // The adversary's conditions tie primal variables to dual ones.
    if (pieces_.extra_unknowns() > 0) room.limit({room.dual, room.primal});
    return {std::min(share * room.primal, 1.0), std::min(share * room.dual, 1.0)};
  }

  // For the equations A x + b = 0 the matrix gains A'A, which makes it definite and changes no
  // solution. Their multipliers come from the Schur complement.
  bool factorise() {
    const Index unknowns = gradient_.size();
    const Matrix& equations = constraints_.equations();
    factor_.setZero(unknowns, unknowns);
    constraints_.add_hessian(factor_);
    pieces_.add_hessian(factor_);
    add_outer(factor_.topLeftCorner(size_, size_), equations, scale_);
    if (!factorise_shifted(factor_, workers_)) return false;
    responses_.setZero(unknowns, equations.cols());
    responses_.topRows(size_) = equations;
    schur_.resize(equations.cols(), equations.cols());
    for (Index k = 0; k < equations.cols(); ++k) {
      responses_.col(k) = cholesky_solve(factor_, responses_.col(k));
      schur_.col(k).noalias() = equations.transpose() * responses_.col(k).head(size_);
    }
    return factorise_shifted(schur_, workers_);
  }

  // Each refinement is added to the multipliers' steps, not to dx alone: near the end they are huge
  // multiples of dx, and would inherit its rounding error.
  void find_direction(double mu, bool corrects, double allowed_leftover) {
    constraints_.aim(mu, corrects);
    pieces_.aim(mu, corrects);
    constraints_.clear_step();
    pieces_.clear_step();
    dx_.setZero(size_);
    const Matrix& equations = constraints_.equations();
    double last = kInfinity;
    for (int round = 0; round <= kInterior.most_refinements; ++round) {
      Vector gradient = gradient_;
      pieces_.add_gradient_step(gradient);
      program_.constraints.add_transposed(constraints_.multiplier_step(), -1, gradient);
      const Vector unmet = constraints_.equation_residual() + equations.transpose() * dx_;
      const double leftover = worth(gradient) + scale_ * unmet.lpNorm<1>();
      if (round > 0 && !(leftover > allowed_leftover && leftover < 0.5 * last)) break;
      last = round > 0 ? leftover : kInfinity;

      gradient.head(size_) += scale_ * (equations * unmet);
      Vector change = cholesky_solve(factor_, -gradient);
      const Vector prices =
          cholesky_solve(schur_, -unmet - equations.transpose() * change.head(size_));
      change += responses_ * prices;
      dx_ += change.head(size_);
      constraints_.add_step(change, prices);
      pieces_.add_step(change);
      if (allowed_leftover == kInfinity) break;
    }
    pieces_.finish_step();
  }

  const Program& program_;
  Workers& workers_;
  Constraints constraints_;
  Pieces pieces_;
  Index size_;
  Vector x_, dx_, gradient_;
  double scale_ = 1, unmet_share_ = 1;
  Matrix factor_, responses_, schur_;
};

}  // namespace

Iterate solve_by_interior_points(const Program& program, const Limits& limits, Workers& workers) {
  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  double room = 1;
  auto method = std::make_unique<Method>(program, room, workers);
  Iterate best;
  int steps = 0;
  for (int idle = 0, since_start = 0;; ++steps, ++idle, ++since_start) {
    // A start that is much smaller than the solution allows only short steps.
    const bool is_cramped = since_start == kInterior.cramped_steps && method->unmet_share() > 0.5;
    if (is_cramped && room < kInterior.most_room) {
      method = std::make_unique<Method>(program, room *= kInterior.room_growth, workers);
      idle = since_start = 0;
    }
    const double error = method->assess();
    if (error < best.error || steps == 0) {
      if (error < 0.9 * best.error) idle = 0;
      best = method->iterate();
      best.error = error;
    }
    const int patience =
        best.error < kInterior.near_the_end ? kInterior.patience_near_the_end : kInterior.patience;
    const bool is_late =
        std::chrono::duration<double>(Clock::now() - start).count() > limits.seconds;
    const bool is_over = error == kInfinity || idle >= patience || steps >= limits.steps || is_late;
    if (error <= limits.accuracy || is_over || !method->step(limits.accuracy)) break;
  }
  best.steps = steps;
  return best;
}

}  // namespace wdro::decisions

#include "wdro/decisions/constraints.hpp"

#include <algorithm>

#include "wdro/linalg.hpp"

namespace wdro::decisions {

Vector Affine::times(const Vector& x) const {
  Vector out = Vector::Zero(rows());
  for (const auto& [row, col, value] : entries) out[row] += value * x[col];
  return out;
}

void Affine::add_transposed(const Vector& y, double scale, Vector& out) const {
  for (const auto& [row, col, value] : entries) out[col] += scale * value * y[row];
}

Constraints::Constraints(const Program& program) : map_(program.constraints), by_row_(map_.rows()) {
  for (const auto& [row, col, value] : map_.entries) by_row_[row].emplace_back(col, value);
  Index row = 0;
  for (const auto& [kind, size] : program.cones) {
    if (kind == ConeKind::kSecondOrder) {
      second_order_.emplace_back().first = row;
      second_order_.back().s = map_.constant.segment(row, size);
    } else {
      (kind == ConeKind::kZero ? zero_ : nonnegative_).push_back(row);
    }
    row += size;
  }
  equations_.setZero(program.cost.size(), length(zero_));
  for (Index k = 0; k < length(zero_); ++k) {
    for (const auto& [col, value] : by_row_[zero_[k]]) equations_(col, k) += value;
  }
}

void Constraints::start(double mu, double room) {
  free_.setZero(length(zero_));
  linear_.s = Array(map_.constant(nonnegative_)).abs().max(room);
  linear_.z = mu / linear_.s;
  for (SecondOrder& cone : second_order_) {
    const double size = std::max(cone.s.norm(), room);
    cone.s = size * Vector::Unit(cone.s.size(), 0);
    cone.z = mu / (size * size) * cone.s;
  }
}

void Constraints::move_to(const Vector& x) {
  residual_ = map_.times(x) + map_.constant;
  for (Index k = 0; k < length(nonnegative_); ++k) residual_[nonnegative_[k]] -= linear_.s[k];
  for (SecondOrder& cone : second_order_) {
    residual_.segment(cone.first, cone.s.size()) -= cone.s;
    cone.rescale();
  }
}

Vector Constraints::multipliers() const {
  Vector all(map_.rows());
  all(zero_) = free_;
  all(nonnegative_) = Vector(linear_.z);
  for (const SecondOrder& cone : second_order_) all.segment(cone.first, cone.z.size()) = cone.z;
  return all;
}

Vector Constraints::multiplier_step() const {
  Vector all(map_.rows());
  all(zero_) = free_step_;
  all(nonnegative_) = Vector(linear_.dz);
  for (const SecondOrder& cone : second_order_) all.segment(cone.first, cone.z.size()) = cone.dz;
  return all;
}

double Constraints::relative_residual(const Vector& x) const {
  Array terms = map_.constant.array().abs() + 1e-3;
  for (const auto& [row, col, value] : map_.entries) terms[row] += std::abs(value * x[col]);
  return terms.size() > 0 ? (residual_.array().abs() / terms).maxCoeff() : 0;
}

void Constraints::add_hessian(Matrix& lower) const {
  const auto add_row = [&](Index row, double rate) {
    for (const auto& [j, right] : by_row_[row]) {
      for (const auto& [i, left] : by_row_[row]) {
        if (i >= j) lower(i, j) += rate * left * right;
      }
    }
  };
  for (Index k = 0; k < length(nonnegative_); ++k) {
    add_row(nonnegative_[k], linear_.z[k] / linear_.s[k]);
  }
  // W^-1 G is written out over the cone's own variables.
  Indices place(lower.rows(), -1);
  for (const SecondOrder& cone : second_order_) {
    Indices variables;
    for (Index k = 0; k < cone.s.size(); ++k) {
      for (const auto& entry : by_row_[cone.first + k]) variables.push_back(entry.first);
    }
    std::sort(variables.begin(), variables.end());
    variables.erase(std::unique(variables.begin(), variables.end()), variables.end());
    const Index count = length(variables);
    for (Index j = 0; j < count; ++j) place[variables[j]] = j;
    Matrix factor = Matrix::Zero(count, cone.s.size()), part = Matrix::Zero(count, count);
    for (Index k = 0; k < cone.s.size(); ++k) {
      for (const auto& [col, value] : by_row_[cone.first + k]) factor(place[col], k) += value;
    }
    for (Index j = 0; j < count; ++j) factor.row(j) = cone.scaled(factor.row(j), -1);
    add_outer(part, factor, 1);
    for (Index j = 0; j < count; ++j) {
      for (Index i = j; i < count; ++i) lower(variables[i], variables[j]) += part(i, j);
    }
  }
}

void Constraints::aim(double mu, bool corrects) {
  linear_.aim(mu, corrects);
  for (SecondOrder& cone : second_order_) cone.aim(mu, corrects);
}

void Constraints::clear_step() {
  free_step_.setZero(length(zero_));
  linear_.ds = residual_(nonnegative_);
  linear_.dz = (linear_.deficit - linear_.z * linear_.ds) / linear_.s;
  for (SecondOrder& cone : second_order_) {
    cone.ds = residual_.segment(cone.first, cone.s.size());
    cone.dz = cone.scaled(cone.deficit - cone.scaled(cone.ds, -1), -1);
  }
}

void Constraints::add_step(const Vector& dx, const Vector& equation_change) {
  free_step_ += equation_change;
  const Vector change = map_.times(dx);
  const Array linear_change = change(nonnegative_);
  linear_.ds += linear_change;
  linear_.dz -= linear_.z / linear_.s * linear_change;
  for (SecondOrder& cone : second_order_) {
    const Vector own = change.segment(cone.first, cone.s.size());
    cone.ds += own;
    cone.dz -= cone.scaled(cone.scaled(own, -1), -1);
  }
}

double Constraints::gap_after(Lengths step) const {
  if (step.primal == 0 && step.dual == 0) {
    double gap = linear_.gap();
    for (const SecondOrder& cone : second_order_) gap += cone.gap();
    return gap;
  }
  double gap = linear_.gap_after(step);
  for (const SecondOrder& cone : second_order_) gap += cone.gap_after(step);
  return gap;
}

Lengths Constraints::room() const {
  Lengths room = linear_.room();
  for (const SecondOrder& cone : second_order_) room.limit(cone.room());
  return room;
}

void Constraints::advance(Lengths step) {
  free_ += step.dual * free_step_;
  linear_.advance(step);
  for (SecondOrder& cone : second_order_) cone.advance(step);
}

}  // namespace wdro::decisions

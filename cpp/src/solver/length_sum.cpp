#include "wdro/solver/length_sum.hpp"

namespace wdro {

LengthSum::LengthSum(const Groups& groups) : size_(length(groups.labels)) {
  Indices sizes(groups.weights.size(), 0), place(sizes.size(), -1);
  for (const Index g : groups.labels) ++sizes[g];
  for (Index j = 0; j < size_; ++j) {
    const Index g = groups.labels[j];
    if (!(groups.weights[g] > 0)) continue;
    if (sizes[g] == 1) {
      single_.push_back(j);
      continue;
    }
    if (place[g] < 0) {
      place[g] = length(cones_);
      members_.emplace_back();
      cones_.emplace_back().z = groups.weights[g] * Vector::Unit(sizes[g] + 1, 0);
    }
    members_[place[g]].push_back(j);
  }
  single_weight_ = groups.weights(groups.labels)(single_);
}

void LengthSum::start(const Vector& y, double mu) {
  const Array own = y(single_), least = mu / single_weight_;
  const Array total = least + (least.square() + own.square()).sqrt();
  singles_.s.resize(2 * own.size());
  singles_.s << (total + own).max(least) / 2, (total - own).max(least) / 2;
  singles_.z = single_weight_.replicate(2, 1);
  for (Index c = 0; c < length(cones_); ++c) {
    SecondOrder& cone = cones_[c];
    const Vector part = y(members_[c]);
    cone.s.resizeLike(cone.z);
    cone.s << 2 * part.norm() + mu / cone.z[0], part;
  }
}

void LengthSum::move_to(const Vector& y) {
  y_ = y;
  for (SecondOrder& cone : cones_) cone.rescale();
}

Vector LengthSum::multipliers() const {
  const Index count = length(single_);
  Vector u = Vector::Zero(size_);
  u(single_) = (singles_.z.tail(count) - singles_.z.head(count)) / 2;
  for (Index c = 0; c < length(cones_); ++c)
    u(members_[c]) = -cones_[c].z.tail(length(members_[c]));
  return u;
}

// In a cone it is the inverse of eta^2 (I + 2 w w'), the lower right block of W^2.
Jacobian LengthSum::curvature() const {
  const Index count = length(single_);
  const Array ratio = singles_.s / singles_.z;
  Jacobian jacobian;
  jacobian.reset(size_, 0);
  jacobian.diagonal(single_) = 1 / (ratio.head(count) + ratio.tail(count));
  for (Index c = 0; c < length(cones_); ++c) {
    const SecondOrder& cone = cones_[c];
    const auto w = cone.w.tail(length(members_[c]));
    jacobian.diagonal(members_[c]).setConstant(1 / (cone.eta * cone.eta));
    jacobian.removed.push_back({members_[c], w / (cone.eta * std::sqrt(0.5 + w.squaredNorm()))});
  }
  return jacobian;
}

Vector LengthSum::aim(double mu, bool corrects) {
  const Index count = length(single_);
  singles_.aim(mu, corrects);
  const Array unmoved = singles_.s + singles_.deficit / singles_.z;  // the next s, for du = 0
  Vector drift = y_;
  drift(single_).array() -= unmoved.head(count) - unmoved.tail(count);
  for (Index c = 0; c < length(cones_); ++c) {
    SecondOrder& cone = cones_[c];
    cone.aim(mu, corrects);
    drift(members_[c]) -= (cone.s + cone.scaled(cone.deficit, 1)).tail(length(members_[c]));
  }
  return drift;
}

void LengthSum::set_step(const Vector& du) {
  const Array own = du(single_);
  singles_.dz.resize(2 * own.size());
  singles_.dz << -own, own;
  singles_.ds = (singles_.deficit - singles_.s * singles_.dz) / singles_.z;
  for (Index c = 0; c < length(cones_); ++c) {
    SecondOrder& cone = cones_[c];
    cone.dz.resizeLike(cone.z);
    cone.dz << 0, -du(members_[c]);
    cone.ds = cone.scaled(cone.deficit - cone.scaled(cone.dz, 1), 1);
  }
}

double LengthSum::gap() const {
  double gap = singles_.gap();
  for (const SecondOrder& cone : cones_) gap += cone.gap();
  return gap;
}

double LengthSum::gap_after(Lengths step) const {
  double gap = singles_.gap_after(step);
  for (const SecondOrder& cone : cones_) gap += cone.gap_after(step);
  return gap;
}

Lengths LengthSum::room() const {
  Lengths room = singles_.room();
  for (const SecondOrder& cone : cones_) room.limit(cone.room());
  return room;
}

void LengthSum::advance(Lengths step) {
  singles_.advance(step);
  for (SecondOrder& cone : cones_) cone.advance(step);
}

Indices LengthSum::vanishing(double unit) const {
  const Index count = length(single_);
  Indices entries;
  for (Index k = 0; k < count; ++k) {
    const double slack = std::min(singles_.z[k], singles_.z[count + k]) / single_weight_[k];
    if (std::abs(y_[single_[k]]) < slack * unit) entries.push_back(single_[k]);
  }
  for (Index c = 0; c < length(cones_); ++c) {
    const Indices& members = members_[c];
    const double slack = 1 - cones_[c].z.tail(length(members)).norm() / cones_[c].z[0];
    if (y_(members).norm() < slack * unit)
      entries.insert(entries.end(), members.begin(), members.end());
  }
  return entries;
}

}  // namespace wdro

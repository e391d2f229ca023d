#include <stdexcept>

#include "wdro/norms/builtin.hpp"
#include "wdro/tempering.hpp"

namespace wdro {
namespace {

class GroupNorm final : public Norm {
 public:
  GroupNorm(const Indices& labels, const Vector& weights)
      : labels_(labels), weights_(weights), members_(weights.size()) {
    for (Index j = 0; j < length(labels); ++j) members_.at(labels[j]).push_back(j);
  }

  double value(const Vector& x) const override {
    return lengths(x).cwiseQuotient(weights_).lpNorm<Eigen::Infinity>();
  }
  double dual(const Vector& x) const override { return lengths(x).dot(weights_); }

  std::optional<Groups> groups(Index) const override { return Groups{labels_, weights_}; }

  Vector project(const Vector& x, Jacobian* jacobian) const override {
    const Vector sizes = lengths(x);
    const Vector shrink = weights_.cwiseQuotient(sizes).cwiseMin(1.0);
    Vector factor(x.size());
    for (Index j = 0; j < x.size(); ++j) factor[j] = shrink[labels_[j]];
    if (jacobian) {
      jacobian->reset(0, 0);
      jacobian->diagonal = factor;
      for (Index g = 0; g < shrink.size(); ++g) {
        if (shrink[g] == 1) continue;
        if (members_[g].size() == 1) {
          jacobian->diagonal[members_[g][0]] = 0;
        } else {
          jacobian->removed.push_back(
              {members_[g], x(members_[g]) * std::sqrt(shrink[g]) / sizes[g]});
        }
      }
    }
    return x.cwiseProduct(factor);
  }

  void temper(const Vector& x, const Vector& predicted, Jacobian& jacobian) const override {
    for (auto& [members, values] : jacobian.removed) {
      const Vector own = x(members), guess = predicted(members);
      values *= std::sqrt(
          agreement(own.dot(guess), own.norm(), guess.norm(), weights_[labels_[members[0]]]));
    }
    for (Index j = 0; j < x.size(); ++j) {
      const double radius = weights_[labels_[j]];
      if (members_[labels_[j]].size() > 1) continue;
      jacobian.diagonal[j] = tempered_clamp_slope(x[j] + radius, 2 * radius, predicted[j] + radius);
    }
  }

 private:
  Vector lengths(const Vector& x) const {
    if (x.size() != length(labels_))
      throw std::invalid_argument("one group label per entry needed");
    Vector squares = Vector::Zero(weights_.size());
    for (Index j = 0; j < x.size(); ++j) squares[labels_[j]] += x[j] * x[j];
    return squares.cwiseSqrt();
  }

  Indices labels_;
  Vector weights_;
  std::vector<Indices> members_;
};

}  // namespace

std::shared_ptr<Norm> group_norm(const Indices& labels, const Vector& weights) {
  if (!(weights.array() > 0).all()) throw std::invalid_argument("group weights must be positive");
  return std::make_shared<GroupNorm>(labels, weights);
}

}  // namespace wdro

#include <Eigen/Cholesky>
#include <stdexcept>
#include <utility>

#include "wdro/norms/builtin.hpp"
#include "wdro/root.hpp"

namespace wdro {
namespace {

// The projection of x is v_j = x_j / d_j, where d_j is 1 plus the multipliers of the groups that
// hold j. The multipliers minimise, over m >= 0,
//   sum_j x_j^2 / d_j + sum_g m_g weight_g^2.
// Minimising for one group after another always converges, and Newton steps make that fast.
class OverlapProjection {
 public:
  OverlapProjection(const std::vector<Indices>& members, const Vector& weights, const Vector& x)
      : members_(members), weights_(weights), x_(x), multipliers_(Vector::Zero(weights.size())) {
    constexpr int kMostSweeps = 100;
    divisors_.setOnes(x.size());
    for (int sweep = 0; sweep < kMostSweeps && error() > 8 * kEpsilon; ++sweep) {
      if (sweep > 0) newton_step();
      for (Index g = 0; g < weights.size(); ++g) minimise_for(g);
    }
  }

  Vector point() const { return x_.cwiseQuotient(divisors_); }
  double length_of(Index g) const {
    double square = 0;
    for (const Index j : members_[g]) square += std::pow(x_[j] / divisors_[j], 2);
    return std::sqrt(square);
  }
  double multiplier(Index g) const { return multipliers_[g]; }

  Matrix jacobian() const {
    const Matrix normals = unit_normals(tight());
    const Vector root = divisors_.cwiseSqrt().cwiseInverse();
    const Matrix along = normals * ridged_gram(normals).solve(normals.transpose());
    return root.asDiagonal() * (Matrix::Identity(x_.size(), x_.size()) - along) * root.asDiagonal();
  }

 private:
  double error() const {
    double worst = 0;
    for (Index g = 0; g < weights_.size(); ++g) {
      const double excess = length_of(g) / weights_[g] - 1;
      worst = std::max(worst, multipliers_[g] > 0 ? std::abs(excess) : excess);
    }
    return worst;
  }

  // Summed anew: subtracting a huge multiplier would lose the small ones.
  void set(Vector multipliers) {
    multipliers_ = std::move(multipliers);
    divisors_.setOnes();
    for (Index g = 0; g < weights_.size(); ++g) add_to_divisors(g);
  }

  void add_to_divisors(Index g) {
    for (const Index j : members_[g]) divisors_[j] += multipliers_[g];
  }

  // The inverse of the length is nearly linear in the multiplier.
  void minimise_for(Index g) {
    if (multipliers_[g] == 0 && length_of(g) <= weights_[g]) return;
    Vector others = multipliers_;
    const double guess = std::exchange(others[g], 0);
    set(std::move(others));
    if (length_of(g) <= weights_[g]) return;
    const Eigen::ArrayXd own = x_(members_[g]) / weights_[g], base = divisors_(members_[g]);
    const auto slack = [&](double multiplier) {
      const Eigen::ArrayXd squares = (own / (base + multiplier)).square();
      const double inverse = 1 / std::sqrt(squares.sum());
      return std::pair(inverse - 1, (squares / (base + multiplier)).sum() * std::pow(inverse, 3));
    };
    multipliers_[g] = newton_root(slack, guess, 0, own.matrix().norm(), kEpsilon);
    add_to_divisors(g);
  }

  void newton_step() {
    const Indices groups = tight();
    Vector sizes, excess(length(groups));
    const Matrix normals = unit_normals(groups, &sizes);
    for (Index k = 0; k < excess.size(); ++k) {
      excess[k] = (std::pow(length_of(groups[k]), 2) - std::pow(weights_[groups[k]], 2)) / 2;
    }
    const Vector move =
        ridged_gram(normals).solve(excess.cwiseQuotient(sizes)).cwiseQuotient(sizes);
    if (!move.allFinite()) return;
    // No further than the first multiplier that reaches zero, nor than the slope stays negative.
    const Vector start = multipliers_, tight_start = start(groups);
    double step = (move.array() < 0).select(-tight_start.cwiseQuotient(move), 1.0).minCoeff();
    step = std::min(step, 1.0);
    for (int halvings = 0; halvings < 20; ++halvings, step /= 2) {
      Vector next = start;
      next(groups) = (tight_start + step * move).cwiseMax(0.0);
      set(std::move(next));
      double slope = 0;
      for (Index k = 0; k < move.size(); ++k) {
        slope += move[k] * (std::pow(weights_[groups[k]], 2) - std::pow(length_of(groups[k]), 2));
      }
      if (slope <= excess.dot(move)) return;
    }
    set(start);
  }

  Indices tight() const {
    Indices groups;
    for (Index g = 0; g < weights_.size(); ++g) {
      if (multipliers_[g] > 0) groups.push_back(g);
    }
    return groups;
  }

  // The gradients of the tight groups' lengths, in the metric of the divisors.
  Matrix unit_normals(const Indices& groups, Vector* sizes = nullptr) const {
    const Vector scaled = point().cwiseQuotient(divisors_.cwiseSqrt());
    Matrix normals = Matrix::Zero(x_.size(), length(groups));
    for (Index k = 0; k < normals.cols(); ++k) {
      for (const Index j : members_[groups[k]]) normals(j, k) = scaled[j];
    }
    if (sizes) *sizes = normals.colwise().norm();
    normals.colwise().normalize();
    return normals;
  }

  // Groups may repeat each other.
  static Eigen::LLT<Matrix> ridged_gram(const Matrix& normals) {
    Matrix gram = normals.transpose() * normals;
    gram.diagonal().array() += 1e-13;
    return gram.llt();
  }

  const std::vector<Indices>& members_;
  const Vector &weights_, &x_;
  Vector multipliers_, divisors_;
};

class OverlappingNorm final : public Norm {
 public:
  OverlappingNorm(std::vector<Indices> members, Vector weights, Index size)
      : members_(std::move(members)), weights_(std::move(weights)), size_(size) {}

  double value(const Vector& x) const override {
    check(x);
    double largest = 0;
    for (Index g = 0; g < weights_.size(); ++g) {
      double square = 0;
      for (const Index j : members_[g]) square += x[j] * x[j];
      largest = std::max(largest, std::sqrt(square) / weights_[g]);
    }
    return largest;
  }

  // A far point is v plus the sum of m_g v_g. That split among the groups costs at least the dual
  // norm whatever the multipliers are, and exactly that at the projection.
  double dual(const Vector& x) const override {
    const double unit = kEpsilon * value(x);
    if (!(unit > 0)) return 0;
    const Vector far = x / unit;
    const OverlapProjection projection(members_, weights_, far);
    double total = 0;
    for (Index g = 0; g < weights_.size(); ++g) {
      total += weights_[g] * (projection.multiplier(g) + 1) * projection.length_of(g);
    }
    return unit * total;
  }

  Vector project(const Vector& x, Jacobian* jacobian) const override {
    check(x);
    const OverlapProjection projection(members_, weights_, x);
    if (jacobian) {
      jacobian->reset(0, 0);
      jacobian->dense = projection.jacobian();
    }
    return projection.point();
  }

 private:
  void check(const Vector& x) const {
    if (x.size() != size_) throw std::invalid_argument("x does not have the groups' size");
  }

  std::vector<Indices> members_;
  Vector weights_;
  Index size_;
};

}  // namespace

std::shared_ptr<Norm> overlapping_norm(std::vector<Indices> members, Vector weights, Index size) {
  std::vector<bool> is_covered(size);
  for (const Indices& group : members) {
    for (const Index j : group) is_covered.at(j) = true;
  }
  if (length(members) != weights.size() || !(weights.array() > 0).all() ||
      std::count(is_covered.begin(), is_covered.end(), false) > 0) {
    throw std::invalid_argument("each entry needs a group, and each group a positive weight");
  }
  return std::make_shared<OverlappingNorm>(std::move(members), std::move(weights), size);
}

}  // namespace wdro

#include "wdro/decisions/vertices.hpp"

#include <Eigen/LU>
#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

namespace wdro::decisions {
namespace {

// Each row is loosened by about this much, so that no vertex is degenerate and no walk cycles.
constexpr double kLoosening = 1e-11;
// A slope, a pivot and an answer's error count as zero below these shares of their terms.
constexpr double kFlatSlope = 1e-12, kLeastPivot = 1e-9, kVertexError = 1e-9;
constexpr Index kPivotsPerInverse = 100, kPivotsPerRow = 20;

// A vertex is where the n rows of the basis are zero. It starts as x = 0, held by stand-in rows
// x_k = 0 of no weight.
class VertexWalk {
 public:
  VertexWalk(const Hinges& hinges, const std::function<void()>& poll)
      : hinges_(hinges),
        poll_(poll),
        rows_(hinges.rows),
        loosened_(hinges.constant),
        basis_(rows_.cols(), kStandIn),
        sides_(rows_.rows()) {
    for (Index j = 0; j < rows_.rows(); ++j) {
      loosened_[j] -= kLoosening * (1 + std::fmod(0.6180339887498949 * double(j), 1.0));
      sides_[j] = loosened_[j] > 0 ? kAbove : kBelow;
    }
  }

  // Minimises the sum of the breaches.
  bool find_feasible() {
    weight_ = hinges_.weight.array().isInf().cast<double>();
    if (!minimise(Vector::Zero(rows_.cols()))) return false;
    for (Index j = 0; j < rows_.rows(); ++j) {
      if (weight_[j] > 0 && sides_[j] == kAbove) return false;
    }
    weight_ = hinges_.weight;
    return true;
  }

  // Only a vertex that was just computed afresh can end the walk.
  bool minimise(const Vector& cost) {
    flat_ = cost.lpNorm<1>() + weight_.array().isInf().select(0, weight_.array()).sum();
    flat_ *= kFlatSlope;
    for (Index left = kPivotsPerRow * (rows_.rows() + rows_.cols()); left > 0;) {
      poll_();
      if (!refresh(cost)) return false;
      Index pivots = 0;
      for (Edge edge; pivots < kPivotsPerInverse && (edge = steepest_edge()).sign; ++pivots) {
        if (!follow(edge)) return false;
      }
      if (pivots == 0) return true;
      left -= pivots;
    }
    return false;
  }

  // The basis has feasible multipliers whatever the constants are. So its vertex for the true ones
  // is optimal if each row is still on its side.
  bool read(Vector& x) const {
    x = vertex(hinges_.constant);
    const Vector values = rows_ * x + hinges_.constant;
    const double allowed = kVertexError * (1 + x.lpNorm<Eigen::Infinity>());
    for (Index j = 0; j < values.size(); ++j) {
      const double error = sides_[j] == kBasic ? std::abs(values[j]) : -sides_[j] * values[j];
      if (!(error <= allowed)) return false;
    }
    return true;
  }

 private:
  static constexpr Index kStandIn = -1;
  static constexpr int kBelow = -1, kBasic = 0, kAbove = 1;

  // The row at `place` in the basis leaves zero, to the side `sign`.
  struct Edge {
    Index place = 0;
    int sign = 0;
    double slope = 0;
  };

  Vector vertex(const Vector& constant) const {
    Vector own(rows_.cols());
    for (Index k = 0; k < own.size(); ++k) own[k] = basis_[k] == kStandIn ? 0 : constant[basis_[k]];
    return -(inverse_ * own);
  }

  bool refresh(const Vector& cost) {
    Matrix basic = Matrix::Identity(rows_.cols(), rows_.cols());
    for (Index k = 0; k < basic.rows(); ++k) {
      if (basis_[k] != kStandIn) basic.row(k) = rows_.row(basis_[k]);
    }
    inverse_ = basic.partialPivLu().inverse();
    values_ = rows_ * vertex(loosened_) + loosened_;
    Vector paid(rows_.rows());
    for (Index j = 0; j < paid.size(); ++j) paid[j] = sides_[j] == kAbove ? weight_[j] : 0;
    gradient_ = cost + rows_.transpose() * paid;
    return inverse_.allFinite() && gradient_.allFinite();
  }

  Edge steepest_edge() const {
    Edge best;
    double steepest = -flat_;
    for (Index k = 0; k < inverse_.cols(); ++k) {
      const double price = inverse_.col(k).dot(gradient_);
      const double own = basis_[k] == kStandIn ? 0 : weight_[basis_[k]];
      const Edge edge = price > 0 ? Edge{k, kBelow, -price} : Edge{k, kAbove, price + own};
      if (edge.slope >= 0) continue;
      if (const double rate = edge.slope / inverse_.col(k).norm(); rate < steepest) {
        steepest = rate;
        best = edge;
      }
    }
    return best;
  }

  // Passes kinks for as long as the objective falls. The last one enters the basis.
  bool follow(Edge edge) {
    const Vector way = double(edge.sign) * inverse_.col(edge.place);
    const double distance = way.norm();
    rates_.noalias() = rows_ * way;
    kinks_.clear();
    for (Index j = 0; j < rates_.size(); ++j) {
      if (sides_[j] * rates_[j] < -kLeastPivot * distance) {
        kinks_.emplace_back(std::max(-values_[j] / rates_[j], 0.0), j);
      }
    }
    while (!kinks_.empty()) {
      const auto nearest = std::min_element(kinks_.begin(), kinks_.end());
      const auto [step, row] = *nearest;
      edge.slope += weight_[row] * std::abs(rates_[row]);
      if (edge.slope >= -flat_ * distance) {
        values_ += step * rates_;
        exchange(edge, row);
        return true;
      }
      set_side(row, -sides_[row]);
      *nearest = kinks_.back();
      kinks_.pop_back();
    }
    return false;
  }

  void set_side(Index row, int side) {
    const int change = int(side == kAbove) - int(sides_[row] == kAbove);
    if (change != 0) gradient_ += change * weight_[row] * rows_.row(row).transpose();
    sides_[row] = side;
  }

  void exchange(Edge edge, Index row) {
    if (basis_[edge.place] != kStandIn) set_side(basis_[edge.place], edge.sign);
    set_side(row, kBasic);
    basis_[edge.place] = row;
    const Vector entering = rows_.row(row), shares = inverse_.transpose() * entering;
    const Vector column = inverse_.col(edge.place) / shares[edge.place];
    inverse_.noalias() -= column * shares.transpose();
    inverse_.col(edge.place) = column;
  }

  const Hinges& hinges_;
  const std::function<void()>& poll_;
  const Matrix& rows_;
  Vector loosened_, weight_, values_, rates_, gradient_;
  std::vector<Index> basis_;
  std::vector<int> sides_;
  std::vector<std::pair<double, Index>> kinks_;
  Matrix inverse_;  // column k raises row k of the basis by one, and keeps the others at zero
  double flat_ = 0;
};

}  // namespace

Matrix walk_vertices(const Hinges& hinges, const Matrix& costs, const std::function<void()>& poll) {
  Matrix found =
      Matrix::Constant(costs.rows(), costs.cols(), std::numeric_limits<double>::quiet_NaN());
  VertexWalk walk(hinges, poll);
  if (!walk.find_feasible()) return found;
  Vector x;
  for (Index k = 0; k < costs.cols() && walk.minimise(costs.col(k)) && walk.read(x); ++k) {
    found.col(k) = x;
  }
  return found;
}

}  // namespace wdro::decisions

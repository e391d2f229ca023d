#include <tuple>

#include "wdro/root.hpp"
#include "wdro/terms/penalty.hpp"
#include "wdro/tuning.hpp"

namespace wdro {
namespace {

// The projection (v, size) of (x, height) on the cone |v| <= size. Its derivative is `jacobian` in
// the corner, plus e e' with e = (edge, edge_size).
struct ConePoint {
  Vector v;
  double size = 0;
  Vector edge;
  double edge_size = 0;
};

// For a given size, v is the projection on the ball of that radius, and the best size is where
// size - height equals the dual norm of x - v.
ConePoint project_on_cone(const Norm& norm, const Vector& x, double height, Jacobian* jacobian) {
  const Vector zero = Vector::Zero(x.size());
  const double reach = norm.value(x), dual = norm.dual(x);
  if (reach <= height || dual <= -height) {
    const bool inside = reach <= height;
    if (jacobian) jacobian->reset(x.size(), inside);
    return inside ? ConePoint{x, height, zero, 1} : ConePoint{zero, 0, zero, 0};
  }
  Vector unit;
  const auto excess = [&](double size) {
    unit = norm.project(x / size);
    return size - height - (x - size * unit).dot(unit);
  };
  const double tolerance = 4 * kEpsilon * (dual + std::abs(height));
  double size = std::min(reach, height + dual);
  const double at_high = excess(size);
  if (at_high > tolerance) size = find_root(excess, 0, -height - dual, size, at_high, tolerance);

  const Vector scaled = x / size;
  ConePoint point{(unit.array() == scaled.array()).select(x, size * unit), size, zero, 0};
  if (jacobian) {
    norm.project(scaled, jacobian);
    point.edge = unit - *jacobian * unit;
    point.edge_size = 1 / std::sqrt(1 + unit.dot(point.edge));
    point.edge *= point.edge_size;
  }
  return point;
}

// The constraint dual(z) <= t of each part has the multiplier (v, size), which is the projection of
// anchor + sharpness (z, -t) on the cone of the norm.
class BoundPenalty final : public Penalty {
 public:
  BoundPenalty(Penalised penalised, double price, double unit, double weight, double typical_slope,
               Index width, Index classes)
      : Penalty(std::move(penalised), weight, typical_slope, width, classes),
        price_(price),
        unit_(unit),
        last_(width * classes),
        size_anchors_(parts_.size(), 0.0),
        points_(parts_.size()) {}

  Regulariser regulariser() const override {
    return {penalised_, weight_, width_, classes_, Epigraph{price_, unit_}};
  }

  Vector feasible(Vector x) const override {
    x[last_] = std::max(x[last_], least_bound(x) / unit_);
    return x;
  }

  double value_at(const Vector& x) const override { return price_ * bound(x); }

  double gap() const override {
    double total_size = 0, slackness = 0;
    for (Index b = 0; b < length(parts_); ++b) {
      total_size += points_[b].size;
      slackness +=
          points_[b].size * bound(x_) - points_[b].v.dot(penalised_.extract(parts_[b], x_, true));
    }
    const double violation = std::max(0.0, least_bound(x_) - bound(x_));
    const double rounding = kTuning.certificate.rounding * total_size * std::abs(bound(x_));
    return std::max(price_, weight_ * total_size) * violation +
           weight_ * (std::abs(slackness) - rounding);
  }

  double slope(double step) override {
    double total = price_ * bound(direction_);
    for (Index b = 0; b < length(parts_); ++b) {
      const ConePoint point =
          project_on_cone(*penalised_.norm, shifted(parts_[b], step), height(b, step), nullptr);
      total += weight_ * (point.v.dot(penalised_.extract(parts_[b], direction_, false)) -
                          point.size * bound(direction_));
    }
    return total;
  }

  Vector gradient() override {
    Vector gradient = Vector::Zero(x_.size());
    gradient[last_] = price_ * unit_;
    for (Index b = 0; b < length(parts_); ++b) {
      Part& part = parts_[b];
      part.shifted = shifted(part, 0);
      points_[b] = project_on_cone(*penalised_.norm, part.shifted, height(b, 0), &part.jacobian);
      if (const double size = points_[b].size; size > 0 && part.predicted.size() > 0) {
        penalised_.norm->temper(part.shifted / size, part.predicted / size, part.jacobian);
      }
      part.multiplier = points_[b].v;
      penalised_.scatter(part, part.multiplier, weight_, gradient);
      gradient[last_] -= weight_ * points_[b].size * unit_;
    }
    return gradient;
  }

  double movement() const override {
    double total = 0;
    for (Index b = 0; b < length(parts_); ++b) {
      total += (parts_[b].multiplier - parts_[b].anchor).squaredNorm() +
               std::pow(points_[b].size - size_anchors_[b], 2);
    }
    return weight_ * total / sharpness_;
  }

  void add_hessian(Matrix& lower) override {
    for (Index b = 0; b < length(parts_); ++b) {
      if (points_[b].edge_size == 0) continue;
      add_part_hessian(parts_[b], lower);
      const auto [places, e] = edge(b);
      for (Index j = 0; j < e.size(); ++j) {
        for (Index i = 0; i < e.size() && e[j] != 0; ++i) {
          if (places[i] >= places[j]) lower(places[i], places[j]) += e[j] * e[i];
        }
      }
    }
  }

  Vector hessian_times(const Vector& v) const override {
    Vector out = Vector::Zero(v.size());
    for (Index b = 0; b < length(parts_); ++b) {
      const auto& [part, point] = std::tie(parts_[b], points_[b]);
      if (point.edge_size == 0) continue;
      const Vector z = penalised_.extract(part, v, false);
      const double along = point.edge.dot(z) - point.edge_size * bound(v);
      penalised_.scatter(part, part.jacobian * z + along * point.edge, weight_ * sharpness_, out);
      out[last_] -= weight_ * sharpness_ * along * point.edge_size * unit_;
    }
    return out;
  }

  void add_outline(Outline& outline) const override {
    for (Index b = 0; b < length(parts_); ++b) {
      if (b > 0 && points_[b].edge_size == 0) continue;
      add_part_outline(parts_[b], outline);
      outline.unknowns.diagonal[last_] +=
          weight_ * sharpness_ * std::pow(points_[b].edge_size * unit_, 2);
    }
    outline.is_exact = false;
  }

  void inherit(const Penalty& other) override {
    Penalty::inherit(other);
    const auto* alike = dynamic_cast<const BoundPenalty*>(&other);
    if (!alike || alike->penalised_.size() != penalised_.size()) return;
    for (Index b = 0; b < length(parts_); ++b) size_anchors_[b] = alike->points_[b].size;
  }

  void reanchor() override {
    Penalty::reanchor();
    for (Index b = 0; b < length(parts_); ++b) size_anchors_[b] = points_[b].size;
  }

 private:
  double bound(const Vector& x) const { return unit_ * x[last_]; }

  double height(Index b, double step) const {
    return size_anchors_[b] - sharpness_ * (bound(x_) + step * bound(direction_));
  }

  double least_bound(const Vector& x) const {
    double largest = 0;
    for (const Part& part : parts_) {
      largest = std::max(largest, penalised_.norm->dual(penalised_.extract(part, x, true)));
    }
    return largest;
  }

  // The rank-one term of a part's Hessian: the unknowns that it touches, and its entries there.
  std::pair<Indices, Vector> edge(Index b) const {
    const Part& part = parts_[b];
    const Index count = length(penalised_.unknown), blocks = part.minus < 0 ? 1 : 2;
    Indices places;
    for (Index block = 0; block < blocks; ++block) {
      for (const Index j : penalised_.unknown)
        places.push_back((block ? part.minus : part.plus) + j);
    }
    places.push_back(last_);
    Vector e(blocks * count + 1);
    e.head(count) = points_[b].edge.head(count).cwiseProduct(penalised_.multiplier);
    if (blocks == 2) e.segment(count, count) = -e.head(count);
    e[blocks * count] = -points_[b].edge_size * unit_;
    return {places, std::sqrt(weight_ * sharpness_) * e};
  }

  double price_, unit_;
  Index last_;
  std::vector<double> size_anchors_;
  std::vector<ConePoint> points_;
};

}  // namespace

std::unique_ptr<Penalty> bound_penalty(Penalised penalised, double price, double unit,
                                       double weight, double typical_slope, Index width,
                                       Index classes) {
  return std::make_unique<BoundPenalty>(std::move(penalised), price, unit, weight, typical_slope,
                                        width, classes);
}

}  // namespace wdro

#include "wdro/solver/coordinates.hpp"

#include <algorithm>
#include <utility>

#include "wdro/compensated.hpp"
#include "wdro/tuning.hpp"

namespace wdro {
namespace {

using Weighted = std::vector<std::pair<double, double>>;

// The lower weighted median, or `otherwise` if there are no values.
double median(Weighted values, double otherwise) {
  std::sort(values.begin(), values.end());
  double remaining = 0;
  for (const auto& item : values) remaining += 0.5 * (1 - 1e-9) * item.second;
  for (const auto& [value, weight] : values) {
    if ((remaining -= weight) <= 0) return value;
  }
  return otherwise;
}

// About a thousand evenly spread values of f(target) that are not NaN, with their weights.
template <class F>
Weighted thinned(const Data& data, F f) {
  Weighted values;
  for (const Index stride : {data.target.size() / 1000 | 1, Index{1}}) {
    for (Index i = 0; i < data.target.size(); i += stride) {
      const double value = f(data.target[i]);
      if (data.weight[i] > 0 && !std::isnan(value)) values.emplace_back(value, data.weight[i]);
    }
    if (!values.empty()) break;
  }
  return values;
}

}  // namespace

Frame frame_of(const Data& data) {
  Frame frame;
  if (data.kind == Target::kClass) frame.classes = static_cast<Index>(data.target.maxCoeff()) + 1;
  if (data.kind == Target::kLinked) {
    return {1, data.intercept ? data.constant_score : 0, data.typical_change};
  }
  if (data.kind != Target::kResponse) return frame;
  if (data.intercept) frame.target_center = median(thinned(data, [](double y) { return y; }), 0);
  const auto distance = [&](double y) {
    return y == frame.target_center ? NAN : std::abs(y - frame.target_center);
  };
  frame.typical_argument = median(thinned(data, distance), data.target_scale) / data.target_scale;
  return frame;
}

Coordinates::Coordinates(const Data& data, Frame frame, bool is_constrained)
    : columns_{data.features, Vector(length(data.features)), data.intercept},
      center_(data.intercept ? data.moments.mean : Vector::Zero(data.rows->cols())),
      frame_(frame),
      is_constrained_(is_constrained) {
  const Vector size =
      (data.moments.scatter / data.moments.weight + (data.moments.mean - center_).cwiseAbs2())
          .cwiseSqrt();
  // A constant column has no size of its own. It borrows one, lest it distort the penalty's unit.
  const double borrowed = size.maxCoeff() > 0 ? size.maxCoeff() : 1;
  for (Index j = 0; j < columns_.features(); ++j) {
    const double own = size[data.features[j]];
    columns_.scale[j] = 1 / (own > 0 ? own : borrowed);
    if (own == 0) constant_.push_back(j);
  }
  if (data.kind == Target::kResponse) target_factor_ = -data.target_scale;
}

Sample Coordinates::sample(Data data, Workers& workers) const {
  Vector offset = std::move(data.target), sign, responses;
  if (data.kind == Target::kResponse)
    offset = (offset.array() - frame_.target_center) / data.target_scale;
  if (data.kind == Target::kSign) sign = std::exchange(offset, Vector::Zero(offset.size()));
  if (data.kind == Target::kLinked) {
    responses = std::exchange(offset, Vector::Constant(offset.size(), frame_.target_center));
  }
  Columns columns = columns_;
  columns.scale(constant_).setZero();
  return {data.rows->centered(center_), columns, std::move(offset),   std::move(sign),
          std::move(data.weight),       workers, std::move(responses)};
}

Penalised Coordinates::to_unknowns(Penalised penalised) const {
  penalised.multiplier.array() *= columns_.scale(penalised.unknown).array();
  return penalised;
}

Polyhedron Coordinates::to_unknowns(Polyhedron constraints) const {
  const Index features = columns_.features();
  const double farthest = kTuning.constraints.farthest;
  for (Index i = 0; i < constraints.rows(); ++i) {
    const Index first = constraints.starts[i], end = constraints.starts[i + 1];
    double size = 0;
    for (Index k = first; k < end; ++k) {
      Index& column = constraints.columns[k];
      constraints.values[k] *= target_factor_ * columns_.scale[column % features];
      column = column / features * columns_.width() + column % features;
      size = std::hypot(size, constraints.values[k]);
    }
    for (Index k = first; k < end; ++k) constraints.values[k] /= size;
    constraints.constant[i] = std::clamp(constraints.constant[i] / size, -farthest, farthest);
  }
  return constraints;
}

double Coordinates::excess_at_center(const Matrix& coef, Index k, double intercept) const {
  CompensatedSum sum(intercept);
  sum.add_product(-1, frame_.target_center);
  for (Index j = 0; j < columns_.features(); ++j) {
    sum.add_product(coef(k, j), center_[columns_.source[j]]);
  }
  return sum.value();
}

Model Coordinates::to_model(const Vector& x) const {
  const Index features = columns_.features();
  Matrix theta = Eigen::Map<const RowMatrix>(x.data(), frame_.classes, columns_.width());
  // Adding one vector to every class changes no prediction, so take their mean out.
  if (frame_.classes > 1 && !is_constrained_) theta.rowwise() -= theta.colwise().mean().eval();
  Model model{target_factor_ * theta.leftCols(features) * columns_.scale.asDiagonal(),
              Vector::Zero(frame_.classes)};
  model.coef.array() += 0.0;  // no negative zeros
  for (Index k = 0; columns_.intercept && k < frame_.classes; ++k) {
    model.intercept[k] =
        0.0 - excess_at_center(model.coef, k, -target_factor_ * theta(k, features));
  }
  return model;
}

Vector Coordinates::rounded(Vector x) const {
  const Model model = to_model(x);
  for (Index k = 0; columns_.intercept && k < frame_.classes; ++k) {
    const double centred = excess_at_center(model.coef, k, model.intercept[k]);
    x[k * columns_.width() + columns_.features()] = centred / target_factor_;
  }
  return x;
}

}  // namespace wdro

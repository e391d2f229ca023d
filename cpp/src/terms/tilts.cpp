#include "wdro/terms/tilts.hpp"

namespace wdro {

double Tilts::slope(ConstSpan loss, double sharpness, ConstSpan change) {
  double total = 0;
  for (const auto& tilt : tilts_) {
    tilt->respond(loss, sharpness, false);
    total += workers_.sum(row_chunks(weight_), [&](Index first, Index n) {
      return tilt->mass.segment(first, n).dot(change.segment(first, n));
    });
  }
  return total;
}

double Tilts::smoothed_mean(ConstSpan loss, double sharpness) const {
  double total = -movement(sharpness) / 2;
  for (const auto& tilt : tilts_) total += tilt->mass.dot(loss);
  return total;
}

void Tilts::respond(ConstSpan loss, double sharpness) {
  for (const auto& tilt : tilts_) tilt->respond(loss, sharpness, true);
  workers_.each(row_chunks(weight_), [&](Index first, Index n) {
    mass.segment(first, n) = tilts_[0]->mass.segment(first, n);
    curvature.segment(first, n) = tilts_[0]->curvature.segment(first, n);
    if (tilts_.size() == 1) return;
    mass.segment(first, n) += tilts_[1]->mass.segment(first, n);
    curvature.segment(first, n) += tilts_[1]->curvature.segment(first, n);
  });
  if (!tilts_[0]->is_inside) pull_into_ball(ball_, weight_, mass, workers_);
}

const Matrix& Tilts::flat() const {
  const Tilt &one = *tilts_.front(), &other = *tilts_.back();
  const bool has_edge = one.edge.size() > 0;
  flat_.resize(weight_.size(), length(tilts_) + has_edge);
  const Eigen::Array2d sizes = workers_.sum(row_chunks(weight_), [&](Index first, Index n) {
    auto part = flat_.middleRows(first, n);
    part.col(0) = one.curvature.segment(first, n);
    if (part.cols() == 1) return Eigen::Array2d(part.sum(), 0);
    part.col(1) = other.curvature.segment(first, n);
    if (!has_edge) return Eigen::Array2d(part.col(0).sum(), part.col(1).sum());
    part.col(1).array() *= one.edge.segment(first, n).array();
    return Eigen::Array2d(part.col(0).sum(), part.col(1).dot(one.edge.segment(first, n)));
  });
  workers_.each(row_chunks(weight_), [&](Index first, Index n) {
    for (Index k = 0; k < flat_.cols(); ++k) {
      flat_.col(k).segment(first, n) *= sizes[k] > 0 ? 1 / std::sqrt(sizes[k]) : 0;
    }
  });
  return flat_;
}

double Tilts::movement(double sharpness) const {
  double total = 0;
  for (const auto& tilt : tilts_) total += tilt->movement(sharpness);
  return total;
}

void Tilts::reanchor() {
  for (const auto& tilt : tilts_) tilt->reanchor();
}

double Tilts::worst_mean(const Vector& loss) const {
  if (!std::isfinite(loss.sum())) return kInfinity;
  return wdro::worst_mean(ball_, loss, weight_, workers_, exact_.get());
}

double Tilts::reached(const Vector& loss) const {
  if (!std::isfinite(loss.sum())) return kInfinity;
  return worst_weights(ball_, loss, weight_, workers_, exact_.get()).dot(loss);
}

}  // namespace wdro

#include "wdro/terms/tilts.hpp"

namespace wdro {

double Tilts::slope(const Vector& loss, double sharpness, const Vector& change) {
  double total = 0;
  for (const auto& tilt : tilts_) {
    tilt->respond(loss, sharpness, false);
    total += tilt->mass.dot(change);
  }
  return total;
}

void Tilts::respond(const Vector& loss, double sharpness) {
  for (const auto& tilt : tilts_) tilt->respond(loss, sharpness, true);
  mass = tilts_[0]->mass;
  curvature = tilts_[0]->curvature;
  if (tilts_.size() > 1) mass += tilts_[1]->mass, curvature += tilts_[1]->curvature;
  if (!tilts_[0]->is_inside) pull_into_ball(ball_, weight_, mass);
}

std::vector<Vector> Tilts::flat() const {
  std::vector<Vector> found;
  const auto add = [&](const Vector& weighted, double size) {
    if (size > 0) found.push_back(weighted / std::sqrt(size));
  };
  for (const auto& tilt : tilts_) {
    add(tilt->curvature, tilt->curvature.sum());
    if (tilt->edge.size() == 0) continue;
    const Vector weighted = tilt->curvature.cwiseProduct(tilt->edge);
    add(weighted, weighted.dot(tilt->edge));
  }
  return found;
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
  return loss.allFinite() ? wdro::worst_mean(ball_, loss, weight_, workers_) : kInfinity;
}

double Tilts::reached(const Vector& loss) const {
  return loss.allFinite() ? worst_weights(ball_, loss, weight_, workers_).dot(loss) : kInfinity;
}

}  // namespace wdro

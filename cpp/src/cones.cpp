#include "wdro/cones.hpp"

namespace wdro {
namespace {

double tail_dot(const Vector& a, const Vector& b) {
  return a.tail(a.size() - 1).dot(b.tail(b.size() - 1));
}

// sqrt(v_0^2 - |rest|^2), which is positive inside the cone.
double depth(const Vector& v) {
  const double rest = std::sqrt(tail_dot(v, v));
  return std::sqrt((v[0] - rest) * (v[0] + rest));
}

Vector jordan_product(const Vector& a, const Vector& b) {
  Vector out = a[0] * b + b[0] * a;
  out[0] = a.dot(b);
  return out;
}

// The longest step along d that stays in the cone.
double room_in_cone(const Vector& v, const Vector& d) {
  const double size = depth(v), along = (v[0] * d[0] - tail_dot(v, d)) / size;
  const Vector across = d - (along + d[0]) / (v[0] + size) * v;
  return size / std::max(std::sqrt(tail_dot(across, across)) - along, 0.0);
}

}  // namespace

void SecondOrder::rescale() {
  const double slack_depth = depth(s), multiplier_depth = depth(z);
  w = s / slack_depth - z / multiplier_depth;
  w[0] = s[0] / slack_depth + z[0] / multiplier_depth;
  w /= std::sqrt(2 + 2 * std::max(s.dot(z) / (slack_depth * multiplier_depth), 1.0));
  w[0] = std::sqrt(1 + tail_dot(w, w));
  eta = std::sqrt(slack_depth / multiplier_depth);
  lambda = scaled(z, 1);
}

Vector SecondOrder::scaled(const Vector& v, int power) const {
  const double along = tail_dot(w, v);
  Vector out = v + (power * v[0] + along / (1 + w[0])) * w;
  out[0] = w[0] * v[0] + power * along;
  return (power > 0 ? eta : 1 / eta) * out;
}

// Leaves lambda \ deficit in `deficit`.
void SecondOrder::aim(double mu, bool corrects) {
  Vector wanted = Vector::Zero(s.size());
  if (corrects) wanted = -jordan_product(scaled(ds, -1), scaled(dz, 1));
  wanted[0] += mu;
  const double head = (lambda[0] * wanted[0] - tail_dot(lambda, wanted)) / (depth(s) * depth(z));
  deficit = (wanted - head * lambda) / lambda[0];
  deficit[0] = head;
  deficit -= lambda;
}

Lengths SecondOrder::room() const { return {room_in_cone(s, ds), room_in_cone(z, dz)}; }

}  // namespace wdro

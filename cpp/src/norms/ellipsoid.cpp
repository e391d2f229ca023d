#include <stdexcept>

#include "wdro/linalg.hpp"
#include "wdro/norms/builtin.hpp"
#include "wdro/root.hpp"

namespace wdro {
namespace {

class EllipsoidNorm final : public Norm {
 public:
  EllipsoidNorm(const Matrix& axes, const Vector& eigenvalues)
      : axes_(axes), eigenvalues_(eigenvalues) {}

  double value(const Vector& x) const override { return rotated_value(rotate(x)); }
  double dual(const Vector& x) const override { return rotated_dual(rotate(x)); }

  // Along the axes the projection is x / (1 + lambda e), and 1 / value is nearly linear in lambda.
  Vector project(const Vector& x, Jacobian* jacobian) const override {
    const Eigen::ArrayXd z = rotate(x);
    if (jacobian) jacobian->reset(x.size(), 1);
    if (!(rotated_value(z) > 1)) return x;
    Eigen::ArrayXd shrink;
    const auto slack = [&](double lambda) {
      shrink = (1 + lambda * eigenvalues_).inverse();
      return 1 / rotated_value(z * shrink) - 1;
    };
    const double high = rotated_dual(z), at_low = slack(0), at_high = slack(high);
    if (at_high > 0) find_root(slack, 0, at_low, high, at_high, 4 * kEpsilon);
    if (jacobian) {
      // With D = diag(shrink) and the normal n, the derivative is D^1/2 (I - m m') D^1/2 for the
      // unit vector m along D^1/2 n.
      const Vector m = (shrink.sqrt() * eigenvalues_ * z * shrink).matrix().normalized();
      Matrix factor = axes_ * shrink.sqrt().matrix().asDiagonal();
      factor -= (factor * m).eval() * m.transpose();
      Matrix lower = Matrix::Zero(x.size(), x.size());
      add_outer(lower, factor, 1);
      jacobian->dense = lower.selfadjointView<Eigen::Lower>();
    }
    return axes_ * (z * shrink).matrix();
  }

 private:
  Eigen::ArrayXd rotate(const Vector& x) const {
    if (x.size() != axes_.rows()) throw std::invalid_argument("one entry per axis needed");
    return axes_.transpose() * x;
  }
  double rotated_value(const Eigen::ArrayXd& z) const {
    return std::sqrt((z.square() * eigenvalues_).sum());
  }
  double rotated_dual(const Eigen::ArrayXd& z) const {
    return std::sqrt((z.square() / eigenvalues_).sum());
  }

  Matrix axes_;
  Eigen::ArrayXd eigenvalues_;
};

}  // namespace

std::shared_ptr<Norm> ellipsoid_norm(const Matrix& axes, const Vector& eigenvalues) {
  if (axes.rows() != eigenvalues.size() || axes.cols() != eigenvalues.size()) {
    throw std::invalid_argument("an ellipsoid needs one axis per eigenvalue");
  }
  return std::make_shared<EllipsoidNorm>(axes, eigenvalues);
}

}  // namespace wdro

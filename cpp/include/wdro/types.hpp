#pragma once

#include <Eigen/Core>
#include <limits>
#include <vector>

namespace wdro {

using Index = Eigen::Index;
using Indices = std::vector<Index>;
using Vector = Eigen::VectorXd;
using Array = Eigen::ArrayXd;
using Matrix = Eigen::MatrixXd;
using RowMatrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Span = Eigen::Ref<Vector>;
using ConstSpan = Eigen::Ref<const Vector>;

struct SparseVector {
  Indices support;
  Vector values;

  double dot(const Vector& x) const {
    double sum = 0;
    for (Index k = 0; k < values.size(); ++k) sum += values[k] * x[support[k]];
    return sum;
  }
  void add_to(Vector& out, double scale) const {
    for (Index k = 0; k < values.size(); ++k) out[support[k]] += scale * values[k];
  }
};

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kEpsilon = std::numeric_limits<double>::epsilon();

template <class T>
Index length(const std::vector<T>& items) {
  return static_cast<Index>(items.size());
}

}  // namespace wdro

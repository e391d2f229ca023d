#pragma once

#include <Eigen/Core>
#include <limits>
#include <vector>

namespace wdro {

using Index = Eigen::Index;
using Indices = std::vector<Index>;
using Vector = Eigen::VectorXd;
using Matrix = Eigen::MatrixXd;
using RowMatrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Span = Eigen::Ref<Vector>;
using ConstSpan = Eigen::Ref<const Vector>;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kEpsilon = std::numeric_limits<double>::epsilon();

template <class T>
Index length(const std::vector<T>& items) {
  return static_cast<Index>(items.size());
}

}  // namespace wdro

#include "wdro/compensated.hpp"

namespace wdro {

Vector compensated_product(const Eigen::Ref<const Matrix>& matrix, ConstSpan vector) {
  std::vector<CompensatedSum> sums(matrix.rows());
  for (Index j = 0; j < matrix.cols(); ++j) {
    for (Index i = 0; i < matrix.rows(); ++i) sums[i].add_product(matrix(i, j), vector[j]);
  }
  return Vector::NullaryExpr(matrix.rows(), [&](Index i) { return sums[i].value(); });
}

}  // namespace wdro

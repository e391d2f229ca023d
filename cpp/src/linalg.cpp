#include "wdro/linalg.hpp"

#include <Eigen/Cholesky>
#include <stdexcept>

namespace wdro {

namespace {
constexpr Index kPanel = 96;
Index panels(Index size) { return (size + kPanel - 1) / kPanel; }
}  // namespace

void add_outer(Eigen::Ref<Matrix> lower, const Eigen::Ref<const Matrix>& factor, double sign) {
  if (factor.cols() > 0) lower.selfadjointView<Eigen::Lower>().rankUpdate(factor, sign);
}

void add_outer(Eigen::Ref<Matrix> lower, const Eigen::Ref<const Matrix>& factor, double sign,
               Workers& workers) {
  const Index size = lower.rows();
  workers.run(panels(size), [&](Index panel) {
    const Index first = panel * kPanel, width = std::min(kPanel, size - first);
    const Index below = size - first - width;
    const auto strip = factor.middleRows(first, width);
    add_outer(lower.block(first, first, width, width), strip, sign);
    lower.block(first + width, first, below, width).noalias() +=
        sign * factor.bottomRows(below) * strip.transpose();
  });
}

bool cholesky(Matrix& lower, Workers& workers) {
  const Index size = lower.rows();
  for (Index first = 0, width = 0; first < size; first += width) {
    width = size - first < 2 * kPanel ? size - first : kPanel;
    const Index below = size - first - width;
    Eigen::Ref<Matrix> corner = lower.block(first, first, width, width);
    if (Eigen::LLT<Eigen::Ref<Matrix>>(corner).info() != Eigen::Success) return false;
    auto panel = lower.block(first + width, first, below, width);
    workers.run(panels(below), [&](Index part) {
      auto rows = panel.middleRows(part * kPanel, std::min(kPanel, below - part * kPanel));
      corner.transpose().triangularView<Eigen::Upper>().solveInPlace<Eigen::OnTheRight>(rows);
    });
    add_outer(lower.bottomRightCorner(below, below), panel, -1, workers);
  }
  return lower.diagonal().allFinite();
}

Vector cholesky_solve(const Matrix& factor, Vector right_side) {
  factor.triangularView<Eigen::Lower>().solveInPlace(right_side);
  factor.transpose().triangularView<Eigen::Upper>().solveInPlace(right_side);
  return right_side;
}

}  // namespace wdro

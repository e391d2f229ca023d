#include "wdro/prescription/softmax.hpp"

namespace wdro {

RowMatrix softmax_prescription(const Eigen::Ref<const RowMatrix>& cost, double xi,
                               Workers& workers) {
  constexpr Index kRowsAtOnce = 256;
  RowMatrix out(cost.rows(), cost.cols());
  workers.each(Chunks(cost.rows(), 20.0 * cost.cols()), [&](Index first, Index n) {
    for (Index start = first; start < first + n; start += kRowsAtOnce) {
      const Index count = std::min(kRowsAtOnce, first + n - start);
      // By columns, so that the vectors run over patients. Halved costs have finite differences.
      Eigen::ArrayXXd half = 0.5 * cost.middleRows(start, count).array();
      half.colwise() -= half.rowwise().minCoeff().eval();
      Eigen::ArrayXXd odds = (half == 0).select(0, half * xi * -2);
      odds = (half < kInfinity && odds > -708).select(odds.exp().eval(), 0);
      out.middleRows(start, count) = odds.colwise() / odds.rowwise().sum();
    }
  });
  return out;
}

}  // namespace wdro

#include "wdro/terms/divergence_table.hpp"

namespace wdro {

DivergenceTable::DivergenceTable(const Vector& score, const Vector& density, const Vector& phi,
                                 const Vector& conjugate)
    : conjugate_(conjugate), first_cell_(2 * kSide + 1, 0) {
  const Index last = score.size() - 1;
  for (Index k = 0; k < last; ++k) {
    const double width = score[k + 1] - score[k];
    cells_.push_back({score[k], density[k], (density[k + 1] - density[k]) / width, phi[k],
                      (phi[k + 1] - phi[k]) / width});
  }
  cells_.push_back({score[last], density[last], 0, phi[last], 0});

  Index middle;
  (density.array() - 1).abs().minCoeff(&middle);
  neutral_ = score[middle];
  middle = std::min(middle, last - 1);
  per_unit_ = 2 / ((score[middle + 1] - score[middle]) * double(Index{1} << kOctaveBits));
  for (Index k = 0; k <= last; ++k) first_cell_[bucket_of(score[k]) + 1] = std::int32_t(k);
  for (Index b = 1; b <= 2 * kSide; ++b) {
    first_cell_[b] = std::max(first_cell_[b], first_cell_[b - 1]);
  }
}

// The conjugate rises, and its slope is a density.
double DivergenceTable::conjugate_above(double score, double most_density) const {
  if (score <= lowest()) return conjugate_[0];
  if (score >= highest()) return conjugate_.tail(1)[0] + (score - highest()) * most_density;
  const Index k = cell_of(score);
  const double share = (score - cells_[k].score) / (cells_[k + 1].score - cells_[k].score);
  return conjugate_[k] + share * (conjugate_[k + 1] - conjugate_[k]);
}

double DivergenceTable::phi_above(double density) const {
  if (density < cells_.front().density || density > cells_.back().density) return kInfinity;
  const auto is_below = [](double s, const Cell& cell) { return s < cell.density; };
  const Cell& cell = *(std::upper_bound(cells_.begin(), cells_.end(), density, is_below) - 1);
  if (density == cell.density) return cell.phi;
  return cell.phi + (density - cell.density) / cell.density_slope * cell.phi_slope;
}

}  // namespace wdro

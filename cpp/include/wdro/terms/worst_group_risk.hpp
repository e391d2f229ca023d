#pragma once

#include "wdro/terms/risk.hpp"
#include "wdro/terms/tilts.hpp"

namespace wdro {

// Some rows of a sample, with weights that sum to one. Groups may overlap.
struct RowGroup {
  Indices rows;
  Vector weight;
};
using RowGroups = std::vector<RowGroup>;

// The largest of several risks, each on a copy of one group's rows. That is the largest mixture of
// them, whose shares are smoothed like the weights of a ball that holds every reweighting.
//
// Of many groups, few are near the top. The others sleep through a round: they have no share, and
// are read only for the exact risk.
class WorstGroupRisk final : public Risk {
 public:
  using MakeRisk = std::function<std::unique_ptr<Risk>(const Sample&)>;

  // Without `is_native`, the risks call Python, and stay on the calling thread.
  WorstGroupRisk(const Sample& sample, std::shared_ptr<const RowGroups> groups,
                 const MakeRisk& make, Index outputs, double typical_slope, bool is_native);

  const Vector& mixture() const { return tilts_.mass; }

  double value_at(const Vector& x) const override;
  Minorant minorant() const override;
  double largest_move() const override;

  void move_to(const Vector& x) override;
  void aim(const Vector& direction) override;
  double slope(double step) override;
  void advance(double step) override;
  Vector gradient() override;
  double movement() const override;
  void add_hessian(Matrix& lower) override;
  Vector hessian_times(const Vector& v) const override;
  void add_outline(Outline& outline) const override;
  void reanchor() override;
  void set_sharpness(double sharpness) override;

 private:
  Index count() const { return length(risks_); }
  double tilt_sharpness() const { return sharpness_ / (typical_slope_ * typical_slope_); }
  void each(const Indices& groups, const std::function<void(Index group)>& work) const;
  // Wakes the sleeping groups with the largest risks, and brings them to the current point.
  void wake_the_worst();
  // The mixture's own curvature is f f' summed over the columns f.
  Matrix turns() const;

  std::shared_ptr<const RowGroups> groups_;
  std::vector<Sample> samples_;
  std::vector<std::unique_ptr<Risk>> risks_;
  double typical_slope_;
  bool is_parallel_;
  Vector even_, values_, slopes_;  // a sleeping group's value is far below any other
  Tilts tilts_;
  Indices awake_, asleep_;
  Vector x_, direction_;
  Indices active_;    // the groups with a share
  Matrix gradients_;  // a column for each of those
};

}  // namespace wdro

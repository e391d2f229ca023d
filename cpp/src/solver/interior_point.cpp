#include "wdro/solver/interior_point.hpp"

#include "wdro/solver/core_system.hpp"
#include "wdro/solver/length_sum.hpp"

namespace wdro {
namespace {

constexpr auto& kInterior = kTuning.sparse_interior;

Groups weighted_groups(const Regulariser& regulariser) {
  Groups groups = *regulariser.penalised.norm->groups(regulariser.penalised.size());
  groups.weights *= regulariser.weight;
  return groups;
}

// With r = a - place, the loss is  its value at the corner + middle r + half |r|.  So risk and
// penalty are both sums of lengths, apart from a linear term.
class InteriorPoint {
 public:
  InteriorPoint(const Lagrangian& whole, const Loss& loss)
      : whole_(whole),
        scales_(whole.scales()),
        sample_(whole.risk().sample()),
        regulariser_(whole.penalty().regulariser()),
        penalised_(regulariser_.penalised),
        corner_(*loss.corner()),
        middle_((corner_.left + corner_.right) / 2),
        half_((corner_.right - corner_.left) / 2),
        rows_(Groups::of_single_entries(half_ * sample_.weight())),
        groups_(weighted_groups(regulariser_)),
        system_(sample_),
        x_(Vector::Zero(sample_.width())) {
    Vector value(1);
    loss.value(Vector::Constant(1, corner_.place), value);
    at_corner_ = value[0];
    locate();
    const double mu =
        2 * std::max(half_ * sample_.weight().dot(r_.cwiseAbs()), whole.scales().loss()) / degree();
    rows_.start(r_, mu);
    groups_.start(z_, mu);
  }

  double gap() const { return rows_.gap() + groups_.gap(); }
  double objective() const {
    return at_corner_ + sample_.weight().dot(middle_ * r_ + half_ * r_.cwiseAbs()) +
           whole_.penalty().value_at(x_);
  }

  // Prepares Newton's equations at the current point.
  bool factorise() {
    rows_.move_to(r_);
    groups_.move_to(z_);
    gradient_ = sample_.multiply_transposed(slopes());
    penalised_.scatter(kOnly, groups_.multipliers(), 1, gradient_);
    group_curvature_ = groups_.curvature();
    Outline outline{rows_.curvature().diagonal, {}};
    outline.unknowns.reset(x_.size(), kInterior.damping * scales_.slope / scales_.argument);
    penalised_.add_curvature(group_curvature_, 1, outline.unknowns);
    return system_.factorise(std::move(outline));
  }

  bool step() {
    const double before = gap();
    if (!aim(0, false)) return false;
    const Lengths predictor = lengths(1);
    const double left = (rows_.gap_after(predictor) + groups_.gap_after(predictor)) / before;
    if (!aim(std::pow(left, 3) * before / degree(), true)) return false;
    const Lengths step = lengths(kInterior.step_share);
    if (!(step.primal + step.dual > kInterior.least_step && system_.solution.allFinite()))
      return false;
    x_ += step.primal * system_.solution;
    rows_.advance(step);
    groups_.advance(step);
    locate();
    return true;
  }

  // The current point, with its zeros made exact. Less boldness takes fewer entries for zeros.
  void offer(Bounds& bounds, double boldness) const {
    Vector x = x_;
    for (const Index k : groups_.vanishing(boldness * scales_.argument * penalised_.unit())) {
      if (k < length(penalised_.unknown)) x[penalised_.unknown[k]] = 0;
    }
    bounds.offer(x, whole_.risk().value_at(x) + whole_.penalty().value_at(x));
  }

  // One more solve cancels the gradient that the rough steps have left. Any slopes within the
  // loss's own give a minorant that touches it at the corner.
  double lower_bound() {
    system_.solve(
        -gradient_, Vector::Zero(sample_.size()), kInfinity,
        kInterior.allowance_share * kTuning.certificate.gradient_allowance * scales_.slope);
    const auto weight = sample_.weight().array();
    const Vector u =
        (slopes() + system_.bent).array().max(corner_.left * weight).min(corner_.right * weight);
    const Minorant minorant{at_corner_ + u.dot(r_), 0,
                            std::sqrt((u.array().square() / weight.max(1e-300)).sum())};
    return wdro::lower_bound(regulariser_,
                             {x_,
                              minorant,
                              sample_.multiply_transposed(u),
                              {groups_.multipliers() / regulariser_.weight}},
                             scales_.floor, scales_.slope);
  }

 private:
  static constexpr BlockPair kOnly{0, -1};

  double degree() const { return double(rows_.degree() + groups_.degree()); }
  // Times the rows' weights.
  Vector slopes() const { return middle_ * sample_.weight() + rows_.multipliers(); }

  void locate() {
    r_.resize(sample_.size());
    sample_.multiply(x_, r_, true);
    r_.array() -= corner_.place;
    z_ = penalised_.extract(kOnly, x_, true);
  }

  bool aim(double mu, bool corrects) {
    const Vector row_drift = rows_.aim(mu, corrects);
    const Vector group_drift = groups_.aim(mu, corrects);
    Vector right_side = -gradient_;
    penalised_.scatter(kOnly, group_curvature_ * group_drift, -1, right_side);
    const double residual =
        kInterior.residual_share * scales_.slope * std::sqrt(gap() / scales_.loss());
    if (!system_.solve(right_side, row_drift, kInterior.energy_share * gap(), residual))
      return false;
    rows_.set_step(system_.bent);
    groups_.set_step(group_curvature_ *
                     (penalised_.extract(kOnly, system_.solution, false) + group_drift));
    return true;
  }

  Lengths lengths(double share) const {
    Lengths room = rows_.room();
    room.limit(groups_.room());
    return {std::min(share * room.primal, 1.0), std::min(share * room.dual, 1.0)};
  }

  const Lagrangian& whole_;
  const Scales& scales_;
  const Sample& sample_;
  Regulariser regulariser_;
  const Penalised& penalised_;
  Corner corner_;
  double middle_, half_, at_corner_ = 0;
  LengthSum rows_, groups_;
  CoreSystem system_;
  Vector x_, r_, z_, gradient_;
  Jacobian group_curvature_;
};

}  // namespace

bool suits_interior_point(const Sample& sample, const Loss& loss, const Penalised& penalised) {
  if (!loss.corner() ||
      sample.entries_per_row() > kInterior.most_density * double(sample.features()) ||
      sample.size() > kInterior.most_rows_per_unknown * sample.width()) {
    return false;
  }
  const auto groups = penalised.norm->groups(penalised.size());
  const Index count = groups ? groups->weights.size() : 0;
  return count >= kInterior.least_groups && (penalised.size() <= kInterior.small_group * count ||
                                             sample.size() <= kInterior.most_rows_for_large_groups);
}

bool solve_by_interior_point(const Lagrangian& whole, const Loss& loss, double tolerance,
                             Start& start, Bounds& bounds) {
  const Scales& scales = whole.scales();
  Effort& effort = whole.effort();
  InteriorPoint method(whole, loss);
  double boldness = 1;
  for (int step = 0; method.factorise(); ++step, ++effort.steps) {
    const double objective = method.objective(),
                 allowed = allowed_gap(tolerance, objective, scales);
    if (effort.report)
      effort.report(method.gap() / std::max(std::abs(objective), scales.close_fit()));
    if (method.gap() <= allowed) {
      method.offer(bounds, boldness);
      boldness *= kInterior.caution;
      bounds.lower = std::max(bounds.lower, method.lower_bound());
      bounds.highest = std::max(bounds.highest, bounds.lower);
      if (bounds.gap(scales) <= tolerance) return true;
    }
    if (step == kInterior.most_steps || boldness < kInterior.least_boldness || effort.is_spent() ||
        !method.step())
      break;
  }
  do {
    method.offer(bounds, boldness);
    if (bounds.gap(scales) <= tolerance) return true;
  } while ((boldness *= kInterior.caution) > kInterior.least_boldness);
  if (std::isfinite(bounds.upper)) start.x = bounds.x;
  return false;
}

}  // namespace wdro

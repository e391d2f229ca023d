#include "wdro/terms/worst_group_risk.hpp"

#include <algorithm>
#include <numeric>

#include "wdro/linalg.hpp"
#include "wdro/tuning.hpp"

namespace wdro {

WorstGroupRisk::WorstGroupRisk(const Sample& sample, std::shared_ptr<const RowGroups> groups,
                               const MakeRisk& make, Index outputs, double typical_slope,
                               bool is_native)
    : Risk(sample, outputs),
      groups_(std::move(groups)),
      typical_slope_(typical_slope),
      even_(Vector::Constant(length(*groups_), 1 / double(groups_->size()))),
      values_(Vector::Constant(even_.size(), -1e200)),
      slopes_(Vector::Zero(even_.size())),
      tilts_({Divergence::kTotalVariation, 1}, even_, 1, sample.workers()) {
  Index largest = 0;
  for (const auto& [rows, weight] : *groups_) {
    samples_.push_back(sample.subsample(rows, weight));
    largest = std::max(largest, length(rows));
  }
  for (const Sample& own : samples_) risks_.push_back(make(own));
  const bool is_large = sample.size() * sample.entries_per_row() > kTuning.groups.least_entries;
  // A group with most of the rows does better with all threads to itself.
  is_parallel_ = is_native && is_large && 2 * largest < sample.size();
  Indices& all = is_large || count() > kTuning.groups.most_all_awake ? asleep_ : awake_;
  all.resize(count());
  std::iota(all.begin(), all.end(), 0);
}

void WorstGroupRisk::each(const Indices& groups, const std::function<void(Index)>& work) const {
  if (is_parallel_) return sample_.workers().run(length(groups), [&](Index k) { work(groups[k]); });
  for (const Index g : groups) work(g);
}

// Those above the lowest active group wake, but the awake ones at most double.
void WorstGroupRisk::wake_the_worst() {
  if (asleep_.empty()) return;
  Vector exact(count());
  for (const Indices& some : {asleep_, active_}) {
    each(some, [&](Index g) { exact[g] = std::fmin(risks_[g]->value_at(x_), kInfinity); });
  }
  const double level = active_.empty() ? -kInfinity : exact(active_).minCoeff();
  std::stable_sort(asleep_.begin(), asleep_.end(),
                   [&](Index a, Index b) { return exact[a] < exact[b]; });
  const Index most = std::max(length(awake_), kTuning.groups.first_awake);
  Indices woken;
  for (; !asleep_.empty() && length(woken) < most && exact[asleep_.back()] >= level;
       asleep_.pop_back()) {
    woken.push_back(asleep_.back());
  }
  each(woken, [&](Index g) {
    risks_[g]->move_to(x_);
    risks_[g]->gradient();
    risks_[g]->reanchor();
  });
  awake_.insert(awake_.end(), woken.begin(), woken.end());
}

double WorstGroupRisk::value_at(const Vector& x) const {
  Vector values(count());
  for (const Indices& some : {awake_, asleep_}) {
    each(some, [&](Index g) { values[g] = risks_[g]->value_at(x); });
  }
  return values.allFinite() ? values.maxCoeff() : kInfinity;
}

Minorant WorstGroupRisk::minorant() const {
  Vector values(count()), gaps = Vector::Zero(count()), sizes(count());
  each(awake_, [&](Index g) {
    const Minorant own = risks_[g]->minorant();
    values[g] = own.value, gaps[g] = own.gap, sizes[g] = own.slope_size;
  });
  each(asleep_, [&](Index g) { values[g] = risks_[g]->value_at(x_); });
  const double value = mixture()(active_).dot(values(active_));
  return {value, (values.array() - value + gaps.array()).maxCoeff(),
          std::sqrt(mixture()(active_).dot(sizes(active_).cwiseAbs2()))};
}

double WorstGroupRisk::largest_move() const {
  double largest = 0;
  for (const Index g : awake_) largest = std::max(largest, risks_[g]->largest_move());
  return largest;
}

void WorstGroupRisk::move_to(const Vector& x) {
  x_ = x;
  each(awake_, [&](Index g) { risks_[g]->move_to(x); });
  wake_the_worst();
}

void WorstGroupRisk::aim(const Vector& direction) {
  direction_ = direction;
  each(awake_, [&](Index g) { risks_[g]->aim(direction); });
}

double WorstGroupRisk::slope(double step) {
  each(awake_, [&](Index g) {
    const Trial trial = risks_[g]->trial(step);
    values_[g] = trial.value, slopes_[g] = trial.slope;
  });
  // A step that overflows a link must turn the search back.
  if (!values_.allFinite()) return kInfinity;
  return tilts_.slope(values_, tilt_sharpness(), slopes_);
}

void WorstGroupRisk::advance(double step) {
  x_ += step * direction_;
  each(awake_, [&](Index g) { risks_[g]->advance(step); });
}

// A group with no share also refreshes its multipliers, or its smoothed value would lag behind.
Vector WorstGroupRisk::gradient() {
  std::vector<Vector> gradients(count());
  each(awake_, [&](Index g) {
    values_[g] = risks_[g]->trial(0).value;
    gradients[g] = risks_[g]->gradient();
  });
  tilts_.respond(values_, tilt_sharpness());
  active_.clear();
  for (const Index g : awake_) {
    if (mixture()[g] != 0) active_.push_back(g);
  }
  gradients_.resize(x_.size(), length(active_));
  Vector total = Vector::Zero(gradients_.rows());
  for (Index k = 0; k < length(active_); ++k) {
    total += mixture()[active_[k]] * (gradients_.col(k) = gradients[active_[k]]);
  }
  return total;
}

double WorstGroupRisk::movement() const {
  double total = tilts_.movement(tilt_sharpness());
  for (const Index g : active_) total += mixture()[g] * risks_[g]->movement();
  return total;
}

Matrix WorstGroupRisk::turns() const {
  const Vector mean = gradients_.rowwise().mean();
  return (gradients_.colwise() - mean) * tilts_.curvature(active_).cwiseSqrt().asDiagonal();
}

void WorstGroupRisk::add_hessian(Matrix& lower) {
  // Each part sums a fixed share of the groups, so that the result is the same on any threads.
  constexpr Index kParts = 8, kLargestCopied = 300;
  const Index size = lower.rows(), parts = is_parallel_ && size <= kLargestCopied ? kParts : 1;
  std::vector<Matrix> sums(parts, Matrix::Zero(size, size));
  sample_.workers().run(parts, [&](Index part) {
    Matrix own(size, size);
    for (Index k = part; k < length(active_); k += parts) {
      Risk& risk = *risks_[active_[k]];
      risk.add_hessian(own.setZero());
      sums[part] += mixture()[active_[k]] * own;
      // A kept Gram matrix must not outweigh the rows.
      if (risk.sample().size() * risk.sample().entries_per_row() < double(size) * double(size))
        risk.forget_passes();
    }
  });
  for (const Matrix& sum : sums) lower += sum;
  add_outer(lower, turns(), 1);
}

Vector WorstGroupRisk::hessian_times(const Vector& v) const {
  std::vector<Vector> bent(count());
  each(active_, [&](Index g) { bent[g] = risks_[g]->hessian_times(v); });
  const Matrix columns = turns();
  Vector out = Vector::Zero(v.size());
  for (Index k = 0; k < length(active_); ++k) {
    out += mixture()[active_[k]] * bent[active_[k]] + columns.col(k).dot(v) * columns.col(k);
  }
  return out;
}

void WorstGroupRisk::add_outline(Outline& outline) const {
  for (const Index g : active_) {
    Outline own;
    own.unknowns.reset(outline.unknowns.diagonal.size(), 0);
    risks_[g]->add_outline(own);
    outline.unknowns.diagonal += mixture()[g] * own.unknowns.diagonal;
    outline.is_diagonal = own.is_diagonal;
    if (own.rows.size() == 0) continue;
    if (outline.rows.size() == 0) outline.rows.setZero(sample_.size());
    outline.rows((*groups_)[g].rows) += mixture()[g] * own.rows;
  }
  outline.is_exact = false;
}

void WorstGroupRisk::reanchor() {
  each(awake_, [&](Index g) { risks_[g]->reanchor(); });
  tilts_.reanchor();
  wake_the_worst();
}

void WorstGroupRisk::set_sharpness(double sharpness) {
  sharpness_ = sharpness;
  for (const auto& risk : risks_) risk->set_sharpness(sharpness);
}

}  // namespace wdro

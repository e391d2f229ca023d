#include "wdro/terms/risk.hpp"

#include <stdexcept>
#include <utility>

#include "wdro/tuning.hpp"

namespace wdro {

Risk::Risk(const Sample& sample, Index outputs, Index spare)
    : sample_(sample),
      outputs_(outputs),
      slab_(sample.size(), 2 * outputs + spare),
      argument_(slab_.take(outputs)),
      change_(slab_.take(outputs)) {}

void Risk::multiply(const Vector& x, bool add_offset, Eigen::Ref<Matrix> out) const {
  const Index width = sample_.width();
  if (outputs_ == 1) return sample_.multiply(x.head(width), out.col(0), add_offset);
  sample_.multiply_many(Eigen::Map<const Matrix>(x.data(), width, outputs_), out);
}

Matrix Risk::arguments(const Vector& x, bool add_offset) const {
  Matrix out(sample_.size(), outputs_);
  multiply(x, add_offset, out);
  return out;
}

Vector Risk::arguments_at(double step, Index first, Index n) const {
  const auto here = argument_.col(0).segment(first, n);
  return step == 0 ? Vector(here) : Vector(here + step * change_.col(0).segment(first, n));
}

Risk::Trial Risk::trial(double) { throw std::logic_error("this risk cannot be that of a group"); }

double Risk::largest_move() const {
  const auto range = [](const auto& scores) -> Eigen::ArrayXd {
    if (scores.cols() == 1) return scores.col(0).cwiseAbs();
    return scores.rowwise().maxCoeff() - scores.rowwise().minCoeff();
  };
  const Eigen::ArrayXd moves =
      range(change_) / (range(argument_) / kTuning.finish.far_margin).max(1.0);
  return (sample_.weight().array() > 0).select(moves, 0).maxCoeff();
}

void Risk::move_to(const Vector& x) {
  if (x.size() == exact_at_.size() && x == exact_at_) return;
  multiply(x, true, argument_);
  exact_at_ = x;
}

void Risk::aim(const Vector& direction) { multiply(direction, false, change_); }

void Risk::advance(double step) {
  exact_at_.resize(0);
  sample_.workers().each(Chunks(sample_.size(), 4.0 * outputs_), [&](Index first, Index n) {
    argument_.middleRows(first, n) += step * change_.middleRows(first, n);
  });
}

const Vector& RunningSum::update(const Sample& sample, ConstSpan u) {
  const auto& tuning = kTuning.running_sums;
  const bool is_first = sum_.size() == 0;
  if (is_first) sum_.setZero(sample.width());
  sum_ += sample.sum_rows([&](Index first, Span change) {
    auto counted = counted_.segment(first, change.size());
    if (is_first) counted.setZero();
    const auto now = u.segment(first, change.size());
    change = (now - counted).cwiseProduct(sample.weight().segment(first, change.size()));
    counted = now;
  });
  // A far row's term can dwarf the slopes, and leaves its rounding error behind when it goes.
  const double size = sum_.lpNorm<Eigen::Infinity>();
  largest_ = is_first ? size : std::max(largest_, size);
  if (size < tuning.gradient_shrinkage * largest_ &&
      std::exchange(largest_, size) > tuning.far_term * u.lpNorm<Eigen::Infinity>()) {
    forget();
    return update(sample, u);
  }
  return sum_;
}

const Matrix& RunningGram::update(const Sample& sample, ConstSpan d) {
  const auto& tuning = kTuning.running_sums;
  const Chunks chunks(d.size(), 8);
  const auto has_changed = [&](Index i) {
    return std::abs(d[i] - counted_[i]) > kTuning.running_sums.same_curvature * d[i];
  };
  const bool is_first = lower_.size() == 0;
  const Eigen::Array3d tally = sample.workers().sum(chunks, [&](Index first, Index n) {
    if (is_first) counted_.segment(first, n).setZero();
    Index changed = 0, curved = 0;
    for (Index i = first; i < first + n; ++i) changed += has_changed(i), curved += d[i] != 0;
    return Eigen::Array3d(double(changed), double(curved), d.segment(first, n).sum());
  });
  const double changed = tally[0], curved = tally[1], total = tally[2];
  // Taking rows out leaves their rounding errors behind, so start again once those could show.
  if (is_first || changed >= tuning.most_changed_share * curved ||
      total < tuning.curvature_shrinkage * largest_total_) {
    lower_ = sample.gram(d);
    counted_ = d;
    largest_total_ = total;
    largest_trace_ = lower_.trace();
  } else if (changed > 0) {
    // For one pass, `counted_` holds the changes.
    sample.workers().each(chunks, [&](Index first, Index n) {
      for (Index i = first; i < first + n; ++i)
        counted_[i] = has_changed(i) ? d[i] - counted_[i] : 0;
    });
    lower_ += sample.gram(counted_);
    counted_ = d;
    largest_total_ = std::max(largest_total_, total);
    largest_trace_ = std::max(largest_trace_, lower_.trace());
    if (lower_.trace() < tuning.trace_shrinkage * largest_trace_) {
      forget();
      return update(sample, d);
    }
  }
  return lower_;
}

}  // namespace wdro

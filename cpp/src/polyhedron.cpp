#include "wdro/polyhedron.hpp"

#include <algorithm>

#include "wdro/linalg.hpp"
#include "wdro/root.hpp"
#include "wdro/tuning.hpp"

namespace wdro {

double Polyhedron::times(Index row, const Vector& x) const {
  double sum = 0;
  for (Index k = starts[row]; k < starts[row + 1]; ++k) sum += values[k] * x[columns[k]];
  return sum;
}

double Polyhedron::terms(Index row, const Vector& x) const {
  double sum = std::abs(constant[row]);
  for (Index k = starts[row]; k < starts[row + 1]; ++k) sum += std::abs(values[k] * x[columns[k]]);
  return sum;
}

void Polyhedron::add_row(Index row, double scale, Vector& out) const {
  if (scale == 0) return;
  for (Index k = starts[row]; k < starts[row + 1]; ++k) out[columns[k]] += scale * values[k];
}

Vector Polyhedron::times(const Vector& x) const {
  Vector out(rows());
  for (Index i = 0; i < rows(); ++i) out[i] = times(i, x);
  return out;
}

Vector Polyhedron::transposed(const Vector& y, Index size) const {
  Vector out = Vector::Zero(size);
  for (Index i = 0; i < rows(); ++i) add_row(i, y[i], out);
  return out;
}

Vector Polyhedron::admissible(Vector y) const {
  for (Index i = equations; i < rows(); ++i) y[i] = std::max(y[i], 0.0);
  return y;
}

namespace {

// Projects on a polyhedron by Newton's method on the dual. Each coupled row has a surplus s, with
// C x + d = s, so that all that is left of the inequalities is a box about (x, s). For multipliers
// y the nearest point is the start plus (C'y, -y), clipped to the box. A row takes part from the
// time it is breached.
class Projection {
 public:
  Projection(const Polyhedron& set, const Vector& x, const Indices& tight, const Indices& held)
      : set_(set), size_(x.size()), is_equation_(set.rows()), is_working_(set.rows()) {
    unclipped_ = lower_ = Vector::Zero(size_ + set.rows());
    upper_ = Vector::Constant(lower_.size(), kInfinity);
    unclipped_.head(size_) = x;
    lower_.head(size_).setConstant(-kInfinity);
    std::fill_n(is_equation_.begin(), set.equations, true);
    for (const Index i : tight) is_equation_[i] = true;
    for (Index i = 0; i < set.rows(); ++i) {
      if (is_equation_[i]) upper_[size_ + i] = 0;
      if (!set.is_limit(i)) continue;
      const Index j = set.columns[set.starts[i]];
      const double value = set.values[set.starts[i]], limit = -set.constant[i] / value;
      if (value > 0 || is_equation_[i]) lower_[j] = std::max(lower_[j], limit);
      if (value < 0 || is_equation_[i]) upper_[j] = std::min(upper_[j], limit);
    }
    for (const Index j : held) lower_[j] = upper_[j] = clip(j, x[j]);
  }

  std::optional<Vector> solve(Workers& workers) {
    const auto& tuning = kTuning.projection;
    for (int steps = 0; steps < tuning.most_steps && stalls_ < tuning.most_stalls; ++steps) {
      Vector x(size_);
      for (Index j = 0; j < size_; ++j) x[j] = clip(j, unclipped_[j]);
      std::vector<std::pair<double, Index>> waiting;
      double worst_working = 0;
      for (Index i = 0; i < set_.rows(); ++i) {
        const double slack = set_.times(i, x) + set_.constant[i];
        const double breach = is_equation_[i] ? std::abs(slack) : -slack;
        if (breach <= tuning.accuracy * set_.terms(i, x)) continue;
        if (set_.is_limit(i) || !std::isfinite(breach)) return {};
        if (is_working_[i]) worst_working = std::max(worst_working, breach);
        if (!is_working_[i]) waiting.emplace_back(-breach, i);
      }
      if (waiting.empty() && worst_working == 0) return x;
      std::sort(waiting.begin(), waiting.end());
      // A vertex needs no more rows than there are unknowns.
      for (Index k = 0; k < std::min(length(waiting), 2 * size_); ++k) {
        if (-waiting[k].first < worst_working) break;
        working_.push_back(waiting[k].second);
        is_working_[waiting[k].second] = true;
      }
      if (!step(x, workers)) return {};
    }
    return {};
  }

 private:
  double clip(Index j, double value) const {
    return std::min(std::max(value, lower_[j]), upper_[j]);
  }

  bool is_free(Index j) const {
    return lower_[j] < upper_[j] && lower_[j] <= unclipped_[j] && unclipped_[j] <= upper_[j];
  }

  bool step(const Vector& x, Workers& workers) {
    const auto& tuning = kTuning.projection;
    const Index count = length(working_);
    Matrix gram = Matrix::Zero(count, count);
    Vector residual(count), row(size_);
    for (Index a = 0; a < count; ++a) {
      const Index i = working_[a], surplus = size_ + i;
      residual[a] = set_.times(i, x) + set_.constant[i] - clip(surplus, unclipped_[surplus]);
      // The rounding error of a large row must not disturb a small one.
      if (std::abs(residual[a]) <= kTuning.certificate.rounding * set_.terms(i, x)) residual[a] = 0;
      row.setZero();
      for (Index k = set_.starts[i]; k < set_.starts[i + 1]; ++k) {
        if (is_free(set_.columns[k])) row[set_.columns[k]] = set_.values[k];
      }
      for (Index b = a; b < count; ++b) gram(b, a) = set_.times(working_[b], row);
      gram(a, a) += unclipped_[surplus] > 0 && is_free(surplus);
      gram(a, a) += tuning.ridge * (gram(a, a) > 0 ? gram(a, a) : 1);
    }
    if (!cholesky(gram, workers)) return false;
    const Vector y = cholesky_solve(gram, -residual);
    Vector change = Vector::Zero(unclipped_.size());
    for (Index a = 0; a < count; ++a) {
      set_.add_row(working_[a], y[a], change);
      change[size_ + working_[a]] = -y[a];
    }

    const double descent = -y.dot(residual);
    if (!(descent > 0)) return false;
    const auto moved = [&](Index j, double share) {
      return clip(j, unclipped_[j] + share * change[j]) - clip(j, unclipped_[j]);
    };
    const auto slope = [&](double share) {
      double sum = 0;
      for (Index j = 0; j < change.size(); ++j) sum += change[j] * moved(j, share);
      return sum / descent - 1;
    };
    // A row with nothing free asks for a step that only the ridge limits, so the scale comes first.
    double share = 1, at_share = slope(share);
    stalls_ += at_share < tuning.endless_slope;
    if (at_share > tuning.slope_accuracy) {
      double low = 1, at_low = at_share;
      while (at_low > 0) {
        share = low, at_share = at_low;
        at_low = slope(low /= 8);
      }
      share = find_root(slope, low, at_low, share, at_share, tuning.slope_accuracy);
    }

    double longest = 0;
    for (Index j = 0; j < size_; ++j) longest = std::max(longest, std::abs(moved(j, share)));
    for (Index j = 0; j < change.size(); ++j) {
      unclipped_[j] += share * change[j];
      // A row whose terms should all vanish is met only by exact zeros.
      if (change[j] != 0 && std::abs(unclipped_[j]) < tuning.cancelled * longest) unclipped_[j] = 0;
    }
    return true;
  }

  const Polyhedron& set_;
  Index size_;
  std::vector<char> is_equation_, is_working_;
  Indices working_;
  Vector unclipped_, lower_, upper_;  // of the unknowns, followed by each row's surplus
  int stalls_ = 0;
};

}  // namespace

std::optional<Vector> Polyhedron::point_near(const Vector& x, const Indices& tight,
                                             const Indices& held, Workers& workers) const {
  if (rows() == 0) return x;
  return Projection(*this, x, tight, held).solve(workers);
}

}  // namespace wdro

// The inner loops over a dense matrix, once for each memory order.
#pragma once

#include "wdro/types.hpp"

#if defined(__GNUC__)
#define WDRO_INLINE __attribute__((always_inline))
#else
#define WDRO_INLINE
#endif

namespace wdro {

template <class Scalar>
struct DenseView {
  const Scalar* data;
  Index stride;
  Index cols;
  const double* center;
};

namespace dense {

inline constexpr Index kLanes = 8;
using Lanes = Eigen::Array<double, kLanes, 1>;

template <class Scalar>
EIGEN_ALWAYS_INLINE Lanes load(const Scalar* from) {
  return Eigen::Map<const Eigen::Array<Scalar, kLanes, 1>>(from).template cast<double>();
}

template <class Scalar>
inline void prefetch([[maybe_unused]] const Scalar* address) {
#if defined(__GNUC__)
  __builtin_prefetch(address);
#endif
}

struct Identity {
  template <class T>
  EIGEN_ALWAYS_INLINE T operator()(const T& x) const {
    return x;
  }
};

struct Square {
  template <class T>
  EIGEN_ALWAYS_INLINE T operator()(const T& x) const {
    return x * x;
  }
};

// Beside a column's weighted sum: that of its squares, and its extremes on the rows of any weight.
// The extremes include 0, so the centre must be one of those rows.
struct Spread {
  double *squares = nullptr, *lowest = nullptr, *highest = nullptr;

  Spread from(Index j) const { return {squares + j, lowest + j, highest + j}; }
  void add(Index j, double weight, double entry) const {
    squares[j] += weight * entry * entry;
    if (weight == 0) return;
    lowest[j] = std::min(lowest[j], entry);
    highest[j] = std::max(highest[j], entry);
  }
};

// The same in registers.
struct SpreadLanes {
  Lanes squares = Lanes::Zero(), lowest = Lanes::Zero(), highest = Lanes::Zero();

  template <class Weight>
  EIGEN_ALWAYS_INLINE void add(const Weight& weight, const Weight& is_used, const Lanes& entry) {
    squares += weight * entry * entry;
    lowest = lowest.min(is_used * entry);
    highest = highest.max(is_used * entry);
  }
  EIGEN_ALWAYS_INLINE void add_to(Spread spread) const {
    Eigen::Map<Lanes>{spread.squares} += squares;
    Eigen::Map<Lanes>{spread.lowest} = load(spread.lowest).min(lowest);
    Eigen::Map<Lanes>{spread.highest} = load(spread.highest).max(highest);
  }
  void add_lane_to(Index lane, Spread spread) const {
    *spread.squares += squares[lane];
    *spread.lowest = std::min(*spread.lowest, lowest[lane]);
    *spread.highest = std::max(*spread.highest, highest[lane]);
  }
};

// Each row is contiguous. A range is read as four streams that lie far apart, which keeps more
// memory requests in flight than one would, and they share the loads of the other vectors. A row's
// last load overlaps the one before it.
template <class Scalar>
struct ByRow : DenseView<Scalar> {
  static constexpr int kStreams = 4;
  const Scalar* row(Index i) const { return this->data + i * this->stride; }
  double at(Index i, Index j) const { return row(i)[j] - this->center[j]; }
  // How many rows ahead to prefetch. Long rows need none.
  Index lead() const { return this->cols > 1024 ? 0 : 1 + 224 / this->cols; }

  // out_i = sum_j coef_j f(x_ij)
  template <class F>
  void multiply(Index first, const double* coef, Span out, F f) const {
    const Index cols = this->cols, whole = cols - cols % kLanes, lead = this->lead();
    const Index run = cols < kLanes ? 0 : out.size() / kStreams, gap = run * this->stride;
    const double* center = this->center;
    Lanes tail = Lanes::Zero();
    for (Index j = whole; run > 0 && j < cols; ++j) tail[j - cols + kLanes] = coef[j];
    for (Index i = 0; i < run; ++i) {
      const Scalar *x = row(first + i), *ahead = row(first + std::min(i + lead, run - 1));
      Lanes sums[kStreams];
      for (auto& sum : sums) sum.setZero();
      const auto add = [&](Index j, const Lanes& factor) WDRO_INLINE {
        for (int k = 0; k < kStreams; ++k) {
          prefetch(ahead + k * gap + j);
          sums[k] += f(Lanes(load(x + k * gap + j) - load(center + j))) * factor;
        }
      };
      for (Index j = 0; j < whole; j += kLanes) add(j, load(coef + j));
      if (whole < cols) add(cols - kLanes, tail);
      for (int k = 0; k < kStreams; ++k) out[i + k * run] = sums[k].sum();
    }
    for (Index i = kStreams * run; i < out.size(); ++i) {
      double sum = 0;
      for (Index j = 0; j < cols; ++j) sum += f(at(first + i, j)) * coef[j];
      out[i] = sum;
    }
  }

  // sum_j += sum_i weight_i x_ij and, if asked, the spread
  template <bool kSpread>
  void accumulate(Index first, ConstSpan weight, double* sum, Spread spread = {}) const {
    constexpr Index kBatch = 2048;
    Index used[kBatch];
    for (Index start = 0; start < weight.size(); start += kBatch) {
      Index count = 0;
      for (Index i = start, end = std::min(start + kBatch, weight.size()); i < end; ++i) {
        used[count] = i;
        count += kSpread || weight[i] != 0;
      }
      accumulate_used<kSpread>(first, used, count, weight.data(), sum, spread);
    }
  }

  template <bool kSpread>
  void accumulate_used(Index first, const Index* used, Index count, const double* weight,
                       double* sum, Spread spread) const {
    const Index cols = this->cols, whole = cols - cols % kLanes, lead = this->lead();
    const Index run = cols < kLanes ? 0 : count / kStreams;
    const double* center = this->center;
    Lanes tail_sum = Lanes::Zero();
    SpreadLanes tail;
    for (Index i = 0; i < run; ++i) {
      const Scalar *x[kStreams], *ahead[kStreams];
      double w[kStreams], is_used[kStreams];
      for (int k = 0; k < kStreams; ++k) {
        x[k] = row(first + used[i + k * run]);
        w[k] = weight[used[i + k * run]];
        is_used[k] = w[k] != 0;
        ahead[k] = row(first + used[std::min(i + k * run + lead, count - 1)]);
      }
      const auto add = [&](Index j, double* to_sum, SpreadLanes& lanes) WDRO_INLINE {
        Lanes first_power = load(to_sum);
        for (int k = 0; k < kStreams; ++k) {
          prefetch(ahead[k] + j);
          const Lanes entry = load(x[k] + j) - load(center + j);
          first_power += w[k] * entry;
          if constexpr (kSpread) lanes.add(w[k], is_used[k], entry);
        }
        Eigen::Map<Lanes>{to_sum} = first_power;
      };
      for (Index j = 0; j < whole; j += kLanes) {
        SpreadLanes lanes;
        add(j, sum + j, lanes);
        if constexpr (kSpread) lanes.add_to(spread.from(j));
      }
      if (whole < cols) add(cols - kLanes, tail_sum.data(), tail);
    }
    for (Index j = whole; run > 0 && j < cols; ++j) {
      sum[j] += tail_sum[j - cols + kLanes];
      if constexpr (kSpread) tail.add_lane_to(j - cols + kLanes, spread.from(j));
    }
    for (Index k = kStreams * run; k < count; ++k) {
      for (Index j = 0; j < cols; ++j) {
        const double entry = at(first + used[k], j);
        sum[j] += weight[used[k]] * entry;
        if constexpr (kSpread) spread.add(j, weight[used[k]], entry);
      }
    }
  }

  // Chosen row k, times scale(k), goes to out + k * out_stride.
  template <class Scale>
  void copy(const Index* chosen, Index count, Scale scale, double* out, Index out_stride) const {
    const Index lead = this->lead();
    for (Index k = 0; k < count; ++k) {
      const Scalar* ahead = row(chosen[std::min(k + 2 * lead, count - 1)]);
      for (Index j = 0; lead > 0 && j < this->cols; j += kLanes) prefetch(ahead + j);
      const double factor = scale(k);
      double* __restrict target = out + k * out_stride;
      for (Index j = 0; j < this->cols; ++j) target[j] = factor * at(chosen[k], j);
    }
  }
};

// Each column is contiguous.
template <class Scalar>
struct ByColumn : DenseView<Scalar> {
  static constexpr Index kBatch = 2048;
  const Scalar* column(Index j) const { return this->data + j * this->stride; }
  double at(Index i, Index j) const { return column(j)[i] - this->center[j]; }

  template <class F>
  void multiply(Index first, const double* coef, Span out, F f) const {
    out.setZero();
    for (Index start = 0; start < out.size(); start += kBatch) {
      const Index count = std::min(kBatch, out.size() - start);
      double* __restrict target = out.data() + start;
      for (Index j = 0; j < this->cols; ++j) {
        const Scalar* x = column(j) + first + start;
        const double center = this->center[j], factor = coef[j];
        if (factor == 0) continue;
        for (Index i = 0; i < count; ++i) target[i] += factor * f(x[i] - center);
      }
    }
  }

  template <bool kSpread>
  void accumulate(Index first, ConstSpan weight, double* sum, Spread spread = {}) const {
    [[maybe_unused]] double is_used[kBatch];
    for (Index start = 0; start < weight.size(); start += kBatch) {
      const Index end = std::min(start + kBatch, weight.size());
      for (Index i = start; kSpread && i < end; ++i) is_used[i - start] = weight[i] != 0;
      for (Index j = 0; j < this->cols; ++j) {
        Lanes first_power = Lanes::Zero();
        [[maybe_unused]] SpreadLanes lanes;
        Index i = start;
        for (; i + kLanes <= end; i += kLanes) {
          const Lanes entry = load(column(j) + first + i) - this->center[j];
          const Lanes w = load(weight.data() + i);
          first_power += w * entry;
          if constexpr (kSpread) lanes.add(w, load(is_used + i - start), entry);
        }
        for (; i < end; ++i) {
          first_power[0] += weight[i] * at(first + i, j);
          if constexpr (kSpread) spread.add(j, weight[i], at(first + i, j));
        }
        sum[j] += first_power.sum();
        for (Index k = 0; kSpread && k < kLanes; ++k) lanes.add_lane_to(k, spread.from(j));
      }
    }
  }

  template <class Scale>
  void copy(const Index* chosen, Index count, Scale scale, double* out, Index out_stride) const {
    for (Index j = 0; j < this->cols; ++j) {
      for (Index k = 0; k < count; ++k) out[k * out_stride + j] = scale(k) * at(chosen[k], j);
    }
  }
};

}  // namespace dense
}  // namespace wdro

// Seeded inputs, and the numerical methods that serve as oracles.
#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <random>

#include "wdro/data/sample.hpp"
#include "wdro/losses/builtin.hpp"
#include "wdro/norms/builtin.hpp"
#include "wdro/polyhedron.hpp"

namespace wdro::test {

// Uniform on (-size, size), and the same with every standard library.
class Random {
 public:
  double number(double size = 1) { return size * (2 * double(engine_()) / 4294967296.0 - 1); }
  Vector vector(Index n, double size = 1) {
    Vector v(n);
    for (Index i = 0; i < n; ++i) v[i] = number(size);
    return v;
  }

 private:
  std::mt19937 engine_{1};
};

inline Vector vector_of(std::initializer_list<double> values) {
  return Eigen::Map<const Vector>(values.begin(), Index(values.size()));
}

inline Indices first_indices(Index count) {
  Indices indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

inline double distance(const Vector& a, const Vector& b) { return (a - b).norm(); }

// Central differences of f along `direction`.
inline Vector derivative(const std::function<Vector(const Vector&)>& f, const Vector& x,
                         const Vector& direction) {
  constexpr double kStep = 1e-6;
  return (f(x + kStep * direction) - f(x - kStep * direction)) / (2 * kStep);
}

// Where a convex function is least on [-size, size], by ternary search.
inline double minimiser(const std::function<double(double)>& f, double size) {
  double low = -size, high = size;
  for (int step = 0; step < 80; ++step) {
    const double left = (2 * low + high) / 3, right = (low + 2 * high) / 3;
    f(left) < f(right) ? high = right : low = left;
  }
  return low;
}

inline double least_value(const std::function<double(double)>& f, double size) {
  return f(minimiser(f, size));
}

// Each has four entries.
inline std::vector<std::shared_ptr<Norm>> all_norms() {
  const Vector normal = vector_of({1, -2, 3, 1}).normalized();
  Matrix reflection = Matrix::Identity(4, 4);
  for (Index j = 0; j < 4; ++j) reflection.col(j) -= 2 * normal[j] * normal;
  return {lp_norm(1),
          lp_norm(1.5),
          lp_norm(2),
          lp_norm(3),
          lp_norm(kInfinity),
          group_norm({1, 0, 1, 2}, vector_of({0.5, 1, 2})),
          overlapping_norm({{0, 1}, {1, 2}, {0, 2, 3}}, vector_of({0.5, 1, 0.8}), 4),
          ellipsoid_norm(reflection, vector_of({0.2, 1, 3, 7}))};
}

// `pieces` holds (a, b, c) for one piece after another.
inline std::shared_ptr<Loss> loss_of(std::initializer_list<double> knots,
                                     std::initializer_list<double> pieces) {
  return piecewise_loss(vector_of(knots),
                        Eigen::Map<const RowMatrix>(pieces.begin(), Index(knots.size()) + 1, 3));
}
inline std::shared_ptr<Loss> absolute_loss() { return loss_of({0}, {0, -1, 0, 0, 1, 0}); }
inline std::shared_ptr<Loss> hinge_loss() { return loss_of({1}, {0, -1, 1, 0, 0, 0}); }
inline std::shared_ptr<Loss> huber_loss() {
  return loss_of({-1, 1}, {0, -1, -0.5, 0.5, 0, 0, 0, 1, -0.5});
}

inline double value_of(const Loss& loss, double argument) {
  Vector out(1);
  loss.value(vector_of({argument}), out);
  return out[0];
}

// Each row holds its entries, and then its constant.
inline Polyhedron polyhedron_of(const std::vector<Vector>& rows, Index equations = 0) {
  Polyhedron set;
  set.equations = equations;
  set.constant.resize(length(rows));
  std::vector<double> values;
  for (Index i = 0; i < length(rows); ++i) {
    for (Index j = 0; j + 1 < rows[i].size(); ++j) {
      if (rows[i][j] == 0) continue;
      set.columns.push_back(j);
      values.push_back(rows[i][j]);
    }
    set.starts.push_back(length(values));
    set.constant[i] = rows[i][rows[i].size() - 1];
  }
  set.values = Eigen::Map<Vector>(values.data(), length(values));
  return set;
}

// It holds `inside`, at which the equations and every other row have no slack. Some are limits.
inline Polyhedron random_polyhedron(Random& random, const Vector& inside, Index count,
                                    Index equations) {
  const Index size = inside.size();
  std::vector<Vector> rows;
  for (Index i = 0; i < count; ++i) {
    Vector row = random.vector(size + 1);
    if (i % 3 == 2) row = row[0] * Vector::Unit(size + 1, i % size);
    row[size] = (i >= equations && i % 2 == 1) - row.head(size).dot(inside);
    rows.push_back(row);
  }
  return polyhedron_of(rows, equations);
}

// Rows with unequal weights, four features and an intercept.
struct Table {
  static constexpr Index kRows = 30, kFeatures = 4, kWidth = 5;

  Sample sample(Vector offset) {
    return {dense_rows(entries.data(), kRows, kFeatures, kFeatures, true),
            {first_indices(kFeatures), Vector::Ones(kFeatures), true},
            std::move(offset),
            {},
            weight / weight.sum(),
            workers};
  }

  Random random;
  Workers workers{1, [] {}};
  Vector entries = random.vector(kRows * kFeatures), weight = random.vector(kRows).array() + 2;
};

}  // namespace wdro::test

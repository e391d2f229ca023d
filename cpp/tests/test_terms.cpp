#include "support.hpp"
#include "wdro/terms/constraint_term.hpp"
#include "wdro/terms/mean_risk.hpp"
#include "wdro/terms/penalty.hpp"
#include "wdro/terms/worst_group_risk.hpp"

namespace wdro::test {
namespace {

// In a second round, so that the anchors are not trivial.
void check_derivatives(Term& term, Index size, Random& random) {
  const auto gradient = [&](const Vector& x) {
    term.move_to(x);
    return term.gradient();
  };
  term.set_sharpness(0.8);
  gradient(random.vector(size, 0.5));
  term.reanchor();

  const Vector x = random.vector(size), direction = random.vector(size);
  const Vector bent = derivative(gradient, x, direction), ahead = gradient(x + 0.3 * direction);
  gradient(x);
  CHECK(distance(term.hessian_times(direction), bent) < 1e-6);
  Matrix lower = Matrix::Zero(size, size);
  term.add_hessian(lower);
  const Matrix hessian = lower.selfadjointView<Eigen::Lower>();
  CHECK(distance(hessian * direction, bent) < 1e-6);
  term.aim(direction);
  CHECK(std::abs(term.slope(0.3) - ahead.dot(direction)) < 1e-10);
}

// Rounds at a fixed point take the multipliers to a subgradient of the exact term.
template <class Exact>
void check_exact_gradient(Exact& term, const Vector& x, const Vector& direction) {
  term.move_to(x);
  term.set_sharpness(1e3);
  for (int round = 0; round < 10; ++round) {
    term.gradient();
    term.reanchor();
  }
  const auto value = [&](const Vector& at) { return vector_of({term.value_at(at)}); };
  CHECK(std::abs(term.gradient().dot(direction) - derivative(value, x, direction)[0]) < 1e-6);
}

void check_risk(Risk& risk, Index size, Random& random) {
  check_derivatives(risk, size, random);

  const Vector x = random.vector(size);
  risk.move_to(x);
  const Vector gradient = risk.gradient();
  const Minorant minorant = risk.minorant();
  CHECK(std::abs(minorant.value + minorant.gap - risk.value_at(x)) < 1e-12);
  for (const double reach : {0.0, 1e-3, 0.1, 0.3, 1.0, 100.0}) {
    const Vector move = random.vector(size, reach);
    CHECK(risk.value_at(x + move) >= minorant.value + gradient.dot(move) - 1e-12);
    CHECK(risk.value_at(x - move) >= minorant.value - gradient.dot(move) - 1e-12);
  }
  check_exact_gradient(risk, x, random.vector(size));
}

}  // namespace

TEST_CASE_FIXTURE(Table, "risks of a scalar loss have the right derivatives and minorants") {
  const Sample rows = sample(random.vector(kRows));
  for (const auto& loss : {absolute_loss(), hinge_loss(), huber_loss(), logistic_loss()}) {
    MeanRisk mean(rows, *loss, 0);
    check_risk(mean, kWidth, random);
    check_risk(*worst_move_risk(rows, *loss, {1, 0, 0}, {-1, 0, 0.7}, 1), kWidth + 1, random);
    check_risk(*worst_move_risk(rows, *loss, {1, -0.4, 0}, {1, 0.4, 0}, 1), kWidth + 1, random);
    for (const auto divergence : {Divergence::kKullbackLeibler, Divergence::kChiSquare,
                                  Divergence::kTotalVariation, Divergence::kCvar}) {
      CAPTURE(int(divergence));
      check_risk(*reweighted_risk(rows, *loss, {divergence, 0.1}, 1), kWidth, random);
    }
  }
}

TEST_CASE_FIXTURE(Table, "a table of any coarseness brackets the worst mean of its divergence") {
  const Vector loss = random.vector(kRows), w = weight / weight.sum();
  Workers one(1, [] {});
  for (const double radius : {1e-3, 0.3}) {
    const double exact = worst_mean({Divergence::kKullbackLeibler, radius}, loss, w, one);
    for (const auto& [nodes, accuracy] : {std::pair{201, 2e-2}, std::pair{40001, 1e-6}}) {
      const Vector t = Vector::LinSpaced(nodes, -10, 10), s = t.array().exp();
      const Vector phi = s.array() * (t.array() - 1) + 1, conjugate = s.array() - 1;
      const Ball ball{Divergence::kTabulated, radius,
                      std::make_shared<DivergenceTable>(t, s, phi, conjugate)};
      const Vector q = worst_weights(ball, loss, w, one);
      const double below = q.dot(loss), above = worst_mean(ball, loss, w, one);
      CHECK((q.array() * (q.array() / w.array()).log()).sum() <= radius);
      CHECK(below <= exact);
      CHECK(exact <= above);
      CHECK(above - below < 2 * accuracy);
    }
  }
}

TEST_CASE_FIXTURE(Table, "the root mean square has the right derivatives and minorant") {
  const Sample rows = sample(random.vector(kRows, 3));
  check_risk(*root_mean_square_risk(rows), kWidth, random);
}

TEST_CASE_FIXTURE(Table, "the multiclass log-loss has the right derivatives and minorant") {
  Vector classes(kRows);
  for (Index i = 0; i < kRows; ++i) classes[i] = double(i % 3);
  const Sample rows = sample(classes);
  const auto risk = softmax_risk(rows, 3);
  CHECK(std::abs(risk->value_at(Vector::Zero(3 * kWidth)) - std::log(3)) < 1e-14);
  check_risk(*risk, 3 * kWidth, random);
  for (const auto divergence : {Divergence::kKullbackLeibler, Divergence::kChiSquare,
                                Divergence::kTotalVariation, Divergence::kCvar}) {
    check_risk(*softmax_risk(rows, 3, {divergence, 0.1}), 3 * kWidth, random);
  }
}

TEST_CASE_FIXTURE(Table, "the worst group has the right derivatives and minorant") {
  Vector classes(kRows);
  for (Index i = 0; i < kRows; ++i) classes[i] = double(i % 3);
  const Sample rows = sample(classes);
  const auto groups = std::make_shared<RowGroups>(4);
  for (Index i = 0; i < kRows; ++i) (*groups)[i % 4].rows.push_back(i);
  for (RowGroup& own : *groups) own.weight = weight(own.rows) / weight(own.rows).sum();
  const auto check = [&](Index outputs, Index size, const WorstGroupRisk::MakeRisk& make) {
    WorstGroupRisk risk(rows, groups, make, outputs, 3, true);
    check_risk(risk, size, random);
  };
  const auto loss = absolute_loss();
  check(1, kWidth, [&](const Sample& own) { return std::make_unique<MeanRisk>(own, *loss, 0); });
  check(1, kWidth, root_mean_square_risk);
  check(1, kWidth + 1, [&](const Sample& own) {
    return worst_move_risk(own, *loss, {1, -0.4, 0}, {1, 0.4, 0}, 1);
  });
  check(1, kWidth, [&](const Sample& own) {
    return reweighted_risk(own, *loss, {Divergence::kCvar, 0.5}, 1);
  });
  check(3, 3 * kWidth, [](const Sample& own) { return softmax_risk(own, 3); });
}

TEST_CASE("penalties have the right derivatives") {
  Random random;
  for (const auto& norm : all_norms()) {
    const Penalised penalised{norm, {0, 1, 3}, vector_of({1, 2, 0.5}), 0.7};
    const auto penalty = norm_penalty(penalised, 0.3, 1, 5);
    check_derivatives(*penalty, 5, random);
    check_exact_gradient(*penalty, random.vector(5), random.vector(5));
    for (const Index classes : {1, 3}) {
      check_derivatives(*bound_penalty(penalised, 0.3, 1.5, 0.3, 1, 5, classes), 5 * classes + 1,
                        random);
    }
  }
}

TEST_CASE_FIXTURE(Table, "running sums equal fresh ones after a few rows change") {
  const Sample rows = sample(Vector::Zero(kRows));
  Slab slab(kRows, 2);
  RunningSum sum(slab);
  RunningGram gram(slab);
  Vector u = weight;
  for (const double entry : {1.0, 0.0, 1e18, 3.0}) {
    u[7] = entry;
    const Vector fresh = rows.multiply_transposed(u.cwiseProduct(rows.weight()));
    CHECK(distance(sum.update(rows, u), fresh) <= 1e-13 * fresh.norm());
    CHECK((gram.update(rows, u) - rows.gram(u)).norm() <= 1e-13 * rows.gram(u).norm());
  }
}

TEST_CASE("the constraints' derivatives agree with finite differences") {
  Random random;
  Workers workers(1, [] {});
  for (int draw = 0; draw < 10; ++draw) {
    ConstraintTerm term(random_polyhedron(random, Vector::Zero(4), 6, 1), workers);
    check_derivatives(term, 4, random);
  }
}

}  // namespace wdro::test

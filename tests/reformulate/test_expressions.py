"""Losses written as expressions of xi."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import model_oracle as oracle
import model_soak
import wdro_fw as wdro
from compare import assert_allclose
from model_oracle import Ball
from wdro_fw.cones.canonical import Canonical

RNG = np.random.default_rng(0)
SAMPLES, A = RNG.uniform(0, 10, (12, 4)), RNG.normal(size=(3, 4))
x, xi, price = cp.Variable(4, nonneg=True), wdro.Uncertain(4), np.array([1.0, 2, 3, 4])


def solved(loss, radius=0.5, constraints=x <= 8, **options):
    return wdro.Problem(loss, SAMPLES, radius=radius, constraints=constraints, **options).solve()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_part_of_the_soak(seed):
    assert model_soak.judged(seed).startswith(("optimal", "approximate"))


def test_the_published_newsvendor_in_six_lines():
    draws = np.random.RandomState(5)
    p, top = 1 + 4 * draws.rand(3), 100 * draws.rand(3)
    demand = top * draws.rand(10, 3)

    order, sold = cp.Variable(3, nonneg=True), wdro.Uncertain(3)
    ball = wdro.Wasserstein("l2", support=wdro.Box(0, top))
    loss, budget = -p @ cp.minimum(order, sold), cp.sum(order) == 150
    problem = wdro.Problem(loss, demand, ambiguity=ball, radius=top.min() / 100, constraints=budget)
    solution = problem.solve()

    assert (solution.status, round(solution.objective, 4)) == ("optimal", -193.8652)
    assert_allclose(order.value, [70.357, 36.830, 42.813], atol=1e-3)


LOSSES = {
    "pos": lambda v, z: price @ z + 5 * cp.sum(cp.pos(v - z)),
    "norms": lambda v, z: cp.norm1(A @ (v - z)) + cp.norm_inf(v - z) / 2,
    "nested": lambda v, z: cp.maximum(cp.sum(cp.abs(v - z)) - 3, 0, -cp.min(v - z)),
    "products": lambda v, z: cp.max(cp.multiply(v + 1, z - 2)) + v @ z + cp.sum(cp.outer(v, z)),
    "axes": lambda v, z: cp.sum(cp.max(cp.vstack([v, z, v[::-1] - z]), axis=0)) + cp.sum(cp.neg(v)),
    "matrix": lambda v, z: cp.sum(cp.pos(cp.reshape(v - z, (2, 2), order="F") @ A[:2, :3])[:, 1]),
    "other atoms": lambda v, z: (
        cp.max(cp.cumsum(v - z)) + cp.trace(cp.diag(v)) + cp.mean(v[[0, 2]])
    ),
    "convex cost": lambda v, z: cp.maximum(v[0] + cp.sum_squares(z), 3) - cp.sum(cp.sqrt(z)),
    "certain": lambda v, z: cp.sum_squares(z - 1),
}


@pytest.mark.parametrize("name", LOSSES)
def test_an_expression_means_what_it_does_in_cvxpy(name):
    rows = cp.hstack([LOSSES[name](cp.Constant(row), x) for row in SAMPLES])
    expected = oracle.least(cp.mean(rows), [x <= 8])
    problem = wdro.Problem(LOSSES[name](xi, x), SAMPLES, radius=0, constraints=[x <= 8])
    solution = problem.solve()
    assert solution.objective == pytest.approx(expected, rel=1e-6, abs=1e-7)
    assert problem.evaluate(solution, SAMPLES[:5]).loss == pytest.approx(rows.value[:5].mean())


@pytest.mark.parametrize(
    "ball",
    [
        Ball(0.7),
        Ball(0.7, 1, 1, (0, 10)),
        Ball(0.7, 2, 2),
        Ball(0.7, np.inf, np.inf),
        Ball(2, 2, 1, (0, 10)),
    ],
    ids=str,
)
def test_a_sum_over_items_equals_its_listed_pieces_and_has_a_worst_case(ball):
    blocks = [[(5 * e, -5 * x[j]), (0 * e, 0)] for j, e in enumerate(np.eye(4))]
    risk, limits = oracle.worst_mean(oracle.combined(blocks), SAMPLES, ball)
    norm, support = model_soak.NORMS[ball.p], ball.box and wdro.Box(*ball.box)
    ambiguity = wdro.Wasserstein(norm, ball.order, support=support)
    problem = wdro.Problem(LOSSES["pos"](xi, x), SAMPLES, ambiguity=ambiguity, radius=ball.radius)
    expected, solution = oracle.least(risk + price @ x, limits), problem.solve()
    assert solution.objective == pytest.approx(expected, rel=1e-6)
    worst = problem.worst_case(solution)
    losses = price @ x.value + 5 * (worst.points - x.value).clip(0).sum(axis=1)
    moves = np.linalg.norm(worst.points - SAMPLES[worst.origin], ball.p, axis=1)
    spent = (
        moves.max()
        if ball.order == np.inf
        else (worst.weights @ moves**ball.order) ** (1 / ball.order)
    )
    assert worst.weights @ losses == pytest.approx(expected, rel=1e-3)
    assert spent <= ball.radius * (1 + 1e-5)


def test_many_items_need_no_list_of_pieces():
    demand, order = RNG.uniform(0, 10, (20, 60)), cp.Variable(60)
    loss = cp.sum(order + 4 * cp.pos(wdro.Uncertain(60) - order))
    best = np.sort(demand, axis=0)[15]
    expected = (best + 4 * (demand - best).clip(0).mean(axis=0)).sum() + 2 * 4 * np.sqrt(60)
    assert wdro.Problem(loss, demand, radius=2).solve().objective == pytest.approx(expected)


def test_a_mean_plus_a_cvar_is_the_portfolio():
    returns = RNG.normal(0.01, 0.05, (80, 4))
    loss, ball = -xi @ x + 10 * wdro.cvar(-xi @ x, 0.2), wdro.Wasserstein("l1")
    problem = wdro.Problem(loss, returns, ambiguity=ball, radius=0.01, constraints=cp.sum(x) == 1)
    solution, portfolio = problem.solve(), wdro.Portfolio(0.01).fit(returns)
    assert solution.solver == "native"
    assert solution.objective == pytest.approx(portfolio.solution_.objective)
    assert problem.evaluate(solution, returns[:30]).loss == pytest.approx(
        -portfolio.score(returns[:30]), rel=1e-4
    )


def test_max_affine_takes_a_matrix_and_adds_to_other_terms():
    pieces = wdro.MaxAffine(A, -A @ x)
    expected = solved(cp.sum(x) + 2 * cp.max(A @ (xi - x)) + cp.pos(xi[0] - x[0])).objective
    for loss in (
        cp.sum(x) + 2 * pieces + cp.pos(xi[0] - x[0]),
        pieces + pieces + wdro.MaxAffine([[1, 0, 0, 0], [0] * 4], [cp.sum(x) - x[0], cp.sum(x)]),
    ):
        assert solved(loss).objective == pytest.approx(expected)


def test_other_samples_reuse_the_compilation_until_a_parameter_changes(monkeypatch):
    penalty, table = cp.Parameter(value=5.0), pd.DataFrame(SAMPLES, columns=list("abcd"))
    problem = wdro.Problem(price @ x + penalty * cp.sum(cp.pos(xi - x)), table, radius=0.5)
    expected = wdro.Problem(LOSSES["pos"](xi, x), SAMPLES[:7], radius=0.5).solve().objective
    compiled, program = [], Canonical.program
    monkeypatch.setattr(Canonical, "program", lambda self: compiled.append(1) or program(self))
    other = problem.with_samples(table.loc[:6, ::-1])
    assert other.solve().objective == pytest.approx(expected)
    assert not compiled
    penalty.value = 0.5
    assert other.solve().objective == pytest.approx(0.5 * SAMPLES[:7].sum(axis=1).mean() + 0.5)


def test_a_problem_survives_a_pickle():
    problem = wdro.Problem(LOSSES["pos"](xi, x) + wdro.MaxAffine(A, [0, 0, 0]), SAMPLES, radius=0.5)
    assert pickle.loads(pickle.dumps(problem)).solve().objective == pytest.approx(
        problem.solve().objective
    )


def test_the_radius_is_cross_validated_for_a_decision_and_for_a_prediction():
    ball, loss = wdro.Wasserstein("l1", support=wdro.Box(0, 10)), LOSSES["pos"](xi, x)
    folds = [(np.arange(8), np.arange(8, 12))]
    problem = wdro.Problem(loss, SAMPLES, ambiguity=ball, radius="cv", cv=folds, constraints=x <= 8)
    search = problem.radius_search
    path = problem.with_samples(SAMPLES[:8]).path(search.radii)
    held_out = [problem.evaluate(solution, SAMPLES[8:]).loss for solution in path.solutions]
    assert_allclose(search.losses[0], held_out, rtol=1e-6)
    assert problem.solve().objective == pytest.approx(
        solved(loss, search.best_radius, ambiguity=ball).objective
    )

    X, y = RNG.normal(size=(60, 3)), RNG.normal(size=60)
    y += X[:, 0]
    prediction = wdro.Problem("absolute", (X, y), radius="cv")
    assert prediction.radius == wdro.DRORegressor(radius="cv", standardize=False).fit(X, y).radius_
    found = prediction.with_samples((X[:40], y[:40])).solve()
    expected = np.abs(y[40:] - X[40:] @ found.coef - found.intercept).mean()
    assert prediction.evaluate(found, (X[40:], y[40:])).loss == pytest.approx(expected)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (cp.sum(x) - cp.sum(cp.pos(xi - x)), r"maximum\(xi .* wrong sign"),
        (cp.sum(cp.minimum(xi, x)), r"minimum\(xi, .* wrong sign"),
        (xi @ xi, "xi @ xi is a product that is not affine"),
        (x @ cp.pos(xi), "is a product that is not affine"),
        (xi @ cp.square(x), "is a product that is not affine"),
        (cp.sum(x / xi), "not a convex function"),
        (xi[0] + x[0] * x[1], "neither convex nor concave"),
        (-wdro.cvar(xi @ x), "wrong sign"),
        (cp.pos(wdro.cvar(xi @ x)), "holds a mean or a CVaR"),
        (xi - x, "must be a scalar"),
        (cp.sum(wdro.Uncertain(3)), "3 entries, but the samples have 4"),
        (cp.sum(xi + wdro.Uncertain(4)), "one Uncertain"),
        (cp.Maximize(xi @ x), "minus the profit"),
        (cp.Parameter() * xi[0], "has no value"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_anything_else_is_refused_with_the_part_at_fault(loss, message):
    with pytest.raises(ValueError, match=message):
        wdro.Problem(loss, SAMPLES, radius=1)


def test_cross_validation_skips_the_radii_that_leave_the_loss_unbounded():
    returns, weights = RNG.normal(0.01, 0.05, (12, 15)), cp.Variable(15)
    loss = wdro.cvar(-wdro.Uncertain(15) @ weights, 0.2)
    problem = wdro.Problem(loss, returns, radius="cv", cv=2, constraints=cp.sum(weights) == 1)
    assert problem.solve().status == "optimal"
    assert np.isinf(problem.radius_search.losses[:, -1]).all()
    assert wdro.Portfolio(min_weight=None, max_weight=None, cv=2).fit(returns).radius_ > 0


def test_a_list_that_could_follow_the_names_or_the_table_is_refused():
    table = pd.DataFrame({"sun": [1.0, 2, 3], "wind": [1.0, 2, 3]})
    xi, x = wdro.Uncertain(["wind", "sun"]), cp.Variable()

    def cover(samples, upper):
        ball, always = wdro.Wasserstein(support=wdro.Box(0, upper)), wdro.probability(xi[0] <= x)
        return wdro.Problem(x, samples, ambiguity=ball, radius=1, constraints=always >= 1).solve()

    with pytest.raises(ValueError, match="upper of Box has no labels"):
        cover(table, [100, 5])
    assert cover(table, {"wind": 100, "sun": 5}).objective == pytest.approx(100)
    assert cover(table[xi.names], [100, 5]).objective == pytest.approx(100)

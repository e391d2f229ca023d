"""Piecewise-affine decisions, against published values and a transport program on a grid."""

import itertools
import math

import cvxpy as cp
import numpy as np
import ot
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import wdro_fw as wdro
from transport_oracle import (
    INTERCEPTS,
    METRICS,
    SAMPLES,
    SLOPES,
    SUPPORTS,
    TRIANGLE,
    assert_in_ball,
    grid_in,
    worst_on_grid,
)


@pytest.mark.parametrize("radius", [0.05, 0.4, 3])
@pytest.mark.parametrize("order", [1, 2, math.inf])
@pytest.mark.parametrize(
    ("norm", "support"), [("l1", "box"), ("l2", "triangle"), ("linf", "triangle")]
)
@pytest.mark.parametrize("kind", [wdro.MaxAffine, wdro.MinAffine])
def test_values_and_worst_cases_inside_a_support(kind, norm, support, order, radius):
    support, pick = SUPPORTS[support], np.max if kind is wdro.MaxAffine else np.min
    ball = wdro.Wasserstein(norm, order, support=support)
    problem = wdro.Problem(kind(SLOPES, INTERCEPTS), SAMPLES, ambiguity=ball, radius=radius)
    solution, grid = problem.solve(), grid_in(support, 70)
    values = pick(grid @ SLOPES.T + INTERCEPTS, axis=1)
    expected = worst_on_grid(values, cdist(SAMPLES, grid, METRICS[norm]), radius, order)
    assert (
        expected - 1e-7 <= solution.objective <= expected + (0.03 if order == math.inf else 0.006)
    )

    worst = problem.worst_case(solution)
    assert_in_ball(worst, SAMPLES, norm, order, radius, support)
    reached = worst.weights @ pick(worst.points @ SLOPES.T + INTERCEPTS, axis=1)
    assert worst.attained
    assert reached == pytest.approx(solution.objective, abs=1e-5) == worst.expected_loss


@pytest.mark.parametrize(
    "norm",
    [
        wdro.Lp(3),
        wdro.Weighted([2, np.inf]),
        wdro.Weighted([2, 0.5], "l1"),
        wdro.Mahalanobis([[2, 1], [1, 3]]),
        wdro.GroupNorm([0, 1], [2, 1]),
        wdro.GroupNorm([[0, 1], [1]]),
        "topk",
    ],
    ids=str,
)
def test_any_norm_with_a_cvxpy_form(norm):
    ball = wdro.Wasserstein(norm, support=TRIANGLE)
    problem = wdro.Problem(wdro.MaxAffine(SLOPES, INTERCEPTS), SAMPLES, ambiguity=ball, radius=0.6)
    cost, grid = problem.ambiguity.norm.value, grid_in(TRIANGLE, 20)
    distances = np.array([[min(cost((q - x).round(12)), 1e6) for q in grid] for x in SAMPLES])
    expected = worst_on_grid((grid @ SLOPES.T + INTERCEPTS).max(axis=1), distances, 0.6, 1)
    assert expected - 1e-5 <= problem.solve().objective <= expected + 0.01
    worst = problem.worst_case()
    assert (
        worst.weights @ [cost(move) for move in worst.points - SAMPLES[worst.origin]] <= 0.6 + 1e-9
    )


@pytest.mark.parametrize("support", [None, wdro.Box(lower=-1)], ids=str)
@pytest.mark.parametrize(("samples", "attained"), [([0], False), ([0, 1], True), ([0, 3], True)])
def test_it_says_whether_the_supremum_is_attained(samples, attained, support):
    ball = wdro.Wasserstein(support=support)
    worst = wdro.Problem(
        wdro.MaxAffine([0, 1], [0, -1]), samples, ambiguity=ball, radius=0.3
    ).worst_case()
    assert worst.attained is attained
    expected = np.maximum(np.subtract(samples, 1), 0).mean() + 0.3
    assert worst.weights @ np.maximum(worst.points[:, 0] - 1, 0) == pytest.approx(
        expected, rel=1e-5
    )
    assert_in_ball(worst, np.c_[samples], "l2", 1, 0.3, support)


def test_whole_number_decisions():
    order, demand = cp.Variable(integer=True), [1.5, 2.6, 3.4, 9]
    loss = wdro.MaxAffine([-5, 0], [2 * order, -3 * order])
    ball = wdro.Wasserstein("l1", support=wdro.Box(0))
    solution = wdro.Problem(loss, demand, ambiguity=ball, radius=0.1).solve()
    assert solution.value(order) == 3
    assert solution.objective == pytest.approx(6 - 5 * np.minimum(demand, 3).mean() + 0.5)


@pytest.mark.parametrize("kind", ["decision", "prediction"])
def test_a_sweep_compiles_once_and_equals_single_solves(kind, monkeypatch):
    x, radii = cp.Variable(2), [0.01, 0.3, 0.1, 1]
    if kind == "decision":
        loss = wdro.MaxAffine([x, -2 * x], [-0.3, 1])
        problem = wdro.Problem(
            loss, SAMPLES, constraints=[cp.sum(x) == 1], ambiguity=wdro.Wasserstein(order=2)
        )
    else:
        problem = wdro.Problem("huber", (SAMPLES, np.arange(5)), constraints=lambda coef: coef >= 0)
    chain, compiled = cp.reductions.solvers.solving_chain.SolvingChain, []
    apply = chain.apply
    monkeypatch.setattr(chain, "apply", lambda *args: compiled.append(1) or apply(*args))
    swept = problem.path(radii).objectives
    assert len(compiled) == 1
    expected = [problem.path([radius]).objectives[0] for radius in radii]
    assert swept == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("smooth", [False, True])
def test_a_convex_loss_with_its_growth_rate(smooth):
    place = cp.Variable(2)

    def distances(points):
        gaps = points - place[None]
        return cp.norm(cp.hstack([gaps, np.full((len(points), 1), 1.0 * smooth)]), 2, axis=1)

    problem = wdro.Problem(wdro.ConvexLoss(distances, 1), SAMPLES, radius=0.2)
    nominal = cp.Problem(cp.Minimize(cp.mean(distances(SAMPLES)))).solve()
    assert problem.solve().objective == pytest.approx(nominal + 0.2, rel=1e-6)
    worst = problem.worst_case()
    assert_in_ball(worst, SAMPLES, "l2", 1, 0.2)
    assert worst.weights @ distances(worst.points).value == pytest.approx(nominal + 0.2, rel=1e-5)
    assert not (smooth and worst.attained)
    with pytest.raises(ValueError, match=r"growth_rate is 2 .* found is 1"):
        wdro.Problem(wdro.ConvexLoss(distances, 2), SAMPLES, radius=0.2).worst_case()


def test_a_growth_rate_may_depend_on_the_decision():
    x = cp.Variable(2)
    by_rate = wdro.ConvexLoss(lambda points: cp.pos(1 - points @ x), cp.norm1(x))
    ball, by_pieces = wdro.Wasserstein("linf"), wdro.MaxAffine([-x, [0, 0]], [1, 0])
    one, other = (
        wdro.Problem(loss, SAMPLES, ambiguity=ball, radius=0.1) for loss in (by_rate, by_pieces)
    )
    assert one.worst_case().expected_loss == pytest.approx(other.solve().objective, rel=1e-5)


@pytest.mark.parametrize(
    ("loss", "cost", "order"),
    [
        ("absolute", 2, 1),
        (wdro.Pinball(0.8), np.inf, 1),
        ("epsilon_insensitive", 1, 2),
        ("hinge", np.inf, 1),
        ("hinge", 0.7, 1),
    ],
    ids=str,
)
def test_a_prediction_inside_a_support(loss, cost, order):
    x = np.array([0.1, 0.2, 0.4, 0.5, 0.8, 0.9])
    y = (
        np.array([-1, -1, 1, -1, 1, 1])
        if loss == "hinge"
        else np.array([0.1, 0.3, 0.3, 0.6, 0.7, 0.95])
    )
    support = wdro.Box(0, 1) if loss == "hinge" else wdro.Box([0, 0], [1, 1])
    ball, radius = wdro.Wasserstein("l1", order, cost, support), 0.25
    problem = wdro.Problem(loss, (x[:, None], y), ambiguity=ball, radius=radius)
    solution = problem.solve()
    grid = np.array(
        list(
            itertools.product(
                np.linspace(0, 1, 41), [-1, 1] if loss == "hinge" else np.linspace(0, 1, 41)
            )
        )
    )

    def distances(points):
        dy = np.abs(y[:, None] - points[:, 1]).round(12)
        return np.abs(x[:, None] - points[:, 0]) + min(cost, 1e6) * (
            dy > 0 if loss == "hinge" else dy
        )

    def losses(points, coef, intercept):
        score = coef * points[:, 0] + intercept
        return problem.task.loss.value(
            points[:, 1] * score if loss == "hinge" else points[:, 1] - score
        )

    def cost_of(*model):
        return worst_on_grid(losses(grid, *model), distances(grid), radius, order)

    coef, intercept, slack = solution.coef[0], solution.intercept, 1e-3 if order == 2 else 1e-6
    assert solution.objective == pytest.approx(cost_of(coef, intercept), abs=slack)
    for step, shift in [(0.1, -0.05), (-0.1, 0.05), (0, 0.05), (0, -0.05)]:
        assert solution.objective <= cost_of(coef + step, intercept + shift) + slack
    worst = problem.worst_case(solution)
    assert worst.weights @ losses(worst.points, coef, intercept) == pytest.approx(
        solution.objective, rel=1e-5
    )
    assert (
        ot.emd2(ot.unif(6), worst.weights, distances(worst.points) ** order) <= radius**order + 1e-7
    )
    assert -1e-12 <= worst.X.min() <= worst.X.max() <= 1 + 1e-12


@pytest.mark.parametrize("kind", [wdro.DRORegressor, wdro.DROClassifier])
@pytest.mark.parametrize("norm", ["l2", wdro.Weighted([1, 5, 0.3])], ids=["l2", "weighted"])
def test_a_wide_support_changes_nothing_in_standardised_units(kind, norm):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((50, 3)) * [1, 100, 0.01] + 5
    y = X[:, 1] + 50 * rng.standard_normal(50)
    loss, y = ("absolute", y) if kind is wdro.DRORegressor else ("hinge", y > 0)
    bounded = kind(loss, wdro.Wasserstein(norm, support=wdro.Box(-1e3, 1e3)), 0.1).fit(X, y)
    expected = kind(loss, wdro.Wasserstein(norm), 0.1).fit(X, y).solution_.objective
    assert bounded.solution_.objective == pytest.approx(expected, rel=1e-6)
    assert bounded.worst_case(X, y).expected_loss == pytest.approx(expected, rel=1e-5)


def decide(loss=None, samples=SAMPLES, **options):
    return wdro.Problem(
        loss or wdro.MaxAffine([X], [0]), samples, **{"radius": 0.1} | options
    ).solve()


X = cp.Variable(2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: decide(), wdro.UnboundedError, "unbounded"),
        (lambda: decide(constraints=[X >= 1, cp.sum(X) <= 1]), wdro.InfeasibleError, "infeasible"),
        (lambda: wdro.Portfolio(max_weight=0.3).fit(SAMPLES), wdro.InfeasibleError, "max_weight"),
        (lambda: wdro.Portfolio().fit(-5 * SAMPLES), ValueError, "outside the support.* row 0"),
        (lambda: wdro.Portfolio().fit(pd.DataFrame({"a": [np.nan, 1]})), ValueError, "'a'.* empty"),
        (lambda: wdro.Newsvendor(2, 1, 0, salvage=3).fit([1, 2]), ValueError, "salvage"),
        (
            lambda: decide(ambiguity=wdro.Wasserstein(support=wdro.Box([0] * 3))),
            ValueError,
            "3 coord",
        ),
        (lambda: decide(ambiguity=wdro.Wasserstein(order=3)), ValueError, "1, 2 or inf"),
        (lambda: decide(samples=np.ones((4, 3))), ValueError, "2 entries, but .* 3 columns"),
        (lambda: decide(samples=[[1, np.nan]]), ValueError, "NaN"),
        (lambda: decide(radius="auto"), ValueError, "no automatic radius"),
        (lambda: decide(constraints=[cp.norm(X) >= 1]), ValueError, "convex"),
        (lambda: wdro.MinAffine([X, -X], [0, 0]), ValueError, "not convex in them"),
        (lambda: wdro.MaxAffine([cp.abs(X)], [0]), ValueError, "affine"),
        (lambda: wdro.MaxAffine([X, X], [0]), ValueError, "2 scalars"),
        (lambda: wdro.Box(1, 0), ValueError, "room"),
        (
            lambda: decide(
                wdro.ConvexLoss(lambda p: p[:, 0], 1), ambiguity=wdro.Wasserstein(support=TRIANGLE)
            ),
            ValueError,
            "upper bound",
        ),
        (
            lambda: wdro.DRORegressor("huber", wdro.Wasserstein(support=TRIANGLE)).fit(
                SAMPLES, SAMPLES[:, 0]
            ),
            ValueError,
            "piecewise-linear",
        ),
    ],
)
def test_each_kind_of_trouble_has_its_own_error(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_reweighted_problem_equals_one_built_with_those_weights():
    rng = np.random.default_rng(0)
    X, y, counts = rng.standard_normal((40, 2)), rng.standard_normal(40), np.resize([9, 1], 40)
    plain = wdro.Problem("absolute", (X, y))
    expected = wdro.Problem("absolute", (X, y), sample_weight=counts).radius
    assert plain.radius > 2 * expected
    assert plain.reweighted(counts).radius == pytest.approx(expected)
    distance = wdro.Problem(wdro.MaxAffine([1, -1], [0, 0]), y, radius=0.5).reweighted(counts)
    assert distance.solve().objective == pytest.approx(np.average(abs(y), weights=counts) + 0.5)

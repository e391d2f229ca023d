"""Piecewise-affine decisions, against published values and a transport program on a grid."""

import itertools
import math

import cvxpy as cp
import numpy as np
import ot
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import linprog
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.model_selection import KFold

import wdro_fw as wdro

METRICS = {"l1": "cityblock", "l2": "euclidean", "linf": "chebyshev"}
SAMPLES = np.array([[0.2, 0.4], [0.6, 0.1], [0.0, 0.9], [0.5, 0.5], [0.3, 0.0]])
TRIANGLE = wdro.Polyhedron([[-1, 0], [0, -1], [1, 1]], [0, 0, 1])
SUPPORTS = {"box": wdro.Box(0, 1), "triangle": TRIANGLE}
SLOPES, INTERCEPTS = np.array([[2.0, -1], [-1, 3], [0.5, 0.5]]), np.array([0, -1, 0.2])


def grid_in(support, steps=100):
    points = np.array(list(itertools.product(np.linspace(0, 1, steps + 1), repeat=2)))
    return points[points.sum(axis=1) <= 1 + 1e-12] if support is TRIANGLE else points


def worst_on_grid(values, distances, radius, order):
    """The best plan that moves each sample to grid points. Both have one row per sample."""
    n, size = distances.shape
    values = np.broadcast_to(values, (n, size))
    if order == math.inf:
        return np.where(distances <= radius + 1e-12, values, -np.inf).max(axis=1).mean()
    rows = sparse.kron(sparse.eye(n), np.ones((1, size)))
    plan = linprog(
        -values.ravel(), [distances.ravel() ** order], [radius**order], rows, [1 / n] * n
    )
    return -plan.fun


def assert_in_ball(worst, samples, norm, order, radius, support=None):
    distances, even = cdist(samples, worst.points, METRICS[norm]), ot.unif(len(samples))
    assert worst.weights.min() >= 0
    assert worst.weights.sum() == pytest.approx(1, abs=1e-12)
    if order == math.inf:
        assert ot.emd2(even, worst.weights, 1.0 * (distances > radius * (1 + 1e-6))) < 1e-9
    else:
        assert ot.emd2(even, worst.weights, distances**order) ** (1 / order) <= radius * (1 + 1e-6)
    if support is not None:
        C, d = support.faces(samples.shape[1])
        assert (worst.points @ C.T <= d + 1e-9 * (1 + np.abs(d))).all()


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


def rsome_returns():
    rng, i = np.random.RandomState(1), np.arange(1, 11)
    common = 0.02 * rng.normal(size=(30, 10))
    return np.maximum(common + 0.03 * i + 0.025 * i * rng.normal(size=(30, 10)), -1)


def test_rsomes_portfolio():
    returns = rsome_returns()
    x, tau = cp.Variable(10, nonneg=True), cp.Variable()
    loss = wdro.MaxAffine([-x, -51 * x], [10 * tau, -40 * tau])
    ball = wdro.Wasserstein("l1", support=wdro.Polyhedron(-np.eye(10), np.ones(10)))
    problem = wdro.Problem(loss, returns, ambiguity=ball, radius=0.01, constraints=[cp.sum(x) == 1])
    assert problem.solve(tol=1e-12).objective == pytest.approx(-1.1362073575769, abs=5e-13)
    model = wdro.Portfolio(0.01).fit(returns)
    assert model.solution_.objective == pytest.approx(-1.1362073575769, abs=1e-8)
    np.testing.assert_allclose(model.weights_, x.value, atol=1e-6)
    worst = model.worst_case(returns)
    assert_in_ball(worst, returns, "l1", 1, 0.01, ball.support)
    assert worst.expected_loss == pytest.approx(-1.1362073575769, abs=1e-6)


def test_rsomes_newsvendor():
    rng = np.random.RandomState(5)
    price, top = 1 + 4 * rng.rand(3), 100 * rng.rand(3)
    demand, radius = top * rng.rand(10, 3), 0.01 * top.min()
    ball = wdro.Wasserstein("l2", support=wdro.Box(0, top))
    model = wdro.Newsvendor(price, 0, radius, capacity=150, ambiguity=ball).fit(demand)
    assert round(model.solution_.objective, 4) == -193.8652
    assert model.quantity_.round(3).tolist() == [70.357, 36.830, 42.813]
    worst = model.worst_case(demand)
    assert_in_ball(worst, demand, "l2", 1, radius, ball.support)
    assert worst.weights @ model.predict(worst.points) == pytest.approx(193.8652, abs=1e-3)


@pytest.mark.parametrize("scale", [1, 1e-8, 1e10])
@pytest.mark.parametrize("shortage", [0, 1])
def test_a_newsvendor_at_every_radius_against_brute_force(shortage, scale):
    demand, grid = np.arange(1.0, 6), np.linspace(0, 8, 33)
    distances, ball = (
        np.abs(demand[:, None] - grid),
        wdro.Wasserstein(support=wdro.Box(0, 8 * scale)),
    )

    def cost(x, radius):
        losses = 2 * x - 5 * np.minimum(x, grid) + shortage * np.maximum(grid - x, 0)
        return worst_on_grid(losses, distances, radius, 1)

    for radius in [0, 0.01, 0.3, 1, 1.5, 2.5, 3, 10, 100]:
        model = wdro.Newsvendor(5, 2, radius * scale, shortage_cost=shortage, ambiguity=ball)
        objective, x = (
            model.fit(demand * scale).solution_.objective / scale,
            model.quantity_[0] / scale,
        )
        assert objective == pytest.approx(cost(x, radius), abs=1e-6)
        assert objective <= min(cost(other, radius) for other in grid[:21:2]) + 1e-6
        assert model.worst_case(demand * scale).expected_loss / scale == pytest.approx(
            objective, abs=1e-4
        )


@pytest.mark.parametrize("radius", [0.3, 5])
@pytest.mark.parametrize("support", [None, wdro.Box(0), wdro.Box(0, [9, 7, 8])], ids=str)
@pytest.mark.parametrize(("norm", "order"), [("l1", 1), ("l2", 2), ("linf", math.inf)])
def test_items_taken_apart_give_the_answer_of_all_their_pieces(norm, order, support, radius):
    demand, price = np.random.default_rng(0).uniform(0, 7, (8, 3)), np.array([2, 3, 5])
    ball, x = wdro.Wasserstein(norm, order, support=support), cp.Variable(3, nonneg=True)
    sold_out = np.array(list(itertools.product([0, 1], repeat=3)))
    loss = wdro.MaxAffine(
        np.where(sold_out, 1, -price), [np.where(row, -price, 1) @ x for row in sold_out]
    )
    whole = wdro.Problem(loss, demand, ambiguity=ball, radius=radius, constraints=cp.sum(x) <= 8)
    model = wdro.Newsvendor(price, 1, radius, shortage_cost=1, capacity=8, ambiguity=ball).fit(
        demand
    )
    assert model.solution_.objective == pytest.approx(whole.solve().objective, abs=1e-6)
    worst = model.worst_case(demand)
    assert_in_ball(worst, demand, norm, order, radius, support)
    reached = -worst.weights @ model.predict(worst.points)
    assert reached == pytest.approx(model.solution_.objective, abs=1e-4)


def test_many_items_at_radius_zero_order_their_quantiles():
    demand = np.random.default_rng(0).gamma(3, 10, (41, 40))
    assert wdro.Newsvendor(4, 2, 0).fit(demand).quantity_ == pytest.approx(
        np.median(demand, axis=0)
    )


@pytest.mark.parametrize("scale", [1, 1e-8, 1e10])
def test_a_decision_in_the_users_own_units(scale):
    order = cp.Variable(nonneg=True)
    loss = wdro.MaxAffine([-5, 0], [2 * order, -3 * order])
    ball = wdro.Wasserstein(support=wdro.Box(0))
    problem = wdro.Problem(loss, scale * np.arange(1, 8), ambiguity=ball, radius=0.2 * scale)
    assert problem.solve().objective / scale == pytest.approx(10 - 5 * 25 / 7 + 1, rel=1e-6)
    assert order.value / scale == pytest.approx(5, rel=1e-5)
    limit = order <= 2.5 * scale
    wdro.Problem(loss, scale * np.arange(1, 8), radius=0, constraints=limit).solve()
    assert (order.value / scale, limit.dual_value) == pytest.approx((2.5, 5 * 5 / 7 - 2), rel=1e-5)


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
    expected = [problem.path([radius]).objectives[0] for radius in radii]
    chain, compiled = cp.reductions.solvers.solving_chain.SolvingChain, []
    apply = chain.apply
    monkeypatch.setattr(chain, "apply", lambda *args: compiled.append(1) or apply(*args))
    assert problem.path(radii).objectives == pytest.approx(expected, rel=1e-6)
    assert len(compiled) == 1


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


@pytest.mark.parametrize("radius", [0, 0.02, 0.17, 2])
@pytest.mark.parametrize("order", [1, 2, math.inf])
@pytest.mark.parametrize(("norm", "support"), [("l1", "box"), ("l2", "triangle")])
def test_the_probability_of_an_event(norm, support, order, radius):
    support, event = SUPPORTS[support], wdro.Polyhedron([[1, 0], [-1, 2], [0, -1]], [0.5, 0.75, 0])
    ball = wdro.Wasserstein(norm, order, support=support)
    bounds = wdro.event_probability(event, SAMPLES, ambiguity=ball, radius=radius)

    def holds(points):
        return (points @ np.transpose(event.C) <= np.add(event.d, 1e-12)).all(axis=1)

    grid = grid_in(support)
    distances = cdist(SAMPLES, grid, METRICS[norm])
    for sign, value, case in [
        (-1, bounds.smallest, bounds.smallest_case),
        (1, bounds.largest, bounds.largest_case),
    ]:
        expected = worst_on_grid(sign * holds(grid), distances, radius + 1e-12, order)
        assert expected - 1e-6 <= sign * value <= expected + 0.07
        assert case.weights @ holds(case.points) == pytest.approx(value)
        assert_in_ball(case, SAMPLES, norm, order, radius + 1e-12, support)


def test_an_event_that_the_support_settles():
    ball = wdro.Wasserstein(support=wdro.Box(0, 5))
    for event, expected in [(wdro.Box(lower=0), (1, 1)), (wdro.Box(lower=6), (0, 0))]:
        bounds = wdro.event_probability(event, [0, 1, 2], ambiguity=ball, radius=9)
        assert (bounds.smallest, bounds.largest) == expected
    bounds = wdro.event_probability(wdro.Box(upper=3), [0, 1, 2, 7], radius=0.5)
    assert (bounds.smallest, bounds.largest) == pytest.approx((0.375, 0.875))
    assert (bounds.smallest_case.attained, bounds.largest_case.attained) == (False, True)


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
def test_a_wide_support_changes_nothing_in_standardised_units(kind):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((50, 3)) * [1, 100, 0.01] + 5
    y = X[:, 1] + 50 * rng.standard_normal(50)
    loss, y = ("absolute", y) if kind is wdro.DRORegressor else ("hinge", y > 0)
    bounded = kind(loss, wdro.Wasserstein(support=wdro.Box(-1e3, 1e3)), 0.1).fit(X, y)
    expected = kind(loss, radius=0.1).fit(X, y).solution_.objective
    assert bounded.solution_.objective == pytest.approx(expected, rel=1e-6)
    assert bounded.worst_case(X, y).expected_loss == pytest.approx(expected, rel=1e-5)


def test_a_portfolio_cross_validates_and_keeps_its_limits():
    returns = pd.DataFrame(rsome_returns()).add_prefix("asset ")
    model = wdro.Portfolio(max_weight=0.2, min_weight=[0.05] + [0] * 9, cv=KFold(3)).fit(returns)
    assert model.weights_.sum() == pytest.approx(1)
    assert 0.05 <= model.weights_[0] <= model.weights_.max() <= 0.2
    search = model.radius_search_
    fold = clone(model).set_params(radius=search.radii[5]).fit(returns[10:])
    losses, tau = -fold.predict(returns[:10]), fold.solution_.coef[-1] * fold.unit_
    expected = np.mean(losses + 10 * tau + 50 * np.maximum(losses - tau, 0))
    assert search.losses[0, 5] == pytest.approx(expected, rel=1e-4)
    worst_fifth = np.sort(-model.predict(returns))[-6:].mean()
    expected = model.predict(returns).mean() - 10 * worst_fifth
    assert model.score(returns[returns.columns[::-1]]) == pytest.approx(expected)
    np.testing.assert_allclose(wdro.Portfolio(1).fit(returns).weights_, 0.1, atol=1e-6)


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
        (
            lambda: wdro.Newsvendor(2, 1, 1, ambiguity="wasserstein").fit(np.ones((5, 20))),
            ValueError,
            "limit is 32",
        ),
        (lambda: wdro.Newsvendor(2, 1, salvage=3).fit([1, 2]), ValueError, "salvage"),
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


@pytest.mark.parametrize("order", [1, 2, math.inf])
@pytest.mark.parametrize("norm", METRICS)
@pytest.mark.parametrize("columns", [1, 3])
def test_the_distance_is_that_of_the_best_matching(columns, norm, order):
    a, b = np.random.default_rng(0).standard_normal((2, 6, columns)) * 1e-6
    lengths = cdist(a, b, METRICS[norm])[np.arange(6), list(itertools.permutations(range(6)))]
    expected = np.linalg.norm(lengths, order, axis=1).min() / 6 ** (1 / order)
    assert wdro.wasserstein_distance(a, np.tile(b, (2, 1)), norm, order) == pytest.approx(
        expected, rel=1e-9, abs=0
    )


def test_the_distance_between_tables_and_its_limits():
    table = pd.DataFrame(SAMPLES, columns=["a", "b"])
    shifted = table.assign(a=table["a"] + 3)[["b", "a"]]
    assert wdro.wasserstein_distance(table, shifted) == pytest.approx(3)
    assert wdro.wasserstein_distance(table, shifted, wdro.Weighted([2, np.inf])) == pytest.approx(6)
    assert wdro.wasserstein_distance(table, shifted, wdro.Weighted([np.inf, 1])) == np.inf
    assert wdro.wasserstein_distance([0, 4], [0], a_weight=[3, 1]) == 1
    with pytest.raises(ValueError, match="limit is 25,000,000"):
        wdro.wasserstein_distance(np.ones((6000, 2)), np.ones((6000, 2)))

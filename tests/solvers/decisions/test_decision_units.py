"""A decision is the same whatever the units of its samples, variables and constraints."""

import cvxpy as cp
import numpy as np
import pytest

import wdro_fw as wdro
from compare import assert_allclose

DEMAND = np.random.default_rng(0).gamma(4, 10, 31)
RETURNS = np.random.default_rng(0).normal([0.03, 0.05, 0.08], [0.02, 0.05, 0.1], (20, 3))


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


def test_a_whole_number_near_a_billion():
    order, demand = cp.Variable(integer=True), 1e8 * np.arange(1, 8) + 0.25
    loss = wdro.MaxAffine([-5, 0], [2 * order, -3 * order])
    problem = wdro.Problem(loss, demand, ambiguity=wdro.Wasserstein("l1"), radius=1e5)
    assert problem.solve().objective == pytest.approx(1e8 * (10 - 5 * 25 / 7) + 5e5, rel=1e-6)
    problem.path([1e9])
    assert order.value == order.value.round() == pytest.approx(5e8, rel=1e-5)


@pytest.mark.parametrize("budget", [1e-8, 1e4, 1e8, 1e12])
@pytest.mark.parametrize("spent", ["all", "at most"])
@pytest.mark.parametrize("ball", [wdro.Wasserstein("l1"), wdro.Wasserstein(order=2), "kl"])
def test_the_constraints_may_set_the_scale(budget, spent, ball):
    returns = np.random.default_rng(0).normal([0.06, 0.08, 0.1], [0.02, 0.05, 0.1], (60, 3))

    def solved(total):
        x, level = cp.Variable(3, nonneg=True), cp.Variable()
        loss = wdro.MaxAffine([-x, -6 * x], [level, -4 * level])
        limit = cp.sum(x) == total if spent == "all" else cp.sum(x) <= total
        problem = wdro.Problem(loss, returns, ambiguity=ball, radius=0.005, constraints=[limit])
        return np.array([problem.solve().objective, limit.dual_value * total, *x.value]) / total

    assert_allclose(solved(budget), solved(1), atol=1e-4)


@pytest.mark.parametrize("unit", [1e-8, 1e10])
@pytest.mark.parametrize("ball", ["wasserstein", "kl", "chi2", "tv"])
def test_a_convex_loss_in_any_unit(unit, ball):
    demand = np.random.default_rng(0).gamma(4, 1, 41)

    def solved(unit):
        x = cp.Variable()
        loss = wdro.ConvexLoss(lambda xi: cp.abs(xi[:, 0] - x), 1)
        radius = 0.1 * (unit if ball == "wasserstein" else 1)
        limit = cp.square(x) <= (3 * unit) ** 2
        problem = wdro.Problem(
            loss, unit * demand, ambiguity=ball, radius=radius, constraints=limit
        )
        return np.array([problem.solve().objective, x.value]) / unit

    assert_allclose(solved(unit), solved(1), rtol=1e-5)


def spare(size=()):
    return cp.Variable(size, nonneg=True)


LIMITS = {
    "rebalancing": lambda x, S: [
        x == S / 3 + (b := spare(3)) - (s := spare(3)),
        sum(b + s) <= S / 5,
    ],
    "slack": lambda x, S: [x + spare(3) == 0.4 * S],
    "chain": lambda x, S: [x[1] <= 1e3 * (a := spare()), a == 1e-9 * (b := spare()), b <= 4e5 * S],
    "largest": lambda x, S: [cp.sum_largest(x, 2) <= 0.72 * S],
    "geometric mean": lambda x, S: [cp.geo_mean(x) >= 0.32 * S],
    "squares": lambda x, S: [cp.sum_squares(x) <= (0.6 * S) ** 2],
    "variance": lambda x, S: [cp.quad_form(x, np.cov(RETURNS.T)) <= (0.025 * S) ** 2],
    "cost": lambda x, S: [(c := spare()) >= cp.sum_squares(x) / S, c <= 0.36 * S],
    "huber": lambda x, S: [cp.sum(cp.huber(x, 0.3 * S)) <= 0.35 * S**2],
    "logarithm": lambda x, S: [cp.sum(cp.log(x)) >= 3 * np.log(0.32 * S)],
    "cone": lambda x, S: [cp.SOC(cp.Constant(0.6 * S), x)],
}


@pytest.mark.parametrize("budget", [1e3, 1e5, 1e8, 1e10])
@pytest.mark.parametrize("spent", ["all", "at most"])
@pytest.mark.parametrize("name", LIMITS)
def test_any_constraint_on_a_large_budget(name, spent, budget):
    def constraints(x, S):
        return [cp.sum(x) == S if spent == "all" else cp.sum(x) <= S, *LIMITS[name](x, S)]

    x, level = spare(3), cp.Variable()
    worst = cp.maximum(-RETURNS @ x + 10 * level, -51 * RETURNS @ x - 40 * level)
    objective = cp.Minimize(cp.mean(worst) + 0.002 * 51 * cp.norm(x))
    expected = cp.Problem(objective, constraints(x, 1)).solve(cp.CLARABEL)
    loss = wdro.MaxAffine([-x, -51 * x], [10 * level, -40 * level])
    solution = wdro.Problem(loss, RETURNS, radius=0.002, constraints=constraints(x, budget)).solve()
    assert solution.objective / budget == pytest.approx(expected, rel=1e-6)


def newsvendor(order, unit, constraints, fixed=0):
    loss = wdro.MaxAffine([-5, 0], [2 * order + fixed, -3 * order + fixed])
    ball = wdro.Wasserstein("l1")
    problem = wdro.Problem(
        loss, unit * DEMAND, ambiguity=ball, radius=unit, constraints=constraints
    )
    return problem.solve().objective / unit


def least_cost(most):
    orders = np.minimum(DEMAND, most)[:, None]
    return (2 * orders - 5 * np.minimum(orders, DEMAND)).mean(axis=1).min() + 5


@pytest.mark.parametrize("unit", [1e-6, 1e5, 1e6, 1e10])
def test_variables_that_only_the_constraints_hold(unit):
    order, bought = spare(), spare(2)
    limits = [order == cp.sum(bought), bought <= np.array([20, 15]) * unit]
    assert newsvendor(order, unit, limits) == pytest.approx(least_cost(35))


@pytest.mark.parametrize("unit", [1e5, 1e6, 1e7, 1e8, 1e10])
@pytest.mark.parametrize("batch", [None, 10])
def test_large_whole_numbers(unit, batch):
    count = cp.Variable(integer=True)
    order = spare() if batch else count
    limits = [order <= 60 * unit, *([order == batch * count] if batch else [])]
    assert newsvendor(order, unit, limits) == pytest.approx(least_cost(60), rel=1e-5)
    assert count.value == count.value.round()


@pytest.mark.parametrize("ratio", [1e4, 1e7, 1e9, 1e12])
def test_entries_of_one_variable_in_different_units(ratio):
    bought = spare(2)
    limits = [bought[0] <= 10, bought[1] <= 25 * ratio]
    assert newsvendor(bought[0] + bought[1] / ratio, 1, limits) == pytest.approx(least_cost(35))


@pytest.mark.parametrize("price", [1e-4, 1e-7, 1e-12])
@pytest.mark.parametrize("as_vector", [False, True])
def test_a_tiny_cost_that_breaks_ties(price, as_vector):
    order, more, less = spare(3) if as_vector else (spare(), spare(), spare())
    limits = [order == 30 + more - less, more + less <= 5]
    cost = newsvendor(order, 1, limits, price * (more + less))
    assert cost == pytest.approx(least_cost(35) + 5 * price)


@pytest.mark.parametrize("big", [1e4, 1e8, 1e11, 1e15])
def test_a_big_m_row(big):
    order, is_open = spare(), cp.Variable(boolean=True)
    cost = newsvendor(order, 1, [order <= big * is_open], 40 * is_open)
    assert (cost, is_open.value) == pytest.approx((least_cost(np.inf) + 40, 1))


@pytest.mark.parametrize("unit", [1e-6, 1e5, 1e9])
def test_a_symmetric_variable(unit):
    matrix = cp.Variable((2, 2), symmetric=True)
    assert newsvendor(matrix[0, 1], unit, [matrix >= 0]) == pytest.approx(least_cost(np.inf))


@pytest.mark.parametrize("unit", [1, 1e8])
def test_a_long_chain_of_stocks(unit):
    stock, made = [spare() for _ in range(60)], [spare() for _ in range(59)]
    limits = [stock[0] == 0, *(m <= 35 / 59 * unit for m in made)]
    limits += [
        after == before + m for before, after, m in zip(stock, stock[1:], made, strict=False)
    ]
    assert newsvendor(stock[-1], unit, limits) == pytest.approx(least_cost(35))

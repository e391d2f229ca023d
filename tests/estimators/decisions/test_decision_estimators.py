"""Portfolio and Newsvendor, against published values and brute force."""

import itertools
import math

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import KFold

import wdro_fw as wdro
from compare import assert_allclose
from transport_oracle import (
    assert_in_ball,
    worst_on_grid,
)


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
    assert_allclose(model.weights_, x.value, atol=1e-6)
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


def test_a_portfolio_cross_validates_and_keeps_its_limits():
    returns = pd.DataFrame(rsome_returns()).add_prefix("asset ")
    model = wdro.Portfolio(max_weight=0.2, min_weight=[0.05] + [0] * 9, cv=KFold(3)).fit(returns)
    assert model.weights_.sum() == pytest.approx(1)
    assert 0.05 <= model.weights_[0] <= model.weights_.max() <= 0.2
    search = model.radius_search_
    fold = clone(model).set_params(radius=search.radii[5]).fit(returns[10:])
    assert search.losses[0, 5] == pytest.approx(-fold.score(returns[:10]), rel=1e-6)
    worst_fifth = np.sort(-model.predict(returns))[-6:].mean()
    expected = model.predict(returns).mean() - 10 * worst_fifth
    assert model.score(returns[returns.columns[::-1]]) == pytest.approx(expected)
    assert_allclose(wdro.Portfolio(1).fit(returns).weights_, 0.1, atol=1e-6)


DEMAND = np.random.default_rng(0).gamma(4, 10, 51)


def test_prices_and_limits_are_matched_by_name():
    table = pd.DataFrame({"a": DEMAND, "b": DEMAND})
    by_name = wdro.Newsvendor(pd.Series({"b": 2.2, "a": 20}), {"b": 2, "a": 2}, 0).fit(table)
    assert by_name.quantity_ == pytest.approx(wdro.Newsvendor([20, 2.2], 2, 0).fit(table).quantity_)
    with pytest.raises(ValueError, match="max_weight names 'a', but X has"):
        wdro.Portfolio(0, max_weight={"a": 1}).fit(table)
    fitted = wdro.Portfolio(0).fit(rsome_returns())
    assert fitted.set_params(max_weight=0.1).weights_.sum() == pytest.approx(1)


@pytest.mark.parametrize("radius", [0, 1])
def test_items_in_very_different_units_and_a_huge_capacity(radius):
    def objective(s, **options):
        ball = wdro.Wasserstein(wdro.Weighted([1 / s, 1], "l1"), support=wdro.Box(0))
        model = wdro.Newsvendor([5 / s, 5], [2 / s, 2], radius, **{"ambiguity": ball} | options)
        return model.fit(np.column_stack([s * DEMAND, DEMAND])).solution_.objective

    expected = objective(1)
    assert objective(1e9) == pytest.approx(expected, rel=1e-6)
    assert objective(1e9, ambiguity=None) == pytest.approx(expected, rel=1e-6)
    assert objective(1, capacity=1e14) == pytest.approx(expected, rel=1e-6)

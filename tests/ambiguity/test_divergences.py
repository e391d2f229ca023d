"""Divergence balls, against their definition as a program over the weights."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from scipy.special import kl_div

import wdro_fw as wdro
import workloads
from oracle import LOSSES, losses_on, sample, solve
from python_parts import ProxAbsolute

PHI = {
    "kl": (lambda s: cp.kl_div(s, 1), lambda s: kl_div(s, 1)),
    "chi2": (lambda s: cp.square(s - 1), lambda s: (s - 1) ** 2),
    "tv": (lambda s: cp.abs(s - 1) / 2, lambda s: np.abs(s - 1) / 2),
}


def worst_mean(name, losses, weight, radius):
    density = cp.Variable(len(losses), nonneg=True)
    inside = [weight @ density == 1, weight @ PHI[name][0](density) <= radius]
    return -solve(-(weight * losses) @ density, inside)


def assert_inside(name, worst, weight, radius):
    assert worst.weights.min() >= 0
    assert worst.weights.sum() == pytest.approx(1, abs=1e-12)
    assert not worst.weights[weight == 0].any()
    used = weight > 0
    assert weight[used] @ PHI[name][1](worst.weights[used] / weight[used]) <= radius * (1 + 1e-9)


@pytest.mark.parametrize("radius", [1e-4, 0.05, 0.6, 50])
@pytest.mark.parametrize("loss_name", LOSSES)
@pytest.mark.parametrize("name", PHI)
def test_the_objective_is_the_worst_mean_and_both_solvers_agree(name, loss_name, radius):
    loss = LOSSES[loss_name]
    X, y = sample(loss.kind, n=60, p=3)
    weight = np.random.default_rng(0).integers(0, 4, 60) / 1.0
    weight /= weight.sum()
    problem = wdro.Problem(loss.given, (X, y), ambiguity=name, radius=radius, sample_weight=weight)
    solution = problem.solve()
    losses = losses_on(loss, solution.coef, solution.intercept, X, y)
    assert solution.objective == pytest.approx(worst_mean(name, losses, weight, radius), rel=1e-6)
    worst = problem.worst_case(solution)
    assert_inside(name, worst, weight, radius)
    assert worst.weights @ losses == pytest.approx(solution.objective, rel=1e-9)
    assert (solution.solver, solution.status) == ("native", "optimal")
    other = problem.solve("cvxpy").objective
    assert solution.lower_bound - 1e-9 <= other == pytest.approx(solution.objective, rel=2e-6)


@pytest.mark.parametrize("weights", ["even", "heavy on small losses"])
@pytest.mark.parametrize("radius", [0.001, 0.3])
def test_total_variation_on_many_rows_against_a_sort(radius, weights):
    X, y, *_ = workloads.dose(30_000)
    model = wdro.DRORegressor(ambiguity="tv", radius=radius)
    losses = abs(y - model.fit(X, y).predict(X))
    weight = np.ones(y.size) if weights == "even" else 1 + 50.0 * (losses < 0.2)
    losses = abs(y - model.fit(X, y, weight).predict(X))
    order = np.argsort(losses)
    kept = np.diff((weight[order].cumsum() / weight.sum()).clip(radius), prepend=radius)
    assert model.solution_.status == "optimal"
    assert model.solution_.objective == pytest.approx(kept @ losses[order] + radius * losses.max())


@pytest.mark.parametrize("name", PHI)
def test_many_rows_sparse_rows_plugins_and_paths(name):
    X, y, *_ = workloads.dose(20_000)
    model = wdro.DRORegressor(ambiguity=name, radius=0.01, solver="native")
    expected = model.fit(X, y).solution_.objective
    assert model.path(X, y, radii=[0.1, 0.01, 0]).objectives[1] == pytest.approx(expected, rel=2e-6)
    assert model.fit(sparse.csr_array(X), y).solution_.objective == pytest.approx(
        expected, rel=2e-6
    )
    model.set_params(loss=ProxAbsolute())
    assert model.fit(X, y).solution_.objective == pytest.approx(expected, rel=2e-6)


@pytest.mark.parametrize("radius", ["auto", "cv"])
@pytest.mark.parametrize("name", PHI)
def test_estimators_take_them(name, radius):
    X, y = sample("margin", n=150, p=2, seed=1)
    model = wdro.DROClassifier(ambiguity=name, radius=radius).fit(X, y)
    assert np.abs(model.coef_).max() > 0.01  # or the predictions would be the signs of rounding
    is_wrong, even = model.predict(X) != y, np.full(150, 1 / 150)
    expected = [sign * worst_mean(name, sign * is_wrong, even, 0.05) for sign in (-1, 1)]
    assert model.error_bounds(X, y, radius=0.05) == pytest.approx(expected, abs=1e-7)
    assert (
        is_wrong.mean() < wdro.DROClassifier().fit(X, y).error_bounds(X, y, radius=0).worst + 0.03
    )


@pytest.mark.parametrize("radius", [0, 0.02, 0.5])
@pytest.mark.parametrize("name", PHI)
def test_a_decision_matches_a_search_over_its_values(name, radius):
    demand, even = np.array([1.0, 2, 4, 7, 8, 13]), np.full(6, 1 / 6)
    order = cp.Variable()
    loss = wdro.MaxAffine([-3, 0], [order, -2 * order])
    problem = wdro.Problem(loss, demand, ambiguity=name, radius=radius)
    objective = problem.solve().objective

    def cost(x):
        losses = x - 3 * np.minimum(x, demand)
        return worst_mean(name, losses, even, radius) if radius else losses.mean()

    assert objective == pytest.approx(cost(order.value), abs=1e-6)
    assert objective <= min(cost(order.value + step) for step in (-1, -0.01, 0.01, 1)) + 1e-6
    assert problem.worst_case().expected_loss == pytest.approx(objective, abs=1e-6)


def test_total_variation_moves_a_probability_by_its_radius():
    bounds = wdro.event_probability(wdro.Box(upper=2), [1, 2, 3, 4, 5], ambiguity="tv", radius=0.1)
    assert (bounds.smallest, bounds.largest) == pytest.approx((0.3, 0.5))

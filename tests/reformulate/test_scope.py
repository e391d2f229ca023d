"""Each CVaR, mean and second stage's variable belongs to one place."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

import model_soak
import wdro_fw as wdro

DAYS = np.arange(10.0)


def worst_in_kl_ball(losses, radius):
    def dual(log_price):
        price = np.exp(log_price)
        return price * (radius + logsumexp(losses / price, b=1 / losses.size))

    return minimize_scalar(dual, bounds=(-8, 8), options={"xatol": 1e-9}).fun


def worst_cvar_plus(slope):
    """The worst CVaR(xi) + slope * mean(xi)."""

    def at(level):
        return worst_in_kl_ball(level + 2 * np.maximum(DAYS - level, 0) + slope * DAYS, 0.2)

    return minimize_scalar(at, bounds=(0, 9), options={"xatol": 1e-9}).fun


@pytest.mark.parametrize("is_one_vector", [False, True])
def test_each_use_of_a_cvar_has_its_own_threshold(is_one_vector):
    xi, x = wdro.Uncertain(), cp.Variable(2)
    risk, mean = wdro.cvar(xi, 0.5), wdro.expectation(xi)
    rows = [risk <= x[0], risk - 3 * mean <= x[1]]
    rows = [risk + np.array([0, -3]) * mean <= x] if is_one_vector else rows
    expected = [worst_cvar_plus(0), worst_cvar_plus(-3)]
    rows.append(cp.sum(x) <= sum(expected) + 0.1)
    solution = wdro.Problem(cp.sum(x), DAYS, ambiguity="kl", radius=0.2, constraints=rows).solve()
    assert solution.status == "optimal"
    assert x.value == pytest.approx(expected, abs=1e-4)


def test_a_cvar_may_stand_in_the_objective_and_in_a_constraint():
    xi, x = wdro.Uncertain(), cp.Variable()
    risk = wdro.cvar(xi, 0.5)
    problem = wdro.Problem(
        x + risk - 3 * xi, DAYS, ambiguity="kl", radius=0.2, constraints=[risk <= x]
    )
    solution = problem.solve()
    assert solution.objective == pytest.approx(worst_cvar_plus(0) + worst_cvar_plus(-3), abs=1e-4)
    assert problem.worst_case(solution).expected_loss == pytest.approx(solution.objective)


def test_a_cvar_needs_no_xi():
    x = cp.Variable(nonneg=True)
    problem = wdro.Problem(x, DAYS, radius=0.1, constraints=[wdro.cvar(5 - x, 0.5) <= 0])
    assert problem.solve().objective == pytest.approx(5)


@pytest.mark.parametrize(
    "limit",
    [
        lambda y, xi: y <= 1,
        lambda y, xi: wdro.expectation(y) <= 1,
        lambda y, xi: wdro.cvar(y, 0.2) <= 1,
        lambda y, xi: wdro.probability(y <= xi) >= 0.9,
        lambda y, xi: wdro.expectation(wdro.MaxAffine([1], [y])) <= 1,
        lambda y, xi: wdro.expectation(wdro.Recourse(z := cp.Variable(), [z >= y], z)) <= 1,
    ],
)
def test_a_second_stage_keeps_its_variables(limit):
    stock, bought, xi = cp.Variable(nonneg=True), cp.Variable(nonneg=True), wdro.Uncertain()
    buy = wdro.Recourse(2 * bought, [stock + bought >= xi], bought)
    with pytest.raises(ValueError, match="belongs to a second stage"):
        wdro.Problem(3 * stock + buy, DAYS, radius=0, constraints=[limit(bought, xi)])


@pytest.mark.parametrize("mean", [wdro.expectation, wdro.cvar])
@pytest.mark.parametrize(
    "holder",
    [
        lambda m, xi: wdro.Recourse(y := cp.Variable(nonneg=True), [y >= xi - m], y),
        lambda m, xi: wdro.Recourse((y := cp.Variable(nonneg=True)) + m, [y >= xi], y),
        lambda m, xi: wdro.MaxAffine([1, 0], [m, 0]),
        lambda m, xi: cp.pos(xi + m),
        lambda m, xi: wdro.cvar(xi + m),
    ],
)
def test_no_mean_stands_inside_what_one_sample_settles(holder, mean):
    xi = wdro.Uncertain()
    with pytest.raises(ValueError, match="holds a mean or a CVaR"):
        wdro.Problem(holder(mean(xi), xi), DAYS, radius=0)


def test_a_stage_inside_another_sees_the_outer_variables():
    xi, outer, inner = wdro.Uncertain(), cp.Variable(nonneg=True), cp.Variable(nonneg=True)
    rest = wdro.Recourse(3 * inner, [inner >= xi - outer], inner)
    problem = wdro.Problem(wdro.Recourse(outer + rest, [outer <= 6], outer), DAYS, radius=0)
    solution = problem.solve()
    assert solution.objective == pytest.approx((DAYS + 2 * np.maximum(DAYS - 6, 0)).mean())
    assert problem.second_stage(solution, [[8]])[inner] == pytest.approx([2])


@pytest.mark.parametrize("seed", range(12))
def test_two_wordings_of_a_model_agree(seed):
    assert model_soak.judged(seed, model_soak.reworded).startswith("optimal")

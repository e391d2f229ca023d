"""The worst distribution of a CVaR must be worst whatever threshold is then taken."""

import cvxpy as cp
import numpy as np
import pytest

import wdro_fw as wdro

SAMPLES = np.random.default_rng(0).integers(0, 11, (10, 2)).astype(float)
BALLS = {
    "order 1": (wdro.Wasserstein("l1"), 1, 1),
    "order 2 in a box": (wdro.Wasserstein("l2", 2, support=wdro.Box(0, 12)), 2, 2),
    "order inf": (wdro.Wasserstein("linf", np.inf), np.inf, np.inf),
    "kl": ("kl", None, None),
    "tv": ("tv", None, None),
}


def cvar(losses, weights, tail):
    return min(t + weights @ np.maximum(losses - t, 0) / tail for t in losses)


@pytest.mark.parametrize("name", BALLS)
def test_the_distribution_has_the_objective_as_its_own_cvars(name):
    (ball, p, order), x, xi = BALLS[name], cp.Variable(2), wdro.Uncertain(2)
    loss = wdro.cvar(cp.abs(xi - x), 0.25) @ [1, 2] + wdro.cvar(cp.sum(xi), 0.3) - xi[0] / 2
    problem = wdro.Problem(loss, SAMPLES, ambiguity=ball, radius=0.9)
    case = problem.worst_case(solution := problem.solve())
    points, weights = case.points, case.weights
    value = cvar(points.sum(axis=1), weights, 0.3) - weights @ points[:, 0] / 2
    value += [cvar(own, weights, 0.25) for own in np.abs(points - x.value).T] @ np.array([1, 2])
    assert value == pytest.approx(solution.objective, rel=1e-4)
    assert case.expected_loss == pytest.approx(value)
    if p:
        lengths = np.linalg.norm(points - SAMPLES[case.origin], p, axis=1)
        assert np.linalg.norm(lengths * weights ** (1 / order), order) <= 0.9 * (1 + 1e-5)
        assert np.bincount(case.origin, weights) == pytest.approx(0.1)
    else:
        assert np.array_equal(points, SAMPLES)


def test_a_portfolio_on_other_rows_takes_their_threshold():
    known, new = np.random.default_rng(0).normal(0.01, [[[0.02]], [[0.05]]], (2, 30, 3))
    model = wdro.Portfolio(radius=0.004, tail=0.25, risk_aversion=2).fit(known)
    case, weights = model.worst_case(new), model.weights_
    value, plain = (
        shares @ losses + 2 * cvar(losses, shares, 0.25)
        for losses, shares in [
            (-case.points @ weights, case.weights),
            (-new @ weights, np.full(30, 1 / 30)),
        ]
    )
    assert value == pytest.approx(plain + 0.004 * (1 + 2 / 0.25) * weights.max(), rel=1e-4)
    assert case.expected_loss == pytest.approx(value)

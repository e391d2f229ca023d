"""The compiled interior-point method, against programs written out in cvxpy."""

import subprocess
import sys

import cvxpy as cp
import numpy as np
import pytest

import wdro_fw as wdro
import workloads
from compare import assert_allclose


def mean_cvar(returns, weight, radius, tail, dual=cp.norm_inf):
    x, level = cp.Variable(returns.shape[1], nonneg=True), cp.Variable()
    excess = weight @ cp.pos(-returns @ x - level) / tail
    cost = -weight @ returns @ x + level + excess + radius * (1 + 1 / tail) * dual(x)
    return cp.Problem(cp.Minimize(cost), [cp.sum(x) == 1]).solve(cp.CLARABEL)


@pytest.mark.parametrize("layout", ["random", "sorted", "weighted", "repeated", "one crash"])
@pytest.mark.parametrize("tail", [0.001, 0.05, 0.5, 1])
def test_merging_samples_changes_nothing(layout, tail):
    returns, weight = workloads.returns(3000, 8), np.ones(3000)
    if layout == "sorted":
        returns = returns[np.argsort(returns.mean(axis=1))]
    elif layout == "weighted":
        weight = np.random.default_rng(0).lognormal(0, 3, 3000) * (np.arange(3000) % 7 > 0)
    elif layout == "repeated":
        returns = np.tile(returns[:30], (100, 1))
    elif layout == "one crash":
        returns[1234, :7] = -0.9
    ball = wdro.Wasserstein("l1")
    model = wdro.Portfolio(1e-4, tail=tail, risk_aversion=1, ambiguity=ball)
    solution = model.fit(returns, sample_weight=weight).solution_
    assert (solution.solver, solution.status) == ("native", "optimal")
    expected = mean_cvar(returns, weight / weight.sum(), 1e-4, tail)
    assert solution.objective == pytest.approx(expected, rel=1e-6)


def test_a_path_agrees_with_single_solves():
    returns, x, level = workloads.returns(2000, 6), cp.Variable(6, nonneg=True), cp.Variable()
    loss = wdro.MaxAffine([-x, -11 * x], [level, -9 * level])
    radii = [1e-2, 0, 1e-4, 1e-3]
    path = wdro.Problem(loss, returns, radius=0, constraints=[cp.sum(x) == 1]).path(radii)
    assert {(s.solver, s.status) for s in path.solutions} == {("native", "optimal")}
    weight = np.full(2000, 1 / 2000)
    expected = [mean_cvar(returns, weight, radius, 0.1, cp.norm2) for radius in path.radii]
    assert_allclose([s.objective for s in path.solutions], expected, rtol=1e-6)


BALLS = {
    "l1": wdro.Wasserstein("l1"),
    "l2": wdro.Wasserstein("l2"),
    "linf at order inf": wdro.Wasserstein("linf", np.inf),
    "weighted": wdro.Wasserstein(wdro.Weighted([1, 2, 5])),
    "mahalanobis": wdro.Wasserstein(wdro.Mahalanobis(np.eye(3) + 0.5)),
    "groups": wdro.Wasserstein(wdro.GroupNorm([0, 0, 1])),
    "order 2": wdro.Wasserstein("l2", 2),
    "a box that binds": wdro.Wasserstein("l1", support=wdro.Box(0)),
    **{name: name for name in ("kl", "chi2", "tv")},
}


@pytest.mark.parametrize("name", BALLS)
@pytest.mark.parametrize("estimator", ["portfolio", "newsvendor"])
def test_the_estimators_run_natively_and_meet_their_worst_case(estimator, name):
    rng = np.random.default_rng(0)
    if estimator == "portfolio":
        X, model = rng.uniform(0, 0.1, (40, 3)), wdro.Portfolio(0.05)
    else:
        X, model = rng.gamma(4, 1, (40, 3)), wdro.Newsvendor([5, 4, 3], 2, 0.5, capacity=9)
    solution = model.set_params(ambiguity=BALLS[name]).fit(X).solution_
    assert (solution.solver, solution.status) == ("native", "optimal")
    assert model.worst_case(X).expected_loss == pytest.approx(solution.objective, rel=1e-5)


def test_a_rare_return_below_minus_one_widens_the_default_support():
    returns = workloads.returns(4000, 5)
    returns[7, 2] = -1.2
    solution = wdro.Portfolio(1e-3, tail=0.05, risk_aversion=1).fit(returns).solution_
    expected = mean_cvar(returns, np.full(4000, 1 / 4000), 1e-3, 0.05)
    assert solution.objective == pytest.approx(expected, rel=1e-6)
    with pytest.raises(ValueError, match="outside the support"):
        wdro.Portfolio(1e-3).fit(100 * returns)


def test_the_estimators_do_not_import_cvxpy():
    script = """
import sys, numpy as np, wdro_fw as wdro
X = np.random.default_rng(0).gamma(4, 0.01, (50, 2))
wdro.Portfolio().fit(X), wdro.Newsvendor(5, 2).fit(X)
sys.exit("cvxpy" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)

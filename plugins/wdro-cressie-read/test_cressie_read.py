import cvxpy as cp
import numpy as np
import pytest

import wdro_fw as wdro
from wdro_cressie_read import CressieRead
from wdro_fw.testing import check_ambiguity

rng = np.random.default_rng(0)
X = rng.standard_normal((120, 3))
Y = X @ [1, -2, 0] + rng.standard_t(3, 120)


def primal(losses, k, radius):
    s = cp.Variable(losses.size, nonneg=True)
    divergence = cp.mean(cp.power(s, k) - k * s + k - 1) / (k * (k - 1))
    worst = cp.Maximize(losses @ s / losses.size)
    return cp.Problem(worst, [cp.mean(s) == 1, divergence <= radius]).solve(cp.CLARABEL)


def test_maths():
    check_ambiguity("cressie_read")


@pytest.mark.parametrize("k", [1.25, 1.5, 3])
@pytest.mark.parametrize("radius", [1e-3, 0.3])
def test_the_native_optimum_matches_cvxpy(k, radius):
    coef, level = cp.Variable(4), cp.Variable()
    excess = cp.pos(cp.abs(Y - X @ coef[:3] - coef[3]) - level) / 120 ** (1 - 1 / k)
    dual = level + (1 + k * (k - 1) * radius) ** (1 / k) * cp.pnorm(excess, k / (k - 1))
    expected = cp.Problem(cp.Minimize(dual)).solve(cp.CLARABEL)

    model = wdro.DRORegressor(ambiguity=CressieRead(k), radius=radius).fit(X, Y)
    found = model.solution_
    assert (found.solver, found.status) == ("native", "optimal")
    assert found.objective == pytest.approx(expected, rel=2e-6)
    assert found.objective == pytest.approx(primal(abs(Y - model.predict(X)), k, radius), rel=1e-6)


def test_k_of_two_is_half_of_chi_square():
    ours = wdro.DROClassifier(ambiguity=CressieRead(2)).fit(X, Y > 0)
    theirs = wdro.DROClassifier(ambiguity="chi2").fit(X, Y > 0)
    assert ours.radius_ == pytest.approx(theirs.radius_ / 2)
    assert ours.coef_ == pytest.approx(theirs.coef_, rel=1e-3)


def test_a_decision():
    order, demand = cp.Variable(), np.exp(X[:, :1])
    loss = cp.abs(wdro.Uncertain(1)[0] - order)
    path = wdro.Problem(loss, demand, ambiguity=CressieRead()).path([0.02, 0.2])
    for radius, found in zip(path.radii, path.solutions, strict=True):
        below, at, above = (
            primal(abs(demand[:, 0] - found.value(order) - step), 1.5, radius)
            for step in (-0.02, 0, 0.02)
        )
        assert found.status == "optimal"
        assert found.objective == pytest.approx(at, rel=1e-6)
        assert at < min(below, above)

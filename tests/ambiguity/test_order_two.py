"""Piecewise-linear losses at order 2 with no support, against their dual in cvxpy and a primal."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import wdro_fw as wdro

rng = np.random.default_rng(0)
X = rng.standard_normal((60, 4))
Y = X[:, 0] + 0.5 * X[:, 1] + rng.standard_normal(60)
SIGN, WEIGHT = np.where(Y > 0, 1, -1), rng.uniform(0.5, 2, 60)
SHARE = WEIGHT / WEIGHT.sum()
BALL = wdro.Wasserstein(order=2)


class ThreeSlopes(wdro.PiecewiseLoss):
    kind = "residual"

    def pieces(self):
        return [0, 1], [(0, -0.5, 0), (0, 1, 0), (0, 3, -2)]


# Each with its target, and the slopes and offsets of its lines.
LOSSES = {
    "hinge": ("hinge", SIGN, [(-1, 1), (0, 0)]),
    "insensitive": (wdro.EpsilonInsensitive(0.3), Y, [(-1, -0.3), (0, 0), (1, -0.3)]),
    "pinball": (wdro.Pinball(0.8), Y, [(-0.2, 0), (0.8, 0)]),
    "plugin": (ThreeSlopes(), Y, [(-0.5, 0), (1, 0), (3, -2)]),
}


def argument(X, y, coef, intercept, is_label):
    score = X @ coef + intercept
    return cp.multiply(y, score) if is_label else y - score


def optimum(y, lines, radius, dual=2):
    """The price is lambda times the radius, which stays near one."""
    coef, intercept, price, steepness = cp.Variable(4), *(cp.Variable() for _ in range(3))
    a, gain = argument(X, y, coef, intercept, y is SIGN), cp.quad_over_lin(steepness, 4 * price)
    tops = cp.maximum(*(slope * a + offset + slope**2 * radius * gain for slope, offset in lines))
    vector = coef if y is SIGN else cp.hstack([coef, 1])
    objective = cp.Minimize(price * radius + SHARE @ tops)
    return cp.Problem(objective, [cp.norm(vector, dual) <= steepness]).solve("CLARABEL")


@pytest.mark.parametrize("radius", [0.05, 0.4])
@pytest.mark.parametrize(("p", "dual"), [(2, 2), (1, "inf"), (np.inf, 1)])
@pytest.mark.parametrize("name", LOSSES)
def test_the_optimum_is_that_of_the_dual_and_a_distribution_reaches_it(name, p, dual, radius):
    (loss, y, lines), ball = LOSSES[name], wdro.Wasserstein(wdro.Lp(p), order=2)
    problem = wdro.Problem(loss, (X, y), ambiguity=ball, radius=radius, sample_weight=WEIGHT)
    solution = problem.solve()
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(optimum(y, lines, radius, dual), rel=1e-6)

    worst = problem.worst_case(solution)
    moves = worst.points - np.column_stack([X, y])[worst.origin]
    assert_allclose(np.bincount(worst.origin, worst.weights), SHARE)
    assert worst.weights @ np.linalg.norm(moves, p, axis=1) ** 2 <= radius**2 * (1 + 1e-6)
    assert y is not SIGN or not moves[:, -1].any()
    model = map(cp.Constant, solution.linear_model)
    a = argument(worst.points[:, :-1], worst.points[:, -1], *model, y is SIGN).value
    losses = np.max([slope * a + offset for slope, offset in lines], axis=0)
    assert worst.weights @ losses == pytest.approx(solution.objective, rel=1e-6)


def test_a_path_runs_from_the_constant_model_to_the_plain_fit():
    path = wdro.DROClassifier("hinge", BALL, standardize=False).path(X, SIGN, WEIGHT, radii=4)
    assert_allclose(path.solutions[0].coef, 0, atol=1e-6)
    for radius, solution in zip(path.radii[:3], path.solutions, strict=False):
        expected = optimum(SIGN, LOSSES["hinge"][2], radius)
        assert solution.objective == pytest.approx(expected, rel=1e-6)
    plain = wdro.Problem("hinge", (X, SIGN), radius=0, sample_weight=WEIGHT).solve()
    assert path.solutions[-1].objective == pytest.approx(plain.objective, rel=1e-6)


@pytest.mark.parametrize("radius", ["auto", "cv"])
def test_a_classifier_chooses_its_radius_and_is_saved(radius, tmp_path):
    model = wdro.DROClassifier("hinge", BALL, radius, standardize=False, cv=2)
    wdro.save(model.fit(sparse.csr_array(X), SIGN, WEIGHT), tmp_path / "model")
    expected, loaded = (
        optimum(SIGN, LOSSES["hinge"][2], model.radius_),
        wdro.load(tmp_path / "model"),
    )
    assert loaded.worst_case(X, SIGN, WEIGHT).expected_loss == pytest.approx(expected, rel=1e-6)
    assert loaded.score(X, SIGN) > 0.7
    assert "optimal" in str(loaded.summary())


def test_what_stays_inexact_names_the_orders_that_are_exact():
    with pytest.raises(ValueError, match="order=1, order=2 or order=inf"):
        wdro.DROClassifier("hinge", wdro.Wasserstein(order=3)).fit(X, SIGN)
    with pytest.raises(ValueError, match="Label flips have an exact form only at order=1"):
        wdro.DROClassifier("hinge", wdro.Wasserstein(order=2, target_cost=1)).fit(X, SIGN)

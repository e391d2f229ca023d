import cvxpy as cp
import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale

import wdro_fw as wdro
from wdro_fw.testing import check_ambiguity
from wdro_mmd import MMD

rng = np.random.default_rng(0)
X = rng.standard_normal((40, 2))
Y = 50 * (X @ [1, -2] + rng.standard_t(3, 40))


def test_maths():
    check_ambiguity("mmd")


@pytest.mark.parametrize("radius", [0.02, 0.2])
def test_the_fit_is_a_saddle_point_of_the_primal_problem(radius):
    model = wdro.DRORegressor("squared", MMD(0.7), radius).fit(X, Y)
    kernel = rbf_kernel(scale(np.column_stack([X, Y])), gamma=1 / (2 * 0.7**2))
    q, losses = cp.Variable(40, nonneg=True), (Y - model.predict(X)) ** 2
    ball = [cp.sum(q) == 1, cp.norm(np.linalg.cholesky(kernel).T @ (q - 1 / 40)) <= radius]
    worst = cp.Problem(cp.Maximize(losses @ q), ball).solve(cp.CLARABEL)
    coef = cp.Variable(3)
    reply = cp.Minimize(q.value.clip(0) @ cp.square(Y - X @ coef[:2] - coef[2]))
    assert model.solution_.status == "optimal"
    assert model.solution_.objective == pytest.approx(worst, rel=1e-6)
    assert model.solution_.objective == pytest.approx(cp.Problem(reply).solve(), rel=1e-4)


def test_the_default_grid_follows_from_the_automatic_radius():
    radii = wdro.Problem("absolute", (X, Y), ambiguity="mmd").radii(4)
    assert radii * 40**0.5 == pytest.approx([100, 1, 0.01, 0])

"""A sparse X with many groups and a loss of two linear pieces goes to the interior-point method."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import corners
import wdro_fw as wdro
from oracle import assert_certified, solve

N, P, RADIUS = 200, 640, 0.01
X, Y = corners.words(N, P, 6)
SINGLE = [[j] for j in range(P)]
MIXED = [list(range(j, j + 5)) for j in range(0, 200, 5)] + SINGLE[200:]


def optimum(loss, members, X=X, free=0, intercept=True, radius=RADIUS):
    """Each group has its own copy of its columns. The first `free` groups cost nothing."""
    parts = [cp.Variable(len(group)) for group in members if len(group) > 1]
    single = cp.Variable(len(members) - len(parts))
    scores = X[:, np.concatenate(members)] @ cp.hstack([*parts, single])
    sizes = cp.hstack([*(np.sqrt(part.size) * cp.norm2(part) for part in parts), cp.abs(single)])
    return solve(loss(scores + intercept * cp.Variable()) + radius * cp.sum(sizes[free:]))


def fitted(model, *data):
    found = model.set_params(standardize=False).fit(*data).solution_
    assert [attempt.algorithm for attempt in found.attempts] == ["interior point"]
    return found


@pytest.mark.parametrize("members", [SINGLE, MIXED, [[3, 4, 5, 6], *MIXED]])
@pytest.mark.parametrize("y", [Y, Y.round()])
def test_the_absolute_loss(members, y):
    found = fitted(wdro.GWGLRegressor(members, RADIUS), X, y)
    assert_certified(found, optimum(lambda s: cp.mean(cp.abs(y - s)), members))


def test_a_quantile_with_weights_a_free_group_and_full_columns():
    weight = np.arange(N) % 4
    full = sparse.csr_array(sparse.hstack([50 + np.cos(np.outer(range(N), range(1, 8))), X[:, 7:]]))
    model = wdro.GWGLRegressor(MIXED, RADIUS, loss=wdro.Pinball(0.8), group_weights={0: 0})

    def loss(scores):
        return weight / weight.sum() @ cp.maximum(0.8 * (Y - scores), 0.2 * (scores - Y))

    assert_certified(
        fitted(model, full, Y, weight), optimum(loss, MIXED, full, 1, radius=0.8 * RADIUS)
    )


@pytest.mark.parametrize("intercept", [True, False])
def test_the_hinge_loss(intercept):
    sign = np.where(Y > 0.3, 1, -1)
    model = wdro.GWGLClassifier(MIXED, RADIUS, loss="hinge", fit_intercept=intercept)

    def loss(scores):
        return cp.mean(cp.pos(1 - cp.multiply(sign, scores)))

    assert_certified(fitted(model, X, sign), optimum(loss, MIXED, X, 0, intercept))


def test_the_zeros_are_those_of_the_dense_route():
    model = wdro.GWGLRegressor(MIXED, 0.0137, tol=1e-9)
    dense = model.set_params(standardize=False).fit(X.toarray(), Y).coef_
    assert 20 < np.count_nonzero(dense) < P / 2
    assert np.array_equal(fitted(model, X, Y).coef != 0, dense != 0)


def test_a_limit_on_the_steps_leaves_a_true_objective():
    model = wdro.GWGLRegressor(radius=RADIUS, standardize=False, max_iter=4, solver="native")
    with pytest.warns(Warning, match="max_iter"):
        found = model.fit(X, Y).solution_
    recomputed = np.abs(Y - model.predict(X)).mean() + RADIUS * np.abs(model.coef_).sum()
    assert found.status != "optimal"
    assert found.objective == pytest.approx(recomputed)

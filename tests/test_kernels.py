import cvxpy as cp
import numpy as np
import pytest

from compare import assert_allclose
from oracle import NORMS, solve
from wdro_fw.kernels import dual_norm_prox, group_soft_threshold

X = np.array([3, -0.2, 0, 1.5, -2, 0.7])


@pytest.mark.parametrize("step", [0, 0.05, 1, 30])
@pytest.mark.parametrize("name", NORMS)
def test_dual_norm_prox_matches_cvxpy(name, step):
    z = cp.Variable(6)
    dual = NORMS[name].dual(z, 0)
    dual, constraints = dual if isinstance(dual, tuple) else (dual, [])
    solve(step * dual + cp.sum_squares(z - X) / 2, constraints)
    assert_allclose(dual_norm_prox(X, step, NORMS[name].given), z.value, atol=2e-4)


def test_group_soft_threshold_by_hand():
    x, groups = [3, 0.1, 4, -0.1, -2], ["a", "b", "a", "b", "c"]
    assert_allclose(group_soft_threshold(x, 1, groups, [1, 1, 0]), [2.4, 0, 3.2, 0, -2])
    kept = 1 - np.sqrt(2) / 5
    assert_allclose(group_soft_threshold(x, 1, groups), [3 * kept, 0, 4 * kept, 0, -1])


@pytest.mark.parametrize("norm", ["l1", "l2", "linf"])
def test_extreme_sizes(norm):
    for unit in (1e-200, 1e200):
        expected = unit * dual_norm_prox(X, 0.5, norm)
        assert_allclose(dual_norm_prox(unit * X, 0.5 * unit, norm), expected)
    assert dual_norm_prox([], 1, norm).size == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dual_norm_prox([1, np.nan], 1), "x contains NaN"),
        (lambda: dual_norm_prox(X, -1), "step must be"),
        (lambda: dual_norm_prox(np.eye(2), 1), "1 dimension"),
        (lambda: group_soft_threshold(X, 1, [0, 1]), "covers 2 columns"),
        (lambda: group_soft_threshold(X, np.nan, range(6)), "threshold must be"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()

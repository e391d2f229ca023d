import cvxpy as cp
import numpy as np
import pytest

import wdro_fw as wdro
from wdro_fw.testing import check_norm
from wdro_topk import TopK


@pytest.mark.parametrize("norm", ["topk", TopK(1), TopK(4), TopK(7), TopK(20)], ids=str)
def test_maths(norm):
    check_norm(norm)


@pytest.mark.parametrize("k", [1, 3, 6])
@pytest.mark.parametrize("radius", [0.003, 0.1, 3])
def test_optimum_matches_cvxpy(k, radius):
    rng = np.random.default_rng(k)
    X = rng.standard_normal((80, 8))
    y = X @ rng.standard_normal(8) + rng.standard_normal(80)
    coef, intercept = cp.Variable(8), cp.Variable()
    extended = cp.abs(cp.hstack([coef, 1]))
    penalty = cp.maximum(cp.max(extended), cp.sum(extended) / k)
    risk = cp.norm1(y - X @ coef - intercept) / 80
    expected = cp.Problem(cp.Minimize(risk + radius * penalty)).solve(cp.CLARABEL)

    ball = wdro.Wasserstein(TopK(k))
    solution = wdro.Problem("absolute", (X, y), ambiguity=ball, radius=radius).solve("native")
    assert solution.objective == pytest.approx(expected, rel=1e-6)


def test_bad_k():
    with pytest.raises(ValueError, match="k must be"):
        TopK(0)

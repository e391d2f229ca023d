import numpy as np
import pytest
from scipy.optimize import minimize

import wdro_fw as wdro
from wdro_fw.testing import check_loss


def test_maths():
    check_loss("logcosh")


@pytest.mark.parametrize("solver", ["native", "cvxpy"])
@pytest.mark.parametrize("scale", [1, 30])
def test_optimum_matches_a_general_minimiser(solver, scale):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100, 3))
    y = scale * (X @ [1, -2, 0] + rng.standard_normal(100))

    def objective(theta):
        residual = y - X @ theta[:3] - theta[3]
        return np.log(np.cosh(residual)).mean() + 0.1 * np.sqrt(1 + theta[:3] @ theta[:3])

    solution = wdro.Problem("logcosh", (X, y), radius=0.1).solve(solver)
    assert solution.objective == pytest.approx(minimize(objective, np.zeros(4)).fun, rel=1e-6)
    assert solution.gap <= 1e-6

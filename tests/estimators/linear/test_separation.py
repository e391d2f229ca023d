"""Inference where the fit with no penalty has no finite coefficients."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.optimize import minimize
from scipy.special import expit

import wdro_fw as wdro
from compare import assert_allclose


def jeffreys(theta, z, y):
    """Firth's objective for two classes."""
    scores = z @ theta
    fisher = z.T * (expit(scores) * expit(-scores)) @ z
    return np.logaddexp(0, np.where(y, -scores, scores)).sum() - np.linalg.slogdet(fisher)[1] / 2


@pytest.mark.parametrize("seed", range(4))
def test_firths_fit_converges_on_many_separated_rows(seed):
    X = np.random.default_rng(seed).normal(size=(1500, 3))
    y = X @ [1, -0.5, 0.2] > 0.3
    result = wdro.DROClassifier(radius=0.01).fit(X, y).inference(X, y)
    found = result.to_frame()["estimate"].to_numpy()
    assert result.method == "Firth"
    polished = minimize(jeffreys, found, (sm.add_constant(X), y), "Nelder-Mead")
    assert_allclose(found, polished.x, rtol=1e-3)

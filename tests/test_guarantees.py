import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import softmax

import wdro_fw as wdro
from compare import assert_allclose
from wdro_fw.guarantees import grouping_bound, prescription_bound, risk_bound


def test_the_risk_bound_has_the_published_value_and_holds():
    assert risk_bound(0.5, 400, 2, 3, 0.05) == pytest.approx(0.5 + 0.6 + 0.3 * 5.432406, rel=1e-6)
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (20_000, 20))
    y = rng.choice([-1.0, 1.0], 20_000)
    model = wdro.DRORegressor(radius=0, fit_intercept=False).fit(X[:100], y[:100])
    errors = np.abs(y - model.predict(X))
    assert np.linalg.norm([*model.coef_, 1]) < 2
    assert (
        errors[:100].mean() < errors[100:].mean() < risk_bound(errors[:100].mean(), 100, 21**0.5, 2)
    )


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.floats(0.01, 0.3))
def test_correlated_columns_get_similar_coefficients(seed, radius):
    rng = np.random.default_rng(seed)
    groups = np.array([0, 0, 0, 1, 1, 2])
    X = rng.standard_normal((80, 1)) + rng.uniform(0.005, 0.5) * rng.standard_normal((80, 6))
    X *= rng.uniform(0.1, 10, 6)
    model = wdro.GWGLRegressor(groups, radius).fit(X, X @ rng.random(6) + rng.standard_normal(80))
    coef = model.coef_ * model.feature_scale_
    lengths = np.sqrt(np.bincount(groups, coef**2))[groups]
    kept = lengths > 0
    share = np.sqrt(np.bincount(groups))[groups][kept] * coef[kept] / lengths[kept]
    bound = grouping_bound(np.corrcoef(X.T)[np.ix_(kept, kept)], radius)
    assert (np.abs(share[:, None] - share) <= bound + 1e-5).all()


def test_the_grouping_bound_for_unit_variance():
    assert grouping_bound(0.98, 0.1) == pytest.approx(2)
    with pytest.raises(ValueError, match="between -1 and 1"):
        grouping_bound(2, 0.1)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(arrays(float, (2, 3, 4), elements=st.floats(0, 50)), st.floats(1e-3, 1e3))
def test_the_softmax_policy_costs_no_more_than_its_bound(costs, xi):
    predicted, actual = costs
    expected = (softmax(-xi * predicted, axis=1) * actual).sum(axis=1, keepdims=True)
    assert (expected <= prescription_bound(predicted, actual, xi) + 1e-9).all()


def test_the_prescription_bound_by_hand():
    bound = prescription_bound([[1, 1]], [[2, 4]], 0.5)
    assert_allclose(bound, np.array([[2, 4]]) + 0.5 * (1 + 10) + 2 * np.log(2))

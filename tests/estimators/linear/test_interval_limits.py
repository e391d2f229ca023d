"""Prediction intervals keep to what y can be, and to what the rows can show."""

import numpy as np
import pytest

import wdro_fw as wdro
from compare import assert_allclose, assert_array_equal

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3000, 2))
COSTS = RNG.gamma(2, np.exp(X[:, 0]))


@pytest.mark.parametrize("shift", [0, 0.05])
def test_no_interval_of_a_cost_reaches_below_zero(shift, tmp_path):
    model, signed = (
        wdro.DROQuantileRegressor(0.5, radius=0.01).fit(X[:500], y[:500])
        for y in (COSTS, COSTS - 1)
    )
    free = signed.predict_interval(2 * X, shift=shift) + 1
    assert (free[:, 0] < 0).mean() > 0.1
    assert_allclose(found := model.predict_interval(2 * X, shift=shift), free.clip(0), atol=1e-2)
    assert found.min() == 0
    wdro.save(model, tmp_path / "model.wdro")
    assert_array_equal(
        wdro.load(tmp_path / "model.wdro").predict_interval(2 * X, shift=shift), found
    )
    assert_array_equal(model.predict_interval(X, 1e-15), model.predict_interval(X, 0.05))


def test_whole_weights_add_no_rows_to_calibrate_on():
    weight, model = np.random.default_rng(1).integers(50, 500, 150), wdro.DROQuantileRegressor(0.5)
    with pytest.raises(ValueError, match=r"too few rows .* The most is 0\.95"):
        model.fit(X[:20], COSTS[:20], weight[:20]).predict_interval(X, 0.99)
    low, high = model.fit(X[:150], COSTS[:150], weight).predict_interval(X, 0.99).T
    assert np.mean((low <= COSTS) & (high >= COSTS)) > 0.97

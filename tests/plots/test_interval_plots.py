"""The intervals that the forest plot and the shapes draw."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure

import wdro_fw as wdro
from compare import assert_allclose
from wdro_fw import plots

RNG = np.random.default_rng(0)
X = pd.DataFrame({"age": RNG.normal(size=900), "$ward$": RNG.choice(list("abc"), 900)})
COUNTS = RNG.poisson(np.exp(X["age"] / 2))


@pytest.mark.parametrize(("loss", "effect"), [("gamma", -1), ("gamma", 3), ("squared", 3)])
def test_the_forest_cuts_off_no_interval(loss, effect):
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.normal(size=(4000, 20)), rng.random(4000) < 0.05])
    y = rng.gamma(2, np.exp(effect * rows[:, -1]))
    model = wdro.DRORegressor(loss, radius=0.01).fit(rows, y)
    display = plots.ForestDisplay.from_estimator(model, rows, y, ax=Figure().subplots())
    ends = np.exp(display.result.interval) if loss == "gamma" else display.result.interval
    left, right = display.ax_.get_xlim()
    assert left < ends.min() < ends.max() < right


def test_a_huge_odds_ratio_is_drawn_as_its_logarithm():
    rows, y = X[["age"]], X["age"] > 0
    model = wdro.DROClassifier(radius=0.01).fit(rows, y)
    display = plots.ForestDisplay.from_estimator(model, rows, y, ax=Figure().subplots())
    assert display.ax_.get_xlabel().startswith("Log odds ratio")
    assert display.ax_.get_xlim()[1] > display.result.interval.max() > 30


def test_the_bands_are_the_intervals_of_statsmodels():
    model = wdro.DRORegressor("poisson", radius=0.1).fit(X, COUNTS)
    display = plots.ShapeDisplay.from_estimator(
        model, X, COUNTS, ax=Figure().subplots(2), confidence=0.9
    )
    z = np.column_stack([np.ones(900), X["age"], X["$ward$"] == "b", X["$ward$"] == "c"])
    known, (age, ward) = (
        sm.GLM(COUNTS, z, sm.families.Poisson()).fit(cov_type="HC0"),
        display.shapes,
    )
    by_age = np.outer(age.values - X["age"].mean(), [0, 1, 0, 0])
    by_ward = np.pad(np.eye(3)[:, 1:] - z[:, 2:].mean(axis=0), [(0, 0), (2, 0)])
    for shape, weights in (age, by_age), (ward, by_ward):
        expected = known.t_test(weights)
        assert_allclose(shape.effects[""], expected.effect, atol=1e-4)
        assert_allclose(np.diff(shape.bands[""]), np.diff(expected.conf_int(0.1)), rtol=0.03)
    assert_allclose(
        np.array(display.axes_[1].collections[0].get_segments())[:, :, 1], ward.bands[""]
    )
    assert (
        display.axes_[0].collections[0].get_paths()[0].vertices[:, 1].max() == age.bands[""].max()
    )


def test_a_level_with_no_events_leaves_a_gap():
    y = COUNTS * (X["$ward$"] != "c")
    model = wdro.DRORegressor("poisson", radius=0.1).fit(X, y)
    ward = plots.ShapeDisplay.from_estimator(model, X, y, ax=Figure().subplots(2)).shapes[1]
    assert np.isnan(ward.bands[""][:, 0]).tolist() == [False, False, True]
    forest = plots.ForestDisplay.from_estimator(model, X, y, ax=Figure().subplots())
    assert forest.ax_.get_yticklabels()[-1].get_text() == "$ward$=c (no estimate)"


@pytest.mark.parametrize(
    ("model", "y", "scale"),
    [
        (wdro.DRORegressor(radius=0.01), COUNTS, "units of y"),
        (wdro.DRORegressor("poisson", radius=0.01), COUNTS, "log of the mean"),
        (wdro.DROClassifier(radius=0.01), COUNTS > 0, "log odds"),
        (wdro.DROClassifier(radius=0.01), COUNTS.clip(0, 2), "class score"),
    ],
)
def test_the_axis_of_a_shape_names_its_scale(model, y, scale):
    display = plots.ShapeDisplay.from_estimator(model.fit(X, y), X, terms="age", ax=Figure().gca())
    assert display.ax_.get_ylabel() == f"Effect of age\n({scale})"

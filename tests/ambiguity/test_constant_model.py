"""A fit that ignores every feature says why, and advises only what would help."""

import warnings

import numpy as np
import pytest

import wdro_fw as wdro
from compare import assert_array_equal

RNG = np.random.default_rng(0)
X = RNG.standard_normal((1000, 4))
COUNTS = RNG.poisson(0.2 * np.exp(0.4 * X[:, 0]))
REGRESSORS = pytest.mark.parametrize("kind", [wdro.DRORegressor, wdro.GWGLRegressor])


def warning_of(model, y, X=X):
    with pytest.warns(wdro.ConstantModelWarning) as caught:
        model.fit(X, y)
    (warning,) = caught
    return str(warning.message)


@REGRESSORS
@pytest.mark.parametrize("radius", ["auto", "cv", 0, 1e6])
@pytest.mark.parametrize(
    ("loss", "y", "finding"),
    [
        ("absolute", COUNTS, "is 0, and the median of y is constant"),
        ("absolute", 7 - 0.5 * COUNTS, "is 7, and the median of y is constant"),
        ("epsilon_insensitive", COUNTS, "is 0, and the median of y is constant"),
        (wdro.Pinball(0.3), COUNTS, "the 0.3 quantile of y is constant"),
    ],
    ids=["zeros", "sevens", "tube", "quantile"],
)
def test_a_tied_response_is_sent_to_the_squared_loss(kind, radius, loss, y, finding):
    message = warning_of(kind(loss=loss, radius=radius), y)
    assert finding in message
    assert 'loss="squared" fits the mean' in message
    assert "smaller radius" not in message


@pytest.mark.parametrize("radius", ["auto", "cv", 0])
def test_a_tied_response_gives_exact_zeros(radius):
    grouped, plain = wdro.GWGLRegressor(radius=radius), wdro.DRORegressor(radius=radius)
    for model in (grouped, plain):
        warning_of(model, COUNTS)
        assert_array_equal(model.coef_, 0)
    assert list(grouped.groups_kept_) == []


@REGRESSORS
@pytest.mark.parametrize("loss", ["squared", wdro.Pinball(0.8)], ids=str)
def test_the_mean_and_a_quantile_at_the_edge_of_the_tie_use_the_features(kind, loss):
    with warnings.catch_warnings(action="error"):
        assert kind(loss=loss).fit(X, COUNTS).coef_[0] > 0.03


@REGRESSORS
def test_a_smaller_radius_is_advised_only_where_it_helps(kind):
    noise = np.random.default_rng(1).standard_normal(1000)
    for y in (X[:, 0] + noise, np.maximum(X[:, 0] + noise, 0)):
        assert "Use a smaller radius" in warning_of(kind(radius=1e12), y)
    # Each row has a mirror image with the same y, so no linear model beats the constant.
    mirrored = np.tile(noise, 2), np.vstack([X, -X])
    assert "no more than chance" in warning_of(kind(radius=1e12), *mirrored)


def test_the_hinge_loss_on_rare_events_is_sent_to_balanced_weights():
    message = warning_of(wdro.DROClassifier("hinge"), COUNTS > 1)
    assert 'class_weight="balanced"' in message
    assert "smaller radius" not in message


def test_neighbours_in_a_metric_that_a_tie_empties_say_so():
    assert 'loss="squared" fits the mean' in warning_of(wdro.DROKNNRegressor(), COUNTS)
    with warnings.catch_warnings(action="error"):
        model = wdro.DROKNNRegressor(loss="squared").fit(X, COUNTS)
    low, high = model.predict([[-1.5, 0, 0, 0], [1.5, 0, 0, 0]])
    assert high > 1.5 * low
    with pytest.warns(wdro.ConstantModelWarning, match="the median of y is constant"):
        wdro.Prescriber("minimize", wdro.DROKNNRegressor()).fit(X, COUNTS, np.arange(1000) % 2)
    with warnings.catch_warnings(action="error"):
        wdro.Prescriber("minimize").fit(X, COUNTS, np.arange(1000) % 2)


def test_one_row_of_a_few_is_no_tie():
    mirrored = np.array([[-1.0], [1], [0], [1], [-1]])
    message = warning_of(wdro.GWGLRegressor(), np.arange(5.0), mirrored)
    assert "no more than chance" in message

"""Commonplace errors in records, which the detector must find however many share them."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import wdro_fw as wdro
from compare import assert_allclose, assert_array_equal

pytestmark = pytest.mark.filterwarnings("ignore::wdro_fw.ConstantModelWarning")


def flags(X, y):
    return wdro.OutlierDetector().fit(X, y).flag(X, y)


def assert_found(flagged, is_wrong):
    assert flagged[is_wrong].all()
    assert flagged[~is_wrong].mean() < 0.02


def first(share, n_rows):
    return np.arange(n_rows) < share * n_rows


@pytest.mark.parametrize(("n_rows", "form"), [(300, np.asarray), (3000, sparse.csr_array)])
@pytest.mark.parametrize("unit", [2.2, 1000, 1 / 2.54])
@pytest.mark.parametrize("share", [0.01, 0.05, 0.1])
def test_weights_in_another_unit_are_flagged(share, unit, n_rows, form):
    rng, is_wrong = np.random.default_rng(1), first(share, n_rows)
    weight = rng.normal(75, 10, n_rows)
    X = np.column_stack([np.where(is_wrong, unit, 1) * weight, rng.lognormal(size=n_rows)])
    assert_found(flags(form(X), 10 * weight + rng.normal(0, 40, n_rows)), is_wrong)


@pytest.mark.parametrize("effect", [np.asarray, np.log, lambda x: 4 * x / (1 + x)])
def test_the_long_tail_of_a_feature_is_no_error(effect):
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=3000)
    flagged = flags(x[:, None], effect(x) + rng.normal(0, 0.3, 3000))
    assert flagged[x > np.quantile(x, 0.95)].mean() < 0.05


@pytest.mark.parametrize("seed", range(3))
def test_the_zeros_of_a_small_count_are_no_error(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1500, 2))
    for counts in rng.poisson(3, 1500), rng.binomial(10, 0.3, 1500):
        assert flags(X, counts).mean() < 0.015


def test_odd_features_that_a_level_explains_are_no_error():
    rng, is_child = np.random.default_rng(0), first(0.08, 1000)
    weight = np.where(is_child, rng.normal(15, 3, 1000), rng.normal(75, 10, 1000))
    X = pd.DataFrame({"weight": weight, "ward": np.where(is_child, "children", "adults")})
    assert flags(X, 10 * weight + 400 * is_child + rng.normal(0, 20, 1000))[is_child].mean() < 0.05


def test_many_skewed_features_leave_rows_to_fit():
    rng = np.random.default_rng(0)
    X, is_wrong = rng.lognormal(size=(600, 60)), first(0.02, 600)
    assert_found(flags(X, X[:, 0] + rng.normal(size=600) + 15 * is_wrong), is_wrong)


def test_values_just_above_a_limit_of_detection_are_no_error():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 1))
    assert flags(X, np.maximum(rng.lognormal(X[:, 0]), 0.8)).mean() < 0.02


def test_a_small_level_keeps_its_own_centre():
    rng, level = np.random.default_rng(0), np.minimum(np.arange(1000) // 8, 3)
    X = pd.DataFrame({"level": pd.Categorical(level)})
    detector = wdro.OutlierDetector().fit(X, 30 * (level == 0) + rng.normal(size=1000))
    assert_allclose(detector.predict(X[:1]), 30, atol=1)


@pytest.mark.parametrize("doses", [[100], [0.5], [50, 100]])
@pytest.mark.parametrize("n_wrong", [2, 3, 13, 40])
def test_a_repeated_wrong_dose_is_flagged_among_fixed_ones(n_wrong, doses):
    rng = np.random.default_rng(0)
    X, is_wrong = rng.uniform(20, 90, (400, 1)), np.arange(400) < n_wrong
    y = np.where(is_wrong, 10 * max(doses), rng.choice(doses, 400))
    assert_array_equal(flags(X, y), is_wrong)


def test_another_protocols_dose_is_flagged():
    X = pd.DataFrame({"protocol": ["a", "b"] * 200})
    y = np.tile([100.0, 1000.0], 200)
    y[10] = 1000
    assert np.flatnonzero(flags(X, y)).tolist() == [10]


@pytest.mark.parametrize("code", [0, -1, 999])
@pytest.mark.parametrize("share", [0.005, 0.07, 0.09, 0.14])
def test_a_code_in_place_of_a_body_weight_is_flagged(share, code):
    rng, is_wrong = np.random.default_rng(0), first(share, 1000)
    y = np.where(is_wrong, code, rng.normal(75, 10, 1000))
    assert_found(flags(rng.uniform(20, 90, (1000, 1)), y), is_wrong)


@pytest.mark.parametrize("share", [0.03, 0.09, 0.3])
def test_zero_costs_beside_small_ones_are_usual(share):
    rng = np.random.default_rng(0)
    age, is_zero = rng.uniform(20, 90, 1000), first(share, 1000)
    flagged = flags(age[:, None], rng.lognormal(5 + age / 50, 1) * ~is_zero)
    assert not flagged[is_zero].any()
    assert flagged.mean() < 0.02


@pytest.mark.parametrize("is_in_fit", [False, True])
@pytest.mark.parametrize("cell", [0, -1, 999])
def test_an_impossible_feature_does_not_excuse_an_impossible_response(cell, is_in_fit):
    rng = np.random.default_rng(0)
    pressure = rng.uniform(40, 220, 2000)
    # The spread grows fifteenfold towards the side of the impossible cell.
    spread = 5 * np.exp(np.sign(cell - 100) * (pressure - 130) / 66)
    X, y = pressure[:, None], 100 + spread * rng.normal(size=2000)
    record, response = np.array([[cell]]), np.array([135.0])
    training = (np.vstack([X, record]), np.append(y, response)) if is_in_fit else (X, y)
    detector = wdro.OutlierDetector().fit(*training)
    assert detector.flag(record, response).all()
    assert not detector.flag(record, [100.0]).any()


@pytest.mark.parametrize("law", ["lognormal", "gamma"])
def test_a_tenth_of_a_skewed_measurement_is_flagged(law):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 1, (2000, 1))
    noise = rng.lognormal(0, 0.5, 2000) if law == "lognormal" else rng.gamma(6, 1, 2000)
    y = (1 + X[:, 0]) * noise
    detector = wdro.OutlierDetector().fit(X, y)
    assert detector.flag(X, y).mean() < 0.02
    assert detector.flag(X, detector.predict(X) / 10).all()


@pytest.mark.parametrize("method", ["simple", "additive"])
@pytest.mark.parametrize("law", ["poisson", "exponential"])
def test_no_range_of_a_response_that_is_never_negative_reaches_below_zero(law, method):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 1)), getattr(rng, law)(2, 300)
    detector = wdro.OutlierDetector(method=method).fit(X, y)
    assert detector.rank(X, y, 300).lower.min() >= 0
    assert detector.flag(X, np.full(300, -0.01)).all()

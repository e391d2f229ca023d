"""Inference where the fit with no penalty has no finite coefficients."""

import numpy as np
import pandas as pd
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


@pytest.mark.parametrize("difference", [1e-4, 1e-5])
def test_firths_fit_converges_on_nearly_collinear_columns(difference):
    """Its scores do not depend on the basis, so those of distinct columns are the truth."""
    for seed in range(10):
        rng = np.random.default_rng(seed)
        distinct = rng.normal(size=(80, 3))
        y = distinct[:, 0] + rng.logistic(size=80) > 2.5
        X = distinct @ [[1, 0, 1], [0, 1, 1], [0, 0, difference]]
        result = wdro.DROClassifier(radius=0.01).fit(X, y).inference(X, y)
        assert result.method == "Firth"
        z, found = sm.add_constant(distinct), result.to_frame()["estimate"].to_numpy()
        known = minimize(jeffreys, np.zeros(4), (z, y)).x
        assert_allclose(sm.add_constant(X) @ found, z @ known, atol=5e-3)


def with_a_rare_flag(n, flagged, seed):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=n), np.arange(n) < flagged])
    return X, (rng.random(n) < expit(X[:, 0])) & (X[:, 1] == 0)


@pytest.mark.parametrize(("n", "flagged"), [(100, 1), (200, 1), (60, 10), (3000, 4)])
def test_a_flag_with_no_events_always_gets_firths_estimate(n, flagged):
    for seed in range(12):
        X, y = with_a_rare_flag(n, flagged, seed)
        result = wdro.DROClassifier(radius=0.01).fit(X, y).inference(X, y)
        assert result.method == "Firth"
    known = minimize(jeffreys, np.zeros(3), (sm.add_constant(X), y)).x
    assert_allclose(result.estimate, known[1:], atol=1e-3)


@pytest.mark.parametrize("far", [1, 1e4])
def test_one_event_in_a_flag_or_a_far_row_is_no_separation(far):
    X, y = with_a_rare_flag(500, 30, 0)
    X[-1, 0], y[[0, -1]] = far, True
    result = wdro.DROClassifier(radius=0.01).fit(X, y).inference(X, y)
    rows = slice(None if far == 1 else -1)  # the far row is fitted exactly, and has no say
    known = sm.Logit(y[rows], sm.add_constant(X[rows])).fit(disp=False)
    assert result.method == "sandwich"
    assert_allclose(result.estimate, known.params[1:], atol=1e-5)


RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "x": RNG.normal(size=600),
        "ward": RNG.choice(list("abc"), 600, p=[0.5, 0.3, 0.2]),
        "arm": RNG.choice(["drug", "none"], 600),
    }
)
COUNTS = RNG.poisson(np.exp(0.5 + 0.5 * TABLE["x"]))


def poisson_of(formula, rows, **options):
    data = TABLE.assign(y=COUNTS)[rows]
    return sm.GLM.from_formula(formula, data, family=sm.families.Poisson()).fit(**options)


@pytest.mark.parametrize("groups", [None, np.arange(600) // 3], ids=["rows", "clusters"])
@pytest.mark.parametrize(("empty", "reference", "other"), ["cab", "abc"])
def test_a_level_with_no_events_leaves_the_other_rows_right(empty, reference, other, groups):
    rest = (TABLE["ward"] != empty).to_numpy()
    model = wdro.DRORegressor("poisson", radius=0.01).fit(TABLE, y := COUNTS * rest)
    result = model.inference(TABLE, y, groups=groups)
    options = {"cov_type": "HC1"}
    if groups is not None:
        options = {"cov_type": "cluster", "cov_kwds": {"groups": groups[rest]}}
    known, frame = poisson_of("y ~ ward + arm + x", rest, **options), result.to_frame()
    found = frame.loc[["(intercept)", f"ward={other}", "arm=none", "x"]]
    assert_allclose(found["estimate"], known.params, atol=1e-4)
    assert_allclose(found["standard_error"], known.bse, rtol=0.02)
    assert frame.loc[f"ward={reference}", "note"] == "reference"
    assert np.isnan(frame.loc[f"ward={empty}", "estimate"])
    assert "no events" in frame.loc[f"ward={empty}", "note"]
    assert result.tests["ward"].p_value == pytest.approx(found["p_value"].iloc[1])


@pytest.mark.parametrize(
    ("ward", "arm", "unknown"),
    [
        ("c", "none", ["ward=c:arm=none"]),
        ("c", "drug", ["ward=c", "ward=c:arm=none"]),
        (
            "a",
            "none",
            ["arm=none", "ward=b:arm=none", "ward=c:arm=none"],
        ),
    ],
)
def test_a_cell_with_no_events_loses_only_what_depends_on_it(ward, arm, unknown):
    rest = (TABLE["ward"] != ward) | (TABLE["arm"] != arm)
    model = wdro.DRORegressor("poisson", radius=0.01, interactions=[("ward", "arm")])
    result = model.fit(TABLE, COUNTS * rest).inference(TABLE, COUNTS * rest)
    frame, known = result.to_frame(), poisson_of("y ~ x + C(ward + arm)", rest, cov_type="HC1")
    assert frame.index[frame["estimate"].isna()].tolist() == unknown
    assert frame.loc["x", "estimate"] == pytest.approx(known.params["x"], abs=1e-4)
    assert frame.loc["x", "standard_error"] == pytest.approx(known.bse["x"], rel=0.02)

    treated, control = ({"x": 0, "ward": "b", "arm": own} for own in ("drug", "none"))
    ratio = np.divide(*known.predict(pd.DataFrame([treated, control])))
    assert result.contrast(treated, control).value == pytest.approx(np.log(ratio), abs=1e-4)
    with pytest.raises(ValueError, match="do not determine this contrast"):
        result.contrast(treated, {"x": 0, "ward": ward, "arm": arm})


def test_two_arms_of_which_one_has_no_events():
    X, is_drug = TABLE[["arm"]], TABLE["arm"] == "drug"
    model = wdro.DRORegressor("poisson", radius=0.01).fit(X, COUNTS * is_drug)
    result = model.inference(X, COUNTS * is_drug)
    expected = pytest.approx([COUNTS[is_drug].mean(), np.nan], rel=1e-4, nan_ok=True)
    assert result.to_frame()["mean_ratio"].tolist() == expected
    assert np.isnan(result.tests["arm"].p_value)


def test_zeros_on_both_sides_of_the_events_keep_a_finite_estimate():
    X = np.column_stack([TABLE["x"], np.append([-1, 2, 3], np.zeros(597))])
    y = COUNTS * (X[:, 1] == 0)
    result = wdro.DRORegressor("poisson", radius=0.01).fit(X, y).inference(X, y)
    known = sm.GLM(y, sm.add_constant(X), sm.families.Poisson()).fit()
    assert_allclose(result.estimate, known.params[1:], atol=1e-3)

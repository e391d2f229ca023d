import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.model_selection import TimeSeriesSplit

import wdro_fw as wdro
from compare import assert_allclose, assert_array_equal


def draw(n, seed):
    """Skewed noise, whose size grows with the first column."""
    rng = np.random.default_rng(seed)
    X = rng.random((n, 3))
    return X, X @ [1, 2, 0] + (0.2 + X[:, 0]) * rng.gamma(3, size=n)


X, Y = draw(3000, 0)
NEW_X, NEW_Y = draw(40_000, 1)
MODEL = wdro.DROQuantileRegressor().fit(X, Y)


def is_covered(interval, y):
    return (interval[:, 0] <= y) & (y <= interval[:, 1])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"radius": "cv", "cv": 2},
        {"ambiguity": "chi2", "radius": 0.01},
        {"monotonic": {2: -1}, "interactions": [(0, 1)], "fit_intercept": False},
    ],
    ids=str,
)
def test_each_quantile_is_the_fit_of_its_own_regressor(options):
    model = wdro.DROQuantileRegressor((0.8, 0.3), **options).fit(X[:500], Y[:500])
    found = [*model.predict_quantiles(X[:500]).T, model.predict(X[:500])]
    # The automatic radius is the median's own, and the others follow from it.
    others = [] if "radius" in options else model.estimators_
    radii = {fit.loss_.quantile: {"radius": fit.radius_} for fit in others}
    own = [
        wdro.DRORegressor(wdro.Pinball(q), **options, **radii.get(q, {}))
        .fit(X[:500], Y[:500])
        .predict(X[:500])
        for q in (0.3, 0.5, 0.8)
    ]
    assert_allclose(found, np.sort(own, axis=0)[[2, 0, 1]], atol=1e-6)
    assert is_covered(model.predict_interval(NEW_X), NEW_Y).mean() > 0.86


def test_quantiles_never_cross_though_the_fits_do():
    model = wdro.DROQuantileRegressor(np.linspace(0.05, 0.95, 19)).fit(X[:100], Y[:100])
    far = 5 * NEW_X[:500] - 2
    assert (np.diff([each.predict(far) for each in model.estimators_], axis=0) < 0).any()
    quantiles = model.predict_quantiles(far)
    assert (np.diff(quantiles) >= 0).all()
    assert_array_equal(model.predict(far), quantiles[:, 9])


@pytest.mark.parametrize("confidence", [0.3, 0.5, 0.8, 0.9, 0.99])
def test_intervals_cover_narrow_and_wide_rows_alike(confidence):
    interval = MODEL.predict_interval(NEW_X, confidence)
    covered, is_wide = is_covered(interval, NEW_Y), NEW_X[:, 0] > 0.5
    assert covered.mean() == pytest.approx(confidence, abs=0.05 * np.sqrt(1 - confidence))
    assert abs(covered[is_wide].mean() - covered[~is_wide].mean()) < 0.06
    assert np.diff(interval[is_wide]).mean() > 1.6 * np.diff(interval[~is_wide]).mean()


def test_coverage_holds_where_the_fit_follows_the_noise():
    shares = []
    for seed in range(15):
        rows = np.random.default_rng(seed).standard_normal((1100, 31))
        model = wdro.DROQuantileRegressor(0.5, radius=0).fit(rows[:100, 1:], rows[:100, 0])
        shares.append(is_covered(model.predict_interval(rows[100:, 1:]), rows[100:, 0]).mean())
    assert 0.88 < np.mean(shares) < 0.96


def test_with_smooth_the_width_bends_where_the_median_does_not():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (3000, 1))
    y = (0.1 + np.abs(x[:, 0])) * rng.standard_normal(3000)
    model = wdro.DROQuantileRegressor(smooth=True).fit(x, y)
    left, middle, right = np.diff(model.predict_interval([[-1], [0], [1]]))[:, 0]
    assert min(left, right) > 3 * middle


def moved_by_the_adversary(model, shift, given_shift):
    """Pushes the cheapest covered rows just over the nearer end, until the budget is spent."""

    def slack(points):
        interval = model.predict_interval(points[:, :-1], 0.9, given_shift)
        return np.column_stack([points[:, -1] - interval[:, 0], interval[:, 1] - points[:, -1]])

    points, units = np.column_stack([NEW_X, NEW_Y - 5]), np.append(X.std(axis=0), Y.std())
    here = slack(points)
    gradients = np.stack([slack(points + 1e-4 * step) - here for step in np.diag(units)], -1) / 1e-4
    distances = here / np.linalg.norm(gradients, axis=-1)
    rows, side = np.arange(len(points)), distances.argmin(axis=1)
    cost, uphill = 1.000001 * distances[rows, side].clip(0), gradients[rows, side]
    order = np.argsort(cost)
    chosen = order[np.cumsum(cost[order]) <= shift * len(points)]
    moves = -cost[:, None] * uphill / np.linalg.norm(uphill, axis=1, keepdims=True) * units
    points[chosen] += moves[chosen]
    return (slack(points) >= 0).all(axis=1).mean()


@pytest.mark.parametrize("shift", [0.003, 0.03, 0.2])
def test_an_interval_with_a_shift_withstands_the_exact_adversary(shift):
    model = wdro.DROQuantileRegressor(0.5).fit(X, Y - 5)  # of both signs, so y may move freely
    assert moved_by_the_adversary(model, shift, 0) < 0.87
    assert 0.89 < moved_by_the_adversary(model, shift, shift) < 0.97


def test_groups_calibrate_for_a_new_site():
    shares = np.zeros(2)
    for seed in range(12):
        rng = np.random.default_rng(seed)
        site = np.repeat(np.arange(200), 30)
        x = rng.standard_normal((200, 8))[site]
        y = rng.standard_normal(200)[site] + 0.3 * rng.standard_normal(6000)
        for k, groups in enumerate([None, site[:600]]):
            model = wdro.DROQuantileRegressor(0.5).fit(x[:600], y[:600], groups=groups)
            shares[k] += is_covered(model.predict_interval(x[600:]), y[600:]).mean() / 12
    assert shares[0] < 0.75 < 0.88 < shares[1] < 0.98


def test_a_response_that_is_mostly_zero():
    y, new_y = Y * (Y > 6), NEW_Y * (NEW_Y > 6)
    interval = wdro.DROQuantileRegressor().fit(X, y).predict_interval(NEW_X, 0.98)
    assert 0.97 < is_covered(interval, new_y).mean() < 0.99


def test_the_model_holds_no_rows():
    large = wdro.DROQuantileRegressor().fit(np.tile(NEW_X, (2, 1)), np.tile(NEW_Y, 2))
    assert len(pickle.dumps(large)) < 1.1 * len(pickle.dumps(MODEL)) < 30_000
    assert is_covered(large.predict_interval(X), Y).mean() == pytest.approx(0.9, abs=0.015)


def test_sparse_rows_dask_and_weights():
    expected = MODEL.predict_interval(X)
    assert_allclose(
        wdro.DROQuantileRegressor().fit(sparse.csr_array(X), Y).predict_interval(X), expected, 1e-3
    )
    rows, y = da.from_array(NEW_X, (10_000, 3)), da.from_array(NEW_Y, 10_000)
    lazy = wdro.DROQuantileRegressor((0.1, 0.9)).fit(rows, y)
    assert lazy.n_rows_ == 40_000
    for interval, share in [
        (lazy.predict_quantiles(rows), 0.8),
        (lazy.predict_interval(rows), 0.9),
    ]:
        assert is_covered(interval.compute(), NEW_Y).mean() == pytest.approx(share, abs=0.025)
    spoilt, weight = np.append(Y, np.full(500, 1e6)), np.arange(3500) < 3000
    model = wdro.DROQuantileRegressor().fit(np.vstack([X, X[:500]]), spoilt, weight)
    assert_allclose(np.diff(model.predict_interval(X)), np.diff(expected), rtol=0.05)


def test_a_table_a_splitter_and_the_summary():
    table = pd.DataFrame({"dose": X[:, 0], "ward": np.where(X[:, 1] > 0.5, "a", None)})
    model = wdro.DROQuantileRegressor((0.1, 0.9), cv=TimeSeriesSplit()).fit(table, Y)
    assert is_covered(model.predict_interval(table), Y).mean() == pytest.approx(0.9, abs=0.02)
    frame = model.summary().to_frame()
    assert frame.loc["dose", 0.9] == model.estimators_[1].coef_[0]
    assert model.estimators_[1].inference(table, Y).interval[0, 0] > model.coef_[0]


def test_a_huge_radius_warns_once():
    with pytest.warns(wdro.ConstantModelWarning) as caught:
        wdro.DROQuantileRegressor(radius=1e12).fit(X, Y)
    assert len(caught) == 1


@pytest.mark.parametrize("quantiles", [(0, 0.5), (50,), (), (0.5, 0.5), "median", (np.nan,)])
def test_bad_quantiles_are_named(quantiles):
    with pytest.raises(ValueError, match="quantiles"):
        wdro.DROQuantileRegressor(quantiles).fit(X, Y)


def test_what_cannot_be_calibrated_is_refused():
    with pytest.raises(ValueError, match=r"too few rows .* 0\.99, .* The most is 0\.95"):
        wdro.DROQuantileRegressor().fit(X[:20], Y[:20]).predict_interval(X, 0.99)
    for name, value in [("confidence", 90), ("confidence", 0.9999), ("shift", -1)]:
        with pytest.raises(ValueError, match=name):
            MODEL.predict_interval(X, **{name: value})
    with pytest.raises(ValueError, match="only one label"):
        wdro.DROQuantileRegressor().fit(X, Y, groups=np.zeros(3000))


@pytest.mark.parametrize("levels", [2, 3, 5])
def test_responses_that_tie_with_an_end_are_covered(levels):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        x = rng.standard_normal((2300, 5))
        y = np.round(x[:, 0] / 3 + 2 * rng.standard_normal(2300)).clip(0, levels - 1)
        model = wdro.DROQuantileRegressor(0.5).fit(x[:300], y[:300])
        assert is_covered(model.predict_interval(x[300:]), y[300:]).mean() > 0.86

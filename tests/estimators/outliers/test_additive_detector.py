"""The detector on records that one line and one scale do not suit."""

import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import stored_models
import wdro_fw as wdro
from compare import assert_allclose, assert_array_equal
from example_tables import real
from outlier_tables import SCAN_KINDS, scans

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (1500, 2))
NOISE, TREND = RNG.standard_normal(1500), X[:, 0]
RESPONSES = {
    "counts": RNG.poisson(np.exp(1 + 1.5 * TREND)),
    "rare counts": RNG.poisson(0.2 * np.exp(TREND)),
    "binary": 2 * TREND + NOISE > 0,
    "rare binary": TREND + NOISE > 2,
    "ratings": np.clip(np.round(4 + TREND + NOISE), 1, 5),
    "mostly zero": np.exp(TREND + 0.5 * NOISE) * (RNG.random(1500) < 0.2),
    "negative": -np.exp(2 * TREND + 0.4 * NOISE),
    "both signs": 5 * TREND + np.exp(X[:, 1]) * NOISE,
    "heavy tails": TREND + RNG.standard_t(6, 1500),
}


@pytest.fixture(scope="module")
def uneven():
    data = scans("uneven", 4000)
    return wdro.OutlierDetector().fit(data.X, data.dose), data


@pytest.mark.parametrize("seed", [4, 7])
@pytest.mark.parametrize("kind", SCAN_KINDS)
def test_every_protocol_and_the_children_are_judged_fairly(kind, seed):
    data = scans(kind, seed=seed)
    detector = wdro.OutlierDetector().fit(data.X, data.dose)
    flagged = detector.flag(data.X, data.dose)
    assert detector.power_ == 0
    for rows in data.groups().values():
        assert flagged[rows & ~data.overdose].mean() <= 0.02
        assert flagged[rows & data.overdose].mean() >= 0.8


def test_the_expected_dose_and_its_range_are_those_of_the_simulation(uneven):
    new = pd.DataFrame({"protocol": ["head", "chest", "heart"], "weight": 78.0, "age": 50.0})
    ranked = uneven[0].rank(new, [1.0, 1.0, 1.0], 3).sort_values("row")
    assert_allclose(ranked["expected"], [900, 350, 1200], rtol=0.08)
    assert_allclose(np.log(ranked["upper"] / ranked["lower"]) / 6, [0.08, 0.2, 0.45], rtol=0.2)


@pytest.mark.parametrize("side", ["both", "upper", "lower"])
@pytest.mark.parametrize("name", ["counts", "negative", "both signs"])
def test_the_range_is_exactly_what_would_have_passed(name, side):
    detector = wdro.OutlierDetector(2.5, side).fit(X, RESPONSES[name])
    ranked = detector.rank(X, RESPONSES[name], 200)
    for end, outwards, unwatched in [(ranked.lower, -1, "upper"), (ranked.upper, 1, "lower")]:
        if side == unwatched:
            assert (end == outwards * np.inf).all()
        else:
            assert detector.flag(X[ranked.row], end + outwards * 1e-6).all()
            assert not detector.flag(X[ranked.row], end - outwards * 1e-6).any()


def test_the_drivers_are_the_users_columns_with_the_largest_effect_first(uneven):
    detector = uneven[0]
    new = pd.DataFrame({"age": 50.0, "protocol": ["limb", "chest"], "weight": [78.0, 150.0]})
    drivers = detector.rank(new, [1e4, 1e4], 2).sort_values("row")["drivers"].tolist()
    assert drivers[0] == "protocol=limb lowers"
    assert drivers[1].startswith("weight=150 raises")
    assert detector.rank(new[:1], [1e4])["drivers"].tolist() == drivers[:1]
    assert detector.rank(new, detector.predict(new)).empty


def test_the_drivers_show_flags_dates_and_empty_cells_as_the_table_has_them():
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(1500) % 101, "D")
    sex, level = np.where(GROUP == 0, "f", "m"), np.where(np.arange(1500) < 150, np.nan, TREND)
    table = pd.DataFrame({"day": day, "sex": sex, "level": level})
    y = 0.2 * day.dayofyear - 12 * (sex == "f") + 8 * np.isnan(level) + 0.1 * NOISE
    new = pd.DataFrame({"day": [day[100]], "sex": "f", "level": np.nan})
    drivers = wdro.OutlierDetector().fit(table, y).rank(new, [1e3])["drivers"][0]
    assert set(drivers.split(", ")) == {
        "day=2020-04-10 raises",
        "sex=f lowers",
        "level=(empty) raises",
    }


def test_a_zero_or_negative_dose_has_a_score_under_the_logarithm(uneven):
    detector, data = uneven
    scores = detector.outlier_scores(data.X.iloc[[0, 0, 0]], [1.0, 0.0, -50.0])
    assert -3 > scores[0] > scores[1] > scores[2] > -np.inf


@pytest.mark.parametrize("name", RESPONSES)
def test_few_sound_rows_are_flagged_and_a_gross_error_is_first(name):
    y = RESPONSES[name].astype(float)
    y[5] = 20 * y[np.abs(y).argmax()]
    with warnings.catch_warnings(record=True, action="always") as caught:
        detector = wdro.OutlierDetector().fit(X, y)
    assert len(caught) <= 1
    assert all('loss="squared"' in str(warning.message) for warning in caught)
    assert detector.flag(X, y).mean() < 0.02
    assert detector.rank(X, y).row[0] == 5


@pytest.mark.parametrize("n_rows", [60, 600])
def test_a_tied_response_warns_once_and_the_advice_works(n_rows):
    rows, y = X[:n_rows], RESPONSES["mostly zero"][:n_rows]
    with pytest.warns(wdro.ConstantModelWarning, match='is 0, .* loss="squared"') as caught:
        wdro.OutlierDetector().fit(rows, y)
    assert len(caught) == 1
    if n_rows > 100:
        expected = wdro.OutlierDetector(loss="squared").fit(rows, y).predict([[-1, 0], [1, 0]])
        assert expected[0] < expected[1]


def test_each_side_has_its_own_width():
    y = TREND + np.where(NOISE > 0, 3, 1) * NOISE
    ranked = wdro.OutlierDetector().fit(X, y).rank(np.zeros((1, 2)), [0.0], 1)
    assert_allclose([ranked.lower[0], ranked.upper[0]], [-3, 9], rtol=0.15)


@pytest.mark.parametrize(
    ("share", "shift", "least"), [(0.05, 4, 0.7), (0.1, 4, 0.7), (0.1, 5, 0.9), (0.2, 8, 0.99)]
)
def test_many_errors_do_not_widen_their_own_side(share, shift, least):
    is_raised = np.arange(1500) < share * 1500
    y = TREND + NOISE + shift * is_raised
    flagged = wdro.OutlierDetector().fit(X, y).flag(X, y)
    assert flagged[is_raised].mean() >= least
    assert flagged[~is_raised].mean() < 0.01


@pytest.mark.parametrize("n_rows", [20, 200])
@pytest.mark.parametrize("noise", [0, 0.3])
def test_a_large_error_does_not_hide_a_small_one(n_rows, noise):
    x = np.arange(n_rows, dtype=float)[:, None]
    y = 7 + 2 * x[:, 0] + noise * NOISE[:n_rows].clip(-1.5, 1.5)
    y[[3, 11]] += 500, 5
    assert wdro.OutlierDetector().fit(x, y).rank(x, y).row.tolist() == [3, 11]


def test_a_wrong_price_in_a_fixed_price_list_is_flagged():
    product = np.arange(400) % 4
    table, price = pd.DataFrame({"product": pd.Categorical(product)}), 100.0 * (1 + product)
    price[:12] += np.arange(1, 13)
    flagged = wdro.OutlierDetector().fit(table, price).flag(table, price)
    assert np.flatnonzero(flagged).tolist() == list(range(12))


@pytest.mark.parametrize("method", ["simple", "additive"])
def test_the_expected_response_stays_near_the_data(method):
    table, y = real("nlme", "Nitrendipene", "activity")
    detector = wdro.OutlierDetector(method=method).fit(table, y)
    for factor in (1, 1e6):
        expected = detector.predict(table.assign(NIF=table["NIF"] * factor))
        assert y.min() / 2 <= expected.min() <= expected.max() <= y.max() + np.ptp(y) / 4


def test_a_trend_goes_on_a_little_beyond_the_data():
    detector = wdro.OutlierDetector().fit(X, 10 * TREND + 0.1 * NOISE)
    assert detector.predict([[1.3, 0]]) == pytest.approx(13, abs=0.1)


def test_few_rows_get_the_simple_model():
    data = scans("skewed", 80)
    found, simple = (
        wdro.OutlierDetector(method=method).fit(data.X, data.dose) for method in ("auto", "simple")
    )
    assert_array_equal(found.predict(data.X), simple.predict(data.X))
    residuals = data.dose - found.predict(data.X)
    assert_allclose(found.outlier_scores(data.X, data.dose), residuals / found.scale_)


def test_smooth_names_the_columns_that_may_bend():
    table, y = pd.DataFrame({"c": ["u", "v", "w"] * 500, "a": TREND}), 4 * abs(TREND) + 0.1 * NOISE
    errors = [
        np.abs(wdro.OutlierDetector(smooth=smooth).fit(table, y).predict(table) - y).mean()
        for smooth in (["a"], False)
    ]
    assert errors[0] < 0.1 < 0.9 < errors[1]


@pytest.mark.parametrize("method", ["simple", "additive"])
def test_the_loss_and_the_ambiguity_set_shape_the_centre(method):
    table, y = pd.DataFrame(X, columns=["a", "b"]), X.sum(axis=1) + NOISE
    upper = wdro.OutlierDetector(method=method, loss=wdro.Pinball(0.7)).fit(table, y)
    assert np.mean(y < upper.predict(table)) == pytest.approx(0.7, abs=0.02)
    ambiguity = wdro.Wasserstein(
        wdro.Weighted(pd.Series({"b": 1e-6, "a": 1.0})), target_cost=np.inf
    )
    shrunk = wdro.OutlierDetector(method=method, ambiguity=ambiguity, radius=0.01).fit(table, y)
    # Moving b costs next to nothing, so the fit cannot rely on it.
    origin, along_a, along_b = shrunk.predict(pd.DataFrame({"a": [0, 1, 0], "b": [0, 0, 1]}))
    assert abs(along_b - origin) < 1e-4 < 0.5 < along_a - origin


def test_sparse_rows_in_another_order_give_the_same_scores():
    data = scans("uneven", 1000)
    rows, order = pd.get_dummies(data.X).to_numpy(float), RNG.permutation(1000)
    dense = wdro.OutlierDetector().fit(rows, data.dose).rank(rows, data.dose, 10)
    other = wdro.OutlierDetector().fit(sparse.csr_array(rows[order]), data.dose[order])
    assert_allclose(other.rank(sparse.csr_array(rows), data.dose, 10).score, dense.score, rtol=0.05)


def test_a_saved_detector_gives_the_same_table_and_holds_no_rows(uneven, tmp_path):
    detector, data = uneven
    wdro.save(detector, path := tmp_path / "detector.wdro")
    assert wdro.load(path).rank(data.X, data.dose).equals(detector.rank(data.X, data.dose))
    assert len(pickle.dumps(detector)) < 2 * data.dose.size


def test_a_detector_of_format_1_scores_by_its_line_and_scale_alone():
    detector = wdro.load(Path(stored_models.__file__).parent / "saved/version_1/detector.wdro")
    _, table, y = stored_models.CASES["detector"]
    number = table.select_dtypes("float").columns[0]
    table = table.assign(**{number: 1000 * table[number]})
    line = detector.regressor_.predict(detector._matrix(table))
    assert_array_equal(detector.outlier_scores(table, y), np.asarray(y - line) / detector.scale_)
    assert len(detector.rank(table, y, 3)["drivers"]) == 3


@pytest.mark.parametrize("source", [("COUNT", "azpro", "los"), ("Ecdat", "MedExp", "med")], ids=str)
def test_few_raw_hospital_stays_and_costs_are_flagged(source):
    table, y = real(*source)
    assert wdro.OutlierDetector().fit(table, y).flag(table, y).mean() < 0.02


GROUP = RNG.integers(4, size=1500)
GROUPS = pd.DataFrame({"group": pd.Categorical(GROUP)})


@pytest.mark.parametrize("share", [0.15, 0.3, 0.4])
def test_many_zeros_pass_and_do_not_widen_the_range(share):
    usual = np.array([10, 10, 10, 1000])[GROUP]
    y = np.where(np.random.default_rng(1).random(1500) < share, 0, usual * np.exp(0.2 * NOISE))
    detector = wdro.OutlierDetector().fit(GROUPS, y)
    assert detector.flag(GROUPS, y).mean() < 0.01
    assert detector.flag(GROUPS, 2.5 * usual).all()


@pytest.mark.parametrize("spreads", [[0, 0, 0, 5], [0, 5, 5, 5], [1, 1, 30, 30]])
def test_a_tight_group_is_not_judged_by_a_loose_ones_spread(spreads):
    y = 100 + 10 * GROUP + np.array(spreads)[GROUP] * NOISE
    detector = wdro.OutlierDetector().fit(GROUPS, y)
    assert detector.flag(GROUPS, y).mean() < 0.01
    assert detector.flag(GROUPS, np.full(1500, 105.0))[GROUP == 0].all()

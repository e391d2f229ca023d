import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import wdro_fw as wdro
import workloads
from compare import assert_allclose
from example_tables import patients, real

# The rows, from 1, that Rousseeuw and Leroy identify.
CLASSIC = [
    ("robustbase", "hbk", "Y", range(1, 11)),
    ("robustbase", "starsCYG", "log.light", [11, 20, 30, 34]),
    ("robustbase", "wood", "y", [4, 6, 8, 19]),
    ("robustbase", "telef", "Calls", range(15, 21)),
    ("datasets", "stackloss", "stack.loss", [1, 3, 4, 21]),
]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("package", "name", "target", "known"), CLASSIC)
def test_the_classic_outliers_are_found_in_any_order_and_units(package, name, target, known, seed):
    X, y = real(package, name, target)
    if seed:
        X = X.sample(frac=1, random_state=seed) * 1e6**seed + 1e3
        y = y[X.index] * 1e-8
    flagged = set(X.index[wdro.OutlierDetector().fit(X, y).flag(X, y)] + 1)
    assert flagged >= set(known)
    assert len(flagged - set(known)) <= 2


def test_without_leverage_weights_outliers_in_x_hide_themselves():
    X, y = real("robustbase", "hbk", "Y")
    assert not wdro.OutlierDetector(resist_leverage=False).fit(X, y).flag(X, y)[:10].any()


@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_array])
def test_raised_doses_are_found_at_the_nominal_false_alarm_rate(form):
    X, y, _, _, is_outlier = workloads.dose(20_000)
    detector = wdro.OutlierDetector(side="upper").fit(form(X), y)
    metrics = wdro.review_metrics(detector.flag(form(X), y), is_outlier)
    assert detector.scale_ == pytest.approx(1, abs=0.03)
    assert metrics.sensitivity > 0.995
    assert metrics.specificity == pytest.approx(1 - 0.00135, abs=0.001)
    assert (detector.leverage_(form(X)) > 1).mean() == pytest.approx(0.025, abs=0.01)
    assert not detector.set_params(side="lower").flag(form(X), y)[is_outlier].any()


def test_a_typing_error_in_a_tied_column_does_not_move_the_fit():
    rng = np.random.default_rng(0)
    visits = rng.poisson(0.5, 200).astype(float)
    y = 3 * visits + rng.standard_normal(200)
    visits[:2] = 999
    detector = wdro.OutlierDetector().fit(visits[:, None], y)
    assert detector.regressor_.coef_[0] == pytest.approx(3, abs=0.3)
    assert detector.flag(visits[:, None], y)[:2].all()


@pytest.mark.parametrize("case", ["exact", "constant", "counts", "duplicate column", "wide"])
def test_a_zero_or_tied_scale_flags_only_the_odd_row(case):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100, 150 if case == "wide" else 2))
    y = {
        "constant": np.full(100, 7.0),
        "counts": rng.choice([0.0, 1.0], 100, p=[0.7, 0.3]),
    }.get(case, X[:, 0] + 1)
    X = X[:, [0, 1, 0]] if case == "duplicate column" else X
    detector = wdro.OutlierDetector().fit(
        X, y if case == "wide" else y + 50 * (np.arange(100) == 3)
    )
    assert detector.scale_ > 0
    assert np.flatnonzero(detector.flag(X, y + 50 * (np.arange(100) == 3))).tolist() == [3]


def test_the_ranked_table_follows_the_budget_and_the_kind_of_table():
    X, y = patients()
    X.index = y.index = [f"p{k}" for k in range(300)]
    y += 100
    y.iloc[[7, 20]] += [-10, 60]
    detector = wdro.OutlierDetector(categorical="site").fit(X, y)
    top = detector.rank(X, y, 5)
    assert top.index[:2].tolist() == ["p20", "p7"]
    assert top["observed"].tolist() == y[top.index].tolist()
    high = top[top["score"] > 0]
    excess, width = high["observed"] - high["expected"], high["upper"] - high["expected"]
    assert_allclose(high["score"], 3 * excess / width)
    assert len(detector.rank(X, y, 0.1)) == 30
    assert len(detector.rank(X, y, 10_000)) == 300
    assert sorted(detector.rank(X, y)["row"]) == np.flatnonzero(detector.flag(X, y)).tolist()
    assert detector.set_params(side="lower").rank(X, y, 1).index == ["p7"]

    numbers = X[["age", "site"]].to_numpy()
    for table, kind in [(pl.DataFrame(numbers), pl.DataFrame), (numbers, np.recarray)]:
        ranked = wdro.OutlierDetector().fit(table, y).rank(table, y, 2)
        assert isinstance(ranked, kind)
        assert list(ranked["row"]) == [20, 7]


def test_review_metrics_give_the_posters_table_and_correct_for_sampling():
    flagged = np.repeat([True, False], 100)
    reviewed = np.repeat([True, False, True, False], [84, 16, 8, 92])
    assert wdro.review_metrics(flagged, reviewed) == pytest.approx((84 / 92, 92 / 108, 0.84, 0.92))
    # 900 more unflagged cases, of which 8% will be outliers too.
    partly = pd.array([*reviewed, *[None] * 900], "boolean")
    assert wdro.review_metrics([*flagged, *[False] * 900], pd.Series(partly)) == pytest.approx(
        (84 / 164, 920 / 936, 0.84, 0.92)
    )
    assert np.isnan(wdro.review_metrics([0, 0], [1, 0]).ppv)
    with pytest.raises(ValueError, match="True and False"):
        wdro.review_metrics([1, 0], ["yes", "no"])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"side": "high"}, "'upper'"),
        ({"threshold": 0}, "threshold"),
        ({"method": "spline"}, "'additive'"),
        ({"smooth": ["agee"]}, "'agee'"),
        ({"loss": "hinge"}, "labels"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(ValueError, match=message):
        wdro.OutlierDetector(**parameters).fit(*patients())


@pytest.mark.parametrize("column", ["weight", "ward", "sex"])
def test_a_row_with_a_cell_like_no_other_can_be_flagged(column):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"weight": rng.normal(70, 9, 80), "ward": rng.choice(["a", "b"], 80), "sex": "m"}
    )
    y = X["weight"] + rng.standard_normal(80)
    X.loc[7, column], y[7] = "f" if column == "sex" else None, 200
    assert wdro.OutlierDetector().fit(X, y).rank(X, y)["row"].iloc[0] == 7

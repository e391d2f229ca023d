"""Masked arrays, and the types that labels, actions and weights can have."""

import datetime
import enum
import unicodedata
from decimal import Decimal
from fractions import Fraction

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import wdro_fw as wdro
from compare import assert_allclose, assert_array_equal
from every_estimator import DECIDERS, LINEAR, PREDICTORS, X, Y, each, fit, output
from wdro_fw import kernels

pytestmark = pytest.mark.filterwarnings("ignore::wdro_fw.OverlapWarning")

GAPS = np.random.default_rng(0).random(X.shape) < [0.1, 0, 0.05]
MASKED = np.ma.array(np.where(GAPS, -9999, X), mask=GAPS)
TABLE = pd.DataFrame(np.where(GAPS, np.nan, X))
CODES = np.digitize(Y, [-1, 1])
ARM = np.arange(150) % 3


def last_masked(values):
    values = np.ma.array(values, copy=True)
    values[(-1,) * values.ndim] = np.ma.masked
    return values


@pytest.mark.slow
@each(PREDICTORS)
@pytest.mark.parametrize("form", [np.ma.asarray, lambda X: X.astype(int), list])
def test_masked_cells_are_imputed_as_a_table_s_are(model, form, tmp_path):
    expected = fit(model, TABLE)
    wdro.save(fit(model, form(MASKED)), tmp_path / "model")
    found = wdro.load(tmp_path / "model")
    assert_allclose(output(found, form(MASKED)), output(expected, TABLE), atol=1e-5)
    assert_allclose(output(expected, MASKED), output(expected, TABLE))
    assert_allclose(output(found, X), output(expected, pd.DataFrame(X)), atol=1e-5)


@each(PREDICTORS)
def test_nothing_masked_is_a_plain_array_whose_medians_are_kept(model):
    found, plain = fit(model, np.ma.array(X)), fit(model)
    assert_array_equal(output(found), output(plain, np.ma.array(X)))
    for name in ("coef_names_", "groups_", "feature_names_in_"):
        assert getattr(found, name, None) == getattr(plain, name, None)
    filled = np.where(GAPS, np.median(X, axis=0), X)
    assert_allclose(output(found, MASKED), output(plain, filled))
    with pytest.raises(ValueError, match="X has masked cells"):
        output(plain, MASKED)


def test_a_masked_sentinel_does_not_bend_the_slope():
    x = np.arange(10.0)
    model = wdro.DRORegressor(radius=0).fit(
        np.ma.masked_less(np.r_[x[:9], -9999][:, None], 0), 2 * x
    )
    assert model.coef_[0] == pytest.approx(2, rel=1e-5)
    assert model.coef_names_ == ["x0", "x0 (empty)"]


def test_masked_cells_are_refused_wherever_empty_ones_are():
    ones, m = np.ones(150), last_masked
    prescriber, blocks = wdro.Prescriber("minimize").fit(X, Y, ARM), da.from_array(X, (50, 3))
    for call in [
        lambda: wdro.DRORegressor().fit(X, m(Y)),
        lambda: wdro.DRORegressor().fit(X, list(m(Y))),
        lambda: wdro.DRORegressor().fit(X, Y, m(ones)),
        lambda: wdro.DRORegressor().fit(X, Y).score(X, m(Y)),
        lambda: wdro.DRORegressor(radius="cv").fit(X, Y, groups=m(np.arange(150) % 9)),
        lambda: wdro.DRORegressor().fit(blocks, m(Y)),
        lambda: wdro.DRORegressor().fit(blocks, Y, m(ones)),
        lambda: wdro.DRORegressor().fit(da.from_array(MASKED, (50, 3)), Y),
        lambda: wdro.DROClassifier().fit(X, m(CODES.astype(str))),
        lambda: wdro.DROClassifier().fit(X, CODES).score(X, CODES, m(ones)),
        lambda: wdro.GWGLRegressor(m([0, 0, 1])).fit(X, Y),
        lambda: wdro.Problem("absolute", (MASKED, Y)),
        lambda: wdro.Prescriber("minimize").fit(X, Y, m(ARM)),
        lambda: prescriber.recommend(X, allowed=m(np.ones((150, 3), bool))),
        lambda: prescriber.recommend(X, allowed={0: m(ones > 0)}),
        lambda: wdro.evaluate_policy(prescriber, X, Y, ARM, m(ones / 3)),
        lambda: wdro.Newsvendor(m([3, 3, 3]), 1, 0.1).fit(X),
        lambda: wdro.wasserstein_distance(MASKED, X),
        lambda: wdro.event_probability(wdro.Box(0), MASKED, radius=0),
        lambda: wdro.Box(m([0, 0])),
        lambda: wdro.Polyhedron(m(np.eye(2)), [1, 1]),
        lambda: wdro.Weighted(m([1, 1])),
        lambda: wdro.MaxAffine([m([1, 1])], [0]),
        lambda: kernels.dual_norm_prox(m(Y), 1),
        lambda: kernels.weighted_knn(MASKED, X, np.ones(3), 1),
        lambda: kernels.weighted_knn(X, MASKED, np.ones(3), 1),
        *(lambda model=model: fit(model, MASKED) for model in DECIDERS),
    ]:
        with pytest.raises(ValueError, match=r"NaN|empty cells|finite"):
            call()


def test_a_masked_cell_is_no_therapy_and_no_review():
    prescriber = wdro.Prescriber("minimize").fit(X, Y, ARM)
    current = np.ma.masked_equal(np.where(ARM == 0, -1, ARM), -1)
    assert_array_equal(
        prescriber.predict(X, current=current), prescriber.predict(X, current=current.tolist())
    )
    assert wdro.review_metrics([1, 1, 0], np.ma.array([1, 0, 0], mask=[0, 1, 0])).ppv == 1


DAYS = np.array(["2020-01-01", "2020-01-02", "2020-01-03"], "M8[ns]")
LABELS = {
    "cut": lambda codes: pd.cut(pd.Series(codes), 3),
    "cut array": lambda codes: pd.cut(codes, 3),
    "StringDType": lambda codes: codes.astype(str).astype(np.dtypes.StringDType()),
    "bytes": lambda codes: codes.astype("S1"),
    "big-endian": lambda codes: codes.astype(">i4"),
    "big-endian text": lambda codes: codes.astype(">U1"),
    "float16": lambda codes: codes.astype(np.float16),
    "Decimal": lambda codes: [Decimal(int(code)) for code in codes],
    "dates": lambda codes: DAYS[codes],
    "date series": lambda codes: pd.Series(DAYS[codes]),
    "zoned": lambda codes: pd.Series(DAYS[codes]).dt.tz_localize("UTC"),
    "date objects": lambda codes: [datetime.date(2020, 1, 1 + code) for code in codes],
    "periods": lambda codes: pd.Series(DAYS[codes]).dt.to_period("D"),
    "tuples": lambda codes: pd.Series([(code, "a") for code in codes.tolist()]),
    "Polars Enum": lambda codes: pl.Series(codes.astype(str), dtype=pl.Enum(["0", "1", "2"])),
    "lookalikes": lambda codes: np.array(["m2", "m²", "m②"])[codes],
}


@pytest.mark.slow
@pytest.mark.parametrize("form", LABELS.values(), ids=LABELS)
def test_labels_and_actions_of_any_type(form):
    labels, known = form(CODES), wdro.DROClassifier(class_weight="balanced").fit(X, CODES)
    for rows in (X, da.from_array(X, (50, 3))):
        model = wdro.DROClassifier(class_weight="balanced").fit(rows, labels)
        assert_allclose(model.predict_proba(X), known.predict_proba(X), atol=1e-5)
        assert model.score(X, labels) == known.score(X, CODES)
        assert model.worst_case(X, labels).expected_loss == pytest.approx(
            known.solution_.objective, rel=1e-5
        )
    found, expected = (
        wdro.evaluate_policy(wdro.Prescriber("minimize"), X, Y, arm, 1 / 3, current=arm, cv=2)
        for arm in (form(ARM), ARM)
    )
    assert found.policy == expected.policy


def test_one_label_in_several_spellings():
    names = np.array(["Day unit", "Zoë", "ward"])
    other = np.array(["Day\u00a0unit", unicodedata.normalize("NFD", "Zoë"), "ward "])

    def mixed(codes):
        return np.where(np.arange(150) % 7 == 0, other[codes], names[codes])

    model = wdro.DROClassifier(class_weight={str(other[1]): 3}).fit(X, mixed(CODES))
    known = wdro.DROClassifier(class_weight={1: 3}).fit(X, CODES)
    assert model.classes_.tolist() == names.tolist()
    assert model.score(X, other[CODES]) == known.score(X, CODES)
    prescriber = wdro.Prescriber("minimize").fit(X, Y, mixed(ARM))
    allowed = dict.fromkeys(other[[0, 2]].tolist(), False)
    assert set(prescriber.predict(X, current=other[ARM], allowed=allowed)) == {"Zoë"}


@each(LINEAR[::2])
@pytest.mark.parametrize(
    "form",
    [
        lambda v: [Decimal(int(item)) for item in v],
        lambda v: [Fraction(int(item)) for item in v],
        lambda v: pl.Series(v).cast(pl.Decimal(10, 0)),
        lambda v: pd.Series(v, dtype="Int64"),
        lambda v: pd.Series(v, dtype=object),
        lambda v: v.astype(">f8"),
        lambda v: v.astype(np.longdouble),
    ],
)
def test_weights_and_targets_of_any_numeric_type(model, form):
    expected = model.fit(X, CODES, 1 + ARM).coef_
    for rows in (X.astype(">f8"), X.astype(">f4"), da.from_array(X, (50, 3))):
        found = model.fit(rows, form(CODES), form(1 + ARM)).coef_
        assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (pd.Series([[code] for code in CODES], name="kind"), "'kind'.* lists or records"),
        (np.zeros(150, [("a", int)]), "Records not supported: y"),
        (CODES * 1j, "Complex data not supported: y"),
        (sparse.csr_array(CODES[:, None]), "y should be a 1d array, got a csr_array"),
        (np.array(list(enum.Enum("Kind", "a b c")))[CODES], "can be sorted; got 'Kind'"),
        (np.r_[DAYS[CODES[1:]], np.datetime64("NaT")], "empty cells"),
        (np.array([None, *"a" * 149], np.dtypes.StringDType(na_object=None)), "empty cells"),
    ],
)
def test_other_targets_are_named(y, message):
    with pytest.raises(ValueError, match=message):
        wdro.DROClassifier().fit(X, y)


def test_the_median_for_masked_cells_follows_the_weights():
    X = np.ma.masked_equal([[1.0], [2], [3], [50], [-9]], -9)
    model = wdro.DRORegressor().fit(X, [1, 2, 3, 4, 5], sample_weight=[1, 1, 0, 5, 1])
    assert model.encoding_.columns[0].fill == 50

"""Which cells are one level, what weights do to an encoding, and the names that come of it."""

import io
import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import config_context

import wdro_fw as wdro
from compare import assert_allclose, assert_array_equal
from example_tables import patients
from stored_models import CASES, answers, fit

pytestmark = pytest.mark.filterwarnings("error::wdro_fw.LevelWarning")
KINDS = pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
LONG = 2**60


def by_level(table):
    """A model that predicts each row's number in `table`, averaged within its level."""
    return wdro.DRORegressor("squared", radius=0, categorical="c").fit(table, np.arange(len(table)))


@KINDS
@pytest.mark.parametrize(
    ("plain", "other"),
    [
        ("Zoë", unicodedata.normalize("NFD", "Zoë")),
        ("서울", unicodedata.normalize("NFD", "서울")),
        ("Zoë m²", unicodedata.normalize("NFD", "Zoë\xa0m²")),
        *(("Day unit", f"Day{space}unit") for space in "\xa0\u202f\u2009\u3000"),
        ("\u03bcg", "\xb5g"),
        ("office", "o\ufb03ce"),
        ("ICU", "\uff29\uff23\uff35"),
    ],
)
def test_spellings_that_read_alike_are_one_level(kind, plain, other):
    model = by_level(kind({"c": [other, "x", plain, "y"]}))
    assert sorted(model.coef_names_) == sorted([f"c={plain}", "c=x", "c=y"])
    for known, given in [(plain, other), (other, plain)]:
        model = by_level(kind({"c": [known, "x", "y"]}))
        assert model.predict(kind({"c": [given]})) == pytest.approx(0, abs=1e-6)


@KINDS
@pytest.mark.parametrize(
    "levels",
    [
        ["10²", "102", "10₂"],
        ["①", "1", "¹"],
        ["1½", "11/2", "11\u20442"],
        ["Zoë", "Zoe", "O\xb4Brien"],
        ["250.1", "250.10", "250.100"],
        ["1", "01", "1.0"],
        [str(LONG + k) for k in range(3)],
    ],
)
def test_levels_that_read_differently_stay_apart_under_their_own_names(kind, levels):
    model = by_level(table := kind({"c": levels}))
    assert sorted(model.coef_names_) == sorted(f"c={level}" for level in levels)
    assert_allclose(model.predict(table), range(3), atol=1e-6)


@KINDS
@pytest.mark.parametrize(
    ("known", "given"),
    [
        (["250.1", "7"], "250.10"),
        (["01", "7"], "1"),
        (["1000", "7"], "1e3"),
        ([LONG, 7], LONG + 1),
        ([LONG, 7], str(LONG + 1)),
        ([str(LONG), "7"], LONG + 1),
        ([str(LONG), "7"], str(LONG + 1)),
    ],
)
def test_a_code_that_is_only_close_is_a_new_level(kind, known, given):
    model = by_level(kind({"c": known}))
    with pytest.warns(wdro.LevelWarning, match=f"did not see: '{given}'"):
        assert model.predict(kind({"c": [given]})) == pytest.approx(0.5)


CODES = [LONG, LONG + 1, None]


@pytest.mark.parametrize(
    "table",
    [
        *(
            pd.DataFrame({"c": pd.Series(CODES, dtype=object).astype(dtype)})
            for dtype in [object, "Int64", "UInt64", "int64[pyarrow]", "string", "category"]
        ),
        pd.DataFrame({"c": pd.Categorical.from_codes([0, 1, -1], CODES[:2])}),
        pd.DataFrame({"c": [code and Decimal(code) for code in CODES]}),
        *(
            pl.DataFrame({"c": CODES}).cast(dtype)
            for dtype in [pl.Int64, pl.UInt64, pl.Int128, pl.Decimal(38, 0), pl.String]
        ),
        pl.DataFrame([pl.Series("c", CODES, pl.Object)]),
    ],
)
def test_long_codes_keep_their_digits_beside_empty_cells(table):
    model = by_level(table)
    assert model.coef_names_ == ["c=(empty)", f"c={LONG}", f"c={LONG + 1}"]
    for rows in (table, pl.DataFrame({"c": CODES})):
        assert_allclose(model.predict(rows), range(3), atol=1e-6)


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
@pytest.mark.parametrize(
    "codes", [["01", "02", "10"], ["250.10", "3", "4.50"], ["TRUE", "FALSE"], ["3", "4", "5"]]
)
def test_a_code_that_a_reader_made_a_number_is_found_both_ways(read, codes):
    texts, numbers = pd.DataFrame({"c": codes}), read(io.StringIO("\n".join(["c", *codes])))
    assert not isinstance(numbers["c"][0], str)
    for known, given in [(texts, numbers), (numbers, texts)]:
        assert_allclose(by_level(known).predict(given), range(len(codes)), atol=1e-6)


def test_long_codes_that_pandas_has_rounded_are_named():
    with pytest.warns(wdro.LevelWarning, match="'c' holds codes as floats"):
        by_level(pd.DataFrame({"c": CODES}))


def test_three_is_one_level_however_it_is_stored():
    model = by_level(pd.DataFrame({"c": [3, 3.0, "3", Decimal("3.0"), np.int8(3), 4, 5]}))
    assert model.coef_names_ == ["c=3", "c=4", "c=5"]


@pytest.mark.parametrize("dtype", ["float16", "float32", ">f4", "float[pyarrow]"])
def test_a_code_in_a_short_float_is_read_as_it_prints(dtype):
    model = by_level(pd.DataFrame({"c": [0.1, 2.3, 250.1]}).astype(dtype))
    assert model.coef_names_ == ["c=0.1", "c=2.3", "c=250.1"]


@pytest.mark.parametrize(
    ("known", "given"), [(["250.1", "250.10"], 250.1), ([LONG, LONG + 1], float(LONG))]
)
def test_a_number_that_could_be_several_levels_is_named(known, given):
    model = by_level(pd.DataFrame({"c": known}))
    with pytest.warns(wdro.LevelWarning, match="'c' .* several .* as text"):
        model.predict(pd.DataFrame({"c": [given]}))


@KINDS
@pytest.mark.parametrize(
    "cells",
    [
        [">60"] * 9 + ["<=60"],
        [">60", "≤60"],
        ["<18", ">65", ">=18"],
        ["<5", "5-10", *[">10"] * 8],
        [">60"] * 9 + ["unknown"],
    ],
)
def test_bands_are_levels(kind, cells):
    model = wdro.DRORegressor().fit(kind({"c": cells * 5}), np.arange(5 * len(cells)))
    assert model.encoding_.columns[0].levels == sorted(set(cells))


@KINDS
@pytest.mark.parametrize(
    "cells", [["<0.5", "0.7", "1.2", "3"], ["<0.5"] * 20 + ["0.7"], ["<=0.5", ">=9", "1", "2"]]
)
def test_numbers_with_a_limit_of_detection_are_refused(kind, cells):
    with pytest.raises(ValueError, match=r"'c' .* looks like numbers .*0\.5"):
        wdro.DRORegressor().fit(kind({"c": cells * 5}), np.arange(5 * len(cells)))


@pytest.mark.parametrize("scale", [1, 0.1, 1e-200])
@pytest.mark.parametrize("seed", range(8))
def test_the_median_is_that_of_repeated_rows(seed, scale):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.random((14, 2)), columns=["full", "gaps"])
    table.loc[:2, "gaps"], counts = np.nan, rng.integers(0, 4, 14)
    model = wdro.DRORegressor(radius=0).fit(table, rng.random(14), counts * scale)
    expected = table.loc[table.index.repeat(counts)].median().tolist()
    assert [column.fill for column in model.encoding_.columns] == pytest.approx(expected, abs=1e-15)


def test_a_long_table_has_the_median_of_its_repeated_rows():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.random(200_000)})
    counts = rng.integers(0, 3, len(table)) * (1 + (table["x"] > 0.7)).to_numpy()
    repeated = table.loc[table.index.repeat(counts)]

    def fill(rows, weight):
        return wdro.DRORegressor("squared").fit(rows, rows["x"], weight).encoding_.columns[0].fill

    assert fill(table, counts) == fill(repeated, None)
    assert fill(table, counts / 7) == pytest.approx(repeated["x"].median(), abs=0.01)


@pytest.mark.parametrize("model", [wdro.DRORegressor, wdro.GWGLRegressor, wdro.DROClassifier])
@pytest.mark.parametrize("columns", [slice(None), ["age"]])
def test_rows_of_no_weight_leave_no_trace(model, columns):
    X, y = patients(100)
    X = X.assign(age=X["age"] + 0.5, sex=["f", "m"] * 50, dose=np.arange(100.0)).loc[:, columns]
    y = y > y.median() if model is wdro.DROClassifier else y
    odd = {"age": np.nan, "weight": 1e4, "ward": "NEURO", "noise": None, "sex": "x", "dose": "?"}
    extra = X[:30].assign(**{name: odd[name] for name in X if name in odd})
    both = pd.concat([extra, X], ignore_index=True), np.append(y[:30], y)
    weighted = model(radius=0.02).fit(*both, np.repeat([0, 1], [30, 100]))
    plain = model(radius=0.02).fit(X, y)
    assert weighted.coef_names_ == plain.coef_names_
    assert weighted.summary().imputed == plain.summary().imputed
    assert_allclose(weighted.coef_, plain.coef_, atol=1e-4)
    assert weighted.encoding_.columns[0].fill == X["age"].median()


@pytest.mark.parametrize("model", [wdro.DRORegressor, wdro.GWGLRegressor])
def test_encoded_names_are_distinct(model):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((40, 6)), columns=["a", "a (empty)", "c=x", "c=x #2", 1, "1"])
    table.insert(0, "c", ["x", "y", "(empty)", None] * 10)
    table.loc[0, "a"] = np.nan
    fitted = model(radius=0).fit(table, 3 * table["c=x"] + 5 * table["a (empty)"] + table["1"])
    coefficients = fitted.summary().coefficients
    assert list(coefficients) == [
        *["c=(empty)", "c=(empty) #2", "c=x #3", "c=y", "a", "a (empty) #2"],
        *["a (empty)", "c=x", "c=x #2", "1 #2", "1"],
    ]
    assert [coefficients[name] for name in ("c=x", "a (empty)", "1")] == pytest.approx([3, 5, 1])


@pytest.mark.parametrize("output", ["pandas", "polars"])
def test_the_output_setting_of_scikit_learn_changes_nothing(output):
    X, y = patients(120)

    def results():
        others = [
            wdro.GWGLRegressor("cluster", n_groups=2).fit(X, y),
            wdro.Prescriber("minimize").fit(X.drop(columns="site"), y, X["site"]),
        ]
        return [*(answers(name, fit(name)) for name in CASES), *(m.predict(X) for m in others)]

    with config_context(transform_output=output):
        found = results()
    for one, expected in zip(found, results(), strict=True):
        assert_array_equal(one, expected)


@pytest.mark.parametrize(
    ("one", "other", "are_one"),
    [
        ("fine", "\ufb01ne", True),
        ("A1", "\uff21\uff11", True),
        ("a b", "a\u00a0b", True),
        ("Zo\u00eb", "Zoe\u0308", True),
        ("m2", "m\u00b2", False),
    ],
)
def test_labels_and_levels_are_spelt_by_one_rule(one, other, are_one):
    texts, x = [one, other, "z"] * 10, np.arange(30.0)
    classes = wdro.DROClassifier(radius=0.1).fit(x[:, None], texts).classes_
    (column,) = wdro.DRORegressor(radius=0.1).fit(pd.DataFrame({"c": texts}), x).encoding_.columns
    assert len(classes) == len(column.levels) == 3 - are_one


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ([["a", "b"]], {"a+b #2": ["a", "b"], "a+b": ["a+b"]}),
        ([["a", "b"], ["a+b"]], {"a+b #2": ["a", "b"], "a+b": ["a+b"]}),
        ([["a+b", "c"], ["a", "b+c"]], {"a+b+c": ["c", "a+b"], "a+b+c #2": ["a", "b+c"]}),
    ],
)
def test_a_joined_label_differs_from_every_other_name(groups, expected):
    cells = np.random.default_rng(0).standard_normal((40, 5))
    table = pd.DataFrame(cells, columns=["a", "b", "c", "a+b", "b+c"])
    found = wdro.GWGLRegressor(groups, 0.01).fit(table, cells.sum(axis=1)).groups_
    assert {label: found[label] for label in expected} == expected
    assert sorted(name for names in found.values() for name in names) == sorted(table)

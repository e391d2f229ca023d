"""Tables as users keep them give the model of the clean table, or an error naming the column."""

import datetime
import io
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone

import wdro_fw as wdro
from compare import assert_allclose, assert_array_equal
from example_tables import patients

X, Y = patients()
MODEL = wdro.GWGLRegressor(categorical="site")
FITTED = clone(MODEL).fit(X, Y)
EXPECTED = FITTED.predict(X)


def as_polars(table):
    return pl.read_csv(io.StringIO(table.to_csv(index=False)))


def test_the_encoding_is_the_one_written_by_hand():
    matrix = np.column_stack(
        [
            X["age"],
            X["weight"].fillna(X["weight"].median()),
            X["weight"].isna(),
            pd.get_dummies(X["ward"].fillna("")),
            X["smoker"],
            pd.get_dummies(X["site"]),
            pd.get_dummies(X["noise"]),
        ]
    ).astype(float)
    labels = np.repeat(X.columns, [1, 2, 4, 1, 4, 4])
    by_hand = wdro.GWGLRegressor(labels, 0.02, standardize=False).fit(matrix, Y)
    model = wdro.GWGLRegressor(None, 0.02, standardize=False, categorical=["site"]).fit(X, Y)
    assert_allclose(model.coef_, by_hand.coef_, atol=1e-7)
    assert set(model.groups_kept_) == set(by_hand.groups_kept_)
    assert model.groups_["site"] == ["site=1", "site=2", "site=5", "site=10"]
    assert model.groups_["weight"] == ["weight", "weight (empty)"]


VARIANTS = {
    "polars": as_polars,
    "polars categories": lambda t: as_polars(t).cast({"ward": pl.Categorical, "site": pl.Float32}),
    "polars NaN": lambda t: as_polars(t).with_columns(pl.col("weight").fill_null(np.nan)),
    "nullable types": lambda t: t.convert_dtypes(),
    "objects": lambda t: t.astype(object),
    "categories": lambda t: t.astype({"ward": "category", "site": "category"}),
    "unused level": lambda t: t.assign(noise=pd.Categorical(t["noise"], list("dcbaz"))),
    "float codes": lambda t: t.astype({"site": float}),
    "text codes": lambda t: t.astype({"site": str}),
    "zero and one": lambda t: t.astype({"smoker": int}),
    "decimals": lambda t: t.assign(age=[Decimal(int(age)) for age in t["age"]]),
    "spaces": lambda t: t.assign(noise=t["noise"] + np.resize(["", " ", "\t", "\xa0"], len(t))),
    "blank cells": lambda t: t.astype(object).fillna({"ward": " ", "weight": ""}),
    "other order": lambda t: t[t.columns[::-1]],
    "repeated index": lambda t: t.set_axis(np.zeros(len(t), int)),
    "sparse column": lambda t: t.astype({"smoker": pd.SparseDtype(bool)}),
}


@pytest.mark.filterwarnings("error::wdro_fw.LevelWarning")
@pytest.mark.parametrize("variant", VARIANTS)
def test_other_ways_to_store_a_table_change_nothing(variant):
    table = VARIANTS[variant](X)
    assert_allclose(FITTED.predict(table), EXPECTED, atol=1e-9)
    assert_allclose(clone(MODEL).fit(table, Y).predict(X), EXPECTED, atol=0.02)


def test_nullable_floats_alone_and_a_series_of_groups():
    table = X[["age", "site"]].astype("Float64")
    assert (
        wdro.OutlierDetector().fit(table, Y).scale_
        == wdro.OutlierDetector().fit(table.astype(float), Y).scale_
    )
    model = wdro.GWGLRegressor(pd.Series({"site": "place", "age": "person"})).fit(table, Y)
    assert model.groups_ == {"place": ["site"], "person": ["age"]}


def test_a_boolean_and_two_words_give_the_same_model():
    worded = X.assign(smoker=np.where(X["smoker"], "yes", "no"))
    assert_allclose(clone(MODEL).fit(worded, Y).predict(worded), EXPECTED, atol=1e-6)


def test_the_input_is_left_alone_and_extra_columns_are_ignored():
    table = X.assign(noise=" " + X["noise"])
    before = table.copy()
    clone(MODEL).fit(table, Y)
    pd.testing.assert_frame_equal(table, before)
    assert_array_equal(FITTED.predict(X.assign(stay=Y)), EXPECTED)


def test_one_row_with_empty_cells_can_be_predicted():
    row = {"age": None, "weight": None, "ward": None, "smoker": True, "site": 5, "noise": None}
    by_pandas, by_polars = (FITTED.predict(kind([row])) for kind in (pd.DataFrame, pl.DataFrame))
    assert by_pandas == by_polars
    assert by_pandas == FITTED.predict(pd.DataFrame([row | {"age": X["age"].median()}]))


def test_an_unseen_level_is_average_and_is_named():
    with pytest.warns(wdro.LevelWarning, match="'site' .* '77'"):
        unseen = FITTED.predict(X.assign(site=77))
    assert unseen.mean() == pytest.approx(EXPECTED.mean())


def test_case_matters_only_between_levels_of_the_fit():
    with warnings.catch_warnings(action="error"):
        shouted = FITTED.predict(
            X.assign(ward=X["ward"].str.upper(), site="0" + X["site"].astype(str))
        )
    assert_array_equal(shouted, EXPECTED)

    genes = pd.DataFrame({"gene": ["Aa", "aa", "bb"] * 20})
    with pytest.warns(wdro.LevelWarning, match="'gene' .* only in case.*'Aa', 'aa'"):
        model = wdro.DRORegressor(radius=0).fit(genes, [1, 5, 12] * 20)
    with pytest.warns(wdro.LevelWarning, match="'AA'"):
        predicted = model.predict(pd.DataFrame({"gene": ["Aa", "aa", "BB", "AA"]}))
    assert_allclose(predicted, [1, 5, 12, 6], atol=1e-6)


def test_spaces_around_class_labels_do_not_matter():
    labels = np.where(Y.median() < Y, "long", "short").astype(object)
    spaced = labels + np.resize(["", "", " "], len(labels))
    clean, model = (wdro.DROClassifier().fit(X, y) for y in (labels, spaced))
    assert model.classes_.tolist() == ["long", "short"]
    assert model.score(X, spaced) == clean.score(X, labels)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,5", "2,25", "3,0", "4,5"], "looks like numbers.*'1,5'.*decimal mark"),
        (["1.5", "2", "?", "4", "5", "6"], r"looks like numbers.*'\?'"),
        (["12%", "7%", "9%"], "looks like numbers"),
        ([f"patient {k}" for k in range(60)], "60 distinct values.* identifier"),
        ([datetime.time(k) for k in (1, 2, 3)], "times of day"),
        (["2024-01-05", "2024-02-11 10:30"], "dates"),
        (["5/1/2024", "11/2/2024"], "dates"),
        ([[1, 2], [3]], "lists"),
        ([1.0, np.inf], "infinity"),
    ],
)
def test_a_column_that_cannot_be_used_is_named(kind, cells, message):
    table = kind({"good": np.arange(60.0), "odd": (cells * 30)[:60]})
    with pytest.raises(ValueError, match=message) as caught:
        wdro.DRORegressor().fit(table, np.arange(60))
    assert "'odd'" in str(caught.value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MODEL.fit(X, Y.where(Y.index != 4)), "'stay'.* empty cells.* row 4.* drop"),
        (lambda: MODEL.fit(X, Y.astype("Float64").where(Y.index != 4).to_frame()), "'stay'"),
        (lambda: MODEL.fit(X, pl.Series("stay", [None, *Y[1:]])), "'stay'.* empty"),
        (lambda: MODEL.fit(X, X["noise"]), "'noise'.* must hold numbers"),
        (lambda: wdro.DROClassifier().fit(X, X["ward"]), "'ward'.* empty"),
        (lambda: wdro.DROClassifier().fit(X, X["ward"].astype("string")), "'ward'.* empty"),
        (lambda: wdro.DROClassifier().fit(X, X["ward"].fillna(" ").tolist()), "empty"),
        (lambda: wdro.DRORegressor().fit(X[["age", "weight"]].to_numpy(), Y), "NaN in column 1"),
        (lambda: wdro.DRORegressor(categorical=["cite"]).fit(X, Y), "does not have: 'cite'"),
        (lambda: MODEL.fit(np.ones((300, 2)), Y), "must be a pandas or Polars table"),
        (lambda: MODEL.fit(X[:0], Y[:0]), "empty"),
        (lambda: MODEL.fit(as_polars(X).lazy(), Y), "collect"),
        (lambda: MODEL.fit(X[["site", "age", "age"]], Y), "'age' 2 times"),
        (lambda: FITTED.predict(X.drop(columns="ward")), "lacks .* 'ward'"),
        (lambda: FITTED.predict(X.assign(age="old")), "'age' held numbers.* 'old'"),
        (lambda: FITTED.predict(np.ones((2, 6))), "must be a table"),
        (lambda: wdro.GWGLRegressor({"size": ["hight"]}).fit(X, Y), "names 'hight'"),
        (lambda: wdro.GWGLRegressor(["age", "weight"]).fit(X, Y), "2 labels.* mapping"),
    ],
)
def test_other_mistakes_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "groups",
    [
        {"body": ["age", "weight"]},
        {"age": "body", "weight": "body"},
        [["age", "weight"]],
        [[0, 1], "ward"],
        ["body", "body", "w", "s", "t", "n"],
    ],
    ids=str,
)
def test_groups_by_name(groups):
    model = wdro.GWGLRegressor(groups, 0.05).fit(X, Y)
    assert ["age", "weight", "weight (empty)"] in model.groups_.values()
    assert len(model.groups_) == 5
    reference = wdro.GWGLRegressor([0, 0, 1, 2, 3, 4], 0.05).fit(X, Y)
    assert model.solution_.objective == pytest.approx(reference.solution_.objective)


def test_a_large_table_of_categories_is_sparse_and_gives_the_dense_fit():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"zip": rng.integers(0, 120, 12_000), "x": rng.normal(1.7e9, 1, 12_000)})
    y = table["zip"] % 7 + table["x"] - 1.7e9 + rng.standard_normal(12_000)
    model = wdro.DRORegressor(categorical=["zip"], radius=0.01).fit(table, y)
    assert sparse.issparse(model._matrix(table))
    dense = np.column_stack([pd.get_dummies(table["zip"]), table["x"]])
    expected = wdro.DRORegressor(radius=0.01).fit(dense, y).solution_.objective
    assert model.solution_.objective == pytest.approx(expected, rel=2e-6)


def test_the_summary_is_in_the_tables_own_names_and_units():
    summary = clone(MODEL).set_params(radius=0.07).fit(X, Y).summary()
    assert summary.coefficients["age"] == pytest.approx(0.1, abs=0.02)
    assert summary.groups_dropped == ["noise"]
    assert set(summary.imputed) == {"weight", "ward"}
    for text in ("ward=neuro", f"median, {X['weight'].median():g}", "optimal", "gap"):
        assert text in str(summary)
    by_class = wdro.DROClassifier().fit(X.drop(columns="noise"), X["noise"]).summary()
    assert len(by_class.coefficients["age"]) == 4
    assert str(by_class).splitlines()[2].split() == ["a", "b", "c", "d"]


@pytest.mark.parametrize("n_groups", [None, 5])
@pytest.mark.parametrize("seed", range(4))
def test_clustering_finds_blocks_of_correlated_columns(seed, n_groups):
    rng = np.random.default_rng(seed)
    truth = rng.permutation(np.repeat(np.arange(4), [2, 3, 5, 8]))
    matrix = rng.standard_normal((400, 4))[:, truth] + 0.7 * rng.standard_normal((400, 18))
    table = pd.DataFrame(matrix * rng.choice([-100, 0.1], 18)).add_prefix("x")
    table = table.assign(constant=1.0, alone=rng.random(400), ward=rng.choice(list("abc"), 400))
    model = wdro.GWGLRegressor("cluster", n_groups=n_groups).fit(table, matrix[:, 0])
    expected = [[f"x{j}" for j in np.flatnonzero(truth == g)] for g in range(4)]
    expected += [["constant"], ["alone"], ["ward=a", "ward=b", "ward=c"]]
    assert sorted(model.groups_.values()) == sorted(expected)


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        *((text, "dates or times") for text in ["08:{}:00", "9:{} pm", "Jan {}, 2024", "20{}-03"]),
        *((text, "dates or times") for text in ["{}th March 2024", "20{}Q1", "2024-01-{}T08:00"]),
        *((text, "like numbers") for text in ["{} kg", "{} days", "({}.00)", "3.{} mmol/L"]),
        *((text, "dates or times") for text in ["{}JAN2020", "Jan-{}", "01/20{}", "08:{}:00Z"]),
        *((text, "like numbers") for text in ["{} mm Hg", "{} lbs.", "{} /min", "USD {}", "₹{}"]),
        ("{} mL/min/1.73m2", "like numbers"),
        ("Mon, {} Jan 2024", "dates or times.*categorical"),
        ("{}", "only spaces"),
    ],
)
def test_typed_times_and_quantities_are_not_taken_for_levels(pattern, cause):
    typed = [pattern.format(10 + row % 15) for row in range(len(X))]
    with pytest.raises(ValueError, match=f"'typed'.*{cause}"):
        clone(MODEL).fit(X.assign(typed=typed), Y)


@pytest.mark.parametrize(
    "levels",
    [
        ["5 mg", "10 mg"],
        ["March", "May"],
        ["Marathon 2019", "Marathon 2020"],
        ["1st", "2nd", "3rd"],
    ],
)
def test_a_few_doses_months_or_ranks_are_levels(levels):
    model = clone(MODEL).fit(X.assign(typed=np.resize(levels, len(X))), Y)
    assert model.encoding_.columns[-1].levels == sorted(levels)


def test_a_true_or_false_level_may_come_back_as_one_or_zero():
    table = X[["age"]].assign(smoker=np.asarray(Y) > np.median(Y))
    model = wdro.DRORegressor(categorical="smoker").fit(table, Y)
    assert_allclose(model.predict(table.astype({"smoker": int})), model.predict(table))

"""An ordered category goes by its declared order, and not by its spelling."""

from itertools import pairwise, product

import cvxpy as cp
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import wdro_fw as wdro

pytestmark = pytest.mark.filterwarnings("error::wdro_fw.LevelWarning")

GRADES = ["none", "low", "mid", "high"]
DECLARED = pd.CategoricalDtype(["none", "low", "unused", "mid", "high"], ordered=True)
RNG = np.random.default_rng(0)
CODES, X1, WARD = RNG.integers(-1, 4, 400), RNG.normal(size=400), RNG.choice([*"abc"], 400)
TABLE = pd.DataFrame({"c": pd.Categorical.from_codes(CODES, GRADES), "x": X1, "ward": WARD})
TABLE = TABLE.astype({"c": DECLARED})
# The effect dips at mid, and empty cells have the largest.
EFFECTS = np.array([0, 2, 1, 5, 9])
Y = EFFECTS[CODES] + X1 + RNG.normal(0, 0.3, 400)


def arrow(table):
    return pa.Table.from_pandas(table)


def enum(table):
    return pl.from_pandas(table).cast({"c": pl.Enum(list(table["c"].cat.categories))})


def unknown_to_dask(table):
    lazy = dd.from_pandas(table, 3)
    return lazy.assign(c=lazy["c"].cat.as_unknown())


LIBRARIES = {
    "pandas": lambda table: table,
    "pandas on Arrow": lambda table: arrow(table).to_pandas(types_mapper=pd.ArrowDtype),
    "Polars": enum,
    "Arrow": arrow,
    "RecordBatch": lambda table: arrow(table).to_batches()[0],
    "Dask": lambda table: dd.from_pandas(table, 3),
    "Dask, categories unknown": unknown_to_dask,
}


def least_squares(**parameters):
    return wdro.DRORegressor("squared", radius=0, tol=1e-9, **parameters)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("sign", [1, -1])
def test_monotonic_is_isotonic_regression_on_the_declared_order(library, sign):
    model = least_squares(monotonic={"c": sign}).fit(LIBRARIES[library](TABLE[["c", "x"]]), Y)
    assert model.coef_names_ == ["c=(empty)", *(f"c={grade}" for grade in GRADES), "x"]
    effects, slope = cp.Variable(5), cp.Variable()
    fitted = effects[CODES % 5] + slope * X1
    cp.Problem(cp.Minimize(cp.sum_squares(fitted - Y)), [sign * cp.diff(effects[:4]) >= 0]).solve()
    assert_allclose(model.predict(TABLE), fitted.value, atol=1e-3)


@pytest.mark.parametrize("pairs", [[("c", "x")], [("ward", "c")], [("x", "c"), ("c", "ward")]])
@pytest.mark.parametrize("n_levels", [2, 4])
def test_the_direction_holds_throughout_the_interactions(pairs, n_levels):
    is_kept = (CODES >= 0) & (n_levels > CODES)
    table, codes, x, ward = TABLE[is_kept], CODES[is_kept], X1[is_kept], WARD[is_kept]
    y = (Y - 2 * CODES * X1 * (WARD != "c") - 3 * CODES * (WARD == "a"))[is_kept]
    model = least_squares(monotonic={"c": 1}, interactions=pairs).fit(table, y)

    partners = {name for pair in pairs for name in pair}
    slopes = cp.Variable(n_levels) if "x" in partners else cp.Variable() * np.ones(n_levels)
    cells = cp.Variable((n_levels, 3))
    limits = [
        cp.diff(cells[:, k] + slopes * end) >= 0 for k, end in product(range(3), (x.min(), x.max()))
    ]
    if "ward" not in partners:
        limits.append(cp.diff(cp.diff(cells), axis=1) == 0)
    fitted = cells[codes, np.searchsorted([*"abc"], ward)] + cp.multiply(slopes[codes], x)
    cp.Problem(cp.Minimize(cp.sum_squares(fitted - y)), limits).solve(cp.CLARABEL)
    assert_allclose(model.predict(table), fitted.value, atol=2e-3)


@pytest.mark.parametrize(
    "model",
    [wdro.DRORegressor, wdro.GWGLRegressor, wdro.DROQuantileRegressor, wdro.DROClassifier],
)
def test_bands_rise_in_every_linear_model(model):
    age = RNG.uniform(0, 100, 400)
    table = pd.DataFrame({"band": pd.cut(age, [0, 5, 10, 50, 100])})
    y = np.digitize(age, [5, 10, 50]) + RNG.normal(0, 0.5, 400)
    is_classifier = model is wdro.DROClassifier
    fitted = model(monotonic={"band": 1}).fit(table, y > 2 if is_classifier else y)
    bands = pd.DataFrame({"band": pd.cut([1, 7, 20, 70], [0, 5, 10, 50, 100])})
    scores = fitted.decision_function(bands) if is_classifier else fitted.predict(bands)
    assert all(b >= a - 1e-6 for a, b in pairwise(scores))
    assert scores[-1] - scores[0] > 1.5


def test_the_declared_order_outranks_that_of_numbers():
    stars = pd.Categorical(CODES % 3, [2, 1, 0], ordered=True)
    model = least_squares(monotonic={"rank": -1}).fit(pd.DataFrame({"rank": stars}), CODES % 3)
    assert_allclose(model.predict(pd.DataFrame({"rank": [0, 1, 2]})), [0, 1, 2], atol=1e-4)


def test_codes_rise_with_their_value():
    table = pd.DataFrame({"dose": [5, 10, 20] * 10})
    model = least_squares(monotonic={"dose": 1}, categorical="dose").fit(table, [0, 3, 1] * 10)
    assert_allclose(model.predict(table[:3]), [0, 2, 2], atol=1e-4)


def test_a_single_level_has_no_direction():
    table = TABLE.assign(c=TABLE["c"].where(CODES == 1))
    free, held = (least_squares(monotonic=m).fit(table, Y) for m in (None, {"c": 1}))
    assert_allclose(held.predict(table), free.predict(table))


def test_two_texts_go_by_their_spelling_and_say_so():
    table, y = pd.DataFrame({"c": ["low", "high"] * 20}), [1, 0] * 20
    with pytest.warns(wdro.LevelWarning, match="'high' is the lower and 'low' the higher"):
        model = least_squares(monotonic={"c": 1}).fit(table, y)
    assert_allclose(model.predict(table), y, atol=1e-4)
    answers = pd.DataFrame({"c": ["Yes", "No"] * 20})
    assert_allclose(model.fit(answers, y).predict(answers), y, atol=1e-4)


def test_chunks_that_disagree_declare_no_order():
    orders = [["b", "a", "c"], ["a", "b", "c"]]
    chunks = [pa.DictionaryArray.from_arrays([0, 1, 2] * 5, o, ordered=True) for o in orders]
    with pytest.raises(ValueError, match=r"no order. Declare the order"):
        wdro.DRORegressor(monotonic={"c": 1}).fit(pa.table({"c": pa.chunked_array(chunks)}), Y[:30])


def test_reports_plots_and_saved_files_keep_the_order(tmp_path):
    table, y = TABLE[CODES >= 0], Y[CODES >= 0]
    fitted = wdro.DRORegressor("squared", monotonic={"c": 1}).fit(table, y)
    wdro.save(fitted, tmp_path / "model.wdro")
    model, names = wdro.load(tmp_path / "model.wdro"), [f"c={grade}" for grade in GRADES]
    assert_allclose(model.predict(table), fitted.predict(table))
    for text in map(str, (model.summary(), model.inference(table, y))):
        assert sorted(names, key=text.index) == names
    assert wdro.plots.ShapeDisplay.from_estimator(model, table).shapes[0].values == GRADES


def test_a_policy_tree_names_the_right_level():
    is_high, action = CODES > 1, np.arange(400) % 2
    grade = pd.Categorical(np.where(is_high, "high", "low"), ["low", "high"], ordered=True)
    y = 1.0 * (action == is_high)
    tree = wdro.PolicyTree("maximize", 1).fit(pd.DataFrame({"c": grade}), y, action, 0.5)
    rules = [(rule, row["give"]) for rule, row in tree.summary().table.items()]
    assert rules == [("If c is low", 0), ("If c is high", 1)]

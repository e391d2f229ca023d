"""Arrow's tables and columns give what those of pandas give."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import wdro_fw as wdro
from every_estimator import ALL, X, Y, each, fit, output

FRAME = pd.DataFrame((X - 100) / 1000, columns=[*"abc"])
LABELS = np.where(Y > 0, "sick", "well")
ARM = np.array(["old", "new"] * 75)
BY_NAME = pd.Series({"c": 0.2, "a": 1.0, "b": 0.5})

tables = pytest.mark.parametrize("arrow", [pa.table, pa.record_batch])
COLUMNS = {
    "Array": pa.array,
    "ChunkedArray": lambda values: pa.chunked_array([values[:70], values[70:]]),
    "dictionary": lambda values: pa.array(values).dictionary_encode(),
    "chunked dictionary": lambda values: pa.chunked_array([values]).dictionary_encode(),
}
columns = pytest.mark.parametrize("arrow", COLUMNS.values(), ids=COLUMNS)


def decision(table):
    return wdro.Problem(wdro.MaxAffine([BY_NAME, -BY_NAME / 2], [0, 0]), table, radius=0)


def prediction(table):
    ball = wdro.Wasserstein(wdro.Weighted(BY_NAME))
    return wdro.Problem("absolute", (table, Y), ambiguity=ball, radius=0.005)


LABELLED = {
    "slopes": lambda t: decision(t(FRAME)).solve().objective,
    "slopes as a table": lambda t: (
        wdro.Problem(wdro.MaxAffine(t(BY_NAME.to_frame().T), [0]), FRAME, radius=0)
        .solve()
        .objective
    ),
    "new samples": lambda t: decision(t(FRAME)).with_samples(t(FRAME[[*"cab"]])).solve().objective,
    "norm": lambda t: prediction(t(FRAME)).solve().coef,
    "new rows": lambda t: prediction(t(FRAME)).with_samples((t(FRAME[[*"cab"]]), Y)).solve().coef,
    "box": lambda t: (
        wdro.event_probability(wdro.Box(upper=BY_NAME / 10), t(FRAME), radius=0.001).largest
    ),
    "faces": lambda t: (
        wdro.event_probability(
            wdro.Polyhedron(t(BY_NAME.to_frame().T), [0]), FRAME, radius=0.001
        ).largest
    ),
    "distance": lambda t: wdro.wasserstein_distance(
        t(FRAME[:20]), t(FRAME[-20:][[*"bca"]]), wdro.Weighted(BY_NAME)
    ),
    "limits": lambda t: wdro.Portfolio(0, max_weight=BY_NAME).fit(t(FRAME)).weights_,
    "y as a table": lambda t: wdro.DRORegressor().fit(FRAME, t(pd.DataFrame({"y": Y}))).coef_,
}


@tables
@pytest.mark.parametrize("case", LABELLED)
def test_labelled_parameters_are_matched_by_name(case, arrow):
    found = LABELLED[case](lambda frame: arrow(frame.to_dict("list")))
    assert_allclose(found, LABELLED[case](lambda frame: frame), atol=1e-7)


@each(ALL)
@tables
@pytest.mark.filterwarnings("ignore::wdro_fw.OverlapWarning")
def test_every_estimator_matches_columns_by_name(model, arrow):
    frame = FRAME + 0.1
    found = output(fit(model, arrow(frame.to_dict("list"))), arrow(frame[[*"cab"]].to_dict("list")))
    assert_allclose(found, output(fit(model, frame), frame), atol=1e-7)


# Each takes a column's values, and puts them in the place of one argument.
BY_ROW = {
    "responses": (Y, lambda v: wdro.DRORegressor().fit(FRAME, v).coef_),
    "labels": (LABELS, lambda v: wdro.DROClassifier().fit(FRAME, v).coef_),
    "weights": (np.arange(150) % 3, lambda v: wdro.DRORegressor().fit(FRAME, Y, v).coef_),
    "groups": (
        np.arange(150) % 3,
        lambda v: wdro.DRORegressor(radius=[0.01, 1]).fit(FRAME, Y, groups=v).radius_search_.losses,
    ),
    "actions": (ARM, lambda v: wdro.PolicyTree("minimize").fit(FRAME, Y, v).tree_.values),
    "chances": (
        np.full(150, 0.5),
        lambda v: wdro.PolicyTree("minimize").fit(FRAME, Y, ARM, v).tree_.values,
    ),
    "samples": (X[:, 0], lambda v: wdro.Newsvendor(3, 1, 0).fit(v).quantity_),
}


@columns
@pytest.mark.parametrize("case", BY_ROW)
def test_a_column_is_read_as_its_values_and_a_null_is_empty(case, arrow):
    values, result = BY_ROW[case]
    assert_allclose(result(arrow(values.tolist())), result(values))
    with pytest.raises(ValueError, match="NaN"):
        result(arrow([*values[:-1].tolist(), None]))


def test_parameters_may_be_arrays():
    def fitted(column):
        return wdro.GWGLRegressor(
            column(["u", "v", "u"]), smooth=column(["a"]), monotonic=column([0, 1, 0])
        ).fit(FRAME, Y).coef_, wdro.Portfolio(
            0, asset_groups=column(["u", None, "u"]), max_group_weight={"u": 0.3}
        ).fit(FRAME).weights_

    assert_allclose(np.concatenate(fitted(pa.array)), np.concatenate(fitted(list)))


WARDS = ["icu", None, "day"] * 50


@pytest.mark.parametrize(
    "column",
    [
        pa.array(WARDS).dictionary_encode(null_encoding="encode"),
        pa.table(pl.DataFrame({"ward": WARDS}))["ward"],
        pa.table(pl.DataFrame({"ward": WARDS}, {"ward": pl.Categorical}))["ward"],
    ],
    ids=["null as a level", "text from Polars", "category from Polars"],
)
def test_every_encoding_of_text_gives_the_same_levels(column):
    tables = pa.table({"ward": column}), pd.DataFrame({"ward": WARDS})
    found, right = (
        wdro.DRORegressor().fit(table, [1, 5, 2] * 50).predict(table) for table in tables
    )
    assert_allclose(found, right)


def test_a_saved_parameter_keeps_its_labels(tmp_path):
    matrix = pa.table({"c": [9.0, 0, 0], "a": [0, 1.0, 0], "b": [0, 0, 4.0]})
    model = wdro.DRORegressor(ambiguity=wdro.Wasserstein(wdro.Mahalanobis(matrix)), radius=0.3)
    wdro.save(model, tmp_path / "model.wdro")
    assert_allclose(
        wdro.load(tmp_path / "model.wdro").fit(FRAME, Y).coef_, model.fit(FRAME, Y).coef_
    )

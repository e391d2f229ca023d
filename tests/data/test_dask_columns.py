"""Wherever y and the weights come from, a Dask table gives the result in memory."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import wdro_fw as wdro

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.random((240, 8)) + 1, columns=[*"abcdefg", "y"])
TABLE = TABLE.assign(y=TABLE["y"] + TABLE["a"], ward=RNG.choice(["icu", "day", "er"], 240))

# Each gives X, y and the weights, from a pandas or a Dask table.
ARGUMENTS = {
    "weight in X": lambda t: (t[["a", "b"]], t.y, t.b),
    "weight from X": lambda t: (t[["a", "b", "ward"]], t.y, 2 * t.b),
    "y in X": lambda t: (t[["a", "y"]], t.y, None),
    "y from X": lambda t: (t[["a", "b"]], t.a * t.b, t.c),
    "whole table": lambda t: (t, t.y**2, t.a),
    "filtered": lambda t: ((u := t[t.c > 1.2])[["a", "b"]], u.y, u.b),
    "NumPy weight": lambda t: (t[["a", "b"]], t.y, TABLE.c.to_numpy()),
    "NumPy y": lambda t: (t[["a", "ward"]], TABLE.y.to_numpy(), t.a),
    "NumPy both": lambda t: (t[["a", "b"]], TABLE.y.to_numpy(), TABLE.c.to_numpy()),
    "array weight": lambda t: (t[["a", "b"]], t.y, t.b.values),
    "array y": lambda t: (t[["a", "b"]], t.y.values, None),
}


@pytest.fixture(scope="module", params=["pandas", "parquet", "csv"])
def lazy(request, tmp_path_factory):
    table, folder = dd.from_pandas(TABLE, 4), tmp_path_factory.mktemp("parts")
    if request.param == "parquet":
        table.to_parquet(folder)
        return dd.read_parquet(folder)
    if request.param == "csv":
        return dd.read_csv(table.to_csv(folder / "*.csv", index=False))
    return table


@pytest.mark.parametrize("case", ARGUMENTS)
def test_a_regressor_is_fitted_and_scored_as_in_memory(lazy, case):
    given, right = ARGUMENTS[case](lazy), ARGUMENTS[case](TABLE)
    found, expected = (wdro.DRORegressor("squared", radius=0.01).fit(*a) for a in (given, right))
    assert_allclose(found.coef_, expected.coef_, atol=1e-5)
    assert expected.score(*given) == pytest.approx(expected.score(*right))
    assert_allclose(
        expected.inference(*given).estimate, expected.inference(*right).estimate, atol=1e-6
    )


@pytest.mark.parametrize("labels", [lambda t: t.ward, lambda t: t.y > 3, lambda t: t.y.values > 3])
def test_a_classifier_is_scored_as_in_memory(lazy, labels):
    X, y = TABLE[["a", "b"]], np.asarray(labels(TABLE))
    model = wdro.DROClassifier(radius=0.001).fit(X, y)
    found = model.score(lazy[["a", "b"]], labels(lazy), lazy.c)
    assert found == pytest.approx(np.average(model.predict(X) == y, weights=TABLE.c))


def test_X_and_y_may_be_read_from_parquet_separately(tmp_path):
    dd.from_pandas(TABLE, 8).to_parquet(tmp_path)
    X, y = dd.read_parquet(tmp_path, columns=[*"abcde"]), dd.read_parquet(tmp_path).y
    found, right = (wdro.DRORegressor("squared").fit(*a) for a in [(X, y), (X.compute(), TABLE.y)])
    assert_allclose(found.coef_, right.coef_, atol=1e-5)


def test_outliers_are_scored_on_the_whole_table(lazy):
    detector = wdro.OutlierDetector().fit(TABLE[["a", "b"]], TABLE.y)
    found = detector.outlier_scores(lazy, lazy.y).compute()
    assert_allclose(found, detector.outlier_scores(TABLE, TABLE.y))


def test_labels_and_outliers_may_come_from_a_column_of_X(lazy):
    def results(t):
        X, y = t[["a", "b"]], t.a * t.b
        classifier = wdro.DROClassifier(radius=0.05, class_weight="balanced").fit(X, y > 2, t.a)
        scores = wdro.OutlierDetector().fit(X, y).outlier_scores(X, y)
        return [*classifier.coef_[0], *np.asarray(scores)]

    assert_allclose(results(lazy), results(TABLE), atol=1e-4)

"""One row at a time, and the rule as SQL. test_export.py has the awkward cells."""

import math
import sqlite3
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sqlglot
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectFromModel

import wdro_fw as wdro
from compare import assert_allclose, assert_array_equal

pytestmark = pytest.mark.filterwarnings("ignore::wdro_fw.LevelWarning")
ODD = 'a"; DROP TABLE t; --'


def draw(n, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            ODD: rng.normal(50, 10, n),
            "weight": np.where(rng.random(n) < 0.1, np.nan, rng.normal(70, 9, n)),
            "ward": rng.choice(["O'Brien", "b\\", "x' OR '1'='1", None], n),
            "sex": rng.choice(["f", "m"], n),
            "site": rng.choice([3, 10, 25], n),
            "smoker": rng.random(n) < 0.3,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(9000, size=n), "h"),
        }
    )
    y = np.abs(table[ODD] - 50) / 4 + table["ward"].isna() + table["site"] / 9 * table["smoker"]
    return table, y + (table["sex"] == "m") * table[ODD] / 20 + rng.gamma(2, size=n)


TABLE, Y = draw(1500, 0)
NEW = draw(60, 1)[0].astype({"site": float})
NEW.loc[:4, ODD], NEW.loc[3:8, "sex"], NEW.loc[7:12, "site"] = np.nan, None, [99, np.nan] * 3
NEW.loc[11:15, "ward"], NEW.loc[15:18, "sex"], NEW.loc[19, "day"] = "unseen", " m ", pd.NaT
PAIRS = [(ODD, "sex"), ("ward", "site"), ("weight", ODD), ("site", "smoker")]
OPTIONS = {"categorical": "site", "smooth": True, "interactions": PAIRS, "radius": 0.003}
MODELS = {
    "additive": wdro.DRORegressor(**OPTIONS).fit(TABLE, Y),
    "poisson": wdro.GWGLRegressor(loss="poisson", categorical=["site", "smoker"]).fit(TABLE, Y),
    "binary": wdro.DROClassifier(**OPTIONS).fit(TABLE, np.where(Y > 6, "it's long", "short")),
    "multiclass": wdro.GWGLClassifier(**OPTIONS).fit(TABLE, np.digitize(Y, [5, 7])),
}
each = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def scores(model, X):
    return model.decision_function(X) if is_classifier(model) else model.predict(X)


def assert_same_predictions(found, model, X=NEW):
    if is_classifier(model):
        assert_array_equal(found, model.predict(X))
    else:
        assert_allclose(found, model.predict(X), rtol=1e-9)


@each
def test_one_row_gets_what_it_gets_among_many(model):
    for table in (NEW, NEW.drop(columns="day").assign(day=None, extra="x").iloc[:, ::-1]):
        cells = table.astype(object).where(table.notna(), None)
        expected, polars = scores(model, table), pl.DataFrame(cells.to_dict("list"))
        for k, record in enumerate(table.to_dict("records")):
            for row in (record, table.iloc[[k]], *[polars[k]] * (table is not NEW)):
                assert_allclose(scores(model, row), expected[[k]], rtol=1e-9, atol=1e-12)


def test_every_estimator_of_tables_takes_a_mapping():
    record = TABLE.iloc[0].to_dict()
    for model in (wdro.DROQuantileRegressor(), wdro.OutlierDetector(), wdro.DROKNNRegressor()):
        model.fit(TABLE[:200], Y[:200])
        assert_allclose(model.predict(record), model.predict(TABLE[:2])[:1], rtol=1e-9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weight": "heavy"}, "'weight' held numbers in the fit, but now has 'heavy'"),
        ({"weight": math.inf}, "infinity in column 'weight'"),
        ({"day": 5}, "'day' held dates"),
        ({"sex": ["f", "m"]}, "stands for one row"),
    ],
)
def test_a_bad_cell_of_one_row_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        MODELS["additive"].predict(TABLE.iloc[0].to_dict() | change)


def test_other_faults_of_one_row():
    with pytest.raises(ValueError, match=r"lacks .*'weight'"):
        MODELS["additive"].predict({ODD: 1})
    with warnings.catch_warnings(action="error"), pytest.raises(wdro.LevelWarning):
        MODELS["additive"].predict(TABLE.iloc[0].to_dict() | {"sex": "x"})
    with pytest.raises(NotFittedError):
        wdro.DROClassifier().predict(np.ones((1, 2)))
    model = wdro.DRORegressor().fit(TABLE[[ODD]].to_numpy(), Y)
    for row, message in [([[np.nan]], "NaN"), ([[1.0, 2]], "features"), ({"x0": 1}, "an array")]:
        with pytest.raises(ValueError, match=message):
            model.predict(row if isinstance(row, dict) else np.array(row))


def in_sqlite(expression, table):
    connection = sqlite3.connect(":memory:")
    table.to_sql("t", connection)
    found = [value for (value,) in connection.execute(f"SELECT {expression} FROM t")]
    connection.close()
    return found


@each
def test_the_sql_predicts_the_same(model):
    assert_same_predictions(in_sqlite(model.to_sql(), NEW), model)
    for dialect in ("postgres", "duckdb", "spark"):
        (parsed,) = sqlglot.parse(model.to_sql(dialect), dialect)
        assert {column.name for column in parsed.find_all(sqlglot.exp.Column)} <= set(TABLE)


def test_probabilities_and_scores_in_sql():
    model = MODELS["binary"]
    found = in_sqlite(model.to_sql(method="predict_proba"), NEW)
    assert_allclose(found, model.predict_proba(NEW)[:, 1], rtol=1e-8)
    found = in_sqlite(MODELS["poisson"].to_sql(method="decision_function"), NEW)
    assert_allclose(np.exp(found), MODELS["poisson"].predict(NEW), rtol=1e-9)
    for name in ("additive", "multiclass"):
        with pytest.raises(ValueError, match="predict_proba"):
            MODELS[name].to_sql(method="predict_proba")


def test_a_wide_array_in_sql():
    X = np.random.default_rng(0).standard_normal((20, 1500))
    model = wdro.DRORegressor(radius=0.01).fit(X, X[:, 0])
    assert_same_predictions(in_sqlite(model.to_sql(), pd.DataFrame(X).add_prefix("x")), model, X)


@pytest.mark.parametrize("name", ["additive", "multiclass"])
def test_select_from_model_selects_columns(name):
    table, y = TABLE.dropna(), Y[TABLE.dropna().index]
    y = np.digitize(y, [5, 7]) if name == "multiclass" else y
    model = clone(MODELS[name]).set_params(interactions=None)
    selector = SelectFromModel(
        model, max_features=2, threshold=-np.inf, importance_getter="feature_importances_"
    )
    chosen = selector.set_output(transform="pandas").fit_transform(table, y)
    assert list(chosen) == [ODD, "sex"]
    assert selector.estimator_.coef_.shape[-1] > table.shape[1]


def test_a_dialect_without_dates_is_refused():
    with pytest.raises(ValueError, match="no form for the date column 'day'"):
        MODELS["additive"].to_sql("tsql")

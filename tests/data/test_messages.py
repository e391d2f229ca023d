"""An error names its cause, and all the columns that have one."""

import pickle

import cvxpy as cp
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import wdro_fw as wdro
from every_estimator import ALL, PREDICTORS, X, Y, each, fit

NUMBERS = pd.DataFrame(np.tile(X, 9)[:, :25]).add_prefix("n")
TEXTS = NUMBERS.map("{:.0f},5".format)
MIXED = TEXTS.assign(
    fine=Y, day="2024-01-05", key=[f"p{k}x" for k in range(150)], huge=np.where(Y > 2, np.inf, 0)
)


def message_of(action):
    with pytest.raises(ValueError, match=r"\w") as caught:
        action()
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    return str(caught.value)


def named(message, table):
    return [name for name in table if repr(name) in message]


@each(ALL)
def test_a_fit_lists_every_column_that_it_refuses(model):
    message = message_of(lambda: fit(model, MIXED))
    assert message.startswith("28 columns")
    assert named(message, MIXED) == list(MIXED.drop(columns="fine"))


@pytest.mark.parametrize("convert", [pl.from_pandas, lambda table: dd.from_pandas(table, 3)])
def test_other_libraries_get_the_same_list_and_its_advice_works(convert):
    message = message_of(lambda: wdro.DRORegressor().fit(convert(MIXED), Y))
    assert named(message, MIXED) == list(MIXED.drop(columns="fine"))
    assert message.count("decimal mark") == 1
    assert message.endswith(f"categorical={[*TEXTS, 'day', 'key']}.")


@pytest.mark.parametrize(
    "convert",
    [lambda t: t, lambda t: t[:1], lambda t: t.iloc[0].to_dict(), lambda t: dd.from_pandas(t, 2)],
    ids=["table", "one row", "mapping", "Dask"],
)
def test_new_rows_list_them_too(convert):
    model = wdro.DRORegressor().fit(NUMBERS, Y)
    message = message_of(lambda: np.asarray(model.predict(convert(TEXTS.assign(n3=1.0)))))
    assert named(message, TEXTS) == list(TEXTS.drop(columns="n3"))


def test_a_problem_lists_them_too():
    table = TEXTS.assign(n3=1.0)
    for loss, data in [("absolute", (table, Y)), (cp.sum(wdro.Uncertain(25)), table)]:
        message = message_of(lambda: wdro.Problem(loss, data, radius=0))  # noqa: B023
        assert named(message, table) == list(table.drop(columns="n3"))


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        (
            lambda: wdro.DRORegressor().fit(TEXTS.iloc[:, :1].set_axis([1], axis=1), Y),
            "categorical=[1]",
        ),
        (
            lambda: wdro.DRORegressor().fit(TEXTS.iloc[:, :2].set_axis([1, 5], axis=1), Y),
            "categorical=[1, 5]",
        ),
        (lambda: wdro.DRORegressor(categorical=np.array(["q"])).fit(NUMBERS, Y), "have: 'q'"),
        (lambda: wdro.DRORegressor(smooth=np.array([7])).fit(X, Y), "names 7,"),
        (lambda: wdro.DRORegressor(tol=np.float64(2)).fit(X, Y), "got 2.0."),
        (lambda: wdro.GWGLRegressor({"g": np.array(["q"])}).fit(NUMBERS, Y), "names 'q',"),
        (lambda: wdro.DRORegressor().fit(X, pd.DataFrame({3: Y * np.nan})), "the column 3)"),
    ],
)
def test_numpy_scalars_are_shown_as_plain_values(action, expected):
    message = message_of(action)
    assert expected in message
    assert "np." not in message


@each(PREDICTORS)
def test_y_with_several_columns(model):
    y = pd.DataFrame({"name": Y, "cost": Y})
    arguments = [np.arange(150) % 2] if hasattr(model, "goal") else []
    with pytest.raises(ValueError, match=r"y .* 2 columns \('name', 'cost'\).* a model for each"):
        model.fit(X, y, *arguments)


def test_a_dask_y_with_several_columns():
    lazy = dd.from_pandas(NUMBERS, 2)
    with pytest.raises(ValueError, match=r"y .* 2 columns \('n1', 'n2'\)"):
        wdro.DRORegressor().fit(lazy[["n0"]], lazy[["n1", "n2"]])


@pytest.mark.parametrize("model", [wdro.DRORegressor(), wdro.DROClassifier()])
def test_int128_is_read_like_any_integer(model):
    y, weight = (Y > 0) + (Y > 2) * 1, np.arange(150) % 3
    found = model.fit(X, *(pl.Series(v, dtype=pl.Int128) for v in (y, weight))).predict(X)
    assert_allclose(found, model.fit(X, y, weight).predict(X))


@pytest.mark.parametrize(
    "written",
    [
        lambda x, xi: (np.nan * xi + x, []),
        lambda x, xi: (cp.maximum(xi - x, np.nan), []),
        lambda x, xi: (cp.abs(xi - x), [x <= np.nan]),
        lambda x, xi: (x, [wdro.probability(xi + np.nan <= x) >= 0.9]),
        lambda x, xi: (wdro.MaxAffine([[1]], [x + np.nan]), []),
    ],
)
def test_nan_in_a_constant(written):
    loss, constraints = written(cp.Variable(bounds=[0, 1]), wdro.Uncertain())
    with pytest.raises(ValueError, match="contains NaN"):
        wdro.Problem(loss, Y, radius=0, constraints=constraints)


LABELS = np.where(np.arange(150) < 10, "rare", np.where(Y > 0, "sick", "well"))
IS_COMMON = LABELS != "rare"


@pytest.mark.parametrize(
    ("class_weight", "weight"), [(None, IS_COMMON), ("balanced", IS_COMMON), ({"rare": 0}, None)]
)
def test_a_class_of_no_weight_is_as_good_as_absent(class_weight, weight):
    model = wdro.DROClassifier(class_weight=class_weight).fit(X, LABELS, weight)
    found, right = model.worst_case(X, LABELS, weight), model.worst_case(X[10:], LABELS[10:])
    assert found.expected_loss == pytest.approx(right.expected_loss)
    found, right = model.inference(X, LABELS, weight), model.inference(X[10:], LABELS[10:])
    assert_allclose(found.estimate, right.estimate, rtol=1e-4)


def test_held_out_rows_may_not_have_a_new_class():
    problem = wdro.Problem("logistic", (X[10:], LABELS[10:]), radius=0.1)
    with pytest.raises(ValueError, match=r"did not see.*'rare'"):
        problem.evaluate(problem.solve(), (X, LABELS))

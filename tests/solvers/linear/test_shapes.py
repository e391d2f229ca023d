"""Shapes that take another route give the same optimum."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import corners
import wdro_fw as wdro
from compare import assert_allclose
from wdro_fw.data.tables import plain
from wdro_fw.modelling import empty_columns


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "has_labels"),
    [(wdro.DRORegressor(radius=0.05), False), (wdro.GWGLClassifier(radius=0.005), True)],
)
def test_many_levels_by_conjugate_gradients_match_cvxpy(model, has_labels):
    X, y = corners.codes(800, 400)
    y = y > 0 if has_labels else y
    native = model.fit(X, y).solution_
    assert (native.solver, native.status) == ("native", "optimal")
    conic = model.set_params(solver="cvxpy").fit(X, y).solution_
    assert native.objective == pytest.approx(conic.objective, rel=2e-6)


def test_many_classes_match_the_plain_log_loss():
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss

    X, y = corners.classes(3000, 6, 60)
    plain_fit = LogisticRegression(C=np.inf, tol=1e-9, max_iter=2000).fit(X, y)
    found = wdro.DROClassifier(radius=1e-9).fit(X, y).solution_
    assert found.status == "optimal"
    assert found.objective == pytest.approx(log_loss(y, plain_fit.predict_proba(X)), rel=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        wdro.DRORegressor(radius=0.5),
        wdro.DRORegressor("squared", wdro.Wasserstein("linf"), 0.1, fit_intercept=False),
        wdro.GWGLRegressor(np.arange(3000) // 7, 0.1, group_weights={0: 0, 1: np.inf}),
        wdro.DROClassifier(radius=0.1),
    ],
)
def test_empty_columns_change_nothing(model, monkeypatch):
    some, y = corners.words(150, 60, 5)
    X = sparse.csr_array((some.data, some.indices**2 % 2999, some.indptr), (150, 3000))
    y = np.digitize(y, [-0.5, 0.5]) if isinstance(model, wdro.DROClassifier) else y
    narrowed, path = model.fit(X, y).solution_, model.path(X, y, radii=[0.3, 0.1])
    assert not np.delete(path.coefs, X.indices, axis=-1).any()
    assert model.worst_case(X, y).expected_loss == pytest.approx(narrowed.objective, rel=1e-5)
    monkeypatch.setattr(empty_columns, "FEWEST_EMPTY", np.inf)
    assert narrowed.objective == pytest.approx(model.fit(X, y).solution_.objective, rel=2e-6)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("weight", [None, np.arange(40) % 3])
def test_a_wide_table_is_read_as_it_would_be_column_by_column(kind, weight, monkeypatch):
    rng = np.random.default_rng(0)
    cells = {f"x{j}": rng.standard_normal(40) for j in range(60)}
    odd = {
        "x3": np.where(np.arange(40) < 5, np.nan, cells["x3"]),
        "x7": rng.choice(["a", "b", "c"], 40),
        "x9": rng.integers(3, size=40),
        "x11": cells["x11"] > 0,
        "x13": np.float32(0.1) * np.where(np.arange(40) % 2, np.float32(1 + 1e-7), np.float32(1)),
    }
    for table, marked in [(kind(cells), None), (kind(cells | odd), "x9")]:
        found = []
        for fewest in (50, np.inf):
            monkeypatch.setattr(plain, "FEWEST_COLUMNS", fewest)
            model = wdro.DRORegressor(categorical=marked).fit(table, cells["x0"], weight)
            fills = [getattr(column, "fill", 0) for column in model.encoding_.columns]
            found.append([*model.predict(table[list(cells)[::-1]]), *model.feature_scale_, *fills])
        assert_allclose(*found, rtol=1e-6, atol=1e-9)


@pytest.mark.filterwarnings("ignore::wdro_fw.LevelWarning")
def test_any_number_of_rows_of_an_unseen_level_get_the_average():
    X, y = corners.codes(30_000, 8000)
    model = wdro.DRORegressor(radius=0.1).fit(X, y)
    average = model.predict(X.assign(age=0.0)).mean()
    assert_allclose(model.predict(pd.DataFrame({"code": -1, "age": np.zeros(60_000)})), average)

"""A fit changes neither its input nor the state of the process, and can be subclassed."""

import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone

import wdro_fw as wdro
from compare import assert_allclose, assert_array_equal
from every_estimator import ALL, PREDICTORS, X, Y, each, fit, output
from wdro_fw.data.filter_lock import FILTER_LOCK

pytestmark = pytest.mark.filterwarnings("ignore::wdro_fw.OverlapWarning")

TABLE = pd.DataFrame(X, columns=list("abc"))
RAW = TABLE.assign(a=TABLE.a.where(TABLE.a > 9), d=np.resize(list("uvw"), 150))


def use(model, rows):
    fitted = fit(model, rows, pd.Series(Y))
    output(fitted, rows)
    if isinstance(model, wdro.Prescriber | wdro.PolicyTree):
        fitted.summary()
        arm = pd.Series(np.resize(["p", "q"], 150))
        wdro.evaluate_policy(
            model, rows, Y, arm, current=arm, allowed=pd.DataFrame({"p": Y > 0}), cv=2
        )
    else:
        fitted.score(rows, None if isinstance(model, wdro.Newsvendor) else Y > 0)
    if isinstance(model, wdro.OutlierDetector):
        fitted.rank(rows, Y)


@pytest.mark.slow
@each([*ALL, wdro.GWGLRegressor("cluster", n_groups=2), wdro.DROClassifier(radius="cv", cv=2)])
def test_no_dependency_swaps_the_warning_filters_outside_the_lock(model, monkeypatch):
    kinds = [X, X.tolist(), TABLE, pl.from_pandas(TABLE), TABLE.astype("Float32")]
    kinds += [RAW, sparse.csc_array(X), np.ma.masked_less(X, 9)] * (model in PREDICTORS)
    for rows in kinds[:3]:
        use(model, rows)  # imports are done by now
    enter, callers = warnings.catch_warnings.__enter__, set()

    def watched(self):
        if not FILTER_LOCK._is_owned():
            frame = sys._getframe(1)
            while frame.f_back and "wdro_fw" not in frame.f_globals["__name__"]:
                frame = frame.f_back
            callers.add((frame.f_globals["__name__"], frame.f_lineno))
        return enter(self)

    with monkeypatch.context() as patch:
        patch.setattr(warnings.catch_warnings, "__enter__", watched)
        for rows in kinds:
            use(model, rows)
    assert not callers


@pytest.mark.slow
@each(ALL)
def test_threads_leave_the_warning_filters_alone(model):
    fit(model, TABLE)
    before, interval = list(warnings.filters), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as threads:
            for rows in [X, TABLE] * 2:
                list(threads.map(lambda given: output(fit(model, given), given), [rows] * 8))
                assert warnings.filters == before
    finally:
        sys.setswitchinterval(interval)


def test_inner_models_and_solvers_stay_quiet():
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert np.abs(wdro.DROKNNRegressor(radius=1e12).fit(X, Y).regressor_.coef_).max() < 1e-9
    assert [w.category for w in caught] == [wdro.ConstantModelWarning]
    problem = wdro.Problem("absolute", (X, Y), radius=0.1)
    with warnings.catch_warnings(record=True, action="always") as caught:
        problem.solve("cvxpy", max_iter=1)
    assert not [w for w in caught if "Solution may be inaccurate" in str(w.message)]


@each(ALL)
def test_a_subclass_may_have_another_signature(model):
    class Preset(type(model)):
        def __init__(self, note="mine"):
            super().__init__(**model.get_params())
            self.note = note

    assert clone(Preset("yours")).get_params() == {"note": "yours"}
    assert_array_equal(output(fit(Preset())), output(fit(model)))


@each(PREDICTORS)
@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
def test_a_sparse_matrix_with_duplicates_is_left_as_it_is(model, form, dtype):
    tidy = form(X)
    halves = np.column_stack([tidy.data - 1, np.ones(tidy.nnz)]).ravel().astype(dtype)
    parts = halves, np.repeat(tidy.indices, 2), 2 * tidy.indptr
    given = form(tuple(part.copy() for part in parts), X.shape)
    for part in (given.data, given.indices, given.indptr):
        part.flags.writeable = False
    assert_allclose(output(fit(model, given), given), output(fit(model)), atol=1e-4)
    for part, known in zip((given.data, given.indices, given.indptr), parts, strict=True):
        assert_array_equal(part, known)


def test_a_lazy_argument_may_itself_call_a_model():
    model = wdro.DRORegressor().fit(RAW, Y)
    lazy = dd.from_pandas(RAW, npartitions=3).map_partitions(model.predict, meta=np.empty(0))
    assert wdro.wasserstein_distance(lazy, model.predict(RAW)) < 1e-12
    assert model.score(RAW, lazy) == pytest.approx(1)

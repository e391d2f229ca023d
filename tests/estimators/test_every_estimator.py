"""Awkward but ordinary input, for each estimator that it applies to."""

import multiprocessing
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning

import wdro_fw as wdro
from compare import assert_allclose, assert_array_equal
from every_estimator import ALL, DECIDERS, LINEAR, PREDICTORS, X, Y, each, fit, output

pytestmark = pytest.mark.filterwarnings("ignore::wdro_fw.OverlapWarning")


@each(PREDICTORS)
@pytest.mark.parametrize(
    ("x_scale", "x_shift", "y_scale", "y_shift"),
    [(1e-8, 0, 1e10, 0), ([1e10, 1, 1e-8], 0, 1e-8, 0), (1, [1.7e9, 0, 0], 1, 1.7e9)],
)
def test_units_and_origins_do_not_matter(model, x_scale, x_shift, y_scale, y_shift):
    moved = X * x_scale + x_shift
    found = output(fit(model, moved, Y * y_scale + y_shift), moved)
    found = found if is_classifier(model) else (found - y_shift) / y_scale
    assert_allclose(found, output(fit(model)), atol=1e-4)


@each(DECIDERS)
@pytest.mark.parametrize("scale", [1e-8, 1e10])
def test_a_decision_scales_with_its_samples(model, scale):
    found = fit(model, X * scale, radius=5 * scale).solution_.objective
    assert found / scale == pytest.approx(fit(model, radius=5).solution_.objective, rel=1e-6)


@each(ALL)
def test_constant_zero_and_duplicate_columns(model):
    rows = np.column_stack(
        [X, X[:, 0], np.zeros(150), np.full(150, 0.1), np.eye(2)[np.arange(150) // 99]]
    )
    for parameters in [{}, {"radius": 0}][: 1 + ("radius" in model.get_params())]:
        assert np.isfinite(output(fit(model, rows, **parameters), rows)).all()


@each([*PREDICTORS, wdro.Portfolio(0.01)])
def test_more_columns_than_rows(model):
    rows = np.random.default_rng(0).random((12, 40))
    assert np.isfinite(output(fit(model, rows, Y[:12]), rows)).all()


@each([model for model in PREDICTORS if not is_classifier(model)])
def test_a_constant_or_tied_response(model):
    assert_allclose(output(fit(model, y=np.full(150, 7))), 7)
    assert np.abs(output(fit(model, y=(Y > 1.5).astype(int))) - 0.5).max() < 0.8


@each([*LINEAR, wdro.OutlierDetector()])
def test_a_huge_radius_gives_a_constant_and_says_so(model):
    with pytest.warns(wdro.ConstantModelWarning):
        assert np.ptp(output(fit(model, radius=1e12))) < 1e-6


@each(LINEAR)
def test_the_iteration_limit_gives_a_status_a_gap_and_coefficients(model):
    with pytest.warns(ConvergenceWarning, match="relative gap"):
        stopped = fit(model, max_iter=1)
    assert stopped.solution_.status != "optimal"
    assert (
        stopped.solution_.lower_bound
        <= fit(model).solution_.objective
        < stopped.solution_.objective
    )
    assert np.isfinite(stopped.coef_).all()


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@each(ALL)
@pytest.mark.parametrize(
    "layout",
    [np.asfortranarray, np.float32, np.int64, read_only, lambda X: np.repeat(X, 2, axis=1)[:, ::2]],
    ids=["fortran", "float32", "integer", "read-only", "strided"],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
def test_any_layout_gives_the_same_result_and_is_left_unchanged(model, layout):
    given = layout(X)
    found = output(fit(model, given, read_only(Y[:, None])), given)
    assert_allclose(found, output(fit(model)), rtol=1e-5, atol=1e-5)
    assert_array_equal(given, X)


@each(ALL)
def test_columns_are_matched_by_name(model):
    table = pd.DataFrame(X, columns=["a", "b", "c"])
    model = pickle.loads(pickle.dumps(fit(model, table)))
    assert_array_equal(output(model, table[["c", "a", "b"]]), output(model, table))
    with pytest.raises(ValueError, match=r"lacks .*'b'"):
        output(model, table[["a", "c"]])


@each(ALL)
def test_bad_values_are_named(model):
    table = pd.DataFrame(X, columns=["a", "b", "c"])
    with pytest.raises(ValueError, match="infinity in column 'b'"):
        fit(model, table.assign(b=np.inf))
    for radius in [-1, np.nan, "atuo"] * ("radius" in model.get_params()):
        with pytest.raises(ValueError, match="radius"):
            fit(model, radius=radius)


def fit_and_predict(position):
    return output(fit(ALL[position]))


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_from_several_threads_and_after_a_fork():
    positions = range(len(ALL))
    expected = [fit_and_predict(k) for k in positions]
    with ThreadPoolExecutor(4) as threads:
        in_threads = list(threads.map(fit_and_predict, positions))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        forked = pool.map_async(fit_and_predict, positions).get(timeout=120)
    for known, *others in zip(expected, in_threads, forked, strict=True):
        assert_allclose(others, [known, known], rtol=1e-9)


@each(LINEAR)
def test_coef_is_the_same_for_every_caller(model):
    fitted = fit(model, pd.DataFrame({"x": X[:, 0], "ward": [*"abc"] * 50}))
    selector = {"__package__": "sklearn.feature_selection", "model": fitted}
    assert eval("model.coef_", selector) is fitted.coef_

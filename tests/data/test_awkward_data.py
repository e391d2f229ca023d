"""Ordinary data in awkward shapes gives the same answer as clean data."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning

import wdro_fw as wdro
import workloads
from compare import assert_allclose, assert_array_equal
from example_tables import real
from oracle import INF, LOSSES, NORMS, assert_certified, optimum, sample

UNITS = {
    "tiny X": (1e-8, 0, 1, 0),
    "huge X": (1e10, 0, 1, 0),
    "mixed columns": (np.array([1e-8, 1, 1e10, 1, 1e3, 1]), 0, 1, 0),
    "offset column": (1, np.array([0, 1.7e9, 0, 0, 0, 0]), 1, 0),
    "tiny y": (1, 0, 1e-8, 0),
    "huge y": (1, 0, 1e10, 0),
    "offset y": (1, 0, 1, 1.7e9),
}


@pytest.mark.parametrize("units", UNITS)
@pytest.mark.parametrize(
    "model", [wdro.DRORegressor(), wdro.GWGLRegressor(), wdro.DRORegressor("huber")], ids=repr
)
def test_default_predictions_do_not_depend_on_units(model, units):
    (X, y), (x_scale, x_shift, y_scale, y_shift) = sample("residual"), UNITS[units]
    expected = model.fit(X, y).predict(X)
    moved = X * x_scale + x_shift
    predicted = model.fit(moved, y * y_scale + y_shift).predict(moved)
    assert_allclose((predicted - y_shift) / y_scale, expected, atol=2e-5)


@pytest.mark.parametrize("solver", ["native", "cvxpy"])
@pytest.mark.parametrize("norm", ["l1", "l2", "linf"])
@pytest.mark.parametrize("units", UNITS)
def test_unstandardised_fits_reach_the_true_optimum(units, norm, solver):
    (X, y), (x_scale, x_shift, y_scale, y_shift) = sample("residual"), UNITS[units]
    ball = wdro.Wasserstein(norm, target_cost=INF)
    data = (X * x_scale + x_shift, y * y_scale + y_shift)
    solution = wdro.Problem("absolute", data, ambiguity=ball, radius=0.05).solve(solver)

    # In the original units, a column that was scaled up is cheaper to use. At 1e-8 it is as good
    # as barred, so the oracle gets zeros there.
    cheapness = np.broadcast_to(x_scale, 6)
    is_barred = cheapness < 1e-7
    prices, clean = np.diag(np.where(is_barred, 1, 1 / cheapness)), NORMS[norm]
    weighted = type(clean)(None, lambda b, t: clean.dual(prices @ b, t), None)
    expected = optimum(LOSSES["absolute"], weighted, X * ~is_barred, y, 0.05)
    assert solution.status == "optimal"
    assert solution.objective / y_scale == pytest.approx(expected, rel=2e-6)


def test_wild_responses_do_not_cost_accuracy():
    X, y = sample("residual", n=20_000)
    is_wild = np.arange(len(y)) % 10 == 0
    fits = [wdro.DRORegressor(radius=0).fit(X, y + is_wild * size) for size in (1e2, 1e9)]
    assert_allclose(fits[0].coef_, fits[1].coef_, atol=3e-3)


@pytest.mark.parametrize("radius", [0, 0.05])
def test_constant_zero_and_duplicate_columns(radius):
    X, y = sample("residual")
    dummies = np.eye(3)[np.arange(40) % 3]
    X = np.column_stack([X, X[:, 0], np.zeros(40), np.full(40, 0.1), dummies])
    model = wdro.DRORegressor(radius=radius, standardize=False).fit(X, y)
    assert_certified(
        model.solution_, optimum(LOSSES["absolute"], NORMS["l2"], X, y, radius, cost=1)
    )
    assert np.abs(model.coef_).max() < 10
    assert np.abs(wdro.DRORegressor(radius=radius).fit(X, y).coef_[7:9]).max() < 1e-9


@pytest.mark.parametrize("loss", ["absolute", "squared", "huber"])
def test_constant_response_exact_fit_and_one_row(loss):
    X, _ = sample("residual")
    for rows, y, radius in [
        (X, np.full(40, 0.3), "auto"),
        (X, X @ np.arange(6) + 1, 0),
        (X[:1], [2], "auto"),
    ]:
        model = wdro.DRORegressor(loss, radius=radius).fit(rows, y)
        assert model.solution_.status == "optimal"
        assert_allclose(model.predict(rows), y, atol=1e-5)


@pytest.mark.parametrize("model", [wdro.DRORegressor(radius=1e12), wdro.GWGLRegressor(radius=1e12)])
def test_a_huge_radius_gives_the_median_and_a_warning(model):
    X, y = sample("residual", n=41)
    with pytest.warns(wdro.ConstantModelWarning, match="constant"):
        model.fit(X, y)
    assert_allclose(model.predict(X), np.median(y), atol=1e-6)


def separable(case):
    if case == "one of three classes":
        return load_iris(return_X_y=True)
    X, y = sample("margin", n=200, p=2)
    if case == "wholly":
        return X, X[:, 0] > X[:, 0].mean()
    return np.column_stack([X, (y > 0) & (np.arange(200) < 12)]), y


@pytest.mark.parametrize("solver", ["auto", "cvxpy"])
@pytest.mark.parametrize("case", ["wholly", "by one dummy", "one of three classes"])
def test_separable_classes_have_no_minimiser_at_radius_zero(case, solver):
    X, y = separable(case)
    with pytest.warns(ConvergenceWarning, match="No minimiser exists"):
        model = wdro.DROClassifier(radius=0, solver=solver).fit(X, y)
    assert model.solution_.status == "no_minimizer"
    assert np.isfinite(model.coef_).all()
    assert model.set_params(radius=1e-3).fit(X, y).solution_.status == "optimal"


@pytest.mark.filterwarnings("ignore:No minimiser exists")
@pytest.mark.parametrize("model", [wdro.DROClassifier(), wdro.DRORegressor("poisson")], ids=repr)
@pytest.mark.parametrize(("n", "flagged"), [(60, 10), (100, 1)])
def test_a_flag_has_a_finite_coefficient_just_if_it_has_an_event(model, n, flagged):
    """With some seeds the solver goes so far that the flagged rows' slopes round to zero."""
    for seed in range(60):
        rng = np.random.default_rng(seed)
        x = rng.standard_normal(n)
        y = 1 * (rng.random(n) < 1 / (1 + np.exp(-x)))
        y[: flagged + 1] = [*[0] * flagged, 1]
        for rows, status in (flagged, "no_minimizer"), (flagged + 1, "optimal"):
            X = np.column_stack([x, np.arange(n) < rows])
            assert model.set_params(radius=0).fit(X, y).solution_.status == status


def test_several_nearly_separable_classes_are_certified_in_few_steps():
    X, y = real("wooldridge", "hprice2", "radial")
    solution = wdro.DROClassifier(radius=3e-4, solver="native", max_iter=150).fit(X, y).solution_
    assert solution.status == "optimal"


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def with_duplicate_entries(X):
    half = sparse.csr_array(X / 2)
    twice = (np.repeat(half.data, 2), np.repeat(half.indices, 2), 2 * half.indptr)
    return sparse.csr_array(twice, shape=X.shape)


LAYOUTS = {
    "fortran": np.asfortranarray,
    "float32": np.float32,
    "fortran float32": lambda X: np.asfortranarray(X, np.float32),
    "integer": np.int64,
    "big-endian": lambda X: X.astype(">f8"),
    "read-only": read_only,
    "every other row": lambda X: np.repeat(X, 2, axis=0)[::2],
    "every other column": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "list": np.ndarray.tolist,
    "table": pd.DataFrame,
    "csr": sparse.csr_array,
    "csc": sparse.csc_matrix,
    "csr with duplicates": with_duplicate_entries,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(50, 3), (9001, 13), (20, 1203)])
def test_every_layout_gives_the_same_fit_and_is_left_unchanged(layout, shape):
    X, y = sample("residual", *shape)
    X = X.round()
    X[:, 0] += 1e6
    given, reference = LAYOUTS[layout](X), wdro.GWGLRegressor(radius=0.02).fit(X, y)
    model = wdro.GWGLRegressor(radius=0.02).fit(given, y)
    assert model.solution_.objective == pytest.approx(reference.solution_.objective, rel=1e-6)
    assert_allclose(model.predict(given), reference.predict(X), atol=1e-2)
    assert_array_equal(given.toarray() if sparse.issparse(given) else given, X)


@pytest.mark.parametrize("layout", ["read-only", "fortran", "float32", "csr"])
def test_numpy_never_copies_the_matrix(layout):
    X, y, *_ = workloads.stay(30_000)
    given = LAYOUTS[layout](X)
    tracemalloc.start()
    wdro.DRORegressor().fit(given, y).predict(given)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4


def test_a_column_of_responses():
    X, y = sample("residual")
    with pytest.warns(UserWarning, match="column-vector"):
        model = wdro.DRORegressor().fit(X, y[:, None])
    assert_array_equal(model.coef_, wdro.DRORegressor().fit(X, y).coef_)

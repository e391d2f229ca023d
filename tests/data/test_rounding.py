"""Columns and responses that are constant apart from rounding, and masses that are rounding."""

from fractions import Fraction

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import wdro_fw as wdro
from compare import assert_allclose
from every_estimator import PREDICTORS, X, Y, each, fit, output
from wdro_fw.data.dataset import Dataset

pytestmark = pytest.mark.filterwarnings("ignore::wdro_fw.OverlapWarning")

RNG = np.random.default_rng(0)
SHARES = RNG.dirichlet(np.ones(20), 150)


def variance(column, weight=None, form=np.asarray):
    return Dataset(form(column[:, None]), np.zeros(column.size), weight).variance[0]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_rounding_has_no_variance_and_real_differences_keep_theirs(form):
    for column in [
        np.resize([0.3, 0.1 + 0.2], 100),
        -1e20 * SHARES.sum(axis=1),
        SHARES.astype(np.float32).sum(axis=1),
    ]:
        assert np.ptp(column) > 0
        assert variance(column, form=form) == 0
    for column in [
        1.7e9 + 1e-3 * RNG.standard_normal(100),
        2.0**50 + np.arange(100),
        1.7e9 + 1e-3 * (np.arange(100_000) == 7),
        np.float32(1e6) + np.arange(10, dtype=np.float32),
        1e7 + np.arange(100.0) % 2,
    ]:
        expected = np.var(column.astype(float) - column[0])
        assert variance(column, form=form) == pytest.approx(expected, rel=1e-4)


def test_only_the_rows_that_have_weight_count():
    column = np.r_[5.0, np.resize([0.3, 0.1 + 0.2], 8)]
    assert variance(column, np.arange(9) > 0) == 0
    assert variance(column, np.r_[1e-9, np.ones(8)]) > 0
    model = wdro.DRORegressor("squared").fit(X[:9], column, np.arange(9) > 0)
    assert model.target_scale_ == 1


@pytest.mark.parametrize("n_rows", [400, 20_000])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_rounding_within_and_between_partitions(n_rows, dtype):
    rows, step = np.arange(n_rows), np.spacing(dtype(0.3))
    late = rows >= n_rows // 2
    columns = [0.3 + step * (rows % 2), 0.3 + step * late, 1.0 * late, np.sin(rows)]
    matrix = np.column_stack(columns).astype(dtype)
    table = dd.from_pandas(pd.DataFrame(matrix, columns=list("abcd")), npartitions=4)
    for given in (da.from_array(matrix, (n_rows // 4, 4)), table):
        data = wdro.Problem("absolute", (given, matrix[:, 3])).task.data
        assert_allclose(data.variance, [0, 0, 0.25, 0.5], rtol=0.01)


@each(PREDICTORS)
@pytest.mark.parametrize("form", ["array", "float32 column"])
def test_a_rounded_column_is_as_good_as_a_constant_one(model, form):
    dtype = np.float64 if form == "array" else np.float32
    noisy = dtype(0.3) + np.spacing(dtype(0.3)) * np.digitize(Y, [-1, 1]).astype(dtype)

    def with_column(values):
        table = pd.DataFrame(X, columns=list("abc")).assign(d=values)
        return table.to_numpy() if form == "array" else table

    found, expected = fit(model, with_column(noisy)), fit(model, with_column(dtype(0.3)))
    new = with_column(dtype(0.31))
    assert_allclose(output(found, new), output(expected, new), atol=1e-4)
    if isinstance(model, wdro.Prescriber):
        assert_allclose(found.adjusted_means_, expected.adjusted_means_, atol=1e-6)
        assert found.recommend(with_column(dtype(0.3))).supported.all()


def test_a_column_that_reveals_the_action_only_by_rounding_is_accepted():
    action = np.arange(150) % 2
    rows = np.column_stack([X, np.where(action, 0.3, 0.1 + 0.2)])
    found, expected = (wdro.Prescriber("minimize").fit(given, Y, action) for given in (rows, X))
    assert_allclose(found.adjusted_means_, expected.adjusted_means_, atol=1e-3)


def test_rounding_in_one_level_of_a_column_gives_no_leverage():
    dose = np.resize([0.3, 0.1 + 0.2, 0.3, 0.1 + 0.2, 0.6], 150)
    found, expected = (
        wdro.OutlierDetector().fit(rows, Y).rank(rows, Y, 150)
        for rows in (np.column_stack([X, dose]), np.column_stack([X, dose.round(9)]))
    )
    assert_allclose(np.sort(found.leverage), np.sort(expected.leverage))


def test_a_rounded_column_joins_no_cluster():
    rows = np.column_stack([X, 0.3 + np.spacing(0.3) * (X[:, 0] // 50)])
    assert wdro.GWGLRegressor("cluster", n_groups=1).fit(rows, Y).groups_[3] == ["x3"]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_rounded_response_has_no_outliers_and_no_slope(dtype):
    y = dtype(0.3) + np.spacing(dtype(0.3)) * (X[:, 0] > 190).astype(dtype)
    assert not wdro.OutlierDetector().fit(X, y).flag(X, y).any()
    assert wdro.DRORegressor("squared").fit(X, y).target_scale_ == 1


@pytest.mark.parametrize("order", [1, 2, 50, np.inf])
@pytest.mark.parametrize("columns", [1, 2])
def test_rounding_in_the_masses_is_no_move(order, columns):
    def distance(a, b, **weights):
        a, b = (np.outer(points, np.ones(columns)) for points in (a, b))
        return wdro.wasserstein_distance(a, b, "linf", order, **weights)

    many = np.repeat([0.0, 100], 500_000 if columns == 1 else 100_000)
    assert distance(many, [0, 100]) == 0
    assert distance(many, [0, 100], a_weight=np.resize([0.1, 0.7], many.size)) == 0
    assert distance([0, 0, 100], [0, 100], a_weight=[0.1, 0.2, 0.3]) == 0
    assert distance([0, 1e6], [0], a_weight=[1, 0]) == 0
    # Small masses that are real.
    for points, weight, length, mass in [
        ([0, 100, 170], [1, 1, 2e-20], 70, 1e-20),
        ([0, 40, 100], [1, 2e-20, 1], 40, 1e-20),
        ([0, 100], [1, 1 + 4e-11], 100, 1e-11),
    ]:
        expected = length * mass ** (1 / order)
        assert distance(points, [0, 100], a_weight=weight) == pytest.approx(expected, 1e-3, 0)
        assert distance([0, 100], points, b_weight=weight) == pytest.approx(expected, 1e-3, 0)


@pytest.mark.parametrize("order", [1, 3, 40, np.inf])
def test_the_distance_against_exact_fractions(order):
    rng = np.random.default_rng(1)
    for _ in range(40):
        a, b = np.sort(rng.integers(0, 30, 7)), np.sort(rng.integers(0, 30, 4))
        p, q = rng.integers(1, 4, 7), rng.integers(1, 4, 4)
        moves = np.abs(np.repeat(a, p * q.sum()) - np.repeat(b, q * p.sum())).tolist()
        expected = max(moves)
        if order < np.inf:
            expected = Fraction(sum(move**order for move in moves), len(moves)) ** (1 / order)
        for form in (np.asarray, lambda x: np.column_stack([x, 0 * x])):
            found = wdro.wasserstein_distance(
                form(a)[::-1], form(b), order=order, a_weight=p[::-1] / 10, b_weight=q / 7
            )
            assert found == pytest.approx(expected, rel=1e-7)

"""The matrix of features: its check, its compiled view and its products."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import assert_all_finite, check_array

from wdro_fw._native import core
from wdro_fw.data.arrays import Array, unmasked
from wdro_fw.data.column_errors import ColumnError, read_each
from wdro_fw.data.dates import in_days, is_temporal
from wdro_fw.data.filter_lock import FILTER_LOCK
from wdro_fw.data.frames import as_table

MOST_DENSE_ENTRIES = 300_000_000


def view_rows(X: Any) -> Any:
    """The compiled view of a float matrix. It copies only what the passes cannot read in place."""
    if not sparse.issparse(X):
        is_readable = X.flags.aligned and X.itemsize in X.strides
        return core.dense_rows(X if is_readable else X.copy())
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    index = np.promote_types(X.indices.dtype, X.indptr.dtype)
    return core.sparse_rows(
        np.ascontiguousarray(X.data, np.float64),
        np.ascontiguousarray(X.indices, index),
        np.ascontiguousarray(X.indptr, index),
        X.shape[1],
    )


def as_dense(X: Any) -> Array:
    if not sparse.issparse(X):
        return np.asarray(X, np.float64)
    if X.shape[0] * X.shape[1] > MOST_DENSE_ENTRIES:
        raise ValueError(
            f"This needs X in dense form, {X.shape[0]:,} x {X.shape[1]:,}, and the limit is "
            f"{MOST_DENSE_ENTRIES:,} entries. Use fewer rows, or merge rare levels."
        )
    return np.asarray(X.toarray(), np.float64)


def linear_scores(rows: Any, coef: Array, intercept: Array | float, n_threads: int) -> Array:
    """X @ coef.T + intercept, summed in float64 without converting X."""
    origin = np.zeros(coef.shape[-1])
    if coef.ndim == 1:
        return np.asarray(rows.multiply(origin, coef, n_threads) + intercept)
    return np.column_stack([rows.multiply(origin, row, n_threads) for row in coef]) + intercept


def as_matrix(X: Any, must_be_finite: bool = False) -> Any:
    """A float array or a CSR matrix without duplicates. Masked cells become NaN.

    A fit leaves finiteness to its first compiled pass, which names the column.
    """
    given, X = X, unmasked(X)
    if is_temporal(X):
        X = in_days(X)
    if sparse.issparse(X) and not (X := X.tocsr()).has_canonical_format:
        # SciPy would sum the duplicates in place, even to compare or convert the matrix.
        X = X.copy()
        X.sum_duplicates()
    if type(X) in (np.ndarray, np.memmap) and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        X = np.asarray(X, np.float32 if X.dtype.type is np.float32 else np.float64)
    else:
        with FILTER_LOCK:
            dtypes = [np.float64, np.float32]
            try:
                X = check_array(X, "csr", dtype=dtypes, ensure_all_finite=False, input_name="X")
            except (TypeError, ValueError):
                if (table := as_table(given)) is not None:
                    read_each(_check_numeric, table.iter_columns())
                raise
    if must_be_finite:
        assert_all_finite(X, input_name="X")
    return X


def _check_numeric(series: Any) -> None:
    if not (series.dtype.is_numeric() or series.dtype.is_boolean()):
        raise ColumnError.of(
            series.name,
            f"must hold numbers here, but has the type {series.dtype}",
            "Convert it, or drop it. Only an estimator that is fitted on a table encodes it.",
        )

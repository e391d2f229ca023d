"""What the columns of the encoded matrix are like, dense or sparse."""

from typing import Any

import numpy as np
from scipy import sparse

from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.data.dataset import spread_rows
from wdro_fw.data.matrix import as_dense

MOST_ROWS = 5000


def light_radius(X: Any) -> float:
    """The weight of about one row for each coefficient: it steadies a fit, and shrinks no group.

    The automatic radius serves the mean loss, to which a small group hardly matters.
    """
    return float(np.sqrt(X.shape[1] + 1) / X.shape[0])


def some_rows(n_rows: int, most: int) -> IndexArray:
    return np.flatnonzero(spread_rows(0, n_rows, most / max(n_rows, 1)))


def non_indicators(X: Any) -> IndexArray:
    """The columns with values other than 0 and 1. The others need never be made dense."""
    if sparse.issparse(X):
        return np.unique(X.indices[(X.data != 0) & (X.data != 1)]).astype(np.intp)
    return np.flatnonzero(((X != 0) & (X != 1)).any(axis=0))


def typical_row(X: Any) -> Array:
    """Each indicator's share, and each other column's median."""
    X = X[some_rows(X.shape[0], MOST_ROWS)]
    row, numbers = np.ravel(X.mean(axis=0, dtype=np.float64)), non_indicators(X)
    row[numbers] = np.median(as_dense(X[:, numbers]), axis=0)
    return row


def unusual_counts(X: Any) -> Array:
    """For each column, how many rows differ from its median."""
    ones, numbers = np.ravel((X == 1).sum(axis=0)), non_indicators(X)
    counts, values = np.minimum(ones, X.shape[0] - ones), as_dense(X[:, numbers])
    counts[numbers] = (values != np.median(values, axis=0)).sum(axis=0)
    return np.asarray(counts)


def singled_out(X: Any) -> Mask:
    """The rows that have a column to themselves, which would fit them whatever their response."""
    is_nonzero, is_one = X != 0, X == 1
    only_here = np.ravel(is_nonzero.sum(axis=0)) == 1
    all_but_here = np.ravel(is_one.sum(axis=0)) == X.shape[0] - 1
    lacking = all_but_here.sum() - np.ravel(is_one[:, all_but_here].sum(axis=1))
    return np.asarray(np.ravel(is_nonzero[:, only_here].sum(axis=1)) + lacking > 0)

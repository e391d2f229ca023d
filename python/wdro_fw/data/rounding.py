"""Values that are one number, apart from rounding."""

from typing import Any

import numpy as np

from wdro_fw.data.arrays import IndexArray
from wdro_fw.data.matrix import as_dense

# Values that span no more than this share of their size differ only by rounding. It is 16 units in
# the last place, or 8 for float32, which has few digits to spare.
ROUNDING, SINGLE_ROUNDING = 2.0**-48, 2.0**-20


def rounding_of(values: Any) -> float:
    return SINGLE_ROUNDING if values.dtype.type is np.float32 else ROUNDING


def is_rounding(low: Any, high: Any, share: Any = ROUNDING) -> Any:
    """Whether the values from `low` to `high` are one number, apart from rounding."""
    return high / 2 - low / 2 <= share / 2 * np.maximum(np.abs(low), np.abs(high))


def levelled(values: Any) -> Any:
    """`values`, or a copy in which each column that is constant apart from rounding is constant."""
    low, high = values.min(axis=0), values.max(axis=0)
    is_level = (low < high) & is_rounding(low, high, rounding_of(values))
    return np.where(is_level, low, values) if is_level.any() else values


def with_constants(X: Any, columns: IndexArray, rows: IndexArray | None = None) -> Any:
    """A copy of X in which these columns repeat their first value, in all rows or in those given.

    A sparse matrix must store each of those cells.
    """
    if columns.size == 0:
        return X
    X, rows = X.copy(), np.arange(X.shape[0]) if rows is None else rows
    X[np.ix_(rows, columns)] = as_dense(X[np.ix_(rows[:1], columns)])
    return X

"""A masked array, read as a table of numbers whose masked cells are empty."""

from typing import Any

import numpy as np

from wdro_fw.data.arrays import Array
from wdro_fw.data.matrix import as_matrix
from wdro_fw.data.tables.columns import Column, NumberColumn
from wdro_fw.data.tables.encoding import Encoding
from wdro_fw.data.tables.median import RowWeights


def is_masked(X: Any) -> bool:
    """Whether X is a masked array, or a list of masked rows."""
    return any(map(np.ma.isMaskedArray, _parts(X)))


def has_masked_cells(X: Any) -> bool:
    return is_masked(X) and any(map(np.ma.is_masked, _parts(X)))


def _parts(X: Any) -> Any:
    return X if isinstance(X, list | tuple) else [X]


def learn_masked(X: Any, weight: Array | None) -> tuple[Encoding, Any]:
    """The encoding and the matrix. With nothing masked it keeps the medians, for later rows."""
    values, has_gaps = as_matrix(X), has_masked_cells(X)
    _check_values(values, may_be_empty=has_gaps)
    weights = RowWeights(len(values), weight)
    columns: list[Column] = [
        NumberColumn.learn(f"x{j}", np.asarray(column, np.float64), weights)
        for j, column in enumerate(values.T)
    ]
    encoding = Encoding(columns)
    return encoding, encode_array(encoding, values) if has_gaps else values


def encode_array(encoding: Encoding, values: Any) -> Any:
    """For an encoding of numbers alone. NaN marks the empty cells."""
    _check_values(values, may_be_empty=True)
    pairs: Any = zip(encoding.columns, values.T, strict=True)
    return np.hstack([column.encode(cells) for column, cells in pairs], dtype=values.dtype)


def _check_values(values: Array, may_be_empty: bool) -> None:
    if (is_bad := np.isinf(values) if may_be_empty else ~np.isfinite(values)).any():
        row, column = np.argwhere(is_bad)[0]
        kind = "NaN" if np.isnan(values[row, column]) else "infinity"
        raise ValueError(
            f"X contains {kind} in column {column}, first in row {row}. Correct those cells, or "
            "mask them to have them imputed."
        )

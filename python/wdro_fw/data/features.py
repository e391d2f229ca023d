"""Reads X as features: an array, a sparse matrix, a raw table or a Dask collection."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from wdro_fw.data.arrays import Array
from wdro_fw.data.dates import in_days, is_temporal
from wdro_fw.data.filter_lock import FILTER_LOCK
from wdro_fw.data.frames import as_table
from wdro_fw.data.matrix import as_dense, as_matrix
from wdro_fw.data.partitioned.blocks import check_collection, is_dask
from wdro_fw.data.partitioned.tables import encoded_lazily, learn_lazily
from wdro_fw.data.rounding import SINGLE_ROUNDING, is_rounding, with_constants
from wdro_fw.data.tables.columns import NumberColumn
from wdro_fw.data.tables.encoding import Encoding, check_columns, learn_encoding
from wdro_fw.data.tables.masked import is_masked, learn_masked
from wdro_fw.data.weights import check_sample_weight


@dataclass(frozen=True)
class Features:
    """X as a matrix or a Dask collection. `encoding` is None for a plain array."""

    matrix: Any
    encoding: Encoding | None
    is_masked: bool = False

    @cached_property
    def names(self) -> list[str] | None:
        return self.encoding.encoded_names if self.encoding else None


def learn_features(X: Any, categorical: Any, sample_weight: Any) -> Features:
    if is_dask(X):
        if hasattr(X, "columns"):
            encoding = learn_lazily(X, categorical, sample_weight)
            return Features(X if _is_plain(encoding, X) else encoded_lazily(encoding, X), encoding)
        check_collection(X)
    with FILTER_LOCK:
        if (table := as_table(X)) is not None:
            weight = weight_or_none(sample_weight, len(table))
            encoding, matrix = learn_encoding(table, categorical, weight)
            return Features(_level_singles(table, encoding, matrix, weight), encoding)
    if categorical is not None:
        raise ValueError(
            "categorical names columns, so X must be a pandas or Polars table, or one of Arrow."
        )
    if is_dask(X):
        return Features(X, None)
    if is_temporal(X):
        X = np.ma.masked_invalid(in_days(X))
    if not is_masked(X):
        return Features(as_matrix(X), None)
    with FILTER_LOCK:
        encoding, matrix = learn_masked(X, weight_or_none(sample_weight, len(X)))
    return Features(matrix, encoding, is_masked=True)


def encode_new_rows(
    X: Any, encode: Callable[[Any], Any], encoding: Encoding | None, by_name: bool, width: int
) -> Any:
    """`encode(X)`, or for a Dask collection a lazy one with the columns that this would give."""
    if not is_dask(X):
        return encode(X)
    if encoding and by_name and hasattr(X, "columns"):
        check_columns(X.columns, encoding.names)
        return encoded_lazily(encoding, X)
    if encoding and not encoding.is_identity:
        raise ValueError("The fit encoded a table, so X must be a Dask DataFrame.")
    check_collection(X)
    if X.shape[1] != width:
        raise ValueError(f"X has {X.shape[1]} columns, but the fit had {width}.")
    return X


def _is_plain(encoding: Encoding, X: Any) -> bool:
    return encoding.is_identity and all(dtype.kind in "biuf" for dtype in X.dtypes)


def weight_or_none(sample_weight: Any, n_rows: int) -> Array | None:
    return None if sample_weight is None else check_sample_weight(sample_weight, n_rows)


def _level_singles(table: Any, encoding: Encoding, matrix: Any, weight: Array | None) -> Any:
    """The matrix is of float64, where the rounding of a float32 column would pass for data."""
    numbers = np.flatnonzero([isinstance(column, NumberColumn) for column in encoding.columns])
    columns = np.searchsorted(encoding.source, numbers)
    rows = np.arange(len(table)) if weight is None else np.flatnonzero(weight)
    for chosen in (rows[:16], rows):  # the first few clear nearly every column
        values = as_dense(matrix[np.ix_(chosen, columns)])
        low, high = values.min(axis=0), values.max(axis=0)
        is_level = is_rounding(low, high, SINGLE_ROUNDING)
        is_level &= (low < high) | (chosen.size < rows.size)
        pairs = zip(numbers.tolist(), is_level.tolist(), strict=True)
        is_single = [
            flag and table.get_column(encoding.columns[j].name).dtype == nw.Float32
            for j, flag in pairs
        ]
        numbers, columns = numbers[is_single], columns[is_single]
        if columns.size == 0:
            return matrix
    return with_constants(matrix, columns, rows)

"""What can be done with any rows, whether they are in memory or in a Dask collection."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from wdro_fw.data.alignment import check_same_order
from wdro_fw.data.filter_lock import FILTER_LOCK
from wdro_fw.data.frames import as_table
from wdro_fw.data.matrix import as_matrix
from wdro_fw.data.partitioned.blocks import Blocks, is_dask, map_blocks, read_together
from wdro_fw.data.partitioned.columns import are_dask_columns, lazy_columns
from wdro_fw.data.partitioned.dataset import PartitionedDataset
from wdro_fw.exceptions import NotInMemory


def require_in_memory(rows: Any, needs: str = "This needs", advice: str = "") -> None:
    """`rows` are a user's X or a dataset. The error starts with `needs`."""
    if is_dask(rows) or isinstance(rows, PartitionedDataset):
        raise NotInMemory(needs, advice)


def is_single_row(X: Any) -> bool:
    """As far as is known without computing anything."""
    return not is_dask(X) and getattr(X, "shape", ())[:1] == (1,)


def typed_table(X: Any) -> Any:
    """A table with the columns and types of X, and perhaps no rows. None for an array."""
    return as_table(X._meta if are_dask_columns(X) else X)


def threads_per_call(matrix: Any, n_threads: int | None) -> int | None:
    """For a function that is mapped over these rows. Dask already runs its calls in parallel."""
    return 1 if is_dask(matrix) else n_threads


def map_rows(function: Callable[[Any], Any], matrix: Any) -> Any:
    """The matrix that `function` makes of this one, row by row. It is lazy if that is."""
    if not is_dask(matrix):
        return function(matrix)
    return map_blocks(partial(_of_block, function, False), matrix)


def predict_rows(function: Callable[[Any], Any], matrix: Any, name: str) -> Any:
    """As `map_rows`, for finite rows. A Dask table gives a Series of this name, or a table."""
    if not is_dask(matrix):
        return function(matrix)
    of_block = partial(_of_block, function, True)
    if not are_dask_columns(matrix):
        return map_blocks(of_block, matrix)
    return lazy_columns(of_block, name, matrix, example=function(np.zeros((1, matrix.shape[1]))))


def score_rows(function: Callable[[Any, Any], Any], matrix: Any, y: Any, name: str) -> Any:
    """As `predict_rows`, for a number that depends on each row's y too."""
    if are_dask_columns(matrix, y):
        return lazy_columns(partial(_of_labelled, function), name, matrix, y)
    if is_dask(matrix):
        return Blocks.of(matrix, y, None).map(lambda _, X, y, __: function(as_matrix(X), y))
    return function(matrix, y)


def fetch_together(predicted: Any, y: Any, weight: Any) -> tuple[Any, Any, Any]:
    """The three in memory, and still row for row."""
    if not is_dask(predicted):
        return predicted, y, weight
    import dask

    parts = read_together(predicted, y, weight)
    return dask.compute(*(p.to_dask_array() if are_dask_columns(p) else p for p in parts))


def _of_block(function: Callable[[Any], Any], must_be_finite: bool, block: Any) -> Any:
    return function(as_matrix(block, must_be_finite))


def _of_labelled(function: Callable[[Any, Any], Any], X: Any, y: Any) -> Any:
    with FILTER_LOCK:
        check_same_order("X", X.index, "y", y.index)
    return function(as_matrix(X, must_be_finite=True), y)

"""Dask collections as aligned blocks of rows, and passes over them."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any
from uuid import uuid4

import numpy as np

from wdro_fw.data.alignment import check_same_order
from wdro_fw.data.arrays import as_array, as_floats
from wdro_fw.data.checks import some_of
from wdro_fw.data.filter_lock import FILTER_LOCK
from wdro_fw.data.frames import column_names
from wdro_fw.data.partitioned.columns import are_dask_columns, boxes_of
from wdro_fw.data.vectors import check_one_column

FAN_IN = 8


def is_dask(value: Any) -> bool:
    return "dask.base" in sys.modules and bool(sys.modules["dask.base"].is_dask_collection(value))


def check_collection(X: Any) -> None:
    if hasattr(X, "columns"):
        if others := [name for name, dtype in X.dtypes.items() if dtype.kind not in "biuf"]:
            raise ValueError(
                "A Dask table must be numeric, and these columns are not: "
                f"{some_of(others, len(others))}. Encode them first, as with "
                "dask.dataframe.get_dummies."
            )
    elif getattr(X, "ndim", None) != 2 or not hasattr(X, "rechunk"):
        raise ValueError("X must be a Dask DataFrame, or a Dask array with two dimensions.")


def _in_floats(table: Any) -> Any:
    """float32 is kept, since it tells how much of a difference is rounding."""
    is_single = all(dtype == np.float32 for dtype in table.dtypes)
    return table.astype(np.float32 if is_single else np.float64)


def as_row_blocks(X: Any) -> Any:
    """A Dask array that is split by rows only."""
    check_collection(X)
    if hasattr(X, "columns"):
        X = _in_floats(X).to_dask_array()
    return X.rechunk({1: -1}) if X.numblocks[1] > 1 else X


def read_together(X: Any, y: Any, weight: Any) -> list[Any]:
    """Arrays in place of a Dask table or series, and of the Dask series that go with its rows.

    Converted one by one, each would repeat any merge or shuffle behind it, and so come in an order
    of its own.
    """
    given = [X, y, weight]
    shared = [k for k, part in enumerate(given) if are_dask_columns(X, part)]
    if len(shared) > 1:
        others = {("X", "y", "sample_weight")[k]: given[k] for k in shared[1:]}
        for name, other in others.items():
            check_one_column(name, other._meta.shape, column_names(other))
        boxes = boxes_of(partial(_packed, list(others)), X, *others.values())
        for position, k in enumerate(shared):
            meta = _as_numpy(given[k]._meta, k)
            widths = given[k].shape[1:]
            given[k] = boxes.map_blocks(
                itemgetter(position),
                new_axis=[1] * len(widths),
                chunks=(boxes.chunks[0], *widths),
                meta=meta,
            )
    return given


def _packed(names: list[str], X: Any, *columns: Any) -> Any:
    with FILTER_LOCK:
        for name, column in zip(names, columns, strict=True):
            check_same_order("X", X.index, name, column.index)
    box = np.empty(1 + len(columns), object)
    for k, part in enumerate([X, *columns]):
        box[k] = _as_numpy(part, k)
    return box


def _as_numpy(part: Any, position: int) -> Any:
    if position == 0 and part.ndim == 2:
        check_collection(part)
        part = _in_floats(part)
    return part.to_numpy()


def _aligned(name: str, values: Any, X: Any) -> Any:
    import dask.array as da

    columns = column_names(values)
    if hasattr(values, "to_dask_array"):
        values = values.to_dask_array()
    elif not is_dask(values):
        values = as_array(values, as_objects=True)
        values = da.from_array(values.astype(object) if values.dtype.kind == "T" else values, -1)
    check_one_column(name, values.shape, columns)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.ndim != 1:
        raise ValueError(f"{name} must have one dimension; got the shape {values.shape}.")
    if np.isnan([X.shape[0], values.shape[0]]).all() and values.numblocks[0] == X.numblocks[0]:
        return values  # both come from one table; each pass checks their lengths
    for array in (X, values):
        if np.isnan(array.shape[0]):
            array.compute_chunk_sizes()
    if X.shape[0] != values.shape[0]:
        raise ValueError(
            f"X and {name} have inconsistent numbers of samples: {X.shape[0]} and {len(values)}."
        )
    return values.rechunk([X.chunks[0]])


@dataclass(frozen=True)
class Blocks:
    """Block k of each array holds the same rows. `weight` may be None."""

    X: Any
    y: Any
    weight: Any

    @classmethod
    def of(cls, X: Any, y: Any, weight: Any) -> "Blocks":
        if y is None:
            raise ValueError("Fitting requires y to be passed, but the target y is None.")
        X, y, weight = read_together(X, y, weight)
        if weight is not None and not is_dask(weight):
            weight = as_floats("sample_weight", weight, np.ndim(weight))
        X = as_row_blocks(X).copy()
        return cls(
            X, _aligned("y", y, X), None if weight is None else _aligned("sample_weight", weight, X)
        )

    def reduce(
        self, of_block: Callable[..., Any], merge: Callable[[list[Any]], Any], with_X: bool = True
    ) -> Any:
        """One pass: `of_block(k, X, y, weight)` runs where each block is, and a tree merges them.

        The tree has a fixed shape, so the result does not depend on which worker ran what.
        """
        import dask

        boxes = self._by_block(partial(_boxed, of_block), with_X, object)
        parts, merged = list(boxes.to_delayed()), dask.delayed(partial(_merged, merge))
        while len(parts) > 1:
            parts = [merged(*parts[k : k + FAN_IN]) for k in range(0, len(parts), FAN_IN)]
        return parts[0].compute()[0]

    def map(self, of_block: Callable[..., Any], with_X: bool = True) -> Any:
        """A lazy array with a number for each row, from `of_block(k, X, y, weight)`."""
        return self._by_block(partial(_numbers, of_block), with_X, np.float64)

    def _by_block(self, function: Callable[..., Any], with_X: bool, dtype: type) -> Any:
        import dask.array as da

        inputs = [(self.X if with_X else None, "ij"), (self.y, "i"), (self.weight, "i")]
        return da.blockwise(
            function,
            "i",
            *(da.arange(self.X.numblocks[0], chunks=1), "i"),
            *(item for array, axes in inputs for item in (array, None if array is None else axes)),
            concatenate=True,
            align_arrays=False,
            adjust_chunks={"i": self.X.chunks[0]},
            meta=np.empty(0, dtype),
            name=f"wdro-pass-{uuid4().hex}",
        )


def _boxed(of_block: Callable[..., Any], number: Any, X: Any, y: Any, weight: Any) -> list[Any]:
    try:
        if any(part is not None and part.shape[0] != len(y) for part in (X, weight)):
            raise ValueError("X, y and sample_weight have inconsistent numbers of samples.")
        return [of_block(int(number[0]), X, y, weight)]
    except ValueError as error:
        raise ValueError(f"In partition {number[0]}: {error}") from error


def _numbers(of_block: Callable[..., Any], number: Any, X: Any, y: Any, weight: Any) -> Any:
    is_empty = len(y) == 0 and (X is None or len(X) == 0)
    return np.empty(0) if is_empty else _boxed(of_block, number, X, y, weight)[0]


def _merged(merge: Callable[[list[Any]], Any], *boxes: list[Any]) -> list[Any]:
    return [merge([box[0] for box in boxes])]


def joined(lists: list[list[Any]]) -> list[Any]:
    return [item for items in lists for item in items]


def map_blocks(function: Callable[[Any], Any], X: Any) -> Any:
    """A lazy array with `function` of each block of rows."""
    X = as_row_blocks(X)
    meta = function(np.zeros((1, X.shape[1]), X.dtype))[:0]
    shape = {"drop_axis": 1} if meta.ndim == 1 else {"chunks": (X.chunks[0], meta.shape[1:])}
    return X.map_blocks(partial(_unless_empty, function, meta), meta=meta, **shape)


def _unless_empty(function: Callable[[Any], Any], empty: Any, block: Any) -> Any:
    return function(block) if block.shape[0] else empty

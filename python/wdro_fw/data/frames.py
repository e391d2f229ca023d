"""Tables and columns of any library: their names, and their cells for NumPy."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from wdro_fw.data.filter_lock import FILTER_LOCK

# Polars has no NumPy type for these.
LONG_INTEGERS = ("Int128", "UInt128")


def _in_chunks(value: Any) -> Any:
    """Of Arrow's types, narwhals reads only the Table and the ChunkedArray."""
    if (pa := nw.dependencies.get_pyarrow()) is None:
        return value
    if isinstance(value, pa.RecordBatch):
        return pa.Table.from_batches([value])
    return pa.chunked_array([value]) if isinstance(value, pa.Array) else value


def column_names(value: Any) -> list[Any] | None:
    """None unless it is a table, in memory or lazy."""
    if not hasattr(value, "columns"):
        return None
    value = _in_chunks(value)
    # narwhals refuses the repeated names that pandas allows, and needs a plugin for Dask.
    is_read = nw.dependencies.is_into_dataframe(value) and not hasattr(value, "iloc")
    return list((nw.from_native(value, eager_only=True) if is_read else value).columns)


def as_table(X: Any) -> Any:
    """A narwhals frame, or None if X is not a table."""
    if nw.dependencies.is_polars_lazyframe(X):
        raise ValueError("X is a LazyFrame; call its collect() first.")
    if not nw.dependencies.is_into_dataframe(X := _in_chunks(X)):
        return None
    table = nw.from_native(X, eager_only=True)
    if not table.implementation.is_pandas_like():
        return table
    with FILTER_LOCK:
        # pandas holds big-endian columns, as from a FITS file, but cannot work on them.
        dtypes = X.dtypes.tolist()
        plain = {dtype for dtype in dtypes if isinstance(dtype, np.dtype)}
        if not (swapped := {d for d in plain if not d.isnative}):
            return table
        pairs = zip(X.columns, dtypes, strict=True)
        native = {name: dtype.newbyteorder("=") for name, dtype in pairs if dtype in swapped}
        return nw.from_native(X.astype(native), eager_only=True)


def for_numpy(value: Any) -> Any:
    """An array in place of a column or a table that NumPy would misread. Others are left alone."""
    if not type(value).__module__.startswith(("pyarrow", "polars")):
        return value
    value = _in_chunks(value)
    if nw.dependencies.is_pyarrow_chunked_array(value):
        return np.asarray(decoded(value))
    if nw.dependencies.is_polars_series(value) and str(value.dtype) in LONG_INTEGERS:
        return np.array(value.to_list(), object)
    if nw.dependencies.is_pyarrow_table(value) and value.num_columns:
        return np.column_stack([*map(for_numpy, value.columns)])
    if nw.dependencies.is_polars_dataframe(value) and any(
        str(dtype) in LONG_INTEGERS for dtype in set(value.dtypes)
    ):
        return np.column_stack([*map(for_numpy, value.iter_columns())])
    return value


def decoded(column: Any) -> Any:
    """An Arrow ChunkedArray of plain values.

    NumPy would give a dictionary's nulls the value of a level, and few of Arrow's own functions
    take the views of strings that Polars exports.
    """
    pa = nw.dependencies.get_pyarrow()
    is_encoded = pa.types.is_dictionary(column.type)
    plain = column.type.value_type if is_encoded else column.type
    plain = pa.large_string() if pa.types.is_string_view(plain) else plain
    if not is_encoded:
        return column.cast(plain)
    chunks = [chunk.dictionary.cast(plain).take(chunk.indices) for chunk in column.chunks]
    return pa.chunked_array(chunks, plain)

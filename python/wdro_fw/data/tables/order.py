"""The order that a category declares for its levels."""

from collections.abc import Iterable
from typing import Any

import narwhals.stable.v2 as nw

from wdro_fw.data.tables.cells import tidy
from wdro_fw.data.tables.levels import level_name

#: The names of the levels, lowest first. None for a column that declares no order.
Order = tuple[str, ...] | None


def declared_order(series: Any) -> Order:
    """Of an ordered pandas category, a Polars Enum or an ordered Arrow dictionary."""
    if series.dtype == nw.Enum:
        return _names(series.dtype.categories)
    if series.dtype != nw.Categorical:
        return None
    column, pa = series.to_native(), nw.dependencies.get_pyarrow()
    if hasattr(getattr(column, "dtype", None), "pyarrow_dtype"):
        column = pa.chunked_array(pa.array(column))
    if not (nw.dependencies.is_pyarrow_chunked_array(column) and column.type.ordered):
        return None
    return common_order(_names(chunk.dictionary.to_pylist()) for chunk in column.chunks)


def common_order(orders: Iterable[Order]) -> Order:
    """Of the parts of a column: the longest, if each of the others only leaves out levels."""
    distinct = set(orders)
    if not distinct or None in distinct:
        return None
    known = [order for order in distinct if order is not None]
    longest = max(known, key=len)
    agree = all(order == tuple(filter(set(order).__contains__, longest)) for order in known)
    return longest if agree else None


def _names(levels: Iterable[Any]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(level_name(tidy(level)) for level in levels))

"""Arguments whose labels are in another order: columns are matched, and rows are refused."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from itertools import combinations
from typing import Any

import narwhals.stable.v2 as nw

from wdro_fw.contracts.supports import Polyhedron, Region
from wdro_fw.data.checks import FILTER_LOCK, by_label, check_same_order, labels_of
from wdro_fw.data.partitioned.blocks import is_dask
from wdro_fw.norms.groups import GroupNorm
from wdro_fw.norms.weighted import Mahalanobis, Weighted, square_by_label

# These fields have one entry per face or per group.
NOT_BY_COLUMN: dict[type, str] = {Polyhedron: "d", GroupNorm: "weights"}


def in_column_order(part: Any, columns: Any) -> Any:
    """An ambiguity set, a norm or a region, or a copy with its labelled fields in that order."""
    if columns is None or not is_dataclass(part) or isinstance(part, type):
        return part
    changes = {}
    for field in fields(part):
        if not field.init or NOT_BY_COLUMN.get(type(part)) == field.name:
            continue
        given, name = getattr(part, field.name), f"{field.name} of {type(part).__name__}"
        if is_dataclass(given):
            ordered = in_column_order(given, columns)
        elif isinstance(part, Mahalanobis):
            ordered = square_by_label(name, given, columns)
        elif isinstance(given, Mapping) and not isinstance(part, Weighted | Region):
            ordered = given  # its keys need not name columns
        else:
            ordered = by_label(name, given, columns)
        if ordered is not given:
            changes[field.name] = ordered
    return replace(part, **changes) if changes else part


def matched(name: str, given: Any, reference: Any) -> Any:
    """`given`, in the order of the columns of a table or of the entries of a Series."""
    return by_label(name, given, labels_of(reference))


def check_rows(**arguments: Any) -> None:
    """Refuse two arguments that have the same row labels in different orders.

    Labels that are not the same ones, as after reset_index, say nothing about the order.
    """
    local = {name: value.index for name, value in arguments.items() if _is_pandas(value)}
    if not local:
        return  # Dask tables alone are compared partition by partition, as they are read
    indexes = {
        name: local[name] if name in local else value.index.compute()
        for name, value in arguments.items()
        if name in local or (is_dask(value) and hasattr(value, "to_dask_array"))
    }
    with FILTER_LOCK:
        for first, second in combinations(indexes, 2):
            check_same_order(first, indexes[first], second, indexes[second], first not in local)


def _is_pandas(value: Any) -> bool:
    return nw.dependencies.is_pandas_dataframe(value) or nw.dependencies.is_pandas_series(value)

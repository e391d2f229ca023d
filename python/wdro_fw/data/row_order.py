"""Refuses arguments whose row labels are in different orders."""

from itertools import combinations
from typing import Any

import narwhals.stable.v2 as nw

from wdro_fw.data.alignment import check_same_order
from wdro_fw.data.filter_lock import FILTER_LOCK
from wdro_fw.data.partitioned.blocks import is_dask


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

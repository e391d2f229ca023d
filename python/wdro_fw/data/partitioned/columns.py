"""New columns for a Dask DataFrame.

Dask joins an array to a table by row labels. That pairs the wrong rows where partitions repeat
them, as those of CSV files do. A Series that is mapped from the table needs no join.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from wdro_fw.data.arrays import Array


def are_dask_columns(X: Any, *others: Any) -> bool:
    """Whether all are Dask DataFrames or Series, with as many partitions."""
    return all(
        hasattr(part, "to_dask_array") and part.npartitions == X.npartitions
        for part in (X, *others)
    )


def lazy_columns(
    function: Callable[..., Array], name: str, X: Any, *others: Any, example: Array | None = None
) -> Any:
    """A Series with `function` of each partition, or a DataFrame if its results are matrices.

    `example` is one of its results. By default they are vectors of floats.
    """
    import pandas as pd

    example = np.zeros(1) if example is None else example
    labelled = partial(pd.Series, name=name) if example.ndim == 1 else pd.DataFrame
    empty = labelled(example).iloc[:0].set_axis(X._meta.index)
    of_partition = partial(_of_partition, function, labelled, empty)
    # A step that keeps all columns stops Dask from reading the series apart, in other partitions.
    X = X.map_partitions(_same, meta=X._meta) if others else X
    return X.map_partitions(of_partition, *others, align_dataframes=False, meta=empty)


def _same(partition: Any) -> Any:
    return partition


def boxes_of(function: Callable[..., Any], X: Any, *others: Any) -> Any:
    """A Dask array whose blocks are the arrays of objects that `function` makes of each partition.

    They pass through a Series, since Dask's optimiser asks each step of a query for its columns.
    """
    import dask
    import pandas as pd

    boxes = X.map_partitions(
        partial(_as_series, function),
        *others,
        align_dataframes=False,
        clear_divisions=True,
        meta=pd.Series(name="boxes", dtype=object),
    )
    # Dask would join small Parquet files by the share of their columns that is read, so that a
    # table and a series no longer had the same partitions.
    with dask.config.set({"optimization.tune.active": False}):
        return boxes.to_dask_array()


def _as_series(function: Callable[..., Any], *parts: Any) -> Any:
    import pandas as pd

    return pd.Series(function(*parts), name="boxes", dtype=object)


def _of_partition(
    function: Callable[..., Array], labelled: Callable[..., Any], empty: Any, X: Any, *others: Any
) -> Any:
    return labelled(function(X, *others), X.index) if len(X) else empty

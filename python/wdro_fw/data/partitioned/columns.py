"""New columns for a Dask DataFrame.

Dask joins an array to a table by row labels. That pairs the wrong rows where partitions repeat
them, as those of CSV files do. A Series that is mapped from the table needs no join.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from wdro_fw.data.arrays import Array


def are_dask_columns(X: Any, *others: Any) -> bool:
    """Whether all are Dask DataFrames or Series, with as many partitions."""
    return all(
        hasattr(part, "to_dask_array") and part.npartitions == X.npartitions
        for part in (X, *others)
    )


def lazy_column(function: Callable[..., Array], name: str, X: Any, *others: Any) -> Any:
    """A Series with `function` of each partition."""
    return X.map_partitions(
        partial(_of_partition, function, name), *others, align_dataframes=False, meta=(name, "f8")
    )


def _of_partition(function: Callable[..., Array], name: str, X: Any, *others: Any) -> Any:
    import pandas as pd

    return pd.Series(function(X, *others) if len(X) else [], X.index, "f8", name)

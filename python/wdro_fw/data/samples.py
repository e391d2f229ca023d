"""Reads samples of an uncertain vector."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import check_array

from wdro_fw.data.arrays import Array, unmasked
from wdro_fw.data.checks import literal
from wdro_fw.data.column_errors import ColumnError, read_each
from wdro_fw.data.dataset import LARGEST_VALUE
from wdro_fw.data.filter_lock import FILTER_LOCK
from wdro_fw.data.frames import as_table
from wdro_fw.data.partitioned.blocks import is_dask
from wdro_fw.data.tables.cells import Cells
from wdro_fw.data.tables.columns import read_numbers
from wdro_fw.data.tables.encoding import in_order


def check_samples(samples: Any, name: str = "samples", has_shape: bool = False) -> Array:
    """An (N, m) array, from an array, a table, or a vector of N scalars. Nothing is imputed.

    With `has_shape`, a sample may be a matrix, which is read row by row.
    """
    samples = samples.compute() if is_dask(samples) else samples
    with FILTER_LOCK:
        if (table := as_table(samples)) is not None and table.columns:
            samples = np.column_stack(read_each(partial(_numbers, name), table.iter_columns()))
        array = check_array(
            unmasked(samples),
            ensure_2d=False,
            allow_nd=has_shape,
            dtype=np.float64,
            input_name=name,
        )
    if max(array.max(), -array.min()) > LARGEST_VALUE:
        raise ValueError(f"{name} has values beyond {LARGEST_VALUE:g}; rescale it.")
    return np.asarray(array.reshape(len(array), -1))


def in_columns(rows: Any, columns: list[Any] | None) -> Any:
    """A table's columns are matched by name, if the first rows had names too."""
    with FILTER_LOCK:
        table = None if columns is None else as_table(rows)
        return rows if table is None or columns is None else in_order(table, columns)


def _numbers(name: str, series: Any) -> Array:
    found = read_numbers(series)
    if isinstance(found, Cells):
        fault = f"must hold numbers, but has {literal(found.not_numbers()[0])}"
        remedy = "Convert it, or drop it."
    elif found.unit == "date":
        fault, remedy = "holds dates, which are no amounts", "Drop it, or make it the index."
    elif (is_empty := np.isnan(found.values)).any():
        fault = f"has empty cells, the first in row {is_empty.argmax()}"
        remedy = "Samples are never imputed: drop or fill those rows."
    else:
        return found.values
    raise ColumnError.of(series.name, f"of {name} {fault}", remedy)

"""Reads samples of an uncertain vector."""

from typing import Any

import numpy as np
from sklearn.utils import check_array

from wdro_fw.data.arrays import Array, unmasked
from wdro_fw.data.checks import literal
from wdro_fw.data.dataset import LARGEST_VALUE
from wdro_fw.data.filter_lock import FILTER_LOCK
from wdro_fw.data.frames import as_table
from wdro_fw.data.partitioned.blocks import is_dask
from wdro_fw.data.tables.cells import Cells
from wdro_fw.data.tables.columns import read_numbers
from wdro_fw.data.tables.encoding import in_order


def check_samples(samples: Any, name: str = "samples") -> Array:
    """An (N, m) array, from an array, a table, or a vector of N scalars. Nothing is imputed."""
    samples = samples.compute() if is_dask(samples) else samples
    with FILTER_LOCK:
        if (table := as_table(samples)) is not None and table.columns:
            samples = np.column_stack([_numbers(series, name) for series in table.iter_columns()])
        array = check_array(unmasked(samples), ensure_2d=False, dtype=np.float64, input_name=name)
    if max(array.max(), -array.min()) > LARGEST_VALUE:
        raise ValueError(f"{name} has values beyond {LARGEST_VALUE:g}; rescale it.")
    return np.asarray(array.reshape(len(array), -1))


def in_columns(rows: Any, columns: list[Any] | None) -> Any:
    """A table's columns are matched by name, if the first rows had names too."""
    with FILTER_LOCK:
        table = None if columns is None else as_table(rows)
        return rows if table is None or columns is None else in_order(table, columns)


def _numbers(series: Any, name: str) -> Array:
    found = read_numbers(series)
    if isinstance(found, Cells):
        raise ValueError(
            f"Column {literal(series.name)} of {name} must hold numbers, but has "
            f"{literal(found.not_numbers()[0])}. Convert it, or drop it."
        )
    values, unit = found
    if unit == "date":
        raise ValueError(
            f"Column {literal(series.name)} of {name} holds dates, which are no amounts. Drop it, "
            "or make it the index."
        )
    if np.isnan(values).any():
        raise ValueError(
            f"Column {literal(series.name)} of {name} has empty cells, the first in row "
            f"{np.isnan(values).argmax()}. Samples are never imputed: drop or fill those rows."
        )
    return values

"""The columns of a table that hold only finite numbers, read all at once.

Reading a column by itself has a fixed cost, which in a table of thousands would outweigh the fit.
"""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from wdro_fw.data.arrays import Array, IndexArray

# With fewer columns, or with more rows, that fixed cost does not show.
FEWEST_COLUMNS, MOST_ROWS = 50, 40_000


class PlainColumns(NamedTuple):
    """Column k of `values` is the table's column `positions[k]`."""

    positions: IndexArray
    values: Array


def plain_columns(table: Any) -> PlainColumns:
    native, (n_rows, width) = table.to_native(), table.shape
    positions = np.zeros(0, np.intp)
    if width >= FEWEST_COLUMNS and n_rows < MOST_ROWS:
        if nw.dependencies.is_pandas_dataframe(native):
            kinds = [isinstance(t, np.dtype) and t.kind in "biuf" for t in native.dtypes.tolist()]
            positions = np.flatnonzero(kinds)
        elif nw.dependencies.is_polars_dataframe(native):
            positions = np.flatnonzero([t.is_float() or t.is_integer() for t in native.dtypes])
    if positions.size == 0:
        return PlainColumns(positions, np.zeros((n_rows, 0)))
    if nw.dependencies.is_pandas_dataframe(native):
        values = (native if positions.size == width else native.iloc[:, positions]).to_numpy(float)
    else:
        values = native[:, positions.tolist()].cast(float).to_numpy()
    is_finite = np.isfinite(values).all(axis=0)
    return PlainColumns(positions[is_finite], values if is_finite.all() else values[:, is_finite])

"""One row of a table, given as a mapping from columns to cells, with little overhead."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from wdro_fw.data.arrays import Array
from wdro_fw.data.column_errors import ColumnError, joined
from wdro_fw.data.matrix import as_dense
from wdro_fw.data.tables.cells import Cells
from wdro_fw.data.tables.columns import Column, NumberColumn, numbers_if_all
from wdro_fw.data.tables.encoding import Encoding, check_columns

PLAIN = frozenset({str, int, float, bool, type(None)})


def is_record(X: Any) -> bool:
    """One kind of sparse matrix is a mapping too."""
    return isinstance(X, Mapping) and not hasattr(X, "shape")


def records_in(X: Any) -> Sequence[Mapping[Any, Any]]:
    """The rows of a mapping or a list of mappings, as JSON has them. Other input has none."""
    if isinstance(X, list | tuple):
        return X if all(map(is_record, X)) else []
    return [X] if is_record(X) else []


def plain_row(table: Any) -> dict[Any, Any] | None:
    """The only row of a pandas or Polars table. None where its types call for the full reading."""
    if nw.dependencies.is_pandas_dataframe(table):
        names, cells = table.columns.tolist(), table.to_numpy(object)[0].tolist()
    elif nw.dependencies.is_polars_dataframe(table):
        names, cells = table.columns, table.row(0)
    else:
        return None
    row = dict(zip(names, cells, strict=True))
    return row if len(row) == len(names) and PLAIN.issuperset(map(type, cells)) else None


def is_typeless(encoding: Encoding, row: Mapping[Any, Any]) -> bool:
    """False if a code has a fraction: its level then depends on its column's type of float."""
    return not any(
        type(code := row.get(column.name)) is float and code % 1 > 0
        for column in encoding.columns
        if not isinstance(column, NumberColumn)
    )


def encode_rows(encoding: Encoding, records: Sequence[Mapping[Any, Any]]) -> Array:
    if len(records) == 1:
        return encode_row(encoding, records[0])
    rows: list[Array] = []
    try:
        rows.extend(encode_row(encoding, record) for record in records)
    except ValueError as error:
        raise ValueError(f"Mapping {len(rows)} of the list cannot be read. {error}") from None
    return np.vstack(rows)


def encode_row(encoding: Encoding, row: Mapping[Any, Any]) -> Array:
    """As `Encoding.apply`. Finite numbers and levels as they were spelt take a short cut."""
    features: list[float] = []
    errors = []
    for column in encoding.columns:
        if column.name not in row:
            check_columns(row, encoding.names)
        cell = row[column.name]
        if isinstance(column, NumberColumn):
            if column.unit == "number" and type(cell) in (float, int) and -1e308 < cell < 1e308:
                features += (cell, 0.0) if column.empty_cells else (cell,)
                continue
        elif type(cell) in (str, int, bool) and (k := column.places.get(str(cell))) is not None:
            indicators = [0.0] * len(column.levels)
            indicators[k] = 1.0
            features += indicators[-column.width :]
            continue
        try:
            features += _in_full(column, cell)
        except ColumnError as error:
            errors.append(error)
    if errors:
        raise joined(errors)
    return np.array([features], np.float64)


def _in_full(column: Column, cell: Any) -> list[float]:
    if isinstance(column, NumberColumn) and column.unit == "date" and isinstance(cell, str):
        with suppress(ValueError):  # JSON has no other way to write a date
            cell = datetime.fromisoformat(cell)
    cells = Cells.of_one(column.name, cell)
    if isinstance(column, NumberColumn):
        return column.encode(column.checked(numbers_if_all(cells)))[0].tolist()
    return as_dense(column.encode(cells))[0].tolist()

"""A whole table as a matrix, with its columns matched by name."""

from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from wdro_fw._checks import Array, IndexArray, some_of
from wdro_fw.tables.cells import Cells
from wdro_fw.tables.columns import CategoryColumn, Column, NumberColumn, read_numbers

# A larger encoding is sparse if most of it is zero.
MOST_SMALL_ENTRIES = 1_000_000


def as_table(X: Any) -> Any:
    """A narwhals frame, or None if X is not a table."""
    if nw.dependencies.is_polars_lazyframe(X):
        raise ValueError("X is a LazyFrame; call its collect() first.")
    return nw.from_native(X, eager_only=True) if nw.dependencies.is_into_dataframe(X) else None


def check_columns(given: Any, names: list[Any]) -> None:
    present = set(given)
    if missing := [name for name in names if name not in present]:
        raise ValueError(f"X lacks columns that the fit used: {some_of(missing)}.")


def in_order(table: Any, names: list[Any]) -> Any:
    """The user's own kind of table, with these columns."""
    check_columns(table.columns, names)
    positions = {name: j for j, name in enumerate(table.columns)}
    return table[:, [positions[name] for name in names]].to_native()


@dataclass(frozen=True)
class Encoding:
    """What a fit learned of a table's columns."""

    columns: list[Column]

    @property
    def names(self) -> list[Any]:
        return [column.name for column in self.columns]

    @property
    def encoded_names(self) -> list[str]:
        return [name for column in self.columns for name in column.encoded_names]

    @property
    def source(self) -> IndexArray:
        """For each column of the matrix, the position of the table's column behind it."""
        widths = [len(column.encoded_names) for column in self.columns]
        return np.repeat(np.arange(len(widths)), widths)

    @property
    def empty_indicators(self) -> list[int]:
        """The columns of the matrix that say whether a cell was empty."""
        starts = np.searchsorted(self.source, np.arange(len(self.columns))).tolist()
        pairs = zip(starts, self.columns, strict=True)
        return [start + isinstance(c, NumberColumn) for start, c in pairs if c.empty_cells]

    @property
    def is_identity(self) -> bool:
        return all(isinstance(c, NumberColumn) and not c.empty_cells for c in self.columns)

    def apply(self, table: Any) -> Any:
        """Columns that the fit did not use are ignored."""
        check_columns(table.columns, self.names)
        _check_size(table)
        blocks = []
        for column in self.columns:
            series = table.get_column(column.name)
            if isinstance(column, CategoryColumn):
                blocks.append(column.encode(Cells.of(series)))
            elif isinstance(values := read_numbers(series), Cells):
                raise ValueError(
                    f"Column {column.name!r} held numbers in the fit, but now has "
                    f"{some_of(values.not_numbers())}. Convert it to numbers."
                )
            else:
                blocks.append(column.encode(values))
        return _side_by_side(blocks)


def learn_encoding(table: Any, categorical: Any, weight: Array | None) -> tuple[Encoding, Any]:
    """The encoding, and the table as a matrix."""
    _check_size(table)
    marked = [] if categorical is None else categorical
    marked = list(marked) if np.iterable(marked) and not isinstance(marked, str) else [marked]
    if unknown := [name for name in marked if name not in table.columns]:
        raise ValueError(f"categorical names columns that X does not have: {some_of(unknown)}.")
    columns: list[Column] = []
    blocks = []
    for series in table.iter_columns():
        is_category = series.name in marked or series.dtype in (nw.Categorical, nw.Enum)
        found = Cells.of(series) if is_category else read_numbers(series)
        if isinstance(found, Cells):
            if not is_category:
                found.check_is_category()
            columns.append(category := CategoryColumn.learn(found, weight))
            blocks.append(category.encode(found))
        else:
            columns.append(number := NumberColumn.learn(series.name, found))
            blocks.append(number.encode(found))
    encoding = Encoding(columns)
    if encoding.is_identity and all(dtype == nw.Float64 for dtype in table.schema.dtypes()):
        return encoding, np.asarray(table.to_native(), np.float64)  # often a view
    return encoding, _side_by_side(blocks)


def _check_size(table: Any) -> None:
    if 0 in table.shape:
        raise ValueError(f"X is empty: it has {table.shape[0]} rows and {table.shape[1]} columns.")


def _side_by_side(blocks: list[Any]) -> Any:
    n_rows, edges = blocks[0].shape[0], np.cumsum([0] + [block.shape[1] for block in blocks])
    entries = n_rows * int(edges[-1])
    if entries > MOST_SMALL_ENTRIES and sum(block.size for block in blocks) < entries / 2:
        return sparse.hstack([sparse.csr_array(block) for block in blocks], "csr")
    matrix = np.empty((n_rows, edges[-1]), order="F")
    for block, start, end in zip(blocks, edges, edges[1:], strict=False):
        matrix[:, start:end] = block.toarray() if sparse.issparse(block) else block
    return matrix

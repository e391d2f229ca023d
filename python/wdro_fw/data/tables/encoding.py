"""A whole table as a matrix, with its columns matched by name."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, count, repeat
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.data.checks import some_of
from wdro_fw.data.column_errors import read_each
from wdro_fw.data.tables.cells import Cells
from wdro_fw.data.tables.columns import (
    CategoryColumn,
    Column,
    NumberColumn,
    numbers_if_all,
    read_numbers,
)
from wdro_fw.data.tables.median import RowWeights
from wdro_fw.data.tables.order import declared_order
from wdro_fw.data.tables.plain import plain_columns

# A larger encoding is sparse if most of it is zero.
MOST_SMALL_ENTRIES = 1_000_000
MOST_COPIED_ENTRIES = 10_000_000


def _key(name: Any) -> Any:
    """A pivot can name a column NaN, which a set finds only as the very same object."""
    return math.nan if isinstance(name, float) and math.isnan(name) else name


def check_columns(given: Any, names: list[Any]) -> None:
    present = set(map(_key, given))
    if missing := [name for name in names if _key(name) not in present]:
        raise ValueError(f"X lacks columns that the fit used: {some_of(missing)}.")


def in_order(table: Any, names: list[Any]) -> Any:
    """The user's own kind of table, with these columns."""
    check_columns(table.columns, names)
    positions = {_key(name): j for j, name in enumerate(table.columns)}
    return table[:, [positions[_key(name)] for name in names]].to_native()


@dataclass(frozen=True)
class Encoding:
    """What a fit learned of a table's columns."""

    columns: list[Column]

    @property
    def names(self) -> list[Any]:
        return [column.name for column in self.columns]

    @property
    def encoded_names(self) -> list[str]:
        """All distinct. Of names that coincide, a column's own stays and the others get a count."""
        names = [name for column in self.columns for name in column.encoded_names]
        if len(taken := set(names)) == len(names):
            return names
        own = [self.columns[j].name for j in self.source]
        is_own = [isinstance(a, str) and a == b for a, b in zip(own, names, strict=True)]
        seen = set(compress(names, is_own))
        for k, name in enumerate(names):
            if name in seen and not is_own[k]:
                names[k] = next(new for n in count(2) if (new := f"{name} #{n}") not in taken)
                taken.add(names[k])
            seen.add(name)
        return names

    @cached_property
    def source(self) -> IndexArray:
        """For each column of the matrix, the position of the table's column behind it."""
        widths = [column.width for column in self.columns]
        return np.repeat(np.arange(len(widths)), widths)

    @property
    def empty_indicators(self) -> list[int]:
        """The columns of the matrix that say whether a cell was empty."""
        starts = np.searchsorted(self.source, np.arange(len(self.columns))).tolist()
        pairs = zip(starts, self.columns, strict=True)
        return [start + isinstance(c, NumberColumn) for start, c in pairs if c.empty_cells]

    @property
    def is_identity(self) -> bool:
        return all(
            isinstance(c, NumberColumn) and c.unit == "number" and not c.empty_cells
            for c in self.columns
        )

    def apply(self, table: Any, unknown: dict[int, Mask] | None = None) -> Any:
        """Columns that the fit did not use are ignored.

        With `unknown`, cells of an unknown level stay zero, and it gets their rows by column.
        """
        names = table.columns
        check_columns(names, self.names)
        _check_size(table)
        plain = plain_columns(table)
        places = {_key(names[j]): k for k, j in enumerate(plain.positions.tolist())}

        def block(j: int) -> Any:
            column: Any = self.columns[j]
            is_number = isinstance(column, NumberColumn)
            if is_number and column.unit == "number" and _key(column.name) in places:
                values = plain.values[:, places[_key(column.name)]]
                return column.encode(values) if column.empty_cells else values[:, None]
            found = column.read(table.get_column(column.name))
            if is_number or unknown is None:
                return column.encode(found)
            indicators, unknown[j] = column.encode_known(found)
            return indicators

        return _side_by_side(read_each(block, range(len(self.columns))))


def learn_encoding(table: Any, categorical: Any, weight: Array | None) -> tuple[Encoding, Any]:
    """The encoding, and the table as a matrix. Rows of weight 0 leave no trace in the encoding."""
    _check_size(table)
    names, plain = table.columns, plain_columns(table)
    marked, weights = marked_columns(categorical, names), RowWeights(len(table), weight)
    fills = weights.medians(plain.values).tolist()
    if plain.positions.size == len(names) and not marked:
        # The solver reads short columns more slowly than it takes to copy them into rows.
        is_short = len(table) < len(names) and plain.values.size <= MOST_COPIED_ENTRIES
        values = np.ascontiguousarray(plain.values) if is_short else plain.values
        return Encoding([*map(NumberColumn, names, fills, repeat(0))]), values

    places = {j: k for k, j in enumerate(plain.positions.tolist()) if _key(names[j]) not in marked}
    others = (
        table[:, [j for j in range(len(names)) if j not in places]] if places else table
    ).iter_columns()

    def learn(j: int) -> tuple[Column, Any, bool]:
        if j in places:
            values = plain.values[:, places[j], None]
            return NumberColumn(names[j], fills[places[j]], 0), values, False
        return _learn_column(names[j], next(others), _key(names[j]) in marked, weights)

    columns, blocks, are_unchanged = zip(*read_each(learn, range(len(names))), strict=True)
    if all(are_unchanged):
        return Encoding([*columns]), np.asarray(table.to_native(), np.float64)  # often a view
    return Encoding([*columns]), _side_by_side([*blocks])


def _learn_column(
    name: Any, series: Any, is_marked: bool, weights: RowWeights
) -> tuple[Column, Any, bool]:
    """The column, its part of the matrix, and whether that is the table's own memory."""
    is_category = is_marked or series.dtype in (nw.Categorical, nw.Enum)
    found = Cells.of(series) if is_category else read_numbers(series)
    if isinstance(found, Cells) and not isinstance(weights.counted, slice):
        found = found.only_in(weights.counted)
        found = found if is_category else numbers_if_all(found)
    if not isinstance(found, Cells):
        number = NumberColumn.learn(name, found.values, weights, found.unit)
        block = number.encode(found.values)
        is_unchanged = series.dtype == nw.Float64 and np.may_share_memory(block, found.values)
        return number, block, is_unchanged
    if not is_category:
        found.check_is_category(
            np.bincount(found.codes[weights.counted], minlength=len(found.distinct))
        )
    category = CategoryColumn.learn(found, weights, declared_order(series))
    return category, category.encode(found), False


def marked_columns(categorical: Any, names: list[Any]) -> set[Any]:
    """`categorical` is a name or several. A tuple is one name where the columns have two levels."""
    if categorical is None:
        return set()
    present = set(map(_key, names))
    is_one = not np.iterable(categorical) or isinstance(categorical, str | bytes)
    is_one = is_one or (isinstance(categorical, tuple) and categorical in present)
    marked = [categorical] if is_one else list(categorical)
    if unknown := [n for n in marked if not isinstance(n, Hashable) or _key(n) not in present]:
        raise ValueError(f"categorical names columns that X does not have: {some_of(unknown)}.")
    return set(map(_key, marked))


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

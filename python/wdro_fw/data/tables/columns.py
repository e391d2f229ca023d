"""How one column of a table becomes columns of a matrix."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.data.checks import literal, some_of
from wdro_fw.data.column_errors import ColumnError
from wdro_fw.data.dates import Unit, days_of, in_days, unit_of
from wdro_fw.data.matrix import MOST_DENSE_ENTRIES
from wdro_fw.data.tables.cells import PARSING_ADVICE, Cells, reading
from wdro_fw.data.tables.levels import (
    EMPTY,
    find_levels,
    find_levels_loosely,
    is_number,
    level_name,
    positions_by,
)
from wdro_fw.data.tables.median import RowWeights
from wdro_fw.data.tables.order import Order
from wdro_fw.exceptions import LevelWarning


class Numbers(NamedTuple):
    """A column as floats, with NaN for empty cells."""

    values: Array
    unit: Unit = "number"


@dataclass(frozen=True)
class NumberColumn:
    """Numbers, booleans, or dates or durations in days.

    Empty cells get `fill`, and an indicator if the fit met any.
    """

    name: Any
    fill: float
    empty_cells: int
    unit: Unit = "number"

    @classmethod
    def learn(
        cls, name: Any, values: Array, weights: RowWeights | None = None, unit: Unit = "number"
    ) -> "NumberColumn":
        weights = weights or RowWeights(values.size, None)
        is_empty = np.isnan(values)
        empty_cells = int(np.count_nonzero(is_empty[weights.counted])) if is_empty.any() else 0
        # Without empty cells the median is only kept for later tables, so some rows will do.
        fill = weights.median(values) if empty_cells else weights.quick_median(values)
        return cls(name, fill, empty_cells, unit)

    @property
    def width(self) -> int:
        return 1 + (self.empty_cells > 0)

    @property
    def encoded_names(self) -> list[str]:
        return [str(self.name), f"{self.name} (empty)"][: self.width]

    def read(self, series: Any) -> Array:
        return self.checked(read_numbers(series))

    def checked(self, found: "Numbers | Cells") -> Array:
        """New cells, which must be of the kind that the fit met."""
        if isinstance(found, Numbers) and (found.unit == self.unit or np.isnan(found.values).all()):
            return found.values
        now = f"{found.unit}s" if isinstance(found, Numbers) else some_of(found.not_numbers())
        advice = "Convert it to numbers." if self.unit == "number" else PARSING_ADVICE
        if isinstance(found, Numbers):
            advice = f"Convert it to {self.unit}s."
        raise ColumnError.of(self.name, f"held {self.unit}s in the fit, but now has {now}", advice)

    def encode(self, values: Array) -> Array:
        is_empty = np.isnan(values)
        if np.isnan(self.fill) and is_empty.any():
            raise ColumnError.of(
                self.name,
                "has empty cells, but the model kept no median to fill them with",
                "Fit it again.",
            )
        filled = np.where(is_empty, self.fill, values) if is_empty.any() else values
        return np.column_stack([filled, is_empty]) if self.empty_cells else filled[:, None]


@dataclass(frozen=True)
class CategoryColumn:
    """One indicator per level, or one in all for two levels. Empty cells are the first level.

    `is_number` marks the levels that the fit met only as numbers, whose spelling it never saw.
    `matching` is "loose" for a model from a file of format 1, which keeps its predictions.
    `is_ordered` says that the levels are in a declared order. Only a fit asks, so it is not saved.
    """

    name: Any
    levels: list[str]
    shares: Array
    empty_cells: int
    is_number: list[bool]
    matching: Literal["strict", "loose"] = "strict"
    is_ordered: bool = False

    @classmethod
    def learn(cls, cells: Cells, weights: RowWeights, order: Order) -> "CategoryColumn":
        values = [value for value in cells.distinct if value is not None]
        texts = {level_name(value) for value in values if not is_number(value)}
        names = sorted(map(level_name, values)) if texts else [*map(level_name, sorted(values))]
        ranks = {name: rank for rank, name in enumerate(order or ())}
        if is_ordered := order is not None and all(name in ranks for name in names):
            names = sorted(names, key=ranks.__getitem__)
        is_empty = np.array([value is None for value in cells.distinct])
        empty_cells = int(is_empty[cells.codes[weights.counted]].sum())
        levels = [EMPTY] * (empty_cells > 0) + list(dict.fromkeys(names))
        if alike := [same for same in positions_by(str.casefold, levels).values() if len(same) > 1]:
            _warn(
                f"Column {literal(cells.name)} has levels that differ only in case: "
                f"{some_of([[levels[k] for k in same] for same in alike])}. "
                "They are kept apart. If they mean the same, change them to one case."
            )
        if any(isinstance(value, float) and 2**53 <= abs(value) < np.inf for value in values):
            _warn(
                f"Column {literal(cells.name)} holds codes as floats, which are too short for all "
                "their digits, so different codes may have become one. Read it as text or as "
                "integers."
            )
        places = {level: k for k, level in enumerate(levels)}
        positions = np.array([places.get(level_name(value), -1) for value in cells.distinct])
        totals = np.bincount(positions[cells.codes], weights.weight, len(levels))
        numbers = [level != EMPTY and level not in texts for level in levels]
        return cls(
            cells.name,
            levels,
            totals / totals.sum(),
            empty_cells,
            numbers,
            is_ordered=is_ordered,
        )

    @property
    def _dropped(self) -> int:
        return int(len(self.levels) == 2)

    @property
    def width(self) -> int:
        return len(self.levels) - self._dropped

    @property
    def encoded_names(self) -> list[str]:
        return [f"{self.name}={level or '(empty)'}" for level in self.levels[self._dropped :]]

    @cached_property
    def places(self) -> dict[str, int]:
        return {level: k for k, level in enumerate(self.levels)}

    def read(self, series: Any) -> Cells:
        return Cells.of(series, loosely=self.matching == "loose")

    def _positions(self, values: list[Any]) -> IndexArray:
        """Where each value stands among the levels, or -1."""
        if self.matching == "loose":
            return find_levels_loosely(values, self.levels)
        positions, unclear = find_levels(values, self.levels, self.is_number)
        if unclear:
            _warn(
                f"Column {literal(self.name)} holds numbers that could each be several of the "
                f"fit's levels: {some_of(unclear)}. Read it as text, so that codes keep all their "
                "digits."
            )
        return positions

    @property
    def average(self) -> Array:
        """The mean of the training rows, which a row of an unknown level gets."""
        return self.shares[self._dropped :]

    def encode_known(self, cells: Cells) -> tuple[Any, Mask]:
        """The indicators, and the rows of an unknown level, which have none."""
        positions = self._positions(cells.distinct)
        pairs = zip(cells.distinct, positions, strict=True)
        if unseen := {level_name(value) for value, k in pairs if k < 0 and value is not None}:
            _warn(
                f"Column {literal(self.name)} has levels that the fit did not see: "
                f"{some_of(sorted(unseen))}. They are treated as average."
            )
        # The last row, which -1 picks, is all zero.
        indicators = sparse.eye_array(len(self.levels) + 1, len(self.levels), format="csr")
        encoded = indicators[codes := positions[cells.codes]]
        return encoded[:, 1:] if self._dropped else encoded, codes < 0

    def encode(self, cells: Cells) -> Any:
        encoded, is_unknown = self.encode_known(cells)
        if (unknown := int(is_unknown.sum())) * len(self.levels) > MOST_DENSE_ENTRIES:
            raise ValueError(
                f"Column {literal(self.name)} has {unknown:,} cells of unknown level. Their "
                f"averages over {len(self.levels):,} levels pass the limit of "
                f"{MOST_DENSE_ENTRIES:,} entries: predict fewer rows at a time."
            )
        if unknown:
            encoded += sparse.csr_array(is_unknown[:, None]) @ sparse.csr_array(self.average[None])
        return encoded


Column = NumberColumn | CategoryColumn


def read_numbers(series: Any) -> Numbers | Cells:
    """The column's cells if they are not all numbers, all dates or all durations."""
    if series.dtype in (nw.Date, nw.Datetime, nw.Duration):
        with reading(series):
            values = series.to_numpy()  # in UTC, if it has a time zone
            if values.dtype.kind in "Mm":
                days = in_days(values)
            else:
                is_filled, days = ~series.is_null().to_numpy(), np.full(len(values), np.nan)
                days[is_filled] = list(map(days_of, values[is_filled]))
        return Numbers(days, "duration" if series.dtype == nw.Duration else "date")
    if series.dtype.is_numeric() or series.dtype == nw.Boolean:
        with reading(series):
            values = np.asarray(series.cast(nw.Float64).to_numpy(), np.float64)
        return Numbers(_finite(series.name, values))
    return numbers_if_all(Cells.of(series))


def numbers_if_all(cells: Cells) -> Numbers | Cells:
    if not (others := cells.not_numbers()):
        return Numbers(_finite(cells.name, cells.numbers()))
    unit = unit_of(others[0])
    if unit == "number" or any(unit_of(v) != unit for v in cells.distinct if v is not None):
        return cells
    days = [np.nan if value is None else days_of(value) for value in cells.distinct]
    return Numbers(np.array(days)[cells.codes], unit)


def _finite(name: Any, values: Array) -> Array:
    if (is_infinite := np.isinf(values)).any():
        raise ColumnError(
            name,
            f"X contains infinity in column {literal(name)}, first in row {is_infinite.argmax()}",
            "Correct those cells, or empty them to have them imputed.",
        )
    return values


def _warn(message: str) -> None:
    warnings.warn(message, LevelWarning, stacklevel=3)

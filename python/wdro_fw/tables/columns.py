"""How one column of a table becomes columns of a matrix."""

import warnings
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.preprocessing import OneHotEncoder

from wdro_fw._checks import Array, IndexArray, some_of
from wdro_fw.data import MOST_DENSE_ENTRIES
from wdro_fw.exceptions import LevelWarning
from wdro_fw.tables.cells import Cells, level_name

EMPTY = ""
MEDIAN_ROWS = 20_000


@dataclass(frozen=True)
class NumberColumn:
    """Numbers or booleans. Empty cells get `fill`, and an indicator if the fit met any."""

    name: Any
    fill: float
    empty_cells: int

    @classmethod
    def learn(cls, name: Any, values: Array) -> "NumberColumn":
        from sklearn.impute import SimpleImputer

        empty_cells = int(np.isnan(values).sum())
        # Without empty cells the median is only kept for later tables, so some rows will do.
        some = values if empty_cells else values[:: values.size // MEDIAN_ROWS + 1]
        imputer = SimpleImputer(strategy="median", keep_empty_features=True).fit(some[:, None])
        return cls(name, float(imputer.statistics_[0]), empty_cells)

    @property
    def encoded_names(self) -> list[str]:
        return [str(self.name), f"{self.name} (empty)"][: 1 + (self.empty_cells > 0)]

    def encode(self, values: Array) -> Array:
        is_empty = np.isnan(values)
        if np.isnan(self.fill) and is_empty.any():
            raise ValueError(
                f"Column {self.name!r} has empty cells, which a fit on Dask cannot fill."
            )
        filled = np.where(is_empty, self.fill, values) if is_empty.any() else values
        return np.column_stack([filled, is_empty]) if self.empty_cells else filled[:, None]


@dataclass(frozen=True)
class CategoryColumn:
    """One indicator per level, or one in all for two levels. Empty cells are the first level."""

    name: Any
    levels: list[str]
    shares: Array
    empty_cells: int

    @classmethod
    def learn(cls, cells: Cells, weight: Array | None) -> "CategoryColumn":
        values = [value for value in cells.distinct if value is not None]
        texts = sorted(values) if not cells.not_numbers() else sorted(map(level_name, values))
        is_empty = np.array([value is None for value in cells.distinct])
        empty_cells = int(is_empty[cells.codes].sum())
        levels = [EMPTY] * (empty_cells > 0) + list(dict.fromkeys(map(level_name, texts)))
        if alike := [group for group in _by_key(levels, str.casefold).values() if len(group) > 1]:
            warnings.warn(
                f"Column {cells.name!r} has levels that differ only in case: {some_of(alike)}. "
                "They are kept apart. If they mean the same, change them to one case.",
                LevelWarning,
                stacklevel=2,
            )
        totals = np.bincount(_positions(cells, levels)[cells.codes], weight, len(levels))
        return cls(cells.name, levels, totals / totals.sum(), empty_cells)

    @property
    def _dropped(self) -> int:
        return int(len(self.levels) == 2)

    @property
    def encoded_names(self) -> list[str]:
        return [f"{self.name}={level or '(empty)'}" for level in self.levels[self._dropped :]]

    def encode(self, cells: Cells) -> Any:
        """A row of an unknown level gets the mean of the training rows."""
        positions = _positions(cells, self.levels)
        pairs = zip(cells.distinct, positions, strict=True)
        unseen = [value for value, k in pairs if k < 0 and value is not None]
        if unseen:
            warnings.warn(
                f"Column {self.name!r} has levels that the fit did not see: "
                f"{some_of(sorted(map(level_name, unseen)))}. They are treated as average.",
                LevelWarning,
                stacklevel=2,
            )
        codes = positions[cells.codes, None]
        known = np.arange(len(self.levels))
        encoder = OneHotEncoder(handle_unknown="ignore").fit(known[:, None])
        encoded = sparse.csr_array(encoder.transform(codes))
        if (unknown := int((codes < 0).sum())) * len(self.levels) > MOST_DENSE_ENTRIES:
            raise ValueError(
                f"Column {self.name!r} has {unknown:,} cells of unknown level. Their averages over "
                f"{len(self.levels):,} levels pass the limit of {MOST_DENSE_ENTRIES:,} entries: "
                "predict fewer rows at a time."
            )
        if unknown:
            encoded += sparse.csr_array(codes < 0) @ sparse.csr_array(self.shares[None])
        return encoded[:, 1:] if self._dropped else encoded


Column = NumberColumn | CategoryColumn


def read_numbers(series: Any) -> Array | Cells:
    """The column as floats with NaN for empty cells, or its cells if some are not numbers."""
    if series.dtype.is_numeric() or series.dtype == nw.Boolean:
        values: Array = np.asarray(series.cast(nw.Float64).to_numpy(), np.float64)
    elif (cells := Cells.of(series)).not_numbers():
        return cells
    else:
        values = cells.numbers()
    if (is_infinite := np.isinf(values)).any():
        raise ValueError(
            f"X contains infinity in column {series.name!r}, first in row {is_infinite.argmax()}. "
            "Correct those cells, or empty them to have them imputed."
        )
    return values


def _by_key(levels: list[str], key: Any) -> dict[Any, list[str]]:
    groups = defaultdict(list)
    for level in levels:
        groups[key(level)].append(level)
    return groups


def _loosely(level: str) -> Any:
    """Ignores case, and how a code is written: a file reader turns "01" into 1."""
    with suppress(ValueError):
        if level[-1:].isdigit():
            return float(level)
    return {"true": 1.0, "false": 0.0}.get(level.casefold(), level.casefold())


def _positions(cells: Cells, levels: list[str]) -> IndexArray:
    """Where each distinct value stands among the levels, or -1."""
    exact, alike = {level: k for k, level in enumerate(levels)}, _by_key(levels, _loosely)

    def position(name: str) -> int:
        close = alike.get(_loosely(name), [])
        return exact.get(name, exact[close[0]] if len(close) == 1 else -1)

    names = [EMPTY if value is None else level_name(value) for value in cells.distinct]
    return np.array([position(name) for name in names], np.intp)

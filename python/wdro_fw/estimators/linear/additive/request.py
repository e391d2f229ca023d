"""Reads `smooth`, `interactions` and `monotonic` as positions of the user's columns."""

from collections.abc import Hashable, Mapping
from numbers import Integral, Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from wdro_fw.data.checks import literal, some_of
from wdro_fw.estimators.linear.additive.layout import Layout


def _is_flag(value: Any) -> bool:
    return isinstance(value, bool | np.bool_)


def _is_list(value: Any) -> bool:
    return np.iterable(value) and not isinstance(value, str | bytes)


class ColumnFinder:
    """A column goes by its name, or else by its position."""

    def __init__(self, parameter: str, layout: Layout) -> None:
        self.parameter, self.names = parameter, layout.column_names
        self.positions = {name: j for j, name in enumerate(self.names)}
        # Among names that are whole numbers, a wrong name must not pass for a position.
        self.takes_positions = not any(isinstance(name, Integral) for name in self.names)

    def is_name(self, item: Any) -> bool:
        parts = item if isinstance(item, tuple) else (item,)
        return all(isinstance(part, Hashable) for part in parts) and item in self.positions

    def __call__(self, item: Any) -> int:
        if self.is_name(item):
            return self.positions[item]
        is_position = self.takes_positions and isinstance(item, Integral) and not _is_flag(item)
        if is_position and 0 <= item < len(self.names):
            return int(item)
        raise ValueError(
            f"{self.parameter} names {literal(item)}, but the columns are {some_of(self.names)}"
            + f", at the positions 0 to {len(self.names) - 1}" * self.takes_positions
            + "."
        )

    def by_column(self, given: Any, entry: str) -> dict[int, Any]:
        """A mapping or a Series from columns, or a sequence with an entry for each."""
        if isinstance(given, Mapping) or nw.dependencies.is_pandas_series(given):
            return {self(name): value for name, value in given.items()}
        if not _is_list(given) or len(given := list(given)) != len(self.names):
            raise ValueError(
                f"{self.parameter} must map columns to {entry}, or list that for each of the "
                f"{len(self.names)} columns; got {literal(given)}."
            )
        return dict(enumerate(given))


def smooth_columns(smooth: Any, layout: Layout) -> list[int]:
    if smooth is None or _is_flag(smooth):
        return [j for j in range(layout.n_columns) if not layout.category(j)] if smooth else []
    find = ColumnFinder("smooth", layout)
    items = [smooth] if find.is_name(smooth) or not _is_list(smooth) else list(smooth)
    values = list(smooth.values()) if isinstance(smooth, Mapping) else items
    if isinstance(smooth, Mapping) and not all(map(_is_flag, values)):
        raise ValueError(f"smooth must be True, False or a list of columns; got {literal(smooth)}.")
    if values and all(map(_is_flag, values)):
        columns = [j for j, flag in find.by_column(smooth, "True or False").items() if flag]
    else:
        columns = [find(item) for item in items]
    if categories := [find.names[j] for j in columns if layout.category(j)]:
        raise ValueError(
            f"smooth names {some_of(categories)}, but only numbers have a curve. Each level of a "
            "category has its own coefficient already."
        )
    return sorted(set(columns))


def interacting_columns(interactions: Any, layout: Layout) -> list[tuple[int, int]]:
    """Each pair once, in whichever order it came first."""
    if interactions is None:
        return []
    find = ColumnFinder("interactions", layout)
    pairs: dict[frozenset[int], tuple[int, int]] = {}
    for pair in interactions if _is_list(interactions) else [interactions]:
        if not _is_list(pair) or len(pair := list(pair)) != 2:
            raise ValueError(
                'interactions must be a list of pairs of columns, such as [("age", "sex")]; '
                f"got {literal(interactions)}."
            )
        a, b = map(find, pair)
        if a == b:
            raise ValueError(
                f"interactions pairs {literal(find.names[a])} with itself. For a curve, name it in "
                "smooth."
            )
        pairs.setdefault(frozenset((a, b)), (a, b))
    return list(pairs.values())


def column_signs(monotonic: Any, layout: Layout) -> dict[int, int]:
    """The columns that must rise (1) or fall (-1)."""
    if monotonic is None:
        return {}
    find = ColumnFinder("monotonic", layout)
    signs = find.by_column(monotonic, "1, -1 or 0")
    for j, sign in signs.items():
        if not isinstance(sign, Real) or _is_flag(sign) or sign not in (1, -1, 0):
            raise ValueError(
                "monotonic must be 1 (rising), -1 (falling) or 0 (free) for a column; got "
                f"{literal(sign)} for {literal(find.names[j])}."
            )
    return {j: int(sign) for j, sign in signs.items() if sign}

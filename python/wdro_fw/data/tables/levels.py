"""When two cells of a category are the same level."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np

from wdro_fw.data.arrays import IndexArray
from wdro_fw.data.spelling import one_spelling

EMPTY = ""
TRUTHS = {"true": 1, "false": 0}
NUMERAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?", re.I)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def level_name(value: Any) -> str:
    return one_spelling(_as_written(value))


def _as_written(value: Any) -> str:
    """The code 3 is one level, whether it is stored as an integer or as a float."""
    if value is None:
        return EMPTY
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def positions_by(key: Callable[[str], Hashable], levels: list[str]) -> dict[Hashable, list[int]]:
    positions = defaultdict(list)
    for k, level in enumerate(levels):
        positions[key(level)].append(k)
    return positions


def find_levels(
    values: list[Any], levels: list[str], level_is_number: list[bool]
) -> tuple[IndexArray, list[Any]]:
    """Each value's position among the levels or -1, and the numbers that fit several levels.

    Text meets text by its spelling, so "250.10" is not "250.1". A file reader turns "01" into 1,
    so where either side is a number, they meet by value.
    """
    exact = {level: k for k, level in enumerate(levels)}
    names = list(map(level_name, values))
    positions, unclear = np.array([exact.get(name, -1) for name in names], np.intp), []
    doubtful = [
        i for i, value in enumerate(values) if is_number(value) or (positions[i] < 0 and names[i])
    ]
    if not doubtful:
        return positions, []
    by_case, by_float = positions_by(str.casefold, levels), positions_by(_rounded, levels)
    for i in doubtful:
        value, name = values[i], names[i]
        close = [] if (number := _number(name)) is None else by_float.get(float(number), [])
        if not isinstance(value, float):  # a float has lost the last digits of a long code
            close = [k for k in close if _number(levels[k]) == number]
        if not is_number(value):
            close = by_case.get(name.casefold()) or [k for k in close if level_is_number[k]]
        elif len(close) > 1 and (abs(value) >= 2**53 or not any(level_is_number[k] for k in close)):
            unclear.append(value)
        if positions[i] < 0 and len(close) == 1:
            positions[i] = close[0]
    return positions, unclear


def _number(name: str) -> Decimal | None:
    """What a file reader would make of the text, with all its digits."""
    if name.casefold() in TRUTHS:
        return Decimal(TRUTHS[name.casefold()])
    return Decimal(name) if NUMERAL.fullmatch(name) else None


def _rounded(name: str) -> float | None:
    return None if (number := _number(name)) is None else float(number)


def find_levels_loosely(values: list[Any], levels: list[str]) -> IndexArray:
    """The rule of models saved in format 1: Unicode spellings differ, and "250.10" is "250.1"."""

    def key(name: str) -> Hashable:
        with suppress(ValueError):
            if name[-1:].isdigit():
                return float(name)
        return TRUTHS.get(name.casefold(), name.casefold())

    exact, alike = {level: k for k, level in enumerate(levels)}, positions_by(key, levels)

    def position(name: str) -> int:
        close = alike.get(key(name), [])
        return exact.get(name, close[0] if len(close) == 1 else -1)

    return np.array([position(_as_written(value)) for value in values], np.intp)

"""Checks of single arguments, with errors that name the argument."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from wdro_fw.data.arrays import Array, Mask, as_array, as_floats


def check_number(
    name: str, value: Any, low: float = 0, high: float = math.inf, closed: str = "[)"
) -> float:
    """Return `value` as a float if it lies in the interval; `closed` gives the two brackets."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        above = number >= low if closed[0] == "[" else number > low
        below = number <= high if closed[1] == "]" else number < high
        if above and below:
            return number
    raise ValueError(
        f"{name} must be a number in {closed[0]}{low:g}, {high:g}{closed[1]}; got {literal(value)}."
    )


def check_count(name: str, value: Any) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1:
        return min(int(value), 2**31 - 1)
    raise ValueError(f"{name} must be a whole number of at least 1; got {literal(value)}.")


def check_flag(name: str, value: Any) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    raise ValueError(f"{name} must be True or False; got {literal(value)}.")


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    raise ValueError(
        f"{name} must be one of {', '.join(map(repr, choices))}; got {literal(value)}."
    )


def literal(value: Any) -> str:
    """As a user would type it: 1 and 'a', where repr gives np.int64(1) and np.str_('a')."""
    with np.printoptions(legacy="1.25"):
        return repr(value)


def some_of(values: Sequence[Any], most: int = 8) -> str:
    """The first few values, for a message."""
    shown = ", ".join(literal(value)[:60] for value in values[:most])
    return shown + (f" and {len(values) - most:,} more" if len(values) > most else "")


def check_floats(name: str, value: Any, ndim: int = 1, allow_infinite: bool = False) -> Array:
    array = as_floats(name, value, ndim)
    if np.isnan(array).any() or (not allow_infinite and np.isinf(array).any()):
        kind = "NaN or empty cells" if np.isnan(array).any() else "infinity"
        raise ValueError(f"{name} contains {kind}.")
    return array


def check_mask(allowed: Any, shape: tuple[int, ...]) -> Mask:
    """A mask of actions, for all patients or for each, that leaves every patient one."""
    mask = as_array(allowed)
    if mask.shape not in (shape, shape[1:]) or not np.isin(mask, [0, 1]).all():
        raise ValueError(
            f"allowed must hold True or False for each patient and action, in the shape {shape} "
            f"or {shape[1:]}; got {mask.dtype} in the shape {mask.shape}."
        )
    mask = np.broadcast_to(mask.astype(bool), shape)
    if (is_stuck := np.asarray(~mask.any(axis=1))).any():
        raise ValueError(f"allowed leaves no action for row {is_stuck.argmax()}.")
    return mask

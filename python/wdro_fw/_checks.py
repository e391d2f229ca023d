"""Array types, and checks of single parameters whose errors name the parameter."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
IndexArray = NDArray[np.intp]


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
        f"{name} must be a number in {closed[0]}{low:g}, {high:g}{closed[1]}; got {value!r}."
    )


def check_count(name: str, value: Any) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1:
        return min(int(value), 2**31 - 1)
    raise ValueError(f"{name} must be a whole number of at least 1; got {value!r}.")


def check_flag(name: str, value: Any) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    raise ValueError(f"{name} must be True or False; got {value!r}.")


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def some_of(values: Sequence[Any], most: int = 8) -> str:
    """The first few values, for a message."""
    shown = ", ".join(repr(value)[:60] for value in values[:most])
    return shown + (f" and {len(values) - most:,} more" if len(values) > most else "")


def check_floats(name: str, value: Any, ndim: int = 1, allow_infinite: bool = False) -> Array:
    try:
        array = np.asarray(value).astype(np.float64, casting="same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from error
    if array.ndim != ndim:
        raise ValueError(f"{name} must have {ndim} dimension(s); got the shape {array.shape}.")
    if np.isnan(array).any() or (not allow_infinite and np.isinf(array).any()):
        raise ValueError(f"{name} contains {'NaN' if np.isnan(array).any() else 'infinity'}.")
    return array

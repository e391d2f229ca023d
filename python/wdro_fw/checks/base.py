"""How a check fails, and which parts have been checked."""

import pickle
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from wdro_fw.data.arrays import Array
from wdro_fw.exceptions import ContractError

EPSILON = float(np.finfo(float).eps)
MOST_REMEMBERED = 256

Result = TypeVar("Result")


def require(holds: Any, message: str, at: Array | None = None, name: str = "x") -> None:
    if not np.all(holds):
        point = at
        if at is not None and np.ndim(holds):  # the failure nearest to zero is the easiest to read
            point = min(at[~np.asarray(holds)], key=lambda x: np.abs(x).max())
        shown = "" if point is None else np.array2string(np.asarray(point), threshold=12)
        raise ContractError(f"{message}{f' at {name} = ' * bool(shown)}{shown}.")


def is_close(a: Any, b: Any, tolerance: float) -> Any:
    return np.abs(a - b) <= tolerance * (1 + np.abs(b))


def require_convex(name: str, x: Array, values: Array, variable: str = "x") -> None:
    """For rising x. The secants may fall only by the rounding of their values."""
    secants = np.diff(values) / np.diff(x)
    noise = 64 * EPSILON * (np.abs(values[1:]) + np.abs(x[1:] * secants) + 1) / np.diff(x)
    slack = 1e-8 * np.abs(secants[1:]) + noise[1:] + noise[:-1]
    require(np.diff(secants) >= -slack, f"{name} is not convex", x[1:-1], variable)


def is_slope(function: Callable[[Array], Array], x: Array, slope: Array, slack: Any = 0.0) -> Any:
    """A slope of a convex function lies between the secants to the left and to the right."""
    step, here = 1e-4 * (1 + np.abs(x)), function(x.copy())
    left, right = (here - function(x - step)) / step, (function(x + step) - here) / step
    size = np.abs(slope) + np.median(np.abs(right))
    slack = slack + 1e-6 * size + 64 * EPSILON * (np.abs(here) + 1) / step
    return ~((slope < left - slack) | (slope > right + slack) | np.isnan(slope))


_remembered: dict[Hashable, tuple[object, Any]] = {}


def once(
    work: Callable[..., Result], part: object, probe: Callable[[], object], *arguments: Hashable
) -> Result:
    """`work(part, *arguments)`, remembered for this class with these attributes.

    The part may also read a global, so `probe` must give the same few values as it did then. A
    `ContractError` gets the part's name in front.
    """
    with np.errstate(all="ignore"):
        values = _frozen(probe())
    constants = [getattr(part, name, None) for name in ("lipschitz", "lower_bound", "power")]
    state = [*getattr(part, "__dict__", {}).items(), *enumerate(constants)]
    key: Any = (
        work,
        type(part),
        arguments,
        values,
        *((name, _frozen(value)) for name, value in state),
    )
    if (known := _remembered.get(key)) is None:
        try:
            with np.errstate(all="ignore"):
                known = state, work(part, *arguments)  # holding the state keeps its ids taken
        except ContractError as error:
            raise ContractError(
                f"{type(part).__name__} breaks its contract: {error} If the formula is right, it "
                "may be losing digits to cancellation."
            ) from None
        if len(_remembered) >= MOST_REMEMBERED:
            _remembered.clear()
        _remembered[key] = known
    return known[1]


def _frozen(value: object) -> Hashable:
    try:
        return pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError):
        return id(value)

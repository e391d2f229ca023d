"""What the parameter `radius` may be."""

from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike

from wdro_fw.data.arrays import Array
from wdro_fw.data.checks import check_floats, check_number

#: A number, "cv" to choose it on held-out rows, or a list to choose from in that way.
SearchedRadius = float | Literal["cv"] | list[float] | tuple[float, ...] | Array
Radius = SearchedRadius | Literal["auto"]
LARGEST_RADIUS = 1e100


class Parameter(Protocol):
    """A cvxpy Parameter, which is named here without importing cvxpy."""

    def is_dcp(self) -> bool: ...


def _is_expression(radius: Any) -> bool:
    return hasattr(radius, "is_dcp")


def _is_list(radius: Any) -> bool:
    return not _is_expression(radius) and np.iterable(radius)


def given_radius(radius: Any) -> Any:
    """A number, or a cvxpy expression of parameters whose value is one."""
    if not _is_expression(radius):
        return check_radius(radius)
    if radius.variables() or radius.shape:
        raise ValueError(
            f"radius may be a scalar Parameter, but no vector or variable; got {radius}."
        )
    return radius


def searches_radius(radius: Any, groups: Any = None) -> bool:
    """Whether it is "cv", or a list to choose from."""
    is_searched = radius == "cv" if isinstance(radius, str) else _is_list(radius)
    if groups is not None and not (is_searched or is_automatic(radius)):
        raise ValueError(
            'The groups of fit serve to choose the radius: set radius="cv" or "auto", or leave '
            "them out with a given radius."
        )
    return is_searched


def is_automatic(radius: Any) -> bool:
    return isinstance(radius, str) and radius == "auto"


def listed_radii(radius: Any) -> Array | None:
    """In falling order, or None unless it is a list."""
    if isinstance(radius, str) or not _is_list(radius):
        return None
    return -np.sort(-check_radii(list(radius)))


def check_radius(radius: object) -> float:
    name = 'radius, unless it is to be chosen ("auto", "cv" or a list),'
    return check_number(name, radius, 0, LARGEST_RADIUS, "[]")


def check_radii(radii: ArrayLike) -> Array:
    if np.size(radii) == 0:
        raise ValueError("radii must not be empty.")
    return np.array([check_radius(radius) for radius in check_floats("radii", radii).tolist()])


def check_confidence(confidence: object) -> float:
    return check_number("confidence", confidence, 0.5, 1, "[)")


def confidence_in(radius: Any, confidence: object) -> float | None:
    if confidence is None:
        return None
    if not (is_automatic(radius) or searches_radius(radius)):
        raise ValueError(
            f'confidence chooses the radius, so that must be "cv" or a list; got {radius}.'
        )
    return check_confidence(confidence)

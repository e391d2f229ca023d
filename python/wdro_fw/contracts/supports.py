"""Polyhedra: where the samples can lie, or an event."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from wdro_fw.contracts.part import Builtin
from wdro_fw.data.alignment import by_label, check_same_order, labels_of, values_of
from wdro_fw.data.arrays import Array, unmasked
from wdro_fw.data.checks import check_floats

MOST_COORDINATES = 2000


@dataclass(eq=False)
class Polyhedron(Builtin):
    """The points with `C @ xi <= d`, as a support or an event.

    Parameters
    ----------
    C : array-like or table of shape (n_faces, size)
        One row per inequality. A table's columns are matched to those of the data by name.
    d : array-like of shape (n_faces,)
        The right-hand sides. An infinite one bounds nothing.
    """

    C: Any
    d: Any

    def __post_init__(self) -> None:
        if hasattr(self.C, "columns") and hasattr(self.C, "iloc") and hasattr(self.d, "iloc"):
            check_same_order("C", self.C.index, "d", self.d.index)
        C, d = unmasked(values_of(self.C)), unmasked(values_of(self.d))
        if isinstance(C, list | tuple):
            C = list(map(values_of, by_label("C", C, next(filter(None, map(labels_of, C)), None))))
        self._C = check_floats("C", np.atleast_2d(C), ndim=2)
        self._d = check_floats("d", np.atleast_1d(d), allow_infinite=True)
        if self._d.size != len(self._C) or (self._d == -np.inf).any():
            raise ValueError(f"d must hold {len(self._C)} numbers above -inf, one per row of C.")
        if not self._C.any(axis=1).all():
            raise ValueError("C must have no row of zeros.")

    @property
    def size(self) -> int | None:
        """The number of coordinates."""
        return self._C.shape[1]

    def faces(self, size: int) -> tuple[Array, Array]:
        """Write the region as `C @ xi <= d`, without the rows that bound nothing.

        Parameters
        ----------
        size : int
            The number of coordinates.

        Returns
        -------
        C : ndarray of shape (n_faces, size)
            One row per inequality.
        d : ndarray of shape (n_faces,)
            The right-hand sides.
        """
        _check_size(self, size)
        is_finite = np.isfinite(self._d)
        return self._C[is_finite], self._d[is_finite]


@dataclass(eq=False)
class Box(Builtin):
    """The points with `lower <= xi <= upper`, as a support or an event.

    Parameters
    ----------
    lower : float or array-like, default=-inf
        The lower bound of each coordinate. A single number bounds every coordinate. Only
        `SinkhornLoss` takes an array of several axes, which it broadcasts to a sample's shape.
    upper : float or array-like, default=inf
        The upper bound, in the same forms.
    """

    lower: Any = -np.inf
    upper: Any = np.inf

    def __post_init__(self) -> None:
        sides = [
            (name, np.atleast_1d(default if given is None else unmasked(given)))
            for name, given, default in [
                ("lower", values_of(self.lower), -np.inf),
                ("upper", values_of(by_label("upper", self.upper, labels_of(self.lower))), np.inf),
            ]
        ]
        lower, upper = (check_floats(name, side, side.ndim, True) for name, side in sides)
        pairs = zip(lower.shape[::-1], upper.shape[::-1], strict=False)
        if (
            any(len({*pair} - {1}) > 1 for pair in pairs)
            or not ((lower <= upper) & (lower < np.inf) & (upper > -np.inf)).all()
        ):
            raise ValueError("lower and upper must be of one length, and leave room between them.")
        self._bounds = np.broadcast_arrays(lower, upper)

    @property
    def size(self) -> int | None:
        """The number of coordinates, or None if the box fits any number."""
        has_size = np.ndim(values_of(self.lower)) or np.ndim(values_of(self.upper))
        return self._bounds[0].size if has_size else None

    def bounds(self, size: int) -> list[Array]:
        """Give the bounds of every coordinate.

        Parameters
        ----------
        size : int
            The number of coordinates.

        Returns
        -------
        lower : ndarray of shape (size,)
            The lower bounds.
        upper : ndarray of shape (size,)
            The upper bounds.
        """
        if self._bounds[0].ndim > 1:
            raise ValueError(
                f"The bounds of this Box must be vectors; got the shape {self._bounds[0].shape}."
            )
        _check_size(self, size)
        return [np.broadcast_to(bound, size) for bound in self._bounds]

    def _flat_for(self, shape: tuple[int, ...]) -> list[Array]:
        """For samples of this shape, from bounds in flattened order or that broadcast to it."""
        if (own := self._bounds[0].shape) == (math.prod(shape),):
            return self.bounds(own[0])
        try:
            return [np.broadcast_to(bound, (1, *shape)).ravel() for bound in self._bounds]
        except ValueError:
            raise ValueError(
                f"The bounds of the Box have the shape {own}, which does not broadcast to that of "
                f"a sample, {shape}. For a bound on each channel of an image, use (channels, 1, 1)."
            ) from None

    def faces(self, size: int) -> tuple[Array, Array]:
        """Write the region as `C @ xi <= d`, without the rows that bound nothing.

        Parameters
        ----------
        size : int
            The number of coordinates.

        Returns
        -------
        C : ndarray of shape (n_faces, size)
            One row per inequality.
        d : ndarray of shape (n_faces,)
            The right-hand sides.
        """
        if size > MOST_COORDINATES:
            raise ValueError(f"A Box may have {MOST_COORDINATES:,} coordinates; got {size:,}.")
        lower, upper = self.bounds(size)
        return Polyhedron(np.vstack([-np.eye(size), np.eye(size)]), [*-lower, *upper]).faces(size)


Region = Box | Polyhedron


def _check_size(region: Region, size: int) -> None:
    name = type(region).__name__
    if region.size not in (None, size):
        raise ValueError(f"The {name} has {region.size} coordinates, but the samples have {size}.")


def slack_of(C: Array, d: Array, points: Array) -> Array:
    """d - C @ point for each point. What is within rounding of a face is on it."""
    slack = d - points @ C.T
    return np.where(np.abs(slack) <= 1e-14 * (np.abs(points) @ np.abs(C).T), 0, slack)


def faces_and_slack(support: Region | None, points: Array) -> tuple[Array, Array]:
    size = points.shape[1]
    C, d = (np.zeros((0, size)), np.zeros(0)) if support is None else support.faces(size)
    return C, slack_of(C, d, points)


def check_inside(support: Region | None, points: Array) -> None:
    if isinstance(support, Box):
        lower, upper = support.bounds(points.shape[1])
        is_above = lower.max() == -np.inf or (points.min(axis=0) >= lower).all()
        if is_above and (upper.min() == np.inf or (points.max(axis=0) <= upper).all()):
            return
    C, slack = faces_and_slack(support, points)
    if (is_outside := np.any(slack < 0, axis=1)).any():
        row = int(is_outside.argmax())
        columns = np.flatnonzero(C[slack[row].argmin()])
        raise ValueError(
            f"{is_outside.sum():,} of the samples lie outside the support. The first is row {row}, "
            f"with {points[row, columns].tolist()} in the columns {columns.tolist()}. Check their "
            "units, or widen the support."
        )

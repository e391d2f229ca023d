"""Losses that are given as data."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from wdro_fw._native import core
from wdro_fw.contracts.loss import Loss
from wdro_fw.data.arrays import Array
from wdro_fw.data.checks import check_floats

Pieces = tuple[Sequence[float], Sequence[Sequence[float]]]


@lru_cache(maxsize=64)
def _checked_table(
    name: str, given_knots: Any, given_pieces: Any
) -> tuple[Array, Array, Array, Array]:
    knots = check_floats(f"The knots of {name}", given_knots)
    pieces = check_floats(f"The pieces of {name}", given_pieces, ndim=2)
    if pieces.shape != (knots.size + 1, 3) or (np.diff(knots) < 0).any():
        raise ValueError(f"{name} needs increasing knots, and one more (a, b, c) than knots.")
    a, b, c = pieces.T
    value_terms = np.diff(pieces, axis=0).T * [knots**2, knots, np.ones_like(knots)]
    slope_terms = np.array([2 * np.diff(a) * knots, np.diff(b)])
    if (abs(value_terms.sum(0)) > 1e-9 * abs(value_terms).sum(0)).any():
        raise ValueError(f"The pieces of {name} do not meet at its knots.")
    if (a < 0).any() or (slope_terms.sum(0) < -1e-9 * abs(slope_terms).sum(0)).any():
        raise ValueError(f"{name} is not convex: its slope must never decrease.")
    return knots, a, b, c


class PiecewiseLoss(Loss):
    """A convex piecewise linear-quadratic loss. It runs compiled, with no callbacks.

    Subclasses give `pieces`. The value, prox, Lipschitz constant, bound and cvxpy form follow.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in ("value", "prox", "derivative", "lipschitz", "lower_bound", "to_cvxpy"):
            if name in vars(cls):
                raise TypeError(
                    f"A PiecewiseLoss derives {name} from its pieces. To write your own, subclass "
                    "wdro_fw.Loss."
                )

    @abstractmethod
    def pieces(self) -> Pieces:
        """Describe the loss piece by piece.

        Returns
        -------
        knots : sequence of float
            The points at which the pieces meet, in increasing order.
        pieces : sequence of (a, b, c)
            The coefficients of `a x^2 + b x + c` before, between and after the knots.
        """

    def _table(self) -> tuple[Array, Array, Array, Array]:
        """The knots, then the columns a, b and c."""
        knots, pieces = self.pieces()
        return _checked_table(type(self).__name__, tuple(knots), tuple(map(tuple, pieces)))

    @property
    def lipschitz(self) -> float:  # type: ignore[override]
        """The steepest slope, which is infinite if an outer piece is curved."""
        _, a, b, _ = self._table()
        return math.inf if a[0] or a[-1] else float(max(abs(b[0]), abs(b[-1])))

    @property
    def lower_bound(self) -> float | None:  # type: ignore[override]
        """The least value of the loss, or None if it has none."""
        knots, a, b, _ = self._table()
        if (a[0] == 0 and b[0] > 0) or (a[-1] == 0 and b[-1] < 0):
            return None
        return float(self.value(np.concatenate([knots, -b[a > 0] / (2 * a[a > 0]), [0]])).min())

    def value(self, x: Array) -> Array:
        knots, a, b, c = self._table()
        piece = np.searchsorted(knots, x)
        return (a[piece] * x + b[piece]) * x + c[piece]

    def prox(self, x: Array, step: float) -> Array:
        knots, a, b, _ = self._table()
        # A piece ends where x reaches its right knot plus step times its slope there.
        piece = np.searchsorted(knots + step * (2 * a[:-1] * knots + b[:-1]), x)
        unclipped = (x - step * b[piece]) / (1 + 2 * step * a[piece])
        return np.maximum(unclipped, np.append(-np.inf, knots)[piece])

    def kernel(self) -> Any:
        knots, *columns = self._table()
        return core.piecewise_loss(knots, np.column_stack(columns))

    def to_cvxpy(self, x: Any) -> Any:
        return self.scaled_cvxpy(x, 1.0, 1.0)

    def scaled_cvxpy(self, x: Any, unit: float, loss_unit: float) -> Any:
        """State the loss in cvxpy, with other units folded into the pieces.

        It is a line plus one term for each kink and curved piece to the right of the first knot.

        Parameters
        ----------
        x : cvxpy expression
            Residuals or margins, in units of `unit`.
        unit : float
            The unit of x.
        loss_unit : float
            The unit of the result.

        Returns
        -------
        cvxpy expression
            For each entry, `loss(unit * x) / loss_unit`.
        """
        import cvxpy as cp

        knots, a, b, c = self._table()
        knots, a, b, c = knots / unit, a * unit**2 / loss_unit, b * unit / loss_unit, c / loss_unit
        if not a.any():
            lines = [slope * x + offset for slope, offset in zip(b, c, strict=True)]
            return cp.maximum(*lines) if knots.size else lines[0]
        if knots.size == 0:
            return a[0] * cp.square(x) + b[0] * x + c[0]
        start = knots[0]
        total = (2 * a[0] * start + b[0]) * x + c[0] - a[0] * start**2
        if a[0]:
            total += a[0] * cp.square(cp.pos(start - x))
        for k, (knot, end) in enumerate(zip(knots, [*knots[1:], math.inf], strict=True)):
            beyond = cp.pos(x - knot)
            jump = 2 * (a[k + 1] - a[k]) * knot + b[k + 1] - b[k]
            if jump > 1e-12 * (abs(b[k]) + abs(b[k + 1])):
                total += jump * beyond
            if a[k + 1]:
                curve = cp.square(beyond) if end == math.inf else cp.huber(beyond, end - knot)
                total += a[k + 1] * curve
        return total


def is_piecewise_linear(loss: Loss) -> bool:
    return isinstance(loss, PiecewiseLoss) and not loss._table()[1].any()


def derivatives_of(loss: PiecewiseLoss, x: Array) -> tuple[Array, Array]:
    """The slope and the curvature of the piece that each x lies in."""
    knots, a, b, _ = loss._table()
    piece = np.searchsorted(knots, x)
    curvature = 2 * a[piece]
    return curvature * x + b[piece], curvature


def kinks_of(loss: PiecewiseLoss) -> tuple[Array, Array]:
    """The knots at which the slope jumps, and by how much."""
    knots, a, b, _ = loss._table()
    jumps = 2 * np.diff(a) * knots + np.diff(b)
    is_kink = jumps > 1e-9 * (np.abs(b[1:]) + np.abs(b[:-1]))
    return knots[is_kink], jumps[is_kink]

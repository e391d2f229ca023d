"""Presents losses and norms that are written in Python to the compiled solver."""

from itertools import pairwise
from typing import Any

import numpy as np

from wdro_fw._native import core
from wdro_fw.contracts.loss import LinkedLoss, Loss
from wdro_fw.contracts.norm import Norm
from wdro_fw.data.arrays import Array, IndexArray

EPSILON, HUGE = float(np.finfo(float).eps), 1e150
# A norm's Jacobian of up to this size costs next to nothing as a matrix.
MOST_WRITTEN_OUT = 100
# Well above the rounding in a finite difference.
SAME_ANGLE = 1e-5
MOST_CROSSED = 0.2

# The rising places and the values of a vector's entries.
Removed = tuple[list[int], Array]


def loss_kernel(loss: Loss) -> Any:
    if loss.provides("kernel"):
        return loss.kernel()
    if isinstance(loss, LinkedLoss):
        return core.linked_loss(_LinkedAdapter(loss))
    if loss.provides("prox"):
        return core.prox_loss(_LossAdapter(loss))
    probes = np.array([0.0, -0.5, 0.5, -1, 1])
    return core.derivative_loss(_LossAdapter(loss), float(loss.second_derivative(probes).max()))


def norm_kernel(norm: Norm) -> Any:
    return norm.kernel() if norm.provides("kernel") else core.callback_norm(_NormAdapter(norm))


class _LossAdapter:
    def __init__(self, loss: Loss) -> None:
        self.loss, self.lipschitz = loss, loss.lipschitz

    def value(self, x: Array) -> tuple[Array]:
        return (self.loss.value(x),)

    def derivatives(self, x: Array, with_curvature: bool) -> tuple[Array, Array | None]:
        curvature = np.maximum(self.loss.second_derivative(x), 0) if with_curvature else None
        return self.loss.derivative(x), curvature

    def envelope(self, x: Array, step: float, with_curvature: bool) -> tuple[Array, Array | None]:
        """The slope and curvature of the Moreau envelope."""
        point = self.loss.prox(x, step)
        slope = (x - point) / step
        if not with_curvature:
            return slope, None

        # The rounding error of x - point is magnified by 1 / step. The same point and slope solve
        # the prox for every step, so a long one removes the error wherever the loss is linear.
        size = np.abs(x)
        long_step = max(step, float(size.mean() / (np.abs(slope).mean() + 1e-300)))
        shifted = point + long_step * slope
        slope = (shifted - self.loss.prox(shifted, long_step)) / long_step

        nudge = 1e-4 * step * np.abs(slope).max() + 1e5 * EPSILON * size + 1e-300
        bend = 1 - (self.loss.prox(x + nudge, step) - point) / nudge
        return slope, np.where(bend > 1e-4, np.minimum(np.round(bend, 5), 1), 0) / step


class _LinkedAdapter:
    def __init__(self, loss: LinkedLoss) -> None:
        self.methods = loss.derivative, loss.second_derivative, loss.value

    def derivatives(self, y: Array, score: Array, *wanted: bool) -> tuple[Array | None, ...]:
        """A line search may try a score at which they overflow. Any huge value turns it back."""
        with np.errstate(all="ignore"):
            pairs = zip(self.methods, wanted, strict=True)
            slope, curvature, value = (f(y, score) if flag else None for f, flag in pairs)
        if slope is not None:
            slope = np.where(np.isnan(slope), np.sign(score) * HUGE, slope).clip(-HUGE, HUGE)
        curvature = None if curvature is None else np.fmin(curvature, HUGE).clip(0)
        return slope, curvature, None if value is None else np.fmin(value, HUGE)


class _NormAdapter:
    def __init__(self, norm: Norm) -> None:
        self.norm, self.value, self.dual, self.project = norm, norm.value, norm.dual, norm.project
        self.known: Array | None = None

    def jacobian(self, x: Array) -> Array | list[Removed]:
        """Of the projection: a matrix, or the identity less q q' for some q of disjoint supports.

        With the second, a Newton step is as cheap as for a built-in norm. The Jacobian is the
        identity on the entries that stay in place, so only the others need a difference.
        """
        is_large, is_given = x.size > MOST_WRITTEN_OUT, self.norm.provides("projection_jacobian")
        if is_given and not is_large:
            return np.asarray(self.norm.projection_jacobian(x))
        here, step = self.project(x.copy()), 1e-7 * np.sqrt(1 + np.abs(x).max())

        def changes(moves: Array) -> Array:
            return (np.array([self.project(x + step * move) for move in moves]) - here) / step

        moved = np.flatnonzero(here != x)
        probes = np.cos(np.outer(np.arange(1, 4 if is_large else 2), np.arange(x.size) ** 2 + 1))
        seen = changes(probes)
        if is_large and (blocks := _blocks(moved, probes, probes - seen)) is not None:
            return blocks
        if is_given:
            return np.asarray(self.norm.projection_jacobian(x))
        # A ball with flat faces keeps its Jacobian over many steps, which a probe detects.
        if self.known is None or abs(probes @ self.known - seen).max() > 1e-4 * abs(seen).max():
            matrix = np.eye(x.size)
            if moved.size:
                matrix[moved] = changes(matrix[moved])
            self.known = (matrix + matrix.T) / 2
        return self.known


def _blocks(moved: IndexArray, probes: Array, lost: Array) -> list[Removed] | None:
    """None unless `lost` is each probe v times a matrix whose blocks have rank one.

    A block gives q (q'v), so its entries share the ratio of what two probes lose. A third checks
    that. It may fail on a few entries, where a difference has crossed a kink.
    """
    moved = moved[np.hypot(*lost[:2, moved]) > SAME_ANGLE]
    angles = np.arctan2(*lost[:2, moved]) % np.pi
    moved, angles = moved[order := np.argsort(angles)], angles[order]
    block = np.cumsum(is_first := np.diff(angles, prepend=-1) > SAME_ANGLE) - 1
    u, v = (
        own[0, moved] * np.sin(angles) + own[1, moved] * np.cos(angles) for own in (lost, probes)
    )
    q = u / np.sqrt(np.maximum(np.bincount(block, u * v), np.bincount(block, u * u)))[block]
    errors = lost[2].copy()
    errors[moved] -= q * np.bincount(block, q * probes[2, moved])[block]
    if not np.count_nonzero(~(np.abs(errors) <= 1e-3)) <= MOST_CROSSED * moved.size:
        return None
    moved, q = moved[order := np.lexsort([moved, block])], q[order]
    ends = [*np.flatnonzero(is_first).tolist(), moved.size]
    return [(moved[a:b].tolist(), q[a:b]) for a, b in pairwise(ends)]

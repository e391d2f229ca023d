"""Presents losses and norms that are written in Python to the compiled solver."""

from typing import Any

import numpy as np

from wdro_fw._native import core
from wdro_fw.contracts.loss import LinkedLoss, Loss
from wdro_fw.contracts.norm import Norm
from wdro_fw.data.arrays import Array

EPSILON, HUGE = float(np.finfo(float).eps), 1e150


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

    def jacobian(self, x: Array) -> Array:
        if self.norm.provides("projection_jacobian"):
            return np.asarray(self.norm.projection_jacobian(x))
        here, step = self.project(x.copy()), 1e-7 * np.sqrt(1 + np.abs(x).max())

        # A ball with flat faces keeps its Jacobian over many steps, which one probe detects.
        probe = np.cos(np.arange(x.size) ** 2)
        change = (self.project(x + step * probe) - here) / step
        if (
            self.known is None
            or np.abs(self.known @ probe - change).max() > 1e-4 * np.abs(change).max()
        ):
            columns = (
                np.array([self.project(row) for row in x + step * np.eye(x.size)]) - here
            ) / step
            self.known = (columns + columns.T) / 2
        return self.known

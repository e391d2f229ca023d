"""The part of a decision's objective that sums over the samples."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wdro_fw._native import core
from wdro_fw.cones.affine import Affine
from wdro_fw.contracts.divergences import Compiled, compiled_ball
from wdro_fw.data.arrays import Array, IndexArray


def piece_values(samples: Array, outputs: Array) -> Array:
    """By block, piece and row, for outputs of the shape (blocks, pieces, columns + 1)."""
    if outputs.shape[2] == 2:
        return outputs[..., :1] * samples.T[:, None] + outputs[..., 1:]
    # Not a BLAS call: its threads would spin on the cores that the solver needs next.
    view, origin = core.dense_rows(samples), np.zeros(samples.shape[1])
    return np.array([[view.multiply(origin, own[:-1], 1) + own[-1] for own in outputs[0]]])


def worst_mean_of(
    losses: Array, weight: Array, divergence: Compiled | None, radius: float
) -> float:
    if divergence and np.isfinite(losses).all():
        weight = compiled_ball(divergence, radius).worst_weights(losses, weight)
    return float(np.einsum("i,i", weight, losses))


@dataclass(frozen=True)
class Risk:
    """The worst mean of sum_b max_k (sample_b @ slope_bk + intercept_bk), over a divergence ball.

    There is one block with all columns, or one for each column. `outputs` maps the variables to the
    slopes and intercepts, by block, then piece, then column. With no divergence, the mean is plain.
    """

    samples: Array
    weight: Array
    outputs: Affine
    blocks: int = 1
    divergence: Compiled | None = None
    radius: float = 0.0

    @property
    def width(self) -> int:
        return self.samples.shape[1] // self.blocks

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.blocks, len(self.outputs) // (self.blocks * (self.width + 1)), self.width + 1

    @cached_property
    def sizes(self) -> Array:
        """The size of what each output multiplies, in the shape (blocks, 1, columns + 1)."""
        mean, variance, *_ = core.dense_rows(self.samples).moments(self.weight, 1)
        roots = np.sqrt(variance + mean**2).reshape(self.blocks, 1, self.width)
        return np.concatenate([roots, np.ones((self.blocks, 1, 1))], axis=2)

    def values(self, x: Array) -> Array:
        return piece_values(self.samples, self.outputs(x).reshape(self.shape))

    def worst_mean(self, losses: Array) -> float:
        return worst_mean_of(losses, self.weight, self.divergence, self.radius)

    def ball(self, share: float = 1.0) -> core.Ball:
        return compiled_ball(self.divergence or "total_variation", share * self.radius)

    def admissible(self, z: Array) -> Array:
        """Multipliers for the pieces, scaled so that each row's add up to a weight in the ball."""
        z, weight = z.clip(0), self.weight
        z = z + 1e-300 * (z.sum(axis=1, keepdims=True) < 1e-300)
        if self.divergence:
            weight = self.ball().pulled_inside(z[0].sum(axis=0), weight)
        return z * (weight / z.sum(axis=1, keepdims=True))

    def gradient(self, z: Array, size: int) -> tuple[Array, Array]:
        """Of the sum of z * values, and the sum of the sizes of each entry's terms."""
        mass = z.sum(axis=2, keepdims=True)
        if self.width == 1:
            sums = np.einsum("bki,ib->bk", z, self.samples)[..., None]
        else:
            view, origin = core.dense_rows(self.samples), np.zeros(self.width)
            sums = np.array([[view.multiply_transposed(origin, own, 1) for own in z[0]]])
        by_output = np.concatenate([sums, mass], axis=2)
        terms = np.maximum(mass * self.sizes, np.abs(by_output))
        return (
            self.outputs.transposed(by_output.ravel(), size),
            self.outputs.transposed_terms(terms.ravel(), size),
        )

    def rows(self, block: IndexArray, piece: IndexArray, row: IndexArray) -> Affine:
        """The chosen pieces, as functions of the outputs."""
        _, pieces, count = self.shape
        columns = block[:, None] * self.width + np.arange(self.width)
        values = np.column_stack([self.samples[row[:, None], columns], np.ones(row.size)])
        cols = (block * pieces + piece)[:, None] * count + np.arange(count)
        rows = np.repeat(np.arange(row.size), count)
        return Affine(rows, cols.ravel(), values.ravel(), np.zeros(row.size))

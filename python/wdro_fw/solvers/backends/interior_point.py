"""Hands a decision to the compiled interior-point method, with most of its samples merged.

Samples whose largest piece is the same are merged into their mean. By Jensen's inequality that can
only lower the risk, and it changes nothing as long as none of them changes its piece.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from wdro_fw._native import core
from wdro_fw.cones.affine import Affine
from wdro_fw.cones.bound import Multipliers
from wdro_fw.cones.judge import Answer
from wdro_fw.cones.program import Program
from wdro_fw.cones.risk import Risk
from wdro_fw.contracts.solver import Settings
from wdro_fw.data.arrays import Array, IndexArray, Mask

MOST_STEPS = 200
# An estimate's own noise moves about sqrt(rows * variables) samples across a tie.
KEPT_PER_UNCERTAIN_ROW = 1.0
# Merging pays only if it leaves at most this share of the samples.
LARGEST_KEPT_SHARE = 0.4
FEWEST_KEPT = 300
# A first estimate needs no more accuracy than its subsample has.
ROUGH = 3e-2
# On a program of fewer entries more digits cost next to nothing, and they settle the decision.
SMALL = 20_000


def _fields(affine: Affine) -> tuple[IndexArray, IndexArray, Array, Array]:
    return affine.rows, affine.cols, affine.values, affine.constant


@dataclass(frozen=True)
class InteriorPoints:
    """`start` is a point near the optimum, which then decides which samples are merged."""

    n_threads: int
    start: Array | None = None

    def __call__(self, program: Program, settings: Settings) -> Answer:
        risk, accuracy = program.risk, min(1e-3 * settings.tol, 1e-9)
        assert risk is not None
        if risk.samples.size + program.size**2 < SMALL:
            accuracy = min(accuracy, 1e-12)
        n_rows, width = len(risk.weight), min(program.size, 2 * risk.width + 10)
        count = int(max(KEPT_PER_UNCERTAIN_ROW * math.sqrt(n_rows * width), 3 * width, FEWEST_KEPT))
        if risk.divergence or risk.blocks > 1 or count > LARGEST_KEPT_SHARE * n_rows:
            return self._solve(program, risk, accuracy, settings)

        x, steps = self.start, 0
        if x is None:
            rows = np.searchsorted(risk.weight.cumsum(), (np.arange(count) + 0.5) / count)
            subsample = replace(risk, samples=risk.samples[rows], weight=np.full(count, 1 / count))
            rough = self._solve(program, subsample, ROUGH, settings)
            x, steps = rough.x, rough.steps
        view, values = core.dense_rows(risk.samples), risk.values(x)[0]
        mean, variance, *_ = view.moments(risk.weight, self.n_threads)
        lengths = np.sqrt(1 + view.multiply_squares(mean, 1 / (variance + 1e-300), self.n_threads))
        is_kept = _nearest_to_a_tie(values, lengths, count)
        while True:
            main = values.argmax(axis=0)
            merged, place = _merged(risk, is_kept, main, self.n_threads)
            answer = self._solve(program, merged, accuracy, settings)
            steps, values = steps + answer.steps, risk.values(answer.x)[0]
            has_crossed = ~is_kept & (values.max(axis=0) > values[main, np.arange(n_rows)])
            if not has_crossed.any() or settings.seconds_left() <= 0 or steps >= settings.max_iter:
                break
            is_kept |= has_crossed | _nearest_to_a_tie(values, lengths, count // 2)
        assert answer.multipliers.z is not None
        z = answer.multipliers.z[..., place] * (risk.weight / merged.weight[place])
        return replace(answer, multipliers=Multipliers(answer.multipliers.y, z), steps=steps)

    def _solve(self, program: Program, risk: Risk, accuracy: float, settings: Settings) -> Answer:
        x, y, z, error, steps = core.solve_decision(
            program.cost,
            program.offset,
            _fields(program.rows),
            program.cones.kinds,
            program.cones.sizes,
            risk.blocks,
            risk.samples,
            risk.weight,
            _fields(risk.outputs),
            risk.ball(1 - accuracy / 10),  # so that the weights end inside the ball
            accuracy=accuracy,
            steps=min(settings.max_iter, MOST_STEPS),
            seconds=settings.seconds_left(),
            threads=self.n_threads,
        )
        found = Multipliers(y, z.reshape(*risk.shape[:2], -1))
        return Answer(
            "solved" if error <= settings.tol else "unfinished", x, found, steps, "interior point"
        )


def _nearest_to_a_tie(values: Array, lengths: Array, count: int) -> Mask:
    """Long rows move further with the decision, so their lead counts for less."""
    ranked = np.sort(values, axis=0)
    is_near = np.zeros(lengths.size, bool)
    is_near[np.argpartition((ranked[-1] - ranked[-2:][0]) / lengths, count)[:count]] = True
    return is_near


def _merged(risk: Risk, is_kept: Mask, main: IndexArray, n_threads: int) -> tuple[Risk, IndexArray]:
    """The kept samples and then a mean for each piece; and where each sample went."""
    view, kept = core.dense_rows(risk.samples), np.flatnonzero(is_kept)
    pieces, label = np.unique(main[~is_kept], return_inverse=True)
    place = is_kept.cumsum() - 1
    place[~is_kept] = kept.size + label
    weight = np.bincount(place, risk.weight).astype(float)
    samples = np.empty((weight.size, risk.width))
    samples[: kept.size] = risk.samples[kept]
    for row in range(kept.size, kept.size + pieces.size):
        shares = np.where(place == row, risk.weight / weight[row], 0)
        samples[row] = view.multiply_transposed(np.zeros(risk.width), shares, n_threads)
    return replace(risk, samples=samples, weight=weight), place

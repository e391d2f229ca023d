"""Candidates compete on one fold after another, and each drops out once it is surely behind.

So the many rows of a large table settle the matter early, and a small table uses all its folds.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from wdro_fw.data.arrays import Array, IndexArray

CONFIDENCE = 0.99
# A smaller radius may find signal in a weak direction, worth up to this share of the training loss.
MOST_GAIN = 0.5
# It stands for an overflow, and leaves room to add and subtract.
HUGE_LOSS = 1e300


class HeatResult(NamedTuple):
    """Of one candidate on one fold. Both losses are measured from the least that is possible."""

    held_out: Array
    training: float
    #: From the leader's loss, the least gain that justifies one step away from the favourite.
    step_gain: Callable[[float], float]


class Heat(NamedTuple):
    """A fold. Its held-out losses have these weights, and are worth this many observations."""

    weight: Array
    observations: float
    attempt: Callable[[int], HeatResult]


def winner(steps: Array, heats: Iterable[Heat]) -> int:
    """The candidate with the least mean loss, plus a handicap for its `steps` from the favourite.

    The candidates come in the order of falling radius. The first runs for as long as any two do, so
    that a late fold can still show the others to be worse than the constant model.
    """
    field, entered = _Field(steps), np.arange(steps.size)
    for heat in heats:
        contenders = field.run(heat, entered)
        if contenders.size == 1:
            break
        entered = np.union1d(contenders, [0])
    return int(contenders[field.scores(contenders).argmin()])


class _Field:
    def __init__(self, steps: Array) -> None:
        self.steps = steps
        self.losses, self.weight = np.empty((steps.size, 0)), np.empty(0)
        self.heats, self.count, self.handicap = 0, 0.0, 0.0

    def run(self, heat: Heat, entered: IndexArray) -> IndexArray:
        """Those that can still win."""
        self.heats, self.count, first = (
            self.heats + 1,
            self.count + heat.observations,
            self.weight.size,
        )
        share = 1 / self.heats
        self.weight = np.append((1 - share) * self.weight, share * heat.weight / heat.weight.sum())
        self.losses = np.hstack([self.losses, np.empty((self.steps.size, heat.weight.size))])
        for place, candidate in enumerate(entered):
            held_out, training, step_gain = heat.attempt(candidate)
            self.losses[candidate, first:] = np.fmin(held_out, HUGE_LOSS)
            tried, rest = np.split(entered, [place + 1])
            self.handicap = step_gain((self.losses[tried] @ self.weight).min())
            if rest.size:
                further = self.handicap * (self.steps[rest].min() - self.steps[candidate])
                if self._lag(candidate, tried) + further > MOST_GAIN * training:
                    break
        return tried[[self._lag(candidate, tried) <= 0 for candidate in tried]]

    def scores(self, candidates: IndexArray) -> Array:
        return self.losses[candidates] @ self.weight + self.handicap * self.steps[candidates]

    def _lag(self, candidate: int, rivals: IndexArray) -> float:
        """By how much it is surely behind one of them, on the same rows."""
        if self.count < 2:
            return 0.0
        excess = self.losses[candidate] - self.losses[rivals]
        mean = excess @ self.weight
        unit = np.abs(excess).max(axis=1, initial=1 / HUGE_LOSS)  # lest the squares overflow
        variance = np.square((excess - mean[:, None]) / unit[:, None]) @ self.weight
        margin = stdtrit(self.count - 1, CONFIDENCE) * np.sqrt(variance / (self.count - 1)) * unit
        handicap = self.handicap * (self.steps[candidate] - self.steps[rivals])
        return float((mean + handicap - margin).max())

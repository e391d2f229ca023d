"""The dual of the worst mean over a divergence ball. docs/formulations.md has the formulas."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.program import Builder, Cone, Cones
from wdro_fw.cones.risk import Risk, worst_mean_of
from wdro_fw.contracts.divergences import Compiled, compiled_ball
from wdro_fw.data.arrays import Array, Mask

MOST_ROUNDS = 14


class Reweighting(NamedTuple):
    """A ball about positive weights. With no divergence, it holds those alone."""

    weight: Array
    divergence: Compiled | None = None
    radius: float = 0.0

    @classmethod
    def of(cls, weight: Array, divergence: Compiled | None, radius: float) -> "Reweighting":
        if divergence == "kullback_leibler" and radius >= -math.log(weight.min()):
            divergence, radius = "total_variation", 1.0  # both hold every reweighting
        return cls(weight, divergence, radius) if divergence and radius else cls(weight)

    def worst_mean(self, losses: Array) -> float:
        return worst_mean_of(losses, *self)


def reweighted(risk: Risk, divergence: Compiled | None, radius: float) -> Risk:
    _, divergence, radius = Reweighting.of(risk.weight, divergence, radius)
    return replace(risk, divergence=divergence, radius=radius)


def worst_mean(builder: Builder, ball: Reweighting, losses: Affine) -> Affine:
    """The program must already be free to raise each loss."""
    (weight, divergence, radius), each = ball, np.zeros(len(losses), np.intp)
    if divergence == "kullback_leibler":
        level, price, density = map(builder.variables, (1, 1, len(losses)))
        builder.require_triples(Cone.EXPONENTIAL, losses - level[each], price[each], density)
        builder.require(price - (density * weight).total())
        return level + price * radius
    mean = (losses * weight).total()
    if divergence is None:
        return mean
    low = builder.variables(1)
    if divergence == "cvar":
        builder.require(losses - low[each])
        return low + (mean - low) * (1 / (1 - radius))
    high = builder.variables(1)
    if divergence == "chi_square":
        cone = Affine.stacked([high, (losses - low[each]) * np.sqrt(weight)])
        builder.require(cone, Cones.alike(Cone.SECOND_ORDER, 1, len(cone)))
        return mean + high * radius**0.5
    builder.require(Affine.stacked([losses - low[each], high[each] - losses]))
    return mean + (high - low) * min(radius, 1.0)


class WorstMeans:
    """Of `count` losses, as rows.

    Solvers often stall on a thousand exponential cones. So a Kullback-Leibler ball first gets only
    the reweightings that prove to be the worst at some decision, each as one linear row. That
    relaxation is soon exact unless the radius is large and the variables many.
    """

    def __init__(self, ball: Reweighting, count: int, may_relax: bool) -> None:
        self.ball, self.count = ball, count
        self.is_partial = may_relax and ball.divergence == "kullback_leibler"
        self._rounds = 0
        self._cuts = [(k, ball.weight) for k in range(count)]

    def stated(self, builder: Builder, losses: Affine) -> Affine:
        """`losses` has each loss's samples in turn, and the program must be free to raise them."""
        places = np.arange(len(losses)).reshape(self.count, -1)
        if not self.is_partial:
            return Affine.stacked([worst_mean(builder, self.ball, losses[own]) for own in places])
        tops, each = builder.variables(self.count), [losses[own] for own in places]
        builder.require(
            Affine.stacked(
                [tops[[k]] - (each[k] * weight).total().tidied() for k, weight in self._cuts]
            )
        )
        return tops

    def cut(self, losses: Array, is_short: Mask) -> bool:
        """Adds the worst reweightings of these values, by loss and sample."""
        chosen = np.flatnonzero(is_short & np.isfinite(losses).all(axis=1) & self.is_partial)
        if not chosen.size:
            return False
        self._rounds += 1
        self.is_partial = self._rounds <= MOST_ROUNDS
        ball = compiled_ball("kullback_leibler", self.ball.radius)
        self._cuts += [
            (k, ball.worst_weights(losses[k], self.ball.weight)) for k in chosen.tolist()
        ]
        return True

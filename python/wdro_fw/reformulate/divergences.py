"""The dual of the worst mean over a divergence ball. docs/formulations.md has the formulas."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.program import Builder, Cone, Cones
from wdro_fw.cones.risk import Risk, worst_mean_of
from wdro_fw.contracts.divergences import Compiled
from wdro_fw.data.arrays import Array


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
    low, high = builder.variables(1), builder.variables(1)
    if divergence == "chi_square":
        cone = Affine.stacked([high, (losses - low[each]) * np.sqrt(weight)])
        builder.require(cone, Cones.alike(Cone.SECOND_ORDER, 1, len(cone)))
        return mean + high * radius**0.5
    builder.require(Affine.stacked([losses - low[each], high[each] - losses]))
    return mean + (high - low) * min(radius, 1.0)

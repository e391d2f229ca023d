"""The divergences that a `ReweightedRisk` can name."""

import math
from typing import Literal

from wdro_fw._native import core

Divergence = Literal["kullback_leibler", "chi_square", "total_variation"]


def compiled_ball(divergence: Divergence, radius: float) -> core.Ball:
    return core.Ball(getattr(core.Divergence, divergence), radius)


def level_of(divergence: Divergence, radius: float) -> float:
    """The function of the radius in which the dual of the worst mean is affine."""
    if divergence == "chi_square":
        return math.sqrt(radius)
    return min(radius, 1) if divergence == "total_variation" else radius

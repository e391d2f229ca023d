"""The worst mean over a divergence ball, through its dual."""

from typing import Any

import cvxpy as cp
import numpy as np

from wdro_fw.contracts.divergences import Compiled
from wdro_fw.data.arrays import Array

Dual = tuple[Any, list[Any]]


def worst_mean(divergence: Compiled, losses: Any, weight: Array, level: Any) -> Dual:
    """An objective that is affine in `level`, and its constraints."""
    return DUALS[divergence](losses, weight, level)


def _kullback_leibler(losses: Any, weight: Array, level: Any) -> Dual:
    rows = np.flatnonzero(weight)
    shift, price = cp.Variable(), cp.Variable(nonneg=True)
    excess, density = cp.Variable(rows.size), cp.Variable(rows.size)
    return shift + level * price, [
        losses[rows] - shift <= excess,
        cp.ExpCone(excess, price * np.ones(rows.size), density),
        weight[rows] @ density <= price,
    ]


def _chi_square(losses: Any, weight: Array, level: Any) -> Dual:
    # The mean plus sqrt(radius) deviations, of losses that may first be raised.
    raised, center = cp.Variable(weight.size), cp.Variable()
    spread = cp.norm2(cp.multiply(np.sqrt(weight), raised - center))
    return weight @ raised + level * spread, [losses <= raised]


def _total_variation(losses: Any, weight: Array, level: Any) -> Dual:
    rows = np.flatnonzero(weight)
    raised = cp.Variable(rows.size)
    spread = cp.max(raised) - cp.min(raised)
    return weight[rows] @ raised + level * spread, [losses[rows] <= raised]


DUALS = {
    "kullback_leibler": _kullback_leibler,
    "chi_square": _chi_square,
    "total_variation": _total_variation,
}

"""The solver's compiled proximal maps, for use in other algorithms."""

from typing import Any

import numpy as np

from wdro_fw._checks import Array, check_floats, check_number
from wdro_fw.contracts.norm import Norm
from wdro_fw.norms.groups import GroupNorm
from wdro_fw.registry import registry
from wdro_fw.solvers.callbacks import norm_kernel

__all__ = ["dual_norm_prox", "group_soft_threshold"]


def dual_norm_prox(x: Any, step: float, norm: Any = "l2") -> Array:
    """The z that minimises step * dual(z) + norm2(z - x)^2 / 2.

    `norm` is the transport norm, so "linf" gives soft thresholding. For weighted and Mahalanobis
    norms and overlapping groups, whose projection the solver never needs, cvxpy computes it.
    """
    x, step = check_floats("x", x), check_number("step", step)
    sized = registry().find(Norm, norm).sized(x.size, False)
    factoring = sized.factoring(x.size)
    if factoring.source.size > x.size or (factoring.multiplier != 1).any():
        return np.asarray(x - step * sized.project(x / step) if step > 0 else x.copy())
    result, penalised = x.copy(), factoring.source[factoring.penalised]
    result[penalised] = norm_kernel(factoring.base).dual_prox(x[penalised], step)
    return result


def group_soft_threshold(x: Any, threshold: float, groups: Any, weights: Any = None) -> Array:
    """Shorten each group of x by threshold * its weight, down to zero.

    `groups` and `weights` are as for `GroupNorm`: by default a weight is sqrt(group size).
    """
    return dual_norm_prox(x, check_number("threshold", threshold), GroupNorm(groups, weights))

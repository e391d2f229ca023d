"""The compiled proximal maps, neighbour search and softmax, for use in other algorithms."""

import math
from typing import Any

import numpy as np

from wdro_fw._native import core
from wdro_fw.ambiguity.column_order import in_column_order
from wdro_fw.contracts.norm import Norm
from wdro_fw.data.alignment import labels_of, matched
from wdro_fw.data.arrays import Array, IndexArray, as_floats
from wdro_fw.data.checks import check_count, check_floats, check_mask, check_number
from wdro_fw.data.dataset import thread_count
from wdro_fw.data.row_order import check_rows
from wdro_fw.norms.groups import GroupNorm
from wdro_fw.plugins.registry import registry
from wdro_fw.solvers.native.callbacks import norm_kernel

__all__ = ["dual_norm_prox", "group_soft_threshold", "softmax_prescription", "weighted_knn"]


def dual_norm_prox(x: Any, step: float, norm: Any = "l2") -> Array:
    """The z that minimises step * dual(z) + norm2(z - x)^2 / 2.

    `norm` is the transport norm, so "linf" gives soft thresholding. For weighted and Mahalanobis
    norms and overlapping groups, whose projection the solver never needs, cvxpy computes it.
    """
    norm = in_column_order(norm, labels_of(x))
    x, step = check_floats("x", x), check_number("step", step)
    sized = registry().find(Norm, norm).sized(x.size, False)
    factoring = sized.factoring(x.size)
    if (
        sized.left_out(x.size).any()
        or factoring.source.size > x.size
        or (factoring.multiplier != 1).any()
    ):
        return np.asarray(x - step * sized.project(x / step) if step > 0 else x.copy())
    result, penalised = x.copy(), factoring.source[factoring.penalised]
    result[penalised] = norm_kernel(factoring.base).dual_prox(x[penalised], step)
    return result


def group_soft_threshold(x: Any, threshold: float, groups: Any, weights: Any = None) -> Array:
    """Shorten each group of x by threshold * its weight, down to zero.

    `groups` and `weights` are as for `GroupNorm`: by default a weight is sqrt(group size).
    """
    return dual_norm_prox(x, check_number("threshold", threshold), GroupNorm(groups, weights))


def weighted_knn(
    reference: Any, queries: Any, weights: Any, k: int, *, n_threads: int | None = None
) -> tuple[Array, IndexArray]:
    """The distances and the indices of each query's k nearest reference rows, nearest first.

    The distance is sqrt(sum_j weights_j * (x_j - q_j)^2), exact in float64. Of rows at the same
    distance the lower index comes first. Columns of weight zero are not read.
    """
    distances, indices = core.nearest(
        as_floats("reference", reference, 2),
        as_floats("queries", matched("queries", queries, reference), 2),
        check_floats("weights", matched("weights", weights, reference)),
        check_count("k", k),
        thread_count(n_threads),
    )
    return distances, indices


def softmax_prescription(
    outcomes: Any, xi: float, allowed: Any = None, *, n_threads: int | None = None
) -> Array:
    """Probabilities in proportion to exp(-xi * outcomes), with one row per patient.

    Lower outcomes are better. `allowed` is a boolean mask; the other actions get exactly zero.
    """
    cost = check_floats("outcomes", outcomes, 2)
    if allowed is not None:
        if np.ndim(allowed) == 2:
            check_rows(outcomes=outcomes, allowed=allowed)
        allowed = matched("allowed", allowed, outcomes)
        cost = np.where(check_mask(allowed, cost.shape), cost, np.inf)
    xi = check_number("xi", xi, 0, math.inf, "[]")
    return np.asarray(core.softmax_prescription(cost, xi, thread_count(n_threads)))

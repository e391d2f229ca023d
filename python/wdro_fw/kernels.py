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
from wdro_fw.solvers.linear.callbacks import norm_kernel

__all__ = ["dual_norm_prox", "group_soft_threshold", "softmax_prescription", "weighted_knn"]


def dual_norm_prox(x: Any, step: float, norm: Any = "l2") -> Array:
    """Evaluate the proximal map of a dual norm.

    For weighted and Mahalanobis norms and overlapping groups, whose projection the solver never
    needs, cvxpy computes it.

    Parameters
    ----------
    x : array-like of shape (size,)
        The vector.
    step : float
        The factor of the dual norm.
    norm : str or Norm, default="l2"
        The transport norm, so "linf" gives soft thresholding.

    Returns
    -------
    ndarray of shape (size,)
        The z that minimises `step * dual(z) + norm2(z - x)^2 / 2`.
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
    """Shorten each group of x by the threshold times its weight, down to zero.

    Parameters
    ----------
    x : array-like of shape (size,)
        The vector.
    threshold : float
        What a group of weight 1 loses in length.
    groups : array-like or mapping
        One label per entry, or a list of positions per group, as for `GroupNorm`.
    weights : array-like or mapping, optional
        The weight of each group, as for `GroupNorm`. By default it is the square root of its size.

    Returns
    -------
    ndarray of shape (size,)
        The shortened vector.
    """
    return dual_norm_prox(x, check_number("threshold", threshold), GroupNorm(groups, weights))


def weighted_knn(
    reference: Any, queries: Any, weights: Any, k: int, *, n_threads: int | None = None
) -> tuple[Array, IndexArray]:
    """Find each query's k nearest reference rows.

    The distance is `sqrt(sum_j weights_j * (x_j - q_j)^2)`, exact in float64. Of rows at the same
    distance the lower index comes first.

    Parameters
    ----------
    reference : array-like of shape (n_rows, n_columns)
        The rows to search among.
    queries : array-like of shape (n_queries, n_columns)
        The rows whose neighbours are sought.
    weights : array-like of shape (n_columns,)
        The weight of each column. Columns of weight zero are not read.
    k : int
        The number of neighbours.
    n_threads : int, optional
        The threads of the compiled code. By default it takes the cores that the process may use,
        capped by `OMP_NUM_THREADS`.

    Returns
    -------
    distances : ndarray of shape (n_queries, k)
        The distances, nearest first.
    indices : ndarray of shape (n_queries, k)
        The positions of those rows in `reference`.
    """
    rows = as_floats("reference", reference, 2)
    asked = as_floats("queries", matched("queries", queries, reference), 2)
    metric = check_floats("weights", matched("weights", weights, reference))
    k, threads = check_count("k", k), thread_count(n_threads)
    return core.SearchTree(rows, metric, threads).nearest(asked, k, threads)


def softmax_prescription(
    outcomes: Any, xi: float, allowed: Any = None, *, n_threads: int | None = None
) -> Array:
    """Give each action a probability in proportion to `exp(-xi * outcomes)`.

    Parameters
    ----------
    outcomes : array-like of shape (n_rows, n_actions)
        Each patient's outcome under each action. Lower is better.
    xi : float
        How strongly the best action is favoured, from 0 to inf.
    allowed : array-like of bool, optional
        A mask of the actions that each patient may get. The others get exactly zero.
    n_threads : int, optional
        The threads of the compiled code. By default it takes the cores that the process may use,
        capped by `OMP_NUM_THREADS`.

    Returns
    -------
    ndarray of shape (n_rows, n_actions)
        The probabilities.
    """
    cost = check_floats("outcomes", outcomes, 2)
    if allowed is not None:
        if np.ndim(allowed) == 2:
            check_rows(outcomes=outcomes, allowed=allowed)
        allowed = matched("allowed", allowed, outcomes)
        cost = np.where(check_mask(allowed, cost.shape), cost, np.inf)
    xi = check_number("xi", xi, 0, math.inf, "[]")
    return np.asarray(core.softmax_prescription(cost, xi, thread_count(n_threads)))

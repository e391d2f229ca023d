"""The Wasserstein distance between two samples."""

import math
import os
import sys
from bisect import bisect_left
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from wdro_fw.ambiguity.column_order import in_column_order
from wdro_fw.contracts.norm import Norm
from wdro_fw.data.arrays import Array
from wdro_fw.data.checks import check_number, some_of
from wdro_fw.data.filter_lock import FILTER_LOCK
from wdro_fw.data.frames import as_table, column_names
from wdro_fw.data.rounding import ROUNDING
from wdro_fw.data.row_order import check_rows
from wdro_fw.data.samples import check_samples
from wdro_fw.data.tables.encoding import in_order
from wdro_fw.data.weights import check_shares
from wdro_fw.exceptions import SolverError
from wdro_fw.plugins.registry import registry

MOST_PAIRS = 25_000_000


def wasserstein_distance(
    a: Any,
    b: Any,
    norm: Any = "l2",
    order: float = 1,
    *,
    a_weight: Any = None,
    b_weight: Any = None,
) -> float:
    """Find the least radius at which a Wasserstein ball around one sample holds the other.

    Parameters
    ----------
    a, b : array-like or table of shape (n_points, n_columns)
        The samples, with one row per point, in the same units. Two tables are matched by column
        name. With several columns, there may be at most 25 million pairs of rows.
    norm : str or Norm, default="l2"
        The transport norm: "l1", "l2", "linf", a plugin's name, or an object.
    order : float, default=1
        How the moves are averaged, from 1 to inf: 1 takes their mean length, 2 their root mean
        square, and inf the longest.
    a_weight, b_weight : array-like of shape (n_points,), optional
        The weight of each point. By default they are equal.

    Returns
    -------
    float
        The distance.

    Examples
    --------
    >>> from wdro_fw import wasserstein_distance
    >>> wasserstein_distance([[0], [1]], [[2], [3]])
    2.0
    """
    order = check_number("order", order, 1, math.inf, "[]")
    check_rows(a=a, a_weight=a_weight)
    check_rows(b=b, b_weight=b_weight)
    with FILTER_LOCK:
        first, second = as_table(a), as_table(b)
        if first is not None and second is not None:
            if odd := sorted(set(first.columns) ^ set(second.columns), key=str):
                raise ValueError(f"Only one of a and b has the columns {some_of(odd)}.")
            b = in_order(second, first.columns)
    norm = in_column_order(norm, column_names(b if first is None else a))
    a, b = check_samples(a, "a"), check_samples(b, "b")
    if a.shape[1] != b.shape[1]:
        raise ValueError(f"a has {a.shape[1]} columns, but b has {b.shape[1]}.")
    p, q = check_shares(a_weight, len(a)), check_shares(b_weight, len(b))
    sized = registry().find(Norm, norm).sized(a.shape[1], False)
    if a.shape[1] > 1 and len(a) * len(b) > MOST_PAIRS:
        raise ValueError(
            f"The distance needs a matrix of {len(a):,} x {len(b):,} pairs, and the limit is "
            f"{MOST_PAIRS:,}. Use random subsets of the rows."
        )
    a, b, p, q = a[p > 0], b[q > 0], p[p > 0], q[q > 0]
    lengths, mass = (
        _plan_on_a_line(a[:, 0], b[:, 0], p, q, sized)
        if a.shape[1] == 1
        else _plan(a, b, p, q, sized, order)
    )
    longest = float(lengths.max())
    if order == math.inf or longest in (0, math.inf):
        return longest
    return longest * float(mass @ (lengths / longest) ** order) ** (1 / order)


def _lengths(moves: Array, norm: Norm) -> Array:
    is_barred = moves[:, norm.immovable(moves.shape[1])].any(axis=1)
    return np.where(is_barred, np.inf, norm.row_values(moves))


def _running_total(weight: Array) -> Array:
    """Each sum is good to a few units in its own last place, however many the terms."""
    total = np.cumsum(weight)
    # Knuth's two-sum gives exactly what each addition lost.
    before = np.append(0, total[:-1])
    added = total - before
    return np.asarray(total + np.cumsum((before - (total - added)) + (weight - added)))


def _lower_half(a: Array, b: Array, p: Array, q: Array) -> tuple[Array, Array]:
    """The moves and the masses that match two sorted samples, up to their medians."""
    ends_a, ends_b = (ends / ends[-1] for ends in map(_running_total, (p, q)))
    levels = np.union1d(ends_a.clip(max=0.5), ends_b.clip(max=0.5))
    mass = np.diff(levels, prepend=0)
    is_real = mass > ROUNDING * levels
    from_a, to_b = (np.searchsorted(ends, levels[is_real]) for ends in (ends_a, ends_b))
    moves, masses = [a[from_a] - b[to_b]], [mass[is_real]]
    # A point too light to show in the sums goes to the nearest point at about its own level.
    for x, weight, ends, y, other in ((a, p, ends_a, b, ends_b), (b, q, ends_b, a, ends_a)):
        is_light = (weight <= 2 * ROUNDING * ends) & (ends <= 0.5 + ROUNDING)
        x, reach = x[is_light], np.outer([1 - 4 * ROUNDING, 1 + 4 * ROUNDING], ends[is_light])
        low, high = np.searchsorted(other, reach)
        neighbours = (np.searchsorted(y, x) - np.array([[0], [1]])).clip(low, high)
        moves.append(np.abs(x - y[neighbours]).min(axis=0))
        is_in_both_halves = ends[is_light] >= 0.5 - ROUNDING
        masses.append(weight[is_light] / (1 + is_in_both_halves))
    return np.concatenate(moves), np.concatenate(masses)


def _plan_on_a_line(a: Array, b: Array, p: Array, q: Array, norm: Norm) -> tuple[Array, Array]:
    """Matching in sorted order is best for every order.

    It starts from both ends, so that neither tail is lost in the rounding of a sum near one.
    """
    i, j = a.argsort(), b.argsort()
    lower = _lower_half(a[i], b[j], p[i], q[j])
    upper = _lower_half(-a[i[::-1]], -b[j[::-1]], p[i[::-1]], q[j[::-1]])
    moves, mass = map(np.concatenate, zip(lower, upper, strict=True))
    return _lengths(moves[:, None], norm), mass


def _distinct(points: Array, weight: Array) -> tuple[Array, Array]:
    points, which = np.unique(points, axis=0, return_inverse=True)
    return points, np.asarray(np.bincount(which.ravel(), weight), np.float64)


def _plan(a: Array, b: Array, p: Array, q: Array, norm: Norm, order: float) -> tuple[Array, Array]:
    # Each flow is a sum of weights, so one below this may be nothing but their rounding.
    noise = 2 * (p.size + q.size) * float(np.finfo(float).eps)
    (a, p), (b, q) = _distinct(a, p), _distinct(b, q)
    lengths = np.array([_lengths(b - point, norm) for point in a])
    moves, mass = _main_moves(lengths, p, q, order, noise)
    # However light a point is, it has to reach the other sample.
    nearest, weight = np.append(lengths.min(axis=1), lengths.min(axis=0)), np.append(p, q)
    is_lost = (weight <= noise) | (nearest > moves.max())
    return np.append(moves, nearest[is_lost]), np.append(mass, weight[is_lost])


@cache
def _network_simplex() -> Callable[..., Any]:
    """POT's, without the seconds in which it would import PyTorch, JAX, CuPy and TensorFlow.

    That copy of POT is then forgotten, so that a user's own `import ot` gets those backends.
    """
    with FILTER_LOCK:
        is_new, names = "ot" not in sys.modules, ("PYTORCH", "JAX", "CUPY", "TENSORFLOW")
        switches = {f"POT_BACKEND_DISABLE_{name}" for name in names} - os.environ.keys()
        os.environ.update(dict.fromkeys(switches, "1"))
        try:
            from ot import emd
        finally:
            for switch in switches:
                del os.environ[switch]
        for name in [name for name in sys.modules if is_new and name.partition(".")[0] == "ot"]:
            del sys.modules[name]
    return emd


def _main_moves(
    lengths: Array, p: Array, q: Array, order: float, noise: float
) -> tuple[Array, Array]:
    """The lengths and the masses of the best plan's moves, without those of mass below `noise`."""

    def transport(cost: Array) -> Array:
        plan, log = _network_simplex()(p, q, cost, numItermax=10**9, log=True)
        if log["warning"]:
            raise SolverError(f"POT met numerical trouble: {log['warning']}")
        return np.asarray(plan)

    if order == math.inf:
        # The least length at which no mass needs a longer move.
        limits = np.unique(lengths)

        def suffices(limit: float) -> bool:
            return bool(transport((lengths > limit).astype(float))[lengths > limit].sum() <= noise)

        return limits[[bisect_left(limits.tolist(), True, key=suffices)]], np.ones(1)
    # POT's tolerance is relative to the largest cost, so lengths far above those of the plan are
    # cut off, and the plan is found again. One that avoids them all is optimal for the true costs.
    is_barred = np.isinf(lengths)
    cap = float(lengths[~is_barred].max(initial=0)) or 1.0
    while True:
        plan = transport(np.where(is_barred, 2, np.minimum(lengths / cap, 1) ** order))
        used = np.where(plan > noise, lengths, 0)
        if used.max() in (0, math.inf):
            break
        mean_cost = float(np.sum(plan * (used / used.max()) ** order))
        tighter = used.max() * max(1e6 * mean_cost, 10) ** (1 / order)
        if not tighter < cap * 0.1 ** (1 / order):
            break
        cap = tighter
    return lengths[plan > noise], plan[plan > noise]

"""The Wasserstein distance between two samples."""

import math
from bisect import bisect_left
from typing import Any

import numpy as np

from wdro_fw._checks import Array, check_number, some_of
from wdro_fw.contracts.norm import Norm
from wdro_fw.exceptions import SolverError
from wdro_fw.registry import registry
from wdro_fw.samples import check_samples, check_shares
from wdro_fw.tables.encoding import as_table, in_order
from wdro_fw.tables.order import check_order

MOST_PAIRS = 25_000_000
NO_MASS = 1e-12


def wasserstein_distance(
    a: Any,
    b: Any,
    norm: Any = "l2",
    order: float = 1,
    *,
    a_weight: Any = None,
    b_weight: Any = None,
) -> float:
    """The least radius at which a Wasserstein ball around one sample holds the other.

    `a` and `b` have one row per point, in the same units. Two tables are matched by column name.
    """
    order = check_number("order", order, 1, math.inf, "[]")
    first, second = as_table(a), as_table(b)
    if first is not None and second is not None:
        if odd := sorted(set(first.columns) ^ set(second.columns), key=str):
            raise ValueError(f"Only one of a and b has the columns {some_of(odd)}.")
        b = in_order(second, first.columns)
    check_order(norm, getattr(a, "columns", None))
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
    lengths, mass = (
        _plan_on_a_line(a, b, p, q, sized) if a.shape[1] == 1 else _plan(a, b, p, q, sized, order)
    )
    lengths, mass = lengths[mass > NO_MASS], mass[mass > NO_MASS]
    longest = float(lengths.max())
    if order == math.inf or longest in (0, math.inf):
        return longest
    return longest * float(mass @ (lengths / longest) ** order) ** (1 / order)


def _lengths(moves: Array, norm: Norm) -> Array:
    is_barred = moves[:, norm.immovable(moves.shape[1])].any(axis=1)
    return np.where(is_barred, np.inf, norm.row_values(moves))


def _plan_on_a_line(a: Array, b: Array, p: Array, q: Array, norm: Norm) -> tuple[Array, Array]:
    """Matching in sorted order is best for every order."""
    import ot

    plan = ot.emd_1d(a[:, 0], b[:, 0], p, q, dense=False).tocoo()
    return _lengths(a[plan.row] - b[plan.col], norm), plan.data


def _plan(a: Array, b: Array, p: Array, q: Array, norm: Norm, order: float) -> tuple[Array, Array]:
    import ot

    def transport(cost: Array) -> Array:
        plan, log = ot.emd(p, q, cost, numItermax=10**9, log=True)
        if log["warning"]:
            raise SolverError(f"POT met numerical trouble: {log['warning']}")
        return np.asarray(plan)

    lengths = np.array([_lengths(b - point, norm) for point in a])
    if order == math.inf:
        # The least length at which no mass needs a longer move.
        limits = np.unique(lengths)

        def suffices(limit: float) -> bool:
            return bool(
                transport((lengths > limit).astype(float))[lengths > limit].sum() <= NO_MASS
            )

        return limits[[bisect_left(limits.tolist(), True, key=suffices)]], np.ones(1)
    # POT's tolerance is relative to the largest cost, so lengths far above those of the plan are
    # cut off, and the plan is found again. One that avoids them all is optimal for the true costs.
    is_barred = np.isinf(lengths)
    cap = float(lengths[~is_barred].max(initial=0)) or 1.0
    while True:
        plan = transport(np.where(is_barred, 2, np.minimum(lengths / cap, 1) ** order))
        used = np.where(plan > NO_MASS, lengths, 0)
        if used.max() in (0, math.inf):
            break
        mean_cost = float(np.sum(plan * (used / used.max()) ** order))
        tighter = used.max() * max(1e6 * mean_cost, 10) ** (1 / order)
        if not tighter < cap * 0.1 ** (1 / order):
            break
        cap = tighter
    return lengths.ravel(), plan.ravel()

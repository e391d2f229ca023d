"""The worst case of a loss with a CVaR, which is the least mean over its thresholds.

A distribution that is worst at the best thresholds need not be worst for the CVaR, since other
thresholds may suit it better. A saddle point is, and the ball is convex. So the worst distributions
at several thresholds are mixed, by the solution of the matrix game between the two.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np
from scipy.optimize import linprog

from wdro_fw.contracts.ambiguity import WorstCase
from wdro_fw.data.arrays import Array
from wdro_fw.threads import on_own_thread

Decisions = dict[int, Array]

TOL, MOST_ROUNDS = 1e-6, 40
# A step this short from the best thresholds finds another distribution that is worst there too.
SHORT_STEP = 1e-4


def saddle_point(
    start: Decisions,
    worst_at: Callable[[Decisions], WorstCase],
    loss_at: Callable[[Decisions], Callable[[Array], Array]],
    best_for: Callable[[Array, Array], Decisions],
) -> WorstCase:
    """The decisions differ only in their thresholds. `best_for` takes points and their weights."""
    cases, asked, tried, losses = [mixed := worst_at(start)], [start], [start], [loss_at(start)]

    @cache
    def payoff(case: int, decision: int) -> float:
        return _mean(cases[case], losses[decision])

    def play(*more: Decisions) -> tuple[Array, Array]:
        tried.extend(more)
        losses.extend(map(loss_at, more))
        return _strategies(np.vectorize(payoff)(*np.indices((len(cases), len(tried)))))

    size = _mean(mixed, lambda points: np.abs(losses[0](points)))
    for turn in range(MOST_ROUNDS + 1):
        best = best_for(mixed.points, mixed.weights)
        value, least = _mean(mixed, loss_at(best)), np.argmin([c.expected_loss for c in cases])
        is_close = value >= cases[least].expected_loss - TOL * size
        if is_close or turn == MOST_ROUNDS:
            break
        far = _blend(tried, play(best)[1])
        near = _blend([asked[least], far], np.array([1 - SHORT_STEP, SHORT_STEP]))
        asked += [near, far]
        cases += [worst_at(near), worst_at(far)]
        mixed = _mixture(cases, play(near, far)[0])
    return replace(mixed, expected_loss=value, attained=mixed.attained and bool(is_close))


def _mean(case: WorstCase, loss: Callable[[Array], Array]) -> float:
    is_used = case.weights > 0
    return float(case.weights[is_used] @ loss(case.points[is_used]))


def _strategies(payoffs: Array) -> tuple[Array, Array]:
    """The shares of the rows, whose player maximises, and those of the columns."""
    scaled = 1 + (payoffs - payoffs.min()) / (np.ptp(payoffs) or 1)
    ones, limits = (np.ones(count) for count in payoffs.shape)
    precise = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    found = on_own_thread(partial(linprog, ones, -scaled.T, -limits, options=precise))
    rows, columns = found.x.clip(0), (-found.ineqlin.marginals).clip(0)
    return rows / rows.sum(), columns / columns.sum()


def _blend(decisions: list[Decisions], shares: Array) -> Decisions:
    """What they all agree on keeps every digit."""
    return {
        key: first + np.tensordot(shares, [own[key] - first for own in decisions], 1)
        for key, first in decisions[0].items()
    }


def _mixture(cases: list[WorstCase], shares: Array) -> WorstCase:
    used, shares = [cases[k] for k in np.flatnonzero(shares)], shares[shares > 0]
    atoms = np.vstack([np.column_stack([case.origin, case.points]) for case in used])
    atoms, which = np.unique(atoms, axis=0, return_inverse=True)
    masses = np.hstack([share * case.weights for share, case in zip(shares, used, strict=True)])
    weights = np.asarray(np.bincount(which.ravel(), masses), float)
    is_attained = all(case.attained for case in used)
    return WorstCase(atoms[:, 1:], weights, atoms[:, 0].astype(np.intp), 0.0, is_attained)

"""Costs of actions, and the best allocation of those that are in short supply."""

import math
from collections.abc import Mapping
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.checks import check_number, literal, some_of
from wdro_fw.data.labels import listed
from wdro_fw.estimators.prescription.actions import one_per_action
from wdro_fw.threads import on_own_thread


def action_costs(costs: Any, actions: Any) -> Array:
    """In the units of the outcome. An action that is not named costs nothing."""
    values = np.zeros(len(actions))
    for k, cost in one_per_action("costs", costs, actions).items():
        values[k] = check_number(
            f"The cost of {literal(listed(actions)[k])}", cost, -math.inf, closed="()"
        )
    return values


def capacity_shares(capacity: Mapping[Any, Any] | None, actions: Any, n_rows: int) -> Array:
    """For each action, the share of the patients who can have it."""
    shares = np.ones(len(actions))
    for k, limit in one_per_action("capacity", capacity, actions).items():
        name = f"The capacity of {literal(listed(actions)[k])}"
        if isinstance(limit, Integral) and not isinstance(limit, bool):
            shares[k] = min(check_number(name, limit) / max(n_rows, 1), 1)
        else:
            shares[k] = check_number(f"{name}, unless a whole number,", limit, 0, 1, "[]")
    return shares


def allocate(cost: Array, places: IndexArray, actions: Any) -> IndexArray:
    """The actions of least total cost within their places. An infinite cost bars an action."""
    n_rows, chosen = len(cost), cost.argmin(axis=1)
    if (np.bincount(chosen, minlength=places.size) <= places).all():
        return chosen
    limited = np.flatnonzero(places < n_rows)
    unlimited = np.where(places < n_rows, np.inf, cost)
    chosen, otherwise = unlimited.argmin(axis=1), unlimited.min(axis=1)
    is_stuck = np.isinf(otherwise)
    rows, columns = np.nonzero(cost[:, limited] < otherwise[:, None])
    gains = np.where(is_stuck, 0, otherwise)[rows] - cost[rows, limited[columns]]
    if limited.size == 1:
        is_feasible = is_stuck.sum() <= places[limited[0]]
        taken = np.lexsort([-gains, ~is_stuck[rows]])[: places[limited[0]]]
    else:
        is_feasible, taken = _transport(gains, rows, columns, is_stuck, places[limited])
    if not is_feasible:
        raise ValueError(
            f"The capacity for {some_of([listed(actions)[k] for k in limited])} is too small: "
            f"{is_stuck.sum():,} of the {n_rows:,} patients can have no other action. Raise it, or "
            "leave them an allowed action with no limit."
        )
    chosen[rows[taken]] = limited[columns[taken]]
    return chosen


def _transport(
    gains: Array, rows: IndexArray, columns: IndexArray, is_stuck: Any, places: IndexArray
) -> tuple[bool, IndexArray]:
    """A transportation problem, whose vertices are whole. Each stuck patient must get a place."""
    entries = np.arange(gains.size)
    by_patient, by_action = (
        sparse.csr_array((np.ones(gains.size), (index, entries)), (size, gains.size))
        for index, size in ((rows, is_stuck.size), (columns, places.size))
    )
    solve = partial(
        linprog,
        -gains / (np.abs(gains).max() or 1),
        sparse.vstack([by_patient[~is_stuck], by_action]),
        np.r_[np.ones((~is_stuck).sum()), places],
        by_patient[is_stuck],
        np.ones(is_stuck.sum()),
        method="highs-ipm",
    )
    found = on_own_thread(solve)
    return found.success, np.flatnonzero(found.x > 0.5) if found.success else entries[:0]

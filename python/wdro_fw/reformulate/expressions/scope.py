"""Checks in one pass that everything stands where it has a meaning.

A second stage's variable belongs to its stage. A mean or a CVaR belongs to the adversary of its
objective or constraint, so it may not stand inside anything that is worked out for each sample.
"""

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
from cvxpy.atoms.affine.affine_atom import AffAtom

from wdro_fw.losses.expressions import (
    Mean,
    Recourse,
    Uncertain,
    bottom_up,
    inner_parts,
    quoted,
)


def check_scope(roots: Sequence[Any]) -> None:
    """`roots` are the objective and all the constraints."""
    items = [*bottom_up(roots, inner_parts)]
    if len({item.id for item in items if isinstance(item, Uncertain)}) > 1:
        raise ValueError(
            "A problem has one Uncertain, with an entry for each column of the samples. Take "
            "slices of it for the several quantities."
        )
    owned = [v.id for item in items if isinstance(item, Recourse) for v in item.chosen]
    if len(chosen := set(owned)) < len(owned):
        raise ValueError("Two second stages share a variable. Give each Recourse its own.")

    # What each item holds that is still to be accounted for: a mean, and stages' variables by id.
    holds_mean: dict[int, bool] = {}
    loose: dict[int, dict[int, Any]] = {}
    for item in items:
        parts = [*map(id, inner_parts(item))]
        has_mean = any(holds_mean[part] for part in parts)
        if has_mean and not isinstance(item, AffAtom | cp.Constraint):
            raise ValueError(
                f"{quoted(item)} is worked out for one sample, but holds a mean or a CVaR, which "
                "may only be added and multiplied by numbers. Bound it by a variable in a "
                "constraint of its own."
            )
        holds_mean[id(item)] = has_mean or isinstance(item, Mean)
        own = loose[id(item)] = {key: v for part in parts for key, v in loose[part].items()}
        if isinstance(item, cp.Variable) and item.id in chosen:
            own[item.id] = item
        for variable in item.chosen if isinstance(item, Recourse) else ():
            own.pop(variable.id, None)
    for root in roots:
        for variable in loose[id(root)].values():
            raise ValueError(
                f"{variable} belongs to a second stage, so it may appear only inside its Recourse, "
                f"and not in {quoted(root)}."
            )

"""A fitted policy, for reading."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from wdro_fw.data.arrays import Array
from wdro_fw.estimators.linear.additive.layout import Layout
from wdro_fw.estimators.prescription.guard import Guard

# A column is named if it has this share of the variation in the effects.
LEAST_SHARE = 0.03


@dataclass(frozen=True, repr=False)
class PolicySummary:
    """What `summary` of a `Prescriber` or a `PolicyTree` returns. Printing it gives a report.

    Attributes
    ----------
    title : str
        The line above the table.
    table : dict
        For each action, or each leaf of a tree, its figures by name.
    notes : list of str
        The lines under the table.
    """

    title: str
    table: dict[Any, dict[str, Any]]
    notes: list[str]

    def to_frame(self) -> Any:
        """Convert `table` to pandas.

        Returns
        -------
        pandas.DataFrame
            A row for each action, or for each leaf of a tree.
        """
        import pandas as pd

        return pd.DataFrame([*self.table.values()], pd.Index([*self.table], tupleize_cols=False))

    def __repr__(self) -> str:
        heads = ["", *next(iter(self.table.values()))]
        rows = [[str(name), *map(_shown, row.values())] for name, row in self.table.items()]
        return "\n".join([self.title, "", *aligned([heads, *rows]), "", *self.notes])


def _shown(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def aligned(rows: list[list[str]]) -> list[str]:
    """The first column to the left, and the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for name, *cells in rows
    ]


def better(goal: str) -> str:
    return f"{'lower' if goal == 'minimize' else 'higher'} is better"


def favouring(goal: str) -> str:
    return f"a {'negative' if goal == 'minimize' else 'positive'} difference favours the policy"


def describe_guard(guard: Guard, is_on: bool, best_action: Any) -> list[str]:
    if math.isnan(guard.gain):
        return ["This prescriber tests each patient alone. Fit it again to test the whole policy."]
    lines = [
        f"Held-out gain per patient over always {best_action}: {guard.gain:.3g}, with a standard "
        f"error of {guard.error:.2g}."
    ]
    if not is_on:
        return [*lines, "The guard is off, so each patient gets the best prediction."]
    if not guard.has_passed:
        return [
            *lines,
            f"That could be chance, so everyone gets {best_action}, unless they are unlike all its "
            "recipients. It does not show that no one would gain from another action.",
        ]
    needed = f"over {guard.margin:.3g}" if guard.margin else "any size"
    return [*lines, f"Patients leave {best_action} for a predicted gain of {needed}."]


def effect_modifiers(outcomes_of: Callable[[Array], Array], X: Array, layout: Layout) -> str:
    """By how much the differences between the actions change when each column is shuffled."""

    def effects(rows: Array) -> Array:
        outcomes = outcomes_of(rows)
        return np.asarray(outcomes - outcomes.mean(axis=1, keepdims=True))

    before, others = effects(X), np.random.default_rng(0).permutation(X)
    changes = []
    for start, end in pairwise(layout.feature_starts):
        shuffled = np.hstack([X[:, :start], others[:, start:end], X[:, end:]])
        changes.append(np.square(effects(shuffled) - before).sum())
    shares = np.array(changes) / (sum(changes) or 1)
    named = [j for j in np.argsort(-shares, kind="stable") if shares[j] >= LEAST_SHARE]
    listed = ", ".join(f"{layout.column_names[j]} ({shares[j]:.0%})" for j in named)
    return f"The effects vary with: {listed or 'no single column'}."

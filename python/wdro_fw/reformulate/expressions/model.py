"""A decision in the symbols of an `ExpressionTree`. It holds no samples, and needs no cvxpy."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.program import Program
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.reformulate.expressions.diagram import diagram_of
from wdro_fw.reformulate.expressions.stage import Stage, with_ones
from wdro_fw.reformulate.expressions.tree import ExpressionTree


@dataclass(frozen=True)
class Event:
    """Every row g_p(x, xi) <= 0, but for the share `risk` of the mass.

    `table` maps the entries to each row's slopes and intercept. `margin`, in symbols, is the
    threshold of the CVaR that stands in for the probability.
    """

    table: Affine
    width: int
    risk: float
    margin: Affine

    @cached_property
    def margin_entry(self) -> Affine:
        return replace(self.margin, cols=self.margin.cols // self.width)

    @cached_property
    def fixed_slopes(self) -> Array | None:
        """None if they hold variables."""
        places = np.arange(len(self.table)).reshape(-1, self.width)[:, :-1]
        return None if self.table.counts()[places].any() else self.table.constant[places]


@dataclass(frozen=True)
class Requirement:
    """The worst mean of `root` is at most 0. With an `event`, `root` holds its scaled rows."""

    position: int
    root: Affine
    event: Event | None = None
    is_exact: bool = False


class SecondStage(NamedTuple):
    """The cost of the outermost stage around it, and its variables' entries by their ids."""

    root: Affine
    chosen: dict[int, IndexArray]


@dataclass(frozen=True)
class Model:
    """`places` are the entries that are functions of the decision alone.

    `hard` are the rows of events that xi has no part in, at most 0. `formulas` give the further
    functions of the decision that the reader has named, in terms of those at `places`.
    """

    tree: ExpressionTree
    objective: Affine
    places: IndexArray
    requirements: list[Requirement] = field(default_factory=list)
    hard: Affine = field(default_factory=lambda: Affine.of_numbers([]))
    second_stages: dict[int, SecondStage] = field(default_factory=dict)
    formulas: Affine | None = None

    @cached_property
    def stage(self) -> Stage:
        return Stage.of(self.tree, self.objective)

    def entries(self, values: Array) -> Array:
        """From the values at `places`."""
        entries = np.eye(1, self.tree.kinds.size)[0]
        entries[self.places] = values
        return entries if self.formulas is None else entries + self.formulas(entries)

    def values(self, roots: Affine, entries: Array, samples: Array) -> Array:
        return values_at(self.tree, roots, entries, samples)

    def with_best_thresholds(self, entries: Array, samples: Array, weight: Array) -> Array:
        """Each CVaR's threshold becomes its loss's quantile on these samples."""
        entries = entries.copy()
        for tails in self.tree.tails:
            losses = self.values(tails.losses, entries, samples)
            entries[tails.thresholds] = best_thresholds(losses, weight, tails.share)
        return entries


def values_at(tree: ExpressionTree, roots: Affine, entries: Array, samples: Array) -> Array:
    """By root and sample."""
    if (diagram := diagram_of(tree, roots, None)) is None:
        stages = (Stage.of(tree, roots[[k]]) for k in range(len(roots)))
        return np.array([stage.solve(entries, with_ones(samples)).values for stage in stages])
    return np.hstack([walk.tops[: len(roots)] for walk in diagram.walks(entries, samples)])


def best_thresholds(losses: Array, weight: Array, share: float) -> Array:
    """For each row of losses, where its worst share starts."""
    order, each = np.argsort(-losses, axis=1), np.arange(len(losses))
    last = (weight[order].cumsum(axis=1) < share).sum(axis=1).clip(max=weight.size - 1)
    return np.nan_to_num(losses[each, order[each, last]], posinf=0)


class Certain(Protocol):
    """What a decision has that xi is no part of: its constraints, and some functions of it."""

    @property
    def limits(self) -> Program: ...

    @property
    def outputs(self) -> Affine:
        """The functions in the variables of `limits`. A convex one may lie above its value."""

    def read(self, x: Array) -> tuple[Array, float]:
        """The functions' true values at the decision in x, and its violation."""

    def decisions(self, x: Array, y: Array | None) -> dict[int, Array]:
        """The values of the variables by id. The user's constraints get the multipliers y."""


@dataclass(frozen=True)
class Compiled:
    """A model with its certain part in numbers. `present_values` reads the user's variables."""

    model: Model
    certain: Certain
    present_values: Callable[[], Array]

    @cached_property
    def outputs(self) -> Affine:
        """From the program's variables to the entries."""
        count = self.model.tree.kinds.size
        outputs = self.certain.outputs.summed(self.model.places, count) + np.eye(1, count)[0]
        formulas = self.model.formulas
        return outputs if formulas is None else outputs + formulas.after(outputs).tidied()

    def present_entries(self) -> Array:
        return self.model.entries(self.present_values())

    def read(self, x: Array) -> tuple[Array, float]:
        """The true entries of the decision in x, and its breach of the certain constraints."""
        values, violation = self.certain.read(x)
        entries, hard = self.model.entries(values), self.model.hard
        breaches = hard(entries) / hard.terms(entries).clip(1e-300)
        return entries, max(violation, breaches.max(initial=0))

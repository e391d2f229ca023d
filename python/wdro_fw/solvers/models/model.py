"""An objective and its uncertain constraints, and their compiled form, which holds no samples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_fw.contracts.decision import DecisionTask
from wdro_fw.contracts.forms import take_in_order
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.losses.expressions import (
    Chance,
    MaxAffine,
    Mean,
    Node,
    Probability,
    Recourse,
    Uncertain,
    nodes_in,
    quoted,
)
from wdro_fw.losses.of_samples import Written
from wdro_fw.solvers.models.algebra import Algebra
from wdro_fw.solvers.models.chance import Event
from wdro_fw.solvers.models.flattening import flattened, table
from wdro_fw.solvers.models.stage import Stage, with_ones
from wdro_fw.solvers.programs.affine import Affine
from wdro_fw.solvers.programs.cvxpy_pieces import Formulas, compiled_once
from wdro_fw.solvers.programs.violation import dense

# The pieces of one entry of an inequality inside a probability.
MOST_EVENT_PIECES = 4096


@dataclass(eq=False)
class Model(Written):
    """`uncertain` maps positions in the user's list to the constraints that hold a node.

    `columns` are the labels of the samples, to which labelled slopes are matched.
    """

    objective: cp.Expression
    uncertain: dict[int, Any]
    columns: list[Any] | None

    def walk(self) -> Iterator[Any]:
        """Every expression, constraint and node, also inside the nodes."""
        pending, seen = [self.objective, *self.uncertain.values()], set()
        while pending:
            if id(item := pending.pop()) not in seen:
                seen.add(id(item))
                yield item
                pending += item.parts() if hasattr(item, "parts") else nodes_in(item)

    @property
    def second_stages(self) -> list[Recourse]:
        return [item for item in self.walk() if isinstance(item, Recourse)]

    def expressions(self, samples: Array) -> list[Any]:
        """The first stage's variables, and the parameters."""
        chosen = {variable.id for stage in self.second_stages for variable in stage.chosen}
        parts = [item for item in self.walk() if not isinstance(item, Chance)]
        leaves = {
            leaf.id: leaf for item in parts for leaf in (*item.variables(), *item.parameters())
        }
        return [leaf for key, leaf in leaves.items() if key not in chosen and not nodes_in(leaf)]

    def identified(self) -> list[Any]:
        chosen = [variable for stage in self.second_stages for variable in stage.chosen]
        return [item for item in self.walk() if isinstance(item, Node)] + chosen

    def to_cvxpy(self, samples: Array) -> Any:
        if self.uncertain or self.second_stages:
            raise ValueError(
                "Uncertain constraints and second stages need a built-in ambiguity set."
            )
        return cp.hstack([_at_sample(self.objective, row).flatten(order="C") for row in samples])

    def value(self, samples: Array) -> Array:
        read = Reading(self, samples.shape[1])
        return read.stage.solve(read.entries(), with_ones(samples)).values

    def name(self, position: int) -> str:
        return f"constraints[{position}], {quoted(self.uncertain[position])}"


def _at_sample(node: Any, sample: Array) -> Any:
    if isinstance(node, Uncertain):
        return cp.Constant(sample.reshape(node.shape))
    if isinstance(node, MaxAffine):
        return node.to_cvxpy(sample[None])[0]
    if isinstance(node, Mean):
        return _at_sample(node.inner, sample)
    return node.copy([_at_sample(a, sample) for a in node.args]) if nodes_in(node) else node


@dataclass(frozen=True)
class Requirement:
    """The worst mean of `root` is at most 0. With an `event`, `root` holds its scaled rows."""

    position: int
    root: Affine
    event: Event | None = None
    is_exact: bool = False


class Reading:
    """A model in symbols. `hard` are the rows of events that xi has no part in, at most 0."""

    def __init__(self, model: Model, n_coordinates: int) -> None:
        self.algebra = algebra = Algebra(n_coordinates, model.columns)
        self.objective = algebra.convex(algebra.read(model.objective), model.objective)
        self.stage, self.hard = Stage.of(algebra, self.objective), Affine.of_numbers([])
        self.requirements: list[Requirement] = []
        for position, given in model.uncertain.items():
            if isinstance(given, Chance):
                self._add_chance(position, given)
            else:
                roots = algebra.convex(algebra.read(given.expr), given)
                self.requirements += [Requirement(position, roots[[k]]) for k in range(len(roots))]
        if not np.isfinite(np.r_[algebra.rows.values, algebra.rows.constant]).all():
            raise ValueError("The loss or the constraints hold NaN, or an infinite coefficient.")

    def _add_chance(self, position: int, chance: Chance) -> None:
        algebra, width = self.algebra, self.algebra.width
        rows = Affine.stacked(
            [algebra.convex(algebra.read(i.expr), i) for i in chance.inequalities]
        )
        found = flattened(algebra, rows[np.flatnonzero(rows.constant > -np.inf)], MOST_EVENT_PIECES)
        if found is None:
            raise ValueError(
                f"{quoted(chance)} holds a second stage, or a sum of maxima with over "
                f"{MOST_EVENT_PIECES:,} pieces. Bound its cvar instead, which is safe."
            )
        pieces, margin = found[0], algebra.read(chance.margin)
        whole = table(algebra, pieces)
        is_slope = pieces.cols % width < width - 1
        # A row's scale matters to the safe form. With varying slopes, it is that of their formulas.
        scales = np.sqrt(np.bincount(pieces.rows, pieces.values**2 * is_slope, len(pieces)))
        certain, moving = np.flatnonzero(scales == 0), np.flatnonzero(scales > 0)
        self.hard = Affine.stacked([self.hard, whole[certain * width + width - 1]])
        if moving.size == 0:
            raise ValueError(f"{quoted(chance)} does not depend on xi: state it as it is.")
        own = whole[moving[:, None] * width + np.arange(width)]
        event = Event(own, width, chance.risk, table(algebra, margin)[[width - 1]])
        scaled = pieces[moving] * (1 / scales[moving])
        self.requirements.append(Requirement(position, scaled, event, chance.is_exact))

    def entries(self) -> Array:
        """At the variables' present values."""
        entries = np.eye(1, self.algebra.kinds.size)[0]
        entries[self.algebra.places] = np.concatenate(
            [[], *(dense(p.value) for p in self.algebra.parts)]
        )
        return entries

    def with_best_thresholds(self, entries: Array, samples: Array, weight: Array) -> Array:
        """Each CVaR's threshold becomes its loss's quantile on these samples."""
        entries, algebra = entries.copy(), self.algebra
        for node in algebra.read_nodes:
            if isinstance(node, Mean) and node.tail is not None:
                losses = algebra.read(node.loss)
                places: IndexArray = algebra.entries_of(algebra.read(node.threshold))
                for k, place in enumerate(places):
                    values = (
                        Stage.of(algebra, losses[[k]]).solve(entries, with_ones(samples)).values
                    )
                    in_tail = take_in_order(np.argsort(-values), weight, node.tail) > 0
                    entries[place] = np.nan_to_num(values[in_tail].min(), posinf=0)
        return entries


@dataclass(frozen=True)
class Compiled:
    """`outputs` maps the program's variables to the entries."""

    reading: Reading
    formulas: Formulas
    outputs: Affine

    @classmethod
    def of(cls, task: DecisionTask) -> "Compiled":
        def compile_() -> Compiled:
            assert isinstance(task.loss, Model)
            reading = Reading(task.loss, task.samples.shape[1])
            algebra = reading.algebra
            formulas = Formulas(algebra.parts, task.constraints, task.variables)
            outputs = formulas.outputs.summed(algebra.places, algebra.kinds.size)
            return cls(reading, formulas, outputs + np.eye(1, algebra.kinds.size)[0])

        return compiled_once(task, compile_)

    def read(self, x: Array) -> tuple[Array, float]:
        """The true entries of the decision in x, and its breach of the certain constraints."""
        values, violation = self.formulas.read(x)
        entries, hard = np.eye(1, len(self.outputs))[0], self.reading.hard
        entries[self.reading.algebra.places] = values
        breaches = hard(entries) / hard.terms(entries).clip(1e-300)
        return entries, max(violation, breaches.max(initial=0))


def split_constraints(constraints: Sequence[Any]) -> tuple[list[Any], dict[int, Any]]:
    """The certain ones, and the others by their position."""
    certain, uncertain = [], {}
    for position, given in enumerate(constraints):
        if isinstance(given, Probability):
            raise ValueError(
                f"constraints[{position}] is a probability: compare it with a number, as in "
                "probability(...) >= 0.95."
            )
        nodes = nodes_in(given) if isinstance(given, cp.Constraint) else []
        if not all(isinstance(node, Mean) for node in nodes):
            raise ValueError(
                f"constraints[{position}], {quoted(given)}, depends on the sample. Say how it must "
                "hold: put it in probability(...) >= 0.95, or bound an expectation or a cvar."
            )
        if nodes and not isinstance(given, cp.constraints.Inequality):
            raise ValueError(f"A worst case can only be bounded, by <= or >=; got {quoted(given)}.")
        if nodes or isinstance(given, Chance):
            uncertain[position] = given
        else:
            certain.append(given)
    return certain, uncertain

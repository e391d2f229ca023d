"""What the solver asks of a worst case, whether it is the objective or a constraint."""

import math
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.program import Builder, Program
from wdro_fw.contracts.forms import DecisionRisk
from wdro_fw.contracts.norm import Norm
from wdro_fw.data.arrays import Array
from wdro_fw.reformulate.expressions.stage import Stage
from wdro_fw.reformulate.expressions.tree import ExpressionTree
from wdro_fw.reformulate.wasserstein.space import Space

# A size is at most this many spreads, but no smaller a share of the terms than rounding allows.
MOST_SPREADS, LEAST_SHARE = 30, 1e-7
# The seconds past the deadline that valuing a decision in hand is worth.
GRACE = 0.7


@dataclass(frozen=True)
class Setting:
    """A form, with only the samples that have weight. `outputs` maps variables to the entries."""

    form: DecisionRisk
    outputs: Affine
    deadline: float = math.inf

    @classmethod
    def of(cls, form: DecisionRisk, outputs: Affine, deadline: float = math.inf) -> "Setting":
        task, is_kept = form.task, form.task.weight > 0
        if not is_kept.all():
            task = replace(task, samples=task.samples[is_kept], weight=task.weight[is_kept])
        return cls(replace(form, task=task), outputs, deadline)

    def seconds_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0)

    def stage(self, tree: ExpressionTree, root: Affine) -> Stage:
        return Stage.of(tree, root, self.deadline + GRACE)

    @cached_property
    def space(self) -> Space:
        return Space.of_form(self.form)

    @cached_property
    def deviations(self) -> Array:
        return np.asarray(self.samples.std(axis=0))

    @property
    def samples(self) -> Array:
        return self.form.task.samples

    @property
    def weight(self) -> Array:
        return self.form.task.weight

    @cached_property
    def norm(self) -> Norm | None:
        """None where no sample moves."""
        return self.form.norm if self.form.radius > 0 else None


class Term(ABC):
    """Its rows may be a relaxation, which `tighten` improves until it is exact at the optimum.

    `entries` are the true values of the entries at the decision in x.
    """

    #: Whether `add_safe` is needed, because the relaxations never prove an upper bound.
    is_approximate = False
    #: Whether a ray of the relaxation is one of the true problem too.
    has_true_rays = True

    @abstractmethod
    def add(self, builder: Builder) -> Affine:
        """One row, whose least value over the new variables is the relaxed worst case."""

    @abstractmethod
    def relaxed(self, x: Array, entries: Array) -> tuple[float, float]:
        """The value of the last relaxation, and the size of its terms."""

    def as_objective(self, program: Program) -> Program:
        """Completes the program whose objective this is."""
        return program

    def tighten(self, x: Array, entries: Array, slack: float) -> tuple[float, bool]:
        """At least the true worst case, and whether the relaxation has changed.

        It need not change for a gain of under `slack`.
        """
        return self.relaxed(x, entries)[0], False

    def add_safe(self, builder: Builder) -> Affine:
        """One row that is never below the worst case."""
        return self.add(builder)

    def safe(self, x: Array, entries: Array) -> tuple[float, float]:
        return self.relaxed(x, entries)


def telling_size(terms: Any, spread: Any) -> Any:
    """What a breach is measured against: its terms, unless an offset in xi dwarfs its spread."""
    return np.where(spread > 0, np.clip(MOST_SPREADS * spread, LEAST_SHARE * terms, terms), terms)

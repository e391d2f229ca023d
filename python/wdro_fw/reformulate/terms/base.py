"""What the solver asks of a worst case, whether it is the objective or a constraint."""

import math
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from wdro_fw._native import core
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
# One for each of a term's rows.
Values = Any


@dataclass(frozen=True)
class Setting:
    """A form, with only the samples that have weight. `outputs` maps variables to the entries."""

    form: DecisionRisk
    outputs: Affine
    deadline: float = math.inf
    has_integers: bool = False

    @classmethod
    def of(
        cls,
        form: DecisionRisk,
        outputs: Affine,
        deadline: float = math.inf,
        has_integers: bool = False,
    ) -> "Setting":
        task, is_kept = form.task, form.task.weight > 0
        if not is_kept.all():
            task = replace(task, samples=task.samples[is_kept], weight=task.weight[is_kept])
        return cls(replace(form, task=task), outputs, deadline, has_integers)

    def with_form(self, **changes: Any) -> "Setting":
        return replace(self, form=replace(self.form, **changes))

    def seconds_left(self, grace: float = 0) -> float:
        return max(self.deadline + grace - time.monotonic(), 0)

    def stage(self, tree: ExpressionTree, root: Affine) -> Stage:
        return Stage.of(tree, root, self.deadline + GRACE)

    @cached_property
    def space(self) -> Space:
        return Space.of_form(self.form)

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        mean, variance, *_ = core.dense_rows(self.samples).moments(self.weight, 1)
        return mean, variance

    @property
    def mean(self) -> Array:
        return self._moments[0]

    @property
    def deviations(self) -> Array:
        return np.sqrt(self._moments[1])

    @property
    def sizes(self) -> Array:
        """The root mean square of each coordinate."""
        return np.hypot(self._moments[0], self.deviations)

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
    """Worst cases, with a row for each. Those may be a relaxation, which `tighten` improves.

    `entries` are the true values of the entries at the decision in x.
    """

    #: Whether a ray of the relaxation is one of the true problem too.
    has_true_rays = True

    @abstractmethod
    def add(self, builder: Builder) -> Affine:
        """Rows whose least values over the new variables are the relaxed worst cases."""

    @abstractmethod
    def relaxed(self, x: Array, entries: Array) -> tuple[Values, Values]:
        """The values of the last relaxation, and the sizes of their terms."""

    def as_objective(self, program: Program) -> Program:
        """Completes the program whose objective this is."""
        return program

    def tighten(self, x: Array, entries: Array, slack: Values) -> tuple[Values, bool]:
        """At least the true worst cases, and whether the relaxation has changed.

        It need not change for a gain of under `slack`.
        """
        return self.relaxed(x, entries)[0], False

    def settled(self, x: Array, entries: Array) -> Values:
        """At least the true worst cases too, but maybe less where the program had room to spare."""
        return math.inf

    @property
    def is_partial(self) -> bool:
        """Whether `relaxed` counts rows that are left out. It is then tightened before judging."""
        return False

    def start(self, entries: Array) -> None:  # noqa: B027
        """States the rows that matter near these entries."""

    def widen(self) -> bool:
        """States more rows, as the relaxation has no optimum. False if it cannot."""
        return False

    @property
    def is_approximate(self) -> bool:
        """Whether `add_safe` is needed, because the relaxations never prove an upper bound."""
        return False

    def learn_from(self, entries: Array) -> bool:
        """Whether the worst case of this safe decision has improved the relaxation."""
        return False

    def add_safe(self, builder: Builder) -> Affine:
        """Rows that are never below the worst cases."""
        return self.add(builder)

    def safe(self, x: Array, entries: Array) -> tuple[Values, Values]:
        return self.relaxed(x, entries)


def telling_size(terms: Any, spread: Any) -> Any:
    """What a breach is measured against: its terms, unless an offset in xi dwarfs its spread."""
    return np.where(spread > 0, np.clip(MOST_SPREADS * spread, LEAST_SHARE * terms, terms), terms)

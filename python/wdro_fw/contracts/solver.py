"""The contract of a solver, and what goes in and out of one."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from wdro_fw.contracts.forms import Form
from wdro_fw.contracts.part import Part
from wdro_fw.data.arrays import Array

Status = Literal[
    "optimal",
    "iteration_limit",
    "time_limit",
    "inaccurate",
    "uncertified",
    "approximate",
    "no_minimizer",
]


@dataclass(frozen=True)
class Settings:
    """`report`, if given, takes the position of the current form and an estimate of its gap."""

    tol: float = 1e-6
    max_iter: int = 5000
    report: Callable[[int, float], None] | None = None
    #: When to stop, on the clock of `time.monotonic`.
    deadline: float = math.inf

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()


class Coefficients(NamedTuple):
    coef: Array
    intercept: Array | float


class ConstraintReport(NamedTuple):
    """An uncertain constraint at the solution. One on a vector has a report for each entry.

    Attributes
    ----------
    position : in the list of constraints.
    slack : how far its worst case stays within the limit, at least.
    price : what the objective would fall by for each unit of further slack. NaN with integers.
    probability : for a chance constraint, the least probability that it holds.
    """

    position: int
    slack: float
    price: float
    probability: float | None


@dataclass(frozen=True)
class Solution:
    """A linear model or a decision, and what is known of its quality. It holds no rows.

    Attributes
    ----------
    coef, intercept : those of a linear model. For a decision they are None.
    decisions : the values of a decision's variables, by their ids. `value` looks one up.
    objective : the worst-case expected loss of the model or decision.
    lower_bound : no model has a smaller objective. None if there is no certificate.
    violation : the largest breach of a constraint, relative to that constraint's own terms.
    status : "optimal" only if `violation` and `gap` are within `tol`. A plugin loss that states no
        lower bound has no gap, and is "optimal" once the solver converges. "uncertified" means
        that the constraints hold but no bound was found. "approximate" means that the worst case
        has no exact form, so that `objective` is an upper bound on it.
    constraints : a `ConstraintReport` for each uncertain constraint.
    solver, reason : which solver ran, and why that one.
    close_fit : an objective below this counts as an exact fit, and the gap is relative to this.
    """

    coef: Array | None = field(repr=False)
    intercept: Array | float | None = field(repr=False)
    objective: float
    lower_bound: float | None
    status: Status
    iterations: int
    solver: str = ""
    reason: str = ""
    close_fit: float = field(default=1e-300, repr=False)
    decisions: dict[int, Array] | None = field(default=None, repr=False)
    violation: float = field(default=0.0, repr=False)
    constraints: tuple[ConstraintReport, ...] = field(default=(), repr=False)

    @property
    def linear_model(self) -> Coefficients:
        """The pair (coef, intercept). For a decision it raises a ValueError."""
        if self.coef is None or self.intercept is None:
            raise ValueError("A decision has no coefficients: use solution.value(variable).")
        return Coefficients(self.coef, self.intercept)

    def value(self, variable: Any) -> Array:
        """The value of one of a decision problem's cvxpy variables."""
        if variable.id not in (self.decisions or {}):
            raise ValueError(f"{variable} is not a variable of the problem that was solved.")
        return (self.decisions or {})[variable.id]

    @property
    def gap(self) -> float | None:
        """(objective - lower_bound) / objective, or None if there is no certificate.

        A bound that lies above the objective, by more than rounding, is no certificate.
        """
        if self.lower_bound is None:
            return None
        gap = (self.objective - self.lower_bound) / max(abs(self.objective), self.close_fit)
        return None if gap < -1e-9 else max(gap, 0.0)


class Solver(Part, ABC):
    #: With solver="auto", the highest priority that takes the form goes first.
    priority: int = 0
    #: Whether its solutions carry a lower bound, which can then certify another solver's answer.
    certifies: bool = False

    @abstractmethod
    def refusal(self, form: Form) -> str | None:
        """Why this solver cannot take the form, or None if it can."""

    @abstractmethod
    def solve(self, form: Form, settings: Settings) -> Solution:
        """Raise `SolverError` if there are no coefficients to return."""

    def solve_path(self, forms: Sequence[Form], settings: Settings) -> list[Solution]:
        """Solve forms of one task that differ in their radius."""
        return [self.solve(form, settings) for form in forms]

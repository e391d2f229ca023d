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
    """What a solver is to reach, and within which limits.

    Parameters
    ----------
    tol : float, default=1e-6
        The relative gap to reach.
    max_iter : int, default=5000
        The limit on the solver's iterations.
    report : callable, optional
        It is called with the position of the current form and an estimate of its gap.
    deadline : float, default=inf
        When to stop, on the clock of `time.monotonic`.
    """

    tol: float = 1e-6
    max_iter: int = 5000
    report: Callable[[int, float], None] | None = None
    deadline: float = math.inf

    def seconds_left(self) -> float:
        """Give the time until the deadline.

        Returns
        -------
        float
            The seconds, which are negative once it has passed.
        """
        return self.deadline - time.monotonic()


class Coefficients(NamedTuple):
    coef: Array
    intercept: Array | float


class ConstraintReport(NamedTuple):
    """An uncertain constraint at the solution. One on a vector has a report for each entry.

    Attributes
    ----------
    position : int
        Its place in the list of constraints.
    slack : float
        How far its worst case stays within the limit, at least.
    price : float
        What the objective would fall by for each unit of further slack. NaN with integers.
    probability : float or None
        For a chance constraint, the least probability that it holds.
    """

    position: int
    slack: float
    price: float
    probability: float | None


@dataclass(frozen=True)
class GroupReport:
    """One group of rows, at the solution for a `WorstGroup`.

    Attributes
    ----------
    label : object
        Its label in `groups`.
    rows : float
        Its number of rows. With weights other than counts, that is Kish's effective number.
    loss : float
        The model's mean loss on those rows, as they are.
    weight : float
        Its share in the worst mixture. A group with none has no say in the fit.
    is_small : bool
        Whether it has fewer than `min_rows`, and so is not protected by itself.
    """

    label: Any
    rows: float
    loss: float
    weight: float
    is_small: bool

    @property
    def name(self) -> str:
        """The label as text, marked if the group is small."""
        return f"{self.label}{' (small)' * self.is_small}"


class Attempt(NamedTuple):
    """One try of one algorithm.

    Attributes
    ----------
    algorithm : str
        What ran, such as "screening", "interior point" or "Clarabel".
    reason : str
        Why it ran.
    status : str
        A status as in `Solution`, for the program that it was given. It is "failed" if there was no
        answer, and "superseded" if that program proved not to be the true problem.
    gap : float or None
        The relative gap after it, if there was a bound.
    seconds : float
        Its time, with that of checking its answer.
    """

    algorithm: str
    reason: str
    status: str
    gap: float | None
    seconds: float

    def __str__(self) -> str:
        gap = "" if self.gap is None else f", gap {self.gap:.1e}"
        return f"{self.algorithm}: {self.status}{gap}, {self.seconds:.3g} s; {self.reason}"


@dataclass(frozen=True)
class Solution:
    """A linear model or a decision, and what is known of its quality. It holds no rows.

    Attributes
    ----------
    coef : ndarray or None
        The coefficients of a linear model. None for a decision.
    intercept : float, ndarray or None
        Its intercept. None for a decision.
    objective : float
        The worst-case expected loss of the model or decision.
    lower_bound : float or None
        No model has a smaller objective. None if there is no certificate.
    status : str
        "optimal" only if `violation` and `gap` are within `tol`. A plugin loss that states no lower
        bound has no gap, and is "optimal" once the solver converges. "iteration_limit",
        "time_limit" and "inaccurate" mean that the solver stopped short. "uncertified" means that
        the constraints hold but no bound was found. "approximate" means that the worst case has no
        exact form, so that `objective` is an upper bound on it. "no_minimizer" means that the loss
        keeps falling as a coefficient grows.
    iterations : int
        How many iterations the solver took.
    solver, reason : str
        Which solver ran, and why that one.
    close_fit : float
        An objective below this counts as an exact fit, and the gap is then relative to this.
    decisions : dict or None
        The values of a decision's variables, by their ids. `value` looks one up.
    violation : float
        The largest breach of a constraint, relative to that constraint's own terms.
    constraints : tuple of ConstraintReport
        A report for each uncertain constraint.
    attempts : tuple of Attempt
        A record of each try, in order. It is not saved.
    groups : tuple of GroupReport
        For a `WorstGroup`, each group's loss and weight, by falling weight and then loss.
    mixture : ndarray or None
        The solver's multipliers, from which those weights come. It is not saved.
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
    attempts: tuple[Attempt, ...] = field(default=(), repr=False, compare=False)
    groups: tuple[GroupReport, ...] = field(default=(), repr=False)
    mixture: Array | None = field(default=None, repr=False, compare=False)

    @property
    def linear_model(self) -> Coefficients:
        """The pair (coef, intercept). For a decision it raises a ValueError."""
        if self.coef is None or self.intercept is None:
            raise ValueError("A decision has no coefficients: use solution.value(variable).")
        return Coefficients(self.coef, self.intercept)

    def value(self, variable: Any) -> Array:
        """Look up a variable of a decision.

        Parameters
        ----------
        variable : cvxpy.Variable
            One of the problem's variables.

        Returns
        -------
        ndarray
            Its value in this solution.
        """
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
    """A method that solves forms. A subclass gives `refusal` and `solve`.

    Attributes
    ----------
    priority : int, default=0
        With `solver="auto"`, the highest priority that takes the form goes first.
    certifies : bool, default=False
        Whether its solutions carry a lower bound, which can then certify another solver's answer.
    """

    priority: int = 0
    certifies: bool = False

    @abstractmethod
    def refusal(self, form: Form) -> str | None:
        """Say why this solver cannot take a form.

        Parameters
        ----------
        form : Form
            The problem.

        Returns
        -------
        str or None
            The reason, or None if it can take the form.
        """

    @abstractmethod
    def solve(self, form: Form, settings: Settings) -> Solution:
        """Solve a form. Raise `SolverError` if there are no coefficients to return.

        Parameters
        ----------
        form : Form
            A problem that the solver does not refuse.
        settings : Settings
            The tolerance and the limits.

        Returns
        -------
        Solution
            The answer, with its status and any lower bound.
        """

    def solve_path(self, forms: Sequence[Form], settings: Settings) -> list[Solution]:
        """Solve forms of one task that differ in their radius.

        Parameters
        ----------
        forms : sequence of Form
            The problems.
        settings : Settings
            The tolerance and the limits.

        Returns
        -------
        list of Solution
            One for each form, in the same order.
        """
        return [self.solve(form, settings) for form in forms]

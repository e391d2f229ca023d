"""What `Problem` asks of a task, whether it is a prediction or a decision."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Self

from wdro_fw.contracts.ambiguity import AmbiguitySet, WorstCase
from wdro_fw.contracts.decision import DecisionTask
from wdro_fw.contracts.solver import Settings, Solution, Solver
from wdro_fw.contracts.task import Task
from wdro_fw.data.arrays import Array, IndexArray, LabelArray

# Solves the problem at a radius.
Solve = Callable[[float], Solution]


class Evaluation(NamedTuple):
    """How a solution does on other samples.

    Attributes
    ----------
    loss : float
        The mean loss. A CVaR is that of these samples.
    failure_rates : list of float
        For each chance constraint, the share of the samples on which it fails.
    excesses : list of float
        For each constraint on an expectation or a CVaR, its left side less its right.
    """

    loss: float
    failure_rates: list[float]
    excesses: list[float]


# A fold's solutions, which are None where it is infeasible, and each one's held-out evaluation.
Fold = list[tuple[Solution, Evaluation] | None]


class PosedTask(ABC):
    """A task as the user posed it, with the steps that differ between the kinds of task."""

    task: Task | DecisionTask
    #: The sorted labels, for a classification loss.
    classes: LabelArray | None = None
    #: What to try when a solver ends as "inaccurate".
    advice: str

    @property
    def risks(self) -> list[float]:
        """The probability with which each chance constraint may fail."""
        return []

    def warn_of(self, ambiguity: AmbiguitySet, radius: float) -> None:  # noqa: B027
        """Whatever a user should know about this radius."""

    def second_stage(self, solution: Solution, samples: Array) -> dict[object, Array]:
        return {}

    @abstractmethod
    def splits(self, cv: object, groups: object) -> list[tuple[IndexArray, IndexArray]]: ...

    @abstractmethod
    def radii_to_try(self, grid: Callable[[int], Array]) -> Array:
        """For cross-validation, given the default grid of any size."""

    @abstractmethod
    def fold(
        self,
        ambiguity: AmbiguitySet,
        radii: Array,
        split: tuple[IndexArray, IndexArray],
        solver: str | Solver,
        settings: Settings,
    ) -> Fold: ...

    @abstractmethod
    def evaluate(self, solution: Solution, data: object, sample_weight: object) -> Evaluation: ...

    @abstractmethod
    def with_data(self, data: object, sample_weight: object) -> Self:
        """The same loss and constraints on other rows, with the same columns."""

    @abstractmethod
    def table_in(self, data: object) -> object:
        """The part of the data, as they were given, whose labels name the rows and columns."""

    @abstractmethod
    def reweighted(self, sample_weight: object) -> Self:
        """The same task in the same units, with other weights on its rows."""

    @abstractmethod
    def solve_along(
        self, ambiguity: AmbiguitySet, radii: Array, solver: str | Solver, settings: Settings
    ) -> list[Solution]: ...

    @abstractmethod
    def choose_radius(self, ambiguity: AmbiguitySet, solve: Solve) -> tuple[float, Solution]:
        """The automatic radius, and the solution there."""

    @abstractmethod
    def path_ends(self, ambiguity: AmbiguitySet, solve: Solve) -> tuple[float, float]:
        """The largest and the smallest positive radius of the default path."""

    @abstractmethod
    def publish(self, solution: Solution, radius: float, solve: Solve) -> None:
        """Whatever the user gets from `Problem.solve` beside the solution."""

    @abstractmethod
    def worst_case(
        self, ambiguity: AmbiguitySet, solved: Callable[[], tuple[Solution, float]]
    ) -> WorstCase:
        """`solved` gives the solution and the radius. It may take a solve, so refusals go first."""

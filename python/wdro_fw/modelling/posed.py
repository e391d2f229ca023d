"""What `Problem` asks of a task, whether it is a prediction or a decision."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

from wdro_fw.contracts.ambiguity import AmbiguitySet, WorstCase
from wdro_fw.contracts.decision import DecisionTask
from wdro_fw.contracts.solver import Settings, Solution, Solver
from wdro_fw.contracts.task import Task
from wdro_fw.data.arrays import Array, LabelArray

# Solves the problem at a radius.
Solve = Callable[[float], Solution]


class PosedTask(ABC):
    """A task as the user posed it, with the steps that differ between the kinds of task."""

    task: Task | DecisionTask
    #: The sorted labels, for a classification loss.
    classes: LabelArray | None = None
    #: What to try when a solver ends as "inaccurate".
    advice: str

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

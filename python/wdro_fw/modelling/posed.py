"""What `Problem` asks of a task, whether it is a prediction or a decision."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

from wdro_fw.contracts.ambiguity import AmbiguitySet, WorstCase
from wdro_fw.contracts.decision import DecisionTask
from wdro_fw.contracts.solver import Settings, Solution, Solver
from wdro_fw.contracts.task import Task
from wdro_fw.data.arrays import Array, LabelArray
from wdro_fw.modelling.confidence import Claims, Trial
from wdro_fw.radius.search import Evaluation, Fold, RadiusSearch
from wdro_fw.radius.splits import Split, splits_with_weight

# Solves the problem at a radius.
Solve = Callable[[float], Solution]


class PosedTask(ABC):
    """A task as the user posed it, with the steps that differ between the kinds of task."""

    task: Task | DecisionTask
    #: The labels of the columns, if they have any.
    columns: list[Any] | None
    #: The sorted labels, for a classification loss.
    classes: LabelArray | None = None
    #: What to try when a solver ends as "inaccurate".
    advice: str
    #: The statuses that are no cause for a warning in a fold.
    usual_in_folds = ("approximate",)

    @property
    def claims(self) -> Claims:
        return Claims()

    def check_claims(self, ambiguity: AmbiguitySet) -> None:  # noqa: B027
        """Refuses those that no confidence can be had for."""

    def take_groups(self, groups: object) -> None:
        """For an ambiguity set that reads them."""
        raise ValueError("The worst group, or any set that takes groups, is only for a prediction.")

    def adapted(self, ambiguity: AmbiguitySet) -> AmbiguitySet:
        """With any part of it that depends on the task."""
        return ambiguity

    def settled(self, search: RadiusSearch) -> RadiusSearch:
        """With any rule of its own for the best radius."""
        return search

    def warn_of(self, ambiguity: AmbiguitySet, radius: float) -> None:  # noqa: B027
        """Whatever a user should know about this radius."""

    def second_stage(self, solution: Solution, samples: Array) -> dict[object, Array]:
        return {}

    @abstractmethod
    def splits(self, ambiguity: AmbiguitySet, cv: object, groups: object) -> list[Any]:
        """What `fold` needs to know of each fold."""

    @abstractmethod
    def radii_to_try(self, grid: Callable[[int], Array]) -> Array:
        """For cross-validation, given the default grid of any size."""

    @abstractmethod
    def fold(
        self,
        ambiguity: AmbiguitySet,
        radii: Array,
        split: Any,
        solver: str | Solver,
        settings: Settings,
    ) -> Fold: ...

    @property
    @abstractmethod
    def weight(self) -> Array:
        """Of the rows, which must be in memory."""

    def row_splits(self, cv: object, groups: object) -> list[Split]:
        return splits_with_weight(cv, self.weight, groups)

    @abstractmethod
    def trial(
        self,
        ambiguity: AmbiguitySet,
        solver: str | Solver,
        settings: Settings,
        radius: float,
        split: Split,
    ) -> Trial | None: ...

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
    def choose_radius(
        self,
        ambiguity: AmbiguitySet,
        cv: object,
        groups: object,
        solver: str | Solver,
        settings: Settings,
    ) -> tuple[float, Solution | None]:
        """The automatic radius, and the solution there if choosing it found one."""

    @abstractmethod
    def path_ends(self, ambiguity: AmbiguitySet, solve: Solve) -> tuple[float, float]:
        """The largest and the smallest positive radius of the default path."""

    @abstractmethod
    def publish(self, solution: Solution, radius: float, is_chosen: bool, solve: Solve) -> None:
        """Whatever the user gets from `Problem.solve` beside the solution."""

    @abstractmethod
    def worst_case(
        self, ambiguity: AmbiguitySet, solved: Callable[[], tuple[Solution, float]]
    ) -> WorstCase:
        """`solved` gives the solution and the radius. It may take a solve, so refusals go first."""

"""The contract of an ambiguity set."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from wdro_fw.contracts.decision import DecisionTask
from wdro_fw.contracts.forms import Form
from wdro_fw.contracts.part import Part, optional
from wdro_fw.contracts.solver import Solution
from wdro_fw.contracts.task import Task
from wdro_fw.data.arrays import Array, IndexArray


@dataclass(frozen=True)
class WorstCase:
    """The distribution in the ambiguity set on which a model does worst.

    Attributes
    ----------
    points : one atom per row. For a prediction it has the features, then the target; two classes
        are coded -1 and +1, and more by their position in `classes`.
    weights : the probability of each atom.
    origin : the row of the data from which each atom was moved.
    expected_loss : the model's mean loss on this distribution.
    attained : False if the supremum is only approached, as ever less mass moves ever further.
    """

    points: Array = field(repr=False)
    weights: Array = field(repr=False)
    origin: IndexArray = field(repr=False)
    expected_loss: float
    attained: bool
    classes: Any = field(default=None, repr=False)

    @property
    def X(self) -> Array:
        return self.points[:, :-1]

    @property
    def y(self) -> Any:
        """The responses, or the labels as they were given."""
        target = self.points[:, -1]
        return target if self.classes is None else self.classes[target.clip(0).astype(int)]


class AmbiguitySet(Part, ABC):
    """A family of distributions around the data. It states a form and never picks a solver."""

    @abstractmethod
    def form(self, task: Task, radius: float) -> Form:
        """The problem whose objective is the worst expected loss over the set."""

    @optional
    def auto_radius(self, task: Task) -> float:
        raise ValueError(f"{type(self).__name__} has no automatic radius: pass a number or a list.")

    @optional
    def path_ends(self, task: Task, solve: Callable[[float], Solution]) -> tuple[float, float]:
        """The radius at which the coefficients vanish, and a small one to go down to.

        By default they lie a hundred times above and below the automatic radius.
        """
        if not self.provides("auto_radius"):
            raise ValueError(self._no_grid())
        radius = self.auto_radius(task)
        return 100 * radius, radius / 100

    def _no_grid(self) -> str:
        return (
            f"{type(self).__name__} has no default path: pass a list of radii, as radius to choose "
            "among them, or as radii for a path."
        )

    @optional
    def worst_case(
        self, task: Task, radius: float, coef: Array, intercept: Array | float
    ) -> WorstCase:
        raise NotImplementedError(f"{type(self).__name__} does not construct its worst case.")

    @optional
    def error_bounds(
        self, task: Task, radius: float, coef: Array, intercept: Array | float
    ) -> tuple[float, float]:
        """The lowest and the highest error rate of a classifier over the set."""
        raise NotImplementedError(f"{type(self).__name__} does not bound the error rate.")

    @optional
    def decision_form(self, task: DecisionTask, radius: float) -> Form:
        raise ValueError(f"{type(self).__name__} takes only the losses of a prediction.")

    @optional
    def decision_path_ends(self, task: DecisionTask) -> tuple[float, float]:
        raise ValueError(self._no_grid())

    @optional
    def decision_worst_case(self, task: DecisionTask, radius: float) -> WorstCase:
        """For the present values of the task's variables."""
        raise NotImplementedError(f"{type(self).__name__} does not construct its worst case.")

    @optional
    def event_cases(
        self, samples: Array, weight: Array, event: Any, radius: float
    ) -> tuple[WorstCase, WorstCase]:
        """Where a `Box` or `Polyhedron` is least and most likely. The loss is its indicator."""
        raise NotImplementedError(f"{type(self).__name__} does not bound probabilities.")

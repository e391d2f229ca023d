"""The contract of an ambiguity set."""

import math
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
    points : ndarray of shape (n_atoms, size)
        One atom per row. For a prediction it has the features, then the target. Two classes are
        coded -1 and +1, and more by their position in `classes`.
    weights : ndarray of shape (n_atoms,)
        The probability of each atom.
    origin : ndarray of shape (n_atoms,)
        The row of the data from which each atom was moved.
    expected_loss : float
        The model's mean loss on this distribution.
    attained : bool
        False if the supremum is only approached, as ever less mass moves ever further.
    classes : ndarray or None
        The sorted labels of a classifier.
    """

    points: Array = field(repr=False)
    weights: Array = field(repr=False)
    origin: IndexArray = field(repr=False)
    expected_loss: float
    attained: bool
    classes: Any = field(default=None, repr=False)

    @property
    def X(self) -> Array:
        """The features of each atom, for a prediction."""
        return self.points[:, :-1]

    @property
    def y(self) -> Any:
        """The responses, or the labels as they were given."""
        target = self.points[:, -1]
        return target if self.classes is None else self.classes[target.clip(0).astype(int)]


class AmbiguitySet(Part, ABC):
    """A family of distributions around the data. It states a form and never picks a solver.

    A subclass must give `form`. Each other method is optional, and enables one more feature.

    Attributes
    ----------
    takes_groups : bool, default=False
        Whether it reads `task.groups`. A number of folds then splits the rows of each group, and
        does not hold out whole groups.
    largest_radius : float, default=inf
        No search for the radius goes beyond it.
    """

    takes_groups: bool = False
    largest_radius: float = math.inf

    @abstractmethod
    def form(self, task: Task, radius: float) -> Form:
        """Reduce a prediction to a finite problem.

        Parameters
        ----------
        task : Task
            The loss and the data.
        radius : float
            The size of the ball.

        Returns
        -------
        Form
            The problem whose objective is the worst expected loss over the set.
        """

    @optional
    def auto_radius(self, task: Task) -> float:
        """Give the noise level, from which `radius="auto"` starts.

        If `form` gives one with a penalty, or the rows have groups, a multiple of it is chosen by
        its loss on new rows. Otherwise it is the radius.

        Parameters
        ----------
        task : Task
            The loss and the data.

        Returns
        -------
        float
            A radius of the size of the sampling noise.
        """
        raise ValueError(f"{type(self).__name__} has no automatic radius: pass a number or a list.")

    @optional
    def path_ends(self, task: Task, solve: Callable[[float], Solution]) -> tuple[float, float]:
        """Give the ends of a prediction's default grid of radii.

        Unless a set has its own rule, they lie a hundred times above and below the automatic
        radius.

        Parameters
        ----------
        task : Task
            The loss and the data.
        solve : callable
            A function from a radius to the `Solution` there.

        Returns
        -------
        top : float
            The radius at which the coefficients vanish.
        bottom : float
            A small one to go down to.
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
        """Find the distribution in the set on which a linear model does worst.

        Parameters
        ----------
        task : Task
            The loss and the data.
        radius : float
            The size of the ball.
        coef : ndarray of shape (n_features,) or (n_classes, n_features)
            The coefficients, in the data's units.
        intercept : float or ndarray of shape (n_classes,)
            The intercept.

        Returns
        -------
        WorstCase
            The distribution, and the model's expected loss on it.
        """
        raise NotImplementedError(f"{type(self).__name__} does not construct its worst case.")

    @optional
    def error_bounds(
        self, task: Task, radius: float, coef: Array, intercept: Array | float
    ) -> tuple[float, float]:
        """Bound the error rate of a linear classifier over the set.

        Parameters
        ----------
        task : Task
            The loss and the data.
        radius : float
            The size of the ball.
        coef : ndarray of shape (n_features,) or (n_classes, n_features)
            The coefficients, in the data's units.
        intercept : float or ndarray of shape (n_classes,)
            The intercept.

        Returns
        -------
        best : float
            The lowest error rate.
        worst : float
            The highest.
        """
        raise NotImplementedError(f"{type(self).__name__} does not bound the error rate.")

    @optional
    def decision_form(self, task: DecisionTask, radius: float) -> Form:
        """Reduce a decision to a finite problem.

        Parameters
        ----------
        task : DecisionTask
            The loss, the samples and the constraints.
        radius : float
            The size of the ball.

        Returns
        -------
        Form
            The problem whose objective is the worst expected loss over the set.
        """
        raise ValueError(f"{type(self).__name__} takes only the losses of a prediction.")

    @optional
    def decision_path_ends(self, task: DecisionTask) -> tuple[float, float]:
        """Give the ends of a decision's default grid of radii.

        Parameters
        ----------
        task : DecisionTask
            The loss, the samples and the constraints.

        Returns
        -------
        top : float
            The largest radius.
        bottom : float
            The smallest positive one.
        """
        raise ValueError(self._no_grid())

    @optional
    def decision_worst_case(self, task: DecisionTask, radius: float) -> WorstCase:
        """Find the worst distribution for the present values of the task's variables.

        Parameters
        ----------
        task : DecisionTask
            The loss, the samples and the constraints.
        radius : float
            The size of the ball.

        Returns
        -------
        WorstCase
            The distribution, and the decision's expected loss on it.
        """
        raise NotImplementedError(f"{type(self).__name__} does not construct its worst case.")

    @optional
    def event_cases(
        self, samples: Array, weight: Array, event: Any, radius: float
    ) -> tuple[WorstCase, WorstCase]:
        """Find the distributions in the set under which an event is least and most likely.

        Parameters
        ----------
        samples : ndarray of shape (n_rows, size)
            One value of the uncertain vector per row.
        weight : ndarray of shape (n_rows,)
            The weights of the samples, which sum to one.
        event : Box or Polyhedron
            The event.
        radius : float
            The size of the ball.

        Returns
        -------
        least : WorstCase
            Where it is least likely. The loss is its indicator, so `expected_loss` is that chance.
        most : WorstCase
            Where it is most likely.
        """
        raise NotImplementedError(f"{type(self).__name__} does not bound probabilities.")

"""The finite problems to which an ambiguity set reduces a task. Solvers take these.

Below, a is the residual or margin of a row and P is the penalty.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from wdro_fw.contracts.decision import DecisionTask
from wdro_fw.contracts.divergences import Compiled, Phi, compiled_ball
from wdro_fw.contracts.norm import Norm
from wdro_fw.contracts.supports import Region
from wdro_fw.contracts.task import Penalty, Task
from wdro_fw.data.arrays import Array, IndexArray


@dataclass(frozen=True)
class Form:
    """A finite problem to which an ambiguity set reduces a task. Solvers take these.

    Parameters
    ----------
    task : Task or DecisionTask
        The loss, the data and the constraints.
    """

    task: Task | DecisionTask


@dataclass(frozen=True)
class PenalisedForm(Form, ABC):
    task: Task
    penalty: Penalty
    weight: float

    @property
    def level(self) -> float:
        """The number that stands for the radius, which is `weight`."""
        return self.weight

    def objective(self, coef: Array, intercept: Array | float) -> float:
        """Evaluate the exact objective of a linear model.

        Parameters
        ----------
        coef : ndarray of shape (n_features,) or (n_classes, n_features)
            The coefficients, in the data's units.
        intercept : float or ndarray of shape (n_classes,)
            The intercept.

        Returns
        -------
        float
            The objective, in the units of y.
        """
        reach = self.weight * self.penalty(coef)
        return self.task.loss_unit * self._value(self.task.arguments(coef, intercept), reach)

    @abstractmethod
    def _value(self, a: Array, reach: float) -> float: ...


class RegularisedRisk(PenalisedForm):
    """The form `mean loss(a) + weight * P`, for the residuals or margins a.

    Parameters
    ----------
    task : Task
        The loss and the data.
    penalty : Penalty
        The penalty P.
    weight : float
        The factor of the penalty.
    """

    def _value(self, a: Array, reach: float) -> float:
        return self.task.data.mean_of(self.task.losses(a)) + reach


class RootRisk(PenalisedForm):
    """The form `(sqrt(mean a^2) + weight * P)^2`, for the residuals a.

    Parameters
    ----------
    task : Task
        The loss and the data.
    penalty : Penalty
        The penalty P.
    weight : float
        The factor of the penalty.
    """

    def _value(self, a: Array, reach: float) -> float:
        return float((np.sqrt(self.task.data.mean_of(a**2)) + reach) ** 2)


class ShiftedRisk(PenalisedForm):
    """The form `mean max(loss(a - weight * P), loss(a + weight * P))`.

    Here a is the residual or margin of a row, or for a loss with a link, its score.

    Parameters
    ----------
    task : Task
        The loss and the data.
    penalty : Penalty
        The penalty P.
    weight : float
        The factor of the penalty.
    """

    def _value(self, a: Array, reach: float) -> float:
        losses = self.task.losses
        return self.task.data.mean_of(np.maximum(losses(a - reach), losses(a + reach)))


@dataclass(frozen=True)
class LabelFlipRisk(PenalisedForm):
    """The form in which labels may flip.

    For the margins a, it is the minimum over t >= P of `weight * t + mean max(loss(a), loss(-a) -
    flip_price * t)`.

    Parameters
    ----------
    task : Task
        The loss and the data.
    penalty : Penalty
        The penalty P.
    weight : float
        The factor of the penalty.
    flip_price : float
        The cost of flipping a label, times the loss's Lipschitz constant.
    """

    flip_price: float

    def flipped_mass(self, a: Array, reach: float) -> Array:
        """Find how much of each row the adversary relabels.

        Flips are bought in order of gain, while they gain more than moving features would.

        Parameters
        ----------
        a : ndarray of shape (n_rows,)
            The margins.
        reach : float
            What moving features would gain: `weight * P`.

        Returns
        -------
        ndarray of shape (n_rows,)
            The part of each row's weight that is relabelled.
        """
        gain = self.task.loss.value(-a) - self.task.loss.value(a)
        budget = self.weight / self.flip_price
        worthwhile = np.where(gain * budget > reach, self.task.data.weight, 0)
        return take_in_order(np.argsort(-gain), worthwhile, budget)

    def _value(self, a: Array, reach: float) -> float:
        loss, flipped = self.task.loss, self.flipped_mass(a, reach)
        unspent = 1 - flipped.sum() * self.flip_price / self.weight
        kept = self.task.data.weight - flipped
        return float(kept @ loss.value(a) + flipped @ loss.value(-a) + max(unspent, 0) * reach)


@dataclass(frozen=True)
class ReweightedRisk(Form):
    """The largest mean loss(a) over the row weights in a divergence ball."""

    task: Task
    divergence: Compiled | Phi
    radius: float

    def objective(self, coef: Array, intercept: Array | float) -> float:
        task, ball = self.task, compiled_ball(self.divergence, self.radius)
        losses = task.losses(task.arguments(coef, intercept))
        return task.loss_unit * float(ball.worst_weights(losses, task.data.weight) @ losses)


@dataclass(frozen=True)
class WorstGroupRisk(Form):
    """The largest of the form `pooled` on any distribution that is a row of `shares`."""

    task: Task
    pooled: PenalisedForm | ReweightedRisk
    shares: sparse.csr_array

    def parts(self) -> Iterator[tuple[IndexArray, PenalisedForm | ReweightedRisk]]:
        """Each group's rows, and the form on those."""
        for start, end in pairwise(self.shares.indptr):
            rows = self.shares.indices[start:end].astype(np.intp)
            data = self.task.data.at_rows(rows, self.shares.data[start:end])
            yield rows, replace(self.pooled, task=replace(self.task, data=data))

    def objective(self, coef: Array, intercept: Array | float) -> float:
        return max(form.objective(coef, intercept) for _, form in self.parts())


def pooled(form: Form) -> Form:
    """The form of all rows together."""
    return form.pooled if isinstance(form, WorstGroupRisk) else form


@dataclass(frozen=True)
class SupportedRisk(Form):
    """The largest mean loss(a) over a Wasserstein ball whose points stay inside `support`.

    The support bounds the features, and the response if it has one more coordinate. A flip of a
    label costs `flip_cost`. With no support it serves a piecewise-linear loss at order 2.
    """

    task: Task
    penalty: Penalty
    radius: float
    order: float
    flip_cost: float
    support: Region | None


@dataclass(frozen=True)
class DecisionRisk(Form):
    """The largest mean loss of a decision over a ball.

    That is a divergence ball if `divergence` is set, and otherwise a Wasserstein ball.
    """

    task: DecisionTask
    radius: float
    divergence: Compiled | None = None
    norm: Norm | None = None
    order: float = 1.0
    support: Region | None = None


def take_in_order(order: Any, amounts: Array, budget: float) -> Array:
    """The part of each amount that is taken when they are taken in `order` up to a total."""
    taken = np.empty_like(amounts)
    before = np.concatenate([[0], np.cumsum(amounts[order])[:-1]])
    taken[order] = np.clip(budget - before, 0, amounts[order])
    return taken


class ConicModel(Protocol):
    """A linear model in cvxpy. Its expressions are in the units of the objective."""

    def losses(self) -> Any:
        """State the losses in cvxpy.

        Returns
        -------
        cvxpy expression of shape (n_rows,)
            The loss of each row.
        """

    def penalty(self, penalty: Penalty, weight: float) -> Any:
        """State a penalty on the coefficients in cvxpy.

        Parameters
        ----------
        penalty : Penalty
            The penalty P.
        weight : float
            The factor of the penalty.

        Returns
        -------
        cvxpy expression
            The product `weight * penalty(coef)`.
        """


@dataclass(frozen=True)
class ConicProgram(Form):
    """Any convex objective that `build` assembles from a model's losses and penalties.

    Parameters
    ----------
    task : Task
        The loss and the data.
    build : callable
        A function from a `ConicModel` to the cvxpy expression to minimise.
    """

    task: Task
    build: Callable[[ConicModel], Any]


@dataclass(frozen=True)
class Statement:
    """A cvxpy objective, and the constraints that define it.

    Parameters
    ----------
    objective : cvxpy expression
        What to minimise, in units of `unit`.
    constraints : list
        The cvxpy constraints that define the objective.
    unit : float, default=1.0
        The unit of the objective.
    is_exact : callable, optional
        Once the statement is solved, it says whether that answers the true problem. By default it
        always does.
    value : callable, optional
        It gives the objective of the decision alone, with the statement's own variables set as well
        as they can be. Without it, `objective` is evaluated and `constraints` count towards the
        violation.
    """

    objective: Any
    constraints: list[Any]
    unit: float = 1.0
    is_exact: Callable[[], bool] = lambda: True
    value: Callable[[], float] | None = None


@dataclass(frozen=True)
class StagedProgram(Form):
    """Statements that are tried in turn, the smallest first, until one is exact.

    Parameters
    ----------
    task : Task or DecisionTask
        The loss, the data and the constraints.
    level : float
        The number that stands for the radius.
    stages : sequence of callable
        Each takes the model (None for a decision) and the level, and returns a `Statement`. On a
        path the level is a cvxpy parameter.
    unit : float, default=1.0
        On a path, one form's stages serve every positive level of the same `unit`.
    """

    level: float
    stages: Sequence[Callable[[Any, Any], Statement]]
    unit: float = 1.0

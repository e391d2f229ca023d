"""A linear prediction task, before any ambiguity set is applied."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from wdro_fw.contracts.loss import LinkedLoss, Loss, target_of
from wdro_fw.contracts.norm import Norm
from wdro_fw.data.arrays import Array, IndexArray, LabelArray
from wdro_fw.data.dataset import Dataset
from wdro_fw.data.matrix import linear_scores
from wdro_fw.data.targets import Target


@dataclass(frozen=True)
class Task:
    """A linear prediction, before any ambiguity set is applied.

    Parameters
    ----------
    loss : Loss
        The loss of a row.
    data : Dataset
        The rows, their weights and their units.
    fit_intercept : bool, default=True
        Whether the model has an intercept.
    constraints : tuple of callable, default=()
        Each maps the cvxpy vector of coefficients to cvxpy constraints.
    feature_names : sequence, optional
        What each coefficient multiplies, if the columns have names.
    """

    loss: Loss
    data: Dataset
    fit_intercept: bool = True
    constraints: tuple[Callable[[Any], Any], ...] = ()
    feature_names: Sequence[Any] | None = None

    @property
    def groups(self) -> LabelArray | None:
        """Each row's label, for an ambiguity set that `takes_groups`. A fold has its own rows'."""
        labels = self.data.groups
        return None if labels is None else labels.names[labels.codes]

    @property
    def target(self) -> Target:
        """The kind of target that the loss takes, such as responses or labels."""
        return target_of(self.loss)

    @property
    def subsample(self) -> "Task":
        """The task on `data.subsample`, which is enough for an estimate."""
        return replace(self, data=self.data.subsample)

    @property
    def loss_unit(self) -> float:
        """The factor that converts a loss of scaled residuals to the units of y."""
        return self.data.target_scale**self.loss.degree

    def arguments(self, coef: Array, intercept: Array | float) -> Array:
        """Compute what the loss is applied to, for a linear model.

        Parameters
        ----------
        coef : ndarray of shape (n_features,) or (n_classes, n_features)
            The coefficients, in the data's units.
        intercept : float or ndarray of shape (n_classes,)
            The intercept.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes)
            Scaled residuals, margins, class scores less the true class's, or for a link, scores.
        """
        data = self.data
        scores = linear_scores(data.rows, coef, intercept, data.n_threads)
        return self.target.arguments(data.y, scores, data.target_scale)

    def losses(self, arguments: Array, rows: IndexArray | slice = slice(None)) -> Array:
        """Evaluate the loss.

        Parameters
        ----------
        arguments : ndarray
            What `arguments` returns, or some rows of it.
        rows : ndarray or slice, optional
            The rows to which they belong. By default all.

        Returns
        -------
        ndarray
            The loss at each of the arguments.
        """
        if isinstance(self.loss, LinkedLoss):
            return self.loss.value(self.data.y[rows], arguments)
        return self.loss.value(arguments)

    def rounding_error(self, coef: Array, intercept: Array | float) -> float:
        """Estimate, generously, how far rounding in the predictions moves the mean loss.

        Parameters
        ----------
        coef : ndarray of shape (n_features,) or (n_classes, n_features)
            The coefficients, in the data's units.
        intercept : float or ndarray of shape (n_classes,)
            The intercept.

        Returns
        -------
        float
            The error, in the units of the objective.
        """
        data, a = self.data.subsample, self.subsample.arguments(coef, intercept)
        squares = np.square(np.atleast_2d(coef)).sum(axis=0)
        terms = data.rows.multiply_squares(np.zeros(data.n_features), squares, data.n_threads)
        error = np.finfo(float).eps * np.sqrt(terms + np.square(intercept).sum())
        step = error / data.target_scale
        if a.ndim == 2:  # the scores of the other classes move, and the true class's stays zero
            step = step[:, None] * (a != 0)
        change = self.subsample.losses(a + step) - self.subsample.losses(a - step)
        return 2 * self.loss_unit * float(np.linalg.norm(data.weight * change))


class LinkScales(NamedTuple):
    """The constant model's score, a change in it that matters, and the loss's slope over that."""

    score: float = 0.0
    change: float = 1.0
    slope: float = 0.0


def link_scales(task: Task) -> LinkScales:
    """For a loss with a link. The change is that of a Newton step for a typical row."""
    data, loss = task.data.subsample, task.loss
    if not isinstance(loss, LinkedLoss):
        return LinkScales()
    with np.errstate(all="ignore"):
        score = float(loss.link(np.array([data.mean_of(data.y)]))[0])
    if not np.isfinite(score):
        raise ValueError(f"The mean of y is {data.mean_of(data.y):g}, which no finite score gives.")
    y, weight = data.sampled_targets()
    if not weight.any() or np.ptp(y[weight > 0]) == 0:
        y, weight = data.y, data.weight
    step = 1e-3 * (1 + abs(score))
    below, at, above = (loss.value(y, np.full(y.size, score + k * step)) for k in (-1, 0, 1))
    slope = float(np.average(np.abs(above - below), weights=weight)) / (2 * step)
    curvature = float(np.average(above - 2 * at + below, weights=weight)) / step**2
    change = max(slope / curvature, step) if curvature > 0 else 1.0
    return LinkScales(score, change, max(slope, change * curvature) or 1.0)


@dataclass(frozen=True)
class Penalty:
    """The penalty `P(coef) = norm.dual((-scale * coef, fixed))`.

    It is the most by which a move of unit cost can change a residual or a margin. With one row of
    coefficients per class, it is the largest P of a difference of two rows.

    Parameters
    ----------
    norm : Norm
        The transport norm.
    scale : ndarray of shape (n_features,)
        The unit of each feature over that of the response.
    fixed : float, default=0.0
        The entry for the response. If it is zero, it is left out, and the response stays fixed.
    """

    norm: Norm
    scale: Array
    fixed: float = 0.0

    @property
    def size(self) -> int:
        """The number of entries of `vector`."""
        return self.scale.size + (self.fixed != 0)

    def vector(self, coef: Array) -> Array:
        """Build the vector whose dual norm is the penalty.

        Parameters
        ----------
        coef : ndarray of shape (n_features,)
            The coefficients, in the data's units.

        Returns
        -------
        ndarray of shape (size,)
            The entries of `-scale * coef`, and then `fixed` unless it is zero.
        """
        return np.append(-self.scale * coef, self.fixed)[: self.size]

    def __call__(self, coef: Array) -> float:
        """Evaluate the penalty.

        Parameters
        ----------
        coef : ndarray of shape (n_features,) or (n_classes, n_features)
            The coefficients, in the data's units.

        Returns
        -------
        float
            The value P(coef).
        """
        if coef.ndim == 1:
            return self.norm.dual(self.vector(coef))
        return max(self(coef[j] - coef[k]) for j in range(len(coef)) for k in range(j))

"""A linear prediction task, before any ambiguity set is applied."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wdro_fw.contracts.loss import Loss, target_of
from wdro_fw.contracts.norm import Norm
from wdro_fw.data.arrays import Array
from wdro_fw.data.dataset import Dataset
from wdro_fw.data.matrix import linear_scores
from wdro_fw.data.targets import Target


@dataclass(frozen=True)
class Task:
    """Each of `constraints` maps the cvxpy vector of coefficients to cvxpy constraints."""

    loss: Loss
    data: Dataset
    fit_intercept: bool = True
    constraints: tuple[Callable[[Any], Any], ...] = ()

    @property
    def target(self) -> Target:
        return target_of(self.loss)

    @property
    def subsample(self) -> "Task":
        """The task on `data.subsample`, which is enough for an estimate."""
        return replace(self, data=self.data.subsample)

    @property
    def loss_unit(self) -> float:
        """Converts a loss of scaled residuals to the units of y."""
        return self.data.target_scale**self.loss.degree

    def arguments(self, coef: Array, intercept: Array | float) -> Array:
        """What the loss takes: scaled residuals, margins, or class scores less the true class's."""
        data = self.data
        scores = linear_scores(data.rows, coef, intercept, data.n_threads)
        return self.target.arguments(data.y, scores, data.target_scale)

    def rounding_error(self, coef: Array, intercept: Array | float) -> float:
        """A generous estimate of how far rounding in the predictions moves the mean loss."""
        data, a = self.data.subsample, self.subsample.arguments(coef, intercept)
        squares = np.square(np.atleast_2d(coef)).sum(axis=0)
        terms = data.rows.multiply_squares(np.zeros(data.n_features), squares, data.n_threads)
        error = np.finfo(float).eps * np.sqrt(terms + np.square(intercept).sum())
        step = error / data.target_scale
        if a.ndim == 2:  # the scores of the other classes move, and the true class's stays zero
            step = step[:, None] * (a != 0)
        change = self.loss.value(a + step) - self.loss.value(a - step)
        return 2 * self.loss_unit * float(np.linalg.norm(data.weight * change))


@dataclass(frozen=True)
class Penalty:
    """P(coef) = norm.dual((-scale * coef, fixed)); the last entry is left out if it is zero.

    It is the most by which a move of unit cost can change a residual or a margin. With one row of
    coefficients per class, it is the largest P of a difference of two rows.
    """

    norm: Norm
    scale: Array
    fixed: float = 0.0

    @property
    def size(self) -> int:
        return self.scale.size + (self.fixed != 0)

    def vector(self, coef: Array) -> Array:
        return np.append(-self.scale * coef, self.fixed)[: self.size]

    def __call__(self, coef: Array) -> float:
        if coef.ndim == 1:
            return self.norm.dual(self.vector(coef))
        return max(self(coef[j] - coef[k]) for j in range(len(coef)) for k in range(j))

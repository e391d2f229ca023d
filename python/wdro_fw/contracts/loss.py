"""The contract of a loss."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from wdro_fw.contracts.part import Part, optional
from wdro_fw.data.arrays import Array
from wdro_fw.data.checks import check_choice
from wdro_fw.data.targets import TARGETS, LinkedResponses, Target


def _by_kind(method: Callable[..., Array]) -> Callable[..., Array]:
    """Tells type checkers that the arguments depend on the kind of loss."""
    return method


class Loss(Part, ABC):
    """A convex function of the residual y - f(x), or of the margin y f(x) for labels -1 and +1.

    Every method takes and returns whole arrays. The native solver needs `derivative` (if the loss
    is differentiable) or `prox`; cvxpy needs `to_cvxpy`.

    With `standardize=True`, the estimators' default, residuals arrive divided by the standard
    deviation of y. For a loss that has a width of its own, that is a robust deviation.

    Attributes
    ----------
    kind : {"residual", "margin", "multiclass", "linked"}, default="residual"
        What the loss is a function of.
    lipschitz : float, default=inf
        The smallest Lipschitz constant. The worst case is exact only if this is.
    lower_bound : float or None, default=None
        A value that the loss never falls below. Without one, no gap is claimed.
    degree : int, default=1
        Fitted on y / s, the loss is reported in the units of y as `s**degree * loss(r / s)`.
    power : int or None, default=None
        Set if the loss is exactly `abs(r)**power`, for which more orders have a closed form.
    """

    kind: Literal["residual", "margin", "multiclass", "linked"] = "residual"
    lipschitz: float = math.inf
    lower_bound: float | None = None
    degree: int = 1
    power: int | None = None

    @_by_kind
    @abstractmethod
    def value(self, x: Array) -> Array:
        """Evaluate the loss.

        Parameters
        ----------
        x : ndarray
            Residuals or margins. For a multiclass loss, a row of score differences per observation.

        Returns
        -------
        ndarray
            The loss of each observation.
        """

    @optional
    def derivative(self, x: Array) -> Array:
        """Evaluate the derivative, if the loss is differentiable.

        Parameters
        ----------
        x : ndarray
            Residuals or margins.

        Returns
        -------
        ndarray
            The derivative at each entry.
        """
        raise NotImplementedError

    @optional
    def second_derivative(self, x: Array) -> Array:
        """Evaluate the second derivative. By default it is a central difference of `derivative`.

        Parameters
        ----------
        x : ndarray
            Residuals or margins.

        Returns
        -------
        ndarray
            The second derivative at each entry.
        """
        step = 1e-5 * (1 + abs(x))
        return (self.derivative(x + step) - self.derivative(x - step)) / (2 * step)

    @optional
    def prox(self, x: Array, step: float) -> Array:
        """Evaluate the proximal map.

        Parameters
        ----------
        x : ndarray
            Residuals or margins.
        step : float
            The factor of the loss.

        Returns
        -------
        ndarray
            For each entry, the z that minimises `step * loss(z) + (z - x)**2 / 2`.
        """
        raise NotImplementedError

    @optional
    def to_cvxpy(self, x: Any) -> Any:
        """State the loss in cvxpy.

        Parameters
        ----------
        x : cvxpy expression
            The argument of the loss, as for `value`.

        Returns
        -------
        cvxpy expression
            The loss of each observation.
        """
        raise NotImplementedError

    @optional
    def probability(self, score: Array) -> Array:
        """Turn scores into probabilities, for a log-loss.

        Parameters
        ----------
        score : ndarray of shape (n_rows,) or (n_rows, n_classes)
            The score of the second of two classes, or that of each class.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            One column of probabilities per class.
        """
        raise NotImplementedError

    @optional
    def multiclass(self) -> "Loss":
        """Give the loss that takes this one's place when there are more than two classes.

        Returns
        -------
        Loss
            A loss of the kind "multiclass".
        """
        raise NotImplementedError

    @optional
    def kernel(self) -> Any:
        """Give the compiled form, which only built-in and piecewise losses have.

        Returns
        -------
        object
            What the native solver takes in place of callbacks.
        """
        raise NotImplementedError


class LinkedLoss(Loss):
    """A function of the response y and the score f(x), convex and differentiable in the score.

    The prediction is `mean(score)`, by default its exponential. y arrives in its own units. A
    Wasserstein ball has order inf, and moves only the features. The native solver needs
    `derivative`; cvxpy needs `to_cvxpy`.
    """

    kind = "linked"

    @abstractmethod
    def value(self, y: Array, score: Array) -> Array:
        """Evaluate the loss.

        Parameters
        ----------
        y : ndarray of shape (n_rows,)
            The responses.
        score : ndarray of shape (n_rows,)
            The linear scores f(x).

        Returns
        -------
        ndarray of shape (n_rows,)
            The loss of each row.
        """

    @optional
    def derivative(self, y: Array, score: Array) -> Array:
        """Evaluate the derivative in the score.

        Parameters
        ----------
        y : ndarray of shape (n_rows,)
            The responses.
        score : ndarray of shape (n_rows,)
            The linear scores f(x).

        Returns
        -------
        ndarray of shape (n_rows,)
            The derivative for each row.
        """
        raise NotImplementedError

    @optional
    def second_derivative(self, y: Array, score: Array) -> Array:
        """Evaluate the second derivative. By default it is a central difference of `derivative`.

        Parameters
        ----------
        y : ndarray of shape (n_rows,)
            The responses.
        score : ndarray of shape (n_rows,)
            The linear scores f(x).

        Returns
        -------
        ndarray of shape (n_rows,)
            The second derivative in the score, for each row.
        """
        step = 1e-5 * (1 + abs(score))
        return (self.derivative(y, score + step) - self.derivative(y, score - step)) / (2 * step)

    @optional
    def to_cvxpy(self, y: Array, score: Any) -> Any:
        """State the loss in cvxpy.

        Parameters
        ----------
        y : ndarray of shape (n_rows,)
            The responses.
        score : cvxpy expression of shape (n_rows,)
            The linear scores f(x).

        Returns
        -------
        cvxpy expression of shape (n_rows,)
            The loss of each row.
        """
        raise NotImplementedError

    def mean(self, score: Array) -> Array:
        """Turn scores into predictions.

        Parameters
        ----------
        score : ndarray of shape (n_rows,)
            The linear scores f(x).

        Returns
        -------
        ndarray of shape (n_rows,)
            The predicted means. By default they are `exp(score)`.
        """
        return np.exp(score)

    def link(self, mean: Array) -> Array:
        """Turn predictions into scores, as the inverse of `mean`.

        Parameters
        ----------
        mean : ndarray of shape (n_rows,)
            The predicted means.

        Returns
        -------
        ndarray of shape (n_rows,)
            The scores. By default they are `log(mean)`.
        """
        return np.log(mean)

    def check_responses(self, y: Array) -> None:
        """Raise a ValueError for values that the loss does not take. By default, negative ones.

        Parameters
        ----------
        y : ndarray of shape (n_rows,)
            The responses.
        """
        if (y < 0).any():
            raise ValueError(
                f"For the {type(self).__name__} loss y must not be negative; got {y.min():g}."
            )


def target_of(loss: Loss) -> Target:
    """The kind of target that a loss takes."""
    if isinstance(loss, LinkedLoss):
        return LinkedResponses(loss.check_responses)
    return TARGETS[check_choice("The kind of a loss", loss.kind, tuple(TARGETS))]

"""The contract of a loss."""

import math
from abc import ABC, abstractmethod
from typing import Any, Literal

import numpy as np

from wdro_fw.contracts.part import Part, optional
from wdro_fw.data.arrays import Array
from wdro_fw.data.checks import check_choice
from wdro_fw.data.targets import TARGETS, LinkedResponses, Target


class Loss(Part, ABC):
    """A convex function of the residual y - f(x), or of the margin y f(x) for labels -1 and +1.

    Every method takes and returns whole arrays. The native solver needs `derivative` (if the loss
    is differentiable) or `prox`; cvxpy needs `to_cvxpy`.

    With `standardize=True`, the estimators' default, residuals arrive divided by the standard
    deviation of y. For a loss that has a width of its own, that is a robust deviation.
    """

    kind: Literal["residual", "margin", "multiclass", "linked"] = "residual"
    #: The smallest Lipschitz constant. The worst case is exact only if this is.
    lipschitz: float = math.inf
    #: A value that the loss never falls below. Without one, no gap is claimed.
    lower_bound: float | None = None
    #: Fitted on y / s, the loss is reported in the units of y as s**degree * loss(r / s).
    degree: int = 1
    #: Set if the loss is exactly abs(r)**power, for which more orders have a closed form.
    power: int | None = None

    @abstractmethod
    def value(self, x: Array) -> Array: ...

    @optional
    def derivative(self, x: Array) -> Array:
        raise NotImplementedError

    @optional
    def second_derivative(self, x: Array) -> Array:
        """By default, a central difference of `derivative`."""
        step = 1e-5 * (1 + abs(x))
        return (self.derivative(x + step) - self.derivative(x - step)) / (2 * step)

    @optional
    def prox(self, x: Array, step: float) -> Array:
        """The z that minimises step * loss(z) + (z - x)**2 / 2."""
        raise NotImplementedError

    @optional
    def to_cvxpy(self, x: Any) -> Any:
        """The loss of each entry of a cvxpy vector."""
        raise NotImplementedError

    @optional
    def probability(self, score: Array) -> Array:
        """For a log-loss, one column of probabilities per class."""
        raise NotImplementedError

    @optional
    def multiclass(self) -> "Loss":
        """The loss that takes this one's place when there are more than two classes."""
        raise NotImplementedError

    @optional
    def kernel(self) -> Any:
        """The compiled form, which only built-in and piecewise losses have."""
        raise NotImplementedError


class LinkedLoss(Loss):
    """A function of the response y and the score f(x), convex and differentiable in the score.

    The prediction is `mean(score)`, by default its exponential. y arrives in its own units. A
    Wasserstein ball has order inf, and moves only the features. The native solver needs
    `derivative`; cvxpy needs `to_cvxpy`.
    """

    kind = "linked"

    @abstractmethod
    def value(self, y: Array, score: Array) -> Array: ...  # type: ignore[override]

    @optional
    def derivative(self, y: Array, score: Array) -> Array:
        """In the score."""
        raise NotImplementedError

    @optional
    def second_derivative(self, y: Array, score: Array) -> Array:
        """By default, a central difference of `derivative`."""
        step = 1e-5 * (1 + abs(score))
        return (self.derivative(y, score + step) - self.derivative(y, score - step)) / (2 * step)

    @optional
    def to_cvxpy(self, y: Array, score: Any) -> Any:
        raise NotImplementedError

    def mean(self, score: Array) -> Array:
        return np.exp(score)

    def link(self, mean: Array) -> Array:
        """The inverse of `mean`."""
        return np.log(mean)

    def check_responses(self, y: Array) -> None:
        """Raise a ValueError for values that the loss does not take. By default, negative ones."""
        if (y < 0).any():
            raise ValueError(
                f"For the {type(self).__name__} loss y must not be negative; got {y.min():g}."
            )


def target_of(loss: Loss) -> Target:
    """The kind of target that a loss takes."""
    if isinstance(loss, LinkedLoss):
        return LinkedResponses(loss.check_responses)
    return TARGETS[check_choice("The kind of a loss", loss.kind, tuple(TARGETS))]

"""Losses of the margin m = y f(x), and the multiclass log-loss."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logsumexp, softmax

from wdro_fw._native import core
from wdro_fw.contracts.loss import Loss
from wdro_fw.contracts.part import Builtin
from wdro_fw.data.arrays import Array
from wdro_fw.losses.piecewise import Pieces, PiecewiseLoss


@dataclass
class Hinge(Builtin, PiecewiseLoss):
    """The loss `max(1 - m, 0)` of the margin m = y f(x), for labels -1 and +1."""

    kind = "margin"

    def pieces(self) -> Pieces:
        return [1], [(0, -1, 1), (0, 0, 0)]


@dataclass
class Logistic(Builtin, Loss):
    """The loss `log(1 + exp(-m))` of the margin m = y f(x), for labels -1 and +1.

    With more than two classes it becomes `Multinomial`.
    """

    kind = "margin"
    lipschitz = 1.0
    lower_bound = 0.0

    def value(self, x: Array) -> Array:
        return np.logaddexp(0, -x)

    def derivative(self, x: Array) -> Array:
        return np.asarray(-expit(-x))

    def to_cvxpy(self, x: Any) -> Any:
        import cvxpy as cp

        return cp.logistic(-x)

    def probability(self, score: Array) -> Array:
        return np.column_stack([expit(-score), expit(score)])

    def multiclass(self) -> Loss:
        return Multinomial()

    def kernel(self) -> Any:
        return core.logistic_loss()


@dataclass
class Multinomial(Builtin, Loss):
    """The multiclass log-loss, `log sum_k exp(f_k(x) - f_y(x))`.

    Its argument is the matrix of those differences.
    """

    kind = "multiclass"
    lipschitz = 1.0
    lower_bound = 0.0

    def value(self, x: Array) -> Array:
        return np.asarray(logsumexp(x, axis=1))

    def to_cvxpy(self, x: Any) -> Any:
        import cvxpy as cp

        return cp.log_sum_exp(x, axis=1)

    def probability(self, score: Array) -> Array:
        return np.asarray(softmax(score, axis=1))

    def kernel(self) -> None:
        """Give nothing, since the native solver has an objective of its own for this loss."""

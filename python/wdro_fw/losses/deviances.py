"""Deviances of a mean that is the exponential of the score."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import exprel

from wdro_fw._native import core
from wdro_fw.contracts.loss import LinkedLoss
from wdro_fw.contracts.part import Builtin
from wdro_fw.data.arrays import Array
from wdro_fw.data.checks import check_number


@dataclass
class Tweedie(Builtin, LinkedLoss):
    """The deviance of a response whose variance grows as a power of its mean, with a log link.

    Parameters
    ----------
    power : float, default=1.5
        The power, from 1 to 2. "poisson" is 1, for counts and rates. "gamma" is 2, for positive
        amounts. Between them are amounts that may be zero, such as costs. Outside, the deviance is
        not convex in the score.
    """

    power: float = 1.5  # type: ignore[assignment]
    lower_bound = 0.0

    def __post_init__(self) -> None:
        check_number("power", self.power, 1, 2, "[]")

    def check_responses(self, y: Array) -> None:
        if (is_wrong := y <= 0 if self.power == 2 else y < 0).any():
            rule = "be positive" if self.power == 2 else "not be negative"
            advice = " Tweedie(1.5) takes zeros." * bool(self.power == 2 and y.min() == 0)
            raise ValueError(
                f"For {self} y must {rule}, but it has {y[is_wrong][0]:g} in row "
                f"{is_wrong.argmax()}.{advice}"
            )

    def value(self, y: Array, score: Array) -> Array:
        # In t = score - log y, so that it keeps its digits near its minimum. A zero counts as 1.
        up, down, base = 2 - self.power, 1 - self.power, np.where(y > 0, y, 1)
        t = score - np.log(base)
        if_zero = np.exp(up * t) / (up or 1)
        return 2 * base**up * np.where(y > 0, t * (exprel(up * t) - exprel(down * t)), if_zero)

    def derivative(self, y: Array, score: Array) -> Array:
        return 2 * (np.exp((2 - self.power) * score) - y * np.exp((1 - self.power) * score))

    def second_derivative(self, y: Array, score: Array) -> Array:
        up, down = 2 - self.power, 1 - self.power
        return 2 * (up * np.exp(up * score) - down * y * np.exp(down * score))

    def to_cvxpy(self, y: Array, score: Any) -> Any:
        import cvxpy as cp

        up, down = 2 - self.power, 1 - self.power
        base = np.where(y > 0, y, y.mean() or 1)
        t, size = score - np.log(base), 2 * base**up
        rising = (cp.exp(up * t) - (y > 0)) / up if up else t
        falling = (cp.exp(down * t) - 1) / -down if down else -t
        return cp.multiply(size, rising) + cp.multiply(size * (y > 0), falling)

    def kernel(self) -> Any:
        return core.tweedie_loss(self.power)

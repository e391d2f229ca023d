"""Losses of the residual r = y - f(x)."""

from dataclasses import dataclass

from wdro_fw.contracts.part import Builtin
from wdro_fw.data.checks import check_number
from wdro_fw.losses.piecewise import Pieces, PiecewiseLoss


@dataclass
class Absolute(Builtin, PiecewiseLoss):
    """The loss `abs(r)` of the residual r = y - f(x), which fits the median."""

    power = 1

    def pieces(self) -> Pieces:
        return [0], [(0, -1, 0), (0, 1, 0)]


@dataclass
class Squared(Builtin, PiecewiseLoss):
    """The loss `r^2` of the residual r = y - f(x), which fits the mean."""

    power = 2
    degree = 2

    def pieces(self) -> Pieces:
        return [], [(1, 0, 0)]


@dataclass
class Pinball(Builtin, PiecewiseLoss):
    """The loss `max(quantile * r, (quantile - 1) * r)` of the residual r = y - f(x).

    Parameters
    ----------
    quantile : float, default=0.5
        The quantile that it fits, between 0 and 1.
    """

    quantile: float = 0.5

    def __post_init__(self) -> None:
        check_number("quantile", self.quantile, 0, 1, "()")

    def pieces(self) -> Pieces:
        return [0], [(0, self.quantile - 1, 0), (0, self.quantile, 0)]


@dataclass
class Huber(Builtin, PiecewiseLoss):
    """A loss of the residual r = y - f(x) that is quadratic near zero and linear beyond.

    It is `r^2 / 2` up to `abs(r) = delta`, and then `delta * (abs(r) - delta / 2)`.

    Parameters
    ----------
    delta : float, default=1.0
        Where it turns linear. With `standardize=True`, it is in robust standard deviations of y.
    """

    delta: float = 1.0
    degree = 2

    def __post_init__(self) -> None:
        check_number("delta", self.delta, closed="()")

    def pieces(self) -> Pieces:
        d = self.delta
        return [-d, d], [(0, -d, -d * d / 2), (0.5, 0, 0), (0, d, -d * d / 2)]


@dataclass
class EpsilonInsensitive(Builtin, PiecewiseLoss):
    """The loss `max(abs(r) - epsilon, 0)` of the residual r = y - f(x).

    Parameters
    ----------
    epsilon : float, default=0.1
        The largest residual that costs nothing. With `standardize=True`, it is in robust standard
        deviations of y.
    """

    epsilon: float = 0.1

    def __post_init__(self) -> None:
        check_number("epsilon", self.epsilon)

    def pieces(self) -> Pieces:
        e = self.epsilon
        return [-e, e], [(0, -1, -e), (0, 0, 0), (0, 1, -e)]

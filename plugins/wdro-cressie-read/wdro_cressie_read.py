"""The Cressie-Read divergences, which run from Kullback-Leibler's to chi-square and beyond."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import wdro_fw as wdro


@dataclass
class CressieRead(wdro.Divergence):
    """phi(s) = (s^k - k s + k - 1) / (k (k - 1)), for k > 1."""

    k: float = 1.5

    def __post_init__(self) -> None:
        if not self.k > 1:
            raise ValueError(f"k must be above 1; got {self.k!r}.")

    def phi(self, s: np.ndarray) -> np.ndarray:
        return (s**self.k - self.k * s + self.k - 1) / (self.k * (self.k - 1))

    def conjugate(self, t: np.ndarray) -> np.ndarray:
        return (np.maximum(1 + (self.k - 1) * t, 0) ** (self.k / (self.k - 1)) - 1) / self.k

    def worst_mean_to_cvxpy(self, losses: Any, weight: np.ndarray, radius: float) -> Any:
        """Only decisions and several classes need this. It is Duchi and Namkoong's dual."""
        import cvxpy as cp

        k, level = self.k, cp.Variable()
        excess = cp.multiply(weight ** (1 - 1 / k), cp.pos(losses - level))
        return level + (1 + k * (k - 1) * radius) ** (1 / k) * cp.pnorm(excess, k / (k - 1))


@wdro.hookimpl
def wdro_ambiguity_sets() -> dict[str, type[wdro.AmbiguitySet]]:
    return {"cressie_read": CressieRead}

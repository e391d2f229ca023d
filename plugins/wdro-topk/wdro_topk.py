"""The top-k norm, which lies between linf (k = 1) and l1 (k = all)."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from scipy.optimize import brentq

import wdro_fw as wdro


@dataclass
class TopK(wdro.Norm):
    """The sum of the k largest magnitudes. The penalty is max(linf, l1 / k)."""

    k: int = 2

    def __post_init__(self) -> None:
        if not isinstance(self.k, Integral) or self.k < 1:
            raise ValueError(f"k must be a whole number of at least 1; got {self.k!r}.")

    def value(self, x: np.ndarray) -> float:
        return float(np.sort(abs(x))[-self.k :].sum())

    def dual(self, x: np.ndarray) -> float:
        return float(max(abs(x).max(), abs(x).sum() / self.k))

    def project(self, x: np.ndarray) -> np.ndarray:
        """Magnitudes are capped at a level, and the largest keep what they have above a cut."""
        if self.value(x) <= 1:
            return x
        size, k = abs(x), self.k
        cuts = np.append(np.sort(size)[::-1], 0)
        kept_above = np.cumsum(cuts) - cuts * np.arange(1, cuts.size + 1)

        def cut(level: float) -> float:  # makes the norm 1
            return max(float(np.interp(1 - k * level, kept_above, cuts)), level)

        def gain(level: float) -> float:  # minus the derivative of the squared distance, halved
            top = cut(level)
            return float((size.clip(level, top) - level).sum() - k * (top - level))

        level = (
            0 if gain(0) <= 0 else 1 / k if gain(1 / k) >= 0 else brentq(gain, 0, 1 / k, xtol=1e-17)
        )
        return np.sign(x) * (np.minimum(size, level) + np.maximum(size - cut(level), 0))

    def dual_to_cvxpy(self, x: Any) -> Any:
        import cvxpy as cp

        return cp.maximum(cp.norm_inf(x), cp.norm1(x) / self.k)


@wdro.hookimpl
def wdro_norms() -> dict[str, type[wdro.Norm]]:
    return {"topk": TopK}

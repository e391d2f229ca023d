"""The lp norms."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from wdro_fw._native import core
from wdro_fw.contracts.norm import Norm
from wdro_fw.contracts.part import Builtin
from wdro_fw.data.arrays import Array
from wdro_fw.data.checks import check_number


def _lp(x: Array, p: float) -> Array:
    # Dividing by the largest entry keeps high powers from overflowing.
    peak = np.abs(x).max(axis=-1, initial=1e-300, keepdims=True)
    return np.asarray(peak[..., 0] * np.linalg.norm(x / peak, p, axis=-1))


@dataclass
class Lp(Builtin, Norm):
    """The norm `(sum abs(x_j)^p)^(1/p)`. The penalty is the lq norm with 1/p + 1/q = 1.

    Parameters
    ----------
    p : float, default=2.0
        The exponent, from 1 to inf. The names "l1", "l2" and "linf" stand for 1, 2 and inf.
    """

    p: float = 2.0

    def __post_init__(self) -> None:
        check_number("p", self.p, 1, math.inf, "[]")

    @property
    def selects_features(self) -> bool:  # type: ignore[override]
        """Whether the penalty sets coefficients to zero, as it does for p = inf."""
        return self.p == math.inf

    @property
    def _dual_exponent(self) -> float:
        return math.inf if self.p == 1 else 1 / (1 - 1 / self.p)

    def value(self, x: Array) -> float:
        return float(_lp(x, self.p))

    def row_values(self, rows: Array) -> Array:
        return _lp(rows, self.p)

    def unit_costs(self, size: int) -> Array:
        return np.ones(size)

    def dual(self, x: Array) -> float:
        return float(_lp(x, self._dual_exponent))

    def project(self, x: Array) -> Array:
        return np.asarray(self.kernel().project(x))

    def dual_to_cvxpy(self, x: Any) -> Any:
        import cvxpy as cp

        return cp.pnorm(x, self._dual_exponent, approx=False)

    def provides(self, method: str) -> bool:
        # cvxpy takes only these three along an axis.
        return (
            self.p in (1, 2, math.inf)
            if method == "row_duals_to_cvxpy"
            else super().provides(method)
        )

    def row_duals_to_cvxpy(self, x: Any) -> Any:
        import cvxpy as cp

        return cp.norm(x, self._dual_exponent, axis=1)

    def kernel(self) -> Any:
        return core.lp_norm(self.p)

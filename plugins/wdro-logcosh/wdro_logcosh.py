"""The log-cosh loss: quadratic near zero, linear far from it, and smooth throughout."""

from typing import Any

import numpy as np

import wdro_fw as wdro


class LogCosh(wdro.Loss):
    """log(cosh(r))"""

    lipschitz = 1.0
    lower_bound = 0.0

    def value(self, x: np.ndarray) -> np.ndarray:
        return np.logaddexp(x, -x) - np.log(2)

    def derivative(self, x: np.ndarray) -> np.ndarray:
        return np.tanh(x)

    def to_cvxpy(self, x: Any) -> Any:
        import cvxpy as cp

        return cp.logistic(2 * x) - x - np.log(2)


@wdro.hookimpl
def wdro_losses() -> dict[str, type[wdro.Loss]]:
    return {"logcosh": LogCosh}

"""Weber's problem: the place with the least mean distance to uncertain customers."""

from typing import Any

import numpy as np

import wdro_fw as wdro


class Weber(wdro.SampleLoss):
    """The Euclidean distance from the cvxpy variable `place` to a sample."""

    def __init__(self, dimensions: int = 2) -> None:
        import cvxpy as cp

        self.dimensions = dimensions
        self.place = cp.Variable(dimensions, name="place")

    def to_cvxpy(self, samples: np.ndarray) -> Any:
        import cvxpy as cp

        if samples.shape[1] != self.dimensions:
            raise ValueError(f"The samples must have {self.dimensions} columns.")
        return cp.norm(samples - self.place[None], 2, axis=1)

    def steepest_slope(self, norm: wdro.Norm, size: int) -> float:
        """The longest move of cost 1: along an axis, or for p above 2 along a diagonal."""
        if not isinstance(norm, wdro.Lp):
            raise ValueError("Weber takes an lp norm for the transport.")
        return float(size ** max(0.5 - 1 / norm.p, 0))


@wdro.hookimpl
def wdro_decision_losses() -> dict[str, type[wdro.SampleLoss]]:
    return {"weber": Weber}

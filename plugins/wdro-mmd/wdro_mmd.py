"""Reweightings of the rows within a maximum mean discrepancy, for a Gaussian kernel.

Rows that lie close together can trade weight cheaply. With the kernel matrix K = L L', the ball is
||L'(q - w)|| <= radius, and by duality the worst mean of the losses l is
    min over a of  max(l - L a) + w'L a + radius ||a||.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist, squareform

import wdro_fw as wdro

MOST_ROWS = 2000


@dataclass
class MMD(wdro.AmbiguitySet):
    """`width` is the kernel's, in standard deviations of the features and the target."""

    width: float = 1.0

    def _worst_mean(self, points: np.ndarray, weight: np.ndarray, radius: float) -> Any:
        import cvxpy as cp

        if (rows := np.flatnonzero(weight)).size > MOST_ROWS:
            raise ValueError(f"MMD takes at most {MOST_ROWS:,} rows; got {rows.size:,}.")
        points, weight = points[rows], weight[rows]
        spread = np.sqrt(weight @ (points - weight @ points) ** 2)
        squares = squareform(pdist(points / np.where(spread > 0, spread, 1), "sqeuclidean"))
        values, vectors = np.linalg.eigh(np.exp(-squares / (2 * self.width**2)))
        root = vectors * np.sqrt(values.clip(0))

        def of(losses: Any) -> Any:
            a = cp.Variable(rows.size)
            return cp.max(losses[rows] - root @ a) + weight @ root @ a + radius * cp.norm(a)

        return of

    def form(self, task: wdro.Task, radius: float) -> wdro.Form:
        data = task.data
        X = data.X if isinstance(data.X, np.ndarray) else data.X.toarray()
        worst_mean = self._worst_mean(np.column_stack([X, data.y]), data.weight, radius)
        return wdro.ConicProgram(task, lambda model: worst_mean(model.losses()))

    def auto_radius(self, task: wdro.Task) -> float:
        """The root mean square discrepancy of a sample from its population is at most this."""
        return float(task.data.effective_rows**-0.5)


@wdro.hookimpl
def wdro_ambiguity_sets() -> dict[str, type[wdro.AmbiguitySet]]:
    return {"mmd": MMD}

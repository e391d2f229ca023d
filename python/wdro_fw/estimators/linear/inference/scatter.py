"""The scatter J of the rows' gradients s_i ⊗ z_i, for the slopes s_i of each score."""

import numpy as np

from wdro_fw.data.arrays import Array
from wdro_fw.estimators.linear.inference.design import Design


def gradient_scatter(design: Design, slopes: Array) -> Array:
    if design.clusters is None:
        return row_scatter(design, slopes, design.task.data.weight * design.unit_weight)
    return _cluster_scatter(design, slopes)


def row_scatter(design: Design, slopes: Array, factors: Array) -> Array:
    """sum_i factors_i (s_i s_i') ⊗ (z_i z_i')"""

    def block(k: int, other: int) -> Array:
        product = factors * slopes[:, k] * slopes[:, other]
        positive = design.scatter(product.clip(0))
        return positive if k == other else positive - design.scatter((-product).clip(0))

    scores = range(slopes.shape[1])
    blocks = {(k, other): block(k, other) for k in scores for other in scores[: k + 1]}
    return np.block([[blocks[max(k, other), min(k, other)] for other in scores] for k in scores])


def _cluster_scatter(design: Design, slopes: Array) -> Array:
    """The same after the weighted s_i ⊗ z_i are summed within each cluster."""
    weighted = slopes * design.task.data.weight[:, None]
    scatter = np.zeros((slopes.shape[1] * design.size,) * 2)
    for rows, starts in design.blocks():
        assert starts is not None
        z = design.z(rows)
        sums = np.hstack([np.add.reduceat(z * own[:, None], starts) for own in weighted[rows].T])
        scatter += sums.T @ sums
    return scatter

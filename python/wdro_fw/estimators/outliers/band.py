"""The responses that are usual for a row: a centre, with a width on each side."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.estimators.linear.regression import DRORegressor
from wdro_fw.estimators.outliers.transformation import Transformation

# How far the expected response may go beyond the range that the fit met, as a share of that range.
MARGIN = 0.25


@dataclass(frozen=True)
class Spread:
    """A factor on the widths: exp(strength * (prediction - middle)), kept within [least, most].

    The regressor reads `columns` of the features, and then the centre.
    """

    regressor: DRORegressor
    columns: IndexArray
    middle: float
    strength: float
    least: float
    most: float

    def __call__(self, X: Any, center: Array) -> Array:
        predicted = self.regressor.predict(with_center(X, self.columns, center))
        bounds = np.log([self.least, self.most])
        return np.asarray(np.exp((self.strength * (predicted - self.middle)).clip(*bounds)))


def with_center(X: Any, columns: IndexArray, center: Array) -> Any:
    if sparse.issparse(X):
        return sparse.hstack([X[:, columns], sparse.csr_array(center[:, None])], "csr")
    return np.column_stack([X if columns.size == X.shape[1] else X[:, columns], center])


class RowBands(NamedTuple):
    """For each row, in transformed units."""

    center: Array
    below: Array
    above: Array

    def scores(self, z: Array) -> Array:
        return np.asarray((z - self.center) / np.where(z > self.center, self.above, self.below))


@dataclass(frozen=True)
class Band:
    """How a regressor's prediction of the transformed response becomes a band.

    The centre is kept within [lowest, highest]. The widths `below` and `above` are multiplied by
    `spread`, and are at least half of `step`, which alone is in the units of y. With `passes_zero`,
    a response of exactly zero is usual for any row.
    """

    below: float
    above: float
    lowest: float = -np.inf
    highest: float = np.inf
    transformation: Transformation = field(default_factory=Transformation)
    spread: Spread | None = None
    step: float = 0.0
    passes_zero: bool = False

    def scores(self, bands: RowBands, y: Array) -> Array:
        return np.where(self.passes_zero & (y == 0), 0.0, bands.scores(self.transformation(y)))

    def center(self, predicted: Array) -> Array:
        return predicted.clip(self.lowest, self.highest)

    def around(self, predicted: Array, X: Any) -> RowBands:
        center = self.center(predicted)
        return self.widened(center, self.spread(X, center) if self.spread else np.ones(center.size))

    def widened(self, center: Array, factor: Array) -> RowBands:
        below, above = self.below * factor, self.above * factor
        if self.step:
            halfway = np.abs(self.transformation.invert(center)) + self.step / 2
            least = self.step / 2 * np.exp(self.transformation.log_slope(halfway))
            below, above = np.maximum(below, least), np.maximum(above, least)
        return RowBands(center, below, above)


def center_limits(
    transformation: Transformation, y: Array, predicted: Array, is_normal: Mask
) -> tuple[float, float]:
    """A little beyond what the normal rows both had and were expected to have."""
    y, predicted = (y[is_normal], predicted[is_normal]) if is_normal.any() else (y, predicted)
    z = transformation(y)
    reached = np.array([np.maximum(z, predicted).min(), np.minimum(z, predicted).max()])
    ends = np.sort([*reached, *np.quantile(predicted, [0.1, 0.9])])[[0, -1]]
    ends = transformation.invert(ends.clip(z.min(), z.max()))
    low, high = ends + MARGIN * np.ptp(ends) * np.array([-1, 1])
    # A response that keeps one sign is never expected to change it.
    if y.min() >= 0:
        low = max(low, y.min() / 2)
    if y.max() <= 0:
        high = min(high, y.max() / 2)
    lowest, highest = np.sort(transformation(np.array([low, high]))).tolist()
    return lowest, highest

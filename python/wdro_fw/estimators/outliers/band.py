"""The responses that are usual for a row: a centre, with a width on each side."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.estimators.linear.regression import DRORegressor
from wdro_fw.estimators.outliers.ranges import MARGIN, Ranges
from wdro_fw.estimators.outliers.transformation import Transformation

# What a response below the floor adds to the size of its score, and the most that a range narrows.
IMPOSSIBLE = 100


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
    both = np.empty((center.size, columns.size + 1), order="F" if np.isfortran(X) else "C")
    both[:, :-1], both[:, -1] = X if columns.size == X.shape[1] else X[:, columns], center
    return both


class RowBands(NamedTuple):
    """For each row, in transformed units."""

    center: Array
    below: Array
    above: Array


@dataclass(frozen=True)
class Band:
    """How a regressor's prediction of the transformed response becomes a band.

    The centre is kept within [lowest, highest]. The widths `below` and `above` are multiplied by
    `spread`, and are at least half of `step`. Below the centre, distances are taken on the
    `lower_scale` if there is one. No response under `floor` is usual, and with `passes_zero` a zero
    always is. `step` and `floor` are in the units of y. Cells outside `ranges` widen nothing.
    """

    below: float
    above: float
    lowest: float = -np.inf
    highest: float = np.inf
    transformation: Transformation = field(default_factory=Transformation)
    spread: Spread | None = None
    step: float = 0.0
    passes_zero: bool = False
    lower_scale: Transformation | None = None
    floor: float = -np.inf
    ranges: Ranges | None = None

    def center(self, predicted: Array) -> Array:
        return predicted.clip(self.lowest, self.highest)

    def around(self, regressor: DRORegressor, X: Any) -> RowBands:
        predicted = regressor.predict(X)
        center = self.center(predicted)
        factor = self.spread(X, center) if self.spread else np.ones(center.size)
        if self.ranges and (odd := np.flatnonzero(self.ranges.odd_rows(X))).size:
            if self.spread:
                rows = self.ranges.repaired(X[odd])
                ordinary = self.spread(rows, self.center(regressor.predict(rows)))
                factor[odd] = np.minimum(factor[odd], ordinary)
            # The further such a cell drives the prediction past the limits, the less can pass.
            span = factor[odd] * (self.below + self.above)
            factor[odd] /= (1 + np.abs(predicted - center)[odd] / span).clip(max=IMPOSSIBLE)
        below, above = self.below * factor, self.above * factor
        if self.step:
            halfway = np.abs(self.transformation.invert(center)) + self.step / 2
            least = self.step / 2 * np.exp(self.transformation.log_slope(halfway))
            below, above = np.maximum(below, least), np.maximum(above, least)
        return RowBands(center, below, above)

    def scores(self, bands: RowBands, y: Array) -> Array:
        deviations = self.deviations(bands.center, y)
        scores = deviations / np.where(deviations > 0, bands.above, bands.below)
        return np.where(self.passes_zero & (y == 0), 0.0, scores - IMPOSSIBLE * (y < self.floor))

    def deviations(self, center: Array, y: Array) -> Array:
        deviations = self.transformation(y) - center
        if self.lower_scale is not None:
            low = np.flatnonzero(deviations < 0)
            start, stretch = self._on_scale(center[low], self.lower_scale)
            deviations[low] = (self.lower_scale(y[low]) - start) * stretch
        return np.asarray(deviations)

    def responses(self, center: Array, deviations: Array) -> Array:
        """The inverse of `deviations`, down to the floor."""
        y = self.transformation.invert(center + deviations)
        if self.lower_scale is not None:
            start, stretch = self._on_scale(center, self.lower_scale)
            y = np.where(deviations < 0, self.lower_scale.invert(start + deviations / stretch), y)
        return np.maximum(y, self.floor)

    def _on_scale(self, center: Array, scale: Transformation) -> tuple[Array, Array]:
        """The centre on another scale, and how many transformed units one of its own is there."""
        y = self.transformation.invert(center)
        return scale(y), np.exp(self.transformation.log_slope(y) - scale.log_slope(y))


def center_limits(transformation: Transformation, y: Array) -> tuple[float, float]:
    """A little beyond the range of the sound responses `y`."""
    low, high = np.array([y.min(), y.max()]) + MARGIN * np.ptp(y) * np.array([-1, 1])
    # A response that keeps one sign is never expected to change it.
    if y.min() >= 0:
        low = max(low, y.min() / 2)
    if y.max() <= 0:
        high = min(high, y.max() / 2)
    lowest, highest = np.sort(transformation(np.array([low, high]))).tolist()
    return lowest, highest

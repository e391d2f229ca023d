"""The standard units and the order in which the learners read the rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from wdro_fw.data.arrays import Array, IndexArray, Mask


def is_indicator(X: Array) -> Mask:
    return np.asarray(((X == X.min(axis=0)) | (X == X.max(axis=0))).all(axis=0))


def is_binary(y: Array) -> bool:
    return bool(np.ptp(y) > 0 and is_indicator(y))


def column_units(X: Array) -> Array:
    """Each column's deviation. An indicator gets that of an even split, however rare it is."""
    return np.where(is_indicator(X), np.ptp(X, axis=0) / 2, X.std(axis=0))


@dataclass(frozen=True)
class Scaling:
    """Values beyond the range of the fit count as its ends, so no product runs away."""

    low: Array
    high: Array
    center: Array
    units: Array

    @classmethod
    def of(cls, X: Array) -> "Scaling":
        X = X.astype(np.float64, copy=False)
        center = np.where(is_indicator(X), X.mean(axis=0), np.median(X, axis=0))
        units = column_units(X)
        return cls(X.min(axis=0), X.max(axis=0), center, np.where(units > 0, units, 1.0))

    def __call__(self, X: Array) -> Array:
        return self.unclipped(X.clip(self.low, self.high))

    def unclipped(self, X: Array) -> Array:
        Z = X - self.center
        Z /= self.units
        return Z


def shuffled_rows(X: Array, *others: Any) -> IndexArray:
    """A random order that depends on what the rows hold, and not on the order they came in."""
    rng = np.random.default_rng(0)
    Z = Scaling.of(X)(X)[:, np.ptp(X, axis=0) > 0]
    mixed = (Z * rng.standard_normal(Z.shape[1])).sum(axis=1)
    return rng.permutation(np.lexsort([*others, mixed]))

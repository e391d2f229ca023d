"""The weights of rows."""

from typing import Any, NamedTuple

import numpy as np

from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.checks import check_floats


def check_sample_weight(sample_weight: Any, n_rows: int) -> Array:
    if sample_weight is None:
        return np.ones(n_rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weight = check_floats("sample_weight", sample_weight)
    if weight.size != n_rows:
        raise ValueError(f"sample_weight has {weight.size} entries, but X has {n_rows} rows.")
    if weight.min() < 0:
        raise ValueError(f"sample_weight must not be negative; row {weight.argmin()} is.")
    if weight.max() == 0:
        raise ValueError("sample_weight is zero for every row; at least one must be positive.")
    return weight


def are_counts(weight: Array) -> bool:
    return bool(weight.max() < 2**53 and np.array_equal(weight, np.rint(weight)))


def class_sums(codes: IndexArray, weight: Array, n_classes: int) -> Array:
    """A row per class: its weight, its squared weights, and nonzero unless all are counts."""
    parts = weight, weight**2, np.full(weight.size, not are_counts(weight))
    return np.column_stack([np.bincount(codes, part, n_classes) for part in parts])


class ClassSizes(NamedTuple):
    """The weight of each class, and the variance of that weight from one sample to the next."""

    total: Array
    variance: Array

    @classmethod
    def of(cls, sums: Array) -> "ClassSizes":
        """From `class_sums`. Whole-number weights stand for repeated rows."""
        total, squared, fractions = sums.T
        return cls(total, squared if fractions.any() else total)

    def times(self, class_weight: Array) -> "ClassSizes":
        """A class weight makes rows heavier, and never adds any."""
        relative = class_weight / (class_weight @ self.total)
        return ClassSizes(self.total * relative, self.variance * relative**2)

    @property
    def effective_rows(self) -> float:
        return float(self.total.sum() ** 2 / self.variance.sum())


def check_shares(sample_weight: Any, n_rows: int) -> Array:
    weight = check_sample_weight(sample_weight, n_rows)
    return weight / weight.max() / np.sum(weight / weight.max())

"""The median of a column whose rows have weights."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wdro_fw.data.arrays import Array, IndexArray, Mask

MEDIAN_ROWS = 40_000


def _middle(values: Array) -> float:
    """np.median, which partitions at several places and takes several times as long."""
    half = values.size // 2
    parted = np.partition(values, half)
    return float(parted[half] if values.size % 2 else (parted[:half].max() + parted[half]) / 2)


@dataclass(frozen=True)
class RowWeights:
    """A row counts as if it were repeated `weight` times. None counts each once."""

    n_rows: int
    weight: Array | None

    @cached_property
    def counted(self) -> Mask | slice:
        """The rows that have any weight."""
        return slice(None) if self.weight is None or self.weight.all() else self.weight > 0

    def median(self, values: Array) -> float:
        """Of the filled cells, or 0 if there is none."""
        is_used = ~np.isnan(values)
        if self.weight is None:
            return _middle(values[is_used]) if is_used.any() else 0.0
        is_used &= self.weight > 0
        if not is_used.any():
            return 0.0
        values, weight = values[is_used], self.weight[is_used]
        order = np.argsort(values)
        reached = np.cumsum(weight[order] / weight.max())
        # Where the weight splits evenly, up to rounding, these are two neighbours.
        middle = np.searchsorted(reached, reached[-1] / 2 * np.array([1 - 1e-11, 1 + 1e-11]))
        return float(values[order[middle]].mean())

    def medians(self, columns: Array) -> Array:
        """Of each column of a matrix that has no empty cell."""
        if self.weight is None and columns.size:
            ordered = np.sort(columns.T, axis=1)
            return np.asarray(
                (ordered[:, (self.n_rows - 1) // 2] + ordered[:, self.n_rows // 2]) / 2
            )
        return np.array([self.median(values) for values in columns.T])

    def quick_median(self, values: Array) -> float:
        """The same for a column with no empty cell, from evenly spread rows if there are many."""
        if self._spread_rows is None:
            return self.median(values)
        return _middle(values[self._spread_rows])

    @cached_property
    def _spread_rows(self) -> IndexArray | slice | None:
        if self.weight is None:
            return slice(None, None, self.n_rows // MEDIAN_ROWS + 1)
        if (count := np.count_nonzero(self.weight)) < MEDIAN_ROWS:
            return None
        # Whole weights pick the very rows that the line above picks from the repeated table.
        is_whole = self.weight.max() < 2**31 and (self.weight % 1 == 0).all()
        shares = self.weight / self.weight.max()
        reached = np.cumsum(self.weight if is_whole else shares * (count / shares.sum()))
        marks = np.arange(0, reached[-1] - 0.5, reached[-1] // MEDIAN_ROWS + 1)
        return np.searchsorted(reached, marks, "right")

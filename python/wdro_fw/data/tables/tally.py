"""What a part of a column holds, in a form that adds up over the parts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wdro_fw.data.arrays import Array
from wdro_fw.data.column_errors import ColumnError
from wdro_fw.data.dates import Unit
from wdro_fw.data.tables.cells import Cells
from wdro_fw.data.tables.columns import Numbers
from wdro_fw.data.tables.median import RowWeights
from wdro_fw.data.tables.order import Order, common_order

# A tally of more distinct numbers than this is thinned.
MOST_VALUES = 4096


@dataclass(frozen=True)
class Tally:
    """Of one column's cells that have any weight.

    `values` are distinct numbers with their `weights`. Thinning has moved at most `error` of the
    weight across any point. `totals` and `counts` are those of a category's cells, and of None.
    `refusal` is why a part of the column could not be read.
    """

    values: Array
    weights: Array
    error: float
    units: frozenset[Unit]
    totals: Counter[Any]
    counts: Counter[Any]
    order: Order = None
    refusal: ColumnError | None = None

    @classmethod
    def refused(cls, error: ColumnError) -> "Tally":
        return cls(np.zeros(0), np.zeros(0), 0, frozenset(), Counter(), Counter(), None, error)

    @classmethod
    def of(cls, found: Numbers | Cells, weight: Array, thin: bool = True) -> "Tally":
        if isinstance(found, Numbers):
            is_known = ~np.isnan(found.values) & (weight > 0)
            units = frozenset([found.unit] if is_known.any() else [])
            empty = +Counter({None: int(np.count_nonzero(weight[~is_known]))})
            total = +Counter({None: weight[~is_known].sum()})
            return cls(found.values[is_known], weight[is_known], 0, units, total, empty).pooled(
                thin
            )
        totals, counts = Counter[Any](), Counter[Any]()
        sums = (np.bincount(found.codes, w, len(found.distinct)) for w in (weight, weight > 0))
        for value, own_total, count in zip(found.distinct, *sums, strict=True):
            totals[value] += own_total
            counts[value] += int(count)
        return cls(np.zeros(0), np.zeros(0), 0, frozenset(), +totals, +counts)

    @classmethod
    def merged(cls, parts: Sequence["Tally"], thin: bool = True) -> "Tally":
        whole = cls(
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.weights for part in parts]),
            sum(part.error for part in parts),
            frozenset[Unit]().union(*(part.units for part in parts)),
            sum((part.totals for part in parts), Counter()),
            sum((part.counts for part in parts), Counter()),
            common_order(part.order for part in parts),
            next((part.refusal for part in parts if part.refusal), None),
        )
        return whole.pooled(thin)

    def pooled(self, thin: bool) -> "Tally":
        """With each number once."""
        if self.weights.size and np.ptp(self.weights) == 0:  # a plain sort is much faster
            values, counts = np.unique(self.values, return_counts=True)
            weights = counts * self.weights[0]
        else:
            values, codes = np.unique(self.values, return_inverse=True)
            weights = np.bincount(codes, self.weights, values.size)
        if not thin or values.size <= MOST_VALUES:
            return replace(self, values=values, weights=weights)
        # Each stretch of equal weight goes to its last value.
        reached = np.cumsum(weights)
        marks = np.linspace(0, reached[-1], MOST_VALUES // 2 + 1)[1:]
        ends = np.union1d(np.searchsorted(reached, marks[:-1]), [values.size - 1])
        weights = np.diff(reached[ends], prepend=0)
        return replace(self, values=values[ends], weights=weights, error=self.error + marks[0])

    @property
    def median(self) -> float:
        return RowWeights(self.values.size, self.weights).median(self.values)

    @property
    def median_range(self) -> tuple[float, float]:
        """The true median lies strictly above the first and at most at the second."""
        reached = np.cumsum(self.weights)
        margin = self.error + 1e-9 * reached[-1]
        low, high = np.searchsorted(reached, reached[-1] / 2 + np.array([-margin, margin]))
        padded = np.concatenate([[-np.inf], self.values, [np.inf]])
        return float(padded[low]), float(padded[high + 1])

"""A design whose rows lie in a Dask collection. Each sum over them is one pass."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from wdro_fw.contracts.loss import Loss
from wdro_fw.contracts.task import Task
from wdro_fw.data.arrays import Array
from wdro_fw.data.dataset import Dataset, Sums
from wdro_fw.data.partitioned.dataset import PartitionedDataset
from wdro_fw.estimators.linear.inference.design import ByRow, Design, design_of
from wdro_fw.exceptions import NotInMemory

# In units of the mean size. Neighbouring edges differ by 0.5%.
EDGES = np.geomspace(1e-12, 1e4, 7400)


@dataclass(frozen=True)
class PartitionedDesign(Design):
    """`total` is the sum of the weights if they count rows, and otherwise None."""

    total: float | None = None
    factors: ByRow | None = None

    @property
    def n_counted(self) -> float:
        return self.total or self.task.data.rows_used

    def summed(self, function: Callable[[Design], Sums]) -> Sums:
        task = self.task
        context = task.loss, task.fit_intercept, self.total, self.factors
        return task.data.summed(partial(_of_partition, function, *context))

    @cached_property
    def _scatters(self) -> Sums:
        return self.summed(lambda part: (part.gram, part.noise_gram))

    @cached_property
    def gram(self) -> Array:
        return np.asarray(self._scatters[0])

    @cached_property
    def noise_gram(self) -> Array:
        return np.asarray(self._scatters[1])

    def weighted(self, factors: ByRow) -> Self:
        return replace(self, factors=factors)

    def kth_smallest(self, sizes: ByRow, k: int, mean: float) -> float:
        """From a histogram, so to within 0.5%."""
        edges = mean * EDGES
        (counts,) = self.summed(
            lambda part: (np.bincount(edges.searchsorted(sizes(part)), minlength=edges.size + 1),)
        )
        return float(edges[np.cumsum(counts[:-2]).searchsorted(k + 1)])

    def check_refits(self, reason: str) -> None:
        raise NotInMemory(
            f"{reason} The sandwich does not hold then, and the refits that replace it need"
        )


def design_on(task: Task, counted: Dataset | None, groups: Any) -> Design:
    """The design that suits these rows. Whole-number weights of `counted` say how each repeats."""
    total = counted.effective_rows if counted and counted.has_counts else None
    if isinstance(task.data, PartitionedDataset):
        return PartitionedDesign(task, np.empty(0), None, total)
    return design_of(task, _counts(counted or task.data, total), groups)


def _counts(rows: Dataset, total: float | None) -> Array:
    return (rows.weight * total).round() if total else np.ones(rows.n_rows)


def _of_partition(
    function: Callable[[Design], Sums],
    loss: Loss,
    fit_intercept: bool,
    total: float | None,
    factors: ByRow | None,
    rows: Dataset,
) -> Sums:
    part = Design(Task(loss, rows, fit_intercept), _counts(rows, total), None)
    part = part.weighted(factors) if factors else part
    return function(part) if part.counts.size else ()

"""The rows and the columns that inference rests on.

Below, z is a row of centred columns followed by a 1 for the intercept, and G = sum_i w_i z_i z_i'.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from wdro_fw.contracts.task import Task
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.dataset import Dataset, Sums
from wdro_fw.data.labels import sorted_labels
from wdro_fw.data.matrix import as_dense, linear_scores

# A column is collinear if the earlier ones leave less than this share of its variance.
COLLINEAR = 1e-11
# In a sum of columns, a term of this relative size is rounding.
NEGLIGIBLE = 1e-5
BLOCK_ENTRIES = 120_000

Rows = slice | IndexArray
Block = tuple[Rows, IndexArray | None]
#: Gives a number for each row of a design in memory. It holds no rows, as it may go to a worker.
ByRow = Callable[["Design"], Array]


@dataclass(frozen=True)
class Design:
    """Row i stands for `counts[i]` independent rows. `clusters` are numbered from 0.

    What must also work on Dask reaches the rows only through `summed`.
    """

    task: Task
    counts: Array
    clusters: IndexArray | None

    @property
    def size(self) -> int:
        return self.task.data.n_features + self.task.fit_intercept

    @property
    def n_clusters(self) -> int:
        return 0 if self.clusters is None else int(self.clusters.max()) + 1

    @property
    def n_counted(self) -> float:
        return float(self.counts.sum())

    def summed(self, function: Callable[["Design"], Sums]) -> Sums:
        """The sums of `function` over the parts in which the rows lie."""
        return function(self)

    def weighted(self, factors: ByRow) -> "Design":
        """Each row's weight times its factor, without the clusters."""
        weight = self.task.data.weight * factors(self)
        task = replace(self.task, data=self.task.data.part(weight))
        return Design(task, self.counts[weight > 0], None)

    def kth_smallest(self, sizes: ByRow, k: int, mean: float) -> float:
        return float(np.partition(sizes(self), k)[k])

    def check_refits(self, reason: str) -> None:
        """Raises if the many fits that stand in for the sandwich cannot be had."""

    def arguments(self, theta: Array) -> Array:
        """What the loss takes at these coefficients of z, for a model with one score."""
        task, memory = self.task, self.task.data.memory
        if (key := theta.tobytes()) not in memory:
            scores = self.scores(theta)[:, 0]
            memory[key] = task.target.arguments(task.data.y, scores, task.data.target_scale)
        return memory[key]

    def scores(self, theta: Array) -> Array:
        data, given = self.task.data, theta @ self.uncentering.T
        intercept = given[:, -1] if self.task.fit_intercept else 0.0
        return linear_scores(
            data.rows, given[:, : data.n_features].copy(), intercept, data.n_threads
        )

    @cached_property
    def center(self) -> Array:
        return self.task.data.mean * self.task.fit_intercept

    @cached_property
    def unit_weight(self) -> Array:
        """The weight of each of the rows that a row stands for."""
        return self.task.data.weight / self.counts

    @cached_property
    def gram(self) -> Array:
        return self.scatter(self.task.data.weight)

    @cached_property
    def noise_gram(self) -> Array:
        """sum_i w_i u_i z_i z_i', for the unit weights u."""
        unit = self.unit_weight
        return (
            unit[0] * self.gram if np.ptp(unit) == 0 else self.scatter(self.task.data.weight * unit)
        )

    @cached_property
    def uncentering(self) -> Array:
        """Maps the coefficients of z to those of the columns as they were given."""
        matrix = np.eye(self.size)
        if self.task.fit_intercept:
            matrix[-1, :-1] = -self.center
        return matrix

    def weighted_sum(self, factors: Array) -> Array:
        """sum_i factors_i z_i"""
        data = self.task.data
        sums = data.rows.multiply_transposed(self.center, factors, data.n_threads)
        return np.append(sums, factors.sum())[: self.size]

    def scatter(self, factors: Array) -> Array:
        """sum_i factors_i z_i z_i', for factors that are not negative."""
        data, matrix = self.task.data, np.empty((self.size, self.size))
        width = data.n_features
        matrix[:width, :width] = data.rows.scatter_matrix(self.center, factors, data.n_threads)
        if self.task.fit_intercept:
            matrix[-1] = matrix[:, -1] = self.weighted_sum(factors)
        return matrix

    def z(self, rows: Rows) -> Array:
        X = as_dense(self.task.data.X[rows])
        z = np.empty((len(X), self.size))
        z[:, -1] = 1
        np.subtract(X, self.center, out=z[:, : self.center.size])
        return z

    def times(self, rows: Rows, z: Array, matrix: Array) -> Array:
        """z @ matrix, which for sparse rows costs only their nonzeros."""
        if not sparse.issparse(X := self.task.data.X):
            return z @ matrix
        at_zero = np.append(-self.center, 1)[: self.size] @ matrix
        return np.asarray(X[rows] @ matrix[: self.center.size] + at_zero)

    def blocks(self) -> Iterator[Block]:
        """Rows that fit in the cache. Clusters stay whole, and come with where each starts."""
        n_rows, step = self.task.data.n_rows, max(BLOCK_ENTRIES // self.size, 256)
        if self.clusters is None:
            yield from ((slice(first, first + step), None) for first in range(0, n_rows, step))
            return
        order = np.argsort(self.clusters, kind="stable")
        edges = np.append(0, np.cumsum(np.bincount(self.clusters)))
        cuts = np.unique(np.searchsorted(edges, [*range(0, n_rows, step), n_rows]))
        for first, end in pairwise(cuts):
            yield order[edges[first] : edges[end]], edges[first:end] - edges[first]


def design_of(task: Task, counts: Array, groups: Any) -> Design:
    """Without the rows of no weight. `groups` are checked labels."""
    data, used = task.data, task.data.weight > 0
    if not used.all():
        some = Dataset(data.X[used], data.y[used], data.weight[used], n_threads=data.n_threads)
        some.take_units(data)
        some.effective_rows = data.effective_rows
        task, counts = replace(task, data=some), counts[used]
        groups = None if groups is None else groups[used]
    if groups is None:
        return Design(task, counts, None)
    labels, clusters = sorted_labels(groups, "groups", return_inverse=True)
    if len(labels) < 2:
        raise ValueError("groups has only one label, and errors by cluster need two or more.")
    return Design(task, counts, clusters)


def inverse(matrix: Array, least_pivot: float = 0.0) -> Array:
    """Of a positive definite matrix in any units. Others raise a `LinAlgError`.

    So does one in which the other columns leave some column less than the share `least_pivot`.
    """
    if not ((diagonal := np.diag(matrix)) > 0).all():
        raise np.linalg.LinAlgError("A direction has no curvature.")
    units = np.outer(diagonal**-0.5, diagonal**-0.5)
    root = np.linalg.inv(np.linalg.cholesky(matrix * units))
    if np.diag(inverted := root.T @ root).max() * least_pivot > 1:
        raise np.linalg.LinAlgError("A direction has next to no curvature.")
    return np.asarray(inverted * units)


def independent_columns(gram: Array, order: IndexArray) -> IndexArray:
    """Those that are no combination of the ones before them in `order`: a Cholesky that skips."""
    size = np.sqrt(np.diag(gram)[order])
    correlation = gram[np.ix_(order, order)] / np.outer(size, size)
    factor, kept = np.zeros_like(correlation), list[int]()
    for j in range(order.size):
        known = factor[: len(kept), j:]
        left = correlation[j, j:] - known[:, 0] @ known
        if left[0] > COLLINEAR:
            factor[len(kept), j:] = left / np.sqrt(left[0])
            kept.append(j)
    return np.sort(order[kept])


def combinations(gram: Array, kept: IndexArray, others: IndexArray) -> Array:
    """For each of `others`, a column with the multiples of the `kept` ones that add up to it."""
    if kept.size == 0 or others.size == 0:
        return np.zeros((kept.size, others.size))
    multiples = inverse(gram[np.ix_(kept, kept)]) @ gram[np.ix_(kept, others)]
    size = np.sqrt(np.diag(gram))
    return np.where(np.abs(multiples) * size[kept, None] > NEGLIGIBLE * size[others], multiples, 0)

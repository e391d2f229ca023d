"""The rows and the columns that inference rests on.

Below, z is a row of centred columns followed by a 1 for the intercept, and G = sum_i w_i z_i z_i'.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from wdro_fw.contracts.task import Task
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.matrix import as_dense

# A column is collinear if the earlier ones leave less than this share of its variance.
COLLINEAR = 1e-11
BLOCK_ENTRIES = 120_000

Rows = slice | IndexArray
Block = tuple[Rows, IndexArray | None]


@dataclass(frozen=True)
class Design:
    """Row i stands for `counts[i]` independent rows. `clusters` are numbered from 0."""

    task: Task
    counts: Array
    clusters: IndexArray | None

    @property
    def size(self) -> int:
        return self.task.data.n_features + self.task.fit_intercept

    @property
    def n_clusters(self) -> int:
        return 0 if self.clusters is None else int(self.clusters.max()) + 1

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
    def uncentering(self) -> Array:
        """Maps the coefficients of z to those of the columns as they were given."""
        matrix = np.eye(self.size)
        if self.task.fit_intercept:
            matrix[-1, :-1] = -self.center
        return matrix

    def total(self, factors: Array) -> Array:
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
            matrix[-1] = matrix[:, -1] = self.total(factors)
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


def inverse(matrix: Array) -> Array:
    """Of a positive definite matrix in any units. Others raise a `LinAlgError`."""
    if not ((diagonal := np.diag(matrix)) > 0).all():
        raise np.linalg.LinAlgError("A direction has no curvature.")
    units = np.outer(diagonal**-0.5, diagonal**-0.5)
    root = np.linalg.inv(np.linalg.cholesky(matrix * units))
    return np.asarray(root.T @ root * units)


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

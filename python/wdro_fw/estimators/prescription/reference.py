"""The training rows of a nearest-neighbour model, and the searches among them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from wdro_fw._native import core
from wdro_fw.data.arrays import Array, IndexArray

MOST_LEFT_OUT = 5000


@dataclass(frozen=True)
class Neighbors:
    """The training rows nearest to one query, in order. Their mean is `weights @ outcomes`."""

    rows: IndexArray
    distances: Array
    weights: Array
    outcomes: Array


@dataclass(frozen=True)
class Reference:
    """The training rows. Equal rows are searched as one point, so heavy ties cost nothing."""

    points: Array
    point_of_row: IndexArray
    y: Array
    metric: Array

    @classmethod
    def of(cls, X: Array, y: Array, metric: Array) -> "Reference":
        used = np.where(metric > 0, X, 0)
        as_bytes = np.ascontiguousarray(used).view(f"V{8 * X.shape[1]}").ravel()
        _, first, point_of_row = np.unique(as_bytes, return_index=True, return_inverse=True)
        return cls(used[first], point_of_row, y.copy(), metric)

    @property
    def center(self) -> float:
        """Sums are taken about this, so that an offset in y costs no digits."""
        return float(np.median(self.y))

    def averages(
        self, summands: list[Array], queries: Array, ks: Any, n_threads: int, own: Any = None
    ) -> Array:
        """By query and K: the sum of squared weights, and the neighbours' mean of each summand."""
        totals: Any = np.column_stack(
            [np.bincount(self.point_of_row, v) for v in [None, *summands]]
        )
        own = np.empty((0, totals.shape[1])) if own is None else own
        found = core.neighbor_averages(
            self.points, queries, self.metric, totals, ks, own, n_threads
        )
        return np.asarray(found.reshape(len(queries), len(ks), totals.shape[1]))

    def left_out_errors(self, ks: IndexArray, n_threads: int) -> Array:
        """The mean squared error for each K, all from one search."""
        if self.y.size == 1:
            return np.zeros(1)
        rows = np.lexsort([self.y, self.point_of_row])[:: self.y.size // MOST_LEFT_OUT + 1]
        y, queries = self.y - self.center, self.points[self.point_of_row[rows]]
        own = np.column_stack([np.ones(rows.size), y[rows]])
        means = self.averages([y], queries, ks.clip(max=y.size - 1).tolist(), n_threads, own)
        return np.asarray(np.mean((means[..., 1] - own[:, 1:]) ** 2, axis=0))

    def neighbors(self, queries: Array, k: int, n_threads: int) -> list[Neighbors]:
        counts = np.bincount(self.point_of_row)
        by_point, starts = np.argsort(self.point_of_row, kind="stable"), np.cumsum(counts) - counts
        lists = []
        for found in core.tied_neighbors(self.points, queries, self.metric, counts, k, n_threads):
            points = found[:, 0].astype(np.intp)
            rows = np.concatenate([by_point[starts[p] : starts[p] + counts[p]] for p in points])
            _, distances, weights = np.repeat(found, counts[points], axis=0).T
            lists.append(Neighbors(rows, distances, weights, self.y[rows]))
        return lists

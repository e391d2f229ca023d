"""Nearest neighbours in the metric of a robust linear fit."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from wdro_fw._native import core
from wdro_fw.ambiguity.column_order import in_column_order
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.checks import check_count
from wdro_fw.data.dataset import thread_count
from wdro_fw.data.matrix import as_dense
from wdro_fw.estimators.linear.regression import DRORegressor
from wdro_fw.estimators.tabular import TabularRegressor

MOST_NEIGHBORS_TRIED = 1000
MOST_LEFT_OUT = 5000
# The variance among the neighbours is blended with the overall one, as if that were this many more.
PRIOR_NEIGHBORS = 10


@dataclass(frozen=True)
class Neighbors:
    """The training rows behind one prediction, nearest first. It is `weights @ outcomes`."""

    rows: IndexArray
    distances: Array
    weights: Array
    outcomes: Array


class DROKNNRegressor(TabularRegressor):
    """The mean response of the K nearest rows, where each column counts by its robust coefficient.

    The squared distance is sum_j coef_j^2 (x_j - q_j)^2. Rows tied at the K-th distance share what
    is left of the weight, so the order of the rows never matters. The model holds those rows.

    Parameters
    ----------
    n_neighbors : K, which is capped at the number of rows. "auto" takes the K with the least
        squared error when one row at a time is left out.
    The others are those of `DRORegressor`. The squared loss at radius 0 gives least squares.

    Attributes
    ----------
    regressor_ : the `DRORegressor`, fitted on the encoded columns.
    n_neighbors_ : K.
    noise_ : the root mean square error on rows that were left out.
    """

    def __init__(
        self,
        n_neighbors: int | str = "auto",
        *,
        loss: Any = "absolute",
        ambiguity: Any = "wasserstein",
        radius: float | str = "auto",
        categorical: Any = None,
        n_threads: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.loss = loss
        self.ambiguity = ambiguity
        self.radius = radius
        self.categorical = categorical
        self.n_threads = n_threads

    def fit(self, X: Any, y: Any) -> Self:
        features, y = self._read_cases(X, y)
        if isinstance(self.n_neighbors, str) and self.n_neighbors == "auto":
            most = max(min(y.size - 1, MOST_NEIGHBORS_TRIED), 1)
            tried = np.unique(np.geomspace(1, most, 30).round().astype(int))
        else:
            given = check_count('n_neighbors, unless "auto",', self.n_neighbors)
            tried = np.array([min(given, y.size)])
        ambiguity = in_column_order(self.ambiguity, features.names)
        regressor = DRORegressor(self.loss, ambiguity, self.radius, n_threads=self.n_threads)
        regressor.fit(features.matrix, y)
        reference = Reference.of(as_dense(features.matrix), y, regressor.coef_**2)
        errors = reference.left_out_errors(tried, thread_count(self.n_threads))
        best = np.flatnonzero(errors <= errors.min() * (1 + 1e-9))[-1]
        self._remember(features)
        self.regressor_, self.reference_ = regressor, reference
        self.n_neighbors_, self.noise_ = int(tried[best]), float(np.sqrt(errors[best]))
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The standard error is that of the neighbours' mean. It leaves out smoothing bias."""
        queries, k = as_dense(self._matrix(X)), self.n_neighbors_
        averages = self.reference_.averages(queries, [k], thread_count(self.n_threads))
        squared_weights, mean, square = averages[:, 0].T
        predicted = mean + self.reference_.center
        if not return_std:
            return predicted
        count = 1 / squared_weights
        scatter = count * np.maximum(square - mean**2, 0) + PRIOR_NEIGHBORS * self.noise_**2
        return predicted, np.sqrt(scatter / (count - 1 + PRIOR_NEIGHBORS) / count)

    def neighbors(self, X: Any) -> list[Neighbors]:
        """For each row of X, the training rows that its prediction averages."""
        queries = as_dense(self._matrix(X))
        return self.reference_.neighbors(queries, self.n_neighbors_, thread_count(self.n_threads))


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

    def _powers(self) -> Array:
        return np.vander(self.y - self.center, 3, increasing=True)

    def averages(self, queries: Array, ks: Any, n_threads: int, own: Any = None) -> Array:
        """By query and K: the sum of squared weights, and the mean of y - center and its square."""
        totals: Any = np.column_stack([np.bincount(self.point_of_row, v) for v in self._powers().T])
        own = np.empty((0, 3)) if own is None else own
        found = core.neighbor_averages(
            self.points, queries, self.metric, totals, ks, own, n_threads
        )
        return np.asarray(found.reshape(len(queries), -1, 3))

    def left_out_errors(self, ks: IndexArray, n_threads: int) -> Array:
        """The mean squared error for each K, all from one search."""
        if self.y.size == 1:
            return np.zeros(1)
        rows = np.lexsort([self.y, self.point_of_row])[:: self.y.size // MOST_LEFT_OUT + 1]
        own, queries = self._powers()[rows], self.points[self.point_of_row[rows]]
        means = self.averages(queries, ks.clip(max=self.y.size - 1).tolist(), n_threads, own)[
            ..., 1
        ]
        return np.asarray(np.mean((means - own[:, 1:2]) ** 2, axis=0))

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

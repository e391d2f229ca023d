"""The training rows of a nearest-neighbour model, and the searches among them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from wdro_fw._native import core
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.matrix import as_dense
from wdro_fw.estimators.prescription.derived import WithDerived

MOST_LEFT_OUT = 5000
# A query is compared with every row that shares a rare column, so those must be few.
RARE_SHARE, FEWEST_RARE = 0.02, 50


@dataclass(frozen=True)
class Neighbors:
    """The training rows nearest to one query, in order. Their mean is `weights @ outcomes`.

    Attributes
    ----------
    rows : ndarray of shape (n_neighbors,)
        Their positions in the training data.
    distances : ndarray of shape (n_neighbors,)
        Their distances from the query.
    weights : ndarray of shape (n_neighbors,)
        Their weights in the mean, which sum to one.
    outcomes : ndarray of shape (n_neighbors,)
        Their responses.
    """

    rows: IndexArray
    distances: Array
    weights: Array
    outcomes: Array


@dataclass(frozen=True)
class RareEntries:
    """The points' values in `columns`, which are zero in nearly every row.

    Entry k belongs to the point `points[k]` and to the column `columns[places[k]]`.
    """

    columns: IndexArray
    points: IndexArray
    places: IndexArray
    values: Array


def rare_columns(X: Any) -> IndexArray:
    """Those that are better left sparse. There are none unless there are many."""
    if not sparse.issparse(X):
        return np.empty(0, np.intp)
    rare = np.flatnonzero(np.bincount(X.indices, minlength=X.shape[1]) <= RARE_SHARE * X.shape[0])
    return rare if rare.size >= FEWEST_RARE else rare[:0]


def common_part(X: Any, rare: IndexArray) -> Array:
    return as_dense(X[:, np.delete(np.arange(X.shape[1]), rare)] if rare.size else X)


@dataclass(frozen=True)
class Reference(WithDerived):
    """The training rows. Equal rows are searched as one point, so heavy ties cost nothing.

    `points` lacks the columns of `rare`.
    """

    points: Array
    point_of_row: IndexArray
    y: Array
    metric: Array
    rare: RareEntries | None

    @classmethod
    def of(cls, X: Any, y: Array, metric: Array, rare: IndexArray) -> "Reference":
        keys = used = np.where(np.delete(metric, rare) > 0, common_part(X, rare), 0)
        if rare.size:
            entries = _entries(X, rare, metric)
            rows = zip(
                np.split(entries.indices, ends := entries.indptr[1:-1]),
                np.split(entries.data, ends),
                strict=True,
            )
            known: dict[bytes, int] = {}
            kinds = [known.setdefault(j.tobytes() + x.tobytes(), len(known)) for j, x in rows]
            keys = np.column_stack([used, entries @ np.sqrt(metric[rare]), kinds])
        as_bytes = np.ascontiguousarray(keys).view(f"V{8 * keys.shape[1]}").ravel()
        _, first, point_of_row = np.unique(as_bytes, return_index=True, return_inverse=True)
        if not rare.size:
            return cls(used[first], point_of_row, y.copy(), metric, None)
        kept = entries[first].tocoo()
        stored = RareEntries(rare, kept.row.astype(np.intp), kept.col.astype(np.intp), kept.data)
        return cls(used[first], point_of_row, y.copy(), metric, stored)

    @property
    def rare_columns(self) -> IndexArray:
        return self.rare.columns if self.rare else np.empty(0, np.intp)

    @cached_property
    def _searched(self) -> tuple[Array, core.SearchTree, Any]:
        """The points as the core takes them, their tree, and their entries in the rare columns."""
        points, metric, entries = np.ascontiguousarray(self.points, float), self.metric, None
        if rare := self.rare:
            shape = len(points), rare.columns.size
            entries = sparse.csr_array((rare.values, (rare.points, rare.places)), shape)
            points = np.column_stack([points, np.sqrt(entries.power(2) @ metric[rare.columns])])
            metric = np.append(np.delete(metric, rare.columns), 1)
        return points, core.SearchTree(points, metric, 1), entries

    def _asked(self, queries: Any, is_own: bool = False) -> tuple[Array, Any]:
        """The queries and the rare columns. With `is_own`, they are the numbers of points."""
        columns, entries = self.rare_columns, self._searched[2]
        dense = self.points[queries] if is_own else common_part(queries, columns)
        if entries is None:
            return dense, None
        asked = entries[queries] if is_own else _entries(queries, columns, self.metric)
        fields = [(M.indptr.tolist(), M.indices.tolist(), M.data) for M in (entries, asked)]
        return np.pad(dense, [(0, 0), (0, 1)]), core.RareColumns(*fields, self.metric[columns])

    @cached_property
    def center(self) -> float:
        """Sums are taken about this, so that an offset in y costs no digits."""
        return float(np.median(self.y))

    def totals(self, *summands: Array) -> Array:
        """For each point, the number of its rows and then their sum of each summand."""
        sums = [np.bincount(self.point_of_row, v) for v in [None, *summands]]
        return np.asarray(np.column_stack(sums), float)

    @cached_property
    def moments(self) -> Array:
        """The `totals` of y and its square, about the centre."""
        return self.totals(y := self.y - self.center, y**2)

    def averages(
        self, totals: Array, queries: Any, ks: Any, n_threads: int, own: Any = None
    ) -> Array:
        """By query and K: the sum of squared weights, and the neighbours' mean of each summand.

        With `own`, each query is the number of a point, whose totals lack that row of it.
        """
        (points, tree, _), (queries, rare) = self._searched, self._asked(queries, own is not None)
        own = np.empty((0, totals.shape[1])) if own is None else own
        found = tree.averages(points, queries, totals, ks, own, rare, n_threads)
        return np.asarray(found.reshape(len(queries), len(ks), totals.shape[1]))

    def left_out_errors(self, ks: IndexArray, n_threads: int) -> Array:
        """The mean squared error for each K, all from one search."""
        if self.y.size == 1:
            return np.zeros(1)
        rows = np.lexsort([self.y, self.point_of_row])[:: self.y.size // MOST_LEFT_OUT + 1]
        y, queries = self.y - self.center, self.point_of_row[rows]
        own = np.column_stack([np.ones(rows.size), y[rows]])
        means = self.averages(
            self.totals(y), queries, ks.clip(max=y.size - 1).tolist(), n_threads, own
        )
        return np.asarray(np.mean((means[..., 1] - own[:, 1:]) ** 2, axis=0))

    def neighbors(self, queries: Any, k: int, n_threads: int) -> list[Neighbors]:
        counts = np.bincount(self.point_of_row)
        by_point, starts = np.argsort(self.point_of_row, kind="stable"), np.cumsum(counts) - counts
        (known, tree, _), (queries, rare), lists = self._searched, self._asked(queries), []
        for found in tree.tied_neighbors(known, queries, counts, k, rare, n_threads):
            points = found[:, 0].astype(np.intp)
            rows = np.concatenate([by_point[starts[p] : starts[p] + counts[p]] for p in points])
            _, distances, weights = np.repeat(found, counts[points], axis=0).T
            lists.append(Neighbors(rows, distances, weights, self.y[rows]))
        return lists


def _entries(X: Any, columns: IndexArray, metric: Array) -> Any:
    """In ascending order, and without those that count for nothing."""
    entries = sparse.csr_array(X[:, columns], dtype=np.float64)
    entries.data *= metric[columns][entries.indices] > 0
    entries.eliminate_zeros()
    return entries.sorted_indices()

"""What the client holds of partitioned rows: their moments and a subsample."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, NoReturn, cast

import numpy as np

from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.dataset import MEDIAN_TARGETS, Dataset, Sums, scatter_share, spread_rows
from wdro_fw.data.matrix import as_dense, view_rows
from wdro_fw.data.partitioned.blocks import Blocks, joined
from wdro_fw.data.partitioned.reader import BlockReader, read_classes
from wdro_fw.data.partitioned.selection import Numbering
from wdro_fw.data.rounding import is_rounding, rounding_of
from wdro_fw.data.weights import are_counts
from wdro_fw.exceptions import NotInMemory

MOST_UNKNOWNS, MOST_FETCHED_ENTRIES = 2000, 25_000_000
MOST_SUBSAMPLE_ENTRIES, MOST_BAND_ENTRIES = 50_000_000, 250_000_000


class Survey(NamedTuple):
    """`mean` and `variance` have an entry for each column, and then one for y.

    `covariance` is that of each column with y, and the extremes are those of the columns.
    """

    n_rows: int
    rows_used: int
    total: float
    squared_total: float
    are_counts: bool
    mean: Array
    variance: Array
    covariance: Array
    lowest: Array
    highest: Array


class Draw(NamedTuple):
    """Rows, weighted to stand for all; what `Dataset` samples; and the covariance once more."""

    X: Array
    y: Array
    weight: Array
    some_y: Array
    some_weight: Array
    scatter: Any
    covariance: Array


def _covariance(rows: Any, y: Array, weight: Array, mean: Array) -> Array:
    return np.asarray(rows.multiply_transposed(mean[:-1], weight * (y - mean[-1]), 1))


def _survey(read: BlockReader, _: int, X: Any, y: Any, weight: Any) -> list[Survey]:
    if (block := read(X, y, weight)) is None:
        zeros = np.zeros(X.shape[1] + 1)
        return [Survey(len(y), 0, 0, 0, True, zeros, zeros, zeros[1:], zeros[1:], zeros[1:])]
    X, y, weight = block
    data = Dataset(X, y, weight, n_threads=1, feature_names=read.names)
    of_y = Dataset(y[:, None], y, weight, n_threads=1)
    mean, variance = np.append(data.mean, of_y.mean), np.append(data.variance, of_y.variance)
    moments = mean, variance, _covariance(data.rows, y, data.weight, mean)
    totals = len(y), data.rows_used, weight.sum(), np.square(weight).sum()
    return [Survey(*totals, are_counts(weight), *moments, data.lowest, data.highest)]


def _pooled(surveys: list[Survey], rounding: Array) -> Survey:
    n_rows, rows_used, total, squared_total, counts, *moments = map(
        np.array, zip(*surveys, strict=True)
    )
    means, variances, covariances, lows, highs = moments
    if not total.any():
        raise ValueError("X has no rows, or sample_weight is zero for every row.")
    # About one block's mean, so that a constant column keeps a variance of exactly zero.
    shares, origin = total / total.sum(), means[total.argmax()]
    mean = origin + shares @ (means - origin)
    variance = shares @ (variances + (means - mean) ** 2)
    used = total > 0
    is_level = is_rounding(means[used].min(axis=0), means[used].max(axis=0), rounding)
    variance[is_level & ~variances.any(axis=0)] = 0
    covariance = shares @ (covariances + (means - mean)[:, :-1] * (means - mean)[:, -1:])
    totals = int(n_rows.sum()), int(rows_used.sum()), total.sum(), squared_total.sum()
    extremes = lows[used].min(axis=0), highs[used].max(axis=0)
    return Survey(*totals, all(counts), mean, variance, covariance, *extremes)


def _draw(
    read: BlockReader, whole: Survey, size: float, center: Array, starts: Array, k: int, *given: Any
) -> list[Draw]:
    if (block := read(*given)) is None:
        return []
    (X, y, weight), rows = block, view_rows(block[0])
    covariance = _covariance(rows, y, weight / whole.total, whole.mean)
    if size >= whole.n_rows:
        return [Draw(as_dense(X), y, weight, y[:0], y[:0], 0, covariance)]
    # Long rows are preferred, so that rare categories are present.
    variance = whole.variance[:-1]
    squares = rows.multiply_squares(
        whole.mean[:-1], 1 / np.where(variance > 0, variance, np.inf), 1
    )
    lengths = np.sqrt((1 + squares) / (1 + np.count_nonzero(variance)))
    chance = np.minimum(size * lengths * weight / whole.total, 1)
    if read.target.has_labels:
        used = np.flatnonzero(weight)
        chance[used[np.unique(y[used], return_index=True)[1]]] = 1
    chosen = np.random.default_rng(k).random(len(y)) < chance
    pick = partial(spread_rows, int(starts[k]), len(y))
    part = weight / whole.total * pick(scatter_share(whole.n_rows, X.shape[1]))
    some = pick(MEDIAN_TARGETS / whole.n_rows)
    drawn = as_dense(X[chosen]), y[chosen], weight[chosen] / chance[chosen]
    return [Draw(*drawn, y[some], weight[some], rows.scatter_matrix(center, part, 1), covariance)]


def _stacked(lists: list[list[Draw]]) -> list[Draw]:
    if not (parts := joined(lists)):
        return []
    *rows, scatters, covariances = zip(*parts, strict=True)
    return [Draw._make([*map(np.concatenate, rows), sum(scatters), sum(covariances)])]


def _not_at_hand(_: Dataset) -> NoReturn:
    raise NotInMemory(advice="Only its moments and `data.subsample` are at hand.")


class PartitionedDataset(Dataset):
    """The moments and units of all rows. The rows themselves stay with their partitions."""

    X = y = weight = n_rows = rows = rounded = cast(Any, property(_not_at_hand))

    def __init__(
        self,
        blocks: Blocks,
        read: BlockReader,
        whole: Survey,
        drawn: Draw,
        centered: bool,
        n_threads: int | None,
    ) -> None:
        self._centered, self.has_counts = centered, whole.are_counts
        self._subsample = Dataset(*drawn[:3], n_threads=n_threads)
        self.n_features, self.n_threads = self._subsample.n_features, self._subsample.n_threads
        self.feature_scale, self.target_scale = np.ones(self.n_features), 1.0
        self.blocks, self.read, self.whole, self._drawn = blocks, read, whole, drawn
        self.mean, self.variance = whole.mean[:-1], whole.variance[:-1]
        self.lowest, self.highest = whole.lowest, whole.highest
        kish = whole.total**2 / whole.squared_total
        self.effective_rows = float(whole.total if whole.are_counts else kish)
        useful = 16 * math.sqrt(whole.n_rows * self.n_features)
        self.most_gathered = int(min(whole.n_rows / 5, useful, MOST_BAND_ENTRIES / self.n_features))

    @property
    def subsample(self) -> Dataset:
        """Drawn rows, weighted to stand for all, with the moments and units of all."""
        some = self._subsample
        some.mean, some.variance = self.mean, self.variance
        some.lowest, some.highest = self.lowest, self.highest
        some.take_units(self)
        return some

    @property
    def rows_used(self) -> int:
        return self.whole.rows_used

    def target_spread(self, centered: bool) -> float:
        return math.sqrt(self.whole.variance[-1] + (0 if centered else self.whole.mean[-1] ** 2))

    def sampled_targets(self) -> tuple[Array, Array]:
        return self._drawn.some_y, self._drawn.some_weight

    def sampled_scatter(self, center: Array) -> Array:
        return np.asarray(self._drawn.scatter)

    def reweighted(self, sample_weight: Any) -> Dataset:
        other = self._reread(Blocks.of(self.blocks.X, self.blocks.y, sample_weight))
        other.take_units(self)
        return other

    def with_columns(self, columns: IndexArray) -> Dataset:
        other = self._reread(replace(self.blocks, X=self.blocks.X[:, columns]))
        other.take_units(self, columns)
        other.effective_rows = self.effective_rows
        return other

    def _reread(self, blocks: Blocks) -> Dataset:
        other = read_partitions(blocks, self.read, self._centered, self.n_threads)
        if self.read.target.has_labels:
            other.class_sizes = read_classes(blocks)[1]
        return other

    @cached_property
    def numbering(self) -> Numbering:
        return Numbering.of(self.blocks, self.read)

    def even_rows(self, most: float, by_class: bool) -> tuple[Any, Array, Array]:
        share = np.inf if self.rows_used <= most else most / self.numbering.starts.shape[1]
        X, y, weight = self.numbering.fetch(self.blocks, lambda _, sizes: share / sizes.clip(1))
        return X, y, weight / self.whole.total

    def in_memory(self) -> Dataset:
        X, y, weight = self.even_rows(MOST_FETCHED_ENTRIES / self.n_features, True)
        if self.class_sizes is not None:
            codes = np.maximum(y, 0).astype(np.intp)
            weight = weight * self.class_sizes.total[codes] / np.bincount(codes, weight)[codes]
        rows = Dataset(X, y, weight, n_threads=self.n_threads)
        rows.take_units(self)
        rows.effective_rows, rows.class_sizes = self.effective_rows, self.class_sizes
        return rows

    def own_folds(self, count: int) -> list[tuple[Any, Any]]:
        return [self.numbering.fold(self.blocks, k, count) for k in range(count)]

    def summed(self, function: Callable[[Dataset], Sums], weight: Any = None) -> Sums:
        blocks = self.blocks if weight is None else replace(self.blocks, weight=weight)
        of_block = partial(_of_partition, function, self.read, self.whole, self.target_scale)
        if not (sums := blocks.reduce(of_block, _added)):
            raise ValueError("sample_weight is zero for every row; at least one must be positive.")
        return tuple(sums)

    def scatter_root(self) -> Array:
        """A matrix R for which R'R is the covariance of the columns and y, to all their digits."""
        return self.blocks.reduce(partial(_triangle, self.read, self.whole), _merged_triangles)


def _of_partition(
    function: Callable[[Dataset], Sums],
    read: BlockReader,
    whole: Survey,
    target_scale: float,
    _: int,
    *given: Any,
) -> Sums:
    if (block := read(*given)) is None:
        return ()
    rows = Dataset(*block, n_threads=1)
    rows.mean, rows.variance, rows.target_scale = whole.mean[:-1], whole.variance[:-1], target_scale
    return function(rows.part(block[2] / whole.total))


def _added(parts: list[Sums]) -> Sums:
    return tuple(map(sum, zip(*filter(None, parts), strict=True)))


def _triangle(read: BlockReader, whole: Survey, _: int, X: Any, y: Any, weight: Any) -> Array:
    if (block := read(X, y, weight)) is None:
        return np.zeros((1, whole.mean.size))
    centered = np.column_stack([as_dense(block[0]), block[1]]) - whole.mean
    return _merged_triangles([centered * np.sqrt(block[2] / whole.total)[:, None]])


def _merged_triangles(parts: list[Array]) -> Array:
    return np.asarray(np.linalg.qr(np.vstack(parts), mode="r"))


def _check_same_rows(whole: Survey, covariance: Array) -> None:
    spread = np.sqrt(whole.variance) + 1e-6 * np.abs(whole.mean)
    if (np.abs(covariance - whole.covariance) > 1e-6 * spread[:-1] * spread[-1]).any():
        raise ValueError(
            "Two readings of the Dask collections gave different rows, or paired X and y "
            "differently. After a merge or shuffle, pass X and y as columns of one Dask DataFrame, "
            "not as arrays made from it. Otherwise persist the data, or write them to Parquet."
        )


def read_partitions(
    blocks: Blocks, read: BlockReader, centered: bool, n_threads: int | None
) -> Dataset:
    """Two passes. Rows that are too few to need a subsample are simply fetched."""
    width = blocks.X.shape[1] + 1
    unknowns = width * (len(read.classes) if read.target.scores_each_class else 1)
    if unknowns > MOST_UNKNOWNS:
        raise ValueError(
            f"The model has {unknowns:,} coefficients, and the limit for Dask is {MOST_UNKNOWNS:,}."
        )
    surveys = blocks.reduce(partial(_survey, read), joined)
    rounding = np.repeat([rounding_of(blocks.X), rounding_of(blocks.y)], [width - 1, 1])
    whole = _pooled(surveys, rounding)
    starts = np.cumsum([0] + [survey.n_rows for survey in surveys])
    size = max(100 * width, 1000, 2 * math.sqrt(whole.n_rows * width))
    size = min(size if 2 * size < whole.n_rows else whole.n_rows, MOST_SUBSAMPLE_ENTRIES / width)
    draw = partial(_draw, read, whole, size, whole.mean[:-1] * centered, starts)
    (drawn,) = blocks.reduce(draw, _stacked)
    _check_same_rows(whole, drawn.covariance)
    if size >= whole.n_rows:
        fetched = Dataset(*drawn[:3], n_threads=n_threads)
        fetched.variance[whole.variance[:-1] == 0] = 0  # the copy no longer shows if X was float32
        return fetched
    return PartitionedDataset(blocks, read, whole, drawn, centered, n_threads)

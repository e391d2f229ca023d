"""Observations, checked once and read in place by the compiled passes."""

import os
from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray
from scipy import sparse

from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.data.checks import check_count
from wdro_fw.data.groups import RowLabels
from wdro_fw.data.matrix import as_dense, view_rows
from wdro_fw.data.rounding import (
    ROUNDING,
    is_rounding,
    rounding_of,
)
from wdro_fw.data.weights import ClassSizes, are_counts, check_sample_weight

Sums = tuple[Any, ...]

# Squares of the data must stay clear of overflow.
LARGEST_VALUE = 1e100
# It covers the rounding in the mean of a column with a large offset.
TWO_VALUES_SLACK = 1e-3
SCATTER_WORK = 2e7
MEDIAN_TARGETS = 20_000
# The median of abs(z), for a standard normal z.
NORMAL_MAD = 0.6744897501960817


def thread_count(n_threads: int | None) -> int:
    """By default, the cores that the process may use, or OMP_NUM_THREADS if that is lower."""
    if n_threads is not None:
        return check_count("n_threads", n_threads)
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    cores: int = cpu_count()
    return min(cores, int(limit)) if limit.isdecimal() and int(limit) > 0 else cores


def spread_rows(first: int, count: int, share: float) -> Mask:
    """A mask over `count` rows from `first` on, which picks that share of them.

    It depends only on the rows' numbers, so any partitioning picks the same ones.
    """
    if share >= 1:
        return np.ones(count, bool)
    return evenly_spread(first, count) < share * 2**32


def evenly_spread(first: int, count: int) -> NDArray[np.uint32]:
    """Multiples of the golden ratio, modulo one, in units of 2^-32. They have no period."""
    numbers = np.arange(count, dtype=np.uint32) + np.uint32(first % 2**32)
    return numbers * np.uint32(2654435769)


def scatter_share(n_rows: int, n_features: int) -> float:
    """The share of the rows that is enough to estimate correlations."""
    return max(SCATTER_WORK / n_features**2, 5000) / n_rows


def _median(values: Array, weight: Array) -> float:
    # The mean of the two middle values, each sought clear of the rounding in the weights' sums.
    levels = [0.5 - 1e-9, 0.5 + 1e-9]
    return float(np.quantile(values, levels, weights=weight, method="inverted_cdf").mean())


class Dataset:
    """Weighted rows, and the units in which distances between them are measured.

    For a large Dask collection, the moments and units are those of all rows, and whatever needs the
    rows themselves raises a ValueError: `X`, `y`, `weight`, `n_rows` and `mean_of`.

    Parameters
    ----------
    X : ndarray or CSR matrix of shape (n_rows, n_features)
        The features, as floats.
    y : ndarray of shape (n_rows,)
        Responses, labels coded -1 and +1, or class numbers from 0. If it is constant apart from
        rounding, it is made constant.
    sample_weight : array-like of shape (n_rows,), optional
        The weight of each row. Whole numbers count as repeated rows.
    n_threads : int, optional
        The threads of the compiled code. By default it takes the cores that the process may use,
        capped by `OMP_NUM_THREADS`.
    feature_names : list of str, optional
        The names of the columns, for error messages.

    Attributes
    ----------
    n_rows, n_features : int
        The shape of X.
    weight : ndarray of shape (n_rows,)
        The weights of the rows, which sum to one.
    effective_rows : float
        The sum of the given weights if they are whole numbers, and otherwise Kish's effective
        sample size.
    mean, variance : ndarray of shape (n_features,)
        The weighted moments of each column.
    lowest, highest : ndarray of shape (n_features,)
        The extremes of each column, on the rows that have weight.
    rounded : ndarray
        The columns that are constant apart from rounding, on the rows that have weight. Their
        `variance` is exactly zero.
    feature_scale : ndarray of shape (n_features,)
        Transport acts on `X / feature_scale`.
    target_scale : float
        Transport acts on `y / target_scale`.
    """

    #: Set where `y` and `weight` cannot show them: with class weights, or for a Dask collection.
    class_sizes: ClassSizes | None = None
    #: Whether the weights were whole numbers, which count repeated rows.
    has_counts = True
    #: The columns whose `feature_scale` is their own standard unit, if any.
    is_standardized: Mask | None = None
    #: The rows' groups, if the ambiguity set takes them.
    groups: RowLabels | None = None

    def __init__(
        self,
        X: Any,
        y: Array,
        sample_weight: Any = None,
        *,
        n_threads: int | None = None,
        feature_names: Sequence[str] | None = None,
    ) -> None:
        self.X, self.y = X, y
        self.n_rows: int = X.shape[0]
        self.n_features: int = X.shape[1]
        self.n_threads = thread_count(n_threads)
        self.feature_scale: Array = np.ones(self.n_features)
        self.target_scale = 1.0
        if sample_weight is None:
            self.weight: Array = np.full(self.n_rows, 1 / self.n_rows)
            self.effective_rows = float(self.n_rows)
        else:
            self._set_weight(check_sample_weight(sample_weight, self.n_rows))
        moments = self.rows.moments(self.weight, self.n_threads)
        self.mean, self.variance, self.lowest, self.highest = moments
        self._check_range(feature_names)
        self.rounded = self._rounded_columns()
        self.variance[self.rounded] = 0
        self._level_target()

    @cached_property
    def rows(self) -> Any:
        """The view of X that the compiled code reads in place."""
        return view_rows(self.X)

    @cached_property
    def memory(self) -> dict[Any, Any]:
        """A cache for what depends on the rows alone, and is asked for by several fits."""
        return {}

    @property
    def subsample(self) -> "Dataset":
        """The rows in memory: all of them, or for a Dask collection, some that stand for all."""
        return self

    @property
    def is_indicator(self) -> Mask:
        """Which columns have just two values, such as 0 and 1."""
        # For given extremes and mean, only two values reach this variance.
        most = (self.mean - self.lowest) * (self.highest - self.mean)
        return np.asarray((self.variance > 0) & (self.variance >= (1 - TWO_VALUES_SLACK) * most))

    @property
    def rows_used(self) -> int:
        """How many rows have any weight."""
        return int(np.count_nonzero(self.weight))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "rows"}

    def _set_weight(self, weight: Array) -> None:
        relative = weight / weight.max()
        self.weight = relative / relative.sum()
        self.has_counts = are_counts(weight)
        # Other weights get Kish's effective sample size.
        self.effective_rows = float(weight.sum() if self.has_counts else 1 / np.sum(self.weight**2))

    def _check_range(self, feature_names: Sequence[str] | None) -> None:
        if max(self.y.max(), -self.y.min()) > LARGEST_VALUE:
            raise ValueError(f"y has values beyond {LARGEST_VALUE:g}; rescale it.")
        is_fine = (self.variance <= LARGEST_VALUE**2) & (np.abs(self.mean) <= LARGEST_VALUE)
        if is_fine.all():
            # Below this, squares underflow and a column would pass for a constant.
            size = np.maximum(np.abs(self.mean), np.sqrt(self.variance))
            if (is_tiny := (size > 0) & (size < 1 / LARGEST_VALUE)).any():
                raise ValueError(
                    f"Column {is_tiny.argmax()} of X has values that are too small; rescale it."
                )
            return
        j = int(is_fine.argmin())
        column = self.X[:, [j]]
        values = (column.toarray() if sparse.issparse(column) else column).ravel()
        name = repr(str(feature_names[j])) if feature_names is not None else j
        if np.isfinite(values).all():
            raise ValueError(f"Column {name} of X has values beyond {LARGEST_VALUE:g}; rescale it.")
        row = int(np.isfinite(values).argmin())
        kind = "NaN" if np.isnan(values[row]) else "infinity"
        raise ValueError(
            f"X contains {kind} in column {name}, first in row {row}. Every value must be finite: "
            "drop or impute the others."
        )

    def _counted_rows(self) -> Mask:
        return np.asarray(self.weight > ROUNDING**2 * self.weight.max())

    def _rounded_columns(self) -> IndexArray:
        # The moments clear nearly every column. A small deviation may still hide a few real rows.
        share, deviation = rounding_of(self.X), np.sqrt(self.variance)
        suspects = np.flatnonzero((deviation > 0) & (deviation <= share * np.abs(self.mean)))
        if suspects.size == 0:
            return suspects
        values = as_dense(self.X[:, suspects])[self._counted_rows()]
        return suspects[is_rounding(values.min(axis=0), values.max(axis=0), share)]

    def _level_target(self) -> None:
        typical = self.y[self.weight.argmax()]
        # Nearly every response is cleared by its mean, allowing for the rounding in that sum.
        if abs(self.mean_of(self.y) - typical) > 1e-6 * abs(typical):
            return
        counted = self._counted_rows()
        low, high = self.y[counted].min(), self.y[counted].max()
        if low < high and is_rounding(low, high):
            self.y = np.where(counted, typical, self.y)

    def spread(self, centered: bool) -> Array:
        """Compute each column's root mean square.

        Parameters
        ----------
        centered : bool
            Whether to measure it about the mean, and not about zero.

        Returns
        -------
        ndarray of shape (n_features,)
            The spread of each column.
        """
        return np.asarray(np.sqrt(self.variance + (0 if centered else self.mean**2)))

    def target_spread(self, centered: bool) -> float:
        """Compute the root mean square of y.

        Parameters
        ----------
        centered : bool
            Whether to measure it about the mean, and not about zero.

        Returns
        -------
        float
            The spread of y.
        """
        if (key := ("target_spread", centered)) not in self.memory:
            deviations = self.y - self.y[self.weight.argmax()] * centered
            if centered:
                deviations -= self.mean_of(deviations)
            self.memory[key] = np.sqrt(np.einsum("i,i,i", self.weight, deviations, deviations))
        return float(self.memory[key])

    def sampled_targets(self) -> tuple[Array, Array]:
        """Pick enough of the responses for a median.

        Returns
        -------
        y : ndarray
            The responses.
        weight : ndarray
            Their weights.
        """
        chosen = spread_rows(0, self.n_rows, MEDIAN_TARGETS / self.n_rows)
        return self.y[chosen], self.weight[chosen]

    def robust_target_spread(self, centered: bool) -> float:
        """Estimate the spread of y from the median of the deviations that are not zero.

        Parameters
        ----------
        centered : bool
            Whether to measure the deviations from the median, and not from zero.

        Returns
        -------
        float
            For normal responses, an estimate of `target_spread`.
        """
        y, weight = self.sampled_targets()
        center = _median(y, weight) if centered and weight.any() else 0
        sizes = np.abs(y - center)
        if not (weight := weight * (sizes > ROUNDING * abs(center))).any():
            return self.target_spread(centered)
        return _median(sizes, weight) / NORMAL_MAD

    def sampled_scatter(self, center: Array) -> Array:
        """Compute the scatter matrix, over a subset of the rows if they are many.

        Parameters
        ----------
        center : ndarray of shape (n_features,)
            The point about which it is taken.

        Returns
        -------
        ndarray of shape (n_features, n_features)
            The weighted sum of `(x - center)(x - center)'`.
        """
        share = scatter_share(self.n_rows, self.n_features)
        weight = self.weight * spread_rows(0, self.n_rows, share)
        return np.asarray(self.rows.scatter_matrix(center, weight, self.n_threads))

    def standardize(self, centered: bool) -> None:
        """Measure distances in each column's standard unit.

        Parameters
        ----------
        centered : bool
            Whether the spread is about the mean, and not about zero.
        """
        self.feature_scale = self.standard_units(centered)
        self.is_standardized = np.ones(self.n_features, bool)

    def standard_units(self, centered: bool) -> Array:
        """Compute each column's spread, or the step between its values if it has only two.

        In its own deviation, the indicator of a rare level would go almost unpenalised.

        Parameters
        ----------
        centered : bool
            Whether the spread is about the mean, and not about zero.

        Returns
        -------
        ndarray of shape (n_features,)
            The units. That of a constant column is one.
        """
        step = self.is_indicator * (self.highest - self.lowest)
        unit = np.maximum(self.spread(centered), step)
        return np.where(unit > 0, unit, 1)

    def take_units(self, other: "Dataset", columns: IndexArray | slice = slice(None)) -> None:
        """Measure distances as another dataset does.

        Parameters
        ----------
        other : Dataset
            The dataset that has the units.
        columns : ndarray, optional
            The positions of these columns among its own, unless they are all of them.
        """
        self.feature_scale, self.target_scale = other.feature_scale[columns], other.target_scale
        is_own = other.is_standardized
        self.is_standardized = None if is_own is None else is_own[columns]

    def reweighted(self, sample_weight: Any) -> "Dataset":
        """Put other weights on the rows.

        Parameters
        ----------
        sample_weight : array-like of shape (n_rows,)
            The new weight of each row.

        Returns
        -------
        Dataset
            The same rows and units, with those weights.
        """
        other = Dataset(self.X, self.y, sample_weight, n_threads=self.n_threads)
        other.take_units(self)
        other.groups = self.groups
        return other

    def with_columns(self, columns: IndexArray) -> "Dataset":
        """Select some of the columns.

        Parameters
        ----------
        columns : ndarray
            Their positions.

        Returns
        -------
        Dataset
            The same rows, weights and units, with only those columns.
        """
        other = Dataset(self.X[:, columns], self.y, self.weight, n_threads=self.n_threads)
        other.take_units(self, columns)
        other.effective_rows, other.class_sizes = self.effective_rows, self.class_sizes
        other.groups = self.groups
        return other

    def part(self, weight: Array) -> "Dataset":
        """Select the rows that have some of this weight.

        Parameters
        ----------
        weight : ndarray of shape (n_rows,)
            The weights. They are not rescaled, so that sums over several parts add up.

        Returns
        -------
        Dataset
            Those rows, with the moments and units of all.
        """
        is_used = weight > 0
        return self.at_rows(slice(None) if is_used.all() else is_used, weight[is_used])

    def at_rows(self, rows: Any, weight: Array) -> "Dataset":
        """Select some rows.

        Parameters
        ----------
        rows : ndarray or slice
            Their positions, or a mask.
        weight : ndarray
            Their new weights, which are not rescaled.

        Returns
        -------
        Dataset
            Those rows, with the moments and units of all.
        """
        other, is_all = copy(self), isinstance(rows, slice) and rows == slice(None)
        other.X, other.y, other.weight = self.X if is_all else self.X[rows], self.y[rows], weight
        other.n_rows, other.groups, other.memory = (
            weight.size,
            self.groups and self.groups.at(rows),
            {},
        )
        return other

    def even_rows(self, most: float, by_class: bool) -> tuple[Any, Array, Array]:
        """Pick evenly spread rows.

        Parameters
        ----------
        most : float
            About how many to pick.
        by_class : bool
            Whether the classes get equal shares.

        Returns
        -------
        X : ndarray or CSR matrix
            Their features.
        y : ndarray
            Their targets.
        weight : ndarray
            Their weights.
        """
        rows = np.flatnonzero(self.weight)
        if rows.size > most:
            y = self.y[rows]
            parts = [rows[y == code] for code in np.unique(y)] if by_class else [rows]
            kept = [
                part[spread_rows(0, part.size, most / len(parts) / part.size)] for part in parts
            ]
            rows = np.sort(np.concatenate(kept))
        return self.X[rows], self.y[rows], self.weight[rows]

    def in_memory(self) -> "Dataset":
        """Fetch the rows.

        Returns
        -------
        Dataset
            All of them, or of a Dask collection as many as fit, with its common classes thinned.
        """
        return self

    def own_folds(self, count: int) -> list[tuple[Any, Any]]:
        """Deal the rows into folds where they lie, if they cannot be sorted here.

        Parameters
        ----------
        count : int
            The number of folds.

        Returns
        -------
        list of tuple
            Each fold's lazy weights to train and to test with. Rows in memory have none.
        """
        return []

    def summed(self, function: Callable[["Dataset"], Sums], weight: Any = None) -> Sums:
        """Add up a function of the rows in one pass, wherever they lie.

        Parameters
        ----------
        function : callable
            It takes a `part` of the rows, and returns a tuple of sums.
        weight : array-like of shape (n_rows,), optional
            Other weights than their own, which are lazy if the rows are.

        Returns
        -------
        tuple
            The sums over all parts.
        """
        return function(self if weight is None else self.part(weight))

    def mean_of(self, values: Array) -> float:
        """Average over the rows.

        Parameters
        ----------
        values : ndarray of shape (n_rows,)
            A number for each row.

        Returns
        -------
        float
            Their weighted mean.
        """
        # Not a BLAS call: its threads would spin on the cores that the solver needs next.
        return float(np.einsum("i,i", self.weight, values))

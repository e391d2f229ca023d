"""Prediction intervals from three quantile fits, calibrated on held-out rows.

With the median m(x), and the distances w(x) from it to the 5% and 95% quantiles, the interval
reaches t w(x) to each side. A row's score is the least t that covers it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from wdro_fw.contracts.task import Penalty, Task
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.checks import literal
from wdro_fw.data.dataset import Dataset, spread_rows
from wdro_fw.data.matrix import linear_scores, view_rows
from wdro_fw.radius.splits import Split

QUANTILES = 0.05, 0.5, 0.95
CONFIDENCES = np.array([*range(50, 500, 50), *range(500, 980, 10), 975, 980, 990, 995, 999]) / 1000
# Each side has at least this share of its mean width, since a fitted width can vanish.
FLOOR = 0.3
# Many responses may lie right on a fitted quantile. This keeps the solver's rounding from putting
# them outside.
TIE_MARGIN = 1e-3
# Of the spread of y, so that at an exact fit the margin still covers the rounding.
LEAST_WIDTH = 1e-4
# The misses are kept as the upper ends of this many cells of equal weight.
CELLS = 32
# A fold is fitted on at most the larger of these, and scored on about the first.
MOST_ROWS, ROWS_PER_COLUMN = 20_000, 100

#: The coefficients and intercepts of `QUANTILES`, one row each.
Lines = tuple[Array, Array]


def sides(fitted: Array, floors: Array) -> Array:
    """The widths below and above the median, from a column for each of `QUANTILES`."""
    return np.diff(fitted, axis=1).clip(floors)


@dataclass(frozen=True)
class Calibration:
    """For each confidence that the rows can support: its t, and what a shift adds to it.

    `misses[k]` are the distances in y by which the held-out rows outside interval k miss it, in
    rising order. A move of unit cost changes such a distance by at most `rates[k]`.
    """

    coef: Array
    intercept: Array
    floors: Array
    confidences: Array
    thresholds: Array
    misses: Array
    rates: Array
    is_never_negative: bool

    @classmethod
    def learn(
        cls,
        task: Task,
        lines: Lines,
        splits: list[Split],
        refit: Callable[[Task], Lines],
        penalty: Penalty,
        groups: IndexArray | None,
    ) -> Self:
        """`refit` fits the three quantiles again, on a fold's training rows."""
        data = task.data
        floors = _floors(data, lines)
        rows, fitted = _held_out(task, splits, refit)
        residual, width = data.y[rows] - fitted[:, 1], sides(fitted, floors)
        width = np.where(residual > 0, width[:, 1], width[:, 0])
        order = np.argsort(scores := np.abs(residual) / width)
        scores, width, rows = scores[order], width[order], rows[order]
        weight, levels = _levels(data, rows, None if groups is None else groups[rows])

        confidences = CONFIDENCES[levels <= 1 + 1e-12]
        places = np.searchsorted(np.cumsum(weight), levels[: confidences.size] - 1e-12)
        places = places.clip(max=scores.size - 1)
        misses = [
            _cells((scores[k:] - scores[k]) * width[k:], weight[k:], 1 - confidence)
            for k, confidence in zip(places, confidences, strict=True)
        ]
        low, middle, high = lines[0]
        thresholds = scores[places] * (1 + TIE_MARGIN) + TIE_MARGIN**2
        rates = [
            max(penalty(middle), *(penalty(middle + t * (end - middle)) for end in (low, high)))
            for t in thresholds
        ]
        by_level = np.reshape(misses, (-1, CELLS)), data.target_scale * np.array(rates)
        is_never_negative = bool(data.y[data.weight > 0].min() >= 0)
        return cls(*lines, floors, confidences, thresholds, *by_level, is_never_negative)

    def level(self, confidence: float) -> int:
        """The position of the next confidence up."""
        k = int(np.searchsorted(self.confidences, confidence - 1e-12))
        if k < self.confidences.size:
            return k
        if confidence > CONFIDENCES[-1]:
            raise ValueError(
                f"confidence may be at most {CONFIDENCES[-1]}; got {literal(confidence)}."
            )
        most = self.confidences.max(initial=0)
        raise ValueError(
            f"The fit had too few rows to calibrate a confidence of {confidence:g}, which takes "
            f"about {1 / (1 - confidence):.0f}. The most is {most:g}."
        )

    def widening(self, level: int, shift: float) -> float:
        """The least d with alpha * mean (d - miss)+ >= shift * rate, for the miss rate alpha.

        Then the adversary's whole budget cannot push more than alpha of the mass outside.
        """
        needed = shift * self.rates[level] / (1 - self.confidences[level])
        misses = self.misses[level]
        roots = (misses.size * needed + np.cumsum(misses)) / np.arange(1, misses.size + 1)
        return float(roots.min()) if needed else 0.0

    def interval(self, level: int, shift: float, fitted: Array) -> Array:
        reach = self.thresholds[level] * sides(fitted, self.floors) + self.widening(level, shift)
        ends = np.asarray(fitted[:, [1]] + reach * [-1, 1])
        return ends.clip(0) if self.is_never_negative else ends


def _floors(data: Dataset, lines: Lines) -> Array:
    rows = np.flatnonzero(data.weight)
    rows = rows[spread_rows(0, rows.size, MOST_ROWS / 4 / rows.size)]
    some = _some_rows(data, rows)
    fitted = linear_scores(some.rows, *lines, some.n_threads)
    residual = some.y - fitted[:, 1]
    # Where most of y is one value, the quantiles coincide and only the residuals have a size.
    widths = np.maximum(some.weight @ sides(fitted, np.zeros(2)), some.mean_of(abs(residual)) / 4)
    widths = np.maximum(widths, LEAST_WIDTH * some.mean_of(abs(some.y - some.mean_of(some.y))))
    return np.where(widths > 0, FLOOR * widths, abs(some.y[0]) or 1.0)


def _some_rows(data: Dataset, rows: IndexArray) -> Dataset:
    some = Dataset(data.X[rows], data.y[rows], data.weight[rows], n_threads=data.n_threads)
    some.take_units(data)
    some.groups = data.groups and data.groups.at(rows)
    return some


def most_rows(data: Dataset) -> int:
    return max(MOST_ROWS, ROWS_PER_COLUMN * data.n_features)


def _held_out(
    task: Task, splits: list[Split], refit: Callable[[Task], Lines]
) -> tuple[IndexArray, Array]:
    """Rows, and their three quantiles by a fit that did not see them."""
    data, found = task.data, [(np.zeros(0, np.intp), np.zeros((0, len(QUANTILES))))]
    splits = [(a[data.weight[a] > 0], b[data.weight[b] > 0]) for a, b in splits]
    share = MOST_ROWS / max(sum(test.size for _, test in splits), 1)
    for train, test in splits:
        if train.size and test.size:
            train = train[spread_rows(0, train.size, most_rows(data) / train.size)]
            test = test[spread_rows(0, test.size, share)]
            lines = refit(replace(task, data=_some_rows(data, train)))
            found.append((test, linear_scores(view_rows(data.X[test]), *lines, data.n_threads)))
    rows, fitted = zip(*found, strict=True)
    return np.concatenate(rows), np.vstack(fitted)


def _levels(data: Dataset, rows: IndexArray, groups: IndexArray | None) -> tuple[Array, Array]:
    """The weights of the rows, which are in order of score, and the share of them to cover.

    Of n exchangeable rows that is c (1 + 1 / n) for the confidence c. Each group gets the same
    weight, and n is then what the spread of the groups' own coverages makes it.
    """
    if rows.size == 0:
        return np.zeros(0), np.full(CONFIDENCES.size, np.inf)
    weight, distinct = data.weight[rows], np.unique(rows)
    # The repeats that a whole weight stands for share one score, so they count once.
    n_rows = min(data.effective_rows * min(data.weight[distinct].sum(), 1), distinct.size)
    levels = CONFIDENCES * (1 + 1 / n_rows)
    if groups is None:
        return weight / weight.sum(), levels
    groups = np.unique(groups, return_inverse=True)[1]
    count = groups.max() + 1
    weight = weight / np.bincount(groups, weight)[groups] / count
    is_missed = np.cumsum(weight) > 0.9
    spread = np.bincount(groups, weight * is_missed * count).var(ddof=min(count - 1, 1))
    n = max(0.9 * 0.1 * count / max(spread, 1e-300), count)
    # The quantile c of n values covers (c n + 1/2) / (n + 1) of new ones. This makes up for that
    # where n is large, and stays below 1 for a handful of groups.
    alpha, lack = 1 - CONFIDENCES, (CONFIDENCES - 0.5).clip(0)
    return weight, np.maximum(levels, 1 - alpha * alpha * n / (alpha * n + lack))


def _cells(misses: Array, weight: Array, alpha: float) -> Array:
    """The upper ends of the cells of the largest `alpha` of the weight. Other rows count as 0."""
    order = np.argsort(-misses)
    starts = alpha * np.arange(CELLS) / CELLS
    places = np.searchsorted(np.cumsum(weight[order]), starts, side="right")
    return np.append(misses[order], 0)[places][::-1]

"""The folds of a prediction. Each is a pair of weights on the rows, to train with and to test with.

Rows are dealt into folds in an order of their own values. So the folds do not depend on the order
of the rows, on units, or on whether repeated rows come as weights.
"""

from copy import copy
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from wdro_fw.contracts.loss import LinkedLoss
from wdro_fw.contracts.task import Task
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.dataset import Dataset
from wdro_fw.data.groups import RowLabels
from wdro_fw.data.matrix import as_dense
from wdro_fw.data.weights import ClassSizes
from wdro_fw.radius.noise import class_sizes
from wdro_fw.radius.splits import (
    Split,
    check_several_groups,
    check_splittable,
    fold_count,
    folds_of,
)

# A larger X is never copied: its held-out rows stay in place, with the weight zero.
MOST_COPIED_ENTRIES = 10_000_000
# Up to this size a sparse X is solved in dense form, so that both forms give the same radius.
MOST_SMALL_ENTRIES = 100_000
# Beyond this many rows for each of another class, the commonest class adds next to no information.
COMMON_PER_RARE, FEWEST_THINNED = 20, 10_000
# Rows whose standardised values add up to within this, with random factors, are the same row.
SAME_ROW = 1e-11
# Copies are no accident if a row would have fewer than this many by chance.
RARE_COPIES = 0.01
# With fewer copies of the average row, the noise level is within a step of the right one.
MANY_COPIES = 1.9


class WeightedFold(NamedTuple):
    """For a Dask collection the weights are lazy."""

    task: Task
    train: Any
    test: Any
    is_copied: bool = False

    @classmethod
    def of(cls, task: Task, split: Split) -> "WeightedFold":
        return cls(task, _weight_on(task.data, split[0]), _weight_on(task.data, split[1]))

    def training_task(self) -> Task:
        """Its units come from its own rows, or no held-out row could lie as far out as new ones."""
        whole, data, weight = self.task.data, self.task.data, self.train
        if self.is_copied:
            data, weight = data.part(weight), weight[weight > 0]
        data = data.reweighted(weight)
        if whole.is_standardized is not None:
            own, of_all = (rows.standard_units(self.task.fit_intercept) for rows in (data, whole))
            change = np.where(whole.is_standardized, own / of_all, 1)
            data.feature_scale = whole.feature_scale * change
        return replace(self.task, data=data)

    def test_task(self) -> Task:
        """For rows in memory. Their weights sum to their share of all."""
        return replace(self.task, data=self.task.data.part(self.test))


def weighted_folds(
    task: Task, cv: Any, groups: Any, may_move_rows: bool, is_rough: bool = False
) -> list[WeightedFold]:
    """Only those with weight on both sides, and with training rows that a model can be fitted to.

    Without `may_move_rows` each fold's task has all rows in their order, for an ambiguity set that
    holds something for each. With `is_rough`, a class that dwarfs the others is thinned, and there
    may be no fold.
    """
    data = task.data
    check_splittable(data, cv, groups)
    if isinstance(cv, Integral) and (sides := data.own_folds(fold_count(cv))):
        return [WeightedFold(task, train, test) for train, test in sides]
    most_rows = may_move_rows * MOST_COPIED_ENTRIES * data.n_rows / max(data.X.size, 1)
    is_copied = data.n_rows <= most_rows
    if isinstance(cv, Integral):
        distinct, shares = _dealt(task, fold_count(cv), groups, is_rough)
        is_copied = distinct.rows.size <= most_rows
        if is_copied:
            task = replace(task, data=_copy(data, distinct))
        else:
            shares = shares[:, distinct.place]
        sides = [(task.data.weight * (1 - share), task.data.weight * share) for share in shares]
    else:
        splits = folds_of(cv, data.n_rows, data.y, groups)
        sides = [(_weight_on(data, train), _weight_on(data, test)) for train, test in splits]
    folds = [WeightedFold(task, train, test, is_copied) for train, test in sides]
    if not (folds := list(filter(_is_usable, folds))) and not is_rough:
        raise ValueError(
            "cv gave no usable fold: in each, one side has no rows of any weight, or the training "
            "rows lack one of the classes. Use a stratified splitter; with groups, each class must "
            "occur in the groups of at least two folds."
        )
    return folds


def with_copies_counted_once(task: Task, enough: float) -> Task:
    """Where under `enough` rows have many copies, each counts as one row of more weight.

    They come from resampling, exposures or survey weights, unless rows may coincide by chance.
    """
    data = task.data
    if data.subsample is not data:
        return task
    enough, parts = min(enough, data.effective_rows / MANY_COPIES), [data]
    if 10 * (count := int(1.5 * enough) + 100) < data.n_rows:  # a few rows nearly always settle it
        some = np.random.default_rng(0).choice(data.n_rows, count, replace=False)
        parts.insert(0, data.at_rows(some, data.weight[some]))
    for part in filter(lambda part: part.weight.any(), parts):
        one_group = np.zeros(part.n_rows, np.intp)
        rows, weight, _, _ = _distinct_rows(replace(task, data=part), one_group)
        if rows.size >= enough or (rows.size > 1 and _repeat_by_chance(part, rows)):
            return task
    data = copy(data)
    data.effective_rows = float(weight.sum() ** 2 / (weight @ weight))
    if task.target.has_labels:
        codes = np.maximum(data.y[rows], 0).astype(np.intp)
        data.class_sizes = ClassSizes(*np.array([np.bincount(codes, weight**k) for k in (1, 2)]))
    return replace(task, data=data)


def _weight_on(data: Dataset, rows: IndexArray) -> Array:
    return data.weight * np.bincount(rows, minlength=data.n_rows)


def _is_usable(fold: WeightedFold) -> bool:
    task, train, test, _ = fold
    if not (train.any() and test.any()):
        return False
    y, weight = task.data.y, task.data.weight
    if isinstance(task.loss, LinkedLoss):  # counts that are all zero have no finite score
        with np.errstate(all="ignore"):
            return bool(np.isfinite(task.loss.link(np.array([np.average(y, weights=train)])))[0])
    return not task.target.has_labels or bool(np.isin(y[weight > 0], y[train > 0]).all())


class _Distinct(NamedTuple):
    """One of each distinct row in a sorted order, with the weight and the number of its copies.

    `place` says which of them each row of the data is.
    """

    rows: IndexArray
    weight: Array
    repeats: Array
    place: IndexArray


def _dealt(task: Task, count: int, groups: Any, may_thin: bool) -> tuple[_Distinct, Array]:
    """With the share of each distinct row that each fold holds out."""
    data = task.data
    if groups is not None:
        group = RowLabels.read(groups, data.n_rows).codes
        distinct = _distinct_rows(task, group)
        return distinct, _shares_by_group(group[distinct.rows], distinct.weight, count)
    distinct = _distinct_rows(
        task, data.groups.codes if data.groups else np.zeros(data.n_rows, np.intp)
    )
    if may_thin and task.target.has_labels and not data.groups:
        distinct = _thinned(distinct, data.y[distinct.rows])
    rows, _, repeats, _ = distinct
    by_chance = repeats.max() > 1 and _repeat_by_chance(data, rows)
    shares = _shares_in_turn(repeats if by_chance else np.ones(rows.size), count)
    if task.target.has_labels:  # the only row of a class is never held out
        for label in np.unique(y := data.y[rows]):
            shares[:, y == label] *= np.count_nonzero(shares[:, y == label].any(axis=1)) > 1
    return distinct, shares


def _distinct_rows(task: Task, group: IndexArray) -> _Distinct:
    data, deviation = task.data, task.data.spread(True)
    factor = 1 / np.where(deviation > 0, deviation, np.inf)
    mixing = np.random.default_rng(0).uniform(1, 2, factor.size) / np.sqrt(factor.size)
    mark = data.rows.multiply(data.mean, mixing * factor, data.n_threads)
    used = np.flatnonzero(data.weight)
    used = used[np.lexsort([mark[used], data.y[used], group[used]])]
    is_same = np.diff(mark[used]) <= SAME_ROW
    is_same &= (np.diff(data.y[used]) == 0) & (np.diff(group[used]) == 0)
    rows = used[is_first := np.append(True, ~is_same)]

    # A row's length ignores the order and the signs of the columns. The mark only breaks its ties.
    length = data.rows.multiply_squares(data.mean, factor**2, data.n_threads)[rows]
    length += 1e-7 * mark[rows]
    strata = data.y[rows]
    if task.target.has_labels:  # likewise, the names of the classes do not set their order
        codes = np.unique(strata, return_inverse=True)[1]
        strata = (np.bincount(codes, length) / np.bincount(codes))[codes]
    keys = [length, strata, group[rows]] if data.groups else [length, strata]
    order, place = np.lexsort(keys), np.zeros(data.n_rows, np.intp)
    place[used] = np.argsort(order)[np.cumsum(is_first) - 1]
    weight = np.asarray(np.bincount(place, data.weight), float)
    repeats = np.asarray(np.bincount(place[used], _repeats(task)[used]), float)
    return _Distinct(rows[order], weight, repeats, place)


def _thinned(distinct: _Distinct, labels: Array) -> _Distinct:
    """Of the commonest class, each row that is kept takes the weight of those that follow it."""
    names, sizes = np.unique(labels, return_counts=True)
    enough = max(COMMON_PER_RARE * (labels.size - sizes.max()), FEWEST_THINNED)
    is_kept = labels != names[sizes.argmax()]
    is_kept[np.flatnonzero(~is_kept)[:: max(sizes.max() // enough, 1)]] = True
    kept = np.cumsum(is_kept) - 1
    weight = np.asarray(np.bincount(kept, distinct.weight), float)
    return _Distinct(
        distinct.rows[is_kept], weight, distinct.repeats[is_kept], kept[distinct.place]
    )


def _repeats(task: Task) -> Array:
    """How many rows each stands for: its whole-number weight, without any weight of its class."""
    data = task.data
    counts = data.weight * data.effective_rows
    if task.target.has_labels:
        (total, variance), codes = class_sizes(data), np.maximum(data.y, 0).astype(np.intp)
        per_weight = total.sum() * total / np.where(variance > 0, variance, np.inf)
        counts = data.weight * per_weight[codes]
    are_whole = counts.sum() < 2**53 and np.allclose(counts, counts.round(), 1e-9, 0)
    return counts.round() if are_whole else np.ones(counts.size)


def _repeat_by_chance(data: Dataset, rows: IndexArray) -> bool:
    """Whether the columns have so few values that new rows will repeat these.

    Copies are then dealt out like any rows. Otherwise they come from resampling or from weights,
    and must stay in one fold.
    """
    some = np.random.default_rng(0).permutation(rows)[:1000]
    differences = np.asarray((data.X[some[1:]] != data.X[some[:-1]]).sum(axis=0))
    agreement = (1 - differences.ravel() / some.size)[data.variance > 0]
    return bool(rows.size * agreement.prod() > RARE_COPIES)


def _shares_in_turn(repeats: Array, count: int) -> Array:
    """The share of each row's copies in each fold, if copy k goes to the fold k modulo `count`."""
    count = min(count, int(repeats.sum()))
    dealt = (np.append(0, np.cumsum(repeats)) + np.arange(count)[::-1, None]) // count
    return np.asarray(np.diff(dealt) / repeats)


def _shares_by_group(group: IndexArray, weight: Array, count: int) -> Array:
    """Whole groups are dealt out, the heaviest first."""
    group = np.unique(group, return_inverse=True)[1]
    count = min(count, check_several_groups(int(group.max()) + 1))
    turn = np.argsort(np.argsort(np.bincount(group, weight).round(12), kind="stable")[::-1])
    return np.asarray(turn[group] % count == np.arange(count)[:, None], float)


def _copy(data: Dataset, distinct: _Distinct) -> Dataset:
    """The solver then sees the same numbers in the same order, however the rows were given."""
    X, y = data.X[distinct.rows], data.y[distinct.rows]
    if y.size * data.n_features <= MOST_SMALL_ENTRIES:
        X = as_dense(X)
    other = Dataset(X, y, distinct.weight, n_threads=data.n_threads)
    other.take_units(data)
    other.groups = data.groups and data.groups.at(distinct.rows)
    return other

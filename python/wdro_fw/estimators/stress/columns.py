"""Says, column by column, which rows an adversary favours."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.dates import Unit, show_values
from wdro_fw.data.filter_lock import FILTER_LOCK
from wdro_fw.data.frames import as_table
from wdro_fw.data.tables.cells import Cells
from wdro_fw.data.tables.columns import read_numbers
from wdro_fw.data.tables.encoding import in_order
from wdro_fw.data.tables.levels import level_name
from wdro_fw.estimators.tabular import TabularEstimator

BINS, MOST_LEVELS = 5, 12
# Of a wider sparse matrix, the columns with the most nonzeros are described.
MOST_SPARSE_COLUMNS = 500
TARGET = "(y)"

Binned = tuple[IndexArray, list[str]]


class NumberFeatures(NamedTuple):
    values: Array
    unit: Unit


class Levels(NamedTuple):
    names: list[str]
    codes: IndexArray


class ColumnShift(NamedTuple):
    """How the adversary changes one column.

    With a divergence, `rows` are the level or the fifth of the column whose `share` rises most, to
    `worst_share`. `size` is the weight that moves between its levels or fifths. With a Wasserstein
    ball, `size` is the mean move in standard deviations, and the other three are empty.
    """

    column: Any
    size: float
    rows: str = ""
    share: float = np.nan
    worst_share: float = np.nan


def own_columns(model: Any, X: Any) -> Any:
    """X without the columns that the model ignores, which may hold y or what follows from it."""
    if (table := as_table(X)) is None or (names := _names_used(model, table.columns)) is None:
        return X
    return in_order(table, names)


def _names_used(model: Any, given: list[Any]) -> list[Any] | None:
    if isinstance(model, TabularEstimator):
        return model.encoding_.names if model.encoding_ and model._fitted_on_table else None
    if hasattr(model, "best_estimator_"):
        return _names_used(model.best_estimator_, given)
    if isinstance(model, Pipeline):
        return _names_used(model[0], given)
    if (seen := getattr(model, "feature_names_in_", None)) is None:
        return None
    names = [name for name in seen if name in given]
    if isinstance(model, ColumnTransformer):
        # It sees the whole table, and may drop some of it.
        chosen = [which for _, step, which in model.transformers_ if step != "drop"]
        kept = {name for which in chosen for name in _selected(seen, which)}
        names = [name for name in names if name in kept]
    return names or None


def _selected(names: Any, which: Any) -> list[Any]:
    """`which` is a ColumnTransformer's choice: names, positions, a mask or a slice of either."""
    if isinstance(which, slice):
        start, stop, order = which.start, which.stop, names.tolist()
        start = order.index(start) if isinstance(start, str) else start
        stop = order.index(stop) + 1 if isinstance(stop, str) else stop
        return list(names[start : stop : which.step])
    which = np.array(np.atleast_1d(which).tolist())
    return list(names[which] if which.dtype.kind in "biu" else which)


def reweighted_columns(X: Any, weight: Array, worst: Array) -> list[ColumnShift]:
    shifts = []
    for name, column in read_columns(X):
        bins = _bin_shifts(name, column, weight, worst)
        favoured = max(bins, key=lambda shift: shift.size)
        shifts.append(favoured._replace(size=sum(abs(shift.size) for shift in bins) / 2))
    return shifts


def reweighted_target(y: Any, has_labels: bool, weight: Array, worst: Array) -> list[ColumnShift]:
    """Every class, or every fifth of y, since an adversary often favours both of its tails."""
    if (values := np.asarray(y)).size != weight.size:
        return []  # several responses, which only a function as the loss can take
    values = values.ravel()
    if has_labels or values.dtype.kind not in "biufO":
        distinct, codes = np.unique(values, return_inverse=True)
        return _bin_shifts(TARGET, Levels(list(map(str, distinct)), codes), weight, worst)
    return _bin_shifts(TARGET, NumberFeatures(values.astype(float), "number"), weight, worst)


def read_columns(X: Any) -> Iterator[tuple[Any, NumberFeatures | Levels]]:
    """X is whatever the model takes. What has no columns, such as a list of texts, gives none."""
    if (table := as_table(X)) is not None:
        for series in table.iter_columns():
            with FILTER_LOCK:
                found = read_numbers(series)
            if isinstance(found, Cells):
                names = [level_name(value) for value in found.distinct]
                distinct, merged = np.unique(names, return_inverse=True)
                yield series.name, Levels(distinct.tolist(), merged[found.codes])
            else:
                yield series.name, NumberFeatures(found.values, found.unit)
    elif sparse.issparse(X):
        X = sparse.csc_array(X)
        for j in np.sort(np.argsort(-np.diff(X.indptr), kind="stable")[:MOST_SPARSE_COLUMNS]):
            yield f"x{j}", NumberFeatures(X[:, [j]].toarray()[:, 0].astype(float), "number")
    elif (array := np.ma.asarray(X)).ndim == 2 and array.dtype.kind in "biuf":
        for j, values in enumerate(array.T):
            yield f"x{j}", NumberFeatures(values.astype(float).filled(np.nan), "number")


def _bin_shifts(
    name: Any, column: NumberFeatures | Levels, weight: Array, worst: Array
) -> list[ColumnShift]:
    if isinstance(column, Levels):
        codes, labels = _levels(column, weight)
    else:
        codes, labels = _fifths(column.values, weight, column.unit)
    before, after = (np.bincount(codes, w, len(labels)).tolist() for w in (weight, worst))
    return [
        ColumnShift(name, worst_share - share, label, share, worst_share)
        for label, share, worst_share in zip(labels, before, after, strict=True)
        if share > 0
    ]


def _levels(column: Levels, weight: Array) -> Binned:
    """Rare levels are pooled. They would stand out by chance."""
    names, codes = column
    common = np.argsort(-np.bincount(codes, weight, len(names)), kind="stable")[:MOST_LEVELS]
    bins = np.full(len(names), common.size)
    bins[common] = np.arange(common.size)
    return bins[codes], [*(names[k] or "(empty)" for k in common), "(rarer levels)"]


def _fifths(values: Array, weight: Array, unit: Unit) -> Binned:
    is_known = ~np.isnan(values) & (weight > 0)
    ends = distinct = np.unique(values[is_known])
    if distinct.size > BINS:
        shares = np.arange(1, BINS + 1) / BINS
        ends = np.quantile(
            values[is_known], shares, weights=weight[is_known], method="inverted_cdf"
        )
        ends = np.union1d(ends, distinct[-1:])
    starts = distinct[np.searchsorted(distinct, ends[:-1], side="right")]
    edges = np.column_stack([np.append(distinct[:1], starts), ends]).ravel()
    spans = list(pairwise(show_values(edges, unit) if edges.size else []))[::2]
    labels = [low if low == high else f"{low} to {high}" for low, high in spans]
    return np.where(is_known, np.searchsorted(ends, values), ends.size), [*labels, "(empty)"]

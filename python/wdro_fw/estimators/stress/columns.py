"""Says, column by column, which rows an adversary favours."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.dates import Unit, show_values
from wdro_fw.data.filter_lock import FILTER_LOCK
from wdro_fw.data.frames import as_table
from wdro_fw.data.tables.cells import Cells
from wdro_fw.data.tables.columns import read_numbers
from wdro_fw.data.tables.levels import level_name

BINS, MOST_LEVELS = 5, 12
# Of a wider sparse matrix, the columns with the most nonzeros are described.
MOST_SPARSE_COLUMNS = 500

Binned = tuple[IndexArray, list[str]]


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


def reweighted_columns(X: Any, weight: Array, worst: Array) -> list[ColumnShift]:
    shifts = []
    for name, (codes, labels) in _binned_columns(X, weight):
        before, after = (np.bincount(codes, w, len(labels)) for w in (weight, worst))
        k, moved = int((after - before).argmax()), float(np.abs(after - before).sum() / 2)
        shifts.append(ColumnShift(name, moved, labels[k], float(before[k]), float(after[k])))
    return shifts


def _binned_columns(X: Any, weight: Array) -> Iterator[tuple[Any, Binned]]:
    """X is whatever the model takes. What has no columns, such as a list of texts, gives none."""
    if (table := as_table(X)) is not None:
        for series in table.iter_columns():
            with FILTER_LOCK:
                found = read_numbers(series)
            if isinstance(found, Cells):
                yield series.name, _levels(found, weight)
            else:
                yield series.name, _fifths(found.values, weight, found.unit)
    elif sparse.issparse(X):
        X = sparse.csc_array(X)
        for j in np.sort(np.argsort(-np.diff(X.indptr), kind="stable")[:MOST_SPARSE_COLUMNS]):
            yield f"x{j}", _fifths(X[:, [j]].toarray()[:, 0].astype(float), weight, "number")
    elif (array := np.ma.asarray(X)).ndim == 2 and array.dtype.kind in "biuf":
        for j, values in enumerate(array.T):
            yield f"x{j}", _fifths(values.astype(float).filled(np.nan), weight, "number")


def _levels(cells: Cells, weight: Array) -> Binned:
    """Rare levels are pooled. They would stand out by chance."""
    names, merged = np.unique([level_name(v) for v in cells.distinct], return_inverse=True)
    codes = merged[cells.codes]
    common = np.argsort(-np.bincount(codes, weight, names.size), kind="stable")[:MOST_LEVELS]
    bins = np.full(names.size, common.size)
    bins[common] = np.arange(common.size)
    return bins[codes], [*(name or "(empty)" for name in names[common].tolist()), "(rarer levels)"]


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

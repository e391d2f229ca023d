"""A raw Dask table: its encoding is learnt from tallies, and applied to each partition."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from wdro_fw.data.arrays import Array, as_floats
from wdro_fw.data.column_errors import ColumnError, read_each
from wdro_fw.data.dates import Unit
from wdro_fw.data.filter_lock import FILTER_LOCK
from wdro_fw.data.frames import as_table
from wdro_fw.data.matrix import as_dense
from wdro_fw.data.partitioned.blocks import FAN_IN, is_dask
from wdro_fw.data.partitioned.columns import boxes_of
from wdro_fw.data.partitioned.dataset import MOST_UNKNOWNS
from wdro_fw.data.tables.cells import Cells
from wdro_fw.data.tables.columns import CategoryColumn, Column, NumberColumn, Numbers, read_numbers
from wdro_fw.data.tables.encoding import Encoding, marked_columns
from wdro_fw.data.tables.median import RowWeights
from wdro_fw.data.tables.order import declared_order
from wdro_fw.data.tables.tally import Tally
from wdro_fw.data.weights import check_sample_weight

Summary = Callable[[Any, Array], list[Tally]]


def learn_lazily(X: Any, categorical: Any, weight: Any) -> Encoding:
    """As `learn_encoding` would on all the rows.

    It takes one pass, and a second for the exact median of a column that has both empty cells and
    very many values.
    """
    names = list(X.columns)
    marked = marked_columns(categorical, names)
    tallies = _summed(partial(_tallies, marked), X, weight)
    is_category = [name in marked or X.dtypes[name] == "category" for name in names]
    columns = read_each(
        lambda parts: _column(*parts), zip(names, tallies, is_category, strict=True)
    )
    unsure = {
        name: tally.median_range
        for name, tally in zip(names, tallies, strict=True)
        if tally.error and tally.counts[None]
    }
    if unsure:
        near = _summed(partial(_near_medians, unsure), X, weight, thin=False)
        fills = {name: tally.median for name, tally in zip(unsure, near, strict=True)}
        columns = [
            replace(c, fill=fills[c.name]) if isinstance(c, NumberColumn) and c.name in fills else c
            for c in columns
        ]
    return Encoding(columns)


def _column(name: Any, tally: Tally, is_category: bool) -> Column:
    if tally.refusal:
        raise tally.refusal
    levels = [value for value in tally.counts if value is not None]
    if len(tally.units) + bool(levels) > 1:
        fault = f"holds {min(tally.units)}s in some partitions, and other values in others"
        raise ColumnError.of(name, fault, "Convert it to one type.")
    if not (levels or is_category):
        unit: Unit = min(tally.units, default="number")
        return NumberColumn(name, tally.median, tally.counts[None], unit)
    if len(levels) > MOST_UNKNOWNS:
        raise _too_many_levels(name)
    distinct = [None, *levels]
    cells = Cells(name, distinct, np.arange(len(distinct)))
    counts = np.array([tally.counts[value] for value in distinct])
    if not is_category:
        cells.check_is_category(counts)
    weights = RowWeights(counts.size, np.array([tally.totals[value] for value in distinct], float))
    column = CategoryColumn.learn(cells.only_in(counts > 0), weights, tally.order)
    return replace(column, empty_cells=tally.counts[None])


def _too_many_levels(name: Any) -> ColumnError:
    return ColumnError.of(
        name,
        f"has over {MOST_UNKNOWNS:,} distinct values, which is the limit on coefficients for Dask",
        "Drop it, merge rare levels, or convert it to numbers or dates.",
    )


def _tallies(marked: set[Any], table: Any, weight: Array) -> list[Tally]:
    return [_tally(series, series.name in marked, weight) for series in table.iter_columns()]


def _tally(series: Any, is_marked: bool, weight: Array) -> Tally:
    """It holds any refusal, since other columns may be refused only once all rows are counted."""
    is_category = is_marked or series.dtype in (nw.Categorical, nw.Enum)
    try:
        tally = Tally.of(Cells.of(series) if is_category else read_numbers(series), weight)
    except ColumnError as error:
        return Tally.refused(error)
    if len(tally.counts) > MOST_UNKNOWNS + 1:
        return Tally.refused(_too_many_levels(series.name))
    return replace(tally, order=declared_order(series))


def _near_medians(ranges: dict[Any, tuple[float, float]], table: Any, weight: Array) -> list[Tally]:
    """Numbers outside a column's range count as its ends, which leaves the median where it is."""
    found = []
    for name, (low, high) in ranges.items():
        numbers = read_numbers(table.get_column(name))
        assert isinstance(numbers, Numbers)
        found.append(Tally.of(Numbers(numbers.values.clip(low, high)), weight, thin=False))
    return found


def _summed(summary: Summary, X: Any, weight: Any, thin: bool = True) -> list[Tally]:
    """Over the partitions, by a tree of fixed shape."""
    import dask

    parts, merged = _by_partition(partial(_of_partition, summary), X, weight), dask.delayed(_merged)
    while len(parts) > 1:
        parts = [merged(thin, *parts[k : k + FAN_IN]) for k in range(0, len(parts), FAN_IN)]
    if (total := parts[0].compute()[0]) is None:
        raise ValueError("X has no rows, or sample_weight is zero for every row.")
    return list(total)


def _by_partition(function: Callable[..., Any], X: Any, weight: Any) -> list[Any]:
    """Delayed calls on each partition of X, with its weights if there are any."""
    import dask

    is_series = hasattr(weight, "to_dask_array")
    if weight is None or np.isscalar(weight) or (is_series and weight.npartitions == X.npartitions):
        return list(boxes_of(function, X, *[weight] * is_series).to_delayed())
    if is_series:
        weight = weight.to_dask_array(lengths=True)
    elif not is_dask(weight):
        weight = as_floats("sample_weight", weight, 1)
    elif np.isnan(weight.shape[0]):
        weight = weight.copy().compute_chunk_sizes()
    # Dask may fuse small partitions, and differently in each query, so these very ones are counted.
    parts = X.to_delayed()
    edges = np.cumsum([0, *dask.compute(*map(dask.delayed(len), parts))])
    if edges[-1] != len(weight):
        raise ValueError(f"sample_weight has {len(weight)} entries, but X has {edges[-1]} rows.")
    spans = zip(parts, edges, edges[1:], strict=False)
    return [dask.delayed(function)(part, weight[start:end]) for part, start, end in spans]


def _of_partition(summary: Summary, table: Any, weight: Any = None) -> Any:
    """In a box, which is what Dask expects of a partition of an array."""
    box = np.empty(1, object)
    with FILTER_LOCK:
        if len(table) and (weight is None or np.any(weight != 0)):
            box[0] = summary(as_table(table), check_sample_weight(weight, len(table)))
    return box


def _merged(thin: bool, *boxes: Any) -> list[Any]:
    lists = [box[0] for box in boxes if box[0] is not None]
    return [[Tally.merged(own, thin) for own in zip(*lists, strict=True)] if lists else None]


def encoded_lazily(encoding: Encoding, X: Any) -> Any:
    """A Dask table of floats, with the rows' labels."""
    encode = partial(_encoded, encoding)
    return X[encoding.names].map_partitions(encode, meta=encode(X._meta))


def _encoded(encoding: Encoding, table: Any) -> Any:
    if len(table) == 0:
        return type(table)(np.zeros((0, encoding.source.size)), table.index)
    with FILTER_LOCK:
        return type(table)(as_dense(encoding.apply(as_table(table))), table.index)

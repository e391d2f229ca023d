"""Carries the compiled solver's requests to the partitions of a Dask collection."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from wdro_fw._native import core
from wdro_fw.data.arrays import Array
from wdro_fw.data.dataset import Dataset
from wdro_fw.data.matrix import view_rows
from wdro_fw.data.partitioned.dataset import PartitionedDataset
from wdro_fw.data.partitioned.reader import BlockReader
from wdro_fw.exceptions import Refusal
from wdro_fw.solvers.linear.partition_products import distant_rows

# A divergence ball holds about 200 bytes for each row in the client.
MOST_ROWS = 50_000_000


def rows_for_core(
    data: Dataset, is_reweighted: bool
) -> tuple[tuple[core.Rows, Array, Array], PartitionedDataset | None]:
    """What the core reads in place; and the partitions to ask, if those rows are only its start."""
    some = data.subsample
    if not isinstance(data, PartitionedDataset):
        return (some.rows, some.y, some.weight), None
    if not is_reweighted:
        return (some.rows, some.y, some.weight), data
    if data.whole.n_rows > MOST_ROWS:
        raise Refusal(f"on Dask, it takes a divergence ball on at most {MOST_ROWS:,} rows")
    return distant_rows(data), None


def ask_partitions(
    data: PartitionedDataset,
    describe: Callable[..., Any],
    program: Callable[[], Any],
    request: Any,
    most: int,
) -> Array | None:
    """`describe(rows, target, weight)` and `program` make compiled objects, and can be pickled."""
    context = data.read, data.whole.total, describe, program, request.fields
    if not request.is_band:
        return np.asarray(data.blocks.reduce(partial(_answer, *context), _added))
    # Each partition adds a few merged rows.
    most += 4 * data.blocks.X.numblocks[0]
    band = data.blocks.reduce(partial(_band, most, *context), partial(_stacked, most))
    return None if band is None else np.concatenate(band)


def _answer(
    read: BlockReader, total: float, describe: Any, program: Any, fields: Any, _: int, *given: Any
) -> Array | None:
    if (block := read(*given)) is None:
        return None
    X, y, weight = block
    return np.asarray(core.answer(fields, describe(view_rows(X), y, weight / total), program()))


def _added(parts: list[Array | None]) -> Array | None:
    given = [part for part in parts if part is not None]
    return np.sum(given, axis=0) if given else None


def _band(most: int, *context: Any) -> list[Array] | None:
    rows = _answer(*context)
    return [] if rows is None else _stacked(most, [[rows]])


def _stacked(most: int, parts: list[list[Array] | None]) -> list[Array] | None:
    """None once there are too many rows, so that no message is larger than a band may be."""
    if any(part is None for part in parts):
        return None
    pieces = [piece for part in parts for piece in part or []]
    return pieces if sum(map(len, pieces)) <= most else None

"""Rows from a Dask collection for a model that is fitted in memory."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.matrix import as_dense
from wdro_fw.data.partitioned.blocks import Blocks
from wdro_fw.data.partitioned.dataset import PartitionedDataset, read_partitions
from wdro_fw.data.partitioned.reader import BlockReader
from wdro_fw.data.targets import Responses

MOST_ROWS, MOST_ENTRIES = 500_000, 25_000_000
ROWS_PER_LEVEL = 500


def sampled_cases(X: Any, y: Any, names: Sequence[str] | None) -> tuple[Any, Array]:
    """Evenly spread rows, and more of each rare level. A choice by X biases no model of y."""
    read = BlockReader(Responses(), None, names)
    data = read_partitions(Blocks.of(X, y, None), read, True, 1)
    if not isinstance(data, PartitionedDataset):
        return data.X, data.y
    size, mean = min(MOST_ROWS, MOST_ENTRIES / data.n_features), data.mean
    is_level = (data.variance > 0) & np.isclose(data.variance, mean * (1 - mean), 1e-9, 0)
    wanted = min(ROWS_PER_LEVEL, size / data.n_features)
    rare = np.flatnonzero(is_level & (size * mean < wanted))
    chance = partial(_chance, size, rare, wanted / mean[rare])
    return data.numbering.fetch(data.blocks, chance)[:2]


def _chance(size: float, rare: IndexArray, sizes: Array, X: Any, n_rows: IndexArray) -> Array:
    return np.asarray((as_dense(X[:, rare]) * sizes).max(axis=1, initial=size) / n_rows)

"""X in partitions, for a solve that holds every row's loss and weight in the client.

A divergence ball needs that: the weight of one row depends on the losses of all the others.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from wdro_fw._native import core
from wdro_fw.data.arrays import Array
from wdro_fw.data.matrix import as_dense, as_matrix, view_rows
from wdro_fw.data.partitioned.blocks import Blocks, joined
from wdro_fw.data.partitioned.dataset import PartitionedDataset
from wdro_fw.data.partitioned.reader import BlockReader


def distant_rows(data: PartitionedDataset) -> tuple[core.Rows, Array, Array]:
    """The compiled view of X, with the y and the weight of every row."""
    parts = data.blocks.reduce(partial(_outcomes, data.read), joined, with_X=False)
    # A partition of no weight was never checked, and may hold anything.
    used = [k for k, (_, weight) in enumerate(parts) if weight.any()]
    y, weight = (np.concatenate([parts[k][side] for k in used]) for side in (0, 1))
    blocks = Blocks(data.blocks.X.blocks[used], data.blocks.y.blocks[used], None)
    passes = Passes(blocks, tuple(len(parts[k][0]) for k in used))
    return core.distant_rows(passes, y.size, data.n_features), y, weight / data.whole.total


def _outcomes(read: BlockReader, _: int, __: None, y: Any, weight: Any) -> list[Any]:
    return [read.outcomes(y, weight)]


@dataclass(frozen=True)
class Passes:
    """The methods of the core's `Rows`, which see X less `center`."""

    blocks: Blocks
    sizes: tuple[int, ...]

    def multiply(self, center: Array, coef: Array) -> Array:
        return np.concatenate(self._each(lambda X, _: view_rows(X).multiply(center, coef, 1)))

    def multiply_squares(self, center: Array, factor: Array) -> Array:
        parts = self._each(lambda X, _: view_rows(X).multiply_squares(center, factor, 1))
        return np.concatenate(parts)

    def weighted_sum(self, center: Array, weight: Array) -> Array:
        parts = self._each(
            lambda X, w: view_rows(X).multiply_transposed(center, w, 1), weight, _sum
        )
        return parts[0]

    def gram(self, center: Array, weight: Array) -> Array:
        return self._each(partial(_gram, center), weight, _sum)[0]

    def gather(self, center: Array, is_chosen: Array) -> Array:
        return np.vstack(self._each(lambda X, own: as_dense(X[own > 0]) - center, is_chosen))

    def _each(
        self,
        function: Callable[[Any, Any], Array],
        by_row: Array | None = None,
        merge: Callable[[list[Any]], Any] = joined,
    ) -> list[Array]:
        import dask.array as da

        lazy = None if by_row is None else da.from_array(by_row, (self.sizes,), name=False)
        return list(replace(self.blocks, weight=lazy).reduce(partial(_of_block, function), merge))


def _of_block(function: Callable[..., Array], _: int, X: Any, y: Any, by_row: Any) -> list[Array]:
    return [function(as_matrix(X), by_row)]


def _sum(lists: list[list[Array]]) -> list[Any]:
    return [sum(joined(lists))]


def _gram(center: Array, X: Any, weight: Array) -> Array:
    rows = view_rows(X)
    sums = rows.multiply_transposed(center, weight, 1)[:, None]
    return np.block([[rows.scatter_matrix(center, weight, 1), sums], [sums.T, weight.sum()]])

"""Picks rows and folds by each row's number in its class, so that the partitioning never matters.

Only rows of some weight are numbered. Responses count as one class.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.dataset import evenly_spread
from wdro_fw.data.matrix import as_dense
from wdro_fw.data.partitioned.blocks import Blocks, joined
from wdro_fw.data.partitioned.reader import BlockReader

#: The chance with which each row of a block is taken, from its X and the size of its class.
Chance = Callable[[Any, IndexArray], Array]


@dataclass(frozen=True)
class Numbering:
    """`starts[k, c]` rows of class c come before block k. The last row holds the classes' sizes."""

    read: BlockReader
    starts: IndexArray

    @classmethod
    def of(cls, blocks: Blocks, read: BlockReader) -> Self:
        counts = blocks.reduce(partial(_class_counts, read), joined, with_X=False)
        return cls(read, np.cumsum([0 * counts[0], *counts], axis=0))

    def places(self, k: int, y: Array, weight: Array) -> tuple[Array, IndexArray]:
        """Each row's place between 0 and 1, and the size of its class. Unused rows are at 1."""
        codes, places = _class_codes(self.read, y), np.ones(y.size)
        for code, first in enumerate(self.starts[k].tolist()):
            own = np.flatnonzero((codes == code) & (weight > 0))
            places[own] = evenly_spread(first, own.size) / 2**32
        return places, self.starts[-1][codes]

    def fetch(self, blocks: Blocks, chance: Chance) -> tuple[Array, Array, Array]:
        """X, y and the weights of the rows that are taken, in their order."""
        parts = blocks.reduce(partial(_taken, self, chance), joined)
        X, y, weight = map(np.concatenate, zip(*parts, strict=True))
        return X, y, weight

    def fold(self, blocks: Blocks, fold: int, count: int) -> tuple[Any, Any]:
        """Lazy weights for training and for testing. The only row of a class is never held out."""
        weights = partial(_fold_weights, self, fold, count)
        return blocks.map(partial(weights, False), False), blocks.map(partial(weights, True), False)


def _class_codes(read: BlockReader, y: Array) -> IndexArray:
    return y.clip(0).astype(np.intp) if read.target.has_labels else np.zeros(y.size, np.intp)


def _class_counts(read: BlockReader, _: int, __: None, y: Any, weight: Any) -> list[IndexArray]:
    n_classes = len(read.classes) if read.target.has_labels else 1
    y, weight = read.outcomes(y, weight)
    return [np.bincount(_class_codes(read, y)[weight > 0], minlength=n_classes)]


def _taken(numbering: Numbering, chance: Chance, k: int, *given: Any) -> list[tuple[Array, ...]]:
    if (block := numbering.read(*given)) is None:
        return []
    X, y, weight = block
    places, sizes = numbering.places(k, y, weight)
    is_taken = places < np.minimum(chance(X, sizes), 1)
    return [(as_dense(X[is_taken]).astype(X.dtype), y[is_taken], weight[is_taken])]


def _fold_weights(
    numbering: Numbering, fold: int, count: int, is_test: bool, k: int, *given: Any
) -> Array:
    y, weight = numbering.read.outcomes(*given[1:])
    places, sizes = numbering.places(k, y, weight)
    is_held_out = (np.floor(places * count) == fold) & (sizes > 1)
    return np.asarray(weight * (is_held_out == is_test))

"""Checks and encodes the targets and weights of blocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wdro_fw.data.arrays import Array, unmasked
from wdro_fw.data.labels import check_labels, find_classes, listed, sorted_labels
from wdro_fw.data.matrix import as_matrix
from wdro_fw.data.partitioned.blocks import Blocks, joined
from wdro_fw.data.targets import Target
from wdro_fw.data.weights import ClassSizes, check_sample_weight, class_sums


def read_classes(blocks: Blocks) -> tuple[Any, ClassSizes]:
    """The sorted labels, and the size of each. It reads y and the weights alone."""
    labels, sums = zip(*blocks.reduce(_label_sums, joined, with_X=False), strict=True)
    tidy = check_labels(np.fromiter(labels, object), len(labels))
    classes = find_classes(tidy, None)
    pooled = np.zeros((len(classes), 3))
    np.add.at(pooled, np.searchsorted(classes, tidy), sums)
    return classes, ClassSizes.of(pooled)


def _is_weightless(y: Any, weight: Any) -> bool:
    return len(y) == 0 or (weight is not None and bool(np.all(unmasked(weight) == 0)))


def _label_sums(_: int, __: None, y: Any, weight: Any) -> list[tuple[Any, Array]]:
    if _is_weightless(y, weight):
        return []
    labels, codes = sorted_labels(check_labels(y, len(y)), "y", return_inverse=True)
    sums = class_sums(codes, check_sample_weight(weight, len(y)), len(labels))
    return [pair for pair in zip(listed(labels), sums, strict=True) if pair[1][0] > 0]


@dataclass(frozen=True)
class BlockReader:
    """Checks and encodes one block, on its worker."""

    target: Target
    classes: Any
    names: Sequence[str] | None

    def __call__(self, X: Any, y: Any, weight: Any) -> tuple[Any, Array, Array] | None:
        """None if the block has no row of any weight."""
        if _is_weightless(y, weight):
            return None
        return as_matrix(X), *self.outcomes(y, weight)

    def outcomes(self, y: Any, weight: Any) -> tuple[Array, Array]:
        """The coded y and the weights. In a block of no weight, both are zero."""
        if _is_weightless(y, weight):
            return np.zeros(len(y)), np.zeros(len(y))
        y = self.target.encode(self.target.check(y, len(y), self.classes), self.classes)
        return y, check_sample_weight(weight, len(y))

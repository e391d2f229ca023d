"""Reads X with its y and weights, whether they are in memory or in Dask collections."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from wdro_fw.data.arrays import Array
from wdro_fw.data.dataset import Dataset
from wdro_fw.data.labels import (
    check_known_labels,
    check_labels,
    find_classes,
    listed,
    sorted_labels,
)
from wdro_fw.data.matrix import as_matrix
from wdro_fw.data.partitioned.blocks import Blocks, is_dask, read_together
from wdro_fw.data.partitioned.dataset import read_partitions
from wdro_fw.data.partitioned.reader import BlockReader, read_classes
from wdro_fw.data.partitioned.sample import sampled_cases
from wdro_fw.data.targets import Target
from wdro_fw.data.vectors import check_responses
from wdro_fw.data.weights import ClassSizes, are_counts, check_sample_weight, class_sums


def read_cases(
    matrix: Any, y: Any, weight: Any, target: Target, classes: Any = None
) -> tuple[Any, Any, Any]:
    """The three, row for row. y is checked now, or if it is lazy, in each pass."""
    matrix, y, weight = read_together(matrix, y, weight)
    return matrix, y if is_dask(matrix) else target.check(y, matrix.shape[0], classes), weight


def responses_in_memory(matrix: Any, y: Any, names: Sequence[str] | None) -> tuple[Any, Array]:
    """The matrix and its checked responses. A large Dask collection gives a sample."""
    if is_dask(matrix):
        matrix, y = sampled_cases(matrix, y, names)
    return matrix, check_responses(y, matrix.shape[0])


def read_dataset(
    cases: tuple[Any, Any, Any],
    target_for: Callable[[Any], Target],
    centered: bool,
    n_threads: int | None,
    names: Sequence[str] | None,
    classes: Any = None,
) -> tuple[Dataset, Any]:
    """With the sorted labels, which are found unless they are given. Responses have None.

    `cases` are X, y and the weights. `target_for(classes)` codes y, and takes None until they are
    known.
    """
    (X, y, weight), target = cases, target_for(classes)
    finds_classes = target.has_labels and classes is None
    if is_dask(X):
        blocks = Blocks.of(X, y, weight)
        classes, sizes = read_classes(blocks) if finds_classes else (classes, None)
        read = BlockReader(target_for(classes), classes, names)
        data = read_partitions(blocks, read, centered, n_threads)
        data.class_sizes = sizes
        return data, classes
    X = as_matrix(X)
    y = target.check(y, X.shape[0], classes)
    if finds_classes:
        classes = find_classes(y, weight)
    elif classes is not None:
        check_known_labels(y, classes, weight)
    y = target_for(classes).encode(y, classes)
    return Dataset(X, y, weight, n_threads=n_threads, feature_names=names), classes


def weigh_classes(
    cases: tuple[Any, Any, Any], factors: Callable[[list[Any], Array], Array], is_fit: bool
) -> tuple[Any, ClassSizes]:
    """The weights of `read_cases`, each times its class's `factors(labels, total weights)`."""
    X, y, given = cases
    if is_dask(X):
        blocks = Blocks.of(X, y, given)
        classes, sizes = read_classes(blocks)
        by_class = factors(listed(classes), sizes.total)
        lazy = blocks.y.map_blocks(partial(_weights_of, classes, by_class), meta=np.empty(0))
        if blocks.weight is not None:
            lazy = lazy * blocks.weight.astype(np.float64)
        return lazy, sizes.times(by_class)
    weight = check_sample_weight(given, len(y))
    # New rows may hold a class that the fit left out, for its weight of 0.
    classes = find_classes(y, given) if is_fit else sorted_labels(y, "y")
    positions = np.searchsorted(classes, y).clip(max=len(classes) - 1)
    # Only counts have a scale that matters. The squares of other weights must not overflow.
    relative = weight if are_counts(weight) else weight / weight.max()
    sizes = ClassSizes.of(class_sums(positions, relative, len(classes)))
    by_class = factors(listed(classes), sizes.total)
    return weight * by_class[positions], sizes.times(by_class)


def _weights_of(classes: Any, by_class: Array, y: Any) -> Array:
    labels = check_labels(y, len(y), classes) if len(y) else classes[:0]
    return by_class[np.searchsorted(classes, labels).clip(max=len(classes) - 1)]

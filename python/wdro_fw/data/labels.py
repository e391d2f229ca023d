"""Reads the labels of classes and actions."""

from collections import Counter
from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite

from wdro_fw.data.checks import literal, some_of
from wdro_fw.data.spelling import plain_text
from wdro_fw.data.vectors import as_column
from wdro_fw.data.weights import check_sample_weight

MOST_CLASSES = 100


def respelt(label: Any, known: list[Any]) -> Any:
    """The known label that is the same text, if there is one."""
    if not isinstance(label, str) or label in known:
        return label
    alike = (k for k in known if isinstance(k, str) and plain_text(k) == plain_text(label))
    return next(alike, label)


def listed(labels: Any) -> list[Any]:
    """Python's own values, except for dates and durations, which might turn into integers."""
    return list(labels) if labels.dtype.kind in "mM" else labels.tolist()


def check_labels(y: Any, n_rows: int, known: Any = None, role: str = "y") -> Any:
    """Texts with the same `plain_text` become one label.

    It is spelt as in `known`, or else in the most common way.
    """
    array, _ = as_column(y, n_rows, role)
    if array.dtype.kind in "OU":
        counts = Counter(items := array.tolist())
        given = [] if known is None else known.tolist()
        if texts := [v for v in [*given, *dict(counts.most_common())] if isinstance(v, str)]:
            preferred = {plain_text(text): text for text in reversed(texts)}
            spelt = {text: preferred[plain_text(text)] for text in set(texts) - set(given)}
            if all(text == spelling for text, spelling in spelt.items()):
                return array
            return np.fromiter((spelt.get(item, item) for item in items), object)
        if not any(isinstance(item, tuple) for item in counts):
            array = np.array(items)
    if array.dtype.kind == "f":
        assert_all_finite(array, input_name=role)
    return array


def check_known_labels(y: Any, classes: Any, sample_weight: Any) -> None:
    """A row of no weight may have any label, as in the fit."""
    counted = y[check_sample_weight(sample_weight, len(y)) > 0]
    if unknown := set(listed(counted)) - set(listed(classes)):
        raise ValueError(
            "y has labels that the fit did not see, or saw only with the weight 0: "
            f"{some_of(sorted(unknown, key=str))}. Drop their rows, or give them the weight 0."
        )


def sorted_labels(labels: Any, role: str, **options: Any) -> Any:
    """`numpy.unique`, with an error that names the types that cannot be compared."""
    try:
        return np.unique(labels, **options)
    except TypeError as error:
        types = sorted({type(label).__name__ for label in labels})
        raise ValueError(
            f"The labels in {role} must be of one type, which can be sorted; got {some_of(types)}."
        ) from error


def find_classes(y: Any, sample_weight: Any) -> Any:
    """The sorted labels of the rows that have any weight."""
    classes = sorted_labels(y[check_sample_weight(sample_weight, len(y)) > 0], "y")
    if classes.dtype.kind == "f" and (classes % 1).any():
        raise ValueError(
            "Unknown label type: continuous. y has fractions, where a classifier needs labels. If "
            "it is a quantity, use a regressor."
        )
    if len(classes) < 2:
        raise ValueError(
            f"y has only one class, {literal(classes.tolist()[0])}; a classifier needs two."
        )
    if len(classes) > MOST_CLASSES:
        raise ValueError(
            f"y has {len(classes):,} classes, and the limit is {MOST_CLASSES}, since the penalty "
            "compares every pair. If y is a quantity, use a regressor."
        )
    return classes

"""Turns what users pass as (X, y) into a dataset for a loss."""

from collections import Counter
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from wdro_fw._checks import Array
from wdro_fw.contracts.loss import Loss
from wdro_fw.data import check_sample_weight

MOST_CLASSES = 100

# Finiteness is left to the first compiled pass, which names the column.
MATRIX_FORMAT: dict[str, Any] = {
    "accept_sparse": "csr",
    "dtype": [np.float64, np.float32],
    "ensure_all_finite": False,
}


def empty_rows(values: Any) -> Any:
    """Which entries are None, NaN, null or blank."""
    series = nw.from_native(values, series_only=True, pass_through=True)
    is_null = series.is_null().to_numpy() if isinstance(series, nw.Series) else False
    array = np.ravel(values)
    if array.dtype.kind == "f":
        return np.isnan(array)
    if array.dtype.kind not in "OU":
        return np.zeros(array.size, bool) | is_null
    items = np.where(is_null, np.array(None), array).tolist()
    blank = set(filter(_is_blank, set(items)))
    return np.array([item in blank for item in items] if blank else np.zeros(len(items)), bool)


def _is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    # NaN differs from itself, and pandas' NA gives NA again.
    differs = value != value
    return value is None or not isinstance(differs, bool | np.bool_) or bool(differs)


def _as_column(y: Any, n_rows: int, role: str) -> tuple[Any, str]:
    """A one-dimensional array with no empty entry, and how to name it in an error."""
    if y is None:
        raise ValueError(f"Fitting requires {role} to be passed, but the target {role} is None.")
    if nw.dependencies.is_into_dataframe(y) and y.shape[1] == 1:
        y = next(nw.from_native(y, eager_only=True).iter_columns()).to_native()
    name = f"{role} (the column {y.name!r})" if getattr(y, "name", None) else role
    array = column_or_1d(np.asarray(y), input_name=role, warn=True)
    if len(array) != n_rows:
        raise ValueError(
            f"X and {role} have inconsistent numbers of samples: {n_rows} and {len(array)}."
        )
    if (is_empty := empty_rows(y if hasattr(y, "name") else array)).any():
        raise ValueError(
            f"{name} contains NaN or empty cells: {is_empty.sum():,} of them, the first in row "
            f"{is_empty.argmax()}. It is never imputed: drop those rows, or fill them in."
        )
    return array, name


def check_responses(y: Any, n_rows: int) -> Array:
    array, name = _as_column(y, n_rows, "y")
    try:
        if array.dtype.kind in "mM":
            raise TypeError("it holds dates or durations")
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers, so convert it: {error}.") from error
    return np.asarray(check_array(array, ensure_2d=False, input_name="y"))


def check_labels(y: Any, n_rows: int, known: Any = None, role: str = "y") -> Any:
    """Texts that differ only in the spaces around them become one label.

    It is spelt as in `known`, or else in the most common way.
    """
    array, _ = _as_column(y, n_rows, role)
    if array.dtype.kind not in "OU":
        return check_array(array, ensure_2d=False, dtype=None, input_name=role)
    items = array.tolist()
    spellings = [*([] if known is None else known.tolist()), *dict(Counter(items).most_common())]
    texts = [text for text in spellings if isinstance(text, str)]
    if not texts:
        return np.array(items)
    preferred = {text.strip(): text for text in reversed(texts)}
    changes = {text: preferred[text.strip()] for text in texts if preferred[text.strip()] != text}
    return np.array([changes.get(item, item) for item in items], object) if changes else array


def check_target(y: Any, n_rows: int, loss: Loss, known: Any = None) -> Any:
    return check_responses(y, n_rows) if loss.kind == "residual" else check_labels(y, n_rows, known)


def find_classes(y: Any, sample_weight: Any) -> Any:
    """The sorted labels of the rows that have any weight."""
    try:
        classes = np.unique(y[check_sample_weight(sample_weight, len(y)) > 0])
    except TypeError as error:
        raise ValueError("The labels in y must be of one type, with none missing.") from error
    check_classification_targets(classes[:20])
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}; a classifier needs two.")
    if len(classes) > MOST_CLASSES:
        raise ValueError(
            f"y has {len(classes):,} classes, and the limit is {MOST_CLASSES}, since the penalty "
            "compares every pair. If y is a quantity, use a regressor."
        )
    return classes


def loss_for_classes(loss: Loss, n_classes: int) -> Loss:
    if n_classes == 2 or loss.kind == "multiclass":
        return loss
    if not loss.provides("multiclass"):
        raise ValueError(
            f"Only binary classification is supported by the {type(loss).__name__} loss, and y has "
            f'{n_classes} classes. Use loss="logistic", or sklearn.multiclass.OneVsRestClassifier.'
        )
    return loss.multiclass()


def encode_labels(y: Any, classes: Any, loss: Loss) -> Array:
    """-1 and +1 for a margin loss, and otherwise positions in `classes`."""
    position = np.searchsorted(classes, y).clip(max=len(classes) - 1).astype(np.float64)
    return np.asarray(2 * position - 1 if loss.kind == "margin" else position)

"""Turns what users pass as (X, y) into a dataset for a loss."""

import re
import unicodedata
import warnings
from collections import Counter
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import assert_all_finite, check_array

from wdro_fw.contracts.loss import Loss
from wdro_fw.data.checks import FILTER_LOCK, Array, as_array, some_of, unmasked
from wdro_fw.data.dataset import check_sample_weight, levelled

MOST_CLASSES = 100
SPACES = re.compile("[\u00a0\u2000-\u200a\u202f\u205f\u3000]")


def as_matrix(X: Any, must_be_finite: bool = False) -> Any:
    """A float array or a CSR matrix without duplicates. Masked cells become NaN.

    A fit leaves finiteness to its first compiled pass, which names the column.
    """
    X = unmasked(X)
    if sparse.issparse(X) and not (X := X.tocsr()).has_canonical_format:
        # SciPy would sum the duplicates in place, even to compare or convert the matrix.
        X = X.copy()
        X.sum_duplicates()
    if type(X) in (np.ndarray, np.memmap) and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        X = np.asarray(X, np.float32 if X.dtype.type is np.float32 else np.float64)
    else:
        with FILTER_LOCK:
            dtypes = [np.float64, np.float32]
            X = check_array(X, "csr", dtype=dtypes, ensure_all_finite=False, input_name="X")
    if must_be_finite:
        assert_all_finite(X, input_name="X")
    return X


def plain_text(text: str) -> str:
    """One spelling for texts that look the same. NFKC would go further, and merge m² with m2."""
    return SPACES.sub(" ", unicodedata.normalize("NFC", text)).strip()


def respelt(label: Any, known: list[Any]) -> Any:
    """The known label that is the same text, if there is one."""
    if not isinstance(label, str) or label in known:
        return label
    alike = (k for k in known if isinstance(k, str) and plain_text(k) == plain_text(label))
    return next(alike, label)


def listed(labels: Any) -> list[Any]:
    """Python's own values, except for dates and durations, which might turn into integers."""
    return list(labels) if labels.dtype.kind in "mM" else labels.tolist()


def empty_rows(values: Any) -> Any:
    """Which entries are None, NaN, NaT, null, masked or blank."""
    with FILTER_LOCK:
        series = nw.from_native(values, series_only=True, pass_through=True)
        is_null = series.is_null().to_numpy() if isinstance(series, nw.Series) else False
    array = as_array(values).ravel()
    if array.dtype.kind in "fmM":
        return np.isnan(array)
    if array.dtype.kind not in "OUT":
        return np.zeros(array.size, bool) | is_null
    items = np.where(is_null, np.array(None), array.astype(object)).tolist()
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
    with FILTER_LOCK:
        if nw.dependencies.is_into_dataframe(y) and y.shape[1] == 1:
            y = next(nw.from_native(y, eager_only=True).iter_columns()).to_native()
    name = f"{role} (the column {y.name!r})" if getattr(y, "name", None) else role
    array = _as_vector(y, name)
    if len(array) != n_rows:
        raise ValueError(
            f"X and {role} have inconsistent numbers of samples: {n_rows} and {len(array)}."
        )
    try:
        is_empty = empty_rows(y if hasattr(y, "name") else array)
    except TypeError as error:
        raise ValueError(f"{name} must hold one value per row, not lists or records.") from error
    if is_empty.any():
        raise ValueError(
            f"{name} contains NaN or empty cells: {is_empty.sum():,} of them, the first in row "
            f"{is_empty.argmax()}. It is never imputed: drop those rows, or fill them in."
        )
    return array, name


def _as_vector(y: Any, name: str) -> Any:
    try:
        array = as_array(y, as_objects=True)
    except ValueError as error:
        raise ValueError(f"{name} must hold one value per row, not lists or records.") from error
    if array.shape[1:] == (1,):
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. Please change the shape "
            f"of {name} to (n_samples,), for example using ravel().",
            DataConversionWarning,
            stacklevel=2,
        )
    elif array.ndim != 1:
        given = f"an array of shape {array.shape}" if array.ndim else f"a {type(y).__name__}"
        raise ValueError(f"{name} should be a 1d array, got {given} instead.")
    if array.dtype.kind in "cV":
        kind = "Complex data" if array.dtype.kind == "c" else "Records"
        raise ValueError(f"{kind} not supported: {name} has the type {array.dtype}.")
    if array.dtype.kind == "T":
        return array.ravel().astype(object)
    return array.ravel().astype(array.dtype.newbyteorder("="), copy=False)


def check_responses(y: Any, n_rows: int) -> Array:
    """Responses that are constant apart from rounding are made constant."""
    array, name = _as_column(y, n_rows, "y")
    try:
        if array.dtype.kind in "mM":
            raise TypeError("it holds dates or durations")
        array = array if array.dtype == np.float32 else array.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must hold numbers, so convert it: {error}.") from error
    assert_all_finite(array, input_name="y")
    return np.asarray(levelled(array), np.float64)


def check_labels(y: Any, n_rows: int, known: Any = None, role: str = "y") -> Any:
    """Texts with the same `plain_text` become one label.

    It is spelt as in `known`, or else in the most common way.
    """
    array, _ = _as_column(y, n_rows, role)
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


def check_target(y: Any, n_rows: int, loss: Loss, known: Any = None) -> Any:
    return check_responses(y, n_rows) if loss.kind == "residual" else check_labels(y, n_rows, known)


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

"""Reads an argument that has one value per row, such as y."""

import warnings
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import assert_all_finite

from wdro_fw.data.arrays import Array, as_array
from wdro_fw.data.checks import literal, some_of
from wdro_fw.data.filter_lock import FILTER_LOCK
from wdro_fw.data.frames import as_table
from wdro_fw.data.rounding import levelled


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


def as_column(y: Any, n_rows: int, role: str) -> tuple[Any, str]:
    """A one-dimensional array with no empty entry, and how to name it in an error."""
    if y is None:
        raise ValueError(f"Fitting requires {role} to be passed, but the target {role} is None.")
    with FILTER_LOCK:
        if (table := as_table(y)) is not None:
            check_one_column(role, table.shape, table.columns)
            y = next(table.iter_columns()).to_native()
    name = f"{role} (the column {literal(y.name)})" if getattr(y, "name", None) else role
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


def check_one_column(name: str, shape: tuple[int, ...], columns: list[Any] | None = None) -> None:
    if len(shape) == 2 and shape[1] != 1:
        named = f" ({some_of(columns)})" if columns else ""
        remedy = " To predict several, fit a model for each, as sklearn.multioutput does."
        raise ValueError(
            f"{name} should be a 1d array with one value per row, but has {shape[1]:,} columns"
            f"{named}. Pass one of them.{remedy * name.startswith('y')}"
        )


def _as_vector(y: Any, name: str) -> Any:
    try:
        array = as_array(y, as_objects=True)
    except ValueError as error:
        raise ValueError(f"{name} must hold one value per row, not lists or records.") from error
    check_one_column(name, array.shape)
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
    array, name = as_column(y, n_rows, "y")
    try:
        if array.dtype.kind in "mM":
            raise TypeError("it holds dates or durations")
        array = array if array.dtype == np.float32 else array.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must hold numbers, so convert it: {error}.") from error
    assert_all_finite(array, input_name="y")
    return np.asarray(levelled(array), np.float64)

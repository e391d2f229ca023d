"""Array types, and the reading of single arguments, with errors that name the argument."""

import math
import operator
import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from decimal import Decimal
from itertools import zip_longest
from numbers import Integral, Real
from threading import RLock
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
IndexArray = NDArray[np.intp]
Mask = NDArray[np.bool_]

# scikit-learn and pandas swap the process's warning filters inside many calls. When two threads
# overlap there, the second restores the first one's filters, for good. So those calls take this
# lock. Never wait for another thread while holding it, as a Dask computation would.
FILTER_LOCK = RLock()
if hasattr(os, "register_at_fork"):
    # A child would inherit the lock from a thread that it does not have.
    os.register_at_fork(
        before=FILTER_LOCK.acquire,
        after_in_parent=FILTER_LOCK.release,
        after_in_child=FILTER_LOCK.release,
    )


def check_number(
    name: str, value: Any, low: float = 0, high: float = math.inf, closed: str = "[)"
) -> float:
    """Return `value` as a float if it lies in the interval; `closed` gives the two brackets."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        above = number >= low if closed[0] == "[" else number > low
        below = number <= high if closed[1] == "]" else number < high
        if above and below:
            return number
    raise ValueError(
        f"{name} must be a number in {closed[0]}{low:g}, {high:g}{closed[1]}; got {value!r}."
    )


def check_count(name: str, value: Any) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1:
        return min(int(value), 2**31 - 1)
    raise ValueError(f"{name} must be a whole number of at least 1; got {value!r}.")


def check_flag(name: str, value: Any) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    raise ValueError(f"{name} must be True or False; got {value!r}.")


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def _is_series(value: Any) -> bool:
    return hasattr(value, "to_dict") and hasattr(value, "index") and np.ndim(value) == 1


def _are_positions(labels: list[Any]) -> bool:
    """As pandas gives to whatever has no labels."""
    return labels == list(range(len(labels)))


def keyed(value: Any, keys: Any = ()) -> Any:
    """A pandas Series as a mapping, unless its labels are integers that do not refer to `keys`.

    A label stands for the key that is written in the same way, as 501 does for "501".
    """
    if not _is_series(value):
        return value
    spelt, labels = {str(key): key for key in keys}, value.index.tolist()
    texts = set(map(str, labels))
    if value.index.dtype.kind in "iu":
        refers = texts == set(spelt) if _are_positions(labels) else texts & set(spelt)
        if not refers:
            return value
    return {spelt.get(str(label), label): item for label, item in value.to_dict().items()}


def labels_of(value: Any) -> list[Any] | None:
    """The columns of a table, the labels of a Series, or the keys of a mapping."""
    if isinstance(value, Mapping):
        return list(value)
    if _is_series(value):
        return list(value.index)
    return list(value.columns) if hasattr(value, "columns") else None


def label_order(name: str, labels: list[Any] | None, columns: Any) -> list[int] | None:
    """The positions of `labels` in the order of `columns`, or None to leave them as they are.

    One further label, such as that of the response, goes last.
    """
    if labels is None or columns is None:
        return None
    texts, names = list(map(str, labels)), list(map(str, columns))
    places = {text: j for j, text in enumerate(names)}
    if all(text not in places or text == wanted for text, wanted in zip_longest(texts, names)):
        return None
    n_shared = len(places.keys() & texts)
    if n_shared == len(columns) and len(texts) - n_shared <= 1 and len(set(texts)) == len(texts):
        return sorted(range(len(texts)), key=lambda k: places.get(texts[k], len(places)))
    if _are_positions(labels):
        return None
    raise ValueError(
        f"{name} is labelled {some_of(labels)} where the columns are {some_of(list(columns))}. "
        "Give it one entry for each of them, or pass an array to go by position."
    )


def by_label(name: str, given: Any, columns: Any) -> Any:
    """`given` itself, or if it is labelled in another order, an array in that of `columns`."""
    if isinstance(given, list | tuple):
        if not any(map(labels_of, given)):
            return given
        rows = [by_label(name, row, columns) for row in given]
        return given if all(map(operator.is_, rows, given)) else rows
    order = label_order(name, labels_of(given), columns)
    return given if order is None else as_array(values_of(given))[..., order]


def values_of(given: Any) -> Any:
    """The values of a mapping to scalars. Anything else is left as it is."""
    is_named = isinstance(given, Mapping) and all(map(np.isscalar, given.values()))
    return list(given.values()) if is_named else given


def check_same_order(
    name: str, index: Any, other_name: str, other: Any, is_lazy: bool = False
) -> None:
    """Refuse two pandas indexes that hold the same row labels in different orders."""
    if len(index) != len(other) or index.equals(other) or index.nlevels != other.nlevels:
        return
    both = index.to_flat_index().append(other.to_flat_index())
    codes, other_codes = both.factorize(use_na_sentinel=False)[0].reshape(2, -1)
    differs = codes != other_codes
    if differs.any() and np.array_equal(np.bincount(codes), np.bincount(other_codes)):
        row = int(differs.argmax())
        first, second = both[[row, row + len(index)]].tolist()
        cause = " Dask's from_pandas sorts the rows by label." if is_lazy else ""
        raise ValueError(
            f"The row labels of {other_name} are those of {name} in another order: row {row} is "
            f"{first!r} in {name} and {second!r} in {other_name}.{cause} To align them by label, "
            f"pass {other_name}.loc[{name}.index{'.compute()' * is_lazy}]. To pair them by "
            f"position, pass {other_name}.to_numpy()."
        )


def unmasked(value: Any, as_objects: bool = False) -> Any:
    """`value` with NaN in any masked cells, or None if it is not numeric or `as_objects` is set."""
    if isinstance(value, list | tuple):
        if not any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, value))):
            return value
        return [unmasked(item, as_objects) for item in value]
    if not isinstance(value, np.ma.MaskedArray):
        return value
    data, mask = np.ma.getdata(value), np.ma.getmaskarray(value)
    if data.dtype.names or not mask.any():
        return data
    empty: Any = np.nan if data.dtype.kind in "biuf" and not as_objects else None
    return np.where(mask, empty, data)[()]


def as_array(value: Any, as_objects: bool = False) -> Any:
    """A plain NumPy array, with masked cells as in `unmasked`."""
    with FILTER_LOCK if type(value).__module__.startswith("pandas") else nullcontext():
        return np.asarray(unmasked(value, as_objects))


def some_of(values: Sequence[Any], most: int = 8) -> str:
    """The first few values, for a message."""
    shown = ", ".join(repr(value)[:60] for value in values[:most])
    return shown + (f" and {len(values) - most:,} more" if len(values) > most else "")


def as_floats(name: str, value: Any, ndim: int) -> Array:
    try:
        array = as_array(value)
        if array.dtype == object and all(isinstance(v, Real | Decimal | None) for v in array.flat):
            array = array.astype(np.float64)
        array = array.astype(np.float64, casting="same_kind", copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from error
    if array.ndim != ndim:
        raise ValueError(f"{name} must have {ndim} dimension(s); got the shape {array.shape}.")
    return array


def check_floats(name: str, value: Any, ndim: int = 1, allow_infinite: bool = False) -> Array:
    array = as_floats(name, value, ndim)
    if np.isnan(array).any() or (not allow_infinite and np.isinf(array).any()):
        kind = "NaN or empty cells" if np.isnan(array).any() else "infinity"
        raise ValueError(f"{name} contains {kind}.")
    return array


def check_mask(allowed: Any, shape: tuple[int, ...]) -> Mask:
    """A mask of actions, for all patients or for each, that leaves every patient one."""
    mask = as_array(allowed)
    if mask.shape not in (shape, shape[1:]) or not np.isin(mask, [0, 1]).all():
        raise ValueError(
            f"allowed must hold True or False for each patient and action, in the shape {shape} "
            f"or {shape[1:]}; got {mask.dtype} in the shape {mask.shape}."
        )
    mask = np.broadcast_to(mask.astype(bool), shape)
    if (is_stuck := np.asarray(~mask.any(axis=1))).any():
        raise ValueError(f"allowed leaves no action for row {is_stuck.argmax()}.")
    return mask

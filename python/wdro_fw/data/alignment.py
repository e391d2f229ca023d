"""Labels in another order: columns are matched, and two indexes of rows are refused."""

import operator
from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

import numpy as np

from wdro_fw.data.arrays import as_array
from wdro_fw.data.checks import literal, some_of
from wdro_fw.data.frames import column_names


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
    return column_names(value)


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


def matched(name: str, given: Any, reference: Any) -> Any:
    """`given`, in the order of the columns of a table or of the entries of a Series."""
    return by_label(name, given, labels_of(reference))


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
            f"{literal(first)} in {name} and {literal(second)} in {other_name}.{cause} To align "
            f"them by label, pass {other_name}.loc[{name}.index{'.compute()' * is_lazy}]. To pair "
            f"them by position, pass {other_name}.to_numpy()."
        )

"""Iterators among parameters become lists, since a parameter is read more than once.

So do Arrow's columns, whose items would otherwise be Arrow's own scalars.
"""

import inspect
import operator
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import narwhals.stable.v2 as nw

MOST_ITEMS = 1_000_000


def reusable(name: str, value: Any) -> Any:
    """`value` with a list for each iterator in it, at any depth. If it has none, itself."""
    if isinstance(value, Iterator):
        return _drained(name, value)
    pa = nw.dependencies.get_pyarrow()
    columns = (pa.Array, pa.ChunkedArray) if pa else ()
    if isinstance(value, columns):
        return value.to_pylist()
    if not isinstance(value, list | tuple | Mapping):
        return value
    items = list(value.values()) if isinstance(value, Mapping) else value
    nested = (Iterator, list, tuple, Mapping, *columns)
    if not any(issubclass(kind, nested) for kind in {*map(type, items)}):
        return value
    read = [reusable(name, item) for item in items]
    if all(map(operator.is_, read, items)):
        return value
    return dict(zip(value, read, strict=True)) if isinstance(value, Mapping) else read


def _drained(name: str, iterator: Iterator[Any]) -> list[Any]:
    # Only a generator can tell whether it is empty or used up.
    is_new = (
        inspect.isgenerator(iterator) and inspect.getgeneratorstate(iterator) == inspect.GEN_CREATED
    )
    items = [reusable(name, item) for item in islice(iterator, MOST_ITEMS + 1)]
    if not (items or is_new):
        raise ValueError(
            f"{name} got an iterator with nothing left in it. An iterator or a generator can be "
            "used only once: pass a list."
        )
    if len(items) > MOST_ITEMS:
        raise ValueError(f"{name} got an iterator of over {MOST_ITEMS:,} items. Pass a list.")
    return items


class ReusableParameters:
    """An iterator is read as it is set, so that every fit, clone and saved file gets its items."""

    def __setattr__(self, name: str, value: Any) -> None:
        is_parameter = not (name.startswith("_") or name.endswith("_"))
        super().__setattr__(name, reusable(name, value) if is_parameter else value)

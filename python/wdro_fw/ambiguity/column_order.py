"""Puts the labelled fields of an ambiguity set, a norm or a region in the columns' order."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from wdro_fw.contracts.supports import Polyhedron, Region
from wdro_fw.data.alignment import by_label, labels_of
from wdro_fw.data.checks import some_of
from wdro_fw.norms.groups import GroupNorm
from wdro_fw.norms.weighted import Mahalanobis, Weighted, square_by_label

# These fields have one entry per face or per group.
NOT_BY_COLUMN: dict[type, str] = {Polyhedron: "d", GroupNorm: "weights"}


def in_column_order(part: Any, columns: Any) -> Any:
    """An ambiguity set, a norm or a region, or a copy with its labelled fields in that order."""
    if columns is None or not is_dataclass(part) or isinstance(part, type):
        return part
    changes = {}
    for field in fields(part):
        if not field.init or NOT_BY_COLUMN.get(type(part)) == field.name:
            continue
        given, name = getattr(part, field.name), f"{field.name} of {type(part).__name__}"
        if is_dataclass(given):
            ordered = in_column_order(given, columns)
        elif isinstance(part, Mahalanobis):
            ordered = square_by_label(name, given, columns)
        elif isinstance(given, Mapping) and not isinstance(part, Weighted | Region):
            ordered = given  # its keys need not name columns
        else:
            ordered = by_label(name, given, columns)
        if ordered is not given:
            changes[field.name] = ordered
    return replace(part, **changes) if changes else part


def check_one_order(part: Any, columns: Any, names: Any) -> None:
    """A list with no labels could follow the samples' `columns`, or the `names` of an Uncertain."""
    if not (names and len(names) == len(columns) and names != [*columns] and is_dataclass(part)):
        return
    for field in fields(part):
        given: Any = getattr(part, field.name) if field.init else None
        is_list = isinstance(given, list | tuple) or (isinstance(given, np.ndarray) and given.ndim)
        if is_dataclass(given):
            check_one_order(given, columns, names)
        elif NOT_BY_COLUMN.get(type(part)) == field.name:
            continue
        elif is_list and not any(map(labels_of, given)):
            raise ValueError(
                f"{field.name} of {type(part).__name__} has no labels, and the Uncertain has the "
                f"columns {some_of(list(names))} where the samples have {some_of(list(columns))}. "
                "Label it, or pass the table as samples[names]."
            )

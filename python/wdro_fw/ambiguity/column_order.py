"""Puts the labelled fields of an ambiguity set, a norm or a region in the columns' order."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

from wdro_fw.contracts.supports import Polyhedron, Region
from wdro_fw.data.alignment import by_label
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

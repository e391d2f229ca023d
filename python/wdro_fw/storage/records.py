"""Records, the types of their fields, and the check of a record against a schema."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(eq=False)
class Record:
    """What a file holds of one object. It knows nothing of that object's class."""

    name: str
    fields: dict[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]


def with_records(value: Any, change: Callable[[Record], Any]) -> Any:
    """`value` with its outermost records changed, in whatever containers they lie."""
    if isinstance(value, Record):
        return change(value)
    if isinstance(value, list | tuple):
        return type(value)(with_records(item, change) for item in value)
    if isinstance(value, dict):
        return {key: with_records(item, change) for key, item in value.items()}
    if isinstance(value, np.ndarray) and value.dtype == object:
        items = with_records(list(value.flat), change)
        return np.fromiter(items, object).reshape(value.shape)
    return value


class Misfit(ValueError):
    """A value is not what the schema says."""


@dataclass(frozen=True)
class Place:
    """Where a value lies, with the sizes of the dimensions met so far in its record."""

    schema: Mapping[str, "RecordType"]
    path: str
    sizes: dict[str, int] = field(default_factory=dict)

    def at(self, step: str) -> "Place":
        return Place(self.schema, self.path + step, self.sizes)

    def require(self, holds: Any, what: str) -> None:
        if not holds:
            raise Misfit(f"{self.path} must {what}")

    def bind(self, dimension: str, size: int) -> None:
        """The first use of a dimension sets its size, and later ones must agree."""
        known = self.sizes.setdefault(dimension, size)
        self.require(size == known, f"have {known:,} {dimension}, not {size:,}")


class FieldType(ABC):
    @abstractmethod
    def check(self, value: Any, place: Place) -> None:
        """Raise `Misfit` unless the value is of this type."""


@dataclass(frozen=True)
class RecordType:
    """A record's fields, all required and checked in order, then a rule that relates them."""

    fields: dict[str, FieldType]
    rule: Callable[[Record, Place], None] | None = None


class One(FieldType):
    """A record of one of these names. The dimensions in `sharing` are those of its owner too."""

    def __init__(self, *names: str, sharing: tuple[str, ...] = ()) -> None:
        self.names, self.sharing = names, sharing

    def check(self, value: Any, place: Place) -> None:
        is_known = isinstance(value, Record) and value.name in self.names
        place.require(is_known, f"be a record of {' or '.join(self.names)}")
        layout = place.schema[value.name]
        if odd := sorted(value.fields.keys() ^ layout.fields.keys()):
            place.require(False, f"{'have' if odd[0] in layout.fields else 'not have'} {odd[0]}")
        sizes = {name: place.sizes[name] for name in self.sharing if name in place.sizes}
        inside = Place(place.schema, place.path, sizes)
        for name, kind in layout.fields.items():
            kind.check(value[name], inside.at(f".{name}"))
        if layout.rule:
            layout.rule(value, inside)
        place.sizes.update({name: sizes[name] for name in self.sharing if name in sizes})


class Fitted(One):
    """An estimator that has been fitted."""

    def check(self, value: Any, place: Place) -> None:
        super().check(value, place)
        place.require(value["fit"] is not None, "be fitted")


class Anything(FieldType):
    """A parameter as the user gave it. Its owner checks it, as it would one typed by hand."""

    def check(self, value: Any, place: Place) -> None:
        with_records(value, lambda record: One(record.name).check(record, place))


class Named(Anything):
    """A mapping from names to anything."""

    def check(self, value: Any, place: Place) -> None:
        is_named = isinstance(value, dict) and all(isinstance(key, str) for key in value)
        place.require(is_named, "be a mapping from names")
        super().check(value, place)


@dataclass(frozen=True)
class Maybe(FieldType):
    kind: FieldType

    def check(self, value: Any, place: Place) -> None:
        if value is not None:
            self.kind.check(value, place)


@dataclass(frozen=True)
class ListOf(FieldType):
    dimension: str
    kind: FieldType

    def check(self, value: Any, place: Place) -> None:
        place.require(isinstance(value, list), "be a list")
        place.bind(self.dimension, len(value))
        for k, item in enumerate(value):
            self.kind.check(item, place.at(f"[{k}]"))


@dataclass(frozen=True)
class Scalar(FieldType):
    what: str
    holds: Callable[[Any], Any]

    def check(self, value: Any, place: Place) -> None:
        place.require(self.holds(value), f"be {self.what}")


def _is_label(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_label, value))
    return not isinstance(value, Record) and value.__hash__ is not None


TEXT = Scalar("text", lambda value: isinstance(value, str))
FLAG = Scalar("true or false", lambda value: isinstance(value, bool))
LABEL = Scalar("a label", _is_label)
COUNT = Scalar("a whole number from 0", lambda value: type(value) is int and value >= 0)
NUMBER = Scalar("a number", lambda value: type(value) in (int, float))
FINITE = Scalar("a finite number", lambda value: NUMBER.holds(value) and math.isfinite(value))
AMOUNT = Scalar("a number from 0", lambda value: NUMBER.holds(value) and value >= 0)
UNIT = Scalar("a finite number above 0", lambda value: FINITE.holds(value) and value > 0)


def choice(*texts: str) -> Scalar:
    return Scalar(" or ".join(texts), lambda value: isinstance(value, str) and value in texts)


@dataclass(frozen=True)
class Size(FieldType):
    """The size of a dimension, stated outright."""

    dimension: str

    def check(self, value: Any, place: Place) -> None:
        place.require(COUNT.holds(value) and value > 0, "be a whole number from 1")
        place.bind(self.dimension, value)


def check_array(value: Any, dtype: Any, dimensions: tuple[str, ...], place: Place) -> None:
    place.require(isinstance(value, np.ndarray), "be an array")
    if dtype is not None:
        place.require(value.dtype == dtype, f"hold {np.dtype(dtype)}, not {value.dtype}")
    place.require(
        value.ndim == len(dimensions),
        f"have the shape ({', '.join(dimensions)}), not {value.shape}",
    )
    for dimension, size in zip(dimensions, value.shape, strict=True):
        place.bind(dimension, size)


class Floats(FieldType):
    """An array of float64 with named dimensions."""

    def __init__(self, *dimensions: str, low: float = -math.inf, finite: bool = True) -> None:
        self.dimensions, self.low, self.finite = dimensions, low, finite

    def check(self, value: Any, place: Place) -> None:
        check_array(value, np.float64, self.dimensions, place)
        place.require(not self.finite or np.isfinite(value).all(), "be finite")
        place.require(not (value < self.low).any(), f"hold nothing below {self.low:g}")


@dataclass(frozen=True)
class Indices(FieldType):
    """Positions along the dimension `into`, which an earlier field has set."""

    dimension: str
    into: str

    def check(self, value: Any, place: Place) -> None:
        check_array(value, np.int64, (self.dimension,), place)
        size = place.sizes[self.into]
        place.require(((value >= 0) & (value < size)).all(), f"index the {size:,} {self.into}")


@dataclass(frozen=True)
class Flags(FieldType):
    dimension: str

    def check(self, value: Any, place: Place) -> None:
        check_array(value, np.bool_, (self.dimension,), place)


@dataclass(frozen=True)
class LabelsField(FieldType):
    """An array of distinct labels, of any type."""

    dimension: str

    def check(self, value: Any, place: Place) -> None:
        check_array(value, None, (self.dimension,), place)
        labels = value.tolist()
        is_clean = all(_is_label(label) and label == label for label in labels)
        place.require(is_clean and len(set(labels)) == len(labels), "hold distinct labels")

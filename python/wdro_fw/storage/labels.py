"""The types of label that JSON lacks, each as a few simpler values."""

import datetime as dt
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from importlib import import_module
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np

from wdro_fw.exceptions import ModelFileError


class LabelType(NamedTuple):
    """`origin` names the class, so that pandas is imported only for a file that needs it."""

    origin: str
    split: Callable[[Any], list[Any]]
    join: Callable[..., Any]


def pandas() -> Any:
    try:
        return import_module("pandas")
    except ImportError as error:
        raise ModelFileError("The model holds labels or a Series of pandas. Install it.") from error


def _zone_of(moment: Any) -> str | float | None:
    """The name of its time zone, or else its seconds from UTC."""
    if moment.tzinfo is None:
        return None
    name = getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)
    return name or moment.utcoffset().total_seconds()


def _zone(stored: str | float | None) -> dt.tzinfo | None:
    if isinstance(stored, str):
        return ZoneInfo(stored)
    return None if stored is None else dt.timezone(dt.timedelta(seconds=stored))


def _clock(cls: Any) -> LabelType:
    return LabelType(
        f"datetime.{cls.__name__}",
        lambda value: [value.replace(tzinfo=None).isoformat(), _zone_of(value), value.fold],
        lambda text, zone, fold: cls.fromisoformat(text).replace(tzinfo=_zone(zone), fold=fold),
    )


def _timestamp(utc: np.datetime64, zone: str | float | None) -> Any:
    stamp = pandas().Timestamp(utc)
    return stamp if zone is None else stamp.tz_localize("UTC").tz_convert(_zone(zone))


LABEL_TYPES = {
    "bytes": LabelType("builtins.bytes", lambda value: [value.hex()], bytes.fromhex),
    "complex": LabelType("builtins.complex", lambda value: [value.real, value.imag], complex),
    "decimal": LabelType("decimal.Decimal", lambda value: [str(value)], Decimal),
    "fraction": LabelType(
        "fractions.Fraction", lambda value: [*value.as_integer_ratio()], Fraction
    ),
    "uuid": LabelType("uuid.UUID", lambda value: [str(value)], UUID),
    "date": LabelType("datetime.date", lambda value: [value.isoformat()], dt.date.fromisoformat),
    "time": _clock(dt.time),
    "datetime": _clock(dt.datetime),
    "timedelta": LabelType(
        "datetime.timedelta",
        lambda value: [value.days, value.seconds, value.microseconds],
        dt.timedelta,
    ),
    "datetime64": LabelType("numpy.datetime64", lambda value: [np.array(value)], lambda a: a[()]),
    "timedelta64": LabelType("numpy.timedelta64", lambda value: [np.array(value)], lambda a: a[()]),
    "pandas_timestamp": LabelType(
        "pandas.Timestamp", lambda value: [value.asm8, _zone_of(value)], _timestamp
    ),
    "pandas_timedelta": LabelType(
        "pandas.Timedelta", lambda value: [value.asm8], lambda span: pandas().Timedelta(span)
    ),
    "pandas_period": LabelType(
        "pandas.Period",
        lambda value: [value.ordinal, value.freqstr],
        lambda ordinal, unit: pandas().Period(ordinal=ordinal, freq=unit),
    ),
    "pandas_interval": LabelType(
        "pandas.Interval",
        lambda value: [value.left, value.right, value.closed],
        lambda left, right, closed: pandas().Interval(left, right, closed),
    ),
}
BY_ORIGIN = {kind.origin: name for name, kind in LABEL_TYPES.items()}


def split_label(value: Any) -> tuple[str, list[Any]] | None:
    """Its type's name and its items, or None unless an equal label comes back from them."""
    cls = type(value)
    if name := BY_ORIGIN.get(f"{cls.__module__.partition('.')[0]}.{cls.__name__}"):
        items = LABEL_TYPES[name].split(value)
        if LABEL_TYPES[name].join(*items) == value:
            return name, items
    return None

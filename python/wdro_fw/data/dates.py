"""Dates and durations as numbers of days. Dates count from 1970-01-01 in UTC."""

import datetime
from typing import Any, Literal

import narwhals.stable.v2 as nw
import numpy as np

from wdro_fw.data.arrays import Array

Unit = Literal["number", "date", "duration"]

EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
DAY = datetime.timedelta(1)


def is_temporal(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind in "Mm"


def in_days(values: Any) -> Array:
    """Of an array of datetime64 or timedelta64. NaT becomes NaN."""
    spans = values - np.datetime64(0, "D") if values.dtype.kind == "M" else values
    if np.datetime_data(spans.dtype)[0] in ("Y", "M"):
        raise ValueError("Durations in months or years have no fixed number of days; convert them.")
    return np.asarray(spans / np.timedelta64(1, "D"))


def unit_of(value: Any) -> Unit:
    pd = nw.dependencies.get_pandas()
    if isinstance(value, datetime.date | np.datetime64) or (pd and isinstance(value, pd.Period)):
        return "date"
    return "duration" if isinstance(value, datetime.timedelta | np.timedelta64) else "number"


def days_of(value: Any) -> float:
    """Of one date or duration. A period counts from its start."""
    if isinstance(value, np.generic):
        return float(in_days(np.asarray(value)))
    if isinstance(value, datetime.timedelta):
        return value / DAY
    if not isinstance(value, datetime.date):
        return float(in_days(np.asarray(value.asfreq("s", "start").ordinal, "M8[s]")))
    if not isinstance(value, datetime.datetime):
        return (value - EPOCH.date()) / DAY
    return (value - (EPOCH.replace(tzinfo=None) if value.utcoffset() is None else EPOCH)) / DAY


def as_dates(days: Array) -> Any:
    return np.round(days * 86_400_000).astype("M8[ms]")


def show_values(values: Array, unit: Unit) -> list[str]:
    """Distinct values as short texts that tell them apart."""
    if unit == "date":
        choices = (np.datetime_as_string(as_dates(values), u).tolist() for u in ("D", "s", "ms"))
    else:
        choices = ([_rounded(value, digits) for value in values] for digits in range(4, 18))
    for texts in choices:
        if len(set(texts)) == len(texts):
            break
    return [f"{text} days" for text in texts] if unit == "duration" else texts


def _rounded(value: float, digits: int) -> str:
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e12 else f"{value + 0:.{digits}g}"

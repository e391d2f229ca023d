"""What the cells of one column hold: numbers, levels of a category, or something to refuse."""

import datetime
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.data.checks import literal, some_of
from wdro_fw.data.column_errors import ColumnError
from wdro_fw.data.dates import unit_of
from wdro_fw.data.frames import decoded
from wdro_fw.data.tables.levels import level_name

# Numbers as people type them: 1,5  1 200  $3.50  12%  <0.5  1e-3  (41.00)
NUMBER = re.compile(
    r"([<>]=|[(<>≤≥~])?\s*[-+\u2212]?[$€£]?\s*\.?\d[\d.,'\s]*(e[-+]?\d+)?\s*[%$€£]?\)?", re.I
)
# With a unit: 72 kg  120 mm Hg  60 /min  45 mL/min/1.73m2  USD 12  ₹12
QUANTITY = re.compile(
    rf"{NUMBER.pattern}\s*(°|/?[^\W\d]+\.?( [^\W\d]+)?)[CF²³]?(/[\w.²³]+)*"
    rf"|((?-i:[A-Z]{{3}}) |[¥₠-₿]){NUMBER.pattern}",
    re.I,
)
MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|(nov|dec)(ember)?)\.?"
)
# 2024-01-05  5/1/24  Mon, 5 March 2024  01JAN2020  Jan-10  2019-03  01/2019  2019Q1  08:10
DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.](\d\d?|[a-z]{3})[-/.]\d{2,4})(\b|T).*"
    rf"|([a-z]+, )?(\d\d?(st|nd|rd|th)?[- ]?)?{MONTH}[-, ]*(\d\d?\w*,? )?(\d\d){{1,2}}\b.*"
    r"|(19|20)\d\d([-/](0\d|1[0-2])|[- ]?Q[1-4])|(0?\d|1[0-2])[-/](19|20)\d\d"
    r"|(\d+ days?,? )?\d\d?:[0-5]\d(:[\d.]+)?( ?[ap]m|Z|[-+][\d:]+)?",
    re.I,
)
BOUND = ("<", ">", "≤", "≥")
NEARLY_ALL = 0.8
FEWEST_IDENTIFIERS = 10
# Fewer, such as three doses in mg, make a fair category.
FEWEST_QUANTITIES = 10

PARSING_ADVICE = (
    "Parse it with pd.to_datetime(X[{column}]) or pl.col({column}).str.to_datetime(), or a "
    "duration with pd.to_timedelta, and it counts as a number of days."
)
SPLITTING_ADVICE = "Give each part its own column."
TIMES_OF_DAY = "holds times of day, without dates", "Derive what matters from it, such as the hour."


@dataclass(frozen=True)
class Cells:
    """Row i holds `distinct[codes[i]]`. The first distinct value is None, for an empty cell."""

    name: Any
    distinct: list[Any]
    codes: IndexArray

    @classmethod
    def of(cls, series: Any, loosely: bool = False) -> "Cells":
        """`loosely` reads as models saved in format 1 did, which rounds some long codes."""
        if series.dtype == nw.Time:
            raise ColumnError.of(series.name, *TIMES_OF_DAY)
        if series.dtype.is_temporal():
            raise ColumnError.of(
                series.name,
                "holds dates or durations, which count as days and not as a category",
                "For a category, convert it to text.",
            )
        if series.dtype.is_nested():
            raise _nested_error(series.name)
        with reading(series):
            distinct, codes = _factorize_by_lookup(series) if loosely else _factorize(series)
            if loosely:
                distinct = [float(v) if isinstance(v, Decimal) else v for v in distinct]
            # A code is read as it prints: 250.1, not 250.100006.
            if series.dtype == nw.Float32 or (str(series.dtype) == "Float16" and not loosely):
                short = np.float32 if series.dtype == nw.Float32 else np.float16
                distinct = [float(str(short(value))) for value in distinct]
            return cls(series.name, [None, *map(tidy, distinct)], codes)

    @classmethod
    def of_one(cls, name: Any, cell: Any) -> "Cells":
        if np.iterable(cell) and not isinstance(cell, str | bytes):
            raise ValueError(
                f"A mapping stands for one row, but {literal(name)} has a {type(cell).__name__}. "
                "For several rows, pass a table."
            )
        cell = float(str(cell)) if isinstance(cell, np.float32 | np.float16) else cell
        return cls(name, [None, tidy(cell)], np.ones(1, np.intp))

    def only_in(self, rows: Mask) -> "Cells":
        """Without the values that these rows lack. The other rows repeat the first of them."""
        codes = np.where(rows, self.codes, self.codes[rows.argmax()])
        is_kept = np.bincount(codes, minlength=len(self.distinct)) > 0
        is_kept[0] = True
        distinct = [self.distinct[k] for k in np.flatnonzero(is_kept)]
        return Cells(self.name, distinct, (np.cumsum(is_kept) - 1)[codes])

    def not_numbers(self) -> list[Any]:
        return [value for value in self.distinct if not isinstance(value, float | int | None)]

    def numbers(self) -> Array:
        try:
            return np.array(self.distinct, np.float64)[self.codes]
        except OverflowError as error:
            raise ColumnError.of(self.name, "has numbers beyond 1e308", "Rescale it.") from error

    def check_is_category(self, counts: IndexArray) -> None:
        """Refuse text that is more likely to be numbers, dates or identifiers.

        `counts` says how many rows hold each distinct value.
        """
        is_filled = np.array([value is not None for value in self.distinct])
        counts = counts[is_filled]
        texts = [level_name(value) for value in self.distinct if value is not None]

        def nearly_all(pattern: re.Pattern[str]) -> bool:
            matches = np.array([len(t) < 50 and bool(pattern.fullmatch(t)) for t in texts])
            # "<0.5" among numbers is a limit of detection. Without them, ">60" is a band.
            if all(texts[k].startswith(BOUND) for k in np.flatnonzero(matches)):
                return False
            return bool(max(matches.mean(), counts @ matches / counts.sum()) >= NEARLY_ALL)

        others = [value for value in self.not_numbers() if not isinstance(value, str)]
        refusal = partial(ColumnError.of, self.name, may_be_category=True)
        if any(isinstance(value, datetime.time) for value in others):
            raise refusal(*TIMES_OF_DAY)
        if units := {unit_of(value) for value in others} - {"number"}:
            unit = min(units)
            odd = [value for value in self.distinct if value is not None and unit_of(value) != unit]
            raise refusal(
                f"mixes {unit}s with other values: {some_of(odd)}", "Correct or empty those cells."
            )
        if nearly_all(DATE):
            raise refusal("holds dates or times as text", PARSING_ADVICE)
        if any(isinstance(value, complex) for value in others):
            raise ColumnError.of(self.name, "holds complex numbers", SPLITTING_ADVICE)
        if nearly_all(NUMBER) or (len(texts) >= FEWEST_QUANTITIES and nearly_all(QUANTITY)):
            odd = [text for text in texts if not re.fullmatch(r"-?\d+(\.\d+)?", text)]
            cause = (
                f"see {some_of(odd)}"
                if odd
                else "quotes, or cells that hold only spaces, cause this"
            )
            raise refusal(
                f"is text, yet nearly all of it looks like numbers ({cause})",
                "Convert it to numbers: remove any units, and when reading a file, set the decimal "
                "mark and the markers of missing values.",
            )
        if len(set(texts)) >= max(NEARLY_ALL * counts.sum(), FEWEST_IDENTIFIERS):
            raise refusal(
                f"has {len(set(texts)):,} distinct values in {counts.sum():,} cells, like an "
                "identifier or free text",
                "Drop it.",
            )


@contextmanager
def reading(series: Any) -> Iterator[None]:
    """Names the column in whatever its own library raises of a type that it cannot convert."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        if "unhashable" in str(error):
            raise _nested_error(series.name) from error
        fault = f"of the type {series.dtype} cannot be read ({error})"
        raise ColumnError.of(series.name, fault, "Convert it to numbers or text.") from error


def _factorize(series: Any) -> tuple[list[Any], IndexArray]:
    """The distinct values, and each row's place among them from 1, or 0 for a null."""
    if series.implementation.is_pandas_like() and series.dtype != nw.Unknown:
        codes, distinct = series.to_native().array.factorize()
        if series.dtype == nw.Categorical and hasattr(distinct.dtype, "pyarrow_dtype"):
            # An Arrow dictionary brings its unused levels too.
            is_used = np.bincount(codes + 1, minlength=len(distinct) + 1)[1:] > 0
            return distinct[is_used].tolist(), np.append(0, is_used.cumsum())[codes + 1]
        return distinct.tolist(), codes + 1
    if series.implementation.is_pyarrow():
        series = nw.from_native(decoded(series.to_native()), series_only=True)
    if series.dtype in (nw.String, nw.Categorical, nw.Enum) or series.dtype.is_integer():
        return _factorize_by_lookup(series)
    if series.dtype.is_float():
        distinct, codes = np.unique(series.to_numpy(), return_inverse=True)
        return distinct.tolist(), codes + 1
    places: dict[Any, int] = {None: 0}
    codes = np.array([places.setdefault(value, len(places)) for value in series.to_list()])
    return list(places)[1:], codes


def _factorize_by_lookup(series: Any) -> tuple[list[Any], IndexArray]:
    filled, codes = series.drop_nulls(), np.zeros(len(series), np.intp)
    if distinct := filled.unique().to_list() if len(filled) else []:
        positions = list(range(1, len(distinct) + 1))
        found = filled.replace_strict(distinct, positions, return_dtype=nw.Int32)
        codes[~series.is_null().to_numpy()] = found.to_numpy()
    return distinct, codes


def tidy(value: Any) -> Any:
    if isinstance(value, np.datetime64 | np.timedelta64):
        return None if np.isnat(value) else value
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        return value.strip() or None
    if (pd := nw.dependencies.get_pandas()) and (value is pd.NA or value is pd.NaT):
        return None
    if isinstance(value, Decimal) and value.is_finite() and value == value.to_integral_value():
        return int(value)  # a float would round a long code
    if isinstance(value, Real | Decimal) and not isinstance(value, int):
        return float(value) if value == value else None
    return value


def _nested_error(name: Any) -> ColumnError:
    return ColumnError.of(name, "holds lists or records", SPLITTING_ADVICE)

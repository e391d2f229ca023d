"""The pieces of SQL in which engines differ. sqlglot quotes every text.

Arguments and results are SQL. A `cell` is a column of any type: the model does not know how the
table will store it, so each piece must compile for all types.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Any

import sqlglot
from sqlglot import Dialect, exp

from wdro_fw.estimators.linear.export.matching import decomposed, decompositions, swapped_accents
from wdro_fw.estimators.linear.export.rule import WHITESPACE, Node

Pairs = list[tuple[str, str]]
# Engines limit the depth of an expression, the nesting of brackets and the number of arguments.
MOST_OPERANDS = 50
NUMERAL = r"^\s*[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?\s*$"
ISO_DATE = r"^ *\d{4}-\d\d-\d\d([ T]\d\d:[\d:.]+ ?(Z|[-+][\d:]+)?)? *$"


def number(value: float, spec: str = "") -> str:
    # With an exponent, engines read a float. Some read a long decimal as a fixed-point number.
    text = format(abs(float(value)), spec)
    text += "" if "e" in text else "e0"
    return f"(-{text})" if value < 0 else text


def case(pairs: Pairs, otherwise: str | None = None, subject: str = "") -> str:
    parts = ["CASE", subject, *(f"WHEN {when} THEN {then}" for when, then in pairs)]
    return " ".join(filter(None, [*parts, otherwise and f"ELSE {otherwise}", "END"]))


def combined(parts: list[str], separator: str, function: str = "") -> str:
    """A sum, or a call of an associative function, as a shallow tree."""
    while len(parts) > 1:
        groups = (parts[k : k + MOST_OPERANDS] for k in range(0, len(parts), MOST_OPERANDS))
        parts = [f"{function}({separator.join(g)})" if len(g) > 1 else g[0] for g in groups]
    return parts[0]


class Engine:
    """What all engines share, in sqlglot's own dialect, which `finish` translates."""

    written_in = ""
    greatest, least = "GREATEST", "LEAST"

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect

    def finish(self, sql: str) -> str:
        return sqlglot.parse_one(sql).sql(self.dialect, copy=False)

    def column(self, name: str) -> str:
        return exp.to_identifier(name, quoted=True).sql(self.written_in)

    def stored_name(self, name: str) -> str | bytes:
        """Names for which this is the same are one column."""
        return name

    def literal(self, value: Any) -> str:
        if isinstance(value, float):
            return self.double(number(value))
        return str(exp.convert(value).sql(self.written_in))

    def double(self, score: str) -> str:
        return score

    def lookup(self, subject: str, pairs: Pairs) -> str:
        """The value of the first key that equals the subject, or NULL."""
        return case(pairs, subject=subject)

    def clipped(self, x: str, low: float | None, high: float | None) -> str:
        """NULL stays NULL, which GREATEST and LEAST do not promise."""
        limits = [(sign, number(at)) for sign, at in (("<", low), (">", high)) if at is not None]
        return case([(f"{x} {sign} {at}", at) for sign, at in limits], x) if limits else x


class KnownEngine(Engine, ABC):
    """Its handling of types and text is known, so it can read cells as `predict` does."""

    def finish(self, sql: str) -> str:
        return sql

    def clipped(self, x: str, low: float | None, high: float | None) -> str:
        x = x if low is None else f"{self.greatest}({x}, {number(low)})"
        return x if high is None else f"{self.least}({x}, {number(high)})"

    def applied(self, formula: Callable[[str], str], x: str, cell: str) -> str:
        """For a formula that uses x, the reading of the cell, several times."""
        return formula(x)

    def interval(self, cell: str) -> Pairs:
        """Whether the cell is an interval, and its days. Empty if the engine has no such type."""
        return []

    @abstractmethod
    def text(self, cell: str) -> str:
        """To be compared byte by byte, whatever the column's collation."""

    @abstractmethod
    def failure(self, message: str, cell: str) -> str:
        """Stops the query, but only if a row reaches it."""

    @abstractmethod
    def has_text_type(self, cell: str) -> str: ...

    @abstractmethod
    def has_number_type(self, cell: str) -> str:
        """Booleans count."""

    @abstractmethod
    def holds_only(self, text: str, characters: str) -> str: ...

    @abstractmethod
    def stripped(self, text: str) -> str:
        """As by `str.strip`."""

    @abstractmethod
    def respelt(self, text: str, table: Node) -> tuple[str, list[str]]:
        """The text as one of the rule's `texts` tables looks it up, and the keys in that form."""

    @abstractmethod
    def is_finite(self, cell: str) -> str:
        """A finite number, or the text of one."""

    @abstractmethod
    def value(self, cell: str) -> str:
        """Of a finite cell."""

    @abstractmethod
    def code(self, cell: str) -> str:
        """A finite cell as a double, and otherwise NULL. A float32 counts as it prints."""

    @abstractmethod
    def is_date(self, cell: str) -> str: ...

    @abstractmethod
    def days(self, cell: str) -> str:
        """Of a date, since 1970 in UTC."""


class SQLite(KnownEngine):
    written_in = "sqlite"
    greatest, least = "MAX", "MIN"
    JULIAN_DAY_OF_1970 = 2440587.5

    def column(self, name: str) -> str:
        # A name in double quotes that matches no column would be read as text.
        return "`" + name.replace("`", "``") + "`"

    def stored_name(self, name: str) -> bytes:
        return name.encode().lower()

    def text(self, cell: str) -> str:
        return f"({cell} || '')"  # a cast would keep the column's collation

    def failure(self, message: str, cell: str) -> str:
        # Only triggers can raise errors, but that of a bad JSON path quotes the path.
        return f"JSON_EXTRACT('0', {self.literal(message)} || QUOTE({cell}))"

    def has_text_type(self, cell: str) -> str:
        return f"TYPEOF({cell}) = 'text'"

    def has_number_type(self, cell: str) -> str:
        return f"TYPEOF({cell}) <> 'blob'"

    def holds_only(self, text: str, characters: str) -> str:
        return f"{text} NOT GLOB '*[^{_ranges(characters)}]*'"

    def stripped(self, text: str) -> str:
        return f"TRIM({text}, CHAR({','.join(str(ord(c)) for c in WHITESPACE)}))"

    def respelt(self, text: str, table: Node) -> tuple[str, list[str]]:
        """SQLite cannot normalise, so this decomposes the characters that matter, one by one."""
        keys, replace = [key for key, _ in table["keys"]], table["replace"]
        if table["normalize"]:
            keys = list(map(decomposed, keys))
            replace = decompositions(keys) | {old: decomposed(new) for old, new in replace.items()}
        olds, news, longer = _by_length(replace, self)
        first, others = "SUBSTR(rest, 1, 1)", "SUBSTR(rest, 2)"
        new = f"SUBSTR({first} || {news}, INSTR({olds}, {first}) + 1, 1)"
        steps = {
            "spelt": (text, f"done || {case(longer, new, first) if longer else new}, {others}")
        }
        if table["normalize"] and (swapped := swapped_accents(keys)):
            # Two accents in the wrong order change places, and are both looked at again.
            last = "SUBSTR(done, -1)"
            is_swapped = f"{last} || {first} IN ({', '.join(map(self.literal, swapped))})"
            done = case([(is_swapped, "SUBSTR(done, 1, LENGTH(done) - 1)")], f"done || {first}")
            rest = case([(is_swapped, f"{first} || {last} || {others}")], others)
            steps["sorted"] = "done FROM spelt WHERE rest = ''", f"{done}, {rest}"
        loops = ", ".join(
            f"{name}(done, rest) AS (SELECT '', {start} UNION ALL SELECT {step} FROM {name} "
            "WHERE rest <> '')"
            for name, (start, step) in steps.items()
        )
        return f"(WITH RECURSIVE {loops} SELECT done FROM {[*steps][-1]} WHERE rest = '')", keys

    def is_finite(self, cell: str) -> str:
        # Beside a cast, text is compared as a number if all of it is one, and else is the larger.
        return f"{cell} BETWEEN CAST(-1.79e308 AS REAL) AND CAST(1.79e308 AS REAL)"

    def value(self, cell: str) -> str:
        return f"CAST({cell} AS REAL)"

    def code(self, cell: str) -> str:
        return case([(self.is_finite(cell), self.value(cell))])

    def is_date(self, cell: str) -> str:
        # JULIANDAY alone would also take a number, "now" and the 30th of February.
        day = f"SUBSTR(TRIM({cell}), 1, 10)"
        return f"DATE({day}, '+0 days') = {day} AND JULIANDAY(TRIM({cell})) IS NOT NULL"

    def days(self, cell: str) -> str:
        seconds = f"(JULIANDAY(TRIM({cell})) - {self.JULIAN_DAY_OF_1970}) * 86400"
        # JULIANDAY rounds to milliseconds, so the fraction of a second comes from the text.
        fraction = f"CAST('0' || SUBSTR(TRIM({cell}), 20) AS REAL)"
        return f"((ROUND({seconds} - {fraction}) + {fraction}) / 86400)"


class TypedEngine(KnownEngine):
    """DuckDB and PostgreSQL. A cell goes through its text, the only cast that all types have."""

    escape: str

    @abstractmethod
    def matches(self, text: str, pattern: str) -> str: ...

    @abstractmethod
    def normalized(self, text: str) -> str: ...

    @abstractmethod
    def has_interval_type(self, cell: str) -> str: ...

    def text(self, cell: str) -> str:
        return f'(CAST({cell} AS TEXT) COLLATE "C")'

    def holds_only(self, text: str, characters: str) -> str:
        return self.matches(text, f"^[{_ranges(characters)}]*$")

    def stripped(self, text: str) -> str:
        space = _ranges(WHITESPACE, self.escape)
        return f"REGEXP_REPLACE({text}, '^[{space}]+|[{space}]+$', '', 'g')"

    def respelt(self, text: str, table: Node) -> tuple[str, list[str]]:
        olds, news, longer = _by_length(table["replace"], self)
        text = f"TRANSLATE({text}, {olds}, {news})"
        for old, new in longer:
            text = f"REPLACE({text}, {old}, {new})"
        keys = [key for key, _ in table["keys"]]
        return self.normalized(text) if table["normalize"] else text, keys

    def code(self, cell: str) -> str:
        text = self.text(cell)
        return case([(self.matches(text, NUMERAL), f"CAST({text} AS DOUBLE PRECISION)")])

    def is_date(self, cell: str) -> str:
        return self.matches(self.text(cell), ISO_DATE)

    def days(self, cell: str) -> str:
        # Without an offset, the session's time zone must play no part.
        text = self.text(cell)
        zoned, plain = (self._days_as(kind, text) for kind in ("TIMESTAMPTZ", "TIMESTAMP"))
        return case([(self.matches(text, ":.*[-+Z]"), zoned)], plain)

    def interval(self, cell: str) -> Pairs:
        is_interval = f"{self.has_interval_type(cell)} AND {cell} IS NOT NULL"
        return [(is_interval, self._days_as("INTERVAL", self.text(cell)))]

    def _days_as(self, kind: str, text: str) -> str:
        return f"(EXTRACT(EPOCH FROM CAST(TRIM({text}) AS {kind})) / 86400)"


class DuckDB(TypedEngine):
    written_in = "duckdb"
    escape = r"\x{{{:x}}}"

    def stored_name(self, name: str) -> bytes:
        return name.encode().lower()

    def lookup(self, subject: str, pairs: Pairs) -> str:
        # CASE would copy and compute the subject once for every key.
        keys, values = (", ".join(side) for side in zip(*pairs, strict=True))
        return f"[{values}][LIST_POSITION([{keys}], {subject})]"

    def failure(self, message: str, cell: str) -> str:
        return f"ERROR(CONCAT({self.literal(message)}, {self.text(cell)}))"

    def has_text_type(self, cell: str) -> str:
        return self.matches(f"TYPEOF({cell})", "^(VARCHAR|ENUM.*|UUID|DATE)$")

    def has_number_type(self, cell: str) -> str:
        return self.matches(f"TYPEOF({cell})", "^(.*INT|.*INTEGER|FLOAT|DOUBLE|DECIMAL.*|BOOLEAN)$")

    def has_interval_type(self, cell: str) -> str:
        return f"TYPEOF({cell}) = 'INTERVAL'"

    def matches(self, text: str, pattern: str) -> str:
        return f"REGEXP_MATCHES({text}, '{pattern}')"

    def normalized(self, text: str) -> str:
        return f"NFC_NORMALIZE({text})"

    def is_finite(self, cell: str) -> str:
        # The cast also reads "2024_01" as a number.
        is_plain = f"TYPEOF({cell}) <> 'VARCHAR' OR {self.matches(self.text(cell), NUMERAL)}"
        return f"ISFINITE({self.value(cell)}) AND ({is_plain})"

    def value(self, cell: str) -> str:
        return f"TRY_CAST({cell} AS DOUBLE)"


class PostgreSQL(TypedEngine):
    """It computes in NUMERIC, because a product of doubles that underflows is an error.

    It also computes immutable functions of constant cells ahead, even where no row leads. So a cast
    that may fail takes its text from CONCAT, which is not immutable.
    """

    written_in = "postgres"
    escape = r"\u{:04x}"
    LONGEST_NAME = 63

    def stored_name(self, name: str) -> bytes:
        return name.encode()[: self.LONGEST_NAME]

    def double(self, score: str) -> str:
        return f"CAST(ROUND({score}, {-sys.float_info.min_10_exp}) AS DOUBLE PRECISION)"

    def applied(self, formula: Callable[[str], str], x: str, cell: str) -> str:
        # OFFSET keeps the planner from copying x into the formula.
        return f"(SELECT {formula(cell)} FROM (SELECT {x} OFFSET 0) AS reading({cell}))"

    def failure(self, message: str, cell: str) -> str:
        return f"CAST(CONCAT({self.literal(message)}, {cell}) AS NUMERIC)"

    def _has_type(self, cell: str, first: str, *others: str) -> str:
        types = ", ".join([f"CAST('{first}' AS REGTYPE)", *map(self.literal, others)])
        # COALESCE turns a domain into the type behind it.
        return f"PG_TYPEOF(COALESCE({cell}, NULL)) IN ({types})"

    def has_text_type(self, cell: str) -> str:
        others = "int2", "int4", "int8", "numeric", "float4", "float8", "bool", "bytea"
        return f"NOT {self._has_type(cell, *others)}"

    def has_number_type(self, cell: str) -> str:
        return f"NOT {self._has_type(cell, 'bytea')}"

    def has_interval_type(self, cell: str) -> str:
        return self._has_type(cell, "interval")

    def matches(self, text: str, pattern: str) -> str:
        return f"{text} ~ '{pattern}'"

    def normalized(self, text: str) -> str:
        return f"NORMALIZE({text})"

    def is_finite(self, cell: str) -> str:
        return self.matches(self.text(cell), NUMERAL)

    def value(self, cell: str) -> str:
        single = f"CAST(CAST(CAST(CONCAT({cell}) AS REAL) AS DOUBLE PRECISION) AS NUMERIC)"
        return case([(self._has_type(cell, "real"), single)], f"CAST(CONCAT({cell}) AS NUMERIC)")


@cache
def _ranges(characters: str, form: str = "{:c}") -> str:
    """The inside of a pattern's [], with each code point in that form."""
    points = set(map(ord, characters))
    firsts = [k for k in sorted(points) if k - 1 not in points]
    lasts = [k for k in sorted(points) if k + 1 not in points]
    spans = (dict.fromkeys(ends) for ends in zip(firsts, lasts, strict=True))
    return "".join("-".join(map(form.format, ends)) for ends in spans)


def _by_length(replace: dict[str, str], engine: Engine) -> tuple[str, str, Pairs]:
    """The characters that become one character, what they become, and the other replacements."""
    single = {old: new for old, new in replace.items() if len(new) == 1}
    longer = [(old, new) for old, new in replace.items() if old not in single]
    olds, news = (engine.literal("".join(side)) for side in (single, single.values()))
    return olds, news, [(engine.literal(old), engine.literal(new)) for old, new in longer]


def engine_for(dialect: str) -> Engine:
    found = Dialect.get_or_raise(dialect)
    # By the exact type: a dialect that derives from one of these is another engine.
    known = {Dialect[kind.written_in]: kind for kind in (SQLite, DuckDB, PostgreSQL)}
    return known.get(type(found), Engine)(found)

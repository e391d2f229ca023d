"""One factor of a scoring rule as SQL: how a cell is read, and what it adds."""

import unicodedata
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from sqlglot import exp

from wdro_fw.estimators.linear.export.engines import (
    Engine,
    KnownEngine,
    Pairs,
    case,
    combined,
    number,
)
from wdro_fw.estimators.linear.export.matching import EXACT_INTEGERS, numeral_characters
from wdro_fw.estimators.linear.export.rule import Node, line_at

# 27,000 years. A larger duration is more likely to be in nanoseconds, as pandas writes them.
MOST_DAYS = 1e7
# SQLite may misread the last bit of a double's shortest spelling.
ALL_DIGITS = ".18g"
PRINTABLE_ASCII = "".join(map(chr, range(32, 127)))
COMMON_SPACES = "\t\n\r\N{NO-BREAK SPACE}"


def factor_sql(factor: Node, engine: Engine) -> str:
    cell, is_category = engine.column(factor["column"]), factor["type"] == "category"
    if isinstance(engine, KnownEngine):
        return (_category if is_category else _line)(factor, cell, engine)
    return (_plain_category if is_category else _plain_line)(factor, cell, engine)


def _pieces(factor: Node, engine: Engine, x: str) -> str:
    pieces, edges = [], [None, *factor["knots"], None]
    for slope, (low, high) in zip(factor["slopes"], pairwise(edges), strict=True):
        start = max(factor["origin"], factor["origin"] if low is None else low)
        start = start if high is None else min(start, high)
        piece = engine.clipped(x, low, high)
        pieces.append(f"{number(slope)} * " + (f"({piece} - {number(start)})" if start else piece))
    return combined(pieces, " + ")


def _first(*choices: str | None) -> str:
    """The first that is not NULL."""
    given = list(filter(None, choices))
    return f"COALESCE({', '.join(given)})" if len(given) > 1 else given[0]


def _lookup(engine: Engine, subject: str, values: dict[str, float]) -> str | None:
    pairs = [(engine.literal(key), number(value)) for key, value in values.items()]
    return engine.lookup(subject, pairs) if pairs else None


def _line(factor: Node, cell: str, engine: KnownEngine) -> str:
    """Whatever is not a finite number or a date must be one of a few words."""
    kind, text = factor["type"], engine.text(cell)
    readings: Pairs = [(engine.is_finite(cell), engine.value(cell))]
    blanks = ["", "nan" if kind == "number" else "nat"] if factor["empty"] is not None else []
    words = {blank: float(factor["empty"]) for blank in blanks}
    if kind == "number":
        words |= {"true": line_at(factor, 1), "false": line_at(factor, 0)}
    elif kind == "date":
        readings = [(engine.is_date(cell), engine.days(cell))]
    else:
        is_plausible = f"ABS({engine.value(cell)}) < {number(MOST_DAYS)}"
        readings = [(case([(engine.is_finite(cell), is_plausible)]), engine.value(cell))]
        readings += engine.interval(cell)

    formula = partial(_pieces, factor, engine)
    formula = partial(engine.applied, formula, cell=cell) if factor["knots"] else formula
    word = "LOWER(" + engine.stripped(f"COALESCE({text}, '')") + ")"
    expected = "number of days" if kind == "duration" else kind
    failure = engine.failure(f"Column {factor['column']} needs a {expected}, but has: ", cell)
    return case(
        [(test, formula(x)) for test, x in readings], _first(_lookup(engine, word, words), failure)
    )


def _category(factor: Node, cell: str, engine: KnownEngine) -> str:
    text, empty, other = engine.text(cell), factor["empty"], number(factor["other"])
    failure = engine.failure(f"Column {factor['column']} has a level that SQL cannot read: ", cell)

    last = factor["texts"][-1]
    tables = [*factor["texts"][:-1], last | {"keys": [["", empty], *last["keys"]]}]
    as_text: list[str | None] = [_by_spelling(table, text, engine) for table in tables]
    if factor["numerals"]:
        bare = engine.stripped(text)
        as_text.append(_by_value(factor["numerals"], bare, engine, failure))
        # Python also reads the digits of other scripts. The comma makes "+-." one range.
        is_foreign = f"NOT {engine.holds_only(bare, PRINTABLE_ASCII)}"
        is_numeral = engine.holds_only(bare, numeral_characters() + ",")
        as_text.append(case([(f"{is_foreign} AND {is_numeral}", failure)]))

    codes = [pair for pair in factor["numbers"] if not isinstance(pair[0], str)]
    words = {key: value for key, value in factor["numbers"] if isinstance(key, str)}
    words |= {f"{key}inity": value for key, value in words.items() if key.endswith("inf")}
    as_number = [
        _by_value(codes, cell, engine, failure),
        _lookup(engine, f"LOWER({text})", words | {"nan": empty, "-nan": empty}),
    ]
    choices = [
        (f"{cell} IS NULL", number(empty)),
        (engine.has_text_type(cell), _first(*as_text, other)),
        (engine.has_number_type(cell), _first(*as_number, other)),
    ]
    return case(choices, failure)


def _by_spelling(table: Node, text: str, engine: KnownEngine) -> str:
    respelt, keys = engine.respelt(engine.stripped(text), table)
    # A short cut. Of ASCII, a table replaces only capitals.
    is_caseless = any(map(str.isascii, table["replace"]))
    plain = f"LOWER(TRIM({text}))" if is_caseless else f"TRIM({text})"
    pairs = zip(keys, table["keys"], strict=True)
    return engine.lookup(
        case([(engine.holds_only(text, PRINTABLE_ASCII), plain)], respelt),
        [(engine.literal(key), number(value)) for key, (_, value) in pairs],
    )


def _by_value(codes: list[Any], cell: str, engine: KnownEngine, failure: str) -> str | None:
    """A long code is found by its digits. A float that may have lost some of them is refused."""
    values: dict[float, float] = dict(codes)
    if not values:
        return None
    text, x = engine.text(cell), engine.code(cell)
    long = {code: value for code, value in values.items() if abs(code) >= EXACT_INTEGERS}
    short = [(number(c, ALL_DIGITS), number(v)) for c, v in values.items() if c not in long]
    blurred = set(map(float, long)) | {
        float(single)
        for code in values.keys() - long
        if float(str(single := np.float32(code))) == code and float(single) not in values
    }
    has_lost_digits = None
    if blurred:
        is_whole = f"LTRIM({text}, '-0123456789') = '' AND LTRIM({text}, '-0') = LTRIM({text}, '-')"
        listed = ", ".join(number(code, ALL_DIGITS) for code in sorted(blurred))
        has_lost_digits = case([(f"{x} IN ({listed}) AND NOT ({is_whole})", failure)])
    return _first(
        engine.lookup(x, short) if short else None,
        _lookup(engine, text, {str(code): value for code, value in long.items()}),
        has_lost_digits,
    )


def _plain_line(factor: Node, cell: str, engine: Engine) -> str:
    if factor["type"] == "date":
        if "TIME_TO_UNIX" in exp.TimeToUnix(this=exp.null()).sql(engine.dialect):  # untranslated
            raise ValueError(
                f"This dialect has no form for the date column {factor['column']!r}. Fit on its "
                "number of days instead."
            )
        cell = f"(TIME_TO_UNIX({cell}) * {number(1 / 86400)})"
    empty = None if factor["empty"] is None else number(factor["empty"])
    return f"({_first(_pieces(factor, engine, cell), empty)})"


def _plain_category(factor: Node, cell: str, engine: Engine) -> str:
    """For an engine that is not known: the column is taken to have the type of the levels."""
    levels, empty, other = factor["levels"], number(factor["empty"]), number(factor["other"])
    if levels and not any(isinstance(level, str) for level, _ in levels):
        pairs = [(engine.literal(level), number(value)) for level, value in levels]
        return case([(f"{cell} IS NULL", empty)], case(pairs, other, cell))
    text, spaces = f"CAST({cell} AS TEXT)", dict.fromkeys(map(ord, COMMON_SPACES), " ")
    for space in COMMON_SPACES:
        text = f"REPLACE({text}, {engine.literal(space)}, ' ')"
    spelt = {
        engine.literal(unicodedata.normalize(form, str(level).translate(spaces))): number(value)
        for form in ("NFD", "NFC")
        for level, value in levels
    }
    return case([("''", empty), *spelt.items()], other, f"COALESCE(TRIM({text}), '')")

"""How `predict` finds a cell's level, as tables for a reader that knows no rules of spelling.

The tables are derived from the levels, by asking the functions that `predict` uses.
"""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import cache
from itertools import combinations, groupby
from typing import Any, NamedTuple

import numpy as np

from wdro_fw.data.spelling import one_spelling
from wdro_fw.data.tables.columns import CategoryColumn
from wdro_fw.data.tables.levels import (
    EMPTY,
    NUMERAL,
    TRUTHS,
    find_levels,
    find_levels_loosely,
    positions_by,
)

# No later character has another spelling or case, or is a digit.
LAST_RESPELT = 0x2FA1D
EXACT_INTEGERS = 2**53
WORDS = {"true": True, "false": False, "inf": math.inf, "-inf": -math.inf}
# A number with no more decimals may well be a code of its own.
MOST_TYPED_DECIMALS = 3


class TextTable(NamedTuple):
    """A text is looked up in `keys` after `replace`, and if `is_normalized` in the form NFC."""

    replace: dict[str, str]
    is_normalized: bool
    keys: dict[str, int]


class Matching(NamedTuple):
    """Each table gives positions among the levels."""

    texts: list[TextTable]
    numerals: dict[float, int]
    numbers: dict[float | str, int]


def matching_of(column: CategoryColumn) -> Matching:
    is_strict = column.matching == "strict"

    def found(cells: dict[Any, Any]) -> dict[Any, int]:
        values = list(cells.values())
        positions = (
            find_levels(values, column.levels, column.is_number)[0]
            if is_strict
            else find_levels_loosely(values, column.levels)
        )
        return {key: k for key, k in zip(cells, positions.tolist(), strict=True) if k >= 0}

    codes = {code: text for level in column.levels for code, text in _codes(level)}
    widened = {wide: code for code in codes for wide in _widened(code)}
    numerals = found(codes)
    numbers = found(widened | {code: code for code in codes} | WORDS)

    cased, caseless = (one_spelling, _folded) if is_strict else (str, str.casefold)
    alike = positions_by(lambda level: _key(level, caseless, is_strict), column.levels)
    alike.pop(EMPTY, None)
    twins = {column.levels[k]: k for same in alike.values() if len(same) > 1 for k in same}
    # Whole codes need no table of their own.
    whole = {str(n) for n, k in numerals.items() if _is_short(n) and column.is_number[k]}
    single = {str(key): own[0] for key, own in alike.items() if len(own) == 1 and key not in whole}
    single |= found({word: word for word in TRUTHS if word not in alike})
    tables = [(twins, cased)] * bool(twins) + [(single, caseless)]
    texts = [TextTable(_replacements(keys, spell), is_strict, keys) for keys, spell in tables]
    return Matching(texts, numerals, numbers)


def _is_short(code: float) -> bool:
    return isinstance(code, int) and abs(code) < EXACT_INTEGERS


def _codes(level: str) -> list[tuple[float, str]]:
    """The number that the level reads as, with a spelling of it that is not the level's own."""
    text = str(TRUTHS.get(level.casefold(), level))
    if not NUMERAL.fullmatch(text) or math.isinf(float(text)):
        return []
    exact = Decimal(text)
    return [(int(exact) if exact == int(exact) else float(exact), f"{exact:+f}e000")]


def _widened(code: float) -> list[float]:
    """What the code becomes when it goes from a short float to a double: 250.1 is 250.100006…"""
    with np.errstate(over="ignore"):
        shorts = [kind(float(code)) for kind in (np.float32, np.float16)]
    return [
        wide
        for short in shorts
        if float(str(short)) == code and round(wide := float(short), MOST_TYPED_DECIMALS) != wide
    ]


def _folded(character: str) -> str:
    return one_spelling(character).casefold()


def _key(text: str, spell: Callable[[str], str], is_normalized: bool) -> str:
    key = "".join(map(spell, text))
    return unicodedata.normalize("NFC", key) if is_normalized else key


def decomposed(text: str) -> str:
    return unicodedata.normalize("NFD", text)


def _bare(text: str) -> str:
    return "".join(c for c in decomposed(text) if not unicodedata.combining(c))


@cache
def _respelt(spell: Callable[[str], str]) -> dict[str, list[tuple[str, str, set[str]]]]:
    """The characters that `spell` changes, by the letters of their outcome without its accents."""
    changes = defaultdict(list)
    for old in map(chr, range(LAST_RESPELT + 1)):
        may_change = not unicodedata.is_normalized("NFKD", old) or old.casefold() != old
        if may_change and (new := spell(old)) != old:
            changes[_bare(new)].append((old, new, set(decomposed(new))))
    return dict(changes)


def _replacements(keys: Iterable[str], spell: Callable[[str], str]) -> dict[str, str]:
    """What `spell` does to the characters that it could turn into a part of one of the keys."""
    changes, text = _respelt(spell), "\n".join(keys)
    letters, alphabet = _bare(text), set(decomposed(text))
    return {
        old: new
        for bare, entries in changes.items()
        if alphabet.issuperset(bare) and bare in letters
        for old, new, parts in entries
        if parts <= alphabet
    }


@cache
def numeral_characters() -> str:
    """All that can be part of a number's text, in any script."""
    others = {old for own in _respelt(_folded).values() for old, _, _ in own}
    digits = set(filter(str.isdecimal, map(chr, range(LAST_RESPELT + 1)))) | set("+-.e")
    return "".join(sorted(digits | {c for c in others if digits.issuperset(_folded(c))}))


def decompositions(keys: Iterable[str]) -> dict[str, str]:
    """For a reader that cannot normalise: the part of NFD that can lead to one of the keys."""
    return _replacements(keys, decomposed)


def swapped_accents(keys: Iterable[str]) -> list[str]:
    """The pairs of accents on one letter of the decomposed keys, in the order that NFD reverses."""
    rank = unicodedata.combining
    runs = (
        run for key in keys for is_accent, run in groupby(key, lambda c: rank(c) > 0) if is_accent
    )
    return sorted({b + a for run in runs for a, b in combinations(run, 2) if rank(a) < rank(b)})

"""Exported SQL and JSON equal `predict` on awkward tables, or fail."""

import datetime
import json
import math
import re
import sys
import unicodedata
from dataclasses import replace
from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest
import sqlglot
from sklearn.base import clone, is_classifier

import databases
import wdro_fw as wdro
from compare import assert_allclose, assert_array_equal
from wdro_fw.estimators.linear.export import matching, rule

pytestmark = pytest.mark.filterwarnings("ignore::wdro_fw.LevelWarning")

SPACES = [c for c in map(chr, range(sys.maxunicode + 1)) if not c.strip()]
NAMES = ["a b", 'x"y', "back`tick", "it's", "c:\\d", "größe", "50%?", "select", "[a].b", "{0}\n--"]
TEXTS = [
    ["\N{MICRO SIGN}g", "mg", "\uff21\uff22", "other\u2026", "g\r", "\ufb01ne day"],
    ["Aa", "aa", "AA", "Ab", "É", "é", "Straße", "ΟΔΟΣ", "İzmir", "Москва"],
    ["O'Brien", "b\\", "\\n", "x' OR '1'='1", 'q"`', "a\tb", "a\nb", "a b", "50%", "[a]*", "nan"],
    ["Việt Nam", "Hà Nội", "서울", "부산", "ｶﾞｽ", "東京\uff08都\uff09", "10²", "102", "①", "Ⅳ"],
    ["\u05e9\u05c1\u05bc\u05b8", "\u05e9\u05c2\u05b8", "\u0628\u0651\u064e", "\ufefb"],
    ["01", "02", "1e3", "250.1", "250.10", "3", "3.0", "A7", "true", "-0.5"],
]
CODES = [
    [1, 2, 10, -3, 0],
    [250.1, 250.2, 3.0, 0.1 + 0.2, 0.3, 1e-7, math.inf],
    [True, False],
    [2**53 + 1, 2**53 + 2, 2**62, 7],
]
DOUBLE = "DOUBLE PRECISION"


@pytest.fixture(
    scope="module", params=["sqlite", "duckdb", pytest.param("postgres", marks=pytest.mark.slow)]
)
def database(request):
    with databases.opened(request.param) as opened:
        yield opened


class Column(NamedTuple):
    """New cells, as the database stores them and as `predict` gets them."""

    kind: str
    stored: list[Any]
    given: Any


def column(kind, cells):
    if kind == "FLOAT4":
        singles = np.array(cells, np.float32)
        return Column(kind, singles.tolist(), singles)
    return Column(kind, list(cells), pd.Series(list(cells), dtype=object))


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def respelt(rng, text):
    """In another Unicode form, width and case, and padded."""
    text = unicodedata.normalize(pick(rng, ["NFC", "NFD", "NFKC"]), text)
    text = pick(rng, [str, str, str.upper, str.lower])(text)
    if rng.random() < 0.3:
        text = "".join(
            chr(ord(c) + 0xFEE0) if "!" <= c <= "~" and rng.random() < 0.5 else c for c in text
        )
    text = text.replace(" ", pick(rng, " \xa0\u2003\u3000"))
    return "".join([pick(rng, ["", pick(rng, SPACES)]), text, pick(rng, ["", pick(rng, SPACES)])])


def as_text(rng, new):
    """As an import of a CSV file leaves it."""
    blanks, padded = [None, "", " ", pick(rng, SPACES)], ["{}", "{}", " {} ", "{}\r"]
    pads = padded[:3] if new.kind.startswith(("TIME", "DATE")) else padded
    stored = [
        pick(rng, blanks) if pd.isna(cell) else pick(rng, pads).format(cell) for cell in new.stored
    ]
    return Column("TEXT", stored, new.given)


def with_holes(rng, cells, holes=(None,)):
    return [pick(rng, holes) if rng.random() < 0.15 else cell for cell in cells]


def draw_numbers(rng, n):
    kind = pick(rng, [DOUBLE, DOUBLE, "FLOAT4", "INTEGER", "BIGINT", "BOOLEAN", "DECIMAL(12, 2)"])
    scale = {"INTEGER": 2**31 - 1, "BIGINT": 2**62, DOUBLE: 10.0 ** rng.integers(-9, 10)}
    convert = {"INTEGER": int, "BIGINT": int, "BOOLEAN": lambda x: x > 0}.get(kind, float)
    values = [convert(x) for x in (scale.get(kind, 100) * rng.uniform(-1, 1, n)).tolist()]
    values = [round(x, 2) for x in values] if kind.startswith("DECIMAL") else values
    return kind, with_holes(
        rng, values, (None, math.nan) if kind in (DOUBLE, "FLOAT4") else (None,)
    )


def draw_times(rng, n):
    spans = [datetime.timedelta(seconds=int(s)) for s in rng.integers(10**8, size=n)]
    zone = datetime.timezone(datetime.timedelta(hours=-7))
    kind, start = pick(
        rng,
        [
            ("TIMESTAMP", datetime.datetime(1969, 1, 1, microsecond=250_000)),
            ("TIMESTAMPTZ", datetime.datetime(2021, 1, 1, tzinfo=zone)),
            ("DATE", datetime.date(2020, 2, 29)),
        ],
    )
    return kind, with_holes(rng, [start + span for span in spans])


def draw_category(rng, n, m):
    """The training cells, and new ones of any type: codes often change theirs on the way."""
    levels = pick(rng, TEXTS + CODES)
    known = with_holes(rng, [pick(rng, levels) for _ in range(n)])
    if rng.random() < 0.5:
        kind, cells = pick(rng, stored_codes())
        return known, column(kind, [pick(rng, cells) for _ in range(m)])
    texts = [*map(str, levels), "unseen", "1", "+01.0", "TRUE", ""]
    # SQL refuses to read a code from full-width digits.
    has_codes = levels in CODES
    cells = [pick(rng, texts) for _ in range(m)]
    cells = [cell + pick(rng, SPACES) if has_codes else respelt(rng, cell) for cell in cells]
    return known, column("TEXT", with_holes(rng, cells))


def stored_codes():
    floats = [250.1, 250.2, 3.0, 1.0, 0.0, -0.0, -0.5, 1000.0, 99.0, math.nan, math.inf, None]
    return [
        ("BIGINT", [0, 1, 2, 3, 7, 10, 102, 1000, -3, 2**53, 2**53 + 1, 2**53 + 2, 2**62, None]),
        (DOUBLE, [*floats, 0.3, 0.1 + 0.2, 1e-7, -math.inf]),
        ("FLOAT4", floats),
        ("BOOLEAN", [True, False, None]),
    ]


@cache
def drawn(seed, n=400, m=40):
    """A model of a random table, and new rows for it."""
    rng = np.random.default_rng(seed)
    names, train, new = [str(name) for name in rng.permutation(NAMES)[:6]], {}, {}
    for name, draw in zip(names, [draw_numbers] * 3 + [draw_times], strict=False):
        kind, cells = draw(rng, n + m)
        train[name], new[name] = column(kind, cells[:n]).given, column(kind, cells[n:])
        if rng.random() < 0.4:
            new[name] = as_text(rng, new[name])
    for name in names[4:]:
        cells, new[name] = draw_category(rng, n, m)
        train[name] = pd.Series(cells, dtype=object)
    X = pd.DataFrame(train)
    ranks = [X[name].rank(pct=True).fillna(0.9) for name in names[:4]]
    codes = [np.sin(pd.factorize(X[name])[0]) for name in names[4:]]
    y = sum(4 * abs(r - 0.4) for r in ranks) + sum(codes) + ranks[0] * codes[0] + 4
    y += rng.normal(0, 0.1, n)
    pairs = [(names[0], names[4]), (names[1], names[3]), (names[4], names[5])]
    options = {"categorical": names[4:], "radius": 0.003, "smooth": bool(rng.integers(3))}
    options["interactions"] = pairs[: rng.integers(4)] or None
    model, y = [
        (wdro.DRORegressor(**options), y),
        (wdro.DROClassifier(**options), np.where(y > y.median(), "it's", "b\\")),
        (wdro.DRORegressor("poisson", **options), y),
        (wdro.DROClassifier(**options), pd.qcut(y, 3, labels=False)),
    ][seed % 4]
    return model.fit(X, y), new


def table_of(new):
    return pd.DataFrame({name: own.given for name, own in new.items()})


def assert_same(found, expected, tolerance=1e-9):
    if expected.dtype.kind == "f":
        assert_allclose(np.array(found, float), expected, rtol=tolerance, atol=tolerance)
    else:
        assert_array_equal(found, expected)


def assert_sql_predicts(database, model, new):
    database.load({name: own[:2] for name, own in new.items()})
    table = table_of(new)
    assert_same(database.select(model.to_sql(database.dialect)), model.predict(table))
    if is_classifier(model) and len(model.classes_) == 2:
        found = database.select(model.to_sql(database.dialect, "predict_proba"))
        assert_same(found, model.predict_proba(table)[:, 1])


def assert_sql_fails(database, model, kind, cell, name="x"):
    database.load({name: (kind, [cell])})
    with pytest.raises(databases.ERRORS, match=f"Column {name} "):
        database.select(model.to_sql(database.dialect))


@pytest.mark.parametrize("seed", range(32))
def test_the_sql_of_a_random_model_equals_predict(database, seed):
    assert_sql_predicts(database, *drawn(seed))


def level_by_the_manual(factor, cell, whitespace):
    if not isinstance(cell, str):
        cell = float(str(cell)) if isinstance(cell, np.float32) else cell
        key = str(cell).lower() if isinstance(cell, bool) or math.isinf(cell) else cell
        return dict(factor["numbers"]).get(key, factor["other"])
    if not (cell := cell.strip(whitespace)):
        return factor["empty"]
    for table in factor["texts"]:
        key = "".join(table["replace"].get(c, c) for c in cell)
        key = unicodedata.normalize("NFC", key) if table["normalize"] else key
        if key in (values := dict(table["keys"])):
            return values[key]
    cell = unicodedata.normalize("NFKC", cell)
    if not re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", cell, re.I):
        return factor["other"]
    code = int(exact) if (exact := Decimal(cell)) % 1 == 0 else float(exact)
    return dict(factor["numerals"]).get(code, factor["other"])


def factor_by_the_manual(factor, x, whitespace):
    if pd.isna(x):
        return factor["empty"]
    if factor["type"] == "category":
        return level_by_the_manual(factor, x, whitespace)
    x = pd.to_datetime(x, utc=True).timestamp() / 86400 if factor["type"] == "date" else float(x)
    edges = [-math.inf, *factor["knots"], math.inf]
    return sum(
        slope * (min(max(x, low), high) - min(max(factor["origin"], low), high))
        for slope, low, high in zip(factor["slopes"], edges, edges[1:], strict=False)
    )


def assert_json_predicts(model, new):
    document, found = json.loads(model.to_json()), []
    for cells in zip(*(own.given for own in new.values()), strict=True):
        row = dict(zip(new, cells, strict=True))
        scores = [
            score["intercept"]
            + sum(
                math.prod(
                    factor_by_the_manual(f, row[f["column"]], document["whitespace"]) for f in term
                )
                for term in score["terms"]
            )
            for score in document["scores"]
        ]
        if classes := document["classes"]:
            found.append(classes[int(scores[0] > 0) if len(scores) == 1 else np.argmax(scores)])
        else:
            found.append(math.exp(scores[0]) if document["link"] == "log" else scores[0])
    assert_same(found, model.predict(table_of(new)))


@pytest.mark.parametrize("seed", range(32))
def test_the_json_of_a_random_model_equals_predict(seed):
    assert_json_predicts(*drawn(seed))


def model_of_levels(levels, dtype=object):
    """Each level has an effect of its own, and so has an empty cell."""
    table = pd.DataFrame({"x": pd.Series([*levels, None] * 2, dtype=dtype)})
    y = np.tile(np.sqrt(np.arange(len(levels) + 1)), 2)
    return wdro.DRORegressor("squared", radius=1e-4, categorical="x").fit(table, y)


@pytest.mark.parametrize("levels", TEXTS + CODES, ids=lambda levels: ascii(levels[0]))
def test_every_level_is_found_in_every_spelling_and_type(database, levels):
    rng, model = np.random.default_rng(0), model_of_levels(levels)
    texts = [*map(str, levels), *SPACES, "01", "1.0", "1e1", "TRUE", "false", "NaN", "?", None]
    texts += [f"{space}{levels[1]}{space}" for space in SPACES]
    texts += ["ünseen", "不明", "\N{EM DASH}"]
    if levels in TEXTS:
        texts += [respelt(rng, level) for level in levels * 12]
        texts += ["Vie\u0302\u0323t Nam", "Viê\u0323t nam", "STRASSE", "οδος", "\u212a"]
    for kind, cells in [("TEXT", texts), *stored_codes()]:
        assert_sql_predicts(database, model, new := {"x": column(kind, cells)})
        assert_json_predicts(model, new)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_short_floats_are_found_after_they_were_widened(database, dtype):
    codes = np.array([0.1, 2.3, 3], dtype)
    new = {"x": Column(DOUBLE, codes.tolist(), codes)}
    assert_sql_predicts(database, model_of_levels(codes, dtype), new)


def test_a_model_of_format_1_keeps_its_own_matching(database):
    model = model_of_levels(["250.1", "03", "\N{MICRO SIGN}g", "é", "Aa", "aa", "true"])
    columns = model._layout.encoding.columns
    columns[0] = replace(columns[0], matching="loose")
    texts = ["250.10", "3", "\N{MICRO SIGN}G", "\uff21a", "e\u0301", "É", "AA", "aa\n", "1", ""]
    for kind, cells in [("TEXT", texts), *stored_codes()]:
        assert_sql_predicts(database, model, new := {"x": column(kind, cells)})
        assert_json_predicts(model, new)


def test_a_columns_collation_does_not_join_levels(database):
    if database.dialect == "postgres":
        database.connection.execute(
            "CREATE COLLATION nocase (provider=icu, locale='und-u-ks-level2', deterministic=false)"
        )
    new = {"x": column("TEXT COLLATE nocase", ["Aa", "aa", "AA", "é", "É"])}
    assert_sql_predicts(database, model_of_levels(["Aa", "aa", "é", "É"]), new)


def test_the_scans_of_unicode_reach_far_enough():
    assert rule.WHITESPACE == "".join(SPACES)
    later = "".join(map(chr, range(matching.LAST_RESPELT + 1, sys.maxunicode + 1)))
    assert unicodedata.is_normalized("NFKD", later) and later.casefold() == later
    assert not re.search(r"\d", later)


X = pd.DataFrame({"x": np.linspace(-3, 3, 40)})
LINE = wdro.DRORegressor(radius=0.01).fit(X, X.x / 4)


@pytest.mark.parametrize(
    "text", ["abc", "12kg", "1,5", "1 2", "0x10", "2024_01", "-", "inf", "-Infinity", "2024-01-05"]
)
def test_text_that_is_no_number_stops_the_query(database, text):
    assert_sql_fails(database, LINE, "TEXT", text)


def test_other_cells_that_predict_refuses_stop_the_query(database):
    classifier = wdro.DROClassifier(radius=0.01).fit(X, X.x > 0)
    for cell in (math.inf, -math.inf):
        assert_sql_fails(database, classifier, DOUBLE, cell)
    assert_sql_fails(database, LINE, "DATE", datetime.date(2024, 1, 5))
    without_median = wdro.DROClassifier(radius=0.01).fit(X.to_numpy(), X.x > 0)
    for cell in (None, math.nan):
        assert_sql_fails(database, without_median, DOUBLE, cell, "x0")
    dated = wdro.DRORegressor(radius=0.01).fit(X.apply(pd.to_datetime, unit="D"), X.x)
    for kind, cell in [("INTEGER", 2460000), *(("TEXT", t) for t in ("now", "12:30", "5/1/2024"))]:
        assert_sql_fails(database, dated, kind, cell)
    database.load({"x": ("TEXT", ["2023-02-30"])})
    with pytest.raises(databases.ERRORS):
        database.select(dated.to_sql(database.dialect))


def test_codes_that_sql_cannot_tell_stop_the_query(database):
    assert_sql_fails(database, model_of_levels([2**53 + 1, 3]), DOUBLE, 2.0**53)
    assert_sql_fails(database, model_of_levels([1, 3]), "TEXT", "\N{ARABIC-INDIC DIGIT THREE}")
    singles = np.float32([123456789, 3])
    assert_sql_fails(database, model_of_levels(singles, np.float32), "TEXT", f"{singles[0]:.1f}")


def test_a_timestamp_keeps_its_microseconds(database):
    start = datetime.datetime(1970, 1, 2)
    times = [start + datetime.timedelta(microseconds=k) for k in (0, 123, 999_999, 1_400_567)]
    model = wdro.DRORegressor(radius=0.01).fit(pd.DataFrame({"x": times}), [0, 0, 1, 1.4])
    assert_sql_predicts(database, model, {"x": column("TIMESTAMP", times)})
    texts = ["1970-01-02T00:00:00.000123Z", "1970-01-02 01:30+01:30", "1970-01-02"]
    new = Column("TEXT", texts, pd.Series([times[1], start, start]))
    assert_sql_predicts(database, model, {"x": new})


def test_durations_are_intervals_or_days(database):
    spans = X.apply(pd.to_timedelta, unit="D")
    model = wdro.DRORegressor(radius=0.01).fit(spans, X.x)
    cells = [datetime.timedelta(days=400, hours=6), datetime.timedelta(minutes=90), None]
    assert_sql_predicts(database, model, {"x": column("INTERVAL", cells)})
    new = Column(DOUBLE, [400.25, 0.0625, None], pd.Series(cells))
    assert_sql_predicts(database, model, {"x": new})
    assert_sql_fails(database, model, "BIGINT", 86400 * 10**9)


def test_a_missing_column_is_an_error(database):
    database.load({"y": (DOUBLE, [1.0])})
    for model in (LINE, model_of_levels(["a", "b"])):
        with pytest.raises(databases.ERRORS, match="olumn"):
            database.select(model.to_sql(database.dialect))


@pytest.mark.parametrize(
    ("dialect", "start"), [("sqlite", ""), ("duckdb", ""), ("postgres", "x" * 63)]
)
def test_names_that_an_engine_confuses_are_refused(dialect, start):
    table = pd.DataFrame({start + "t": X.x, start + "T": X.x**2})
    with pytest.raises(ValueError, match="cannot tell the columns"):
        wdro.DRORegressor(radius=0.01).fit(table, table.sum(axis=1)).to_sql(dialect)


def test_extreme_scores_give_exactly_0_and_1(database):
    model = wdro.DROClassifier(radius=0.01).fit(X, X.x > 0)
    database.load({"x": (DOUBLE, [-1e300, -1e4, 1e4, 1e300])})
    assert database.select(model.to_sql(database.dialect, "predict_proba")) == [0, 0, 1, 1]
    counts = wdro.DRORegressor("poisson", radius=0.01).fit(X, np.exp(X.x))
    database.load({"x": (DOUBLE, [-1e300, -1e4])})
    assert database.select(counts.to_sql(database.dialect)) == [0, 0]


def test_products_of_tiny_numbers_do_not_underflow(database):
    table = X.assign(z=np.tile([-1.0, 1], 20)).round(1)
    model = wdro.DRORegressor(radius=0.01, interactions=[("x", "z")])
    model.fit(table, table.x * table.z / 8 + table.x / 4)
    tiny = column(DOUBLE, [5e-324, 1e-200, -1e-310])
    assert_sql_predicts(database, model, {"x": tiny, "z": tiny})


def test_cells_may_be_constants_and_the_expression_may_be_nested(database):
    table = X.assign(c=["a", "b", "01", "é"] * 10)
    model = wdro.DRORegressor(radius=0.01).fit(table, X.x + (table.c == "a"))
    for x, c, row in [("1e200", "'A'", (1e200, "a")), ("' '", "1", (None, 1))]:
        source = f"(SELECT {x} AS x, {c} AS c) AS given"
        query = (
            f"SELECT 2 * y FROM (SELECT {model.to_sql(database.dialect)} AS y FROM {source}) AS q"
        )
        expected = 2 * model.predict(dict(zip("xc", row, strict=True)))
        assert_same(database.connection.execute(query).fetchone(), expected)


def test_a_wide_model_stays_within_the_engines_limits(database):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(200, 60))).add_prefix("x")
    table["c"] = rng.choice([*TEXTS[1], *TEXTS[3], *TEXTS[5]], 200)
    options = {"categorical": "c", "radius": 0.05}
    model = wdro.DROClassifier(interactions=[("x59", "c")], **options).fit(
        table, np.arange(200) % 3
    )
    new = {name: column("TEXT" if name == "c" else DOUBLE, table[name][:5]) for name in table}
    assert_sql_predicts(database, model, new)
    many = wdro.DROClassifier(radius=0.01).fit(table[["x0"]], table.x0.rank().astype(int) % 60)
    assert_sql_predicts(database, many, {"x0": new["x0"]})


@pytest.mark.parametrize("seed", range(4))
def test_the_sql_of_other_dialects_has_the_same_formula(seed):
    """On plain cells. DuckDB stands in for an engine that the tests cannot start."""
    rng = np.random.default_rng(seed)
    table = X.assign(c=rng.choice(["it's", "é", "b\\", None], 40), k=rng.choice([1, 5], 40))
    table["day"] = pd.to_datetime(rng.integers(999, size=40), unit="D")
    table.loc[3, "x"], y = None, np.exp(X.x / 3) + table.k + table.c.isna()
    model = clone(drawn(seed)[0]).set_params(categorical="k", interactions=[("x", "c")])
    model.fit(table, pd.qcut(y, 2 + seed // 2, labels=False) if is_classifier(model) else y)
    with databases.opened("duckdb") as database:
        database.connection.register("t", table.assign(place=range(40)))
        (translated,) = sqlglot.transpile(model.to_sql("trino"), "trino", "duckdb")
        assert_same(database.select(translated), model.predict(table))

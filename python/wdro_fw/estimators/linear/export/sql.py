"""A scoring rule as one SQL expression. sqlglot quotes every name and level."""

import unicodedata
from itertools import pairwise
from typing import Any

from sqlglot import Dialect, exp

from wdro_fw.data.checks import check_choice
from wdro_fw.estimators.linear.export.rule import Node

Sql = Any
METHODS = "predict", "decision_function", "predict_proba"
JULIAN_DAY_OF_1970 = 2440587.5
OTHER_SPACES = "\t\N{NO-BREAK SPACE}"


def as_sql(rule: Node, dialect: str, method: str) -> str:
    method, classes, link = check_choice("method", method, METHODS), rule["classes"], rule["link"]
    engine = Dialect.get_or_raise(dialect)
    scores = [_score(score, engine) for score in rule["scores"]]
    if method == "predict" and classes:
        return str(_label(scores, classes).sql(engine))
    if len(classes or []) > 2:
        raise ValueError(f"With several classes, {method} has several columns. Use to_json.")
    score = scores[-1] if len(scores) == 1 else exp.paren(scores[1] - scores[0])
    if method == "predict_proba" and link == "logit":
        # Bounded, because some engines refuse to overflow.
        falling = exp.Exp(this=_clipped(-score, None, 700.0))
        score = exp.Div(this=_number(1), expression=exp.paren(_number(1) + falling), typed=True)
    elif method == "predict" and link == "log":
        score = exp.Exp(this=score)
    elif method != "decision_function" and (method, link) != ("predict", "identity"):
        raise ValueError(f'This loss has no {method} in SQL. Use method="decision_function".')
    return str(score.sql(engine))


def _number(value: float) -> Sql:
    # With an exponent, engines read a float. Some read a long decimal as a fixed-point number.
    text = repr(abs(float(value)))
    literal = exp.Literal.number(text if "e" in text else f"{text}e0")
    return exp.paren(exp.Neg(this=literal), copy=False) if value < 0 else literal


def _sum(parts: list[Sql]) -> Sql:
    """Balanced, because engines limit the depth of an expression."""
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    return exp.Paren(this=exp.Add(this=_sum(parts[:half]), expression=_sum(parts[half:])))


def _score(score: Node, engine: Dialect) -> Sql:
    parts = [_number(score["intercept"])]
    for term in score["terms"]:
        first, *others = (
            (_lookup if factor["type"] == "category" else _line)(factor, engine) for factor in term
        )
        parts.append(exp.Mul(this=first, expression=others[0]) if others else first)
    return _sum(parts)


def _label(scores: list[Sql], classes: list[Any]) -> Sql:
    labels = [exp.convert(label) for label in classes]
    if len(scores) == 1:
        cases = [(_number(sign), labels[sign > 0]) for sign in (1, 0, -1)]
        return _case(exp.Sign(this=scores[0]), cases, None)
    largest = exp.Greatest(this=scores[0].copy(), expressions=[s.copy() for s in scores[1:]])
    return _case(largest, list(zip(scores, labels, strict=True)), None)


def _case(subject: Sql, cases: list[tuple[Sql, Sql]], otherwise: Sql) -> Sql:
    ifs = [exp.If(this=when, true=then) for when, then in cases]
    return exp.Case(this=subject, ifs=ifs, default=otherwise)


def _clipped(x: Sql, low: float | None, high: float | None) -> Sql:
    """NULL stays NULL, which GREATEST and LEAST do not promise."""
    limits = [(exp.LT, low), (exp.GT, high)]
    cases = [
        (test(this=x.copy(), expression=_number(limit)), _number(limit))
        for test, limit in limits
        if limit is not None
    ]
    return _case(None, cases, x.copy()) if cases else x.copy()


def _line(factor: Node, engine: Dialect) -> Sql:
    is_sqlite = engine == "sqlite"
    x: Sql = exp.column(factor["column"], quoted=True)
    if factor["type"] == "date" and is_sqlite:
        x = exp.paren(
            exp.Anonymous(this="JULIANDAY", expressions=[x]) - _number(JULIAN_DAY_OF_1970)
        )
    elif factor["type"] == "date":
        if "TIME_TO_UNIX" in exp.TimeToUnix(this=exp.null()).sql(engine):  # left untranslated
            raise ValueError(
                f"This dialect has no form for the date column {factor['column']!r}. Fit on its "
                "number of days instead."
            )
        x = exp.paren(exp.TimeToUnix(this=x) * _number(1 / 86400))
    elif is_sqlite:  # its import of a CSV file stores an empty cell as empty text
        x = exp.Nullif(this=x, expression=exp.Literal.string(""))
    pieces, edges = [], [None, *factor["knots"], None]
    for slope, (low, high) in zip(factor["slopes"], pairwise(edges), strict=True):
        start = max(factor["origin"], factor["origin"] if low is None else low)
        start = start if high is None else min(start, high)
        piece = _clipped(x, low, high)
        pieces.append(_number(slope) * (exp.paren(piece - _number(start)) if start else piece))
    if factor["empty"] is None:
        return exp.Paren(this=_sum(pieces))
    return exp.Coalesce(this=_sum(pieces), expressions=[_number(factor["empty"])])


def _lookup(factor: Node, engine: Dialect) -> Sql:
    x: Sql = exp.column(factor["column"], quoted=True)
    levels, empty, other = factor["levels"], _number(factor["empty"]), _number(factor["other"])
    blank = exp.Literal.string("")
    if any(isinstance(level, str) for level, _ in levels) or not levels:
        text: Sql = exp.cast(x, "text")
        for space in OTHER_SPACES:
            text = exp.func("REPLACE", text, exp.Literal.string(space), exp.Literal.string(" "))
        spelt = {
            unicodedata.normalize(form, str(level).replace("\t", " ")): value
            for form in ("NFD", "NFC")
            for level, value in levels
        }
        cases = [(exp.Literal.string(level), _number(value)) for level, value in spelt.items()]
        subject = exp.Coalesce(this=exp.Trim(this=text), expressions=[blank.copy()])
        return _case(subject, [(blank, empty), *cases], other)
    if engine == "sqlite":  # where a code may be stored as text
        x = exp.paren(exp.Nullif(this=x, expression=blank) + 0)
    known = _case(x, [(exp.convert(level), _number(value)) for level, value in levels], other)
    return _case(None, [(x.is_(exp.null()), empty)], known)

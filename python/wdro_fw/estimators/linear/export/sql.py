"""A scoring rule as one SQL expression."""

from typing import Any

from wdro_fw.data.checks import check_choice, some_of
from wdro_fw.estimators.linear.export.engines import Engine, combined, engine_for, number
from wdro_fw.estimators.linear.export.factors import factor_sql
from wdro_fw.estimators.linear.export.rule import Node

METHODS = "predict", "decision_function", "predict_proba"
# Some engines refuse to underflow or overflow, which EXP would do beyond this.
LARGEST_EXPONENT = 708.0


def as_sql(rule: Node, dialect: str, method: str) -> str:
    method, classes, link = check_choice("method", method, METHODS), rule["classes"], rule["link"]
    engine = engine_for(dialect)
    _check_names(rule, engine)
    scores = [_score(score, engine) for score in rule["scores"]]
    if method == "predict" and classes:
        return engine.finish(_label(scores, classes, engine))
    if len(classes or []) > 2:
        raise ValueError(f"With several classes, {method} has several columns. Use to_json.")
    score = scores[-1] if len(scores) == 1 else f"({scores[1]} - {scores[0]})"
    if method == "predict_proba" and link == "logit":
        ends = engine.clipped(score, -LARGEST_EXPONENT, LARGEST_EXPONENT), number(-LARGEST_EXPONENT)
        # Less the value at the lower end, so that it reaches 0.
        sql = " - ".join(f"1e0 / (1e0 + EXP(-{engine.double(end)}))" for end in ends)
    elif method == "predict" and link == "log":
        ends = engine.clipped(score, -LARGEST_EXPONENT, None), number(-LARGEST_EXPONENT)
        sql = " - ".join(f"EXP({engine.double(end)})" for end in ends)
    elif method == "decision_function" or (method, link) == ("predict", "identity"):
        return engine.finish(engine.double(score))
    else:
        raise ValueError(f'This loss has no {method} in SQL. Use method="decision_function".')
    return engine.finish(f"({sql})")


def _check_names(rule: Node, engine: Engine) -> None:
    names = {f["column"] for score in rule["scores"] for term in score["terms"] for f in term}
    first: dict[str | bytes, str] = {}
    for name in sorted(names):
        if (twin := first.setdefault(engine.stored_name(name), name)) != name:
            raise ValueError(
                f"This dialect cannot tell the columns {some_of([twin, name])} apart. Rename one, "
                "and fit again."
            )


def _score(score: Node, engine: Engine) -> str:
    terms = (" * ".join(factor_sql(factor, engine) for factor in term) for term in score["terms"])
    return combined([number(score["intercept"]), *terms], " + ")


def _label(scores: list[str], classes: list[Any], engine: Engine) -> str:
    labels = list(map(engine.literal, classes))
    if len(scores) == 1:
        signs = [(number(sign), labels[sign > 0]) for sign in (1, 0, -1)]
        return engine.lookup(f"SIGN({scores[0]})", signs)
    largest = combined(scores, ", ", engine.greatest)
    return engine.lookup(largest, list(zip(scores, labels, strict=True)))

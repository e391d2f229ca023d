"""The whole scoring rule as plain data. docs/serving.md describes the format."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from wdro_fw.contracts.loss import LinkedLoss, Loss, target_of
from wdro_fw.data.arrays import Array
from wdro_fw.data.basis import Product
from wdro_fw.data.tables.columns import CategoryColumn, NumberColumn
from wdro_fw.data.tables.levels import EMPTY
from wdro_fw.estimators.linear.additive.layout import Layout
from wdro_fw.estimators.linear.export.matching import Matching, matching_of
from wdro_fw.losses.classification import Logistic, Multinomial

Node = dict[str, Any]
# What `str.strip` strips. The last is the ideographic space.
WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))


def scoring_rule(
    layout: Layout, coef: Array, intercept: Any, loss: Loss, classes: list[Any] | None
) -> Node:
    rows = zip(np.atleast_2d(coef), np.atleast_1d(intercept).tolist(), strict=True)

    @cache
    def matching(j: int) -> Matching:
        category = layout.category(j)
        assert category is not None
        return matching_of(category)

    return {
        "format": "wdro_fw scoring rule",
        "version": 1,
        "link": link_of(loss),
        "classes": classes and [_plain(label) for label in classes],
        "whitespace": WHITESPACE,
        "scores": [{"intercept": own, "terms": _terms(layout, row, matching)} for row, own in rows],
    }


def _plain(label: Any) -> Any:
    return label if isinstance(label, bool | int | float | str) else str(label)


def link_of(loss: Loss) -> str | None:
    if isinstance(loss, LinkedLoss):
        return "log" if type(loss).mean is LinkedLoss.mean else None
    if target_of(loss).has_residuals:
        return "identity"
    return "logit" if isinstance(loss, Logistic | Multinomial) else None


def _terms(layout: Layout, coef: Array, matching: Callable[[int], Matching]) -> list[list[Node]]:
    """Each term is a product of factors. Those that are zero are left out."""
    terms = []
    knots = {curve.feature: curve.knots for curve in layout.basis.curves} if layout.basis else {}
    for j in range(layout.n_columns):
        own = coef[layout.term_starts[j] : layout.term_starts[j + 1]]
        if own.any() and (category := layout.category(j)):
            terms.append([_lookup(category, own, matching(j))])
        elif own.any():
            bends = knots.get(int(layout.feature_starts[j]), np.zeros(0))
            terms.append(
                [_line(layout, j, own[: bends.size + 1], bends, 0, own[bends.size + 1 :].sum())]
            )
    starts = layout.starts[layout.feature_starts[-1] :]
    for product, start in zip(layout.products, starts, strict=False):
        terms += _product(layout, product, coef[start : start + product.left.size], matching)
    return terms


def _product(
    layout: Layout, product: Product, coef: Array, matching: Callable[[int], Matching]
) -> list[list[Node]]:
    def factor(side: int, features: Any, values: Array) -> Node:
        j = int(product.columns[side])
        if category := layout.category(j):
            own = np.bincount(features - layout.feature_starts[j], values, category.width)
            return _lookup(category, own, matching(j))
        return _line(layout, j, values, np.zeros(0), product.centers[side], 0)

    terms = []
    # One term for each feature of the side that has fewer.
    sides = product.left, product.right
    few = int(np.unique(product.right).size < np.unique(product.left).size)
    for feature in np.unique(sides[few][coef != 0]):
        own = sides[few] == feature
        others = factor(1 - few, sides[1 - few][own], coef[own])
        terms.append([factor(few, feature[None], np.ones(1)), others])
    return terms


def _line(
    layout: Layout, j: int, slopes: Array, knots: Array, origin: float, if_empty: float
) -> Node:
    column = layout.encoding.columns[j] if layout.encoding else NumberColumn(f"x{j}", np.nan, 0)
    assert isinstance(column, NumberColumn)
    line = {
        "column": str(column.name),
        "type": column.unit,
        "origin": float(origin),
        "knots": knots.tolist(),
        "slopes": slopes.tolist(),
    }
    empty = float(line_at(line, column.fill) + if_empty)
    return line | {"empty": None if np.isnan(empty) else empty}


def line_at(line: Node, x: float) -> float:
    edges = np.array([-np.inf, *line["knots"], np.inf])
    at_x, at_origin = (np.clip(point, edges[:-1], edges[1:]) for point in (x, line["origin"]))
    return float(line["slopes"] @ (at_x - at_origin))


def _lookup(column: CategoryColumn, coef: Any, matching: Matching) -> Node:
    values = np.append(np.zeros(len(column.levels) - coef.size), coef)
    other, listed = float(column.shares @ values), values.tolist()
    triples = zip(column.levels, column.is_number, listed, strict=True)

    def pairs(positions: dict[Any, int]) -> list[list[Any]]:
        return [[key, listed[k]] for key, k in positions.items()]

    return {
        "column": str(column.name),
        "type": "category",
        "levels": [
            [_as_met(level, flag), value] for level, flag, value in triples if level != EMPTY
        ],
        "texts": [
            {"replace": replace, "normalize": is_normalized, "keys": pairs(keys)}
            for replace, is_normalized, keys in matching.texts
        ],
        "numerals": pairs(matching.numerals),
        "numbers": pairs(matching.numbers),
        "empty": listed[0] if column.empty_cells else other,
        "other": other,
    }


def _as_met(level: str, is_number: bool) -> str | float | bool:
    if not is_number or level.endswith("inf"):
        return level
    if level in ("True", "False"):
        return level == "True"
    return int(level) if level.lstrip("-").isdecimal() else float(level)

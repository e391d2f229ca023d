"""A tree's splits of encoded columns, as conditions on the user's own columns."""

import math
from collections.abc import Iterator

import numpy as np

from wdro_fw.data.tables.columns import NumberColumn
from wdro_fw.estimators.linear.additive.layout import Layout
from wdro_fw.estimators.prescription.learning.forest import Tree

Spans = dict[int, tuple[float, float]]


def round_threshold(below: float, above: float) -> float:
    """A short number in [below, above), near the middle, so that the printed rule is the rule."""
    middle = below / 2 + above / 2
    if (below, above) == (0, 1):
        return middle  # an unknown level is an average, and goes with the majority
    if above - below == 1 and below.is_integer():
        return below
    shortened = (float(f"{middle:.{digits}g}") for digits in range(1, 17))
    return next((value for value in shortened if below < value < above), below)


def leaf_conditions(tree: Tree, layout: Layout) -> Iterator[tuple[int, list[str]]]:
    """Each leaf from left to right, with one condition for each feature on its path."""
    waiting: list[tuple[int, Spans]] = [(0, {})]
    while waiting:
        node, spans = waiting.pop()
        if tree.left[node] == node:
            yield node, _conditions(layout, spans)
            continue
        feature, threshold = int(tree.feature[node]), float(tree.threshold[node])
        low, high = spans.get(feature, (-math.inf, math.inf))
        waiting.append((tree.right[node], spans | {feature: (threshold, high)}))
        waiting.append((tree.left[node], spans | {feature: (low, threshold)}))


def _conditions(layout: Layout, spans: Spans) -> list[str]:
    """Where the path asks whether a number is empty, its other question need not say so."""
    starts, texts = layout.feature_starts, []
    for feature, span in spans.items():
        has_flag = feature in starts and feature + 1 not in starts and feature + 1 in spans
        is_settled = has_flag and not layout.category(int(np.searchsorted(starts, feature)))
        if not (is_settled and spans[feature + 1][1] == math.inf):
            texts.append(_condition(layout, feature, *span, may_be_empty=not is_settled))
    return texts


def _condition(layout: Layout, feature: int, low: float, high: float, may_be_empty: bool) -> str:
    """That the feature is above `low` and at most `high`."""
    j = int(np.searchsorted(layout.feature_starts, feature, "right")) - 1
    name, offset = layout.column_names[j], feature - layout.feature_starts[j]
    is_upper = high == math.inf
    if category := layout.category(j):
        levels = [level or "empty" for level in category.levels]
        if len(levels) == 2:
            return f"{name} is {levels[is_upper]}"
        return f"{name} is {'' if is_upper else 'not '}{levels[offset]}"
    if offset:
        return f"{name} is {'empty' if is_upper else 'known'}"

    def shown(threshold: float) -> str:
        if (unit := layout.unit(j)) != "date":
            return repr(threshold).removesuffix(".0") + " days" * (unit == "duration")
        moment = np.datetime64(round(threshold * 86_400_000), "ms")
        return str(np.datetime_as_string(moment, "auto")) + " UTC" * (not threshold.is_integer())

    text = f"{name} > {shown(low)}" if is_upper else f"{name} <= {shown(high)}"
    if not is_upper and low > -math.inf:
        text = f"{shown(low)} < {text}"
    column = layout.encoding.columns[j] if layout.encoding else None
    has_empty = (
        isinstance(column, NumberColumn) and column.empty_cells and low < column.fill <= high
    )
    return f"({text} or empty)" if has_empty and may_be_empty else text

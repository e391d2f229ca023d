"""The level of each category against which the others are stated."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from wdro_fw.data.arrays import Array
from wdro_fw.data.checks import literal, some_of
from wdro_fw.data.rows import typed_table
from wdro_fw.data.tables.cells import tidy
from wdro_fw.data.tables.columns import CategoryColumn
from wdro_fw.data.tables.encoding import Encoding
from wdro_fw.data.tables.levels import EMPTY, find_levels, level_name
from wdro_fw.data.tables.order import declared_order
from wdro_fw.estimators.linear.additive.layout import Layout

#: For the position of a column, the levels that may be its reference, the best first.
Preferences = dict[int, list[str]]


def preferred_levels(layout: Layout, X: Any, reference: Any) -> Preferences:
    """The level in `reference`, or else those of the order that X declares."""
    categories = {j: own for j in range(layout.n_columns) if (own := layout.category(j))}
    positions = {category.name: j for j, category in categories.items()}
    reference = {} if reference is None else reference
    if not isinstance(reference, Mapping):
        raise ValueError(
            'reference must map columns to levels, such as {"arm": "placebo"}; got '
            f"{literal(reference)}."
        )
    if unknown := [name for name in reference if name not in positions]:
        raise ValueError(
            f"reference names columns that the fit did not read as categories: {some_of(unknown)}."
        )
    table = typed_table(X) if categories else None
    found = {}
    for j, category in categories.items():
        if category.name in reference:
            found[j] = [_named_level(category, reference[category.name])]
        elif table is not None and category.name in table.columns:
            found[j] = _declared_levels(category, table.get_column(category.name))
    return {j: levels for j, levels in found.items() if levels}


def _named_level(category: CategoryColumn, level: Any) -> str:
    if level == "(empty)" and level not in category.levels:
        level = None
    (position,), _ = find_levels([tidy(level)], category.levels, category.is_number)
    if position < 0:
        raise ValueError(
            f"The reference for {literal(category.name)} must be one of its levels, "
            f"{some_of(category.levels)}; got {literal(level)}."
        )
    return str(category.levels[position])


def _declared_levels(category: CategoryColumn, series: Any) -> list[str]:
    """pandas sorts the categories that it finds, so any other order of them is the user's own."""
    order = declared_order(series)
    listed = getattr(getattr(series.to_native(), "dtype", None), "categories", None)
    if order is None and listed is not None and not listed.is_monotonic_increasing:
        order = tuple(level_name(tidy(level)) for level in listed)
    if order is None:
        return []
    # Dask may know that a column is ordered, and not yet its levels.
    levels = [level for level in order if level in category.places] or category.levels
    return [level for level in levels if level != EMPTY]


def with_references_first(encoding: Encoding, preferences: Preferences) -> Encoding:
    """Of two levels only the second has an indicator, so the first is the reference."""
    columns = list(encoding.columns)
    for j, own in enumerate(columns):
        if isinstance(own, CategoryColumn) and len(own.levels) == 2:
            first, second = own.levels
            if preferences.get(j, [first or second])[0] == second:
                columns[j] = replace(
                    own,
                    levels=[second, first],
                    shares=own.shares[::-1],
                    is_number=own.is_number[::-1],
                )
    return Encoding(columns)


def check_baselines(layout: Layout, preferences: Preferences, reference: Any) -> None:
    """With no intercept, the first of two levels has the score 0. Another is another model."""
    for j, levels in preferences.items():
        own = layout.category(j)
        if own and own.name in (reference or {}) and own.levels[1:] == levels:
            raise ValueError(
                f"With fit_intercept=False the reference for {literal(own.name)} is always "
                f"{literal(own.levels[0])}."
            )


def reference_levels(
    layout: Layout, preferences: Preferences, shares: Array, events: Array
) -> dict[int, int]:
    """For each category of over two levels, the position of its reference among them.

    By default that is the commonest. It is never the empty level or one without `events` while
    there is another. Both arrays have an entry for each coefficient.
    """
    chosen = {}
    for j in range(layout.n_columns):
        if (category := layout.category(j)) and len(category.levels) > 2:
            own = layout.starts[layout.value_features(j)]
            by_share = np.argsort(-shares[own].round(12), kind="stable").tolist()
            wanted = [category.places[level] for level in preferences.get(j, [])]
            wanted = wanted or [k for k in by_share if category.levels[k] != EMPTY]
            if j in preferences and not shares[own[wanted]].any():
                raise ValueError(
                    f"X has no row of {some_of(preferences[j])}, the reference for "
                    f"{literal(category.name)}."
                )
            present = [k for k in wanted if shares[own[k]] > 0] or by_share
            chosen[j] = next((k for k in present if events[own[k]] > 0), present[0])
    return chosen

"""The columns that most set a row's range, with their values and directions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from wdro_fw.data.arrays import Array
from wdro_fw.data.dates import show_values
from wdro_fw.data.matrix import as_dense
from wdro_fw.estimators.linear.additive.layout import Layout

MOST_DRIVERS = 3
# Of the largest effect in the row.
LEAST_SHARE = 0.2
BLOCK_ENTRIES = 2_000_000


def name_drivers(
    limit: Callable[[Array, slice], Array],
    X: Any,
    typical: Array,
    layout: Layout,
) -> Any:
    """A text for each row, such as "weight=165 raises, protocol=limb lowers", the largest first.

    A column's effect is `limit` less what it would be if that column alone were typical. `limit`
    takes a block of rows and its positions in X.
    """
    n_columns = layout.n_columns
    source = np.repeat(np.arange(n_columns), np.diff(layout.feature_starts))
    texts: list[str] = []
    step = max(BLOCK_ENTRIES // X.shape[1], 1)
    for start in range(0, X.shape[0], step):
        positions = slice(start, start + step)
        block = as_dense(X[positions])
        own = limit(block, positions)
        changed = (np.where(source == j, typical, block) for j in range(n_columns))
        effects = np.column_stack([own - limit(rows, positions) for rows in changed])
        sizes = np.abs(effects)
        least = np.maximum(LEAST_SHARE * sizes.max(axis=1), 1e-9 * np.abs(own))
        order = np.argsort(-sizes, axis=1, kind="stable")[:, :MOST_DRIVERS]
        for row, effect, columns, bar in zip(block, effects, order, least, strict=True):
            parts = (
                f"{layout.column_names[j]}={_cell(row, j, layout)} "
                + ("raises" if effect[j] > 0 else "lowers")
                for j in columns
                if abs(effect[j]) > bar
            )
            texts.append(", ".join(parts))
    return np.array(texts, str)


def _cell(row: Array, column: int, layout: Layout) -> str:
    """What an encoded row holds in one of the user's columns."""
    own = row[layout.feature_starts[column] : layout.feature_starts[column + 1]]
    if (category := layout.category(column)) is None:
        return "(empty)" if own[1:].any() else show_values(own[:1], layout.unit(column))[0]
    if not np.isin(own, (0, 1)).all():
        return "(unknown)"
    # Of two levels, only the second has an indicator.
    return (
        category.levels[int(own[0]) if own.size < len(category.levels) else own.argmax()]
        or "(empty)"
    )

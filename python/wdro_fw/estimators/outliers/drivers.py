"""The columns that most set a row's range."""

from collections.abc import Callable
from typing import Any

import numpy as np

from wdro_fw.data.arrays import Array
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
    """A text for each row, such as "protocol, weight", with the largest effect first.

    A column's effect is how far `limit` moves when that column alone is made typical. `limit` takes
    a block of rows and its positions in X.
    """
    names = [str(name) for name in layout.column_names]
    source = np.repeat(np.arange(len(names)), np.diff(layout.feature_starts))
    texts: list[str] = []
    step = max(BLOCK_ENTRIES // X.shape[1], 1)
    for start in range(0, X.shape[0], step):
        positions = slice(start, start + step)
        block = as_dense(X[positions])
        own = limit(block, positions)
        changed = (np.where(source == j, typical, block) for j in range(len(names)))
        effects = np.column_stack([np.abs(limit(rows, positions) - own) for rows in changed])
        least = np.maximum(LEAST_SHARE * effects.max(axis=1), 1e-9 * np.abs(own))
        order = np.argsort(-effects, axis=1, kind="stable")[:, :MOST_DRIVERS]
        for row, columns, bar in zip(effects, order, least, strict=True):
            texts.append(", ".join(names[j] for j in columns if row[j] > bar))
    return np.array(texts, str)

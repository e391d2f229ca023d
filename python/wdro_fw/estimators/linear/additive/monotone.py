"""The linear constraints that make a model rise or fall with some of its columns."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from wdro_fw.data.checks import literal
from wdro_fw.data.dataset import Dataset
from wdro_fw.data.matrix import as_dense
from wdro_fw.estimators.linear.additive.layout import Layout

MOST_SLOPES = 3000


@dataclass(frozen=True)
class Rising:
    """`slopes @ coef >= 0`, as a constraint of a `Problem`."""

    slopes: Any

    def __call__(self, coef: Any) -> Any:
        return self.slopes @ coef >= 0


def monotone(signs: dict[int, int], layout: Layout, straight: Dataset | None) -> Rising:
    """`straight` has the features before their expansion, and is read only for interactions."""
    rows = [sign * _slopes(column, layout, straight) for column, sign in signs.items()]
    return Rising(sparse.vstack(rows, "csr"))


def _slopes(column: int, layout: Layout, straight: Dataset | None) -> Any:
    """The slope in a column is that of a piece, plus a part from each of its interactions.

    Such a part is linear in the other column, so it is enough to check each of that column's
    levels, or both ends of its range.
    """
    width, feature = int(layout.starts[-1]), layout.feature_starts[column]
    every = sparse.eye_array(width, format="csr")
    parts = [every[layout.starts[feature] : layout.starts[feature + 1]]]
    starts = layout.starts[layout.feature_starts[-1] :]
    for product, start in zip(layout.products, starts, strict=False):
        if column not in product.columns or product.left.size == 0:
            continue
        side = int(product.columns[0] == column)
        others, own = (product.left, product.right)[side], every[start : start + product.left.size]
        if category := layout.category(product.columns[side]):
            has_plain_level = len(category.levels) > others.size
            parts.append(sparse.vstack([own, 0 * own[:1]], "csr") if has_plain_level else own)
        else:
            assert straight is not None
            values = as_dense(straight.X[:, others])[straight.weight > 0] - product.centers[side]
            parts.append(sparse.vstack([values.min() * own, values.max() * own], "csr"))
    sizes = [part.shape[0] for part in parts]
    if math.prod(sizes) > MOST_SLOPES:
        raise ValueError(
            f"monotonic for {literal(layout.column_names[column])} must hold in every combination "
            f"of its interactions. That takes {math.prod(sizes):,} constraints, and the limit is "
            f"{MOST_SLOPES:,}. Give it fewer interactions, or merge rare levels."
        )
    choices = np.indices(sizes).reshape(len(parts), -1)
    return sum(part[chosen] for part, chosen in zip(parts, choices, strict=True))

"""The linear constraints that make a model rise or fall with some of its columns."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from wdro_fw.data.checks import literal
from wdro_fw.data.dataset import Dataset
from wdro_fw.data.matrix import as_dense
from wdro_fw.data.tables.columns import CategoryColumn
from wdro_fw.estimators.linear.additive.layout import Layout
from wdro_fw.exceptions import LevelWarning

MOST_SLOPES = 3000
# Pairs of levels whose spelling is sure to give their order.
NO_AND_YES = {("no", "yes"), ("n", "y"), ("false", "true"), ("0", "1")}


@dataclass(frozen=True)
class Rising:
    """`slopes @ coef >= 0`, as a constraint of a `Problem`."""

    slopes: Any

    def __call__(self, coef: Any) -> Any:
        return self.slopes @ coef >= 0


def monotone(signs: dict[int, int], layout: Layout, straight: Dataset | None) -> list[Rising]:
    """`straight` has the features before their expansion, and is read only for interactions."""
    rows = [sign * _slopes(column, layout, straight) for column, sign in signs.items()]
    return [Rising(sparse.vstack(rows, "csr"))] if any(part.shape[0] for part in rows) else []


def _slopes(column: int, layout: Layout, straight: Dataset | None) -> Any:
    """The slope in a column is that of a piece or a step, plus a part from each interaction.

    Such a part is linear in the other column, so it is enough to check each of that column's
    levels, or both ends of its range.
    """
    every, first = sparse.eye_array(int(layout.starts[-1]), format="csr"), layout.feature_starts
    own = layout.starts[layout.value_features(column)]
    # Each row of `moves` is what one piece or step adds to the column's features.
    if category := layout.category(column):
        ranked = _indicators(category)[np.array(_ranked_levels(category), np.intp)]
        moves = ranked[1:] - ranked[:-1]
        main = moves @ every[own]
    else:
        main = every[own[0] : layout.starts[first[column] + 1]]
        moves = sparse.csr_array(np.ones((main.shape[0], 1)))
    parts = []
    for product, start in zip(layout.products, layout.starts[first[-1] :], strict=False):
        if column in product.columns and product.left.size:
            side, factors = int(product.columns[0] == column), (product.left, product.right)
            other = product.columns[side]
            states = _states(other, product.centers[side], layout, straight)
            parts.append(
                (
                    moves[:, factors[1 - side] - first[column]],
                    states[:, factors[side] - first[other]],
                    every[start : start + product.left.size],
                )
            )
    sizes = [main.shape[0], *(states.shape[0] for _, states, _ in parts)]
    if (count := math.prod(sizes)) > MOST_SLOPES:
        raise ValueError(
            f"monotonic for {literal(layout.column_names[column])} must hold at every step, in "
            f"every combination of its interactions. That takes {count:,} constraints, and the "
            f"limit is {MOST_SLOPES:,}. Give it fewer interactions, or merge rare levels."
        )
    step, *choices = np.indices(sizes).reshape(len(sizes), count)
    slopes = main[step]
    for (move, states, coefficients), state in zip(parts, choices, strict=True):
        slopes = slopes + move[step].multiply(states[state]) @ coefficients
    return slopes


def _states(column: int, center: float, layout: Layout, straight: Dataset | None) -> Any:
    """The features of an interaction's other column: at each level, or at both ends."""
    if category := layout.category(column):
        return _indicators(category)
    assert straight is not None
    values = as_dense(straight.X[:, layout.value_features(column)])[straight.weight > 0] - center
    return sparse.csr_array([[values.min()], [values.max()]])


def _indicators(category: CategoryColumn) -> Any:
    """A row for each level."""
    count = len(category.levels)
    return sparse.eye_array(count, format="csr")[:, count - category.width :]


def _ranked_levels(category: CategoryColumn) -> list[int]:
    """The positions of the levels that have an order, lowest first."""
    name, levels = literal(category.name), category.levels
    filled = list(range(category.empty_cells > 0, len(levels)))
    if category.is_ordered or (len(filled) != 1 and all(category.is_number[k] for k in filled)):
        return filled
    remedy = (
        "Declare the order, with pd.Categorical(values, categories, ordered=True) or a Polars Enum."
    )
    if len(levels) > 2:
        raise ValueError(
            f"monotonic names {name}, a category of {len(levels)} levels"
            + ", counting its empty cells" * (category.empty_cells > 0)
            + f", which have no order. {remedy}"
        )
    if len(filled) == 2 and tuple(map(str.casefold, levels)) not in NO_AND_YES:
        warnings.warn(
            f"monotonic names {name}, whose levels have no declared order. By their spelling, "
            f"{literal(levels[0])} is the lower and {literal(levels[1])} the higher. {remedy}",
            LevelWarning,
            stacklevel=2,
        )
    return list(range(len(levels)))

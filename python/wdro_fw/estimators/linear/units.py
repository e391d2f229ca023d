"""The units of a category's levels, where standardising each column alone would be unfair."""

import numpy as np

from wdro_fw.contracts.task import Task
from wdro_fw.estimators.linear.additive.layout import Layout
from wdro_fw.norms.groups import GroupNorm, count_in_groups


def share_units_of_levels(task: Task, layout: Layout, norm: object) -> None:
    """Gives all the levels of a term one unit, in the task's standardised data."""
    data = task.data
    units, spread = data.feature_scale.copy(), data.spread(task.fit_intercept)
    is_level = data.is_indicator
    # In its own deviation, the slope of a number within a rare level would go almost unpenalised.
    starts = layout.starts[layout.feature_starts[-1] :]
    for product, start, end in zip(layout.products, starts, starts[1:], strict=False):
        if sum(layout.category(j) is not None for j in product.columns) == 1 and end > start + 1:
            units[start:end] = np.sqrt(np.square(spread[start:end]).sum()) or 1.0
            is_level[start:end] = True
    # A group's weight grows with its size, but its levels vary only as much as one column does.
    if isinstance(norm, GroupNorm) and is_level.any():
        norm.sized(data.n_features, False)
        units[is_level] /= np.sqrt(count_in_groups(norm, is_level)[is_level])
    data.feature_scale, data.is_standardized = units, ~is_level

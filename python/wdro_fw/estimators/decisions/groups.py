"""Limits on a portfolio's total weight in groups of assets."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.program import Builder, Cone
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.checks import check_number, literal, some_of
from wdro_fw.data.frames import column_names
from wdro_fw.data.spelling import one_spelling
from wdro_fw.estimators.decisions.items import Items, looked_up
from wdro_fw.exceptions import InfeasibleError


@dataclass(frozen=True)
class GroupLimits:
    """By group: its columns, and the limits that it has."""

    members: dict[Any, IndexArray]
    lowest: dict[Any, float]
    highest: dict[Any, float]

    @classmethod
    def of(cls, items: Items, groups: Any, lowest: Any, highest: Any) -> Self:
        if groups is None and not (lowest is None and highest is None):
            raise ValueError("min_group_weight and max_group_weight need asset_groups.")
        members = {} if groups is None else _members(items, groups)
        return cls(
            members,
            _limits("min_group_weight", lowest, members),
            _limits("max_group_weight", highest, members),
        )

    def add_to(self, builder: Builder, weights: Affine, low: Array, high: Array) -> None:
        """`low` and `high` are the assets' own limits."""
        for group, columns in self.members.items():
            lowest, highest = self.lowest.get(group, -math.inf), self.highest.get(group, math.inf)
            # The other assets must make up the rest.
            least = max(low[columns].sum(), 1 - np.delete(high, columns).sum())
            most = min(high[columns].sum(), 1 - np.delete(low, columns).sum())
            if lowest > highest or lowest > most + 1e-12 or highest < least - 1e-12:
                raise InfeasibleError(
                    f"The group {literal(group)} must weigh from {lowest:g} to {highest:g}, and "
                    f"its {columns.size} assets in X can weigh from {least:g} to {most:g}."
                )
            total = weights[columns].total()
            if lowest == highest and columns.size:
                builder.require(total + -lowest, Cone.ZERO)
                continue
            if lowest > least and columns.size:
                builder.require(total + -lowest)
            if highest < most and columns.size:
                builder.require(total * -1.0 + highest)


def _spelt(label: Any) -> Any:
    label = label.item() if isinstance(label, np.number | np.str_) else label
    return one_spelling(label) if isinstance(label, str) else label


def _labels(entry: Any) -> list[Any]:
    """An asset is in one group, in a list of them, or with an empty cell in none."""
    labels = entry if isinstance(entry, list | tuple | set | np.ndarray) else [entry]
    if not all(isinstance(label, Hashable) for label in labels):
        raise ValueError(f"asset_groups must hold labels, or lists of them; got {literal(entry)}.")
    # NaN differs from itself, and pandas' NA does not say.
    return [x for x in map(_spelt, labels) if x is not None and str(x == x) == "True"]


def _members(items: Items, given: Any) -> dict[Any, IndexArray]:
    """A mapping may cover more assets than X, so a group may have no column."""
    count = items.sizes.size
    if (named := items.by_name("asset_groups", given)) is not None:
        entries, every = looked_up("asset_groups", named, items.names or []), list(named.values())
    else:
        is_list = hasattr(given, "__len__") and not isinstance(given, str | set)
        if not is_list or column_names(given) is not None or len(given) != count:
            raise ValueError(
                f"asset_groups must give a label, or a list of them, for each of the {count} "
                "assets: as a list, a mapping or a Series."
            )
        entries = every = list(given)
    members: dict[Any, list[int]] = {label: [] for entry in every for label in _labels(entry)}
    for column, entry in enumerate(entries):
        for label in set(_labels(entry)):
            members[label].append(column)
    return {label: np.array(columns, np.intp) for label, columns in members.items()}


def _limits(name: str, given: Any, members: dict[Any, IndexArray]) -> dict[Any, float]:
    if given is None:
        return {}
    if not hasattr(given, "items"):
        limit = check_number(
            f"{name}, unless a mapping from groups,", given, -math.inf, closed="[]"
        )
        return {group: limit for group, columns in members.items() if columns.size}
    named = {_spelt(group): limit for group, limit in given.items()}
    if unknown := [group for group in named if group not in members]:
        raise ValueError(
            f"{name} names {some_of(unknown)}, but asset_groups has {some_of(list(members))}."
        )
    return {
        group: check_number(f"{name} of {literal(group)}", limit, -math.inf, closed="[]")
        for group, limit in named.items()
        if limit is not None
    }

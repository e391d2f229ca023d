"""What the two GWGL estimators share: turning `groups` into a group norm."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain, count
from typing import Any

import numpy as np

from wdro_fw.ambiguity.wasserstein import Wasserstein
from wdro_fw.ambiguity.worst_group import ball_of, with_ball
from wdro_fw.contracts.ambiguity import AmbiguitySet
from wdro_fw.data.alignment import by_label, keyed
from wdro_fw.data.arrays import unmasked
from wdro_fw.data.checks import literal, some_of
from wdro_fw.data.dataset import Dataset
from wdro_fw.data.features import Features
from wdro_fw.data.rows import require_in_memory
from wdro_fw.data.tables.columns import NumberColumn
from wdro_fw.estimators.linear.additive.ball import group_norm
from wdro_fw.estimators.linear.additive.layout import Layout
from wdro_fw.estimators.linear.base import LinearDRO
from wdro_fw.estimators.linear.clustering import cluster_columns
from wdro_fw.estimators.linear.summary import Summary
from wdro_fw.modelling.problem import Problem
from wdro_fw.norms.groups import members_by_label
from wdro_fw.norms.lp import Lp
from wdro_fw.plugins.registry import registry

Members = dict[Any, list[int]]


class Grouped(LinearDRO):
    ambiguity: Any
    groups: Any
    group_weights: Any
    n_groups: int | None

    def _with_group_norm(
        self, features: Features, layout: Layout, sample_weight: Any, target_cost: float | None
    ) -> Any:
        given = registry().find(AmbiguitySet, self.ambiguity)
        ball = ball_of(given)
        if not isinstance(ball, Wasserstein) or ball != Wasserstein(Lp(2), ball.order):
            raise ValueError(
                f"{type(self).__name__} sets the norm of a Wasserstein ball, so ambiguity must be "
                '"wasserstein" or "worst_group", or an object that sets no more than order and '
                f"min_rows; got {self.ambiguity!r}."
            )
        groups = self._feature_groups(features, sample_weight)
        if not isinstance(groups, Mapping):
            groups = by_label("groups", groups, features.names)
        norm = group_norm(groups, self.group_weights, layout)
        return with_ball(given, replace(ball, norm=norm, target_cost=target_cost))

    def _feature_groups(self, features: Features, sample_weight: Any) -> Any:
        encoding, groups = features.encoding, unmasked(self.groups)
        width = features.matrix.shape[1]
        is_clustered = isinstance(groups, str) and groups == "cluster"
        if self.n_groups is not None and not is_clustered:
            raise ValueError('n_groups applies only to groups="cluster".')
        if is_clustered:
            require_in_memory(features.matrix, 'groups="cluster" needs')
        if (encoding is None or (features.is_masked and encoding.is_identity)) and not is_clustered:
            return np.arange(width) if groups is None else groups

        names = encoding.names if encoding else list(range(width))
        names = list(range(len(names))) if features.is_masked else names
        if is_clustered:
            members = _clustered(features, names, sample_weight, self.n_groups, self.n_threads)
        else:
            members = {} if groups is None else _by_name(keyed(groups, names), names)
        for j in sorted(set(range(len(names))).difference(*members.values())):
            if names[j] in members:
                raise ValueError(f"{literal(names[j])} names both a group and a column outside it.")
            members[names[j]] = [j]
        source = encoding.source if encoding else np.arange(width)
        edges = np.searchsorted(source, np.arange(len(names) + 1))
        return {
            label: [k for j in columns for k in range(edges[j], edges[j + 1])]
            for label, columns in members.items()
        }

    def _publish(self, problem: Problem) -> None:
        super()._publish(problem)  # type: ignore[safe-super]
        norm = ball_of(problem.ambiguity).norm
        self.groups_kept_ = norm.groups_in_use(self.coef_)

    @property
    def groups_(self) -> dict[Any, list[str]]:
        """The names of the coefficients in each group."""
        names, members = self.coef_names_, members_by_label(ball_of(self.ambiguity_).norm.groups)
        return {label: [names[k] for k in columns] for label, columns in members.items()}

    def summary(self) -> Summary:
        """Describe the fitted model.

        Returns
        -------
        Summary
            The coefficients by name, the groups kept and dropped, what was imputed, and the
            certificate.
        """
        summary, kept = super().summary(), set(self.groups_kept_)
        dropped = [label for label in self.groups_ if label not in kept]
        return replace(summary, groups_kept=self.groups_kept_, groups_dropped=dropped)


def _by_name(groups: Any, names: list[Any]) -> Members:
    """The positions of the table's columns in each group."""
    positions = {name: j for j, name in enumerate(names)}

    def position(item: Any) -> int:
        if item in positions:
            return positions[item]
        if isinstance(item, int | np.integer) and 0 <= item < len(names):
            return int(item)
        raise ValueError(f"groups names {literal(item)}, but the columns are {some_of(names)}.")

    def is_list(item: Any) -> bool:
        return np.iterable(item) and not isinstance(item, str)

    if isinstance(groups, Mapping) and not any(map(is_list, groups.values())):
        members: Members = {}
        for name, label in groups.items():
            members.setdefault(label, []).append(position(name))
        return members
    if isinstance(groups, Mapping):
        lists = {label: item if is_list(item) else [item] for label, item in groups.items()}
        return {label: [position(name) for name in item] for label, item in lists.items()}
    if is_list(groups) and any(map(is_list, groups)):
        found = [[position(n) for n in (item if is_list(item) else [item])] for item in groups]
        return _labelled(found, names)
    if is_list(groups) and len(groups) != len(names):
        raise ValueError(
            f"groups has {len(groups)} labels, but X has {len(names)} columns. To group some "
            'columns by name, pass a mapping such as {"size": ["height", "weight"]}.'
        )
    return members_by_label(groups)


def _labelled(groups: list[list[int]], names: list[Any]) -> Members:
    """Each group under its columns' names: "a+b", or "a+b #2" if that name is taken."""
    members: Members = {}
    taken = set(names)
    for columns in dict.fromkeys(map(tuple, groups)):
        if len(columns) == 1:
            label = names[columns[0]]
        else:
            joined = "+".join(str(names[j]) for j in columns)
            choices = chain([joined], (f"{joined} #{k}" for k in count(2)))
            label = next(name for name in choices if name not in taken and name not in members)
        members[label] = list(columns)
    return members


def _clustered(
    features: Features, names: list[Any], weight: Any, n_groups: int | None, n_threads: int | None
) -> Members:
    """Clusters of the numeric columns that vary. A category stays a group of its own."""
    matrix, encoding = features.matrix, features.encoding
    data = Dataset(
        matrix, np.zeros(matrix.shape[0]), weight, n_threads=n_threads, feature_names=features.names
    )
    chosen = first = np.arange(len(names))
    if encoding:
        chosen = np.flatnonzero([isinstance(column, NumberColumn) for column in encoding.columns])
        first = np.searchsorted(encoding.source, first)
    chosen = chosen[data.variance[first[chosen]] > 0]
    labels = cluster_columns(data, first[chosen], n_groups)
    clusters = [chosen[labels == label].tolist() for label in dict.fromkeys(labels.tolist())]
    return _labelled(clusters, names)

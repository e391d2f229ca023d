"""Carries groups and weights that are given by feature over to the columns of a basis."""

from dataclasses import replace
from typing import Any

import numpy as np

from wdro_fw.ambiguity.wasserstein import Wasserstein
from wdro_fw.ambiguity.worst_group import WorstGroup
from wdro_fw.data.alignment import keyed, values_of
from wdro_fw.data.checks import literal
from wdro_fw.estimators.linear.additive.layout import Layout
from wdro_fw.norms.groups import GroupNorm, members_by_label
from wdro_fw.norms.weighted import Mahalanobis, Weighted


def group_norm(groups: Any, weights: Any, layout: Layout) -> GroupNorm:
    """A curve joins the groups of its feature, and an interaction is a group of its own."""
    if layout.basis is None and weights is None:
        return GroupNorm(groups)
    members = members_by_label(groups)
    if layout.basis is None:
        return GroupNorm(groups, keyed(weights, members))
    GroupNorm(groups).sized(n_features := layout.basis.n_features, False)
    starts = layout.starts.tolist()
    for k, name in enumerate(layout.term_names[layout.n_columns :], n_features):
        if name in members:
            raise ValueError(f"{literal(name)} names both a group and an interaction.")
        if starts[k] < starts[k + 1]:
            members[name] = [k]
    wide = {
        label: [k for j in own for k in range(starts[j], starts[j + 1])]
        for label, own in members.items()
    }
    weights = keyed(weights, wide)
    if np.ndim(weights) == 1 and len(weights) == len(members_by_label(groups)):
        weights = dict(zip(wide, weights, strict=False))
    return GroupNorm(wide, weights)


def takes_basis(ambiguity: Any) -> bool:
    if not isinstance(ambiguity, Wasserstein):
        return True
    norm = ambiguity.norm
    inner = norm.norm if isinstance(norm, Weighted) else None
    is_nested = isinstance(inner, Mahalanobis | GroupNorm | Weighted)
    return not (is_nested or isinstance(norm, Mahalanobis)) and ambiguity.support is None


def on_basis(ambiguity: Any, layout: Layout) -> Any:
    """The ambiguity set for a model with `smooth` or `interactions`."""
    if isinstance(ambiguity, WorstGroup):
        return replace(ambiguity, within=on_basis(ambiguity.within, layout))
    if not isinstance(ambiguity, Wasserstein) or layout.basis is None:
        return ambiguity
    norm, basis = ambiguity.norm, layout.basis
    if not takes_basis(ambiguity):
        raise ValueError(
            "With smooth or interactions the ball lies around the pieces of curves and the "
            "products, which a support, a Mahalanobis norm or nested norms cannot describe. Use "
            "an lp norm, Weighted or GroupNorm, or build those columns yourself."
        )
    if isinstance(norm, GroupNorm):
        return replace(ambiguity, norm=group_norm(norm.groups, norm.weights, layout))
    if isinstance(norm, Weighted):
        prices = np.asarray(values_of(norm.weights), float)
        if prices.size != basis.n_features:
            raise ValueError(
                f"The norm is for {prices.size} features, but X has {basis.n_features}, not "
                "counting curves and interactions."
            )
        # A product moves with the cheaper of its factors.
        products = [np.minimum(prices[p.left], prices[p.right]) for p in basis.products]
        weights = np.concatenate([prices[basis.source], *products])
        return replace(ambiguity, norm=replace(norm, weights=weights))
    return ambiguity

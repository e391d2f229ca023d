"""Means that are plain functions of the decision, with the samples in their coefficients."""

from dataclasses import dataclass, replace

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.program import Builder
from wdro_fw.data.arrays import Array
from wdro_fw.reformulate.expressions.model import best_thresholds, values_at
from wdro_fw.reformulate.expressions.tree import ExpressionTree, at_entries
from wdro_fw.reformulate.terms.base import Setting, Term, telling_size


@dataclass(eq=False)
class CertainTerm(Term):
    """`rows` are in symbols, and are taken at the samples' mean."""

    setting: Setting
    rows: Affine

    def __post_init__(self) -> None:
        self._width = width = self.setting.samples.shape[1] + 1
        values = self.rows.values * np.append(self.setting.mean, 1)[self.rows.cols % width]
        self._means = replace(self.rows, cols=self.rows.cols // width, values=values)

    def add(self, builder: Builder) -> Affine:
        return self._means.after(self.setting.outputs)

    def relaxed(self, x: Array, entries: Array) -> tuple[Array, Array]:
        rows, setting = self.rows, self.setting
        if not ((rows.cols + 1) % self._width).any():
            return self._means(entries), self._means.terms(entries)
        terms = at_entries(rows, self._width, entries, sizes=True) @ np.append(setting.sizes, 1)
        spreads = abs(at_entries(rows, self._width, entries)) @ np.append(setting.deviations, 0)
        return self._means(entries), telling_size(terms, spreads)

    def settled(self, x: Array, entries: Array) -> Array:
        return self._means(entries)


def with_known_tails(setting: Setting, tree: ExpressionTree, roots: Affine) -> Affine | None:
    """For a plain mean: the roots with a number for each CVaR that no decision has a part in.

    It is None unless they are then affine.
    """
    entries, numbers = tree.entries_of(roots), np.full(tree.kinds.size, np.nan)
    fixed = [
        tails for tails in tree.tails if tails.is_fixed and np.isin(tails.excesses, entries).any()
    ]
    for tails in fixed:
        numbers[tails.thresholds] = numbers[tails.excesses] = 0
    if not tree.is_affine(rest := roots.where(np.isnan(numbers[entries]))):
        return None
    for tails in fixed:
        losses = values_at(tree, tails.losses, np.eye(1, numbers.size)[0], setting.samples)
        numbers[tails.thresholds] = levels = best_thresholds(losses, setting.weight, tails.share)
        numbers[tails.excesses] = (losses - levels[:, None]).clip(0) @ setting.weight
    return rest + Affine(roots.rows, entries, roots.values, np.zeros(len(roots)))(
        np.nan_to_num(numbers)
    )

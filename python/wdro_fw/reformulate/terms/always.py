"""Rows that hold with the probability 1: wherever the adversary can put any mass at all.

At a finite order that is the whole support, so the price of a move is zero. At order inf it is each
sample's own ball, and with no moves it is the samples.
"""

import math
from dataclasses import replace

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.program import Builder
from wdro_fw.contracts.norm import Norm
from wdro_fw.data.arrays import Array
from wdro_fw.norms.lp import Lp
from wdro_fw.norms.weighted import Weighted
from wdro_fw.reformulate.expressions.pieces import Pieces
from wdro_fw.reformulate.terms.base import Setting, Term, telling_size
from wdro_fw.reformulate.wasserstein.dual import TransportDual
from wdro_fw.reformulate.wasserstein.rows import of_maximum
from wdro_fw.reformulate.wasserstein.space import Space

# A row whose terms all vanish is measured against this share of the largest row's.
LEAST_SHARE = 1e-3


class AlwaysTerm(Term):
    """`table` maps the entries to each row's slopes and intercept."""

    def __init__(self, setting: Setting, table: Affine, name: str) -> None:
        self.setting, self.table, form, samples = setting, table, setting.form, setting.samples
        places = np.arange(len(table)).reshape(-1, samples.shape[1] + 1)[:, :-1]
        is_fixed, slopes = table.counts()[places] == 0, table.constant[places]
        norm: Norm = setting.norm or Lp(1)
        order, support = (form.order, form.support) if setting.norm else (math.inf, None)
        is_still = norm.immovable(samples.shape[1])
        space = Space.of(
            samples, setting.weight, norm, order, support, form.radius * bool(setting.norm)
        )
        kept = np.arange(len(samples))
        if order < math.inf:
            if support is None and (is_fixed & (slopes != 0) & ~is_still).any():
                raise ValueError(
                    f"{name} cannot hold with the probability 1, since a little mass can go "
                    "anywhere. Give the ball a bounded support, such as a Box, or the order inf."
                )
            norm = Weighted(np.where(is_still, np.inf, 1), Lp(1)) if is_still.any() else Lp(1)
            space = replace(space, norm=norm, order=1)
            kept = (
                np.unique(samples * is_still, axis=0, return_index=True)[1]
                if is_still.any()
                else kept[:1]
            )
        elif support is None and is_fixed.all():
            kept = np.unique((samples @ slopes.T).argmax(axis=0))
        self.space = replace(
            space, points=samples[kept], weight=np.ones(kept.size), slack=space.slack[kept]
        )

    def add(self, builder: Builder) -> Affine:
        _, rows = of_maximum(self.space, Pieces(self.table))
        self._dual = dual = TransportDual(builder, self.setting.outputs, self.space, rows, True)
        bounds = [dual.tops, dual.price] if self.space.order == 1 else [dual.tops]
        excess, below = builder.variables(1), Affine.stacked(bounds)
        builder.require(excess[np.zeros(len(below), np.intp)] - below)
        return excess

    def relaxed(self, x: Array, entries: Array) -> tuple[float, float]:
        """Of the row that is nearest to failing. A slope that no face cancels is a breach."""
        space, rows = self.space, self._dual.rows
        excesses = np.full(rows.piece.size, np.inf)
        for levels, steepness in self._dual.bounds(x, entries):
            own = (
                levels + space.radius * steepness
                if space.order > 1
                else np.where(steepness > 0, np.maximum(levels, steepness), levels)
            )
            excesses = np.minimum(excesses, own)
        width = space.size + 1
        terms = self.table.terms(entries).reshape(-1, width) @ np.append(self.setting.sizes, 1)
        spreads = np.abs(self.table(entries).reshape(-1, width)[:, :-1]) @ self.setting.deviations
        sizes = telling_size(terms, spreads)
        sizes = np.maximum(sizes, LEAST_SHARE * sizes.max() + 1e-300)[rows.piece]
        worst = (excesses / sizes).argmax()
        return float(excesses[worst]), float(sizes[worst])

"""Rows that must hold wherever a sample moves within the support, by Lagrangian duality.

A move d with norm(d) <= u adds slope @ d - relief * u to a row. With pushes g >= 0 on the support's
faces C d <= slack, that is at most g @ slack + (dual(slope - C' g) - relief) u.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from wdro_fw.contracts.supports import faces_and_slack
from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.solvers.models.stage import Rows
from wdro_fw.solvers.models.term import Setting, row_duals
from wdro_fw.solvers.programs.affine import Affine
from wdro_fw.solvers.programs.epigraphs import require_dual_norms
from wdro_fw.solvers.programs.program import Builder, Cone

# A row that must stay below zero may pass it by this share of the largest such row's terms.
ROUNDING = 1e-8


@dataclass
class RobustRows:
    """The worst mean of the largest of each sample's loss rows, while its others stay at most 0."""

    setting: Setting
    sample: IndexArray
    levels: Rows
    slopes: Rows
    relief: Affine
    is_loss: Mask

    def add(self, builder: Builder) -> Affine:
        setting, form, count = self.setting, self.setting.form, self.sample.size
        assert form.norm is not None
        C, slack = faces_and_slack(form.support, setting.samples)
        pushes, rows = builder.variables(count * len(C)), np.repeat(np.arange(count), len(C))
        builder.require(pushes)
        turned = sparse.kron(sparse.eye_array(count), sparse.coo_array(-C.T))
        turns = Affine.of_matrix(turned, np.zeros(len(self.slopes.own))).after(pushes)
        self._slopes = Rows(self.slopes.known, self.slopes.own + turns)
        room = (pushes * slack[self.sample].ravel()).summed(rows, count)
        self._levels = Rows(self.levels.known, self.levels.own + room)

        steepness = builder.variables(count)
        slopes = self._slopes.stated(setting.outputs).tidied()
        require_dual_norms(builder, form.norm, slopes, steepness)
        levels, rates = self._levels.stated(setting.outputs), steepness - self.relief
        losses, limits = np.flatnonzero(self.is_loss), np.flatnonzero(~self.is_loss)
        tops = builder.variables(len(setting.weight))
        total, spare = (
            (tops * setting.weight).total(),
            tops[self.sample] * self.is_loss.astype(float),
        )
        if form.order == math.inf:
            builder.require(spare - levels - rates * form.radius)
            return total
        self._price = price = builder.variables(1)
        builder.require(Affine.stacked([price, rates[limits] * -1.0]))
        prices = price[np.zeros(losses.size, np.intp)]
        if form.order == 1:
            builder.require(prices - rates[losses])
        else:
            gains, roots = builder.variables(losses.size), builder.variables(losses.size)
            builder.require(roots - rates[losses])
            builder.require_triples(Cone.POWER, gains * 4.0, prices, roots)
            levels += (gains * form.radius).summed(losses, count)
        builder.require(spare - levels)
        return total + price * form.radius

    def value(self, x: Array, entries: Array) -> float:
        """An upper bound from the pushes in x, or infinity if a row fails to hold."""
        form, weight, is_loss = self.setting.form, self.setting.weight, self.is_loss
        assert form.norm is not None
        levels = self._levels.at(x, entries)
        steepness = row_duals(form.norm, self._slopes.at(x, entries).reshape(levels.size, -1))
        rates = (steepness - self.relief(x)).clip(0)
        if form.order == math.inf:
            levels, rates = levels + form.radius * rates, 0 * rates
        level_size = self._levels.known.terms(entries) + self._levels.own.terms(x)
        slope_size = self._slopes.known.terms(entries) + self._slopes.own.terms(x)
        slope_size = row_duals(form.norm, slope_size.reshape(levels.size, -1))
        for breach, size in ((levels, level_size), (rates, slope_size)):
            if breach[~is_loss].max(initial=0) > ROUNDING * size[~is_loss].max(initial=0):
                return math.inf

        def mean(raised: Array) -> float:
            tops = np.full(weight.size, -np.inf)
            np.maximum.at(tops, self.sample[is_loss], raised[is_loss])
            return float(weight @ tops)

        steepest = float(rates[is_loss].max())
        if form.order != 2 or steepest == 0:
            return mean(levels) + form.radius * steepest
        # Where the support holds back every move, the best price is near zero, and as noisy.
        prices = [max(float(self._price(x)[0]), 1e-300), *steepest / 2 ** np.arange(1, 12)]
        return min(
            mean(levels + form.radius * rates**2 / (4 * p)) + form.radius * p for p in prices
        )

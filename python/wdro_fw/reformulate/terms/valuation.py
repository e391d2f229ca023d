"""The worst means of a diagram's losses at a given decision, and the rows that decide them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.reformulate.divergences import Reweighting
from wdro_fw.reformulate.expressions.diagram import Diagram, Walk
from wdro_fw.reformulate.expressions.tree import at_entries
from wdro_fw.reformulate.terms.base import GRACE, Setting, telling_size
from wdro_fw.reformulate.wasserstein.gains import Gains

# The pairs that one round adds for pieces that are missed, but are not the largest.
MOST_LESSER_PAIRS = 800
GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Valuation:
    """`gains` is None where no sample moves. A pair is numbered sample * rows + row."""

    setting: Setting
    diagram: Diagram
    gains: Gains | None

    @cached_property
    def ball(self) -> Reweighting:
        form = self.setting.form
        return Reweighting.of(self.setting.weight, form.divergence, form.radius)

    def walks(self, entries: Array, prices: Array) -> Iterator[Walk]:
        gains = partial(self.gains.at, entries, prices) if self.gains else None
        return self.diagram.walks(entries, self.setting.samples, gains)

    def losses(self, entries: Array) -> Array:
        """By loss and sample, with no moves."""
        walks = self.diagram.walks(entries, self.setting.samples)
        return np.hstack([walk.tops[: self.diagram.n_roots] for walk in walks])

    def _means(self, tops: list[Array], prices: Array) -> Array:
        losses, ball = np.hstack(tops), self.ball
        means = [*map(ball.worst_mean, losses)] if ball.divergence else losses @ ball.weight
        return np.asarray(means + prices * self.setting.form.radius)

    def means(self, entries: Array, prices: Array) -> Array:
        """At least the worst means, if the prices are `admissible`."""
        count = self.diagram.n_roots
        return self._means([walk.tops[:count] for walk in self.walks(entries, prices)], prices)

    def means_and_sizes(self, entries: Array, prices: Array) -> tuple[Array, Array]:
        """With the sizes of the terms of the pieces that are in use."""
        diagram, setting, tops = self.diagram, self.setting, []
        count, mass = diagram.n_roots, np.zeros(len(diagram.known))
        for some, values, own in self.walks(entries, prices):
            tops.append(own[:count])
            mass += diagram.flows(diagram.best_rows(values, own)) @ setting.weight[some]
        known, width = diagram.known, diagram.width
        terms = at_entries(known, width, entries, sizes=True) @ np.append(setting.sizes, 1)
        spreads = abs(at_entries(known, width, entries)) @ np.append(setting.deviations, 0)
        moved = prices * setting.form.radius
        if self.gains and setting.form.order == math.inf:
            gains = self.gains.at(entries, prices, slice(1))[:, 0]
            terms, spreads = terms + gains, spreads + gains
        sizes = (diagram.totals(part, mass) + moved for part in (terms, spreads))
        return self._means(tops, prices), telling_size(*sizes)

    def admissible(self, entries: Array, prices: Array) -> Array:
        """Prices at which no move along an open way gains without end."""
        if not self.gains or self.setting.form.order == math.inf:
            return prices
        steepness, is_open = self.gains.steepness(entries)
        steepest = self.gains.largest(steepness * is_open)
        if self.setting.form.order == 1:
            return np.maximum(prices, steepest)
        return np.where(prices > 0, prices, steepest / 2)

    def price_range(self, entries: Array) -> tuple[Array, Array]:
        """The best prices lie between these."""
        least, form = np.zeros(self.diagram.n_roots), self.setting.form
        least = self.admissible(entries, least) if form.order == 1 else least
        if not self.gains or form.order == math.inf:
            return least, least
        steepness = self.gains.steepness(entries)[0]
        most = self.gains.largest(steepness)
        if form.order == 2:
            most = most * (self.diagram.width / self.gains.size) ** 0.5 / 2
        return least, most

    def best_prices(self, entries: Array, steps: int) -> Array:
        """By golden sections, for all losses at once."""
        low, high = self.price_range(entries)
        if (low == high).all():
            return low
        inner = low + GOLDEN * (high - low)
        if not self.setting.seconds_left(GRACE):
            return inner
        value = self.means(entries, inner)
        for _ in range(steps):
            if not self.setting.seconds_left(GRACE):
                break
            other = high + GOLDEN * (low - high)
            is_better = (tried := self.means(entries, other)) < value
            low, high = np.where(is_better, low, high), np.where(is_better, inner, other)
            inner, value = np.where(is_better, other, inner), np.minimum(tried, value)
        return inner

    def open_choices(self, entries: Array, prices: Array) -> float:
        """Counts each node's samples, by how evenly they choose among its rows."""
        diagram = self.diagram
        walks = self.walks(entries, prices)
        counts = sum(
            (diagram.flows(diagram.best_rows(*walk[1:])) > 0).sum(axis=1) for walk in walks
        )
        totals, squares = (
            np.bincount(diagram.owners, part) for part in (counts, np.square(counts))
        )
        return float(np.sqrt(2 * (totals**2 - squares)).sum())

    def _leads(self, values: Array, tops: Array) -> tuple[Mask, Array]:
        """Which rows are their nodes' best, and how far the others trail. No two are tied."""
        is_best = self.diagram.best_rows(values, tops)
        noise = np.random.default_rng(0).uniform(1, 2, values.shape) * 1e-13
        leads = tops[self.diagram.owners] - values + noise * (np.median(abs(values[:, 0])) or 1)
        return is_best, np.where(is_best, 0, leads)

    def missed_pairs(
        self, entries: Array, prices: Array, stated: IndexArray, is_short: Mask, count: int
    ) -> IndexArray:
        """Those of pieces that are larger than any of the `stated` pairs make, in the losses that
        are short. A row brings the samples that miss it most: about `count` whose largest piece
        it is in, and a quarter as many others.
        """
        diagram, size, n_roots, found = self.diagram, len(self.diagram.known), is_short.size, []

        def barred(some: slice) -> Array:
            n_samples, first = len(self.setting.weight[some]), some.start * size
            own = stated[slice(*np.searchsorted(stated, [first, first + n_samples * size]))]
            bars = np.full((size, n_samples), -np.inf)
            bars[own % size, own // size - some.start] = 0
            return bars + self.gains.at(entries, prices, some) if self.gains else bars

        relaxed = diagram.walks(entries, self.setting.samples, barred)
        for (some, values, tops), own in zip(self.walks(entries, prices), relaxed, strict=True):
            gaps = (tops[:n_roots] - own.tops[:n_roots]) * is_short[:, None]
            if not (samples := np.flatnonzero((gaps > 0).any(axis=0))).size:
                continue
            is_best, leads = self._leads(values[:, samples], tops[:, samples])
            leads[:n_roots] = -gaps[:, samples]
            regrets = diagram.regrets(leads)
            shortfalls = np.where(own.values[:, samples] == -np.inf, -regrets, 0)
            most = count * values.shape[1] // len(self.setting.weight) + 1
            is_wanted = _largest(shortfalls * (diagram.flows(is_best) > 0), most)
            lesser = shortfalls * _largest(shortfalls, most // 4 + 1)
            is_wanted |= _largest(lesser.reshape(1, -1), MOST_LESSER_PAIRS).reshape(lesser.shape)
            is_wanted = diagram.completed(is_wanted, regrets, is_best)
            row, sample = np.nonzero(is_wanted)
            found.append((some.start + samples[sample]) * size + row)
        return np.concatenate([stated[:0], *found])

    def near_pairs(self, entries: Array, prices: Array, count: int) -> IndexArray:
        """Those of each sample's largest piece, and of about `count` pieces that come closest."""
        diagram, found = self.diagram, []
        for some, values, tops in self.walks(entries, prices):
            is_best, leads = self._leads(values, tops)
            # A regret counts by how far its node's rows usually lie apart.
            spans = np.bincount(diagram.owners, leads.mean(axis=1)) / np.bincount(diagram.owners)
            regrets = diagram.regrets(leads)
            distances = regrets[is_other := ~is_best] / spans[diagram.owners].repeat(
                is_other.sum(axis=1)
            )
            own = min(count * values.shape[1] // len(self.setting.weight), distances.size)
            is_wanted = regrets == 0
            if own:
                is_wanted[is_other] = distances <= np.partition(distances, own - 1)[own - 1]
            pairs = np.flatnonzero(diagram.completed(is_wanted, regrets, is_best).T)
            found.append(some.start * len(values) + pairs)
        return np.concatenate(found)


def _largest(values: Array, count: int) -> Mask:
    """The `count` largest of each row, if they are positive."""
    place = max(values.shape[1] - count, 0)
    return np.asarray((values > 0) & (values >= np.partition(values, place, axis=1)[:, [place]]))

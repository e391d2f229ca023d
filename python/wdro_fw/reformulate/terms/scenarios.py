"""The worst case of any loss, from copies of its stage at the samples and at worse points.

The copies give a lower bound, and `Search` adds to them. The upper bound is exact with no moves,
in a box or none with l1 at order 1 or linf at order inf, and wherever the steepest slope is found.
Otherwise it comes from a second stage that is affine in the move and in its length.
"""

import math

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.epigraphs import require_dual_norms
from wdro_fw.cones.program import Builder, Cone
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.reformulate.divergences import Reweighting, worst_mean
from wdro_fw.reformulate.expressions.stage import Rows, Solved, Stage, with_ones
from wdro_fw.reformulate.terms.base import Setting, Term, telling_size
from wdro_fw.reformulate.terms.search import Search
from wdro_fw.reformulate.wasserstein.dual import MovingRows, TransportDual

# Without an exact search, points are added only this many times.
MOST_GUESSES = 8
# The coefficients of the affine rules, over all samples.
MOST_RULE_ENTRIES = 60_000


class ScenarioTerm(Term):
    """`points[k]` comes from the sample `origins[k]`. The first ones stand for the samples."""

    def __init__(self, setting: Setting, stage: Stage) -> None:
        self.setting, self.stage, form = setting, stage, setting.form
        self.points, self.origins = setting.samples, np.arange(len(setting.weight))
        self.costs, self.rays = np.zeros(self.origins.size), np.zeros((0, stage.width - 1))
        self.ball = Reweighting.of(setting.weight, form.divergence, form.radius)
        self.has_price = setting.norm is not None and form.order < math.inf
        self.has_true_rays = stage.has_fixed_slopes or setting.norm is None
        # Until a search has closed it, the points are no upper bound.
        self.guesses, self._has_gap = 0, setting.norm is not None
        self._rule: TransportDual | None = None
        if setting.norm and stage.has_fixed_slopes:
            search = Search(setting, stage, setting.outputs.constant)
            if form.order == 1:
                self.add_ray(search, 0.0)
            elif form.order == math.inf:
                self.points = search.starts
            elif stage.has_second_stage:
                _finite_ray(search)

    @property
    def is_approximate(self) -> bool:
        return self._has_gap

    def _losses(self, builder: Builder, points: Array) -> Affine:
        return self.stage.losses(builder, self.setting.outputs, points)

    def add(self, builder: Builder) -> Affine:
        if self.setting.norm is None and self.stage.entries.size:  # its y can raise each loss
            return worst_mean(builder, self.ball, self._losses(builder, with_ones(self.points)))
        tops = builder.variables(len(self.setting.weight))
        spare = tops[self.origins] - self._losses(builder, with_ones(self.points))
        if not self.has_price:
            builder.require(spare)
            return worst_mean(builder, self.ball, tops)
        self._price = price = builder.variables(1)
        builder.require(Affine.stacked([price, spare + price[0 * self.origins] * self.costs]))
        if len(self.rays):
            far = self._losses(builder, np.pad(self.rays, [(0, 0), (0, 1)]))
            builder.require(price[np.zeros(len(far), np.intp)] - far)
        return worst_mean(builder, self.ball, tops) + price * self.setting.form.radius

    def _price_in(self, x: Array) -> float:
        return float(self._price(x)[0]) if self.has_price else 0.0

    def _at(self, price: float, entries: Array) -> tuple[float, Array, float]:
        """The price of a move, each sample's largest gain, and the size of the terms."""
        weight = self.setting.weight
        if len(self.rays):
            price = max(
                price, Search(self.setting, self.stage, entries).far_slopes(self.rays).max()
            )
        found, tops = (
            self.stage.solve(entries, with_ones(self.points)),
            np.full(weight.size, -np.inf),
        )
        np.maximum.at(tops, self.origins, found.values - price * self.costs)
        return price, tops, self._size(found, price)

    def _size(self, found: Solved, price: float) -> float:
        weight, moved = self.setting.weight, price * self.setting.form.radius
        spreads = np.abs(found.slopes[: weight.size]) @ self.setting.deviations
        return float(
            telling_size(weight @ found.sizes[: weight.size] + moved, weight @ spreads + moved)
        )

    def _total(self, price: float, tops: Array) -> float:
        return self.ball.worst_mean(tops) + price * self.setting.form.radius

    def relaxed(self, x: Array, entries: Array) -> tuple[float, float]:
        price, tops, size = self._at(self._price_in(x), entries)
        return self._total(price, tops), size

    def add_ray(self, search: Search, price: float) -> float:
        ray, slope = _finite_ray(search)
        if slope > price * (1 + 1e-9):
            self.rays = np.vstack([self.rays, ray])
        return max(slope, price)

    def _without_support(self, search: Search) -> float:
        """No distribution in the ball gains more than the radius times the steepest slope."""
        losses = self.stage.solve(search.entries, with_ones(self.setting.samples)).values
        return self._total(search.slope_bound(), losses)

    def tighten(self, x: Array, entries: Array, slack: float) -> tuple[float, bool]:
        return self.tighten_at(self._price_in(x), entries, slack)

    def tighten_at(self, price: float, entries: Array, slack: float) -> tuple[float, bool]:
        form, (price, tops, _) = self.setting.form, self._at(max(price, 0), entries)
        lower, before = self._total(price, tops), len(self.rays) + len(self.points)
        if self.setting.norm is None:
            return lower, False
        search = Search(self.setting, self.stage, entries)
        is_settled = search.count_corners(price) == 1 and form.order == math.inf
        upper, is_exact = math.inf if is_settled else self._without_support(search), False
        if form.order == 1:
            price = self.add_ray(search, price)
        if upper > lower + slack and (form.order > 1 or form.support is not None):
            points, gains = (self.points, tops) if is_settled else search.ascend(price)
            if (gains <= tops + slack).all() and (found := search.corners(price)):
                (points, gains), is_exact = found, True
                upper = min(upper, self._total(price, gains))
                gains = search.gains(points, self.setting.samples, price)[0]
            self.guesses += search.box is None
            new = np.flatnonzero((gains > tops + slack) & (self.guesses <= MOST_GUESSES))
            self.points, self.origins = (
                np.vstack([self.points, points[new]]),
                np.r_[self.origins, new],
            )
            self.costs = np.r_[self.costs, search.costs(points[new] - self.setting.samples[new])]
        self._has_gap = not is_exact and upper > lower + slack
        return upper, len(self.rays) + len(self.points) > before

    def add_safe(self, builder: Builder) -> Affine:
        if not self.is_approximate:
            return self.add(builder)
        (n_rows, size), stage = self.setting.samples.shape, self.stage
        if n_rows * size * sum(stage.W.shape) <= MOST_RULE_ENTRIES and not stage.has_curves:
            self._rule = self._affine_rule(builder)
            return self._rule.cost
        losses = self._losses(builder, with_ones(self.setting.samples))
        total = (losses * self.setting.weight).total()
        if stage.has_fixed_slopes:
            bound = Search(self.setting, stage, self.setting.outputs.constant).slope_bound()
            return total + self.setting.form.radius * np.nan_to_num(bound, posinf=0)
        assert self.setting.norm is not None
        sizes, steepness = builder.variables(size), builder.variables(1)
        for sign in (-1, 1):
            builder.require(sizes - self._losses(builder, sign * np.eye(size, size + 1)))
        require_dual_norms(builder, self.setting.norm, sizes, steepness)
        return total + steepness * self.setting.form.radius

    def safe(self, x: Array, entries: Array) -> tuple[float, float]:
        if not self.is_approximate:
            return self.relaxed(x, entries)
        upper = self._without_support(Search(self.setting, self.stage, entries))
        size = self._size(self.stage.solve(entries, with_ones(self.setting.samples)), 0.0)
        by_rule = self._rule.value(x, entries) if self._rule else math.inf
        return min(upper, by_rule), size

    def _affine_rule(self, builder: Builder) -> TransportDual:
        """For each sample, y has a value, and slopes in each coordinate and the move's length."""
        (n_rows, size), stage, outputs = (
            self.setting.samples.shape,
            self.stage,
            self.setting.outputs,
        )
        points = np.tile(np.eye(size + 2, size + 1), (n_rows, 1, 1))
        points[:, size] = with_ones(self.setting.samples)
        copies = stage.copies(builder, points.reshape(-1, size + 1))
        places = np.arange(len(copies.own)).reshape(n_rows, size + 2, -1)
        builder.require(copies.only(places[..., stage.is_equation]).stated(outputs), Cone.ZERO)
        places = places[..., ~stage.is_equation]
        is_loss = np.tile(np.arange(places.shape[2]) == 0, n_rows)
        signs = np.where(is_loss, 1.0, -1.0)

        def signed(chosen: IndexArray, factors: Array) -> Rows:
            return Rows(*(part * factors for part in copies.only(chosen)))

        levels = signed(places[:, size], signs)
        space = self.setting.space
        slopes = signed(places[:, :size].transpose(0, 2, 1), np.outer(signs, space.stretch).ravel())
        allowance = signed(places[:, size + 1], -signs * space.unit).own
        if space.order == math.inf:  # every move may have the full length
            builder.require(allowance, Cone.ZERO)
        sample, piece = np.indices((n_rows, places.shape[2])).reshape(2, -1)
        rows = MovingRows(sample, piece, levels, slopes, True, 0.0, allowance, is_loss)
        return TransportDual(builder, outputs, space, rows, is_bounded=True)


def _finite_ray(search: Search) -> tuple[Array, float]:
    """At any finite order, a little mass can go as far as it likes."""
    ray, slope = search.steepest_ray()
    if slope == math.inf:
        raise ValueError(
            f"The second stage has no solution once xi goes far enough along {ray.round(3)}, "
            "so the worst case is infinite. Give it a slack at a price, such as unmet demand, "
            "or bound xi by a support."
        )
    return ray, slope

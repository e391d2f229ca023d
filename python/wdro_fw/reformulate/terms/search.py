"""The adversary's search for points and directions on which a fixed decision does badly."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import highspy
import numpy as np
from scipy import sparse

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.epigraphs import row_duals
from wdro_fw.cones.highs import run_highs
from wdro_fw.cones.program import Builder, Cone
from wdro_fw.contracts.norm import Norm
from wdro_fw.contracts.supports import Box, faces_and_slack
from wdro_fw.data.arrays import Array, Mask
from wdro_fw.norms.lp import Lp
from wdro_fw.norms.weighted import Weighted
from wdro_fw.reformulate.expressions.stage import Stage, with_ones
from wdro_fw.reformulate.terms.base import Setting
from wdro_fw.reformulate.wasserstein.pricing import lp_prices

ASCENTS, POINTS_AT_ONCE = 3, 2000
# Corners are listed if a sample has this few, or as a last resort if all have this many.
FEW_CORNERS, MOST_CORNERS = 81, 200_000
STEEPEST_RATIO, ROUNDING = 1e6, 1e-13


@dataclass
class Search:
    setting: Setting
    stage: Stage
    entries: Array

    @property
    def norm(self) -> Norm:
        assert self.setting.norm is not None
        return self.setting.norm

    def far_slopes(self, directions: Array) -> Array:
        return self.stage.solve(self.entries, np.pad(directions, [(0, 0), (0, 1)])).values

    @cached_property
    def rises(self) -> Array:
        """The largest slope down and up each coordinate. It may be infinite."""
        size = self.stage.width - 1
        found = self.stage.solve(
            self.entries, np.vstack([-np.eye(size, size + 1), np.eye(size, size + 1)])
        )
        is_flat = np.abs(found.values) <= ROUNDING * np.nan_to_num(found.sizes, posinf=0)
        return np.where(
            self.norm.immovable(size) | is_flat.reshape(2, size), 0, found.values.reshape(2, size)
        )

    def costs(self, moves: Array) -> Array:
        """What each move takes of the radius."""
        form, lengths = self.setting.form, self.norm.row_values(moves)
        return (
            0 * lengths
            if form.order == math.inf
            else lengths * (lengths / form.radius) ** (form.order - 1)
        )

    def slope_bound(self) -> float:
        """At least the dual norm of any slope, from the range of each of its entries."""
        sizes, norm = self.rises.max(axis=0).clip(0), self.norm
        if not np.isfinite(sizes).all():
            return math.inf
        if isinstance(norm.norm if isinstance(norm, Weighted) else norm, Lp):
            return norm.dual(sizes)
        return float(sizes @ row_duals(norm, np.eye(sizes.size)))

    def steepest_ray(self) -> tuple[Array, float]:
        """A direction of length 1 that never leaves the support, and its slope far out."""
        size = self.stage.width - 1
        C = faces_and_slack(self.setting.form.support, self.setting.samples[:1])[0]
        signed = np.where(self.rises[1] >= self.rises[0], self.rises[1], -self.rises[0])
        rays = np.vstack([-np.eye(size), np.eye(size)]) * ~self.norm.immovable(size)
        if np.isfinite(signed).all():
            rays = np.vstack([rays, self.norm.steepest(signed)])
        best, steepest = np.zeros(size), 0.0
        for _ in range(2 * ASCENTS):
            if isinstance(support := self.setting.form.support, Box):
                rays = rays.clip(*(np.where(np.isinf(end), end, 0) for end in support.bounds(size)))
            rays = rays[(rays @ C.T <= 0).all(axis=1) & rays.any(axis=1)]
            if not len(rays):
                break
            rays = rays / self.norm.row_values(rays)[:, None]
            found = self.stage.solve(self.entries, np.pad(rays, [(0, 0), (0, 1)]))
            order = np.argsort(-found.values, kind="stable")[:10]
            if not found.values[order[0]] > steepest * (1 + 1e-12):
                break
            best, steepest = rays[order[0]], float(found.values[order[0]])
            rays = np.array([self.norm.steepest(slope) for slope in found.slopes[order]])
        return best, steepest

    @cached_property
    def box(self) -> tuple[Array, Array] | None:
        """The faces to which the coordinates of a worst point go, by side and sample; and prices.

        That needs the l1 norm at order 1 in a box, or the linf norm at order inf.
        """
        form, samples = self.setting.form, self.setting.samples
        prices, support = lp_prices(self.norm, form.order, samples.shape[1]), form.support
        if (
            prices is None
            or form.order == 2
            or not isinstance(support := support or (Box() if form.order > 1 else None), Box)
        ):
            return None
        ends = support.bounds(prices.size)
        if form.order == 1:
            return np.broadcast_to(np.array(ends)[:, None], (2, *samples.shape)), prices
        reach = form.radius / prices
        return np.clip([samples - reach, samples + reach], *ends), prices

    @cached_property
    def starts(self) -> Array:
        """At order inf a coordinate is at a face: the upper if the loss never falls with it."""
        if self.box is None or self.setting.form.order == 1:
            return self.setting.samples
        return np.where(self.rises[0] <= 0, self.box[0][1], self.box[0][0])

    def _may_move(self, price: float) -> Mask:
        """By side and coordinate, whether the slope can pay for a move to the face."""
        assert self.box is not None
        faces, prices = self.box
        if self.setting.form.order == math.inf:
            return np.array([[False], [True]]) & (self.rises > 0).all(axis=0)
        return np.asarray(
            (self.rises > price * np.nan_to_num(prices, posinf=0)) & np.isfinite(faces[:, 0])
        )

    def count_corners(self, price: float) -> float:
        return math.prod((1 + self._may_move(price).sum(axis=0)).tolist()) if self.box else math.inf

    def gains(self, points: Array, origins: Array, price: float) -> tuple[Array, Array]:
        """The loss less the price of the move, and the loss's slopes."""
        found = self.stage.solve(self.entries, with_ones(points))
        return found.values - price * self.costs(points - origins), found.slopes

    def ascend(self, price: float) -> tuple[Array, Array]:
        """For each sample, the best point that some steps along the slopes reach, and its gain."""
        samples = self.setting.samples
        top, own = self.gains(samples, samples, price)
        best, steep = samples.copy(), np.nan_to_num(self.rises, posinf=np.abs(own).max() + price)
        for slopes in (own, *(np.broadcast_to(s, own.shape) for s in (-steep[0], steep[1]))):
            for _ in range(ASCENTS):
                tried = self._steps(slopes, price)
                gains, found = self.gains(
                    np.vstack(tried), np.tile(samples, (len(tried), 1)), price
                )
                pick = gains.reshape(len(tried), -1).argmax(axis=0) * len(samples)
                pick += np.arange(len(samples))
                is_better = gains[pick] > top
                best[is_better], top = (
                    np.vstack(tried)[pick[is_better]],
                    np.maximum(top, gains[pick]),
                )
                if np.array_equal(slopes, slopes := found[pick]):
                    break
        return best, top

    def _steps(self, slopes: Array, price: float) -> list[Array]:
        """Points that would be good if the loss had these slopes throughout."""
        form, samples, weight = self.setting.form, self.setting.samples, self.setting.weight
        if self.box:
            (lower, upper), prices = self.box
            face = np.where(slopes > 0, upper, lower)
            return [np.where((np.abs(slopes) / prices > price) & np.isfinite(face), face, samples)]
        distinct, which = np.unique(slopes, axis=0, return_inverse=True)
        ways = np.array([self.norm.steepest(slope) for slope in distinct])[which.ravel()]
        longest = form.radius * (30 / weight[:, None]) ** (1 / form.order)
        if form.order == 2:
            best = form.radius * (ways * slopes).sum(axis=1, keepdims=True) / max(2 * price, 1e-300)
            lengths = [np.minimum(best * factor, longest) for factor in (1, 4)]
        else:
            shares = np.linspace(0, 1, 6 if form.order == 1 else 1)
            lengths = [form.radius * (longest / form.radius) ** share for share in shares]
        if isinstance(form.support, Box):
            return [(samples + t * ways).clip(*form.support.bounds(ways.shape[1])) for t in lengths]
        C, slack = faces_and_slack(form.support, samples)
        rates = ways @ C.T
        room = np.where(rates > 0, slack / rates.clip(1e-200), np.inf).min(axis=1, initial=np.inf)
        return [samples + np.minimum(t, room[:, None]) * ways for t in lengths]

    def corners(self, price: float) -> tuple[Array, Array] | None:
        """The same exactly, or None if that cannot be had.

        The loss is convex, and the cost is linear on each side of the sample. So each coordinate of
        a best point stays where it is or goes to a face, and only where the slope can pay for that.
        """
        if self.box is None:
            return None
        (faces, prices), samples = self.box, self.starts
        may_move, count = self._may_move(price), self.count_corners(price)
        # Beside a far steeper penalty, the search's tolerances hide the slopes that are in use.
        in_use = np.abs(self.gains(samples, samples, price)[1]).max()
        is_steep = self.rises.max() > STEEPEST_RATIO * max(in_use, price * prices.min())
        if count > FEW_CORNERS and not (is_steep and count * len(samples) <= MOST_CORNERS):
            if not np.isfinite(self.rises).all():
                return None
            found = [self._by_milp(k, price, may_move) for k in range(len(samples))]
            return np.array([point for point, _ in found]), np.array([gain for _, gain in found])
        places, sides = (
            np.array([samples, *faces]),
            np.vstack([np.ones(prices.size, bool), may_move]),
        )
        best, top = samples.copy(), np.full(len(samples), -np.inf)
        every = np.array(list(product(*map(np.flatnonzero, sides.T))))
        for some in np.array_split(
            every, min(len(every) * len(samples) // POINTS_AT_ONCE + 1, len(every))
        ):
            if self.setting.seconds_left() <= 0:
                return None
            points = np.choose(some[:, None], places)
            origins = np.broadcast_to(samples, points.shape).reshape(-1, len(prices))
            gains = self.gains(points.reshape(origins.shape), origins, price)[0].reshape(
                len(some), len(samples)
            )
            for own, gain in zip(points, gains, strict=True):
                best[gain > top], top = own[gain > top], np.maximum(top, gain)
        return best, top

    def _by_milp(self, row: int, price: float, may_move: Mask) -> tuple[Array, float]:
        """Over the stage's multipliers p, a binary z for each move, and w = z * its net slope."""
        assert self.box is not None
        faces, prices, stage, sample = (
            self.box[0][:, row],
            self.box[1],
            self.stage,
            self.starts[row],
        )
        side, j = np.nonzero(may_move)
        signs, room = 2.0 * side - 1, np.abs(faces[side, j] - sample[j])
        high, low = (
            self.rises[side, j] - price * prices[j],
            -self.rises[1 - side, j] - price * prices[j],
        )
        span = np.maximum(high - low, high)
        # The multipliers of maxima are shares. Those inside a second stage go with its costs.
        units = np.ones(len(stage.scales))
        units[stage.inner] = stage.scales[stage.costs] / stage.scales[stage.inner]
        matrix = sparse.diags_array(units) @ stage.matrix(self.entries)
        # Each net slope is in units of its own range.
        net = sparse.diags_array(-signs / span) @ matrix[:, j].T
        balance = sparse.csr_array((sparse.diags_array(units) @ stage.W).T)
        largest = abs(balance).max(axis=1).toarray().ravel()
        balance = (
            sparse.diags_array(1 / np.sqrt(largest.clip(1e-300) * largest.clip(1e-300, 1)))
            @ balance
        )
        builder = Builder()
        p, z, w = builder.variables(units.size), builder.binaries(j.size), builder.variables(j.size)
        builder.require(Affine.of_matrix(balance, np.zeros(balance.shape[0])), Cone.ZERO)
        builder.require(p[[0]] + 1.0, Cone.ZERO)
        builder.require(p[1 + np.flatnonzero(~stage.is_equation[1:])])
        slopes = Affine.of_matrix(net, -(price * prices[j] + low) / span)
        limits = [
            z * (high / span) - w,
            slopes + z * (low / span) - w,
            w + (1 - low / span),
            w * -1.0 + 1.0,
        ]
        builder.require(Affine.stacked(limits))
        unit = float((room * span).max() or 1) / 1e3
        builder.pay(
            Affine.stacked([p * (matrix @ np.append(sample, 1)), w * (-room * span)]) * (1 / unit)
        )
        highs = run_highs(
            builder.program(), self.setting.seconds_left(), mip_rel_gap=1e-9, threads=1
        )
        if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            return sample, math.inf
        point, is_moved = sample.copy(), z(np.array(highs.getSolution().col_value)) > 0.5
        point[j[is_moved]] = faces[side, j][is_moved]
        reached = float(self.gains(point[None], sample[None], price)[0][0])
        return point, max(reached, -highs.getInfo().mip_dual_bound * unit)

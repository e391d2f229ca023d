"""The adversary's search for points and directions on which a fixed decision does badly."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from wdro_fw.cones.epigraphs import row_duals
from wdro_fw.contracts.norm import Norm
from wdro_fw.contracts.supports import Box, faces_and_slack
from wdro_fw.data.arrays import Array, Mask
from wdro_fw.norms.lp import Lp
from wdro_fw.norms.weighted import Weighted
from wdro_fw.reformulate.expressions.stage import Stage, with_ones
from wdro_fw.reformulate.terms.base import Setting
from wdro_fw.reformulate.wasserstein.pricing import lp_prices
from wdro_fw.threads import on_own_thread

ASCENTS, POINTS_AT_ONCE = 3, 2000
# Corners are listed if a sample has this few, or as a last resort if all have this many.
FEW_CORNERS, MOST_CORNERS = 81, 200_000
STEEPEST_RATIO = 1e6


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
        rises = self.far_slopes(np.vstack([-np.eye(size), np.eye(size)])).reshape(2, size)
        return np.where(self.norm.immovable(size), 0, rises)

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
        """With the l1 norm at order 1 in a box: its two corners, and each coordinate's price."""
        form, size = self.setting.form, self.stage.width - 1
        prices = lp_prices(self.norm, 1, size)
        if form.order != 1 or prices is None or not isinstance(form.support, Box):
            return None
        return np.array(form.support.bounds(size)), prices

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
        (faces, prices), samples = self.box, self.setting.samples
        may_move = (self.rises > price * np.nan_to_num(prices, posinf=0)) & np.isfinite(faces)
        count = math.prod((1 + may_move.sum(axis=0)).tolist())
        # Beside a far steeper penalty, the search's tolerances hide the slopes that are in use.
        in_use = np.abs(self.gains(samples, samples, price)[1]).max()
        is_steep = self.rises.max() > STEEPEST_RATIO * max(in_use, price * prices.min())
        if count > FEW_CORNERS and not (is_steep and count * len(samples) <= MOST_CORNERS):
            if not np.isfinite(self.rises).all():
                return None
            found = [self._by_milp(sample, price, may_move) for sample in samples]
            return np.array([point for point, _ in found]), np.array([gain for _, gain in found])
        ends = [[np.nan, *ends[may]] for ends, may in zip(faces.T, may_move.T, strict=True)]
        best, top = samples.copy(), np.full(len(samples), -np.inf)
        every = np.array(list(product(*ends)))
        for some in np.array_split(every, len(every) * len(samples) // POINTS_AT_ONCE + 1):
            if self.setting.seconds_left() <= 0:
                return None
            points = np.where(np.isnan(some[:, None]), samples, some[:, None])
            origins = np.broadcast_to(samples, points.shape).reshape(-1, len(prices))
            gains = self.gains(points.reshape(origins.shape), origins, price)[0].reshape(
                len(some), len(samples)
            )
            for own, gain in zip(points, gains, strict=True):
                best[gain > top], top = own[gain > top], np.maximum(top, gain)
        return best, top

    def _by_milp(self, sample: Array, price: float, may_move: Mask) -> tuple[Array, float]:
        """Over the stage's multipliers p, a binary z for each move, and w = z * its net slope."""
        assert self.box is not None
        (faces, prices), stage = self.box, self.stage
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
        count, one = len(stage.scales), sparse.eye_array(j.size)
        balance = sparse.csr_array((sparse.diags_array(units) @ stage.W).T)
        largest = abs(balance).max(axis=1).toarray().ravel()
        balance = (
            sparse.diags_array(1 / np.sqrt(largest.clip(1e-300) * largest.clip(1e-300, 1)))
            @ balance
        )
        rows = sparse.block_array([
            [balance, None, None],
            [None, sparse.diags_array(-high / span), one],
            [-net, sparse.diags_array(-low / span), one],
        ])  # fmt: skip
        upper = np.r_[np.zeros(balance.shape[0] + j.size), -(price * prices[j] + low) / span]
        lower = np.r_[np.zeros(balance.shape[0]), np.full(2 * j.size, -np.inf)]
        gains = np.r_[-(matrix @ np.append(sample, 1)), np.zeros(j.size), room * span]
        unit = float((room * span).max() or 1) / 1e3
        least = np.r_[
            -1, np.where(stage.is_equation[1:], -np.inf, 0), np.zeros(j.size), low / span - 1
        ]
        most = np.r_[-1, np.full(count - 1, np.inf), np.ones(2 * j.size)]
        solve = partial(
            milp,
            -gains / unit,
            constraints=LinearConstraint(rows, lower, upper),
            integrality=np.repeat([0, 1, 0], [count, j.size, j.size]),
            bounds=Bounds(least, most),
            options={"mip_rel_gap": 1e-9, "time_limit": min(self.setting.seconds_left(), 1e9)},
        )
        found = on_own_thread(solve)
        if not found.success:
            return sample, math.inf
        point, is_moved = sample.copy(), found.x[count : count + j.size] > 0.5
        point[j[is_moved]] = faces[side, j][is_moved]
        reached = float(self.gains(point[None], sample[None], price)[0][0])
        return point, max(reached, -found.mip_dual_bound * unit)

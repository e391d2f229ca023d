"""Random decision problems in units near one, and an oracle that shares no code with wdro_fw."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import logsumexp

DUALS = {"l1": math.inf, "l2": 2, "linf": 1}
# The oracle's solver sees no steeper penalty than this, and keeps this far from where it starts.
MILD_PENALTY, MARGIN = 1e3, 2e-9
# No source with a switch is ever asked for more.
MOST_OUTPUT = 50


@dataclass
class Case:
    """Piece k is steep[k] * ((A[k] @ z + a[k]) @ xi + B[k] @ z + b[k]), plus the common cost."""

    samples: np.ndarray
    weight: np.ndarray
    A: np.ndarray
    a: np.ndarray
    B: np.ndarray
    b: np.ndarray
    steep: np.ndarray
    linear: np.ndarray
    quadratic: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    inequalities: list[tuple[np.ndarray, float]] = field(default_factory=list)
    equations: list[tuple[np.ndarray, float]] = field(default_factory=list)
    cones: list[tuple[np.ndarray, float]] = field(default_factory=list)
    integers: list[int] = field(default_factory=list)
    switches: list[tuple[int, int]] = field(default_factory=list)  # z[j] is 0 unless z[k] is 1
    ball: str = "l2"
    order: float = 1
    radius: float = 0
    box: tuple[np.ndarray, np.ndarray] | None = None

    def violation(self, z: np.ndarray) -> float:
        breaches = [*(self.lower - z), *(z - self.upper)]
        breaches += [row @ z - limit for row, limit in self.inequalities]
        breaches += [abs(row @ z - limit) for row, limit in self.equations]
        breaches += [np.linalg.norm(matrix @ z) - limit for matrix, limit in self.cones]
        breaches += [abs(z[j] - round(z[j])) for j in self.integers]
        breaches += [z[j] * (z[k] < 0.5) for j, k in self.switches]
        return float(max(breaches))

    def worst_case(self, z: np.ndarray) -> float:
        """By closed forms and searches along a line."""
        slopes, w, radius = self.steep[:, None] * (self.A @ z + self.a), self.weight, self.radius
        levels = self.steep * (self.samples @ (self.A @ z + self.a).T + self.B @ z + self.b)
        common = float(self.linear @ z + self.quadratic @ z**2)
        if radius == 0 or (self.ball in DUALS and not slopes.any()):
            return common + float(w @ levels.max(axis=1))
        if self.ball not in DUALS:
            return common + _reweighted(self.ball, levels.max(axis=1), w, radius)
        steepness = np.linalg.norm(slopes, DUALS[self.ball], axis=1)
        room: Any = np.inf
        if self.box is not None:
            xi = self.samples[:, None]
            room = np.where(slopes > 0, self.box[1] - xi, xi - self.box[0])

        def with_gains(gains: np.ndarray) -> float:
            return float(w @ (levels + gains).max(axis=1))

        def at_order_one(price: float) -> float:
            excess = np.abs(slopes) - price
            return price * radius + with_gains((excess * np.where(excess > 0, room, 0)).sum(axis=2))

        def at_order_two(price: float) -> float:
            if self.box is None:
                return price * radius**2 + with_gains(steepness**2 / (4 * price))
            move = np.minimum(np.abs(slopes) / (2 * price), room)
            return price * radius**2 + with_gains((move * (abs(slopes) - price * move)).sum(axis=2))

        if self.order == math.inf and self.box is None:
            return common + with_gains(radius * steepness)
        if self.order == math.inf:
            return common + with_gains((np.abs(slopes) * np.minimum(room, radius)).sum(axis=2))
        if self.order == 2:
            return common + _least(at_order_two, steepness.max() / radius)
        if self.box is None:
            return common + with_gains(0 * steepness) + radius * steepness.max()
        corners = [at_order_one(price) for price in [0, *np.abs(slopes).ravel()]]
        return common + min(_least(at_order_one, steepness.max()), *corners)

    def rival(self) -> np.ndarray | None:
        """A good decision from a program written by hand, if its solver finds one."""
        z = cp.Variable(self.lower.size, integer=(self.integers,) if self.integers else False)
        n, steep = len(self.samples), np.minimum(self.steep, MILD_PENALTY)
        losses, price, limits = cp.Variable(n), cp.Variable(nonneg=True), []
        moves = self.ball in DUALS and self.radius > 0
        for k, factor in enumerate(steep):
            slope = factor * (self.A[k] @ z + self.a[k]) if self.A[k].any() else factor * self.a[k]
            margin = MARGIN * (self.steep[k] > MILD_PENALTY)
            level = self.samples @ slope + factor * (self.B[k] @ z + self.b[k] + margin)
            if moves:
                net = np.ones((n if self.box else 1, 1)) @ cp.reshape(slope, (1, -1), order="C")
                for sign, face in zip((-1, 1), self.box or (), strict=False):
                    if np.isfinite(face).all():
                        push = cp.Variable(self.samples.shape, nonneg=True)
                        level += cp.sum(cp.multiply(push, sign * (face - self.samples)), axis=1)
                        net -= sign * push
                size = cp.norm(net, DUALS[self.ball], axis=1)
                size = size.value if size.is_constant() else size
                if self.order == 1:
                    limits.append(size <= price)
                elif self.order == 2:
                    gains = [cp.quad_over_lin(net[i], 4 * price) for i in range(net.shape[0])]
                    level += self.radius * cp.hstack(gains)
                else:
                    level += self.radius * size
            limits.append(level <= losses)
        risk = self.weight @ losses + self.radius * price
        if not moves and self.radius > 0:
            risk = _reweighted_in_cvxpy(self.ball, losses, self.weight, self.radius, limits)
        cost = self.linear @ z + (self.quadratic @ cp.square(z) if self.quadratic.any() else 0)
        limits += [z[j] >= self.lower[j] for j in [np.isfinite(self.lower)] if j.any()]
        limits += [z[j] <= self.upper[j] for j in [np.isfinite(self.upper)] if j.any()]
        limits += [row @ z <= limit for row, limit in self.inequalities]
        limits += [row @ z == limit for row, limit in self.equations]
        limits += [cp.norm2(matrix @ z) <= limit for matrix, limit in self.cones]
        limits += [z[j] <= min(self.upper[j], MOST_OUTPUT) * z[k] for j, k in self.switches]
        problem = cp.Problem(cp.Minimize(cost + risk), limits)
        tight = {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11}
        exact = {"mip_rel_gap": 1e-9, "mip_feasibility_tolerance": 1e-10, "time_limit": 20}
        tries = [(cp.HIGHS, exact)] if self.integers else [(cp.CLARABEL, tight), (cp.CLARABEL, {})]
        for solver, options in tries:
            with suppress(cp.SolverError):
                problem.solve(solver, warm_start=False, **options)
                if z.value is not None:
                    found = np.clip(z.value, self.lower, self.upper)
                    found[self.integers] = found[self.integers].round()
                    if self.violation(found) <= 1e-9:
                        return found
        return None


def _least(function: Any, top: float) -> float:
    """Of a convex function on (0, top], by golden sections of the logarithm."""
    low, high = math.log(top) - 70, math.log(top)
    for _ in range(90):
        left, right = high - 0.618 * (high - low), low + 0.618 * (high - low)
        is_left = function(math.exp(left)) < function(math.exp(right)) < math.inf
        low, high = (low, right) if is_left else (left, high)
    return float(function(math.exp(high)))


def _reweighted(ball: str, losses: np.ndarray, w: np.ndarray, radius: float) -> float:
    top, spread = losses.max(), np.ptp(losses)
    if spread == 0:
        return float(top)
    if ball == "tv":
        order = losses.argsort()
        kept = np.clip(w[order].cumsum() - radius, 0, w[order])
        return float(kept @ losses[order] + min(radius, 1) * top)
    if ball == "kl":
        return top + _least(
            lambda t: t * radius + t * logsumexp((losses - top) / t, b=w), 1e3 * spread / radius
        )

    def below(depth: float) -> float:
        excess = np.maximum(losses - top + depth, 0)
        return math.sqrt((1 + radius) * (w @ excess**2)) - depth

    return top + _least(below, 10 * spread * (1 + 1 / radius))


def _reweighted_in_cvxpy(
    ball: str, losses: Any, w: np.ndarray, radius: float, limits: list[Any]
) -> Any:
    level = cp.Variable()
    if ball == "tv":
        return w @ losses + min(radius, 1) * (cp.max(losses) - cp.min(losses))
    if ball == "chi2":
        return w @ losses + math.sqrt(radius) * cp.norm2(cp.multiply(np.sqrt(w), losses - level))
    price, density = cp.Variable(nonneg=True), cp.Variable(w.size)
    limits += [cp.ExpCone(losses - level, price * np.ones(w.size), density), w @ density <= price]
    return level + radius * price

"""The dual program of a piecewise-affine loss over a Wasserstein ball.

It follows Mohajerin Esfahani and Kuhn. Its multipliers are the adversary's plan: how much of each
sample goes to each piece, and how far it moves.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from wdro_fw.contracts.forms import Statement
from wdro_fw.contracts.norm import Norm
from wdro_fw.contracts.supports import Region, check_inside, faces_and_slack
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.norms.weighted import Weighted

MOST_MOVES = 3_000_000
NEGLIGIBLE = 1e-7


@dataclass(frozen=True)
class Space:
    """Where the samples can go. A move v costs norm(v), and changes a point by stretch * v.

    The support allows the moves with faces @ v <= slack[i]. One is a typical length, and `unit` is
    that length in the units of the radius.
    """

    points: Array
    weight: Array
    norm: Norm
    order: float
    stretch: Array
    unit: float
    faces: Array
    slack: Array

    @classmethod
    def of(
        cls,
        points: Array,
        weight: Array,
        norm: Norm,
        order: float,
        support: Region | None,
        radius: float,
        scale: Any = 1.0,
    ) -> "Space":
        """The cost of a move is norm(move / scale). Coordinates past those of `scale` stay put."""
        check_inside(support, points)
        C, slack = faces_and_slack(support, points)
        scale = np.broadcast_to(scale, np.shape(scale) or points.shape[1])
        norm.check_has_no_free_move(scale.size)
        if isinstance(norm, Weighted) and np.isfinite(prices := np.asarray(norm.weights)).all():
            scale, norm = scale / prices, norm.norm
        unit = _typical_length(points[:, : scale.size] / scale, radius)
        faces = C[:, : scale.size] * scale * unit
        lengths = np.linalg.norm(faces, axis=1)
        kept = lengths > 0
        faces, slack = faces[kept] / lengths[kept, None], slack[:, kept] / lengths[kept]
        return cls(points, weight, norm, order, scale * unit, unit, faces, slack)


def _typical_length(points: Array, radius: float) -> float:
    """The largest spread of a column; or, if others are far smaller, a length near the radius."""
    spreads = np.where(np.ptp(points, axis=0) > 0, points.std(axis=0), 0)
    if not spreads.any():
        return float(np.abs(points).max() or radius or 1)
    ratio = spreads.max() / np.clip(radius, spreads[spreads > 0].min(), spreads.max())
    # In steps of 1,000, so that most radii of a path share one program.
    return float(spreads.max() / 1000 ** round(math.log(ratio, 1000)))


@dataclass(frozen=True)
class Piece:
    """On `rows`, the loss is at least level + slope @ v. Using it costs `toll` of the budget.

    `slope` is a vector, or a matrix with a row for each of `rows`.
    """

    rows: IndexArray
    level: Any
    slope: Any
    toll: float = 0.0


def _value(given: Any) -> Array:
    return np.asarray(given.value if isinstance(given, cp.Expression) else given, float)


def rowwise_dual(norm: Norm, z: Any) -> Any:
    if norm.provides("row_duals_to_cvxpy"):
        return norm.row_duals_to_cvxpy(z)
    if not norm.provides("dual_to_cvxpy"):
        raise ValueError(f"The norm {type(norm).__name__} has no dual_to_cvxpy method.")
    return cp.hstack([norm.dual_to_cvxpy(z[i]) for i in range(z.shape[0])])


def check_moves(count: int) -> None:
    if count > MOST_MOVES:
        raise ValueError(
            f"This needs a program with {count:,} variables for the moves of single samples, and "
            f"the limit is {MOST_MOVES:,}. Use fewer samples, or no support."
        )


class TransportDual:
    """`radius`, in the space's units, may be a cvxpy parameter."""

    def __init__(self, space: Space, pieces: Sequence[Piece], radius: Any, bounded: bool) -> None:
        self.space, self.pieces, self.bounded = space, pieces, bounded and len(space.faces) > 0
        size = space.stretch.size
        if self.bounded:
            check_moves(sum(piece.rows.size for piece in pieces) * (size + len(space.faces)))
        price, worst = cp.Variable(nonneg=True), cp.Variable(len(space.weight))
        self.objective = space.weight @ worst + (0 if space.order == math.inf else radius * price)
        self.constraints: list[Any] = []
        self._choices, self._pins, self._pushes = [], [], []
        self._price, self._radius = price, radius
        for piece in pieces:
            level, slope = piece.level - piece.toll * price, piece.slope
            if slope.ndim == 1:
                slope = np.ones((piece.rows.size if self.bounded else 1, 1)) @ slope[None]
            if self.bounded:
                push = cp.Variable((piece.rows.size, len(space.faces)), nonneg=True)
                self._pushes.append(push)
                level = level + cp.sum(cp.multiply(push, space.slack[piece.rows]), axis=1)
                slope = slope - push @ sparse.csr_array(space.faces)
            net = cp.Variable(slope.shape)
            self._pins.append(net == slope)
            level = level + self._gain(rowwise_dual(space.norm, net), price, radius)
            self._choices.append(level <= worst[piece.rows])
        self.constraints += self._pins + self._choices

    def _gain(self, steepness: Any, price: Any, radius: Any) -> Any:
        """The most that a move earns beyond its price."""
        if self.space.order == 1:
            self.constraints.append(steepness <= price)
            return 0
        bound = cp.Variable(steepness.shape)
        self.constraints.append(steepness <= bound)
        if self.space.order == math.inf:
            return radius * bound
        # bound^2 / (4 price), with the price scaled by the radius so that radius 0 is no limit.
        gain = cp.Variable(steepness.shape)
        self.constraints.append(cp.SOC(gain + price, cp.vstack([bound, gain - price]), axis=0))
        return radius * gain

    def value(self) -> float:
        """The worst case of the pieces' present values, or a little more.

        Any pushes and price give an upper bound. The solver's are tried, and the pushes that cancel
        each slope, which are exact in a box that the adversary can cross.
        """
        if not self.bounded:
            return self._value_with([])
        whole = [_value(piece.slope) @ self.space.faces.T for piece in self.pieces]
        return min(map(self._value_with, [[push.value for push in self._pushes], whole]))

    def _value_with(self, pushes: list[Array]) -> float:
        space, radius, levels, steepness = self.space, float(_value(self._radius)), [], []
        for k, piece in enumerate(self.pieces):
            level, slope = _value(piece.level), np.atleast_2d(_value(piece.slope))
            if self.bounded:
                push = pushes[k].clip(0)
                level = level + (push * space.slack[piece.rows]).sum(axis=1)
                slope = slope - push @ space.faces
            levels.append(level)
            if space.norm.provides("row_duals_to_cvxpy"):
                steepness.append(np.ravel(space.norm.row_duals_to_cvxpy(cp.Constant(slope)).value))
            else:
                steepness.append(np.array([space.norm.dual(row) for row in slope]))
        steepest = max(float(each.max()) for each in steepness)
        price = 0.0 if space.order == math.inf else float(self._price.value)
        if space.order == 1:
            price = max(steepest, price if any(piece.toll for piece in self.pieces) else 0)

        def at(price: float) -> float:
            worst = np.full(len(space.weight), -np.inf)
            for piece, level, own in zip(self.pieces, levels, steepness, strict=True):
                gain = (
                    own**2 / (4 * price + 1e-300) if space.order == 2 else own * (space.order > 1)
                )
                np.maximum.at(worst, piece.rows, level + radius * gain - piece.toll * price)
            return float(space.weight @ worst + radius * price)

        # Where the support holds back every move, the best price is near zero, and as noisy.
        others: list[float] = [steepest / 2**k for k in range(1, 12) if space.order == 2]
        return min(map(at, [price, *others]))

    def plan(self) -> list[tuple[Array, Array]]:
        """For each piece, the mass that it takes from each row, and that mass times its move."""
        plan = []
        for piece, choice, pin in zip(self.pieces, self._choices, self._pins, strict=True):
            mass = np.maximum(np.ravel(choice.dual_value), 0)
            shift = -np.reshape(pin.dual_value, pin.shape)
            if not self.bounded and piece.slope.ndim == 1:
                shift = np.outer(self._shares(piece, mass, shift[0]), shift[0])
            plan.append((mass, shift))
        return plan

    def _shares(self, piece: Piece, mass: Array, shift: Array) -> Array:
        """At order 1 it is all the same which rows carry a shift, so those with room do."""
        rates = self.space.faces @ shift
        blocking = rates > NEGLIGIBLE * np.abs(shift).max()
        share = mass + 1e-30
        if self.space.order == 1 and blocking.any():
            room = (self.space.slack[np.ix_(piece.rows, blocking)] / rates[blocking]).min(axis=1)
            share = mass * room + 1e-30
        return np.asarray(share / share.sum())

    def respects_support(self) -> bool:
        """If the plan stays inside, it and the decision are a saddle point of the true problem."""
        if self.bounded or len(self.space.faces) == 0:
            return True
        if self._pins[0].dual_value is None:
            return False
        excess = total = 0.0
        for piece, (mass, shift) in zip(self.pieces, self.plan(), strict=True):
            beyond = shift @ self.space.faces.T - mass[:, None] * self.space.slack[piece.rows]
            excess, total = excess + beyond.max(axis=1).clip(0).sum(), total + np.abs(shift).sum()
        return excess <= 1e-9 + NEGLIGIBLE * total


def stages(
    space: Space, pieces: Callable[[Any], tuple[list[Piece], list[Any], float]]
) -> list[Callable[[Any, Any], Statement]]:
    """The program without the support, which is far smaller, and then the one with it.

    `pieces` takes the solver's model, and also gives their own constraints and the unit of loss.
    """

    def state(bounded: bool, model: Any, radius: Any) -> Statement:
        made, constraints, unit = pieces(model)
        dual = TransportDual(space, made, radius, bounded)
        constraints = dual.constraints + constraints
        return Statement(dual.objective, constraints, unit, dual.respects_support, dual.value)

    return [partial(state, bounded) for bounded in (False, True)[: 1 + (len(space.faces) > 0)]]

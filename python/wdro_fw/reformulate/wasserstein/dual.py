"""The dual of Mohajerin Esfahani and Kuhn, with a row for each sample and piece.

With pushes g >= 0 on the support's faces C v <= slack, a move v adds to a row at most
g @ slack + dual(slope - C' g) norm(v). The multipliers are the adversary's plan: how much of each
sample goes to each piece, and how far it moves.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.epigraphs import row_duals
from wdro_fw.cones.program import Builder
from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.reformulate.expressions.stage import Rows
from wdro_fw.reformulate.wasserstein.pricing import gains_at, priced
from wdro_fw.reformulate.wasserstein.space import NO_FACE, Space, check_moves

# A row that must stay below zero may pass it by this share of the largest such row's terms.
ROUNDING = 1e-8
NEGLIGIBLE = 1e-7


@dataclass(frozen=True)
class MovingRows:
    """Each is level + slope @ v - allowance * norm(v), for a move v of its sample in a `Space`.

    A sample's loss is the largest of its rows that are `is_loss`, and its others must stay at most
    0. `slopes` has a vector for each `piece`, or with `has_own_slopes` for each row. To take a row
    uses its `toll` of the budget.
    """

    sample: IndexArray
    piece: IndexArray
    levels: Rows
    slopes: Rows
    has_own_slopes: bool = False
    tolls: Array | float = 0.0
    allowance: Affine | None = None
    is_loss: Mask | None = None


class TransportDual:
    """The worst mean loss, as `cost`. Without `is_bounded` the support is left out.

    `outputs` maps the builder's variables to the entries that the rows know.
    """

    cost: Affine
    price: Affine
    #: Where the rows stand in the program.
    choices: slice

    def __init__(
        self, builder: Builder, outputs: Affine, space: Space, rows: MovingRows, is_bounded: bool
    ) -> None:
        self.space, self.rows, self.is_bounded = space, rows, is_bounded and len(space.faces) > 0
        count, size = rows.sample.size, space.size
        self.tolls: Array = np.full(count, rows.tolls)
        self._is_loss = np.ones(count, bool) if rows.is_loss is None else rows.is_loss
        levels, slopes = rows.levels.stated(outputs), rows.slopes.stated(outputs)
        # Where each row's slope is, and where its steepness is.
        self._slope = self._vector = np.arange(count) if rows.has_own_slopes else rows.piece
        if self.is_bounded:
            check_moves(space.moves(count))
            self._vector, slack = np.arange(count), space.slack[rows.sample]
            self._is_face = slack < NO_FACE
            row, face = np.nonzero(self._is_face)
            self._pushes = pushes = builder.variables(row.size)
            builder.require(pushes)
            turns = sparse.csr_array(space.faces)[face].tocoo()
            levels += (pushes * slack[row, face]).summed(row, count)
            slopes = slopes[self._slope[:, None] * size + np.arange(size)] + Affine(
                row[turns.row] * size + turns.col,
                pushes.cols[turns.row],
                -turns.data,
                np.zeros(count * size),
            )
        may_gain = np.bincount(self._vector, self._is_loss, len(slopes) // size) > 0
        gains, self.price, self._shifts = priced(
            builder,
            space.norm,
            space.order,
            space.radius,
            slopes.tidied(),
            may_gain,
            rows.allowance,
        )
        if space.order < math.inf:
            builder.require(self.price)
        levels += gains[self._vector] - self.price[np.zeros(count, np.intp)] * self.tolls
        self.tops = tops = builder.variables(len(space.weight))
        self.choices = builder.require(tops[rows.sample] * self._is_loss.astype(float) - levels)
        self.cost = (tops * space.weight).total() + self.price * space.radius

    def bounds(self, x: Array, entries: Array) -> Iterator[tuple[Array, Array]]:
        """Levels and steepnesses, by row, that bound what any move within the support reaches.

        Any pushes give such a bound. The solver's are tried, and the pushes that cancel each slope,
        which are exact in a box that the adversary can cross.
        """
        rows, faces = self.rows, self.space.faces
        levels, slopes = (
            rows.levels.at(x, entries),
            rows.slopes.at(x, entries).reshape(-1, self.space.size),
        )
        if not (np.isfinite(levels).all() and np.isfinite(slopes).all()):
            return
        found = [(levels, slopes)]
        if self.is_bounded:
            slopes, slack = slopes[self._slope], self.space.slack[rows.sample]
            own = np.zeros(slack.shape)
            own[self._is_face] = self._pushes(x)
            pushes = own.clip(0), (slopes @ faces.T).clip(0) * self._is_face
            found = [(levels + (g * slack).sum(axis=1), slopes - g @ faces) for g in pushes]
        for levels, slopes in found:
            steepness = row_duals(self.space.norm, slopes)[self._vector]
            yield levels, (steepness - (0 if rows.allowance is None else rows.allowance(x))).clip(0)

    def value(self, x: Array, entries: Array) -> float:
        """The worst case at these entries or a little more, or infinity if a row fails to hold."""
        values = (self._value_with(x, entries, *bound) for bound in self.bounds(x, entries))
        return min(values, default=math.inf)

    def _value_with(self, x: Array, entries: Array, levels: Array, steepness: Array) -> float:
        space, rows, is_loss = self.space, self.rows, self._is_loss
        if not is_loss.all() and not self._limits_hold(x, entries, levels, steepness):
            return math.inf

        def at(price: float) -> float:
            gains = gains_at(price, space.order, space.radius, steepness)
            tops = np.full(space.weight.size, -np.inf)
            np.maximum.at(
                tops, rows.sample[is_loss], (levels + gains - rows.tolls * price)[is_loss]
            )
            return float(space.weight @ tops + space.radius * price)

        steepest, price = float(steepness[is_loss].max()), max(float(self.price(x)[0]), 0)
        if space.order == 1:
            return min(at(steepest), at(max(price, steepest)))
        # Where the support holds back every move, the best price is near zero, and as noisy.
        return min(map(at, [price, *(steepest / 2**k for k in range(1, 12) if space.order == 2)]))

    def _limits_hold(self, x: Array, entries: Array, levels: Array, steepness: Array) -> bool:
        space, rows, is_limit = self.space, self.rows, ~self._is_loss
        if space.order == math.inf:
            levels, steepness = levels + space.radius * steepness, 0 * steepness
        slope_sizes = row_duals(space.norm, rows.slopes.terms(x, entries).reshape(-1, space.size))
        return all(
            breach[is_limit].max() <= ROUNDING * size[is_limit].max()
            for breach, size in ((levels, rows.levels.terms(x, entries)), (steepness, slope_sizes))
        )

    def plan(self, y: Array) -> tuple[Array, Array]:
        """For each row, the mass that it takes from its sample, and that mass times its move."""
        mass, shifts = y[self.choices].clip(0), self._shifts(y)
        if self.is_bounded or self.rows.has_own_slopes:
            return mass, shifts
        # At order 1 it is all the same which rows carry a piece's shift, so those with room do.
        piece, share, space = self.rows.piece, mass, self.space
        if space.order == 1 and len(space.faces):
            rates = (shifts @ space.faces.T)[piece]
            blocks = rates > NEGLIGIBLE * np.abs(shifts).max(axis=1)[piece, None]
            room = np.where(blocks, space.slack[self.rows.sample] / rates.clip(1e-100), NO_FACE)
            share = mass * room.min(axis=1)
        share = share + 1e-30
        return mass, shifts[piece] * (share / np.bincount(piece, share)[piece])[:, None]

    def respects_support(self, y: Array) -> bool:
        """If the plan stays inside, it and the decision are a saddle point of the true problem."""
        if self.is_bounded or len(self.space.faces) == 0:
            return True
        (mass, shifts), slack = self.plan(y), self.space.slack[self.rows.sample]
        beyond = np.where(slack < NO_FACE, shifts @ self.space.faces.T - mass[:, None] * slack, 0)
        return bool(beyond.max(axis=1).clip(0).sum() <= 1e-9 + NEGLIGIBLE * np.abs(shifts).sum())

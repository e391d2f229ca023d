"""A lower bound on a program's optimum, from any solver's multipliers, in the user's units.

For y in the dual cones and admissible z, the Lagrangian

    L(x) = cost @ x + offset + sum(z * pieces(x)) - y @ rows(x)

lies below the objective at every feasible x. It is affine, with a leftover gradient r that would
be zero for exact multipliers. So the least of L over the variables' own bounds is a lower bound.
docs/decision-solver.md says what is done with the part of r that no bound holds.
"""

import math
import time
from dataclasses import dataclass, replace

import numpy as np

from wdro_fw.cones import dual_cones
from wdro_fw.cones.affine import Affine
from wdro_fw.cones.least_norm import least_solution
from wdro_fw.cones.program import Program
from wdro_fw.data.arrays import Array, Mask

# A sum cannot be made exactly zero. Within this share of its terms, an entry of r is charged over
# the variable's own size alone, as if the data differed by that much.
ALLOWANCE = 1e-11
# A variable is as good as at its bound if all its terms, over that distance, are worth this share.
NEGLIGIBLE = 1e-7
MOST_REPAIRS, MOST_CHAIN_LINKS = 5, 20
# In turn, multipliers are dropped if they are worth less than these shares of the largest term.
IDLE_SHARES = 0, 1e-10, 1e-8, 1e-6
# A multiplier that a repair takes this close to zero becomes zero.
VANISHED = 1e-3


@dataclass(frozen=True)
class Multipliers:
    """`y` has an entry for each row, and `z` one for each block, piece and sample of the risk."""

    y: Array
    z: Array | None = None


@dataclass(frozen=True)
class Lagrangian:
    """Its value at a point, its gradient, and the sum of the sizes of each entry's terms."""

    value: float
    leftover: Array
    terms: Array

    @classmethod
    def at(
        cls, program: Program, x: Array, found: Multipliers, pieces: Array | None
    ) -> "Lagrangian":
        """`pieces` are the values of the risk's pieces at x."""
        rows, n = program.rows, program.size
        value = (
            program.offset + np.einsum("i,i", program.cost, x) - np.einsum("i,i", found.y, rows(x))
        )
        leftover = program.cost - rows.transposed(found.y, n)
        terms = np.abs(program.cost) + rows.transposed_terms(
            dual_cones.sizes(program.cones, found.y), n
        )
        if program.risk and found.z is not None and pieces is not None:
            gradient, sizes = program.risk.gradient(found.z, n)
            value, leftover, terms = (
                value + (found.z * pieces).sum(),
                leftover + gradient,
                terms + sizes,
            )
        return cls(float(value), leftover, terms)

    def room(self, program: Program, x: Array) -> Array:
        """How far each variable can go downhill."""
        return np.where(self.leftover > 0, x - program.bounds.lower, program.bounds.upper - x)

    @property
    def shares(self) -> Array:
        return np.abs(self.leftover) / np.maximum(self.terms, 1e-300)

    def loose(self, program: Program, x: Array, sizes: Array) -> Mask:
        """The variables that are not pressed against a bound, whose leftover must vanish."""
        room = self.room(program, x)
        with np.errstate(invalid="ignore"):
            is_cheap = room * self.terms <= NEGLIGIBLE * abs(self.value)
        return (room > self.shares * sizes) & (self.terms > 0) & ~is_cheap

    def least(self, program: Program, x: Array, sizes: Array) -> float:
        steep, room = np.abs(self.leftover), self.room(program, x)
        room = np.where(steep <= ALLOWANCE * self.terms, np.minimum(room, sizes), room)
        least = self.value - float(np.einsum("i,i", steep, room))
        return least if least == least else -np.inf


def lower_bound(
    program: Program,
    x: Array,
    given: Multipliers,
    scale: Array,
    enough: float,
    deadline: float = math.inf,
) -> tuple[float, Multipliers]:
    """The best bound found, or -inf, and its multipliers. The search stops at `enough`, or in time.

    x may be any point, and `scale` holds the typical size of each variable.
    """
    risk, sizes = program.risk, np.maximum(np.abs(x), scale)
    pieces = risk.values(x) if risk else None
    # The bounds on single variables get their best multipliers through `Lagrangian.least`.
    best, on_bounds = (-np.inf, given), given.y * program.bounds.rows
    given = replace(given, y=given.y - on_bounds)
    for idle_share in IDLE_SHARES:
        found = _without_idle(program, x, given, pieces, sizes, idle_share) if idle_share else given
        for repairs in range(MOST_REPAIRS + 1):
            z = risk.admissible(found.z) if risk and found.z is not None else None
            found = Multipliers(dual_cones.pulled_inside(program.cones, found.y), z)
            lagrangian = Lagrangian.at(program, x, found, pieces)
            if (bound := lagrangian.least(program, x, sizes)) > best[0]:
                best = bound, replace(found, y=found.y + on_bounds)
            if best[0] >= enough or time.monotonic() > deadline:
                return best
            is_loose = lagrangian.loose(program, x, sizes)
            worst = lagrangian.shares[is_loose].max(initial=0)
            # A large change would leave the tangent planes, so idle multipliers are dropped first.
            is_hopeless = worst > 0.1 and repairs >= (2 if idle_share else 0)
            if repairs == MOST_REPAIRS or is_hopeless or not worst > ALLOWANCE:
                break
            found = _repaired(program, found, lagrangian, is_loose)
    return best


def _without_idle(
    program: Program, x: Array, given: Multipliers, pieces: Array | None, sizes: Array, share: float
) -> Multipliers:
    """An interior-point method leaves tiny multipliers on rows and pieces that do not bind."""
    rows, cones, risk, z = program.rows, program.cones, program.risk, given.z
    least = share * (Lagrangian.at(program, x, given, pieces).terms * sizes).max(initial=0)
    worth = np.abs(given.y) * rows.terms(sizes)
    by_cone = np.bincount(cones.of_row, worth, cones.sizes.size)[cones.of_row]
    y = np.where(by_cone > least, given.y, 0)
    if risk and z is not None:
        size = (risk.outputs.terms(sizes).reshape(risk.shape) * risk.sizes).sum(axis=2)[..., None]
        z = np.where((z * size > least) | (z == z.max(axis=1, keepdims=True)), z, 0)

    # A variable whose terms no longer balance, and are all slight, loses the rest of them too.
    for _ in range(MOST_CHAIN_LINKS):
        lagrangian = Lagrangian.at(program, x, Multipliers(y, z), pieces)
        is_stranded = lagrangian.loose(program, x, sizes) & (lagrangian.shares > 0.1)
        is_stranded &= (lagrangian.terms * sizes < 1e3 * least) & (program.cost == 0)
        is_dropped = np.zeros(y.size, bool)
        is_dropped[rows.rows[is_stranded[rows.cols]]] = True
        if not y[is_dropped].any():
            break
        y = dual_cones.without(cones, y, is_dropped)
    return Multipliers(y, z)


def _repaired(
    program: Program, found: Multipliers, lagrangian: Lagrangian, is_loose: Mask
) -> Multipliers:
    """The least relative change of the multipliers that cancels the leftover of these variables."""
    rows, n, z = program.rows, program.size, found.z
    # An equation's multiplier may be as large as the other terms of its variables.
    free_sizes = np.full(len(rows), np.inf)
    np.minimum.at(free_sizes, rows.rows, lagrangian.terms[rows.cols] / np.abs(rows.values))
    # A row that would give a variable its first term stays at zero.
    is_still = (free_sizes == 0) | program.bounds.rows
    moves = dual_cones.moves(program.cones, found.y, np.nan_to_num(free_sizes, posinf=0))
    moves = replace(moves, values=moves.values * ~is_still[moves.rows])
    count = moves.cols.max(initial=-1) + 1
    effects = Affine(moves.cols, moves.rows, moves.values, np.zeros(count)).after(rows)
    if program.risk and z is not None:
        # Within a sample, weight may move between its main piece and the others that have most.
        main = z.argmax(axis=1)
        lesser = np.where(np.arange(z.shape[1])[:, None] == main[:, None], 0, z)
        importance = lesser / lesser.sum(axis=2, keepdims=True).clip(1e-300)
        chosen = np.argsort(-importance, axis=None)[: 4 * n + 20]
        block, piece, row = np.unravel_index(chosen, z.shape)
        swaps = program.risk.rows(block, main[block, row], row) - program.risk.rows(
            block, piece, row
        )
        amounts = lesser[block, piece, row]
        effects = Affine.stacked([effects, swaps.after(program.risk.outputs) * amounts])

    weights = is_loose / np.maximum(lagrangian.terms, 1e-300)
    matrix = replace(effects, values=effects.values * weights[effects.cols]).matrix(n).T
    change = least_solution(matrix, lagrangian.leftover * weights)
    y = found.y + moves(change)
    y[np.abs(y) < VANISHED * np.abs(found.y)] = 0
    if z is not None:
        z, moved = z.copy(), amounts * np.where(change[count:] > VANISHED - 1, change[count:], -1)
        z[block, piece, row] += moved
        np.subtract.at(z, (block, main[block, row], row), moved)
    return Multipliers(y, z)

"""Turns the multipliers of a transport program into a distribution that is really in the ball."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.program import Builder
from wdro_fw.contracts.ambiguity import WorstCase
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.exceptions import SolverError
from wdro_fw.reformulate.wasserstein.dual import TransportDual
from wdro_fw.reformulate.wasserstein.rows import MakeRows
from wdro_fw.reformulate.wasserstein.space import Space
from wdro_fw.solvers.backends.runners import solve_auxiliary

# Shares of a sample: what counts as the solver's noise, and what travels if nothing else can.
NOISE, SLIVER = 1e-6, 1e-7
SHORTFALL = 1e-6


@dataclass(frozen=True)
class Atoms:
    origin: IndexArray
    mass: Array
    move: Array
    toll: Array

    def points(self, space: Space) -> Array:
        points = space.points[self.origin]
        points[:, : space.stretch.size] += self.move * space.stretch
        return points

    def case(self, space: Space, losses: Callable[[Array], Array]) -> WorstCase:
        points = self.points(space)
        return WorstCase(points, self.mass, self.origin, float(self.mass @ losses(points)), True)


def worst_distribution(
    space: Space,
    make_rows: MakeRows,
    loss_unit: float,
    as_case: Callable[[Atoms], WorstCase],
    entries: Any = (),
) -> WorstCase:
    """For rows with no decision left in them. `as_case` finds the loss of some atoms."""
    rows = np.flatnonzero(space.weight)
    still = np.zeros((rows.size, space.size))
    best = as_case(Atoms(rows, space.weight[rows], still, np.zeros(rows.size)))
    if space.radius == 0:
        return best
    for is_bounded in (False, True):
        builder = Builder()
        dual = TransportDual(
            builder, Affine.of_numbers(entries), space, make_rows(builder), is_bounded
        )
        builder.pay(dual.cost)
        answer = solve_auxiliary(builder.program())
        if dual.respects_support(answer.multipliers.y):
            break
    supremum = loss_unit * float(dual.cost(answer.x)[0])
    size = max(supremum - best.expected_loss, abs(supremum), 1e-2 * loss_unit)
    for atoms, attained in _candidates(dual, answer.multipliers.y):
        case = replace(as_case(atoms), attained=attained)
        if case.expected_loss > best.expected_loss + (0 if attained else SHORTFALL * size):
            best = case
        if best.expected_loss >= supremum - SHORTFALL * size:
            break
    if best.expected_loss < supremum - 100 * SHORTFALL * size:
        raise SolverError(
            f"Numerical trouble: the worst case found has the loss {best.expected_loss:.8g}, short "
            f"of the supremum {supremum:.8g}. Try rescaling the data."
        )
    return best


def _candidates(dual: TransportDual, y: Array) -> Iterator[tuple[Atoms, bool]]:
    """A shift with no mass stands for ever less mass that moves ever further.

    If other mass uses the same piece it can carry that shift. If not, the budget may be as well
    spent on the other moves. Only failing that does a sliver go far, and the supremum is missed.
    """
    space, rows, (masses, shifts), real, slivers = dual.space, dual.rows, dual.plan(y), [], []
    ends, tolls = np.bincount(rows.piece).cumsum()[:-1], dual.tolls
    for own in np.split(np.argsort(rows.piece, kind="stable"), ends):
        sample, mass, shift, toll = rows.sample[own], masses[own], shifts[own], tolls[own]
        weight = space.weight[sample]
        is_real = (mass > NOISE * weight) & (weight > 0)
        stray = shift[~is_real].sum(axis=0)
        if is_real.any():
            move = shift[is_real] / mass[is_real, None] + stray / mass[is_real].sum()
            real.append((sample[is_real], mass[is_real], move, toll[is_real]))
        elif space.order == 1 and weight.any() and np.abs(stray).max() > NOISE * space.radius:
            row, share = weight.argmax(), SLIVER * weight.max()
            slivers.append((sample[[row]], [share], stray[None] / share, toll[:1]))
    for parts, may_grow in ((real, False), (real, True), (real + slivers, False)):
        atoms = Atoms(*map(np.concatenate, zip(*parts, strict=True)))
        yield _repaired(atoms, space, may_grow), len(parts) == len(real)


def _repaired(atoms: Atoms, space: Space, may_grow: bool) -> Atoms:
    totals = np.bincount(atoms.origin, atoms.mass, space.weight.size)
    mass = atoms.mass * space.weight[atoms.origin] / totals[atoms.origin]
    budget = max(space.radius - float(mass @ atoms.toll), 0)
    is_fixed = space.norm.immovable(space.size)

    def spare(move: Array) -> Any:
        """The factor by which the moves may grow."""
        lengths = np.maximum(space.norm.row_values(move), 1e-100)
        if space.order == math.inf:
            return budget / lengths[:, None]
        return budget / float(mass @ lengths**space.order) ** (1 / space.order)

    move = np.where(is_fixed, 0, atoms.move)
    move = move * spare(move) if may_grow else move
    move = pulled_inside(move, np.where(is_fixed, 0, space.faces), space.slack[atoms.origin])
    return Atoms(atoms.origin, mass, move * np.minimum(spare(move), 1), atoms.toll)


def pulled_inside(move: Array, faces: Array, slack: Array) -> Array:
    """Projects on one face after another, which mends a solver's small violations."""
    for _ in range(100):
        if not (move @ faces.T > slack + 1e-15 * np.abs(move).sum(axis=1, keepdims=True)).any():
            break
        for face, room in zip(faces, slack.T, strict=True):
            move = move - np.outer(np.maximum(move @ face - room, 0), face / (face @ face or 1))
    return move

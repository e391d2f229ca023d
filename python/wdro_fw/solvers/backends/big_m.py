"""Rows such as x <= 1e9 u, in which an integer's coefficient dwarfs the other terms.

Branch and bound takes 1e-9 for a whole number, and its presolve makes false cuts from such rows. So
the coefficient is lowered to what the other terms can ever need. A row that stays out of proportion
is left out, which relaxes the program.
"""

import math
from dataclasses import replace

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.judge import ask
from wdro_fw.cones.program import Builder, Cone, Program
from wdro_fw.cones.units import Units
from wdro_fw.contracts.solver import Settings
from wdro_fw.data.arrays import IndexArray
from wdro_fw.solvers.backends.conic import by_clarabel

LARGEST_RATIO = 1e3
# A need that a solver found is multiplied by this, which covers its error.
SAFETY = 2.0


def tamed(program: Program, units: Units, cutoff: float, settings: Settings) -> Program:
    """A relaxation of the program, for the decisions whose objective is at most `cutoff`."""
    rows, (lower, upper, is_bound) = program.rows, program.bounds
    # At its `end` the integer makes the row bind. Each step from there adds its coefficient.
    end = np.where(rows.values > 0, lower[rows.cols], upper[rows.cols])
    is_switch = np.isin(rows.cols, program.integers) & np.isfinite(end) & ~is_bound[rows.rows]
    is_switch &= program.cones.row_kinds[rows.rows] == Cone.NONNEGATIVE
    largest = np.zeros(len(rows))
    np.maximum.at(largest, rows.rows, np.abs(rows.values) * is_switch)
    entries = np.flatnonzero(is_switch & (np.abs(rows.values) == largest[rows.rows]))
    entries = entries[np.unique(rows.rows[entries], return_index=True)[1]]

    values, constant = rows.values.copy(), rows.constant.copy()
    constant[rows.rows[entries]] += values[entries] * end[entries]
    values[entries] = 0
    rest = Affine(rows.rows, rows.cols, values, constant)
    sizes = rest.terms(np.maximum(units.scale, np.abs(units.origin)))
    entries = entries[
        (largest > LARGEST_RATIO * sizes)[rows.rows[entries]] & (sizes > 0)[rows.rows[entries]]
    ]
    if entries.size == 0:
        return program

    wild = rows.rows[entries]
    others = Builder(replace(program, rows=_without(rows, wild), integers=program.integers[:0]))
    if cutoff < math.inf:
        objective = Affine.of_variables(np.arange(program.size), program.cost).total()
        others.require(objective * -1.0 + (cutoff - program.offset + units.objective))
    needs = np.array(
        [_need(rest[[row]].tidied(), others.program(), units, sizes[row], settings) for row in wild]
    )
    steps = np.copysign(np.clip(needs, sizes[wild], largest[wild]), rows.values[entries])
    values, constant = rows.values.copy(), rows.constant.copy()
    values[entries], constant[wild] = steps, rest.constant[wild] - steps * end[entries]
    is_lost = np.abs(steps) > 10 * LARGEST_RATIO * sizes[wild]
    return replace(
        program, rows=_without(Affine(rows.rows, rows.cols, values, constant), wild[is_lost])
    )


def _without(rows: Affine, dropped: IndexArray) -> Affine:
    is_dropped = np.isin(np.arange(len(rows)), dropped).astype(float)
    return (rows * (1 - is_dropped) + is_dropped).tidied()


def _need(rest: Affine, others: Program, units: Units, size: float, settings: Settings) -> float:
    """How far below zero these terms can go: by the variables' bounds, or else by a solve."""
    lower, upper, _ = others.bounds
    need = -float(
        rest.constant[0]
        + rest.values @ np.where(rest.values > 0, lower[rest.cols], upper[rest.cols])
    )
    if need <= LARGEST_RATIO * size or settings.seconds_left() <= 0:
        return need
    cost = rest.transposed(np.ones(1), others.size)
    answer = ask(
        by_clarabel,
        replace(others, cost=cost, offset=0.0),
        replace(units, objective=size),
        settings,
    )
    return (
        min(need, SAFETY * -float(rest(answer.x)[0]) + size) if answer.claim == "solved" else need
    )

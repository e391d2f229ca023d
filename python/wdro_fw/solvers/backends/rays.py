"""Checks a solver's claim that a program is infeasible or unbounded."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.sparse.linalg import lsqr

from wdro_fw.cones.bound import lower_bound
from wdro_fw.cones.judge import Answer, Judge, ask, cleaned
from wdro_fw.cones.program import Cone, Program
from wdro_fw.cones.units import Units, first_units
from wdro_fw.data.arrays import Array
from wdro_fw.exceptions import InfeasibleError, UnboundedError
from wdro_fw.solvers.backends.conic import by_clarabel

# How many of its units a decision is moved along a ray. Any bound short of that would show,
# and the square of a rounding error does not yet.
FAR = 1e24
INFEASIBLE = "The constraints are infeasible: no values meet them all."


def check_bounds(program: Program) -> None:
    lower, upper, _ = program.bounds
    is_empty = lower - upper > 1e-12 * np.abs(upper)
    if is_empty[program.integers].any():
        raise InfeasibleError(f"{INFEASIBLE} An integer has no whole number between its bounds.")
    rows, kinds = program.rows, program.cones.row_kinds
    breach = np.where(kinds == Cone.ZERO, np.abs(rows.constant), -rows.constant)
    is_number = (rows.counts() == 0) & (kinds <= Cone.NONNEGATIVE)
    # Such a row may be a difference of numbers, so a slight breach is left to the solvers.
    if is_empty.any() or (breach[is_number] > 1e-9 * np.abs(rows.constant).max(initial=0)).any():
        raise InfeasibleError(INFEASIBLE)


def check_feasible(program: Program, judge: Judge) -> Array | None:
    """A point that meets the constraints, if one is found. Raises if there surely is none.

    The proof is a positive lower bound on the objective 0.
    """
    alone = replace(program, cost=np.zeros(program.size), offset=0.0, risk=None)
    units = first_units(alone)
    answer = ask(by_clarabel, alone, units, judge.settings)
    if answer.claim == "infeasible":
        terms = float(np.abs(answer.multipliers.y * alone.rows.constant).sum())
        x = _pressed(alone, answer.multipliers.y, units.origin)
        if lower_bound(alone, x, answer.multipliers, units.scale, 1e-9 * terms)[0] > 1e-12 * terms:
            raise InfeasibleError(INFEASIBLE)
    return answer.x if answer.claim == "solved" else None


def _pressed(program: Program, y: Array, x: Array) -> Array:
    """Each variable goes to the bound that the proof leans on, since only there does it count."""
    (lower, upper, is_bound), rows = program.bounds, program.rows
    pull, terms = (f(y * ~is_bound, program.size) for f in (rows.transposed, rows.transposed_terms))
    bound = np.where(pull < 0, lower, upper)
    return np.where(np.isfinite(bound) & (np.abs(pull) > 1e-6 * terms), bound, x)


def _straightened(program: Program, ray: Array, with_inequalities: bool) -> Array:
    """The ray after the least relative change that makes the rows that it nearly keeps constant."""
    rows = replace(program.rows, constant=np.zeros(len(program.rows)))
    terms = rows.terms(ray)
    kept = np.flatnonzero(
        (np.abs(rows(ray)) < 1e-6 * terms)
        & ((program.cones.row_kinds != Cone.NONNEGATIVE) | with_inequalities)
    )
    matrix = (rows[kept] * (1 / terms[kept])).matrix(ray.size) * ray
    for _ in range(2):
        ray = ray * (1 - lsqr(matrix, rows(ray)[kept] / terms[kept], atol=1e-14, btol=1e-14)[0])
    return ray


@dataclass
class RayCheck:
    """`constraints` is the program without the rows of the risk, which are never infeasible."""

    judge: Judge
    constraints: Program
    _base: list[Array | None] = field(default_factory=list)

    def base(self) -> Array | None:
        self._base = self._base or [check_feasible(self.constraints, self.judge)]
        return self._base[0]

    def __call__(self, answer: Answer, units: Units) -> None:
        if (base := self.base()) is None or answer.claim != "unbounded":
            return
        program, judge = self.judge.program, self.judge
        base = np.append(base, np.zeros(program.size - base.size))
        ray = answer.x / (np.abs(answer.x / units.scale).max() or 1)
        for noise, is_on_faces in (1e-9, False), (1e-6, False), (1e-9, True):
            step = np.where(np.abs(ray) > noise * units.scale, ray, 0)
            step = _straightened(program, step, is_on_faces) * FAR
            for start in cleaned(program, base, units.scale, judge.settings.tol):
                with np.errstate(all="ignore"):
                    objective, violation = judge.evaluate(
                        np.clip(start + step, *program.bounds[:2])
                    )
                if (
                    violation <= 1e-7
                    and objective < -1e-6 * FAR * np.abs(program.cost * ray).sum() < 0
                ):
                    raise UnboundedError(
                        "The problem is unbounded: some decisions make the worst expected loss as "
                        "low as you like. Add constraints on the variables."
                    )

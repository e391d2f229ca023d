"""Solves a program in plain numbers on the general conic solvers, under a judge."""

from dataclasses import dataclass, replace
from functools import partial

import cvxpy as cp
import numpy as np

from wdro_fw.contracts.solver import Settings
from wdro_fw.exceptions import SolverError
from wdro_fw.solvers.conic.backends import briefly_by_scs, by_clarabel, by_highs, through_cvxpy
from wdro_fw.solvers.conic.integers import BranchAndBound
from wdro_fw.solvers.conic.rays import RayCheck, check_bounds
from wdro_fw.solvers.programs.canonical import Canonical
from wdro_fw.solvers.programs.expansion import expanded
from wdro_fw.solvers.programs.judge import Attempt, Evaluate, Judge, ask, refine
from wdro_fw.solvers.programs.program import Program
from wdro_fw.solvers.programs.units import Units

ROUNDS_OF_A_NAMED_BACKEND = 3


@dataclass(frozen=True)
class Backends:
    """`name` is one of cvxpy's backends, or None for Clarabel, HiGHS and SCS in turn."""

    settings: Settings
    name: str | None = None

    def _attempts(self, program: Program) -> list[Attempt]:
        if self.name is None:
            # Shorter steps get exponential cones past most stalls.
            careful = partial(by_clarabel, step_share=0.8)
            if program.cones.are_linear:
                return [by_clarabel, by_clarabel, by_highs, by_highs, careful]
            return [by_clarabel, by_clarabel, careful, careful, briefly_by_scs]
        if self.name == cp.HIGHS and not program.cones.are_linear:
            raise ValueError("The backend HIGHS takes only linear programs, and this has cones.")
        own = {cp.CLARABEL: by_clarabel, cp.HIGHS: by_highs}.get(self.name)
        return [own or through_cvxpy(self.name)] * ROUNDS_OF_A_NAMED_BACKEND

    def _solve_real(
        self, judge: Judge, units: Units | None, limits: Program | None = None
    ) -> Units:
        check_bounds(judge.program)
        rays = RayCheck(judge, limits or judge.program)
        units = refine(judge, self._attempts(judge.program), units, rays)
        if not judge.is_satisfied() and all(
            c.violation > self.settings.tol for c in judge.candidates
        ):
            rays.base()  # an infeasible program may only look like numerical trouble
        return units

    def run(self, given: Program, evaluate: Evaluate, least_terms: float = 0.0) -> Judge:
        """It raises if there is no optimum, or no answer at all."""
        program = expanded(given) if given.risk else given
        judge = Judge(program, evaluate, self.settings, least_terms)
        check_bounds(program)
        if program.integers.size == 0:
            self._solve_real(judge, None, given)
        elif self.name not in (None, cp.HIGHS):
            real = replace(self, name=None)._solve_real
            BranchAndBound(judge, real, through_cvxpy(self.name)).solve()
        elif program.cones.are_linear:
            BranchAndBound(judge, replace(self, name=None)._solve_real, None).solve()
        else:
            raise ValueError(
                "With integer variables HiGHS needs a linear program. Use linear costs and "
                "constraints, and either constant slopes, the l1 or linf norm, or total variation, "
                "at order 1 or inf. Or name a backend that takes cones, such as solver='SCIP'."
            )
        judge.require_answer()
        if given.risk and judge.multipliers:
            z = judge.multipliers.y[program.piece_rows]
            judge.multipliers = replace(judge.multipliers, z=z)
        return judge


def solve_auxiliary(objective: cp.Expression, constraints: list[cp.Constraint]) -> float:
    """A program of our own, with an optimum and numbers near one. The caller checks the result.

    Its variables and multipliers get their values.
    """
    canonical = Canonical(objective, constraints)
    program, answers = canonical.program(), []
    units = Units(np.zeros(program.size), np.ones(program.size), 1.0)
    for attempt in Backends(Settings())._attempts(program)[1:]:
        answers.append(ask(attempt, program, units, Settings()))
        if answers[-1].claim == "solved":
            canonical.unpack(answers[-1].x, answers[-1].multipliers.y)
            return program.offset + float(program.cost @ answers[-1].x)
    claims = ", ".join(answer.claim for answer in answers)
    raise SolverError(f"The solvers met numerical trouble ({claims}). Try rescaling the data.")

"""Which backends a cone program gets, and in which order. Each try is judged and recorded."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.judge import Answer, Backend, Evaluate, Judge, ask, refine
from wdro_fw.cones.program import Cone, Program
from wdro_fw.cones.risk import Risk
from wdro_fw.cones.units import Units, first_units
from wdro_fw.contracts.solver import Attempt, Settings, Solution
from wdro_fw.data.arrays import Array
from wdro_fw.exceptions import Refusal, SolverError
from wdro_fw.reformulate.expansion import expanded
from wdro_fw.solvers.backends.conic import by_clarabel, by_highs
from wdro_fw.solvers.backends.integers import BranchAndBound
from wdro_fw.solvers.backends.interior_point import InteriorPoints
from wdro_fw.solvers.backends.rays import RayCheck, check_bounds

TRIES_OF_ONE_BACKEND = 3
# The native Newton matrix is dense. Past these sizes a sparse solver is faster, unless the samples
# are what fills it.
MOST_VARIABLES, MOST_VARIABLES_PER_COLUMN, MOST_EQUATIONS = 1200, 4, 100
MOST_WITHOUT_SAMPLES = 300
MOST_SIMPLEX_ROWS = 20_000


@dataclass
class Runner(ABC):
    settings: Settings
    attempts: list[Attempt] = field(default_factory=list, kw_only=True)
    #: It sees the answers to programs with no integers before the judge does.
    is_superseded: Callable[[Answer], bool] | None = field(default=None, kw_only=True)
    #: Whether it suits a program with variables for each sample.
    is_sparse = True

    @abstractmethod
    def run(
        self, program: Program, evaluate: Evaluate, purpose: str, least_terms: float = 0
    ) -> Judge:
        """The judge has this program's multipliers. It raises if there is no optimum or answer."""

    def roughly(self, program: Program, purpose: str) -> Answer:
        """A quick answer that only guides the making of a larger program, so it is not judged."""
        started, backend = (
            time.perf_counter(),
            self._rough_backend(program := self._prepared(program)),
        )
        answer = ask(backend, program, first_units(program), self.settings)
        seconds = time.perf_counter() - started
        self.attempts.append(Attempt(answer.algorithm, purpose, "superseded", None, seconds))
        return answer

    @abstractmethod
    def _prepared(self, program: Program) -> Program:
        """In the form that its backends take."""

    @abstractmethod
    def _rough_backend(self, program: Program) -> Backend: ...

    def _judge(
        self, program: Program, evaluate: Evaluate, purpose: str, least_terms: float
    ) -> Judge:
        first = None if program.integers.size else self.is_superseded
        return Judge(program, evaluate, self.settings, least_terms, purpose, self.attempts, first)

    def with_attempts(self, solution: Solution) -> Solution:
        """Those since the last solution."""
        solution = replace(solution, attempts=tuple(self.attempts))
        self.attempts.clear()
        return solution


@dataclass
class NativeRunner(Runner):
    """Each radius starts from the units and the merged samples of the one before."""

    n_threads: int
    is_sparse = False
    _last: dict[int, tuple[Array, Units]] = field(default_factory=dict)

    def _prepared(self, program: Program) -> Program:
        check_native(program, program.risk.width if program.risk else 0)
        program = program if program.risk else _with_cost_as_risk(program)
        return _with_two_pieces(program) if program.risk and program.risk.shape[1] == 1 else program

    def _rough_backend(self, program: Program) -> Backend:
        return InteriorPoints(self.n_threads)

    def run(
        self, program: Program, evaluate: Evaluate, purpose: str, least_terms: float = 0
    ) -> Judge:
        is_single = program.risk is None or program.risk.shape[1] == 1
        program = self._prepared(program)
        judge = self._judge(program, evaluate, purpose, least_terms)
        x, units = self._last.get(program.size, (None, None))
        start = None if x is None or units is None else (x - units.origin) / units.scale
        starts = [start, *[None] * (TRIES_OF_ONE_BACKEND - 1)]
        units = refine(judge, [InteriorPoints(self.n_threads, own) for own in starts], units)
        judge.require_answer()
        if judge.is_satisfied():
            self._last[program.size] = judge.best.x, units
        if is_single and (found := judge.multipliers) and found.z is not None:
            judge.multipliers = replace(found, z=found.z.sum(axis=1, keepdims=True))
        return judge


def _with_cost_as_risk(program: Program) -> Program:
    """The method needs a risk, so the cost becomes the one piece of a single sample."""
    if program.size > MOST_WITHOUT_SAMPLES or not (used := np.flatnonzero(program.cost)).size:
        raise Refusal("the samples are in its rows, and a sparse solver is faster")
    cost = Affine.of_variables(used, program.cost[used]).total() + program.offset
    risk = Risk(np.zeros((1, 1)), np.ones(1), Affine.stacked([Affine.of_numbers([0]), cost]))
    return replace(program, cost=np.zeros(program.size), offset=0.0, risk=risk)


def _with_two_pieces(program: Program) -> Program:
    """A lone piece would leave its multiplier no interior, so it is stated twice."""
    assert program.risk is not None
    places = np.arange(len(program.risk.outputs)).reshape(program.risk.shape)
    return replace(
        program, risk=replace(program.risk, outputs=program.risk.outputs[places[:, [0, 0]]])
    )


def check_native(program: Program, width: int) -> None:
    if program.integers.size:
        raise Refusal("it takes no integer variables")
    if (program.cones.kinds > Cone.POWER).any() or (program.cones.powers != 0.5).any():
        raise Refusal("it takes only linear, quadratic and second-order-cone expressions")
    for count, name, most in [
        (program.size, "variables", max(MOST_VARIABLES, MOST_VARIABLES_PER_COLUMN * width)),
        ((program.cones.kinds == Cone.ZERO).sum(), "equations", max(MOST_EQUATIONS, width)),
    ]:
        if count > most:
            raise Refusal(f"it has more than {most:,} {name}, and a sparse solver is faster")


@dataclass
class ConicRunner(Runner):
    """`name` is one of cvxpy's backends, or None for Clarabel, HiGHS and SCS in turn."""

    name: str | None = None

    def _prepared(self, program: Program) -> Program:
        return expanded(program) if program.risk else program

    def _rough_backend(self, program: Program) -> Backend:
        return self.backends(program)[0] if self.name else partial(by_clarabel, is_rough=True)

    def backends(self, program: Program) -> list[Backend]:
        from wdro_fw.solvers.backends.through_cvxpy import briefly_by_scs, through_cvxpy

        if self.name is None:
            # Shorter steps get exponential cones past most stalls.
            careful = partial(by_clarabel, step_share=0.8)
            if program.cones.are_linear:
                # Copies of a second stage have many bounded variables, of which few are ever used.
                if (~program.bounds.rows).sum() < min(program.size / 3, MOST_SIMPLEX_ROWS):
                    return [by_highs, by_clarabel, by_clarabel, by_highs, careful]
                return [by_clarabel, by_clarabel, by_highs, by_highs, careful]
            return [by_clarabel, by_clarabel, careful, careful, briefly_by_scs]
        if self.name == "HIGHS" and not program.cones.are_linear:
            raise ValueError("The backend HIGHS takes only linear programs, and this has cones.")
        own = {"CLARABEL": by_clarabel, "HIGHS": by_highs}.get(self.name)
        own = None if program.integers.size else own
        return [own or through_cvxpy(self.name)] * TRIES_OF_ONE_BACKEND

    def _solve_real(
        self, judge: Judge, units: Units | None, limits: Program | None = None
    ) -> Units:
        check_bounds(judge.program)
        rays = RayCheck(judge, limits or judge.program)
        units = refine(judge, self.backends(judge.program), units, rays)
        if not judge.is_satisfied() and all(
            c.violation > self.settings.tol for c in judge.candidates
        ):
            rays.base()  # an infeasible program may only look like numerical trouble
        return units

    def run(
        self, program: Program, evaluate: Evaluate, purpose: str, least_terms: float = 0
    ) -> Judge:
        given, program = program, self._prepared(program)
        judge = self._judge(program, evaluate, purpose, least_terms)
        check_bounds(program)
        if program.integers.size == 0:
            self._solve_real(judge, None, given)
        elif self.name not in (None, "HIGHS"):
            real = replace(self, name=None)._solve_real
            BranchAndBound(judge, real, self.backends(program)[0]).solve()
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


def solve_auxiliary(program: Program) -> Answer:
    """A program of our own, with an optimum and numbers near one. The caller checks the result."""
    units, claims = Units(np.zeros(program.size), np.ones(program.size), 1.0), []
    for backend in ConicRunner(Settings()).backends(program)[1:]:
        if (answer := ask(backend, program, units, Settings())).claim == "solved":
            return answer
        claims.append(answer.claim)
    raise SolverError(
        f"The solvers met numerical trouble ({', '.join(claims)}). Try rescaling the data."
    )

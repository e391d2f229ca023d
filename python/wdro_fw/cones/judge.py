"""The last word on any solver's answer, and the one loop that refines it."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from wdro_fw.cones.bound import Lagrangian, Multipliers, lower_bound
from wdro_fw.cones.program import Program
from wdro_fw.cones.units import Units, first_units, units_at
from wdro_fw.contracts.solver import Attempt, Settings, Solution, Status
from wdro_fw.data.arrays import Array
from wdro_fw.exceptions import OutOfTime, SolverError

# An objective that cancels to below this share of its terms is measured against that share.
CLOSE_FIT = 1e-6
# An answer this many units away may be a ray that the solver did not recognise.
DIVERGED = 1e10


@dataclass(frozen=True)
class Answer:
    """What a solver says. A claim of "infeasible" or "unbounded" comes with its ray."""

    claim: Literal["solved", "unfinished", "infeasible", "unbounded", "failed"]
    x: Array
    multipliers: Multipliers
    steps: int = 0
    algorithm: str = ""


# Solves a program whose numbers are near one.
Backend = Callable[[Program, Settings], Answer]
# The true objective of the decision in x, and its largest relative breach of a constraint.
Evaluate = Callable[[Array], tuple[float, float]]


class Superseded(Exception):
    """The answer has shown that the program lacks rows, so it was not judged."""

    def __init__(self, answer: Answer) -> None:
        self.answer = answer


class Candidate(NamedTuple):
    x: Array
    objective: float
    violation: float
    close_fit: float


@dataclass
class Judge:
    """Keeps the decisions that it has been shown, and the best bound.

    `least_terms` is a size that the objective's terms count as having, even where they vanish.
    `purpose` says why the program is solved, for the record in `attempts`. `is_superseded` sees
    each answer first.
    """

    program: Program
    evaluate: Evaluate
    settings: Settings
    least_terms: float = 0.0
    purpose: str = ""
    attempts: list[Attempt] = field(default_factory=list)
    is_superseded: Callable[[Answer], bool] | None = None
    candidates: list[Candidate] = field(default_factory=list)
    bound: float = -math.inf
    multipliers: Multipliers | None = None
    claims: list[str] = field(default_factory=list)
    steps: int = 0

    def gap(self, candidate: Candidate) -> float:
        size = max(abs(candidate.objective), candidate.close_fit)
        return (candidate.objective - self.bound) / size

    def _fault(self, candidate: Candidate) -> tuple[float, float]:
        """Feasibility comes first. A value below the bound was bought with a violation."""
        tol = self.settings.tol
        if self.bound == -math.inf:
            return max(candidate.violation, 1e-3 * tol), candidate.objective
        return max(candidate.violation, tol), max(candidate.violation, abs(self.gap(candidate)))

    @property
    def best(self) -> Candidate:
        return min(self.candidates, key=self._fault)

    def is_satisfied(self, share: float = 1.0) -> bool:
        if not self.candidates or self.bound == -math.inf:
            return False
        return self._fault(self.best)[1] <= share * self.settings.tol

    @property
    def status(self) -> Status:
        if self.is_satisfied():
            return "optimal"
        if self.settings.seconds_left() <= 0:
            return "time_limit"
        if self.steps >= self.settings.max_iter and "solved" not in self.claims:
            return "iteration_limit"
        is_feasible = self.best.violation <= self.settings.tol
        return "uncertified" if is_feasible and self.bound == -math.inf else "inaccurate"

    def require_answer(self) -> None:
        if self.candidates:
            return
        if self.settings.seconds_left() <= 0:
            raise OutOfTime
        claims = ", ".join(self.claims)
        raise SolverError(f"The solvers met numerical trouble ({claims}). Try rescaling the data.")

    def solution(
        self,
        decisions: dict[int, Array] | None = None,
        in_user_units: Callable[[float], float] = float,
    ) -> Solution:
        best = self.best
        # A violation within tol may put the objective a little below the bound.
        has_bound = self.bound > -math.inf and (self.gap(best) >= 0 or self.is_satisfied())
        return Solution(
            None,
            None,
            in_user_units(best.objective),
            in_user_units(min(self.bound, best.objective)) if has_bound else None,
            self.status,
            self.steps,
            close_fit=in_user_units(best.close_fit),
            decisions=decisions,
            violation=best.violation,
        )

    def record(self, algorithm: str, reason: str, started: float) -> None:
        """Notes where a try has left things."""
        status, gap = (self.status, self.solution().gap) if self.candidates else ("failed", None)
        self.attempts.append(Attempt(algorithm, reason, status, gap, time.perf_counter() - started))

    def retract(self, cause: str) -> None:
        """Notes that the last try's program was not the true problem."""
        if self.attempts:
            last = self.attempts[-1]
            self.attempts[-1] = last._replace(
                status="superseded", reason=f"{last.reason}, but {cause}"
            )

    def add_bound(self, bound: float, multipliers: Multipliers | None = None) -> None:
        if bound > self.bound and not self._is_refuted(bound):
            self.bound, self.multipliers = float(bound), multipliers or self.multipliers

    def add_candidate(self, candidate: Candidate) -> None:
        self.candidates.append(candidate)
        if self._is_refuted(self.bound):
            self.bound = -math.inf

    def _is_refuted(self, bound: float) -> bool:
        """A bound above the value of a decision that breaches nothing proves nothing."""
        margin = max(self.settings.tol, 1e-9)
        return any(
            c.violation <= 1e-15
            and bound > c.objective + margin * max(abs(c.objective), c.close_fit)
            for c in self.candidates
        )

    def consider(self, x: Array, terms: float) -> None:
        with np.errstate(all="ignore"):
            objective, violation = self.evaluate(x)
        if math.isfinite(objective):
            violation = math.inf if math.isnan(violation) else abs(float(violation))
            close_fit = max(CLOSE_FIT * max(terms, self.least_terms), 1e-300)
            self.add_candidate(Candidate(x, float(objective), violation, float(close_fit)))

    def hear(self, x: Array, multipliers: Multipliers, units: Units) -> Units:
        """Judge an answer in the user's units, and return the units that would suit it."""
        program, tol = self.program, self.settings.tol
        pieces = program.risk.values(x) if program.risk else None
        lagrangian = Lagrangian.at(program, x, multipliers, pieces)
        summands = float(np.abs(program.cost * x).sum())
        if pieces is not None and multipliers.z is not None:
            summands += float(np.abs(multipliers.z * pieces).sum())
        terms = summands + _terms_within_pieces(program, x, multipliers)
        size = max(min(abs(lagrangian.value), summands), 1e-4 * summands, CLOSE_FIT * terms)
        self.multipliers = self.multipliers if self.bound > -math.inf else multipliers
        better = units_at(x, lagrangian.terms, size, units)

        for k, point in enumerate(cleaned(program, x, units.scale, tol)):
            self.consider(point, terms)
            if self.candidates and (k == 0 or not self.is_satisfied()):
                best = min(self.candidates, key=lambda c: (c.violation > tol, c.objective))
                enough = min(best.objective, lagrangian.value + tol * size)
                enough -= 0.1 * tol * max(abs(best.objective), best.close_fit)
                if self.bound < enough and (k == 0 or best.x is point):
                    self.add_bound(
                        *lower_bound(
                            program,
                            point,
                            multipliers,
                            better.scale,
                            enough,
                            self.settings.deadline,
                        )
                    )
            if self.is_satisfied(0.2) or (self.candidates and self.settings.seconds_left() <= 0):
                break
        return better


def _terms_within_pieces(program: Program, x: Array, found: Multipliers) -> float:
    """Each piece counts by its multiplier, so a penalty that is idle adds nothing."""
    if (risk := program.risk) and found.z is not None:
        sizes = risk.outputs.terms(x).reshape(risk.shape) * risk.sizes
        return float((found.z.sum(axis=2) * sizes.sum(axis=2)).sum())
    return float(np.abs(found.y * program.rows.terms(x))[program.piece_rows].sum())


def cleaned(program: Program, x: Array, scale: Array, tol: float) -> Iterator[Array]:
    """The point within its bounds, with what is nearly at zero or at a bound put there, or not."""
    lower, upper, _ = program.bounds
    x = np.clip(x, lower, upper)
    shown: list[Array] = []
    for margin in (1e-3 * tol * scale, 0, 0.1 * tol * scale, 100 * tol * scale):
        point = np.where(np.abs(x) <= margin, 0.0, x)
        point = np.where(
            point - lower <= margin, lower, np.where(upper - point <= margin, upper, point)
        )
        if not any(np.array_equal(point, other) for other in shown):
            shown.append(point)
            yield point


def ask(backend: Backend, program: Program, units: Units, settings: Settings) -> Answer:
    """Run a solver in these units, and give its answer in the user's."""
    restated, mixing = units.restated(program)
    answer = backend(restated, settings)
    y = units.objective * mixing.transposed(answer.multipliers.y, len(program.rows))
    x = units.scale * answer.x + (0 if answer.claim == "unbounded" else units.origin)
    is_finite = np.isfinite(x).all() and np.isfinite(y).all()
    multipliers = Multipliers(y, answer.multipliers.z)
    return replace(
        answer, claim=answer.claim if is_finite else "failed", x=x, multipliers=multipliers
    )


def refine(
    judge: Judge,
    backends: Iterable[Backend],
    units: Units | None = None,
    on_ray: Callable[[Answer, Units], None] | None = None,
) -> Units:
    """Solve until the judge is satisfied, each time in the units of the answer so far.

    `on_ray` hears each claim that there is no optimum, and raises if that is true.
    """
    started, reason = time.perf_counter(), judge.purpose
    units = units or first_units(judge.program)
    for backend in backends:
        answer = ask(backend, judge.program, units, judge.settings)
        if judge.is_superseded and judge.is_superseded(answer):
            seconds = time.perf_counter() - started
            judge.attempts.append(Attempt(answer.algorithm, reason, "superseded", None, seconds))
            raise Superseded(answer)
        judge.claims.append(answer.claim)
        judge.steps += answer.steps
        if answer.claim in ("solved", "unfinished"):
            if on_ray and np.abs((way := answer.x - units.origin) / units.scale).max() > DIVERGED:
                on_ray(replace(answer, claim="unbounded", x=way), units)
            with np.errstate(all="ignore"):
                units = judge.hear(answer.x, answer.multipliers, units)
        elif answer.claim != "failed" and on_ray:
            on_ray(answer, units)
        judge.record(answer.algorithm, reason, started)
        if judge.is_satisfied() or judge.settings.seconds_left() <= 0:
            break
        started, reason = time.perf_counter(), "the last try fell short"
    return units

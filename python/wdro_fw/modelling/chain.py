"""Chooses solvers for forms, falls back on the next when one falls short, and logs each try."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from wdro_fw.checks.first_use import blame_bound
from wdro_fw.contracts.decision import DecisionTask
from wdro_fw.contracts.forms import Form
from wdro_fw.contracts.solver import Attempt, Settings, Solution, Solver
from wdro_fw.contracts.task import Task
from wdro_fw.data.rows import require_in_memory
from wdro_fw.exceptions import NotInMemory, OutOfTime, Refusal, SolverError
from wdro_fw.plugins.registry import registry
from wdro_fw.solvers.conic_solver import CvxpySolver
from wdro_fw.solvers.native_solver import NativeSolver

LOGGER = logging.getLogger("wdro_fw")
Named = tuple[str, Solver]


@dataclass
class _Progress:
    """Of one form. `notes` say what became of each solver so far."""

    form: Form
    notes: list[str]
    solution: Solution | None = None
    attempts: list[Attempt] = field(default_factory=list)

    @property
    def reason(self) -> str:
        return "; ".join(self.notes) or "it is the first choice for this problem"

    def record(self, first: Attempt, *rest: Attempt) -> None:
        if self.notes:
            first = first._replace(reason="; ".join(filter(None, [*self.notes, first.reason])))
        self.attempts += [first._replace(reason=first.reason or self.reason), *rest]

    def take(self, name: str, solver: Solver, found: Solution, settings: Settings) -> None:
        self.record(*found.attempts)
        solution = replace(found, solver=name, reason=self.reason)
        cause = f", as {found.reason}" if found.reason else ""
        self.notes.append(f"{name} ended with the status {found.status}{cause}")
        if self.solution is not None:
            solution = _merged(self.form, self.solution, solution, settings)
        elif not solver.certifies and solution.status != "time_limit":
            if witness := _witness(self.form, solution, settings):
                reason = f"it bounds the answer of {name}"
                self.attempts += [attempt._replace(reason=reason) for attempt in witness.attempts]
                solution = _judged(self.form, solution, witness, settings)
        elif solution.lower_bound is not None and solution.gap is None:
            solution = _judged(self.form, solution, solution, settings)
        self.solution = solution


def solve_forms(
    forms: Sequence[Form],
    solver: str | Solver,
    settings: Settings,
    native: NativeSolver | None = None,
) -> list[Solution]:
    """Solve forms of one task. `solver` is "auto", a solver, or its name or a backend's.

    `native` takes the turn of the native solver, if that has one.
    """
    is_auto = isinstance(solver, str) and solver == "auto"
    name = solver if isinstance(solver, str) else type(solver).__name__
    candidates = _by_priority() if is_auto else [(name, _named(solver))]
    states, failure = (
        [_Progress(form, [] if is_auto else ["it was asked for"]) for form in forms],
        None,
    )
    for name, named in candidates:
        candidate, todo = native if native and type(named) is NativeSolver else named, []
        for state in [state for state in states if not _is_final(state.solution)]:
            if (refusal := _refusal(candidate, state.form)) is None:
                todo.append(state)
            else:
                state.notes.append(f"{name} cannot take it: {refusal}")
        if not todo or isinstance(failure, OutOfTime):
            continue
        started = time.perf_counter()
        try:
            found = candidate.solve_path([state.form for state in todo], settings)
        except SolverError as error:
            failure, seconds = error, (time.perf_counter() - started) / len(todo)
            for state in todo:
                state.record(Attempt(name, "", "failed", None, seconds))
        except Refusal as refusal:
            for state in todo:
                state.notes.append(f"{name} cannot take it: {refusal}")
        else:
            seconds = (time.perf_counter() - started) / len(todo)
            for state, own in zip(todo, found, strict=True):
                attempts = own.attempts or (Attempt(name, "", own.status, own.gap, seconds),)
                state.take(name, candidate, replace(own, attempts=attempts), settings)

    solutions = []
    for state in states:
        for attempt in state.attempts:
            LOGGER.info("%s", attempt)
        if state.solution is None:
            refusals = "; ".join(state.notes[not is_auto :])
            raise failure or ValueError(f"No solver is left for this problem. {refusals}.")
        solutions.append(replace(state.solution, attempts=tuple(state.attempts)))
    return solutions


def _named(solver: str | Solver) -> Solver:
    if isinstance(solver, str) and solver not in registry().entries[Solver]:
        from cvxpy import installed_solvers

        if solver.upper() in installed_solvers():
            return CvxpySolver(solver)
    found: Solver = registry().find(Solver, solver)
    return found


def _refusal(solver: Solver, form: Form) -> str | None:
    # Only the native solver can send its passes to the partitions.
    if isinstance(form.task, Task) and not isinstance(solver, NativeSolver):
        try:
            require_in_memory(form.task.data, "it needs")
        except NotInMemory as error:
            return str(error).rstrip(".")
    return solver.refusal(form)


def _by_priority() -> list[Named]:
    """A name that two packages claim stands here for both."""
    solvers = [
        (name, registry().find(Solver, entry.factory()))
        for name, entries in registry().entries[Solver].items()
        for entry in entries
    ]
    return sorted(solvers, key=lambda named: -named[1].priority)


def _is_final(solution: Solution | None) -> bool:
    final = "optimal", "approximate", "no_minimizer", "time_limit"
    return solution is not None and solution.status in final


def _merged(form: Form, first: Solution, second: Solution, settings: Settings) -> Solution:
    """The better model of the two, judged by the better lower bound."""
    if second.status == "approximate":
        return second
    if second.status == "optimal" and second.lower_bound is not None and first.violation > 0:
        return second
    best, other = sorted(
        [first, second], key=lambda s: (max(s.violation, settings.tol), s.objective)
    )
    if second.status == "time_limit":
        best = replace(best, status=second.status)
    if best.lower_bound is None and other.lower_bound is None:
        return replace(best, status="optimal") if other.status == "optimal" else best
    return _judged(form, best, other, settings)


def _witness(form: Form, solution: Solution, settings: Settings) -> Solution | None:
    """It lends a lower bound, so that a solver's own word is not all there is for its answer."""
    if isinstance(form.task, DecisionTask) and solution.lower_bound is not None:
        return None
    # For a prediction, that solver also knows whether a minimiser exists.
    for _, solver in _by_priority():
        if solver.certifies and solver.refusal(form) is None:
            with suppress(Refusal, SolverError):
                return solver.solve(form, Settings(settings.tol / 10, deadline=settings.deadline))
    return None


def _judged(form: Form, solution: Solution, witness: Solution, settings: Settings) -> Solution:
    if witness.status == "no_minimizer":
        solution = replace(solution, status=witness.status)
    bounds = [known.lower_bound for known in (solution, witness) if known.lower_bound is not None]
    if not bounds:
        return solution
    close_fit, ceiling = max(solution.close_fit, witness.close_fit), solution.objective
    if max(bounds) > ceiling and isinstance(form.task, Task):
        ceiling += form.task.rounding_error(*solution.linear_model)
    if solution.violation <= settings.tol:
        blame_bound(form, max(bounds), ceiling, close_fit)
    # A bound above a value that was reached proves nothing.
    ceiling += 1e-9 * max(abs(solution.objective), close_fit)
    valid = [min(bound, solution.objective) for bound in bounds if bound <= ceiling]
    solution = replace(solution, lower_bound=max(valid, default=None), close_fit=close_fit)
    is_close = solution.gap is not None and max(solution.gap, solution.violation) <= settings.tol
    if solution.status == "no_minimizer":
        return solution
    if not is_close and solution.status in ("iteration_limit", "time_limit"):
        return solution
    return replace(solution, status="optimal" if is_close else "inaccurate")

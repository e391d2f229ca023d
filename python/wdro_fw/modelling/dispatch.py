"""Chooses solvers for forms, and falls back on the next when one falls short."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from wdro_fw.checks.first_use import blame_bound
from wdro_fw.contracts.decision import DecisionTask
from wdro_fw.contracts.forms import Form
from wdro_fw.contracts.solver import Settings, Solution, Solver
from wdro_fw.contracts.task import Task
from wdro_fw.data.partitioned.dataset import PartitionedDataset
from wdro_fw.exceptions import Refusal, SolverError
from wdro_fw.plugins.registry import registry
from wdro_fw.solvers.conic.solver import CvxpySolver
from wdro_fw.solvers.native.solver import NativeSolver

Named = tuple[str, Solver]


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
    solutions: list[Solution | None] = [None] * len(forms)
    history = [[] if is_auto else ["it was asked for"] for _ in forms]
    failure = None
    for name, named in candidates:
        candidate, todo = native if native and type(named) is NativeSolver else named, []
        for k in [k for k, known in enumerate(solutions) if not _is_final(known)]:
            if (refusal := _refusal(candidate, forms[k])) is None:
                todo.append(k)
            else:
                history[k].append(f"{name} cannot take it: {refusal}")
        try:
            found = candidate.solve_path([forms[k] for k in todo], settings) if todo else []
        except SolverError as error:
            failure = error
            continue
        except Refusal as refusal:
            for k in todo:
                history[k].append(f"{name} cannot take it: {refusal}")
            continue
        for k, solution in zip(todo, found, strict=True):
            reason = "; ".join(history[k]) or "it is the first choice for this problem"
            cause = f", as {solution.reason}" if solution.reason else ""
            history[k].append(f"{name} ended with the status {solution.status}{cause}")
            solution = replace(solution, solver=name, reason=reason)
            if (known := solutions[k]) is not None:
                solution = _merged(forms[k], known, solution, settings)
            elif not candidate.certifies and solution.status != "time_limit":
                solution = _certified(forms[k], solution, settings)
            elif solution.lower_bound is not None and solution.gap is None:
                solution = _judged(forms[k], solution, solution, settings)
            solutions[k] = solution

    for known, notes in zip(solutions, history, strict=True):
        if known is None:
            refusals = "; ".join(notes[not is_auto :])
            raise failure or ValueError(f"No solver is left for this problem. {refusals}.")
    return [solution for solution in solutions if solution is not None]


def _named(solver: str | Solver) -> Solver:
    if isinstance(solver, str) and solver not in registry().entries[Solver]:
        from cvxpy import installed_solvers

        if solver.upper() in installed_solvers():
            return CvxpySolver(solver)
    found: Solver = registry().find(Solver, solver)
    return found


def _refusal(solver: Solver, form: Form) -> str | None:
    # Only the native solver can send its passes to the partitions.
    is_remote = isinstance(form.task, Task) and isinstance(form.task.data, PartitionedDataset)
    if is_remote and not isinstance(solver, NativeSolver):
        return "it needs the rows in memory, not in a Dask collection"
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


def _certified(form: Form, solution: Solution, settings: Settings) -> Solution:
    """Borrow a lower bound, so that a solver's own word is not all there is for its answer."""
    if isinstance(form.task, DecisionTask) and solution.lower_bound is not None:
        return solution
    # For a prediction, that solver also knows whether a minimiser exists.
    for _, solver in _by_priority():
        if solver.certifies and solver.refusal(form) is None:
            with suppress(Refusal, SolverError):
                witness = solver.solve(
                    form, Settings(settings.tol / 10, deadline=settings.deadline)
                )
                return _judged(form, solution, witness, settings)
    return solution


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

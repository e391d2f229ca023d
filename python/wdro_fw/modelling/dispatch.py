"""Chooses solvers for forms, and falls back on the next when one falls short."""

from collections.abc import Sequence
from dataclasses import replace

from wdro_fw.contracts.forms import Form
from wdro_fw.contracts.solver import Settings, Solution, Solver
from wdro_fw.contracts.task import Task
from wdro_fw.data.partitioned.dataset import PartitionedDataset
from wdro_fw.exceptions import SolverError
from wdro_fw.plugins.registry import registry
from wdro_fw.solvers.native.solver import NativeSolver, is_ill_conditioned

Named = tuple[str, Solver]


def solve_forms(forms: Sequence[Form], solver: str | Solver, settings: Settings) -> list[Solution]:
    """Solve forms of one task. `solver` is "auto", a registered name or a solver."""
    is_auto = isinstance(solver, str) and solver == "auto"
    name = solver if isinstance(solver, str) else type(solver).__name__
    candidates = _by_priority() if is_auto else [(name, registry().find(Solver, solver))]
    solutions: list[Solution | None] = [None] * len(forms)
    history = [[] if is_auto else ["it was asked for"] for _ in forms]
    failure = None
    for name, candidate in candidates:
        todo = []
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
        for k, solution in zip(todo, found, strict=True):
            reason = "; ".join(history[k]) or "it is the first choice for this problem"
            solution = replace(solution, solver=name, reason=reason)
            history[k].append(f"{name} ended with the status {solution.status}")
            if (known := solutions[k]) is not None:
                solution = _merged(forms[k], known, solution, settings)
            elif not candidate.certifies:
                solution = _certified(forms[k], solution, settings)
            elif solution.lower_bound is not None and solution.gap is None:
                solution = _judged(forms[k], solution, solution, settings)
            solutions[k] = solution

    for known, notes in zip(solutions, history, strict=True):
        if known is None:
            refusals = "; ".join(notes[not is_auto :])
            raise failure or ValueError(f"No solver is left for this problem. {refusals}.")
    return [solution for solution in solutions if solution is not None]


def _refusal(solver: Solver, form: Form) -> str | None:
    # Only the native solver can send its passes to the partitions.
    is_remote = isinstance(form.task, Task) and isinstance(form.task.data, PartitionedDataset)
    if is_remote and not isinstance(solver, NativeSolver):
        return "it needs the rows in memory, not in a Dask collection"
    return solver.refusal(form)


def _by_priority() -> list[Named]:
    solvers = [(name, registry().find(Solver, name)) for name in registry().entries[Solver]]
    return sorted(solvers, key=lambda named: -named[1].priority)


def _is_final(solution: Solution | None) -> bool:
    return solution is not None and solution.status in ("optimal", "no_minimizer")


def _merged(form: Form, first: Solution, second: Solution, settings: Settings) -> Solution:
    """The better model of the two, judged by the better lower bound."""
    best, other = (second, first) if second.objective < first.objective else (first, second)
    if best.lower_bound is None and other.lower_bound is None:
        return replace(best, status="optimal") if other.status == "optimal" else best
    return _judged(form, best, other, settings)


def _certified(form: Form, solution: Solution, settings: Settings) -> Solution:
    """Borrow a lower bound, so that a solver's own word is not all there is for its answer."""
    for _, solver in _by_priority():
        if solver.certifies and solver.refusal(form) is None:
            return _judged(
                form, solution, solver.solve(form, Settings(settings.tol / 10)), settings
            )
    if solution.status == "optimal" and is_ill_conditioned(form):
        return replace(solution, status="inaccurate")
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
    # A bound above a value that was reached proves nothing.
    ceiling += 1e-9 * max(abs(solution.objective), close_fit)
    valid = [min(bound, solution.objective) for bound in bounds if bound <= ceiling]
    solution = replace(solution, lower_bound=max(valid, default=None), close_fit=close_fit)
    is_close = solution.gap is not None and solution.gap <= settings.tol
    if solution.status == "no_minimizer" or is_close == (solution.status == "optimal"):
        return solution
    return replace(solution, status="optimal" if is_close else "inaccurate")

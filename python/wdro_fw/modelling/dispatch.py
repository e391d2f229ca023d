"""Chooses solvers for forms, and falls back on the next when one falls short."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from wdro_fw.contracts.ambiguity import AmbiguitySet
from wdro_fw.contracts.decision import DecisionTask, keeping_values
from wdro_fw.contracts.forms import Form
from wdro_fw.contracts.solver import Settings, Solution, Solver
from wdro_fw.contracts.task import Task
from wdro_fw.data.partitioned.dataset import PartitionedDataset
from wdro_fw.exceptions import SolverError, UnboundedError
from wdro_fw.plugins.registry import registry
from wdro_fw.solvers.native.solver import NativeSolver, is_ill_conditioned

Named = tuple[str, Solver]
MOST_ROUNDS = 3


def solve_forms(forms: Sequence[Form], solver: Any, settings: Settings) -> list[Solution]:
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
    # Any other solver would take the subsample for the data.
    is_remote = isinstance(getattr(form.task, "data", None), PartitionedDataset)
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
        ceiling += form.task.rounding_error(solution.coef, solution.intercept)
    # A bound above a value that was reached proves nothing.
    ceiling += 1e-9 * max(abs(solution.objective), close_fit)
    valid = [min(bound, solution.objective) for bound in bounds if bound <= ceiling]
    solution = replace(solution, lower_bound=max(valid, default=None), close_fit=close_fit)
    is_close = solution.gap is not None and solution.gap <= settings.tol
    if solution.status == "no_minimizer" or is_close == (solution.status == "optimal"):
        return solution
    return replace(solution, status="optimal" if is_close else "inaccurate")


def solve_predictions(
    task: Task, ambiguity: AmbiguitySet, radii: Any, solver: Any, settings: Settings
) -> list[Solution]:
    return solve_forms([ambiguity.form(task, radius) for radius in radii], solver, settings)


def solve_decisions(
    task: DecisionTask, ambiguity: AmbiguitySet, radii: Any, solver: Any, settings: Settings
) -> list[Solution]:
    """A program's units must suit its solution, so one that comes out far off is solved again.

    Constraints can set that size, as a budget of 1e8 does, and the loss alone cannot reveal it.
    """
    from wdro_fw.solvers.conic.scales import ordinary_values

    solve = partial(_in_own_units, ambiguity, radii, solver, settings)
    with keeping_values(task.variables):
        try:
            return solve(replace(task, ordinary=ordinary_values(task, forced=True)))
        except (SolverError, UnboundedError):
            if (large := ordinary_values(task, forced=False)) is None:
                raise
        return solve(replace(task, ordinary=large))


def _in_own_units(
    ambiguity: AmbiguitySet, radii: Any, solver: Any, settings: Settings, task: DecisionTask
) -> list[Solution]:
    found: dict[int, Solution] = {}
    pending, reach = list(range(len(radii))), min(radii)
    for _ in range(MOST_ROUNDS):
        forms = [ambiguity.decision_form(task, radii[k]) for k in pending]
        found.update(zip(pending, solve_forms(forms, solver, settings), strict=True))
        restated = {k: replace(task, ordinary=found[k].decisions) for k in pending}
        size = task.loss_size(reach)
        pending = [k for k in pending if not 0.01 < restated[k].loss_size(reach) / size < 100]
        if not pending:
            break
        task, settings = restated[pending[-1]], replace(settings, report=None)
    return [found[k] for k in range(len(radii))]

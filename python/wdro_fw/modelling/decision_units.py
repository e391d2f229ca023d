"""Solves a decision again until its units suit its solution."""

from dataclasses import replace
from functools import partial
from typing import Any

from wdro_fw.contracts.ambiguity import AmbiguitySet
from wdro_fw.contracts.decision import DecisionTask, keeping_values
from wdro_fw.contracts.solver import Settings, Solution
from wdro_fw.exceptions import SolverError, UnboundedError
from wdro_fw.modelling.dispatch import solve_forms

MOST_ROUNDS = 3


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

"""Takes each form to the conic solvers: through a dual in numbers, or else whole in cvxpy."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import groupby
from typing import Any

import cvxpy as cp

from wdro_fw.checks.first_use import admit_to_cvxpy
from wdro_fw.contracts.decision import DecisionTask, keeping_values
from wdro_fw.contracts.forms import ConicProgram, DecisionRisk, Form, ReweightedRisk, WorstGroupRisk
from wdro_fw.contracts.solver import Settings, Solution
from wdro_fw.solvers.backends.runners import ConicRunner
from wdro_fw.solvers.decisions.route import solve_decisions
from wdro_fw.solvers.linear.by_duals import has_dual, solve_by_duals
from wdro_fw.solvers.linear.conditioning import is_ill_conditioned
from wdro_fw.solvers.statements import solve_statements


def solve_forms(forms: Sequence[Form], settings: Settings, backend: str | None) -> list[Solution]:
    if backend is not None and backend.upper() not in cp.installed_solvers():
        installed = ", ".join(cp.installed_solvers())
        raise ValueError(
            f"backend must be one that cvxpy has installed: {installed}; got {backend!r}."
        )
    runner, task = ConicRunner(settings, backend and backend.upper()), forms[0].task
    admit_to_cvxpy(forms[0])
    solutions: list[Solution] = []
    with keeping_values(task.variables) if isinstance(task, DecisionTask) else nullcontext():
        for _, family in groupby(forms, _family):
            for solution in _solve_family([*family], runner):
                if settings.report:
                    settings.report(len(solutions), 0.0)
                solutions.append(solution)
    if isinstance(task, DecisionTask):
        return solutions
    return list(map(_if_well_conditioned, forms, solutions))


def _family(form: Form) -> object:
    """Forms of one family are compiled once."""
    if isinstance(form, ConicProgram | ReweightedRisk | WorstGroupRisk) and not has_dual(form):
        return id(form)
    return type(form), getattr(form, "level", 0) > 0, getattr(form, "unit", None)


def _solve_family(forms: Sequence[Any], runner: ConicRunner) -> Iterator[Solution]:
    if isinstance(forms[0], DecisionRisk):
        return solve_decisions(forms, runner)
    return (solve_by_duals if has_dual(forms[0]) else solve_statements)(forms, runner)


def _if_well_conditioned(form: Form, solution: Solution) -> Solution:
    """The judge forgives a tiny leftover gradient, which nearly collinear columns can magnify."""
    is_exact_fit = solution.objective <= solution.close_fit * 1e-6
    if solution.lower_bound is None or is_exact_fit or not is_ill_conditioned(form):
        return solution
    status = "uncertified" if solution.status == "optimal" else solution.status
    return replace(solution, lower_bound=None, status=status)

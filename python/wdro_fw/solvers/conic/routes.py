"""Takes each form to the general conic solvers: as plain pieces where it can, or else whole."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import cvxpy as cp

from wdro_fw.checks.first_use import admit_to_cvxpy
from wdro_fw.contracts.decision import DecisionTask, keeping_values
from wdro_fw.contracts.forms import ConicProgram, DecisionRisk, Form, ReweightedRisk, SupportedRisk
from wdro_fw.contracts.solver import Settings, Solution
from wdro_fw.solvers.conditioning import is_ill_conditioned
from wdro_fw.solvers.conic import decisions, supported
from wdro_fw.solvers.conic.solving import Backends
from wdro_fw.solvers.conic.statements import Statements
from wdro_fw.solvers.models.routing import has_pieces, route_of
from wdro_fw.solvers.programs.matrix_pieces import VECTOR, MatrixPieces


def solve_forms(forms: Sequence[Form], settings: Settings, backend: str | None) -> list[Solution]:
    if backend is not None and backend.upper() not in cp.installed_solvers():
        installed = ", ".join(cp.installed_solvers())
        raise ValueError(
            f"backend must be one that cvxpy has installed: {installed}; got {backend!r}."
        )
    backends, task = Backends(settings, backend and backend.upper()), forms[0].task
    admit_to_cvxpy(forms[0])
    if not isinstance(task, DecisionTask):
        staged = [supported.staged(f) if isinstance(f, SupportedRisk) else f for f in forms]
        return list(map(_if_well_conditioned, forms, _solve_whole(staged, backends)))
    with keeping_values(task.variables):
        risks = [form for form in forms if isinstance(form, DecisionRisk)]
        return _solve_decisions(risks, backends) if risks else _solve_whole(forms, backends)


def _solve_decisions(forms: Sequence[DecisionRisk], backends: Backends) -> list[Solution]:
    task, solutions = forms[0].task, {}
    if has_pieces(task):
        pieces = route_of(forms[0], backends.settings.deadline)
        for k, form in enumerate(forms):
            solution, is_exact = pieces.solve(form, backends.run)
            if solution and is_exact:
                solutions[k] = solution
                _report(backends.settings, k)
    if rest := [k for k in range(len(forms)) if k not in solutions]:
        own = task.loss.in_cvxpy(task) if isinstance(task.loss, MatrixPieces) else task
        staged = [decisions.staged(replace(forms[k], task=own), not has_pieces(task)) for k in rest]
        for k, solution in zip(rest, _solve_whole(staged, backends), strict=True):
            with own.deciding(solution.decisions or {}):
                decisions.check_growth_rate(forms[k])
            vector = None if own is task else {VECTOR: solution.value(own.variables[0])}
            solutions[k] = replace(solution, decisions=vector or solution.decisions)
    return [solutions[k] for k in range(len(forms))]


def _solve_whole(forms: Sequence[Form], backends: Backends) -> list[Solution]:
    solutions: list[Solution] = []
    for _, family in groupby(forms, _family):
        alike = list(family)
        statements = Statements(alike)
        for form in alike:
            solution = statements.solve(form, backends)
            if solution.status in ("inaccurate", "uncertified") and len(alike) > 1:
                solution = Statements([form]).solve(form, backends)  # stated for this radius
            solutions.append(solution)
            _report(backends.settings, len(solutions) - 1)
    return solutions


def _family(form: Form) -> object:
    """Forms of one family share a program, in which the level is a parameter."""
    is_plugin = isinstance(form, ReweightedRisk) and not isinstance(form.divergence, str)
    if isinstance(form, ConicProgram) or is_plugin:
        return id(form)
    return type(form), getattr(form, "level", 0) > 0, getattr(form, "unit", None)


def _report(settings: Settings, position: int) -> None:
    if settings.report:
        settings.report(position, 0.0)


def _if_well_conditioned(form: Form, solution: Solution) -> Solution:
    """The judge forgives a tiny leftover gradient, which nearly collinear columns can magnify."""
    is_exact_fit = solution.objective <= solution.close_fit * 1e-6
    if solution.lower_bound is None or is_exact_fit or not is_ill_conditioned(form):
        return solution
    status = "uncertified" if solution.status == "optimal" else solution.status
    return replace(solution, lower_bound=None, status=status)

"""Picks the statement of a decision's worst case, from the quickest to the most general."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from wdro_fw.contracts.forms import DecisionRisk
from wdro_fw.contracts.solver import Solution
from wdro_fw.exceptions import InfeasibleError, SolverError
from wdro_fw.reformulate.assembly import Assembly
from wdro_fw.reformulate.expressions.compilation import compiled, has_tree
from wdro_fw.reformulate.expressions.model import Compiled, Model
from wdro_fw.reformulate.terms.listed import needs_pushes, pieces_of
from wdro_fw.reformulate.wasserstein.enclosing import enclosing
from wdro_fw.reformulate.wasserstein.gains import Gains
from wdro_fw.solvers.backends.runners import Runner
from wdro_fw.solvers.decisions.listed import ListedRoute
from wdro_fw.solvers.decisions.relaxations import NoSafeDecision, by_relaxations

SUPPORT_BINDS = "the support binds, and is no box with the l1 norm at order 1"


def solve_decisions(forms: Sequence[DecisionRisk], runner: Runner) -> Iterator[Solution]:
    """Forms of one task, which is compiled once for them all."""
    if not has_tree(task := forms[0].task):
        from wdro_fw.solvers.decisions.sample_losses import SampleLossRoute

        route = SampleLossRoute(forms[0])
        yield from (runner.with_attempts(route.solve(form, runner)) for form in forms)
        return
    whole, listed, widest = compiled(task), None, max(forms, key=lambda form: form.radius)
    model = whole.model
    if not model.requirements and (pieces := pieces_of(model.tree, model.objective, widest)):
        listed = ListedRoute.of(whole, pieces, task)
    for form in forms:
        solution, is_exact = None, False
        if listed and not (runner.is_sparse and _has_gains_in_box(model, form)):
            solution, is_exact = listed.solve(form, runner)
        if solution is None or (runner.is_sparse and not is_exact):
            solution = _assembled(whole, form, runner)
        elif not is_exact:
            solution = replace(solution, reason=SUPPORT_BINDS)
        yield runner.with_attempts(solution)


def _has_gains_in_box(model: Model, form: DecisionRisk) -> bool:
    """A general solver then saves nothing by leaving the box out at first."""
    return needs_pushes(form) and Gains.of(form, model.tree, model.objective) is not None


def _assembled(whole: Compiled, form: DecisionRisk, runner: Runner) -> Solution:
    """Where there are only bounds, a larger ball that has an exact form may give the better one."""

    def solved(own: DecisionRisk) -> Solution:
        model = Assembly(whole, own, runner.settings.deadline, merges=not runner.is_sparse)
        return by_relaxations(model, runner)

    def in_a_larger_ball(bound: float | None, best: float) -> Solution | None:
        with suppress(InfeasibleError, SolverError):
            found = solved(larger) if (larger := enclosing(form)) else None
            if found and found.violation <= runner.settings.tol and found.objective < best:
                found = replace(found, lower_bound=bound and min(bound, found.objective))
                is_close = found.gap is not None and found.gap <= runner.settings.tol
                return replace(found, status="optimal" if is_close else "approximate")
        return None

    try:
        solution = solved(form)
    except NoSafeDecision as error:
        if safe := in_a_larger_ball(error.bound, math.inf):
            return safe
        raise
    if solution.status == "approximate" and form.order == math.inf:
        return in_a_larger_ball(solution.lower_bound, solution.objective) or solution
    return solution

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
from wdro_fw.reformulate.expressions.model import Compiled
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
    whole, listed = compiled(task), None
    model = whole.model
    if not model.requirements and (pieces := pieces_of(model.tree, model.objective, forms[0])):
        listed = ListedRoute.of(whole, pieces, task)
    for form in forms:
        # A general solver gains nothing by leaving out a box that the adversary's gains can take.
        is_boxed = (
            runner.is_sparse and needs_pushes(form) and Gains.of(form, model.tree, model.objective)
        )
        solution, is_exact = (
            listed.solve(form, runner) if listed and not is_boxed else (None, False)
        )
        if solution is None or (runner.is_sparse and not is_exact):
            solution = _assembled(whole, form, runner)
        elif not is_exact:
            solution = replace(solution, reason=SUPPORT_BINDS)
        yield runner.with_attempts(solution)


def _assembled(whole: Compiled, form: DecisionRisk, runner: Runner) -> Solution:
    """Where there are only bounds, a larger ball that has an exact form may give the better one."""
    deadline, solution = runner.settings.deadline, None
    try:
        solution = by_relaxations(Assembly(whole, form, deadline, not runner.is_sparse), runner)
        if solution.status != "approximate" or form.order < math.inf:
            return solution
    except NoSafeDecision as error:
        failure = error
    for larger in enclosing(form):
        with suppress(InfeasibleError, SolverError):
            other = by_relaxations(Assembly(whole, larger, deadline, not runner.is_sparse), runner)
            if other.violation <= runner.settings.tol and not (
                solution and solution.objective <= other.objective
            ):
                bound = solution.lower_bound if solution else failure.bound
                other = replace(
                    other, lower_bound=None if bound is None else min(bound, other.objective)
                )
                is_close = other.gap is not None and other.gap <= runner.settings.tol
                return replace(other, status="optimal" if is_close else "approximate")
    if solution is None:
        raise failure
    return solution

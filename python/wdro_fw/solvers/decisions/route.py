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
from wdro_fw.reformulate.expressions.tree import Kind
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
    """Where there are only bounds, a stricter problem with an exact form may give a better one."""

    def solved(own: Compiled, ball: DecisionRisk) -> Solution:
        model = Assembly(own, ball, runner.settings.deadline, merges=not runner.is_sparse)
        return by_relaxations(model, runner)

    def improved(best: Solution | None, bound: float | None) -> Solution | None:
        for own, ball in _stricter(whole, form, is_last_resort=best is None):
            with suppress(InfeasibleError, SolverError):
                found, tol = solved(own, ball), runner.settings.tol
                if found.violation <= tol and (best is None or found.objective < best.objective):
                    best = replace(found, lower_bound=bound and min(bound, found.objective))
                    is_close = best.gap is not None and best.gap <= tol
                    best = replace(best, status="optimal" if is_close else "approximate")
        return best

    try:
        solution = solved(whole, form)
    except NoSafeDecision as error:
        if safe := improved(None, error.bound):
            return safe
        raise
    is_bounded = solution.status == "approximate"
    return (is_bounded and improved(solution, solution.lower_bound)) or solution


def _stricter(
    whole: Compiled, form: DecisionRisk, is_last_resort: bool
) -> Iterator[tuple[Compiled, DecisionRisk]]:
    """The safe forms of exact chance constraints, and a larger ball."""
    if any(item.is_exact for item in whole.model.requirements):
        safe = [replace(item, is_exact=False) for item in whole.model.requirements]
        yield replace(whole, model=replace(whole.model, requirements=safe)), form
    has_curves = (whole.model.tree.kinds == Kind.CURVE).any()
    if (
        (is_last_resort or form.order == math.inf)
        and not has_curves
        and (larger := enclosing(form))
    ):
        yield whole, larger

"""Picks the statement of a decision's worst case, from the quickest to the most general."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from wdro_fw.contracts.forms import DecisionRisk
from wdro_fw.contracts.solver import Solution
from wdro_fw.reformulate.assembly import Assembly
from wdro_fw.reformulate.expressions.compilation import compiled, has_tree
from wdro_fw.reformulate.terms.listed import pieces_of
from wdro_fw.solvers.backends.runners import Runner
from wdro_fw.solvers.decisions.listed import ListedRoute
from wdro_fw.solvers.decisions.relaxations import by_relaxations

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
        solution, is_exact = listed.solve(form, runner) if listed else (None, False)
        if solution is None or (runner.is_sparse and not is_exact):
            solution = by_relaxations(Assembly(whole, form, runner.settings.deadline), runner)
        elif not is_exact:
            solution = replace(solution, reason=SUPPORT_BINDS)
        yield runner.with_attempts(solution)

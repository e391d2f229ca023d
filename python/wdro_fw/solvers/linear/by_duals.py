"""A linear model whose worst case is no plain penalty, through the duals that decisions use."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from wdro_fw.cones.formulas import Formulas
from wdro_fw.contracts.forms import Form, ReweightedRisk, SupportedRisk
from wdro_fw.contracts.solver import Solution
from wdro_fw.reformulate.wasserstein.predictions import rows_of, space_of
from wdro_fw.solvers.backends.runners import Runner
from wdro_fw.solvers.linear.in_cvxpy import LinearModel
from wdro_fw.solvers.reweighting import solve_reweighting
from wdro_fw.solvers.transport import solve_transport


def has_dual(form: Form) -> bool:
    is_compiled = isinstance(form, ReweightedRisk) and isinstance(form.divergence, str)
    return is_compiled or isinstance(form, SupportedRisk)


def solve_by_duals(forms: Sequence[Form], runner: Runner) -> Iterator[Solution]:
    """Forms of one task and kind, which is compiled once for them all."""
    model = LinearModel(first := forms[0])
    if isinstance(first, SupportedRisk):
        parts = [model.unit * model.argument, *model.penalised_vectors(first.penalty, 1)]
    else:
        parts = [model.losses()]
    formulas = Formulas(parts, model.constraints(), [])
    for form in forms:
        # The unit is the constant model's loss, by which an exact fit is measured.
        if isinstance(form, SupportedRisk):
            space = space_of(form)
            rows = rows_of(form, space, model.objective_unit)
            judge = solve_transport(formulas, space, lambda _, rows=rows: rows, runner, 1)  # type: ignore[misc]
        else:
            assert isinstance(form, ReweightedRisk) and isinstance(form.divergence, str)
            weight = form.task.data.weight
            judge = solve_reweighting(formulas, weight, form.divergence, form.radius, runner, 1)
        formulas.decisions(judge.best.x, None)
        unit, (coef, intercept) = model.objective_unit * model.task.loss_unit, model.fitted()
        solution = judge.solution(in_user_units=lambda value, unit=unit: unit * value)  # type: ignore[misc]
        yield runner.with_attempts(replace(solution, coef=coef, intercept=intercept))

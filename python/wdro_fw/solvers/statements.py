"""Forms that are stated in cvxpy as a whole. One compilation serves all radii of a family."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_fw.cones.canonical import Canonical
from wdro_fw.cones.formulas import decisions_in
from wdro_fw.cones.judge import Judge
from wdro_fw.cones.violation import dense, stated_violation, violation
from wdro_fw.contracts.decision import DecisionTask
from wdro_fw.contracts.forms import Form, RootRisk, Statement, WorstGroupRisk, pooled
from wdro_fw.contracts.solver import Solution
from wdro_fw.data.arrays import Array
from wdro_fw.exceptions import SolverError
from wdro_fw.solvers.backends.runners import Runner
from wdro_fw.solvers.linear.in_cvxpy import LinearModel, stages_of


def solve_statements(forms: Sequence[Form], runner: Runner) -> Iterator[Solution]:
    statements = _Statements(forms)
    for form in forms:
        solution = statements.solve(form, runner, "the form is stated in cvxpy")
        if solution.status in ("inaccurate", "uncertified") and len(forms) > 1:
            reason = "the statement for all radii fell short, so this radius gets its own"
            solution = _Statements([form]).solve(form, runner, reason)
        yield runner.with_attempts(solution)


class _Statements:
    def __init__(self, forms: Sequence[Form]) -> None:
        form = min(forms, key=lambda form: getattr(form, "level", 0))
        self.model = None if isinstance(form.task, DecisionTask) else LinearModel(pooled(form))
        self.given: list[cp.Constraint] = (
            self.model.constraints() if self.model else list(form.task.constraints)
        )
        self.level = cp.Parameter(nonneg=True) if len(forms) > 1 else getattr(form, "level", 0)
        self.stages = stages_of(form)
        self.compiled: list[tuple[Statement, Canonical]] = []

    def _stage(self, position: int) -> tuple[Statement, Canonical]:
        if position == len(self.compiled):
            statement = self.stages[position](self.model, self.level)
            canonical = Canonical(statement.objective, [*self.given, *statement.constraints])
            self.compiled.append((statement, canonical))
        return self.compiled[position]

    def _evaluate(self, form: Any, statement: Statement) -> tuple[float, float]:
        """At the variables' present values, in the statement's unit."""
        breach = stated_violation(self.given, [] if self.model else form.task.variables)
        if self.model and hasattr(form, "objective"):
            value = form.objective(*self.model.fitted())
            if isinstance(pooled(form), RootRisk):  # whose statement is the root of the objective
                return math.sqrt(value / form.task.loss_unit) / self.model.unit, breach
            return value / statement.unit, breach
        if statement.value:
            return statement.value(), breach
        return float(dense(statement.objective.value).sum()), max(
            breach, violation(statement.constraints)
        )

    def _run(
        self, form: Form, position: int, runner: Runner, reason: str
    ) -> tuple[Statement, Judge]:
        statement, canonical = self._stage(position)
        program = canonical.program()

        def evaluate(x: Array) -> tuple[float, float]:
            canonical.unpack(x)
            return self._evaluate(form, statement)

        # A prediction's unit is the constant model's loss, by which an exact fit is measured.
        judge = runner.run(program, evaluate, reason, least_terms=1.0 if self.model else 0.0)
        canonical.unpack(judge.best.x, judge.multipliers.y if judge.multipliers else None)
        return statement, judge

    def solve(self, form: Any, runner: Runner, reason: str) -> Solution:
        if isinstance(self.level, cp.Parameter):
            self.level.value = form.level
        if is_root := isinstance(pooled(form), RootRisk):  # squaring doubles the relative gap
            runner = replace(runner, settings=replace(runner.settings, tol=runner.settings.tol / 2))
        for position in range(len(self.stages)):
            is_last = position + 1 == len(self.stages)
            try:
                statement, judge = self._run(form, position, runner, reason)
            except SolverError:
                if is_last:
                    raise
                reason = f"stage {position + 1} of the form failed"
                continue
            # With integers, the multipliers are those of one branch, and say nothing of the others.
            if is_last or (
                judge.is_satisfied() and not judge.program.integers.size and statement.is_exact()
            ):
                break
            reason = f"stage {position + 1} of the form was not shown to be exact"
            if judge.is_satisfied():
                judge.retract("it is only a relaxation")

        def in_user_units(value: float) -> float:
            if is_root and self.model:
                return form.task.loss_unit * (self.model.unit * max(value, 0)) ** 2
            return statement.unit * value

        if self.model:
            coef, intercept = self.model.fitted()
            solution = replace(judge.solution(None, in_user_units), coef=coef, intercept=intercept)
            if isinstance(form, WorstGroupRisk) and judge.multipliers:
                prices = np.ravel(statement.constraints[0].dual_value).clip(0)
                return replace(solution, mixture=prices / prices.sum())
            return solution
        for dual in (dual for limit in self.given for dual in limit.dual_variables):
            if dual.value is not None:
                dual.save_value(dual.value * statement.unit)
        return judge.solution(decisions_in(form.task.variables), in_user_units)

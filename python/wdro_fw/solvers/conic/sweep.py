"""One compiled cvxpy program for forms that differ only in their radius."""

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_fw.contracts.decision import DecisionTask
from wdro_fw.contracts.forms import Statement
from wdro_fw.contracts.solver import Settings, Solution, Status
from wdro_fw.exceptions import SolverError
from wdro_fw.solvers.conic.backends import run
from wdro_fw.solvers.conic.linear_model import LinearModel, stages_of
from wdro_fw.solvers.conic.rescaling import Rescaled
from wdro_fw.solvers.conic.scales import revised_scales, variable_scales

MOST_ROUNDS = 4


class Sweep:
    def __init__(self, forms: Sequence[Any]) -> None:
        form = min(forms, key=lambda form: getattr(form, "level", 0))
        self.model = None if isinstance(form.task, DecisionTask) else LinearModel(form)
        self.given = self.model.constraints() if self.model else list(form.task.constraints)
        self.level = cp.Parameter(nonneg=True) if len(forms) > 1 else getattr(form, "level", 0)
        self.task, self.stages = form.task, stages_of(form)
        self.compiled: list[tuple[Statement, Rescaled]] = []

    def _stage(self, position: int) -> tuple[Statement, Rescaled]:
        if position == len(self.compiled):
            statement = self.stages[position](self.model, self.level)
            scales = None if self.model else variable_scales(self.task, statement.unit)
            self.compiled.append((statement, self._rescaled(statement, scales)))
        return self.compiled[position]

    def _rescaled(self, statement: Statement, scales: dict[int, Any] | None) -> Rescaled:
        return Rescaled(statement.objective, statement.constraints, self.given, scales)

    def _run(self, position: int, settings: Settings) -> tuple[Status, Statement, Rescaled]:
        """An entry that comes out far from its scale gets another, for this radius alone."""
        statement, rescaled = self._stage(position)
        if self.model:  # it states its own units, and nothing was rescaled
            status = run(rescaled.problem, settings, [self.given] if self.given else None)
            return status, statement, rescaled
        for _ in range(MOST_ROUNDS):
            status = run(rescaled.problem, settings, [self.given, rescaled.given])
            rescaled.pass_back()
            if not (revised := revised_scales(self.task, rescaled.scales)):
                return status if rescaled.meets_constraints() else "inaccurate", statement, rescaled
            if not revised.keys() <= rescaled.scales.keys():  # such as a symmetric matrix
                return "inaccurate", statement, rescaled
            rescaled = self._rescaled(statement, rescaled.scales | revised)
        raise SolverError("The size of the solution does not settle. Try rescaling the data.")

    def solve(self, form: Any, settings: Settings) -> Solution:
        if isinstance(self.level, cp.Parameter):
            self.level.value = form.level
        for position in range(len(self.stages)):
            try:
                status, statement, rescaled = self._run(position, settings)
            except SolverError:
                if position + 1 == len(self.stages):
                    raise
                continue
            if status == "optimal" and statement.is_exact():
                break
        problem, unit = rescaled.problem, statement.unit / rescaled.boost
        value, steps = float(problem.value) * unit, problem.solver_stats.num_iters or 0
        if self.model:
            coef, intercept = self.model.fitted()
            if hasattr(form, "objective"):
                value = form.objective(coef, intercept)
            return Solution(coef, intercept, value, None, status, steps)
        for multiplier in (m for c in self.given for m in c.dual_variables if m.value is not None):
            multiplier.save_value(multiplier.value * unit)  # in the user's units of loss
        # A variable that the program does not hold may have any value.
        decisions = {
            v.id: np.array(v.project(np.zeros(v.shape)) if v.value is None else v.value, float)
            for v in form.task.variables
        }
        return Solution(None, None, value, None, status, steps, decisions=decisions)

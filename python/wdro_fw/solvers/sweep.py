"""One compiled cvxpy program for forms that differ only in their radius."""

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_fw.conic.backends import run
from wdro_fw.conic.rescaling import Rescaled
from wdro_fw.conic.scales import variable_scales
from wdro_fw.contracts.decision import DecisionTask
from wdro_fw.contracts.forms import Statement
from wdro_fw.contracts.solver import Settings, Solution, Status
from wdro_fw.exceptions import SolverError
from wdro_fw.solvers.conic_model import LinearModel, stages_of

MOST_ROUNDS, MOST_GROWTH = 4, 1000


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

    def _run(self, position: int, settings: Settings) -> Status:
        """An entry that comes out far above its scale gets a larger one, and another solve."""
        for _ in range(MOST_ROUNDS):
            statement, rescaled = self._stage(position)
            if self.model:  # it states its own units, and nothing was rescaled
                return run(rescaled.problem, settings, [self.given] if self.given else None)
            status = run(rescaled.problem, settings, [self.given, rescaled.given])
            rescaled.pass_back()
            scales = [(v, rescaled.scales.get(v.id, 1)) for v in self.task.variables]
            grown = {
                v.id: np.maximum(np.abs(v.value), scale)
                for v, scale in scales
                if v.value is not None and (np.abs(v.value) > MOST_GROWTH * scale).any()
            }
            if not grown:
                return status if rescaled.meets_constraints() else "inaccurate"
            if not grown.keys() <= rescaled.scales.keys():  # such as a symmetric matrix
                return "inaccurate"
            self.compiled[position] = statement, self._rescaled(statement, rescaled.scales | grown)
        raise SolverError("The size of the solution keeps growing. Try rescaling the data.")

    def solve(self, form: Any, settings: Settings) -> Solution:
        if isinstance(self.level, cp.Parameter):
            self.level.value = form.level
        for position in range(len(self.stages)):
            try:
                status = self._run(position, settings)
            except SolverError:
                if position + 1 == len(self.stages):
                    raise
                continue
            statement, rescaled = self.compiled[position]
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
        coef = np.concatenate([[], *(values.ravel() for values in decisions.values())])
        return Solution(coef, 0.0, value, None, status, steps, decisions=decisions)

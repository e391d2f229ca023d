"""A decision, from what users pass to `Problem`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from wdro_fw.contracts.ambiguity import AmbiguitySet, WorstCase
from wdro_fw.contracts.decision import DecisionTask, SampleLoss
from wdro_fw.contracts.solver import Settings, Solution, Solver
from wdro_fw.data.arrays import Array
from wdro_fw.data.checks import check_flag
from wdro_fw.data.dataset import thread_count
from wdro_fw.data.rounding import levelled
from wdro_fw.data.row_order import check_rows
from wdro_fw.data.samples import check_samples
from wdro_fw.data.weights import check_shares
from wdro_fw.losses.of_samples import AffinePieces
from wdro_fw.modelling.dispatch import solve_forms
from wdro_fw.modelling.posed import PosedTask, Solve
from wdro_fw.solvers.programs.matrix_pieces import MatrixPieces


@dataclass
class Decision(PosedTask):
    task: DecisionTask
    advice = "Bounds on the variables, and costs of less extreme ratios, make a certificate easier."

    @classmethod
    def of(
        cls,
        loss: SampleLoss,
        data: object,
        sample_weight: object,
        constraints: Sequence[object],
        standardize: bool,
        n_threads: int | None,
    ) -> Self:
        if check_flag("standardize", standardize):
            raise ValueError("standardize applies only to a prediction; use a Weighted norm.")
        check_rows(samples=data, sample_weight=sample_weight)
        samples = levelled(check_samples(data))
        if isinstance(loss, AffinePieces):
            loss = loss.in_column_order(getattr(data, "columns", None))
        shares = check_shares(sample_weight, len(samples))
        samples = samples if samples.flags.forc else np.ascontiguousarray(samples)
        task = DecisionTask(loss, samples, shares, tuple(constraints), thread_count(n_threads))
        if not isinstance(loss, MatrixPieces):
            from wdro_fw.solvers.programs import admission

            admission.check_constraints(constraints)
            admission.reserve_ids(task)
            admission.check_expressions(loss.expressions(samples))
            # So that a mismatch is reported now.
            loss.to_cvxpy(samples[:1] if isinstance(loss, AffinePieces) else samples)
        return cls(task)

    def __setstate__(self, state: dict[str, DecisionTask]) -> None:
        vars(self).update(state)
        if not isinstance(self.task.loss, MatrixPieces):
            from wdro_fw.solvers.programs.admission import reserve_ids

            reserve_ids(self.task)

    def table_in(self, data: object) -> object:
        return data

    def reweighted(self, sample_weight: object) -> Self:
        shares = check_shares(sample_weight, self.task.weight.size)
        return replace(self, task=replace(self.task, weight=shares))

    def solve_along(
        self, ambiguity: AmbiguitySet, radii: Array, solver: str | Solver, settings: Settings
    ) -> list[Solution]:
        forms = [ambiguity.decision_form(self.task, radius) for radius in radii]
        return solve_forms(forms, solver, settings)

    def choose_radius(self, ambiguity: AmbiguitySet, solve: Solve) -> tuple[float, Solution]:
        raise ValueError("A decision has no automatic radius: pass a number as radius.")

    def path_ends(self, ambiguity: AmbiguitySet, solve: Solve) -> tuple[float, float]:
        return ambiguity.decision_path_ends(self.task)

    def publish(self, solution: Solution, radius: float, solve: Solve) -> None:
        for variable in self.task.variables:
            variable.save_value(solution.value(variable).copy())

    def worst_case(
        self, ambiguity: AmbiguitySet, solved: Callable[[], tuple[Solution, float]]
    ) -> WorstCase:
        solution, radius = solved()
        with self.task.deciding(solution.decisions or {}):
            return ambiguity.decision_worst_case(self.task, radius)

"""A loss that states its pieces and constraints as matrices, and so needs no cvxpy."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from wdro_fw.contracts.decision import DecisionTask, SampleLoss
from wdro_fw.data.arrays import Array
from wdro_fw.losses.of_samples import MaxAffine, SumOfMaxAffine
from wdro_fw.solvers.programs.affine import Affine
from wdro_fw.solvers.programs.program import Cone, Program
from wdro_fw.solvers.programs.risk import piece_values

# The key of its one vector in `Solution.decisions`. cvxpy's ids start at 1.
VECTOR = 0


@dataclass(eq=False)
class MatrixPieces(SampleLoss):
    """`outputs` is as in `Risk`, with this `shape`. `limits` holds linear constraints.

    With several blocks, the slopes are constant.
    """

    outputs: Affine
    shape: tuple[int, int, int]
    limits: Program

    def value_at(self, x: Array, samples: Array) -> Array:
        values = piece_values(samples, self.outputs(x).reshape(self.shape))
        return np.asarray(values.max(axis=1).sum(axis=0))

    def expressions(self, samples: Array) -> list[Any]:
        return []

    def to_cvxpy(self, samples: Array) -> Any:
        return self._in_cvxpy[1].to_cvxpy(samples)

    def in_cvxpy(self, task: DecisionTask) -> DecisionTask:
        """The same task with one cvxpy variable."""
        x, loss = self._in_cvxpy
        rows, is_equation = self.limits.rows, self.limits.cones.row_kinds == Cone.ZERO
        slack = rows.matrix(x.size) @ x + rows.constant
        equations, others = np.flatnonzero(is_equation), np.flatnonzero(~is_equation)
        constraints = [slack[equations] == 0] if equations.size else []
        constraints += [slack[others] >= 0] if others.size else []
        return DecisionTask(loss, task.samples, task.weight, tuple(constraints))

    @cached_property
    def _in_cvxpy(self) -> tuple[Any, SampleLoss]:
        import cvxpy as cp

        x, places = cp.Variable(self.limits.size), np.arange(len(self.outputs)).reshape(self.shape)

        def expression(chosen: Array) -> Any:
            part = self.outputs[chosen]
            return part.matrix(x.size) @ x + part.constant if part.values.size else part.constant

        intercepts = [expression(column) + 0 * x[0] for column in places[..., -1].T]
        if self.shape[0] == 1:
            return x, MaxAffine([expression(row) for row in places[0, :, :-1]], intercepts)
        return x, SumOfMaxAffine(self.outputs.constant[places[..., 0]].T, intercepts)

"""A linear model with a piecewise-linear loss, when the rows must stay inside a support."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from wdro_fw.contracts.ambiguity import WorstCase
from wdro_fw.contracts.forms import StagedProgram
from wdro_fw.contracts.supports import Polyhedron, Region
from wdro_fw.contracts.task import Penalty, Task
from wdro_fw.data.checks import Array
from wdro_fw.data.dataset import as_dense
from wdro_fw.losses.piecewise import PiecewiseLoss
from wdro_fw.solvers.conic.atoms import Atoms, worst_distribution
from wdro_fw.solvers.conic.transport import Piece, Space, stages


def _move_scale(task: Task, penalty: Penalty) -> Array:
    """For each coordinate that moves, the change that counts as one in the norm."""
    return np.append(task.data.feature_scale, task.data.target_scale * penalty.fixed)[
        : penalty.size
    ]


@dataclass(frozen=True)
class SupportedRisk:
    task: Task
    penalty: Penalty
    space: Space
    flip_cost: float

    @classmethod
    def of(
        cls,
        task: Task,
        penalty: Penalty,
        order: float,
        flip_cost: float,
        support: Region,
        radius: float,
    ) -> "SupportedRisk":
        """The support bounds the features, and the response if it has one more coordinate."""
        loss, data = task.loss, task.data
        if not isinstance(loss, PiecewiseLoss) or any(a for a, _, _ in loss.pieces()[1]):
            raise ValueError(
                f"With a support, the worst case of the {type(loss).__name__} loss has no exact "
                "form. Use a piecewise-linear loss, or support=None, which is an upper bound."
            )
        if order not in (1, 2, math.inf) or (order != 1 and flip_cost < math.inf):
            raise ValueError("With a support, order must be 1, 2 or inf, and 1 for label flips.")
        if loss.kind != "residual" or support.size != data.n_features + 1:
            C, d = support.faces(data.n_features)
            support = Polyhedron(np.pad(C, [(0, 0), (0, 1)]), d)
        scale = _move_scale(task, penalty)
        points = np.column_stack([as_dense(data.X), data.y])
        space = Space.of(points, data.weight, penalty.norm, order, support, radius, scale)
        return cls(task, penalty, space, flip_cost)

    def _pieces(
        self, argument: Any, vector: Any, unit: float
    ) -> tuple[list[Piece], list[Any], float]:
        """`vector` is that of the penalty: the slope of a residual, or of a label -1's margin."""
        loss, data, length = self.task.loss, self.task.data, self.space.unit
        assert isinstance(loss, PiecewiseLoss)
        # The space may have taken over the weights of the norm.
        own = _move_scale(self.task, self.penalty)
        vector = sparse.diags_array(self.space.stretch / (length * own)) @ vector
        classes = [(np.arange(data.n_rows), 1)]
        if loss.kind == "margin":
            classes = [(np.flatnonzero(data.y == label), -label) for label in (-1, 1)]
        flips = [(1, 0.0), (-1, self.flip_cost / length)][: 1 + (self.flip_cost < math.inf)]
        pieces = [
            Piece(
                rows,
                (flip * b * argument[rows] + c) / unit,
                flip * b * sign * length / unit * vector,
                toll,
            )
            for rows, sign in classes
            for flip, toll in flips
            for _, b, c in loss.pieces()[1]
            if rows.size
        ]
        return pieces, [], unit * self.task.loss_unit

    def program(self, radius: float) -> StagedProgram:
        def pieces(model: Any) -> tuple[list[Piece], list[Any], float]:
            vector = model.penalised_vectors(self.penalty, 1)[0]
            return self._pieces(model.unit * model.argument, vector, model.objective_unit)

        return StagedProgram(
            self.task, radius / self.space.unit, stages(self.space, pieces), self.space.unit
        )

    def worst_case(self, radius: float, coef: Array, intercept: Array | float) -> WorstCase:
        task, data = self.task, self.task.data

        def as_case(atoms: Atoms) -> WorstCase:
            points = atoms.points(self.space)
            points[atoms.toll > 0, -1] *= -1
            score, y = points[:, :-1] @ coef + intercept, points[:, -1]
            a = y * score if task.loss.kind == "margin" else (y - score) / data.target_scale
            expected = task.loss_unit * float(atoms.mass @ task.loss.value(a))
            return WorstCase(points, atoms.mass, atoms.origin, expected, True)

        a = task.arguments(coef, intercept)
        pieces = self._pieces(a, self.penalty.vector(coef), data.mean_of(np.abs(a)) or 1)
        return worst_distribution(self.space, *pieces, radius, as_case)

"""A loss that states its pieces and constraints as matrices, and so needs no cvxpy."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.program import Cone, Program
from wdro_fw.cones.risk import piece_values
from wdro_fw.contracts.decision import Compilation, DecisionTask, SampleLoss
from wdro_fw.data.arrays import Array
from wdro_fw.reformulate.expressions.model import Model
from wdro_fw.reformulate.expressions.tree import ExpressionTree, Kind

# The key of its one vector in `Solution.decisions`. cvxpy's ids start at 1.
VECTOR = 0


@dataclass(eq=False)
class MatrixPieces(SampleLoss):
    """`outputs` is as in `Risk`, with this `shape`. `limits` holds linear constraints.

    With a cvxpy `variable` for the vector, the constraints are those of the task instead. If the
    vector holds a CVaR's threshold, `with_best_threshold` suits it to some samples and weights.
    """

    outputs: Affine
    shape: tuple[int, int, int]
    limits: Program
    variable: Any = None
    with_best_threshold: Callable[[Array, Array, Array], Array] | None = None

    def model(self) -> Model:
        (blocks, count, width), outputs = self.shape, self.outputs
        tree = ExpressionTree(blocks * (width - 1))
        places = tree.entries_of(tree.new(self.limits.size, Kind.AFFINE))
        block, piece, column = np.indices(self.shape).reshape(3, -1)
        is_slope, row = column < width - 1, block * count + piece
        coordinate = np.where(is_slope, block * (width - 1) + column, tree.width - 1)
        pieces = Affine(
            np.append(row[outputs.rows], row[is_slope]),
            np.append(
                places[outputs.cols] * tree.width + coordinate[outputs.rows], coordinate[is_slope]
            ),
            np.append(outputs.values, outputs.constant[is_slope]),
            outputs.constant[~is_slope],
        )
        return Model(tree, tree.maximum(pieces.tidied(), block[~is_slope]).total(), places)

    def certain(self) -> "LinearLimits":
        return LinearLimits(self.limits, Affine.of_variables(np.arange(self.limits.size)))

    def value_at(self, x: Array, samples: Array) -> Array:
        values = piece_values(samples, self.outputs(x).reshape(self.shape))
        return np.asarray(values.max(axis=1).sum(axis=0))

    def value(self, samples: Array) -> Array:
        return self.value_at(self.variable.value, samples)

    def expressions(self, samples: Array) -> list[Any]:
        return [] if self.variable is None else [self.variable]

    def to_cvxpy(self, samples: Array) -> Any:
        import cvxpy as cp

        x, (blocks, count, width) = self.variable, self.shape
        outputs = cp.reshape(
            self.outputs.matrix(x.size) @ x + self.outputs.constant, (-1, width), "C"
        )
        rows = np.column_stack([samples, np.ones(len(samples))])
        columns = np.column_stack([np.arange(samples.shape[1]).reshape(blocks, -1), [-1] * blocks])
        levels = (
            rows[:, own] @ outputs[b * count : (b + 1) * count].T for b, own in enumerate(columns)
        )
        return sum(cp.max(level, axis=1) for level in levels)

    def in_cvxpy(self, task: DecisionTask) -> DecisionTask:
        """The same task with one cvxpy variable."""
        import cvxpy as cp

        x, rows = cp.Variable(self.limits.size), self.limits.rows
        slack, is_equation = (
            rows.matrix(x.size) @ x + rows.constant,
            self.limits.cones.row_kinds == Cone.ZERO,
        )
        equations, others = np.flatnonzero(is_equation), np.flatnonzero(~is_equation)
        constraints = [slack[equations] == 0] if equations.size else []
        constraints += [slack[others] >= 0] if others.size else []
        loss = replace(self, variable=x)
        return replace(task, loss=loss, constraints=tuple(constraints), compiled=Compilation())


def needs_cvxpy(loss: object) -> bool:
    return not isinstance(loss, MatrixPieces) or loss.variable is not None


@dataclass(frozen=True)
class LinearLimits:
    """The `Certain` part of a loss in matrices, whose functions are its variables."""

    limits: Program
    outputs: Affine

    def read(self, x: Array) -> tuple[Array, float]:
        return x[: self.limits.size], self.limits.linear_violation(x)

    def decisions(self, x: Array, y: Array | None) -> dict[int, Array]:
        return {VECTOR: x[: self.limits.size].copy()}

"""A linear model with a piecewise-linear loss, when the rows must stay inside a support."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from wdro_fw.contracts.ambiguity import WorstCase
from wdro_fw.contracts.forms import StagedProgram, SupportedRisk
from wdro_fw.contracts.supports import Polyhedron
from wdro_fw.contracts.task import Penalty, Task
from wdro_fw.data.arrays import Array
from wdro_fw.data.matrix import as_dense
from wdro_fw.losses.piecewise import PiecewiseLoss
from wdro_fw.solvers.conic.atoms import Atoms, worst_distribution
from wdro_fw.solvers.conic.transport import Piece, Space, stages


def _move_scale(task: Task, penalty: Penalty) -> Array:
    """For each coordinate that moves, the change that counts as one in the norm."""
    return np.append(task.data.feature_scale, task.data.target_scale * penalty.fixed)[
        : penalty.size
    ]


def space_of(form: SupportedRisk) -> Space:
    """Where the rows may move. It raises a ValueError if the form has no exact program."""
    loss, data, support, order = form.task.loss, form.task.data, form.support, form.order
    if not isinstance(loss, PiecewiseLoss) or any(a for a, _, _ in loss.pieces()[1]):
        raise ValueError(
            f"With a support, the worst case of the {type(loss).__name__} loss has no exact "
            "form. Use a piecewise-linear loss, or support=None, which is an upper bound."
        )
    if order not in (1, 2, math.inf) or (order != 1 and form.flip_cost < math.inf):
        raise ValueError("With a support, order must be 1, 2 or inf, and 1 for label flips.")
    if form.task.target.has_labels or support.size != data.n_features + 1:
        C, d = support.faces(data.n_features)
        support = Polyhedron(np.pad(C, [(0, 0), (0, 1)]), d)
    scale = _move_scale(form.task, form.penalty)
    points = np.column_stack([as_dense(data.X), data.y])
    return Space.of(points, data.weight, form.penalty.norm, order, support, form.radius, scale)


def _pieces(
    form: SupportedRisk, space: Space, argument: Any, vector: Any, unit: float
) -> tuple[list[Piece], list[Any], float]:
    """`vector` is that of the penalty: the slope of a residual, or of a label -1's margin."""
    loss, data, length = form.task.loss, form.task.data, space.unit
    assert isinstance(loss, PiecewiseLoss)
    # The space may have taken over the weights of the norm.
    own = _move_scale(form.task, form.penalty)
    vector = sparse.diags_array(space.stretch / (length * own)) @ vector
    classes = [(np.arange(data.n_rows), 1)]
    if form.task.target.is_signed:
        classes = [(np.flatnonzero(data.y == label), -label) for label in (-1, 1)]
    flips = [(1, 0.0), (-1, form.flip_cost / length)][: 1 + (form.flip_cost < math.inf)]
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
    return pieces, [], unit * form.task.loss_unit


def staged(form: SupportedRisk) -> StagedProgram:
    space = space_of(form)

    def pieces(model: Any) -> tuple[list[Piece], list[Any], float]:
        vector = model.penalised_vectors(form.penalty, 1)[0]
        return _pieces(form, space, model.unit * model.argument, vector, model.objective_unit)

    return StagedProgram(form.task, form.radius / space.unit, stages(space, pieces), space.unit)


def worst_case(form: SupportedRisk, coef: Array, intercept: Array | float) -> WorstCase:
    task, data, space = form.task, form.task.data, space_of(form)

    def as_case(atoms: Atoms) -> WorstCase:
        points = atoms.points(space)
        points[atoms.toll > 0, -1] *= -1
        score, y = points[:, :-1] @ coef + intercept, points[:, -1]
        a = task.target.arguments(y, score, data.target_scale)
        expected = task.loss_unit * float(atoms.mass @ task.loss.value(a))
        return WorstCase(points, atoms.mass, atoms.origin, expected, True)

    a = task.arguments(coef, intercept)
    pieces = _pieces(form, space, a, form.penalty.vector(coef), data.mean_of(np.abs(a)) or 1)
    return worst_distribution(space, *pieces, form.radius, as_case)

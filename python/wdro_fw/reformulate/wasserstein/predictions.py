"""The rows of the transport dual for a linear model with a piecewise-linear loss.

Their entries are each row's argument, and then the penalty's vector. That is the slope of a
residual, or of a label -1's margin.
"""

import math
from itertools import product

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.contracts.forms import SupportedRisk
from wdro_fw.contracts.supports import Polyhedron
from wdro_fw.contracts.task import Penalty, Task
from wdro_fw.data.arrays import Array
from wdro_fw.data.matrix import as_dense
from wdro_fw.losses.piecewise import PiecewiseLoss, is_piecewise_linear
from wdro_fw.reformulate.expressions.stage import Rows
from wdro_fw.reformulate.wasserstein.dual import MovingRows
from wdro_fw.reformulate.wasserstein.space import Space


def _move_scale(task: Task, penalty: Penalty) -> Array:
    """For each coordinate that moves, the change that counts as one in the norm."""
    return np.append(task.data.feature_scale, task.data.target_scale * penalty.fixed)[
        : penalty.size
    ]


def space_of(form: SupportedRisk) -> Space:
    """Where the rows may move. It raises a ValueError if the form has no exact program."""
    loss, data, support, order = form.task.loss, form.task.data, form.support, form.order
    if not is_piecewise_linear(loss):
        raise ValueError(
            f"With a support, the worst case of the {type(loss).__name__} loss has no exact "
            "form. Use a piecewise-linear loss, or support=None, which is an upper bound."
        )
    if order not in (1, 2, math.inf) or (order != 1 and form.flip_cost < math.inf):
        raise ValueError("With a support, order must be 1, 2 or inf, and 1 for label flips.")
    if support is not None and (form.task.target.has_labels or support.size != data.n_features + 1):
        C, d = support.faces(data.n_features)
        support = Polyhedron(np.pad(C, [(0, 0), (0, 1)]), d)
    scale = _move_scale(form.task, form.penalty)
    points = np.column_stack([as_dense(data.X), data.y])
    return Space.of(points, data.weight, form.penalty.norm, order, support, form.radius, scale)


def rows_of(form: SupportedRisk, space: Space, unit: float) -> MovingRows:
    """The loss is in units of `unit`."""
    loss, data = form.task.loss, form.task.data
    assert isinstance(loss, PiecewiseLoss)
    # The space may have taken over the weights of the norm.
    per_move = space.stretch / _move_scale(form.task, form.penalty)
    vector = Affine.of_variables(data.n_rows + np.arange(space.size), per_move)
    classes = [(np.arange(data.n_rows), 1)]
    if form.task.target.is_signed:
        classes = [(np.flatnonzero(data.y == label), -label) for label in np.unique(data.y)]
    flips = [(1, 0.0), (-1, form.flip_cost / space.unit)][: 1 + (form.flip_cost < math.inf)]
    samples, levels, slopes, tolls = [], [], [], []
    for (rows, sign), (flip, toll), (_, b, c) in product(classes, flips, loss.pieces()[1]):
        samples.append(rows)
        levels.append(Affine.of_variables(rows, flip * b / unit) + c / unit)
        slopes.append(vector * (flip * b * sign / unit))
        tolls.append(toll)
    piece = np.arange(len(samples)).repeat([rows.size for rows in samples])
    known = (Rows.of_entries(Affine.stacked(parts).tidied()) for parts in (levels, slopes))
    return MovingRows(
        np.concatenate(samples), piece, next(known), next(known), tolls=np.array(tolls)[piece]
    )

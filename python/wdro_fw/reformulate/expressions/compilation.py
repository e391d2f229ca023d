"""Compiles a task whose loss is piecewise affine, without importing cvxpy unless it has to."""

from functools import partial
from typing import Any

import numpy as np

from wdro_fw.contracts.decision import DecisionTask
from wdro_fw.losses.of_samples import MaxAffine, Written
from wdro_fw.reformulate.expressions.matrices import MatrixPieces, needs_cvxpy
from wdro_fw.reformulate.expressions.model import Compiled


def has_tree(task: DecisionTask) -> bool:
    return isinstance(task.loss, MaxAffine | MatrixPieces | Written)


def compiled(task: DecisionTask) -> Compiled:
    """The result is shared by the same task on other samples, until a parameter changes."""
    if task.compiled.key != (key := _parameter_values(task)):
        task.compiled.value, task.compiled.key = _compile(task), key
    found: Compiled = task.compiled.value
    return found


def _parameter_values(task: DecisionTask) -> list[bytes]:
    if not needs_cvxpy(task.loss):
        return []
    from wdro_fw.cones.violation import dense
    from wdro_fw.losses.expressions import parameters_in

    parts = [*task.loss.expressions(task.samples), *task.constraints]
    return [dense(leaf.value).tobytes() for leaf in parameters_in(*parts)]


def _compile(task: DecisionTask) -> Compiled:
    loss: Any = task.loss
    if not needs_cvxpy(loss):
        return Compiled(loss.model(), loss.certain(), partial(np.zeros, loss.limits.size))
    from wdro_fw.cones.formulas import Formulas
    from wdro_fw.reformulate.expressions.reader import read_model

    if isinstance(loss, MatrixPieces):
        model, parts = loss.model(), [loss.variable]
    elif isinstance(loss, MaxAffine):
        model, parts = read_model(loss, {}, task.samples.shape[1], None)
    else:
        model, parts = loss.read(task.samples.shape[1])
    formulas = Formulas(parts, task.constraints, task.variables)
    return Compiled(model, formulas, formulas.present_values)

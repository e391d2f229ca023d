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
    """The same task on other samples shares the result. A changed parameter refills it."""
    loss: Any = task.loss
    if task.compiled.value is None:
        if needs_cvxpy(loss):
            from wdro_fw.reformulate.expressions.refilling import Refillable

            task.compiled.value = Refillable(task)
        else:
            found = Compiled(loss.model(), loss.certain(), partial(np.zeros, loss.limits.size))
            task.compiled.value = lambda: found
    result: Compiled = task.compiled.value()
    return result

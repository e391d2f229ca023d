"""The fits by which radii are compared, and their losses."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from wdro_fw.contracts.forms import Form, RegularisedRisk, RootRisk
from wdro_fw.contracts.loss import Loss
from wdro_fw.contracts.solver import Coefficients, Solution
from wdro_fw.contracts.task import Task
from wdro_fw.data.arrays import Array
from wdro_fw.data.dataset import Dataset


class Fits(Protocol):
    """Of one task."""

    task: Task

    def form(self, radius: float) -> Form: ...

    def trial(self, radius: float) -> Solution:
        """A rough solution, which starts from the one before."""


def mean_losses(task: Task, solutions: Sequence[Solution], weight: Any = None) -> Array:
    """In the units of y. `weight` replaces that of the rows."""
    of_rows = partial(_loss_sums, task.loss, [s.linear_model for s in solutions])
    total, sums = task.data.summed(of_rows, weight)
    return np.asarray(task.loss_unit * sums / total)


def row_losses(task: Task, solution: Solution) -> Array:
    """In the units of y, for rows in memory."""
    return task.loss_unit * _losses(task, solution.linear_model)


def _loss_sums(loss: Loss, models: list[Coefficients], rows: Dataset) -> tuple[float, Array]:
    sums = np.array([rows.mean_of(_losses(Task(loss, rows), model)) for model in models])
    return rows.weight.sum(), np.where(np.isnan(sums), np.inf, sums)


def _losses(task: Task, model: Coefficients) -> Array:
    # With a link, a model can overflow on a row that lies far out.
    with np.errstate(over="ignore", invalid="ignore"):
        losses = task.losses(task.arguments(*model))
    return np.where(np.isnan(losses), np.inf, losses)


def training_loss(form: Form, solution: Solution) -> float:
    """Where the penalty is a term of the objective, this takes no pass over X."""
    task = form.task
    assert isinstance(task, Task)
    if not isinstance(form, RegularisedRisk | RootRisk):
        return float(mean_losses(task, [solution])[0])
    power = 2 if isinstance(form, RootRisk) else 1
    penalty = form.weight * form.penalty(solution.linear_model.coef)
    return (
        task.loss_unit * ((solution.objective / task.loss_unit) ** (1 / power) - penalty) ** power
    )

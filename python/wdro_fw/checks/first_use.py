"""Checks each part from outside this package, once for each set of its parameters."""

from functools import partial

import numpy as np

from wdro_fw.checks import losses, norms
from wdro_fw.checks.base import once
from wdro_fw.contracts.forms import DecisionRisk, Form, PenalisedForm, SupportedRisk, pooled
from wdro_fw.contracts.loss import LinkedLoss, Loss, target_of
from wdro_fw.contracts.norm import Norm
from wdro_fw.contracts.task import Task
from wdro_fw.exceptions import ContractError


def is_foreign(part: Loss | Norm) -> bool:
    """Parts with a compiled kernel are this package's, or are checked as they are built."""
    return not part.provides("kernel")


def _loss_probe(loss: Loss) -> object:
    x = np.array([-7, -0.4, 0.3, 5])
    if isinstance(loss, LinkedLoss):
        return loss.value(loss.mean(x[::-1] / 4), x / 4)
    return loss.value(np.outer(x, [0, 1, -2]) if target_of(loss).scores_each_class else x)


def _norm_probe(norm: Norm, size: int) -> object:
    x = np.cos(np.arange(size) ** 2)
    return norm.value(x), norm.dual(x)


def admit_loss(loss: Loss) -> None:
    if is_foreign(loss):
        once(losses.check_truth, loss, partial(_loss_probe, loss))


def _foreign_base(norm: Norm, size: int) -> list[tuple[Norm, int]]:
    """The norm inside any weights, with its size."""
    factoring = norm.factoring(size)
    is_used = is_foreign(factoring.base) and factoring.penalised.size > 0
    return [(factoring.base, factoring.penalised.size)] if is_used else []


def admit_norm(norm: Norm, size: int) -> None:
    for base, own_size in _foreign_base(norm, size):
        once(norms.check_truth, base, partial(_norm_probe, base, own_size), own_size)


def _foreign_norms(form: Form) -> list[tuple[Norm, int]]:
    if isinstance(form := pooled(form), PenalisedForm | SupportedRisk):
        return _foreign_base(form.penalty.norm, form.penalty.size)
    if isinstance(form, DecisionRisk) and form.norm and not isinstance(form.task, Task):
        return _foreign_base(form.norm, form.task.samples.shape[1])
    return []


def _foreign_losses(form: Form) -> list[Loss]:
    return [form.task.loss] if isinstance(form.task, Task) and is_foreign(form.task.loss) else []


def admit_to_cvxpy(form: Form) -> None:
    """Apart from the other checks, because importing cvxpy is slow."""
    for loss in _foreign_losses(form):
        once(losses.check_cvxpy_form, loss, partial(_loss_probe, loss))
    for base, size in _foreign_norms(form):
        once(norms.check_cvxpy_form, base, partial(_norm_probe, base, size), size)


def blame_bound(form: Form, bound: float, objective: float, close_fit: float) -> None:
    """No true bound lies above an objective. With a plugin, the checks missed a fault in it."""
    if bound - objective <= 1e-4 * max(abs(objective), close_fit):
        return
    if suspects := [*_foreign_losses(form), *(base for base, _ in _foreign_norms(form))]:
        names = " or ".join(type(part).__name__ for part in suspects)
        raise ContractError(
            f"{names} breaks its contract on these data: it gave the lower bound {bound:.6g}, but "
            f"a model reaches {objective:.6g}. Check that value is convex and never below "
            "lower_bound, and that the other methods belong to it, over the range of these data."
        )

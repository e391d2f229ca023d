"""Lowers the automatic radius where the features predict so well that it would cost accuracy.

Taken as a prior, a penalty is most plausible when it is about p / N of the loss, for p
coefficients. One that is far more holds back real signal.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wdro_fw.ambiguity.hidden_signal import admitting_weight
from wdro_fw.ambiguity.slope_noise import slope_noise
from wdro_fw.contracts.forms import Form, LabelFlipRisk, RegularisedRisk, RootRisk
from wdro_fw.contracts.solver import Solution
from wdro_fw.contracts.task import Task

# A penalty below this share of the loss is not worth another fit.
HARMLESS_SHARE = 0.02
# Classes that are separable by chance have no training loss, so for labels a penalty of up to
# this many times p / N is kept as well,
LABEL_PENALTY = 0.25
# unless the classes lie this many standard deviations from the boundary.
WIDE_MARGIN = 0.7
MOST_HALVINGS = 12
# A fit that admits hidden signal is kept if its loss is lower by this share, beyond twice what
# useless columns save.
LEAST_GAIN, MOST_SEARCHES = 0.05, 3

Relievable = RegularisedRisk | RootRisk | LabelFlipRisk


def relieved(
    radius: float, form_at: Callable[[float], Form], solve: Callable[[float], Solution]
) -> tuple[float, Solution]:
    """The radius, halved until its penalty is plausible and hides no signal, with its solution.

    Whole halvings keep the result clear of the solver's rounding.
    """
    radius, solution = _halved(radius, solve(radius), form_at, solve)
    for _ in range(MOST_SEARCHES):
        before = form_at(radius)
        if not (halvings := _halvings_for_hidden_signal(before, solution)):
            break
        if (found := solve(radius / 2**halvings)).status != "optimal":
            break
        lower, found = _halved(radius / 2**halvings, found, form_at, solve)
        if _gain(before, solution, form_at(lower), found) < LEAST_GAIN + 2 * _chance(before, found):
            break
        radius, solution = lower, found
    return radius, solution


def _halved(
    start: float,
    first: Solution,
    form_at: Callable[[float], Form],
    solve: Callable[[float], Solution],
) -> tuple[float, Solution]:
    radius, solution, left = start, first, MOST_HALVINGS
    while left and (excess := _excess(form_at(radius), solution)) > 1:
        halvings = min(math.ceil(math.log2(excess)), left)
        if (found := solve(radius / 2**halvings)).status != "optimal":
            break
        radius, solution, left = radius / 2**halvings, found, left - halvings
    if radius < start and _gains_only_chance(form_at(start), first, form_at(radius), solution):
        return start, first
    return radius, solution


def _gains_only_chance(before: Form, first: Solution, after: Form, last: Solution) -> bool:
    """Whether a classifier's training loss fell by less than the p / N that useless columns save.

    The two fits then predict new rows about equally well, and the first bears a shift better.
    """
    assert isinstance(before, Relievable)
    is_slight = _gain(before, first, after, last) < _chance(before, first)
    return before.task.target.has_labels and is_slight


def _gain(before: Form, first: Solution, after: Form, last: Solution) -> float:
    """The share by which the training loss fell."""
    assert isinstance(before, Relievable) and isinstance(after, Relievable)
    loss = _parts(before, first).loss
    return 1 - _parts(after, last).loss / loss if loss > 0 else 0.0


def _chance(form: Form, solution: Solution) -> float:
    assert isinstance(form, Relievable)
    return _unknowns(form.task, solution) / form.task.data.effective_rows


def _halvings_for_hidden_signal(form: Form, solution: Solution) -> int:
    if not isinstance(form, Relievable) or solution.status != "optimal" or form.weight == 0:
        return 0
    _, loss, penalty = _parts(form, solution)
    if form.task.loss.lower_bound is None or loss <= penalty:
        return 0
    if (weight := admitting_weight(form.task, form.penalty, solution)) is None:
        return 0
    excess = form.weight / weight * (2 * loss if isinstance(form, RootRisk) else 1)
    return math.ceil(math.log2(2 * excess)) if excess > 1 else 0


class _Parts(NamedTuple):
    """The objective, and what the loss and the penalty add to their least values."""

    objective: float
    loss: float
    penalty: float


def _parts(form: Relievable, solution: Solution) -> _Parts:
    task, coef = form.task, solution.linear_model.coef
    objective = solution.objective / task.loss_unit
    objective = math.sqrt(objective) if isinstance(form, RootRisk) else objective
    whole = form.weight * form.penalty(coef)
    loss = objective - whole - (task.loss.lower_bound or 0)
    return _Parts(objective, loss, whole - form.weight * form.penalty(0 * coef))


def _unknowns(task: Task, solution: Solution) -> int:
    coef, varying = solution.linear_model.coef, task.data.spread(task.fit_intercept)
    return int(np.count_nonzero(varying)) * (len(coef) - 1 if coef.ndim == 2 else 1)


def _excess(form: Form, solution: Solution) -> float:
    """The penalty over the most that is plausible. It needs no pass over X."""
    if not isinstance(form, Relievable):
        return 0.0
    if solution.status != "optimal" or form.task.loss.lower_bound is None:
        return 0.0
    task, data, coef = form.task, form.task.data, solution.linear_model.coef
    objective, loss, penalty = _parts(form, solution)
    rows, unknowns = data.effective_rows, _unknowns(task, solution)
    is_exact = loss <= 1e-4 * abs(objective)
    if is_exact or rows <= 2 * unknowns or penalty <= HARMLESS_SHARE * loss:
        return 0.0
    # The training loss understates the held-out loss by about 2 p / N.
    share = unknowns / (rows - 2 * unknowns) * rows / slope_noise(task).rows
    plausible = max(share, HARMLESS_SHARE) * loss
    if task.target.has_labels:
        # With every row on its own side, a log-loss falls as exp(-margin * length).
        scaled = np.atleast_2d(coef) * data.spread(task.fit_intercept)
        ends = scaled - scaled[:, None] if coef.ndim == 2 else scaled
        length = np.linalg.norm(ends, axis=-1).max()
        if not (penalty > 2 * loss and -math.log(loss) > WIDE_MARGIN * length):
            plausible = max(plausible, LABEL_PENALTY * unknowns / rows)
    return float(penalty / plausible)

"""Lowers the automatic radius where the features predict so well that it would cost accuracy.

Taken as a prior, a penalty is most plausible when it is about p / N of the loss, for p
coefficients. One that is far more holds back real signal.
"""

import math
from collections.abc import Callable

import numpy as np

from wdro_fw.ambiguity.slope_noise import slope_noise
from wdro_fw.contracts.forms import Form, LabelFlipRisk, RegularisedRisk, RootRisk
from wdro_fw.contracts.solver import Solution

# A penalty below this share of the loss is not worth another fit.
HARMLESS_SHARE = 0.02
# Classes that are separable by chance have no training loss, so for labels a penalty of up to
# this many times p / N is kept as well,
LABEL_PENALTY = 0.25
# unless the classes lie this many standard deviations from the boundary.
WIDE_MARGIN = 0.7
MOST_HALVINGS = 12


def relieved(
    radius: float, form_at: Callable[[float], Form], solve: Callable[[float], Solution]
) -> tuple[float, Solution]:
    """The radius, halved until its penalty is plausible, and the solution there.

    Whole halvings keep the result clear of the solver's rounding.
    """
    solution, left = solve(radius), MOST_HALVINGS
    while left and (excess := _excess(form_at(radius), solution)) > 1:
        halvings = min(math.ceil(math.log2(excess)), left)
        if (found := solve(radius / 2**halvings)).status != "optimal":
            break
        radius, solution, left = radius / 2**halvings, found, left - halvings
    return radius, solution


def _excess(form: Form, solution: Solution) -> float:
    """The penalty over the most that is plausible. It needs no pass over X."""
    if not isinstance(form, RegularisedRisk | RootRisk | LabelFlipRisk):
        return 0.0
    if solution.status != "optimal" or form.task.loss.lower_bound is None:
        return 0.0
    task, data, coef = form.task, form.task.data, solution.linear_model.coef
    objective = solution.objective / task.loss_unit
    objective = math.sqrt(objective) if isinstance(form, RootRisk) else objective
    whole = form.weight * form.penalty(coef)
    penalty = whole - form.weight * form.penalty(0 * coef)
    loss = objective - whole - (task.loss.lower_bound or 0)

    spread, rows = data.spread(task.fit_intercept), data.effective_rows
    unknowns = np.count_nonzero(spread) * (len(coef) - 1 if coef.ndim == 2 else 1)
    is_exact = loss <= 1e-4 * abs(objective)
    if is_exact or rows <= 2 * unknowns or penalty <= HARMLESS_SHARE * loss:
        return 0.0
    # The training loss understates the held-out loss by about 2 p / N.
    share = unknowns / (rows - 2 * unknowns) * rows / slope_noise(task).rows
    plausible = max(share, HARMLESS_SHARE) * loss
    if task.target.has_labels:
        # With every row on its own side, a log-loss falls as exp(-margin * length).
        scaled = np.atleast_2d(coef) * spread
        ends = scaled - scaled[:, None] if coef.ndim == 2 else scaled
        length = np.linalg.norm(ends, axis=-1).max()
        if not (penalty > 2 * loss and -math.log(loss) > WIDE_MARGIN * length):
            plausible = max(plausible, LABEL_PENALTY * unknowns / rows)
    return float(penalty / plausible)

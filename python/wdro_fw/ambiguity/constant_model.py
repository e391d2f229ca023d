"""Says why a fit ignores every feature, and what would use them."""

import math
from collections.abc import Callable

import numpy as np

from wdro_fw.contracts.loss import Loss
from wdro_fw.contracts.solver import Solution
from wdro_fw.contracts.task import Task

# Useless features lower the training loss by about 0.75 p / N, and raise the held-out loss as much.
CHANCE_GAIN = 1.5
# A quantile that this share of the rows have in common, and that no fit betters by that share of
# the loss, is constant.
LARGE_TIE, SLIGHT_GAIN = 0.05, 0.01


def why_constant(
    task: Task,
    radius: float,
    is_chosen: bool,
    solution: Solution,
    solve: Callable[[float], Solution],
) -> str | None:
    """None if the model varies, or if the data or constraints leave it no choice.

    `is_chosen` says that the radius was chosen by its loss on new rows.
    """
    data, some = task.data, task.data.subsample
    varying = np.count_nonzero(data.spread(task.fit_intercept))
    if not varying or task.constraints or not _is_constant(task, solution):
        return None
    if np.ptp(some.y[some.weight > 0]) == 0:
        return None
    finding = f"At radius {radius:.3g} every coefficient vanishes, so the model is constant. "
    chance = CHANCE_GAIN * varying / data.effective_rows
    # With many columns for the rows, an unpenalised fit gains whatever y is.
    gain = 0.0 if radius == 0 else 1.0 if chance > 0.5 else _gain(task, solution, solve(0.0))

    is_like_quantile = task.target.has_residuals and math.isfinite(task.loss.lipschitz)
    if is_like_quantile and gain <= max(chance, SLIGHT_GAIN):
        quantile = _quantile_of(task.loss)
        value = np.quantile(some.y, quantile, weights=some.weight, method="inverted_cdf")
        is_tied = (some.y == value) & (some.weight > 0)
        tied = some.mean_of(is_tied)
        if tied >= LARGE_TIE and max(is_tied.sum(), tied * data.effective_rows) > 1.5:
            name = "median" if quantile == 0.5 else f"{quantile:g} quantile"
            return finding + (
                f"The radius is not the cause: {tied:.0%} of y is {value:g}, and the {name} of y "
                'is constant whatever the features. loss="squared" fits the mean instead.'
            )
    if gain > min(chance, 0.5):
        no_gain = "No smaller radius is estimated to predict new rows better."
        return finding + (no_gain if is_chosen else "Use a smaller radius.")
    if task.target.is_signed and not task.loss.provides("probability"):
        return finding + (
            "The radius is not the cause: this loss does best by giving every row one class. "
            'Use class_weight="balanced", or loss="logistic", which fits probabilities.'
        )
    return finding + "Even with no penalty, the features lower the loss no more than chance would."


def _is_constant(task: Task, solution: Solution) -> bool:
    data, scale = task.data, 1.0
    if task.target.has_residuals:
        some = data.subsample.y[:: data.subsample.n_rows // 1000 + 1]
        sizes = np.abs(some - np.median(some))
        scale = float(np.median(sizes[sizes > 0])) if sizes.any() else data.target_spread(True)
    return bool(
        np.abs(solution.linear_model.coef * data.spread(task.fit_intercept)).max() <= 1e-6 * scale
    )


def _gain(task: Task, constant: Solution, plain: Solution) -> float:
    """The share of the constant model's loss that the unpenalised fit saves."""
    if _is_constant(task, plain):
        return 0.0
    some = task.subsample
    before, after = (
        some.data.mean_of(some.losses(some.arguments(*fit.linear_model)))
        - (task.loss.lower_bound or 0)
        for fit in (constant, plain)
    )
    return (before - after) / abs(before) if before else 0.0


def _quantile_of(loss: Loss) -> float:
    """The quantile that a loss fits, or comes close to: it follows from its outer slopes."""
    left, right = loss.value(np.array([-1e9, 1e9]))
    return round(float(right / (left + right)), 9) if min(left, right) > 0 else 0.5

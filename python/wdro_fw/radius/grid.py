"""The ends of a Wasserstein ball's default grid, which starts where the coefficients vanish."""

import math
from collections.abc import Callable
from itertools import combinations

import numpy as np

from wdro_fw.contracts.loss import LinkedLoss
from wdro_fw.contracts.solver import Solution
from wdro_fw.contracts.task import Penalty, Task, link_scales
from wdro_fw.data.arrays import Array
from wdro_fw.radius.noise import noise_level, slope_noise


def slopes(task: Task, a: Array, step: Array | float) -> Array:
    """Central differences, which every loss allows. With several classes, along the step."""
    return (task.losses(a + step) - task.losses(a - step)) / (2 * np.max(step))


def huge_radius(task: Task, penalty: Penalty) -> float:
    """It gives the constant model, also where a cheap response rounds the penalty off."""
    level = noise_level(task, penalty) or 1.0
    return 1e4 * level * max(1, penalty.fixed * level / _response_size(task))


def _response_size(task: Task) -> float:
    return task.data.target_spread(task.fit_intercept) / task.data.target_scale or 1.0


def vanishing_radius(
    task: Task, penalty: Penalty, order: float, constant: Solution
) -> tuple[float, float]:
    """The radius at which the coefficients vanish, or nearly; and the one where they are held back.

    The two differ for a penalty that is smooth at zero.
    """
    task = task.subsample
    data, loss = task.data, task.loss
    a = task.arguments(*constant.linear_model)
    center = data.mean if task.fit_intercept else np.zeros(data.n_features)

    def gradient(slope: Array) -> Array:
        total = data.rows.multiply_transposed(center, data.weight * slope, data.n_threads)
        return np.asarray(total / data.feature_scale)

    def size_of(vector: Array) -> float:
        return float(penalty.norm.row_values(np.append(vector, 0)[None, : penalty.size])[0])

    if task.target.scores_each_class:
        is_own = data.y[:, None] == np.arange(a.shape[1])
        errors = np.column_stack([slopes(task, a, 1e-5 * axis) for axis in np.eye(a.shape[1])])
        errors = (errors - is_own * errors.sum(axis=1, keepdims=True)) / loss.lipschitz
        by_class = [gradient(column) for column in errors.T]
        total = sum(size_of(one - other) for one, other in combinations(by_class, 2)) / a.shape[1]
        return 1.001 * total, total

    is_linked = isinstance(loss, LinkedLoss)
    typical = link_scales(task).change if is_linked else data.mean_of(np.abs(a)) or 1.0
    sign = task.target.signs(data.y)
    slope = _balanced_slopes(task, a, sign, 1e-5 * typical)
    g = gradient(sign * slope)
    if order == 1:
        slope_size = loss.lipschitz
    else:
        slope_size = data.mean_of(slope**2) ** 0.5 if order == 2 else data.mean_of(np.abs(slope))
    critical = size_of(g) / (slope_size or 1)
    if critical == 0:
        return 1.0, 1.0

    # At the top, a step along the gradient that moves predictions by 1% costs what it gains.
    spread = data.spread(task.fit_intercept) / data.feature_scale
    step = np.divide(g, spread**2, out=np.zeros_like(g), where=spread > 0)
    step *= 0.01 * typical / np.linalg.norm(step * spread)
    cost = penalty(step / penalty.scale) - penalty(0 * step)
    top = g @ step / (slope_size * cost) if penalty.fixed and cost > 0 else 0
    return max(1.001 * critical, float(top)), critical


def searched_ends(
    task: Task, penalty: Penalty, order: float, solve: Callable[[float], Solution]
) -> tuple[float, float]:
    """A radius that leaves a hundredth of the coefficients, and one that leaves the plain fit.

    It is for a response that moves, where they cannot be read off the constant model: no radius
    gives that exactly, and at order inf its intercept moves with the radius.
    """
    level = noise_level(task, penalty) or 1.0
    if order == 1:
        start = level * (slope_noise(task).size / task.loss.lipschitz or 1)
    else:
        start = min(level, _response_size(task) / penalty.fixed)
    spread, bottom = task.data.spread(task.fit_intercept), start / 10_000
    slight = 0.01 * np.linalg.norm(solve(bottom).linear_model.coef * spread)
    if slight <= 1e-11 * task.data.target_spread(task.fit_intercept):
        return start, bottom
    low, top = bottom, 100 * huge_radius(task, penalty)
    while top > 2 * low:
        middle = math.sqrt(low * top)
        is_slight = np.linalg.norm(solve(middle).linear_model.coef * spread) <= slight
        low, top = (low, middle) if is_slight else (middle, top)
    return top, max(bottom, top / 1e6) if order == 1 else bottom


def _balanced_slopes(task: Task, a: Array, sign: Array, step: float) -> Array:
    """Slopes of the loss, with those at a kink chosen so that the intercept is stationary."""
    data = task.data
    low, high = slopes(task, a - 2 * step, step), slopes(task, a + 2 * step, step)
    least, most = np.where(sign > 0, low, -high), np.where(sign > 0, high, -low)
    room = data.mean_of(most - least)
    share = np.clip(-data.mean_of(least) / room, 0, 1) if task.fit_intercept and room > 0 else 0.5
    return np.asarray(sign * (least + share * (most - least)))

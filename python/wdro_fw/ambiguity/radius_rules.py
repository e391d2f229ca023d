"""Radii that follow from the gradient of the mean loss, mean_i s_i x_i for slopes s_i.

The penalty holds a coefficient at zero while the radius exceeds the transport norm of that
gradient, divided by the size of the slopes.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from itertools import combinations

import numpy as np
from scipy import sparse

from wdro_fw._native import core
from wdro_fw.ambiguity.slope_noise import slope_noise
from wdro_fw.contracts.loss import LinkedLoss
from wdro_fw.contracts.solver import Solution
from wdro_fw.contracts.task import Penalty, Task, link_scales
from wdro_fw.data.arrays import Array

# A penalty with a kink at zero holds the whole model at zero until the gradient passes the radius,
# and the full noise level then shrinks too far. A response that moves rounds that kink off.
KINK_FACTOR = 0.25

# Where noise alone would then select more coefficients than this per row, the fit could memorise
# the rows, and the factor is raised.
MOST_CHANCE_COEFFICIENTS = 1

MOST_CORRELATED_FEATURES = 500


def noise_radius(task: Task, penalty: Penalty, order: float, flip_cost: float) -> float:
    """The 95% quantile of the gradient's norm at the true model, where it is pure noise."""
    noise, level = slope_noise(task), noise_level(task, penalty)
    if not task.target.has_labels:
        # Above order 1 the penalty grows with the slopes, so their size cancels.
        if order != 1:
            return level / math.sqrt(task.data.effective_rows)
        return level * noise.error / task.loss.lipschitz
    if order != 1:
        return level / math.sqrt(noise.rows)
    # The radius also flips radius / flip_cost of the labels, which must not swamp a rare class.
    return noise.error * min(level, KINK_FACTOR * flip_cost)


def noise_level(task: Task, penalty: Penalty) -> float:
    """That radius for slopes whose mean has the standard error 1."""
    known, key = task.data.memory, ("gradient noise", task.fit_intercept)
    if key not in known:
        known[key] = _gradient_noise(task)
    draws = known[key] / task.data.feature_scale
    draws = np.pad(draws, [(0, 0), (0, penalty.size - draws.shape[1])])
    sizes = penalty.norm.row_values(draws)
    rounding = 0 if penalty.norm.selects_features else min(penalty.fixed, 1)
    if (
        rounding < 1
        and not penalty.norm.selects_features
        and penalty.size <= MOST_CORRELATED_FEATURES
    ):
        # A norm such as l1 adds up the noise of all columns, yet charges it to the largest
        # coefficient alone. It is held to the level of the l2 norm with the same prices.
        prices = penalty.norm.row_values(np.eye(penalty.size))
        sizes = np.minimum(sizes, np.sqrt(np.square(draws * prices).sum(axis=1)))
    full = float(np.quantile(sizes, 0.95))
    most = MOST_CHANCE_COEFFICIENTS * task.data.effective_rows
    if penalty.norm.selects_features and penalty.size > most and full > 0:
        return full * _factor_admitting(most, penalty, draws[:5] / full)
    return full * max(KINK_FACTOR, rounding)


def _factor_admitting(most: float, penalty: Penalty, draws: Array) -> float:
    """The least factor, from the usual one up to 1, that leaves noise `most` degrees of freedom.

    They are the trace of the proximal step's Jacobian, which is probed with random signs. For the
    l1 penalty that counts the entries above the threshold.
    """
    factoring = penalty.norm.factoring(penalty.size)
    if not factoring.base.provides("kernel"):
        return KINK_FACTOR
    project, step = factoring.base.kernel().project, 1e-6
    pulls = draws[:, factoring.source[factoring.penalised]] / factoring.multiplier
    signs = np.random.default_rng(0).choice([-1.0, 1.0], pulls.shape)

    def admits_few(factor: float) -> bool:
        held = [
            (sign * (project(pull + step * sign) - project(pull))).sum() / step
            for pull, sign in zip(pulls / factor, signs, strict=True)
        ]
        return bool(pulls.shape[1] - np.mean(held) <= most)

    factors = np.geomspace(KINK_FACTOR, 1, 17)
    return float(factors[bisect_left(factors, True, hi=factors.size - 1, key=admits_few)])


def _gradient_noise(task: Task) -> Array:
    """Draws of sqrt(N) mean_i s_i x_i for slopes of mean 0 and variance 1. They are seeded."""
    data, rng = task.data, np.random.default_rng(0)
    center = data.mean if task.fit_intercept else np.zeros(data.n_features)
    if data.n_features > MOST_CORRELATED_FEATURES:
        return _noise_from_signs(task, center, rng)

    # The normal limit, which depends on the rows only through their covariance.
    scatter = data.sampled_scatter(center)
    size = np.sqrt(np.abs(np.diag(scatter)))
    size[size == 0] = np.inf
    correlation = scatter / np.outer(size, size)
    np.fill_diagonal(correlation, 1)
    # Compiled, because BLAS would leave threads spinning on the cores that the solver needs next.
    noise = core.correlate(rng.standard_normal((1000, data.n_features)), correlation)
    return np.asarray(noise * data.spread(task.fit_intercept))


def _noise_from_signs(task: Task, center: Array, rng: np.random.Generator) -> Array:
    data, draws = task.data.subsample, 100
    rows = np.arange(data.n_rows)
    if data.n_rows > 5000:
        rows = rng.choice(rows, 5000, p=data.weight)
    weight = data.weight if data.n_rows <= 5000 else np.full(5000, 1 / 5000)
    signs = rng.choice([-1.0, 1.0], (draws, rows.size)) * np.sqrt(weight)
    X = data.X if data.n_rows <= 5000 else data.X[rows]
    if sparse.issparse(X):
        return np.asarray(X.T @ signs.T - np.outer(center, signs.sum(axis=1))).T
    return np.asarray(signs.astype(X.dtype) @ X - np.outer(signs.sum(axis=1), center))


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

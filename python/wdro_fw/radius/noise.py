"""The noise level: how far sampling alone moves the gradient of the mean loss from zero.

That gradient is mean_i s_i x_i, for the slopes s_i of the loss. A penalty holds the coefficients at
zero while the radius exceeds its transport norm, divided by the size of the slopes.
"""

import math
from typing import NamedTuple

import numpy as np

from wdro_fw.contracts.task import Penalty, Task
from wdro_fw.data.arrays import Array
from wdro_fw.data.dataset import Dataset
from wdro_fw.data.weights import ClassSizes

# A penalty with a kink at zero and nowhere else takes the whole noise level off the gradient of the
# signal too, which shrinks too far. A response that moves rounds that kink off.
KINK_FACTOR = 1 / 3
# Label flips may move this share of the standard error of a class's share.
MOST_FLIPS = 0.25


def noise_radius(task: Task, penalty: Penalty, order: float, flip_cost: float) -> float:
    """The radius that matches the standard errors of the gradient."""
    noise, level = slope_noise(task), noise_level(task, penalty)
    if not task.target.has_labels:
        # Above order 1 the penalty grows with the slopes, so their size cancels.
        if order != 1:
            return level / math.sqrt(task.data.effective_rows)
        return level * noise.error / task.loss.lipschitz
    if order != 1:
        return level / math.sqrt(noise.rows)
    # The radius also flips radius / flip_cost of the labels, which must not swamp a rare class.
    return noise.error * min(level, MOST_FLIPS * flip_cost)


def noise_level(task: Task, penalty: Penalty) -> float:
    """That radius for slopes whose mean has the standard error 1."""
    data, norm = task.data, penalty.norm
    errors = np.append(data.spread(task.fit_intercept) / data.feature_scale, 0)[: penalty.size]
    # A norm such as l1 adds up the noise of all columns, yet charges it to the largest coefficient
    # alone. It is held to the level of the l2 norm with the same prices.
    prices = np.nan_to_num(norm.unit_costs(penalty.size), posinf=0)
    level = min(float(norm.row_values(errors[None])[0]), math.hypot(*(errors * prices).tolist()))
    return level if norm.selects_features else level * min(max(penalty.fixed, KINK_FACTOR), 1)


class SlopeNoise(NamedTuple):
    """`size` is the mean absolute slope.

    The weighted mean of the slopes has the standard error `size / sqrt(rows)`. So `rows` counts
    those that inform the fit: all for a median, and about four times the events if they are rare.
    """

    size: float
    rows: float
    #: However extreme a quantile, a fit rests on as many rows as it has coefficients.
    fewest_rows: float = 0

    @property
    def error(self) -> float:
        return self.size / math.sqrt(max(self.rows, self.fewest_rows))


def slope_noise(task: Task) -> SlopeNoise:
    """For labels, the slopes are relative to the steepest."""
    return _of_labels(task) if task.target.has_labels else _of_residuals(task)


def equivalent_rows(task: Task) -> float:
    """How many unweighted rows would give the mean slope the same error.

    For labels that is far above Kish's number where the rows of a rare class have small weights.
    """
    if not task.target.has_labels or (noise := _of_labels(task)).size == 0:
        return task.data.effective_rows
    return noise.rows / (2 * noise.size)


def _of_residuals(task: Task) -> SlopeNoise:
    """For normal residuals, shifted so that their mean slope vanishes."""
    data, loss = task.data, task.loss
    if loss.power or not task.target.has_residuals:
        return SlopeNoise(1.0, data.effective_rows)
    spread = data.target_spread(task.fit_intercept) / data.target_scale or 1.0
    # Even steps reach the far tails, which are all that an extreme quantile sees.
    edges, step = np.linspace(-16 * spread, 16 * spread, 1281, retstep=True)
    slopes = np.diff(loss.value(edges)) / step
    density = np.exp(-0.5 * np.linspace(-8, 8, 641) ** 2)
    density /= density.sum()
    shift = np.abs(np.correlate(slopes, density)).argmin()
    slopes = slopes[shift : shift + density.size]
    size, deviation = float(density @ np.abs(slopes)), math.sqrt(density @ slopes**2)
    if size == 0:
        return SlopeNoise(0.0, data.effective_rows)
    fewest = min(4 * (data.n_features + 1), data.effective_rows)
    return SlopeNoise(size, data.effective_rows * (size / deviation) ** 2, fewest)


def _of_labels(task: Task) -> SlopeNoise:
    """A class with the share p has the slope 1 - p, and the other rows have -p.

    Of several classes the least noisy counts. The penalty charges only the largest difference
    between classes, so a radius that suits the common ones would hold a rare one at zero.
    """
    share, other, error = _class_errors(task.data)
    size = 2 * float(share[k := error.argmin()] * other[k])
    if size == 0:
        return SlopeNoise(0.0, task.data.effective_rows)
    return SlopeNoise(size, float(size / error[k]) ** 2)


def noise_of_all_classes(task: Task) -> float:
    """About the multiple of the noise level that holds back the noise of every class at once."""
    if not task.target.scores_each_class or (error := _class_errors(task.data)[2]).size < 2:
        return 1.0
    return float(error.mean() * (error.size - 1) / error.min())


def _class_errors(data: Dataset) -> tuple[Array, Array, Array]:
    """For each class that has rows: its share, that of the others, and their standard error."""
    total, squared = class_sizes(data)
    total, squared = total[total > 0], squared[total > 0]
    share, other = total / total.sum(), (total.sum() - total) / total.sum()
    variance = other**2 * squared + share**2 * (squared.sum() - squared)
    return share, other, np.sqrt(variance) / total.sum()


def class_sizes(data: Dataset) -> ClassSizes:
    if data.class_sizes is not None:
        return data.class_sizes
    codes = np.maximum(data.y, 0).astype(np.intp)
    total, squared = np.array([np.bincount(codes, data.weight**power) for power in (1, 2)])
    # Whole-number weights stand for repeated rows, and then there are more than Kish's number.
    is_repeated = data.effective_rows * squared.sum() > 1 + 1e-9
    return ClassSizes(total, total / data.effective_rows if is_repeated else squared)

"""The automatic radius: the one with the least estimated loss on new rows.

The candidates are multiples of the noise level, and each step away from it must gain a little. The
estimate comes from held-out folds. With many rows for each coefficient, the training loss is
estimate enough.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import entr

from wdro_fw.contracts.solver import Solution
from wdro_fw.contracts.task import Task
from wdro_fw.data.arrays import Array
from wdro_fw.radius.fits import Fits, mean_losses, row_losses, training_loss
from wdro_fw.radius.folds import WeightedFold, weighted_folds, with_copies_counted_once
from wdro_fw.radius.noise import class_sizes, noise_of_all_classes, slope_noise
from wdro_fw.radius.race import Heat, HeatResult, winner
from wdro_fw.radius.splits import fold_count

# The candidates halve from this multiple of the noise level down to 2^-8 of it.
TOP = 8
# Then they fall faster, to the plain fit, in which a small difference of large columns can count.
LOW_MULTIPLES = 2.0 ** np.array([-10, -12, -16, -20])
# Of many rows, only enough folds are used to hold out this many.
ENOUGH_ROWS = 3000
# Each step from the noise level must gain this share of the loss, and this share of one informative
# row's part in it. So a quantile beyond the data is not judged by the last row.
STEP_SHARE, ROW_SHARE = 0.0005, 0.5
# For labels it must also gain the first in the total loss of all rows, and the second as a share of
# the constant model's loss. Where no row happens to mix the classes, the loss would fall for ever.
LEAST_TOTAL_GAIN, LEAST_SHARE_GAINED = 0.05, 4e-4
# Training losses tie if they differ by less than this share.
TIED_SHARE = 0.002
# The training loss serves if it understates the loss on new rows by at most this share.
MOST_OPTIMISM = 0.045
#: As `cv`, for a model that only prepares another: the training loss then serves in any case.
NO_FOLDS = object()


def are_rows_exchangeable(cv: Any, groups: Any) -> bool:
    """With groups or a splitter, new rows need not be like these, nor independent of each other."""
    return groups is None and isinstance(cv, Integral)


def with_independent_rows(task: Task) -> Task:
    """Copies must not pass for the many rows with which the training loss serves."""
    enough = task.data.effective_rows * _optimism(task) / MOST_OPTIMISM
    return with_copies_counted_once(task, enough)


def folds_if_needed(task: Task, cv: Any, groups: Any, may_move_rows: bool) -> list[WeightedFold]:
    """There are none where the training loss serves, or the rows are too few to hold any out."""
    if cv is NO_FOLDS:
        return []
    if not are_rows_exchangeable(cv, groups):
        return weighted_folds(task, cv, groups, may_move_rows)
    fold_count(cv)
    if round(_optimism(task), 9) <= MOST_OPTIMISM:
        return []
    at_hand = replace(task, data=task.data.in_memory())
    folds = weighted_folds(at_hand, cv, None, may_move_rows, is_rough=True)
    return folds[: max(math.ceil(len(folds) * ENOUGH_ROWS / _informative_rows(task)), 2)]


def _informative_rows(task: Task) -> float:
    """How many observations a comparison of two losses on these rows is worth."""
    rows = slope_noise(task).rows
    if task.target.scores_each_class:  # many small classes tell as much as two large ones
        return max(rows, task.data.effective_rows * min(_entropy(task) / 2, 1))
    return rows


def _multiples(task: Task) -> Array:
    """The candidates in falling order. The first gives the constant model."""
    top = math.ceil(math.log2(max(TOP, TOP / 2 * noise_of_all_classes(task))))
    return np.hstack([2.0 ** (top + 7), 2.0 ** np.arange(top, -9, -1), LOW_MULTIPLES])


def by_folds(
    task: Task,
    folds: list[WeightedFold],
    noise_level: float,
    fits_of: Callable[[Task], Fits],
    by_row: bool,
    largest: float,
) -> float:
    """Without `by_row`, each fold counts as one observation."""
    multiples, floor, step_gain = _multiples(task), _floor(task), _step_gain(task)
    multiples = multiples[noise_level * multiples <= largest]
    informative_rows = _informative_rows(folds[0].task)

    def heat(fold: WeightedFold) -> Heat:
        fits, test = fits_of(fold.training_task()), fold.test_task()
        weight = test.data.weight

        def attempt(candidate: int) -> HeatResult:
            found = fits.trial(noise_level * multiples[candidate])
            losses = row_losses(test, found) - floor
            is_bounded = task.loss.lower_bound is not None
            return HeatResult(
                losses if by_row else np.array([np.average(losses, weights=weight)]),
                mean_losses(fits.task, [found])[0] - floor if is_bounded else np.inf,
                partial(step_gain, found),
            )

        if by_row:
            return Heat(weight, informative_rows * weight.sum(), attempt)
        return Heat(np.ones(1), 1, attempt)

    return float(noise_level * multiples[winner(np.abs(np.log2(multiples)), map(heat, folds))])


def by_training_loss(task: Task, noise_level: float, fits: Fits, first: Solution) -> float:
    """`first` is the solution at the noise level. A larger radius could save only the optimism.

    The plain fit has the least training loss, but on new rows it is off by half its optimism.
    """

    def loss_at(radius: float) -> float:
        solution = first if radius == noise_level and is_close else fits.trial(radius)
        return training_loss(fits.form(radius), solution) - _floor(task)

    is_close = first.gap is not None and first.gap <= TIED_SHARE / 100  # tol may be loose
    *radii, smallest = [noise_level * multiple for multiple in _multiples(task) if multiple <= 1]
    least, optimism, step_gain = loss_at(smallest / 1000), _optimism(task), _step_gain(task)
    share = optimism / (1 - optimism) / 2 if optimism < 2 / 3 else 1
    for radius in radii:
        loss = loss_at(radius)
        if loss - least <= max(max(share, TIED_SHARE) * abs(loss), step_gain(first, loss)):
            return float(radius)
    return float(smallest)


def _optimism(task: Task) -> float:
    """About the share by which a plain fit's training loss is below its loss on new rows.

    For labels it is Akaike's term, as a share of the log-loss of the class frequencies.
    """
    data = task.data
    unknowns = int(np.count_nonzero(data.spread(task.fit_intercept)))
    if not task.target.has_labels:
        return unknowns / slope_noise(task).rows
    unknowns *= int(np.count_nonzero(class_sizes(data).total)) - 1
    return unknowns / data.effective_rows / _entropy(task)


def _entropy(task: Task) -> float:
    total = class_sizes(task.data).total
    return max(float(entr(total / total.sum()).sum()), 1e-300)


def _floor(task: Task) -> float:
    return task.loss_unit * (task.loss.lower_bound or 0)


def _step_gain(task: Task) -> Callable[[Solution, float], float]:
    """What a halving or doubling must gain, at a fit and its loss."""
    share, least = max(STEP_SHARE, ROW_SHARE / slope_noise(task).rows), 0.0
    if task.target.has_labels:
        least = LEAST_SHARE_GAINED * min(_entropy(task), 1)
        least = max(least, LEAST_TOTAL_GAIN / task.data.effective_rows)
    # Exact fits tie, whatever the solver has left of their losses.
    return lambda fit, loss: max(share * abs(loss), least, 25 * fit.close_fit)

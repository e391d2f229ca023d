"""The automatic radius: the one with the least estimated loss on new rows.

The candidates are multiples of the noise level, and of those that tie, the nearest to it is taken.
The estimate comes from held-out folds. With many rows for each coefficient, the training loss is
estimate enough.
"""

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import entr

from wdro_fw.contracts.solver import Solution
from wdro_fw.contracts.task import Task
from wdro_fw.data.arrays import Array
from wdro_fw.radius.fits import Fits, mean_losses, training_loss
from wdro_fw.radius.folds import WeightedFold, in_memory, weighted_folds
from wdro_fw.radius.noise import class_sizes, noise_of_all_classes, slope_noise
from wdro_fw.radius.splits import fold_count

# The candidates halve from this multiple of the noise level down to 2^-8 of it.
TOP = 8
# Then they fall faster, to the plain fit, in which a small difference of large columns can count.
LOW_MULTIPLES = 2.0 ** np.array([-10, -12, -16, -20])
# The folds stop at a loss that exceeds the least by this share, or less if the fits overfit.
TURN = 0.5
# Of many rows, only enough folds are used to hold out this many.
ENOUGH_ROWS = 3000
# Each fold that is under way holds a solver's state.
MOST_AT_ONCE = 10
# Losses tie if they differ by less than this share, or by less than this many standard errors.
TIED_SHARE, TIED_ERRORS = 0.002, 0.5
# For labels each step from the noise level must gain the first in the total loss of all rows, and
# the second as a share of the constant model's loss.
LEAST_TOTAL_GAIN, LEAST_SHARE_GAINED = 0.05, 4e-4
# The training loss serves if it understates the loss on new rows by at most this share.
MOST_OPTIMISM = 0.045
#: As `cv`, for a model that only prepares another: the training loss then serves in any case.
NO_FOLDS = object()


def folds_if_needed(task: Task, cv: Any, groups: Any, may_move_rows: bool) -> list[WeightedFold]:
    """There are none where the training loss serves, or the rows are too few to hold any out."""
    if cv is NO_FOLDS:
        return []
    # With groups or a splitter, new rows need not be like these.
    if groups is not None or not isinstance(cv, Integral):
        return weighted_folds(task, cv, groups, may_move_rows)
    fold_count(cv)
    if round(_optimism(task), 9) <= MOST_OPTIMISM:
        return []
    folds = weighted_folds(in_memory(task), cv, None, may_move_rows, is_rough=True)
    rows = slope_noise(task).rows
    if task.target.scores_each_class:  # many small classes tell as much as two large ones
        rows = max(rows, task.data.effective_rows * min(_entropy(task) / 2, 1))
    return folds[: max(math.ceil(len(folds) * ENOUGH_ROWS / rows), 2)]


def _multiples(task: Task) -> Array:
    """The candidates in falling order. The first gives the constant model."""
    top = math.ceil(math.log2(max(TOP, TOP / 2 * noise_of_all_classes(task))))
    return np.hstack([2.0 ** (top + 7), 2.0 ** np.arange(top, -9, -1), LOW_MULTIPLES])


def by_folds(
    task: Task, folds: list[WeightedFold], noise_level: float, fits_of: Callable[[Task], Fits]
) -> float:
    multiples = _multiples(task)
    losses, last = _side_by_side(folds[:MOST_AT_ONCE], noise_level, multiples, fits_of)
    multiples = multiples[: len(losses)]
    for fold in folds[MOST_AT_ONCE:]:
        fits = fits_of(fold.training_task())
        found = [fits.trial(multiple * noise_level) for multiple in multiples]
        losses = np.column_stack([losses, fold.held_out()(found) - _floor(task)])
    losses += _caution(task) * np.abs(np.log2(multiples))[:, None]
    if not np.isfinite(least := (means := losses.mean(axis=1)).min()):
        return noise_level
    with np.errstate(invalid="ignore"):
        errors = (losses - losses[means.argmin()]).std(axis=1) / np.sqrt(max(len(folds) - 1, 1))
    slack = np.fmax(TIED_ERRORS * errors, _least_difference(task, means, last))
    tied = multiples[np.isfinite(means) & (means - least <= slack)]
    return float(noise_level * tied[np.abs(np.log2(tied)).argmin()])


def _side_by_side(
    folds: list[WeightedFold], noise_level: float, multiples: Array, fits_of: Callable[[Task], Fits]
) -> tuple[Array, Solution]:
    """The held-out loss for each candidate down to the turn and each fold, and the last fit."""
    fits, tests = [fits_of(f.training_task()) for f in folds], [f.held_out() for f in folds]
    losses, floor = np.empty((0, len(folds))), _floor(folds[0].task)
    for multiple in multiples:
        found = [own.trial(multiple * noise_level) for own in fits]
        row = np.hstack([test([fit]) for test, fit in zip(tests, found, strict=True)])
        losses = np.vstack([losses, row - floor])
        training = mean_losses(fits[0].task, found[:1])[0] - floor
        if multiple <= 1 and _has_turned(losses.mean(axis=1), training):
            break
    return losses, found[0]


def _has_turned(held_out: Array, training: float) -> bool:
    """Whether no smaller radius will do better than these.

    After a rise, a weak direction may still bring signal, but only from what is left of the
    training loss. A fit that has memorised its rows has none left.
    """
    if not 0 < held_out[-1] < np.inf:
        return False
    left = training / held_out[-1]
    most = held_out[:-1].min() * (1 - TIED_SHARE + TURN * min(left, 1))
    return bool(0 <= left < TIED_SHARE or held_out[-1] > most > 0)


def by_training_loss(task: Task, noise_level: float, fits: Fits, first: Solution) -> float:
    """`first` is the solution at the noise level. A larger radius could save only the optimism.

    The plain fit has the least training loss, but on new rows it is off by half its optimism.
    """

    def loss_at(radius: float) -> float:
        solution = first if radius == noise_level and is_close else fits.trial(radius)
        return training_loss(fits.form(radius), solution) - _floor(task)

    is_close = first.gap is not None and first.gap <= TIED_SHARE / 100  # tol may be loose
    *radii, smallest = [noise_level * multiple for multiple in _multiples(task) if multiple <= 1]
    least, optimism = loss_at(smallest / 1000), _optimism(task)
    share = optimism / (1 - optimism) / 2 if optimism < 2 / 3 else 1
    for radius in radii:
        loss = loss_at(radius)
        if loss - least <= max(
            share * abs(loss), _caution(task), _least_difference(task, loss, first).item()
        ):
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


def _caution(task: Task) -> float:
    """What each halving or doubling must gain for labels.

    Where no row happens to mix the classes, the loss would otherwise fall for ever.
    """
    if not task.target.has_labels:
        return 0.0
    least_share = LEAST_SHARE_GAINED * min(_entropy(task), 1)
    return max(LEAST_TOTAL_GAIN / task.data.effective_rows, least_share)


def _least_difference(task: Task, loss: Array | float, solution: Solution) -> Array:
    """By which a loss must exceed the least one so as not to tie with it.

    Half a row's share is too little, so a quantile beyond the data is not judged by the last row.
    Exact fits tie too, whatever the solver has left of their losses.
    """
    share = TIED_SHARE if task.target.has_labels else max(TIED_SHARE, 0.5 / slope_noise(task).rows)
    return np.maximum(share * np.abs(loss), 100 * solution.close_fit)

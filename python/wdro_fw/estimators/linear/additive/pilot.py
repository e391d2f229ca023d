"""A trial fit on some of the rows, whose errors show where a curve should bend."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from wdro_fw.contracts.loss import LinkedLoss, Loss
from wdro_fw.contracts.solver import Settings
from wdro_fw.data.arrays import Array
from wdro_fw.losses.classification import Logistic
from wdro_fw.losses.regression import Squared
from wdro_fw.modelling.problem import Problem, linear_task
from wdro_fw.radius.automatic import NO_FOLDS
from wdro_fw.radius.grid import slopes

# The slope of a loss with a kink is averaged over this share of the typical residual.
SLOPE_WIDTH = 0.3
# Residuals below this share of the spread of y are the solver's, and say nothing of the data.
EXACT = 1e-5
# This share of the residuals may be gross errors, which must not set the price of a knot.
GROSS_SHARE = 0.02


def pilot_loss(loss: Loss, has_labels: bool) -> Loss:
    """One that the default ball takes, and that gives labels a probability."""
    if has_labels:
        return Logistic()
    is_taken = isinstance(loss, LinkedLoss) or loss.power or math.isfinite(loss.lipschitz)
    return loss if is_taken else Squared()


@dataclass(frozen=True)
class Pilot:
    """`slopes[k, i]` is the slope of row i's loss in its score k, and has `variances[k, i]`.

    `effects` are the sizes of the standardised coefficients. A coefficient that fits only noise
    lowers the sum of the `losses` by about the `stakes` of the rows that it acts on.
    """

    losses: Array
    slopes: Array
    variances: Array
    effects: Array
    stakes: Array | float

    @classmethod
    def fit(cls, loss: Loss, X: Any, y: Array, weight: Array, n_threads: int) -> Self:
        problem = Problem(
            loss, (X, y), sample_weight=weight, cv=NO_FOLDS, standardize=True, n_threads=n_threads
        )
        task, model = linear_task(problem), problem._solve("auto", Settings(), False).linear_model
        data, loss, a = task.data, task.loss, task.arguments(*model)
        effects = np.abs(np.atleast_2d(model.coef)).max(axis=0) * data.spread(True)
        losses = task.losses(a)
        if task.target.scores_each_class:
            p, is_own = loss.probability(a).T, data.y == np.arange(a.shape[1])[:, None]
            return cls(losses, p - is_own, p * (1 - p) + 1e-6, effects, (a.shape[1] - 1) / 2)
        if task.target.has_labels:
            wrong = loss.probability(a)[None, :, 0]
            return cls(losses, -data.y * wrong, wrong * (1 - wrong) + 1e-6, effects, 1 / 2)
        if isinstance(loss, LinkedLoss):
            slope = slopes(task, a, 1e-5)[None]
            bend = (slopes(task, a + 1e-3, 1e-5) - slopes(task, a - 1e-3, 1e-5)).clip(0) / 2e-3
            # As below, with the variance that the curvature implies in place of the mean.
            dispersion = data.mean_of(slope[0] ** 2) / (data.mean_of(bend) or 1)
            variance = (slope**2 + dispersion * bend) / 2 + 1e-300
            return cls(losses, slope, variance, effects, dispersion / 2)

        is_off = np.abs(a) > EXACT * data.robust_target_spread(True) / data.target_scale
        if not is_off.any() or np.ptp(data.y) == 0:
            return cls(losses, np.empty((0, a.size)), np.empty((0, a.size)), effects, 0)
        sizes, levels = np.abs(a[is_off]), np.array([0.5, 1 - GROSS_SHARE]) - 1e-9
        typical, gross = np.quantile(sizes, levels, weights=weight[is_off], method="inverted_cdf")
        slope = slopes(task, a, SLOPE_WIDTH * typical)[None]
        # Half of a row's variance is its own, so that a few large slopes cannot place a knot.
        variance = (slope**2 + (data.mean_of(slope[0] ** 2) or 1)) / 2
        stakes = loss.value(a.clip(-gross, gross)) - loss.value(np.zeros(1))
        return cls(losses, slope, variance, effects, stakes)

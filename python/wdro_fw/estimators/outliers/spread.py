"""Learns how the size of the residuals depends on the features."""

from typing import Any

import numpy as np

from wdro_fw.data.arrays import Array, Mask
from wdro_fw.estimators.linear.regression import DRORegressor
from wdro_fw.estimators.outliers.band import Spread, with_center
from wdro_fw.estimators.outliers.design import light_radius, some_rows, unusual_counts
from wdro_fw.estimators.outliers.widths import MOST_ERRORS
from wdro_fw.losses.regression import Pinball

MOST_ROWS = 20_000
LEAST_ROWS = 50
# A level with fewer rows gets no spread of its own, which its outliers would set.
LEAST_ROWS_PER_LEVEL = 20
# Above the median, a quantile of log |residual| is less noisy, and still clear of the errors.
LEVEL = 0.7
# The variance of that quantile's estimate from one normal residual.
NOISE = 1.0
# As shares of the lower quartile of the residuals, and of the widths of the tightest sixth of rows.
SIZE_FLOOR, NARROWEST = 0.2, 0.25
# What an exact fit counts. So a group gets a narrow range if its response is fixed, and not if it
# only often lies at a limit of detection.
TIE_WEIGHT = 0.25


def row_weights(y: Array, is_missed: Mask, is_exact: Mask, step: float, n_slopes: int) -> Array:
    """How much each residual says of the scatter of rows like it."""
    values, counts = np.unique(y, return_counts=True)
    # A value that many rows share among distinct ones is a limit or a default, not a measurement.
    is_heap = np.isin(y, values[counts > MOST_ERRORS * y.size]) & (not step)
    # A fit passes through about as many rows as it has coefficients, whatever their spread.
    has_ties = is_exact.sum() > 2 * (n_slopes + 1)
    return np.asarray((is_missed & ~is_heap) + TIE_WEIGHT * has_ties * is_exact)


def learn_spread(
    X: Any, center: Array, residuals: Array, weight: Array, n_threads: int | None
) -> Spread | None:
    """None if the features explain no more of the sizes than chance would."""
    rows = np.flatnonzero(weight)
    rows = rows[some_rows(rows.size, MOST_ROWS)]
    if rows.size < LEAST_ROWS or not np.quantile(np.abs(residuals[rows]), 0.99):
        return None
    X, sizes = X[rows], np.abs(residuals[rows])
    columns = np.flatnonzero(unusual_counts(X) >= LEAST_ROWS_PER_LEVEL)
    features = with_center(X, columns, center[rows])
    # Rounded, since tied residuals differ by the solver's error, which is not worth a fit.
    unit = np.quantile(sizes[sizes > 1e-4 * np.quantile(sizes, 0.99)], 0.25)
    logs = np.log(sizes / unit + SIZE_FLOOR).round(3)
    radius = light_radius(features)
    regressor = DRORegressor(Pinball(LEVEL), radius=radius, smooth=True, n_threads=n_threads)
    predicted = regressor._fit(features, logs, weight[rows], advise=False).predict(features)

    low, tight, middle, high = np.quantile(predicted, [0.005, 1 / 6, 0.5, 0.995]).tolist()
    # James and Stein's shrinkage: take away what that many coefficients would find in noise.
    explained = rows.size * float(predicted.clip(low, high).var())
    chance = NOISE * (regressor.coef_.size + 2)
    if explained <= chance:
        return None
    strength = 1 - chance / explained
    least, usual, most = np.exp(strength * (np.array([low, tight, high]) - middle)).tolist()
    return Spread(regressor, columns, middle, strength, max(least, NARROWEST * usual), most)

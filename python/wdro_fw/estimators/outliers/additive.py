"""The model for many rows: a power of y, a curve per column, and widths that follow the row."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from wdro_fw.data.arrays import Array, Mask
from wdro_fw.estimators.linear.regression import DRORegressor
from wdro_fw.estimators.outliers.band import Band, center_limits
from wdro_fw.estimators.outliers.design import some_rows
from wdro_fw.estimators.outliers.simple import refit
from wdro_fw.estimators.outliers.spread import learn_spread
from wdro_fw.estimators.outliers.transformation import Transformation, most_likely, roots_and_logs
from wdro_fw.estimators.outliers.widths import (
    CLEAR_OUTLIER,
    robust_scale,
    side_widths,
    step_of,
    typical_deviation,
)
from wdro_fw.losses.regression import Pinball
from wdro_fw.radius.parameter import is_automatic

TRIAL_ROWS = 4000
# A residual below this share of the response's deviation is an exact fit.
EXACT = 1e-4
# Misses of an otherwise exact fit are errors if they are under this share of all rows,
RARE_SHARE = 0.02
# or under this share of the rows that lack the commonest response.
RARE_SHARE_OF_VARIED = 0.12
# A value or an exact fit is a kind of row of its own from this share on.
HEAP_SHARE = 0.05
# From this share on, zeros that the features do not explain are no errors.
USUAL_ZEROS = 0.08
# The automatic radius serves the mean loss, and pulls a small level towards the others. Beyond this
# many rows for each coefficient the last fit takes less of it, down to this share.
FEW_ROWS, LEAST_RADIUS_SHARE = 25, 1 / 8


def fit_additive(
    template: DRORegressor, X: Any, y: Array, weight: Array
) -> tuple[DRORegressor, Band, float]:
    """The fitted regressor, its band, and the scale of the residuals in the units of y."""
    transformation, regressor = _best_transformation(template, X, y, weight)
    z = transformation(y)
    predicted = regressor.predict(X)
    is_trusted = weight > 0.5
    band = Band(1, 1, *center_limits(transformation, y, predicted, is_trusted), transformation)
    center = band.center(predicted)
    is_telling = _shows_spread(X, y, _is_missed(z, center), regressor.n_threads)
    spread = learn_spread(X, center, z - center, is_telling & is_trusted, regressor.n_threads)
    factor = spread(X, center) if spread else np.ones(y.size)
    band = _with_widths(replace(band, spread=spread), y, center, factor)

    # As in the simple model, a second fit leaves out the outliers and trusts the rest in full.
    is_normal = np.abs(band.widened(predicted, factor).scores(z)) <= CLEAR_OUTLIER
    is_stray_zero = (y == 0) & _is_missed(z, center)
    if _are_apart(is_stray_zero, is_normal, np.abs(z - center) / factor, y != 0):
        band, is_normal = replace(band, passes_zero=True), is_normal & ~is_stray_zero
    share = 1.0
    if is_automatic(template.radius):
        share = float(np.clip(FEW_ROWS * regressor.coef_.size / y.size, LEAST_RADIUS_SHARE, 1))
    if share < 1 or (is_normal != weight).any():
        predicted = refit(regressor, X, z, is_normal, share).predict(X)
    lowest, highest = center_limits(transformation, y, predicted, is_normal)
    band = replace(band, lowest=lowest, highest=highest)
    center = band.center(predicted)
    band = _with_widths(band, y, center, spread(X, center) if spread else factor)
    residuals = (y - transformation.invert(center))[is_normal]
    return regressor, band, robust_scale(residuals, y[is_normal], regressor.coef_.size + 1)


def _best_transformation(
    template: DRORegressor, X: Any, y: Array, weight: Array
) -> tuple[Transformation, DRORegressor]:
    """With the regressor of the transformed response, fitted on all rows."""
    rows = some_rows(y.size, TRIAL_ROWS)
    few, target, trust = X[rows], y[rows], weight[rows]
    # Only this fit warns of a constant model, since it alone can quote values of y.
    fits = {Transformation(): clone(template)._fit(few, target, trust, is_draft=True)}
    expected = {Transformation(): fits[Transformation()].predict(few)}
    is_varied = np.ptp(expected[Transformation()]) > EXACT * typical_deviation(target)
    # A support bounds y in its own units.
    is_free = getattr(template.ambiguity, "support", None) is None
    if is_varied and is_free and np.unique(target).size > 2:
        for other in roots_and_logs(target):
            fits[other] = clone(template)._fit(
                few, other(target), trust, advise=False, is_draft=True
            )
            expected[other] = fits[other].predict(few)
    best = most_likely(target, expected) if len(fits) > 1 else Transformation()
    return best, fits[best]._fit(X, best(y), weight, advise=False)


def _shows_spread(X: Any, y: Array, is_missed: Mask, n_threads: int | None) -> Mask:
    """The rows whose residuals say how widely rows like them scatter.

    One value that many rows have whatever their features, such as a zero, does not. Nor does an
    exact fit, unless it is the rule for such rows, as it is for a fixed dose.
    """
    if step_of(y, is_missed):
        return is_missed
    values, counts = np.unique(y[is_missed], return_counts=True)
    is_telling = is_missed & ~np.isin(y, values[counts >= HEAP_SHARE * y.size])
    if is_missed.mean() > 1 - HEAP_SHARE or not is_missed.any():
        return is_telling
    rows, model = some_rows(y.size, TRIAL_ROWS), DRORegressor(Pinball(0.9), n_threads=n_threads)
    is_fixed = model._fit(X[rows], is_missed[rows], advise=False, is_draft=True).predict(X) < 0.1
    return np.asarray(is_telling | (is_fixed & ~is_missed))


def _are_apart(is_zero: Mask, is_normal: Mask, sizes: Array, is_other: Mask) -> bool:
    """Whether many zeros lie far from the other responses of rows like theirs."""
    if is_zero.mean() < USUAL_ZEROS or not is_other.any():
        return False
    is_far = np.median(sizes[is_zero]) > 2 * CLEAR_OUTLIER * np.median(sizes[is_other])
    return bool(is_far or np.mean(is_zero & ~is_normal) > RARE_SHARE / 2)


def _is_missed(z: Array, center: Array) -> Mask:
    return np.asarray(np.abs(z - center) > EXACT * typical_deviation(z))


def _with_widths(band: Band, y: Array, center: Array, factor: Array) -> Band:
    """Rows that are fitted exactly, as many are with ties, say nothing of the widths."""
    z = band.transformation(y)
    is_missed = _is_missed(z, center) & ~(band.passes_zero & (y == 0))
    band = replace(band, step=step_of(y, is_missed))
    n_varied = y.size - np.unique(y, return_counts=True)[1].max()
    if is_missed.sum() <= max(RARE_SHARE * y.size, RARE_SHARE_OF_VARIED * n_varied):
        width = EXACT * typical_deviation(z)
        return replace(band, below=width, above=width, spread=None)
    below, above = side_widths(((z - center) / factor)[is_missed], RARE_SHARE * y.size)
    return replace(band, below=below, above=above)

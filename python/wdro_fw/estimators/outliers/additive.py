"""The model for many rows: a power of y, a curve per column, and widths that follow the row."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from wdro_fw.data.arrays import Array, Mask
from wdro_fw.estimators.linear.regression import DRORegressor
from wdro_fw.estimators.outliers.band import Band, RowBands, center_limits
from wdro_fw.estimators.outliers.design import some_rows
from wdro_fw.estimators.outliers.ranges import seen_ranges
from wdro_fw.estimators.outliers.simple import refit
from wdro_fw.estimators.outliers.spread import learn_spread
from wdro_fw.estimators.outliers.transformation import Transformation, logarithm, most_likely
from wdro_fw.estimators.outliers.widths import (
    CLEAR_OUTLIER,
    MOST_ERRORS,
    RARE_SHARE,
    robust_scale,
    side_widths,
    step_of,
    typical_deviation,
)
from wdro_fw.radius.parameter import is_automatic

TRIAL_ROWS = 4000
# A residual below this share of the response's deviation is an exact fit.
EXACT = 1e-4
# A value is small beside another if it is under this share of it.
SMALL = 0.15
# From this share on, zeros are a kind of row of their own, however far the other values lie.
MOST_WRONG_ZEROS = 1 / 3


def fit_additive(
    template: DRORegressor, X: Any, y: Array, is_trusted: Mask
) -> tuple[DRORegressor, Band, float]:
    """The fitted regressor, its band, and the scale of the residuals in the units of y.

    A draft on the trusted rows judges all rows. The final fit takes those that passed, so a curve
    follows a long tail that continues it, and never bends to rows that lie apart.
    """
    transformation, regressor = _draft(template, X, y, is_trusted)
    blank, is_code = _blank_band(transformation, y)
    draft = _with_extent(blank, X, y, is_trusted, np.ones(y.size, bool))
    _, is_sound = _measured(draft, regressor, X, y, is_trusted, is_code, learns_spread=False)

    refit(regressor, X, transformation(y), is_sound)
    band = _with_extent(blank, X, y, is_trusted | is_sound, is_sound)
    band, is_sound = _measured(band, regressor, X, y, is_trusted | is_sound, is_code)
    residuals = (y - transformation.invert(band.center(regressor.predict(X))))[is_sound]
    return regressor, band, robust_scale(residuals, y[is_sound], regressor.coef_.size + 1)


def _draft(
    template: DRORegressor, X: Any, y: Array, is_trusted: Mask
) -> tuple[Transformation, DRORegressor]:
    """y itself or its logarithm, with its regressor on the trusted rows."""
    rows = np.flatnonzero(is_trusted)
    rows = rows[some_rows(rows.size, TRIAL_ROWS)]
    few, target, best = X[rows], y[rows], Transformation()
    # Only this fit warns of a constant model, since it alone can quote values of y.
    fits = {best: clone(template)._fit(few, target, is_draft=True)}
    # A support bounds y in its own units.
    if getattr(template.ambiguity, "support", None) is None and np.unique(target).size > 2:
        log = logarithm(target)
        fits[log] = clone(template)._fit(few, log(target), advise=False, is_draft=True)
        best = most_likely(target, {scale: fit.predict(few) for scale, fit in fits.items()})
    if rows.size < is_trusted.sum() or is_automatic(template.radius):
        fits[best]._fit(X, best(y), is_trusted, advise=False)
    return best, fits[best]


def _blank_band(transformation: Transformation, y: Array) -> tuple[Band, Mask]:
    """What the signs of y settle, and the rows that hold a code, such as 0 or -1, not an amount."""
    band = Band(1, 1, transformation=transformation, floor=0.0 if y.min() >= 0 else -np.inf)
    smallest = float(np.quantile(np.abs(y[y != 0]), 0.01)) if y.any() else 0
    if smallest <= 1.01 * step_of(y, np.ones(y.size, bool)):  # a count, whose zero is just a value
        return band, np.zeros(y.size, bool)
    if np.unique(y[y < 0]).size > 1 or np.mean(y < 0) > MOST_ERRORS:
        return band, y == 0
    return replace(band, floor=0.0, lower_scale=Transformation(0.0, SMALL * smallest)), y <= 0


def _with_extent(band: Band, X: Any, y: Array, in_x: Mask, in_y: Mask) -> Band:
    lowest, highest = center_limits(band.transformation, y[in_y & (y >= band.floor)])
    return replace(band, lowest=lowest, highest=highest, ranges=seen_ranges(X[in_x]))


def _measured(
    band: Band,
    regressor: DRORegressor,
    X: Any,
    y: Array,
    is_used: Mask,
    is_code: Mask,
    learns_spread: bool = True,
) -> tuple[Band, Mask]:
    """The band with the widths of the used rows, and all the rows that lie within it."""
    z, center = band.transformation(y), band.center(regressor.predict(X))
    exact = EXACT * typical_deviation(z)
    is_missed = np.abs(z - center) > exact
    is_stray = is_code & is_missed
    # Where a response is mostly zero, errors are counted against the other rows.
    is_telling = is_used & ~is_stray & (is_missed | (y != 0))
    is_missed &= is_telling
    step, most_errors = step_of(y, is_missed), MOST_ERRORS * is_telling.sum()
    if is_missed.sum() <= max(most_errors, RARE_SHARE * y.size):
        # The fit is exact but for errors. Only a count or a flag may still be off by one.
        band = replace(band, below=exact, above=exact, step=float(step == 1))
    else:
        if learns_spread:
            spread = learn_spread(X, center, z - center, is_telling, regressor.n_threads)
            band = replace(band, spread=spread)
        deviations = band.deviations(center, y) / (band.spread(X, center) if band.spread else 1)
        below, above = side_widths(deviations[is_missed], most_errors)
        band = replace(band, below=below, above=above, step=step)

    bands = band.around(regressor, X)
    is_sound = (np.abs(band.scores(bands, y)) <= CLEAR_OUTLIER) & ~is_stray
    if (is_zero := is_stray & (y == 0)).any():
        band = replace(band, passes_zero=_are_usual(is_zero, band, bands, y))
    return band, is_sound if is_sound.any() else is_used


def _are_usual(is_zero: Mask, band: Band, bands: RowBands, y: Array) -> bool:
    """Whether zeros that the features do not explain are values, like a cost, or stand for none.

    They are values if a small one would pass in their place. The more of them there are, and the
    nearer to zero other rows come, the less small it need be.
    """
    low, high = np.quantile(np.abs(y[y != 0]), [0.01, 0.99])
    fraction = is_zero.mean() * (4 if low < SMALL * high else 2)
    scores = band.scores(bands, min(fraction, 1) * band.transformation.invert(bands.center))
    would_pass = np.median(np.abs(scores[is_zero])) <= CLEAR_OUTLIER
    return bool(would_pass or is_zero.mean() > MOST_WRONG_ZEROS)

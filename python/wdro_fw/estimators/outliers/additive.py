"""The model for many rows: a power of y, a curve per column, and widths that follow the row."""

from copy import copy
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
from wdro_fw.estimators.outliers.spread import learn_spread, row_weights
from wdro_fw.estimators.outliers.transformation import Transformation, logarithm, most_likely
from wdro_fw.estimators.outliers.widths import (
    CLEAR_OUTLIER,
    MOST_ERRORS,
    robust_scale,
    side_widths,
    step_of,
    typical_deviation,
)
from wdro_fw.radius.parameter import is_automatic

TRIAL_ROWS = 4000
# A residual below this share of the response's deviation is an exact fit.
EXACT = 1e-4
# Where a response is mostly zero, this share of all rows may still be errors.
RARE_SHARE = 0.02
# A value is small beside another if it is under this share of it.
SMALL = 0.15
# Added to a count before ratios are taken. With less, its zeros would lie across a gap.
COUNT_OFFSET = 2
# Beyond this share zeros are no errors: where other rows have small values, and where none has.
MOST_WRONG_ZEROS = {True: 1 / 8, False: 1 / 3}


def fit_additive(
    template: DRORegressor, X: Any, y: Array, is_trusted: Mask
) -> tuple[DRORegressor, Band, float]:
    """The fitted regressor, its band, and the scale of the residuals in the units of y.

    A draft on the trusted rows judges all rows. The final fit takes those that passed, so a curve
    follows a long tail that continues it, and never bends to rows that lie apart.
    """
    transformation, regressor = _draft(template, X, y, is_trusted)
    blank, is_code = _blank_band(transformation, y)
    seen = seen_ranges(X[is_trusted])
    # With no ratios, so that the origin of y plays no part in the centre.
    draft = _with_limits(replace(blank, ranges=seen, lower_scale=None), y)
    center = draft.center(regressor.predict(X))
    draft, is_stray = _with_widths(draft, center, X, y, is_trusted, is_code)
    is_sound = _passes(draft, regressor, X, y) & ~is_stray
    is_sound = is_sound if is_sound.any() else is_trusted.copy()
    if (odd := np.flatnonzero(~is_sound & ~is_trusted & ~is_code)).size:
        # Beyond its rows a curve may also level off, or go on like the straight fit.
        few = some_rows(y.size, TRIAL_ROWS)
        line = copy(regressor).set_params(smooth=False)
        refit(line, X[few], transformation(y[few]), is_trusted[few])
        is_sound[odd] = _passes(draft, regressor, seen.damped(X[odd]), y[odd])
        is_sound[odd] |= _passes(draft, line, X[odd], y[odd])

    refit(regressor, X, transformation(y), is_sound)
    band = _with_limits(replace(blank, ranges=seen.widened()), y[is_sound])
    center = band.center(regressor.predict(X))
    band, is_stray = _with_widths(band, center, X, y, is_trusted | is_sound, is_code, regressor)
    if (is_zero := is_stray & (y == 0)).any():
        bands = band.around(regressor, X[is_zero])
        band = replace(band, passes_zero=_are_usual(band, bands, y))
    residuals = (y - transformation.invert(center))[is_sound]
    return regressor, band, robust_scale(residuals, y[is_sound], regressor.coef_.size + 1)


def _passes(band: Band, regressor: DRORegressor, X: Any, y: Array) -> Mask:
    return np.asarray(np.abs(band.scores(band.around(regressor, X), y)) <= CLEAR_OUTLIER)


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
        basis = fits[best].basis_
        fits[best]._fit(X, best(y), is_trusted, advise=False, curves=basis and basis.curves)
    return best, fits[best]


def _blank_band(transformation: Transformation, y: Array) -> tuple[Band, Mask]:
    """What the signs of y settle, and the rows that hold a code, such as 0 or -1, not an amount."""
    smallest = float(np.quantile(np.abs(y[y != 0]), 0.01)) if y.any() else 1
    # A count's zero is a value like the others.
    is_count = smallest <= 1.01 * step_of(y, np.ones(y.size, bool))
    band = Band(1, 1, transformation=transformation)
    has_code = not is_count and np.unique(y[y < 0]).size == 1 and np.mean(y < 0) <= MOST_ERRORS
    if y.min() >= 0 or has_code:
        ratios = Transformation(0.0, smallest * (COUNT_OFFSET if is_count else SMALL))
        band = replace(band, floor=0.0, lower_scale=ratios)
    return band, (y < band.floor) | ((y == 0) & (not is_count))


def _with_limits(band: Band, y: Array) -> Band:
    lowest, highest = center_limits(band.transformation, y[y >= band.floor])
    return replace(band, lowest=lowest, highest=highest)


def _with_widths(
    band: Band,
    center: Array,
    X: Any,
    y: Array,
    is_used: Mask,
    is_code: Mask,
    final: DRORegressor | None = None,
) -> tuple[Band, Mask]:
    """The band of the used rows, and the codes that the centre does not explain.

    Only the band of the `final` fit gets a spread.
    """
    z = band.transformation(y)
    exact = EXACT * typical_deviation(z)
    is_missed = np.abs(z - center) > exact
    is_stray = is_code & is_missed
    # Where a response is mostly zero, errors are counted against the other rows.
    is_telling = is_used & ~is_stray & (is_missed | (y != 0))
    is_missed &= is_telling
    step, most_errors = step_of(y, is_missed), MOST_ERRORS * is_telling.sum()
    if is_missed.sum() <= max(most_errors, RARE_SHARE * y.size):
        # The fit is exact but for errors. Only a count or a flag may still be off by one.
        return replace(band, below=exact, above=exact, step=float(step == 1)), is_stray
    if final is not None:
        weight = row_weights(y, is_missed, is_telling & ~is_missed, step, final.coef_.size)
        band = replace(band, spread=learn_spread(X, center, z - center, weight, final.n_threads))
    deviations = band.deviations(center, y) / (band.spread(X, center) if band.spread else 1)
    below, above = side_widths(deviations[is_missed], most_errors)
    return replace(band, below=below, above=above, step=step), is_stray


def _are_usual(band: Band, bands: RowBands, y: Array) -> bool:
    """Whether zeros that the features do not explain are values, like a cost, or stand for none.

    `bands` are those of their rows. They are values if they are too many for errors, or if a small
    value would pass in their place: the more of them, the larger, up to half of the expected one.
    """
    low, high = np.quantile(np.abs(y[y != 0]), [0.01, 0.99])
    share = bands.center.size / y.size / MOST_WRONG_ZEROS[bool(low < SMALL * high)]
    scores = band.scores(bands, share / 2 * band.transformation.invert(bands.center))
    return bool(share > 1 or np.median(np.abs(scores)) <= CLEAR_OUTLIER)

"""The model for few rows: one straight fit and one width."""

from typing import Any

import numpy as np

from wdro_fw.data.arrays import Array, Mask
from wdro_fw.estimators.linear.regression import DRORegressor
from wdro_fw.estimators.outliers.band import Band, center_limits
from wdro_fw.estimators.outliers.transformation import Transformation
from wdro_fw.estimators.outliers.widths import CLEAR_OUTLIER, robust_scale

ROWS_PER_COEFFICIENT = 10


def fit_simple(
    regressor: DRORegressor, X: Any, y: Array, weight: Array
) -> tuple[DRORegressor, Band, float]:
    """The fitted regressor, its band, and the scale of the residuals."""
    n_coefficients = X.shape[1] + 1
    residuals = y - regressor.fit(X, y, weight).predict(X)
    scale = robust_scale(residuals, y, n_coefficients)

    # Outliers on one side shift a median and widen a median-based scale, which hides the
    # milder ones. With enough rows, a second fit leaves out those that the first one found,
    # and trusts the rest in full, however unusual their features.
    is_normal = np.abs(residuals) <= CLEAR_OUTLIER * scale
    if not is_normal.all() and is_normal.sum() >= ROWS_PER_COEFFICIENT * n_coefficients:
        residuals = y - refit(regressor, X, y, is_normal).predict(X)
        is_normal = np.abs(residuals) <= CLEAR_OUTLIER * scale
        scale = robust_scale(residuals[is_normal], y[is_normal], n_coefficients)
    limits = center_limits(Transformation(), y[is_normal])
    return regressor, Band(scale, scale, *limits, floor=0.0 if y.min() >= 0 else -np.inf), scale


def refit(regressor: DRORegressor, X: Any, y: Array, is_kept: Mask) -> DRORegressor:
    """On some of the rows, at the radius that was chosen before."""
    return regressor.set_params(radius=regressor.radius_)._fit(X, y, is_kept, advise=False)

"""Robust standard deviations of residuals, and the ties that would make them zero."""

import numpy as np
from scipy.special import ndtri

from wdro_fw.data.arrays import Array, Mask
from wdro_fw.data.dataset import NORMAL_MAD
from wdro_fw.data.rounding import ROUNDING

CLEAR_OUTLIER = 3.0
# The quantile of a side's residuals that sets its width, with and without a cluster of errors.
BODY_LEVEL, TAIL_LEVEL = 0.7, 0.9
# Between two and three widths lie 4.3% of normal residuals.
MOST_SHOULDER_SHARE = 0.07
# Residuals beyond this many widths have no say in the width.
FAR = 4.5
NEGLIGIBLE = 1e-5


def typical_deviation(y: Array) -> float:
    """The median distance from the median, over the values that differ from it."""
    some = y[:: y.size // 10_000 + 1]
    spread = np.abs(some - np.median(some))
    spread[spread <= ROUNDING * np.abs(some)] = 0
    return float(np.median(spread[spread > 0])) if spread.any() else abs(float(y[0])) or 1.0


def robust_scale(residuals: Array, y: Array, n_coefficients: int) -> float:
    # A median fit passes through about as many rows as it has coefficients, so those are left out.
    sizes = np.abs(residuals)
    left_out = min(n_coefficients, sizes.size // 2)
    median = float(np.quantile(sizes, (1 + left_out / max(sizes.size - 1, 1)) / 2))
    typical = typical_deviation(y)
    if median > NEGLIGIBLE * typical:
        return median / NORMAL_MAD
    # Most rows fit exactly, as with small counts. The others then set the scale, less the largest
    # for as long as they stand out, so that a gross error cannot hide a small one.
    sizes = np.sort(sizes)
    scales = np.sqrt(np.cumsum(sizes.clip(max=typical) ** 2) / np.arange(1, sizes.size + 1))
    return max(float(scales[sizes <= CLEAR_OUTLIER * scales].max(initial=0)), NEGLIGIBLE * typical)


def side_width(sizes: Array, core: float) -> float:
    """The width of one side, from the sizes of its residuals and the width of the middle.

    A long tail that thins out steadily is the nature of the data, and widens its side. Errors do
    not: beyond a normal-looking shoulder, they are more numerous than the rows on that shoulder.
    """
    sizes = np.sort(sizes)
    start = max(core, float(np.median(sizes)) / NORMAL_MAD)
    narrow = _settled_width(sizes, start, BODY_LEVEL, CLEAR_OUTLIER)
    inner, outer = np.searchsorted(sizes, narrow * np.array([2, CLEAR_OUTLIER]), "right")
    shoulder, beyond = outer - inner, sizes.size - outer
    if shoulder < beyond and shoulder <= MOST_SHOULDER_SHARE * outer + np.sqrt(shoulder):
        return narrow
    return _settled_width(sizes, start, TAIL_LEVEL, FAR)


def _settled_width(ordered: Array, width: float, level: float, reach: float) -> float:
    """The deviation of a half-normal law with the same quantile as the sizes within its reach."""
    counted = -1
    # Each step moves the count the same way, so this ends.
    while counted != (counted := int(np.searchsorted(ordered, reach * width, "right"))):
        width = float(np.quantile(ordered[:counted], level) / ndtri((1 + level) / 2))
    return width


def step_of(y: Array, is_missed: Mask) -> float:
    """The spacing of a response with few values, such as a count, and otherwise zero.

    It is zero too if the rows that the fit missed hold other values than the common ones.
    """
    values, counts = np.unique(y, return_counts=True)
    common = values[counts >= max(3, 0.005 * y.size)]
    if common.size < 2 or 2 * np.isin(y[is_missed], common).sum() <= is_missed.sum():
        return 0.0
    return float(np.diff(common).min())

"""Robust standard deviations of residuals, and the ties that would make them zero."""

import numpy as np
from scipy.special import ndtri

from wdro_fw.data.arrays import Array, Mask
from wdro_fw.data.dataset import NORMAL_MAD
from wdro_fw.data.rounding import ROUNDING

CLEAR_OUTLIER = 3.0
# The largest share of errors that the additive model provides for.
MOST_ERRORS = 1 / 7
# The quantile that measures a side, and its noise beside the median's, times the root of the rows.
TAIL_LEVEL, TAIL_NOISE = 0.9, 0.75
# A side ends in a hump if its tail is this many times as wide as its middle, and its end hardly
# wider than its tail. The quantile of its body then measures it.
HUMP, ABRUPT, END_LEVEL, BODY_LEVEL = 1.45, 1.05, 0.98, 0.7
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


def side_widths(residuals: Array, most_errors: float) -> tuple[float, float]:
    """The widths below and above, of residuals that are not zero."""
    core = _sound_middle(np.sort(np.abs(residuals)), most_errors) / NORMAL_MAD
    below, above = (np.sort(sizes[sizes > 0]) for sizes in (-residuals, residuals))
    return _side_width(below, core, most_errors), _side_width(above, core, most_errors)


def _sound_middle(ordered: Array, most_errors: float) -> float:
    """The median, or a smaller size where errors could reach it. Zero if all could be errors."""
    sound = ordered.size - most_errors
    return float(ordered[int(min(ordered.size / 2, 0.75 * sound))]) if sound > 0 else 0.0


def _side_width(ordered: Array, core: float, most_errors: float) -> float:
    start = max(core, _sound_middle(ordered, most_errors))
    if (sizes := _grown(ordered, start, TAIL_LEVEL)).size == 0:
        return start
    middle, tail = _half_normal_width(sizes, 0.5), _half_normal_width(sizes, TAIL_LEVEL)
    if tail > HUMP * middle and _half_normal_width(ordered, END_LEVEL) < ABRUPT * tail:
        # A long tail would go on. This is a hump of errors, so only the body counts.
        body = _grown(ordered, start, BODY_LEVEL)
        if ordered.size - body.size <= most_errors:
            return max(_half_normal_width(body, BODY_LEVEL), core / 2)
    # A tail that is long up to here is taken to go on so.
    length = np.clip(tail / middle / (1 + TAIL_NOISE / sizes.size**0.5), 1, 2)
    return float(max(tail * length**2, core / 2))


def _grown(ordered: Array, width: float, level: float) -> Array:
    """The sizes that lie within three times their own half-normal width at this quantile.

    They grow from the middle for as long as the sizes go on, so errors across a gap play no part.
    """
    counted = 0
    # Each step moves the count the same way, so this ends.
    while counted != (counted := int(np.searchsorted(ordered, CLEAR_OUTLIER * width, "right"))):
        width = _half_normal_width(ordered[:counted], level)
    return ordered[:counted]


def _half_normal_width(sizes: Array, level: float) -> float:
    """The deviation of a half-normal law with the same quantile."""
    return float(np.quantile(sizes, level) / ndtri((1 + level) / 2))


def step_of(y: Array, is_missed: Mask) -> float:
    """The spacing of a response with few values, such as a count, and otherwise zero.

    It is zero too if the rows that the fit missed hold other values than the common ones.
    """
    values, counts = np.unique(y, return_counts=True)
    common = values[counts >= max(3, 0.005 * y.size)]
    if common.size < 2 or 2 * np.isin(y[is_missed], common).sum() <= is_missed.sum():
        return 0.0
    return float(np.diff(common).min())

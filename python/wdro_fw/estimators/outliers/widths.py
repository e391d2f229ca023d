"""Robust standard deviations of residuals, and the ties that would make them zero."""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from wdro_fw.data.arrays import Array, Mask
from wdro_fw.data.dataset import NORMAL_MAD
from wdro_fw.data.rounding import ROUNDING

CLEAR_OUTLIER = 3.0
# The quantile of a side's residuals that sets its width, with and without a cluster of errors.
BODY_LEVEL, TAIL_LEVEL = 0.7, 0.9
# A span, in widths. It is a gap if so many times more residuals lie beyond it than in it.
GAP, GAP_CONTRAST = (3.0, 5.0), 4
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


def side_widths(residuals: Array, least_rows: float) -> tuple[float, float]:
    """The widths below and above. A side with `least_rows` or fewer gets that of the middle.

    A long tail is the nature of the data, and widens its side. Errors must not, however many they
    are. They are known by lying across a gap, or in a cluster beside residuals that are normal.
    """
    core = float(np.median(np.abs(residuals))) / NORMAL_MAD
    sides = [np.sort(sizes[sizes > 0]) for sizes in (-residuals, residuals)]
    body = _settled_width(np.sort(np.abs(residuals)), core, 0.5, CLEAR_OUTLIER)
    counts = [_Counts.of(sizes, body) for sizes in sides]

    def width(sizes: Array, own: _Counts, other: _Counts) -> float:
        if sizes.size <= least_rows:
            return core
        if own.has_cluster and other.looks_normal:
            return _settled_width(sizes, body, BODY_LEVEL, CLEAR_OUTLIER)
        if own.middle:
            inner = _settled_width(sizes, body, TAIL_LEVEL, GAP[0])
            between, far = np.histogram(sizes, inner * np.array([*GAP, np.inf]))[0]
            if far > GAP_CONTRAST * between:
                return inner
        return _settled_width(sizes, body, TAIL_LEVEL, np.inf)

    below, above = (max(width(sides[k], counts[k], counts[1 - k]), core / 2) for k in (0, 1))
    return below, above


class _Counts(NamedTuple):
    """The residuals of one side up to 1, 2, 3 and 8 widths, and beyond.

    Normal ones put 27% on the flank and 4.3% on the shoulder. A count's noise is its square root.
    """

    middle: int
    flank: int
    shoulder: int
    near: int
    far: int

    @classmethod
    def of(cls, sizes: Array, width: float) -> Self:
        return cls(*np.histogram(sizes, width * np.array([0, 1, 2, 3, 8, np.inf]))[0].tolist())

    @property
    def looks_normal(self) -> bool:
        is_round = self.flank + math.sqrt(self.flank) >= 0.22 * sum(self)
        is_thin = self.shoulder - math.sqrt(self.shoulder) <= 0.08 * sum(self)
        return is_round and is_thin and self.near + self.far <= 0.015 * sum(self) + 1

    @property
    def has_cluster(self) -> bool:
        """A tail would thin out from the flank on, and go further."""
        has_dip = self.shoulder <= min(0.5 * self.flank, 1.4 * self.near)
        return self.middle > self.near > 4 * self.far and has_dip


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

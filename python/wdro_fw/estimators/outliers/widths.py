"""Robust standard deviations of residuals, and the ties that would make them zero."""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from wdro_fw.data.arrays import Array, Mask
from wdro_fw.data.dataset import NORMAL_MAD
from wdro_fw.data.rounding import ROUNDING

CLEAR_OUTLIER = 3.0
# The quantiles that measure the body of a side, its tail, and both tails together.
BODY_LEVEL, TAIL_LEVEL, POOLED_LEVEL = 0.7, 0.9, 0.93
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

    The body of each side sets their ratio, which errors on one side hardly move. Long tails are the
    nature of the data, and widen both by one factor.
    """
    core = float(np.median(np.abs(residuals))) / NORMAL_MAD
    sides = [np.sort(sizes[sizes > 0]) for sizes in (-residuals, residuals)]
    middle = _settled_width(np.sort(np.abs(residuals)), core, 0.5, CLEAR_OUTLIER)
    counts = [_Counts.of(sizes, middle) for sizes in sides]
    bodies, tails = np.full(2, core), np.full(2, core)
    for k, sizes in enumerate(sides):
        if sizes.size > least_rows:
            start = max(core, float(np.median(sizes)) / NORMAL_MAD)
            bodies[k] = _settled_width(sizes, start, BODY_LEVEL, CLEAR_OUTLIER)
            is_cluster = counts[k].has_cluster and counts[1 - k].looks_normal
            tails[k] = bodies[k] if is_cluster else _tail_width(sizes, middle)
    bodies = bodies.clip(core / 2)
    standard = np.abs(residuals) / bodies[(residuals > 0).astype(int)]
    factors = tails.clip(core / 2) / bodies
    # Between what the two sides ask for, so that one side's errors cannot set it alone.
    factor = np.clip(_half_normal_width(standard, POOLED_LEVEL), factors.min(), factors.max())
    below, above = (factor * bodies).tolist()
    return below, above


def _tail_width(ordered: Array, start: float) -> float:
    """From all of a side's residuals but those across a gap, which are errors however many."""
    if ordered[0] <= start:
        inner = _settled_width(ordered, start, TAIL_LEVEL, GAP[0])
        between, far = np.histogram(ordered, inner * np.array([*GAP, np.inf]))[0]
        if far > GAP_CONTRAST * between:
            return inner
    return _half_normal_width(ordered, TAIL_LEVEL)


def _half_normal_width(sizes: Array, level: float) -> float:
    """The deviation of a half-normal law with the same quantile."""
    return float(np.quantile(sizes, level) / ndtri((1 + level) / 2))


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
    """The half-normal width of the sizes that lie within `reach` times that same width."""
    counted = -1
    # Each step moves the count the same way, so this ends.
    while counted != (counted := int(np.searchsorted(ordered, reach * width, "right"))):
        width = _half_normal_width(ordered[:counted], level)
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

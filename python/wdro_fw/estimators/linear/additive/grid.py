"""Where a column may have knots, whatever the response."""

from typing import NamedTuple

import numpy as np

from wdro_fw.data.arrays import Array
from wdro_fw.data.rounding import is_rounding

FEWEST_VALUES = 5
MOST_KNOTS, ROWS_PER_KNOT = 19, 10
# The slope of an end piece goes on beyond the data, so it must rest on this many rows.
END_ROWS = 15
# A row is far if it lies this many times the distance between the outer knots beyond them.
FAR = 100


class Grid(NamedTuple):
    """`low` and `high` are the outer knots where far rows lie beyond them, or else infinite.

    Those knots are always taken, so that a far row cannot flatten the rest of the curve.
    """

    knots: Array
    low: float
    high: float


def knot_grid(x: Array, weight: Array, rounding: float, most: int) -> Grid | None:
    """Up to `most` values of x, at quantiles that crowd towards the tails. Weights count rows."""
    values, place = np.unique(x, return_inverse=True)
    if values.size < FEWEST_VALUES:
        return None
    is_new = np.append(True, ~is_rounding(values[:-1], values[1:], rounding))
    values, rows = values[is_new], np.bincount((np.cumsum(is_new) - 1)[place], weight)
    if values.size < FEWEST_VALUES or is_rounding(values[0], values[-1], rounding):
        return None
    # Sums of weights that should be whole are compared clear of their rounding.
    below, total = np.cumsum(rows) - rows, rows.sum() * (1 + 1e-9)
    is_inside = np.minimum(below + 1e-9 * total, total - below - rows) >= END_ROWS
    if not is_inside.any():
        return None
    count = min(int(total / ROWS_PER_KNOT), MOST_KNOTS, most)
    # A value that many rows share, such as 0, must not use up the quantiles.
    for _ in range(4):
        rows = np.minimum(rows, rows.sum() / min(count, values.size))
    levels = (1 - np.cos(np.pi * np.arange(1, count + 1) / (count + 1))) / 2
    found = np.searchsorted(np.cumsum(rows), levels * rows.sum() * (1 - 1e-9))
    first, last = np.flatnonzero(is_inside)[[0, -1]]
    knots = values[np.unique(found.clip(first, last))]
    reach = FAR * (knots[-1] - knots[0]) or np.inf
    low = knots[0] if knots[0] - values[0] > reach else -np.inf
    return Grid(knots, low, knots[-1] if values[-1] - knots[-1] > reach else np.inf)

"""Refuses prices and row numbers where a portfolio needs returns."""

from typing import Any

import numpy as np

from wdro_fw.data.arrays import Array
from wdro_fw.data.checks import some_of

# A price moves by a small share of itself from row to row. A return changes by about its own size.
PRICE_STEP = 0.1
# Interest rates, and returns over windows that overlap, are steady too. So a price must also lie
# above this, or above the second in a table that holds no loss at all.
LEAST_PRICE, LEAST_PRICE_WITHOUT_LOSSES = 3.0, 0.5
# In any order of the rows, a price keeps above this share of its median.
LOWEST_SHARE = 0.05
# In fewer rows, as of decades, one asset can double every time.
FEWEST_SHUFFLED_ROWS = 10
MOST_NAMED = 50


def check_returns(samples: Array, names: list[Any] | None) -> None:
    lowest = samples.min(axis=0)
    suspects = np.flatnonzero(lowest >= 0).tolist()
    if lowest.min() <= 1:  # or else every asset would have doubled in every row
        least = LEAST_PRICE if lowest.min() < 0 else LEAST_PRICE_WITHOUT_LOSSES
        suspects = [j for j in suspects if _is_price(samples[:, j], least)]
    if found := [names[j] if names else j for j in suspects]:
        subject = "Column {} of X looks" if len(found) == 1 else "The columns {} of X look"
        raise ValueError(
            f"{subject.format(some_of(found, MOST_NAMED))} like prices or row numbers, and not "
            "like returns: far above 0, and never a loss. Pass returns as fractions, such "
            "as prices.pct_change().dropna(), and drop any column that is not an asset."
        )


def _is_price(values: Array, least: float) -> bool:
    """For a column with nothing below 0. Row numbers may start at 0."""
    if values.size < 3 or np.count_nonzero(values) < values.size - 1 or np.ptp(values) == 0:
        return False
    level = np.median(values)
    if level >= least and np.median(np.abs(np.diff(values))) <= PRICE_STEP * level:
        return True
    if (values % 1 == 0).all() and np.unique(values).size == values.size:
        return True
    is_high = values.min() >= max(least, 1, LOWEST_SHARE * level)
    return bool(is_high and values.size >= FEWEST_SHUFFLED_ROWS)

"""Which values of each numeric column are ordinary, and which rows a first fit can trust."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.data.matrix import as_dense
from wdro_fw.estimators.outliers.design import MOST_ROWS, non_indicators, some_rows, typical_row
from wdro_fw.estimators.outliers.widths import MOST_ERRORS

# How far a value may go beyond the range that the fit met, as a share of that range.
MARGIN = 0.25
# The fences of a row's leverage and of a cell, as multiples of what errors cannot have set.
ROW_FENCE, CELL_FENCE = 1.5, 2.5
LEAST_GROUP = 3
BLOCK_ENTRIES = 100_000


@dataclass(frozen=True)
class Ranges:
    """A cell of these `columns` is odd if it lies outside [low, high]. `middle` is the median."""

    columns: IndexArray
    low: Array
    middle: Array
    high: Array

    def odd_rows(self, X: Any) -> Mask:
        is_odd, step = np.zeros(X.shape[0], bool), BLOCK_ENTRIES // (self.columns.size + 1) + 100
        for start in range(0, X.shape[0], step):
            cells = as_dense(X[start : start + step][:, self.columns])
            is_odd[start : start + step] = ((cells < self.low) | (cells > self.high)).any(axis=1)
        return is_odd

    def repaired(self, X: Any) -> Any:
        """With the middle in place of each odd cell. Sparse rows stay sparse."""
        cells = as_dense(X[:, self.columns])
        mended = np.where((cells < self.low) | (cells > self.high), self.middle, cells)
        place = sparse.eye_array(X.shape[1], format="csr")[self.columns]
        return X - sparse.csr_array(cells) @ place + sparse.csr_array(mended) @ place


def seen_ranges(X: Any) -> Ranges:
    """A little beyond what these rows hold."""
    columns = non_indicators(X)
    X = X[:, columns]
    low, high = (np.ravel(as_dense(end)).astype(float) for end in (X.min(axis=0), X.max(axis=0)))
    margin = MARGIN * (high - low)
    return Ranges(columns, low - margin, typical_row(X), high + margin)


def trusted_rows(X: Any, leverage: Array) -> Mask:
    """Those whose features are ordinary, both together and one by one."""
    fences = _fences(X)
    is_odd = leverage > max(ROW_FENCE * np.quantile(leverage, 1 - MOST_ERRORS), 1)
    is_odd |= fences.odd_rows(X)
    # A level whose rows are mostly odd, such as a children's ward, explains them.
    levels = X[:, np.setdiff1d(np.arange(X.shape[1]), fences.columns)]
    odd, sizes = (1.0 * is_odd) @ levels, np.ones(is_odd.size) @ levels
    explains = (odd > sizes / 2) & (odd >= LEAST_GROUP)
    return np.asarray(~is_odd | (levels @ (1.0 * explains) > 0))


def _fences(X: Any) -> Ranges:
    """Each side is measured from the median by its own quantile. A tied side has no fence."""
    columns = non_indicators(X)
    cells = as_dense(X[some_rows(X.shape[0], MOST_ROWS)][:, columns]).astype(float)
    least, low, middle, high = np.quantile(cells, [0, MOST_ERRORS, 0.5, 1 - MOST_ERRORS], axis=0)
    bottom, top = middle + CELL_FENCE * (np.array([low, high]) - middle)
    # A positive column is fenced by ratios too, or a hundredth of a skewed one would be inside.
    is_positive = least > 0
    by_ratio = middle[is_positive] * (low[is_positive] / middle[is_positive]) ** CELL_FENCE
    bottom[is_positive] = by_ratio
    bottom[low == middle], top[high == middle] = -np.inf, np.inf
    return Ranges(columns, bottom, middle, top)

"""Which values of each numeric column are ordinary, and which rows a first fit can trust."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.data.matrix import as_dense
from wdro_fw.estimators.outliers.design import MOST_ROWS, non_indicators, some_rows, typical_row
from wdro_fw.estimators.outliers.widths import MOST_ERRORS

# The fences of a row's leverage and of a cell, as multiples of what errors cannot have set.
ROW_FENCE, CELL_FENCE = 1.5, 2.5
MOST_FENCED, LEAST_GROUP = 0.2, 3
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
        """With the middle in place of each odd cell."""
        cells = as_dense(X[:, self.columns])
        is_odd = (cells < self.low) | (cells > self.high)
        return self._replaced(X, cells, np.where(is_odd, self.middle, cells))

    def damped(self, X: Any) -> Any:
        """With the cells of a long tail drawn in, so that they go on from `high` as a logarithm.

        Such a tail ends as many times above `high` as that lies above the middle.
        """
        cells = as_dense(X[:, self.columns])
        with np.errstate(all="ignore"):
            is_tail = (cells > self.high) & (cells / self.high < self.high / self.middle)
            drawn_in = self.high * (1 + np.log(cells / self.high))
        return self._replaced(X, cells, np.where(is_tail & (self.high > 0), drawn_in, cells))

    def _replaced(self, X: Any, cells: Array, others: Array) -> Any:
        """Sparse rows stay sparse."""
        place = sparse.eye_array(X.shape[1], format="csr")[self.columns]
        return X - sparse.csr_array(cells) @ place + sparse.csr_array(others) @ place


def seen_ranges(X: Any, margin: float) -> Ranges:
    """What these rows hold, and that share of it more on each side."""
    columns = non_indicators(X)
    X = X[:, columns]
    ends = X.min(axis=0), X.max(axis=0)
    low, high = (np.ravel(e.toarray() if sparse.issparse(e) else e).astype(float) for e in ends)
    more = margin * (high - low)
    # A positive column stays so, since a zero there often stands for an empty cell.
    bottom = np.where(low > 0, np.maximum(low - more, low / 2), low - more)
    return Ranges(columns, bottom, typical_row(X), high + more)


def trusted_rows(X: Any, leverage: Array) -> Mask:
    """Those whose features are ordinary, both together and one by one."""
    fences = _fences(X[some_rows(X.shape[0], MOST_ROWS)], non_indicators(X))
    is_odd = leverage > max(ROW_FENCE * np.quantile(leverage, 1 - MOST_ERRORS), 1)
    is_odd |= fences.odd_rows(X)
    # A level whose rows are mostly odd, such as a children's ward, explains them.
    levels = X[:, np.setdiff1d(np.arange(X.shape[1]), fences.columns)]
    odd, sizes = (1.0 * is_odd) @ levels, np.ones(is_odd.size) @ levels
    explains = (odd > sizes / 2) & (odd >= LEAST_GROUP)
    return np.asarray(~is_odd | (levels @ (1.0 * explains) > 0))


def _fences(X: Any, columns: IndexArray) -> Ranges:
    """Each side is measured from the median by its own quantile. A tied side has no fence."""
    cells = as_dense(X[:, columns]).astype(float)
    least, low, middle, high = np.quantile(cells, [0, MOST_ERRORS, 0.5, 1 - MOST_ERRORS], axis=0)
    is_positive, reach = least > 0, CELL_FENCE
    while True:
        bottom, top = middle + reach * (np.array([low, high]) - middle)
        # By ratios, or a hundredth of a skewed column's value would be inside.
        bottom[is_positive] = (
            middle[is_positive] * (low[is_positive] / middle[is_positive]) ** reach
        )
        bottom[low == middle], top[high == middle] = -np.inf, np.inf
        fences = Ranges(columns, bottom, middle, top)
        # Among many skewed columns, most rows lie in the tail of one.
        if fences.odd_rows(X).mean() <= MOST_FENCED:
            return fences
        reach *= 1.25

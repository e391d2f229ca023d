"""Which values of each numeric column are ordinary, and which rows a first fit can trust."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.data.matrix import as_dense
from wdro_fw.estimators.outliers.design import MOST_ROWS, non_indicators, some_rows, typical_row
from wdro_fw.estimators.outliers.widths import MOST_ERRORS

# How far a value may go beyond the range that the fit met, as a share of that range.
MARGIN = 0.25
# A row's fence is this many times the leverage that errors cannot have set. A cell's lies this many
# times as far from the median as the quartile, or further if over this share of rows cross one.
ROW_FENCE, CELL_FENCE, MOST_FENCED = 1.5, 4.0, 0.2
# How far a skewed column's tail may go, and how many odd rows a level needs to explain them.
TAIL_REACH, LEAST_GROUP = 2, 3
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

    def widened(self) -> Self:
        """By a margin, or by a long tail. A positive column stays so: 0 often means "empty"."""
        margin = MARGIN * (self.high - self.low)
        low = np.where(self.low > 0, np.maximum(self.low - margin, self.low / 2), self.low - margin)
        return replace(self, low=low, high=np.maximum(self.high + margin, self._tail_end()))

    def damped(self, X: Any) -> Any:
        """With the cells of a long tail drawn in, so that they go on from `high` as a logarithm."""
        cells = as_dense(X[:, self.columns])
        is_tail, span = (cells > self.high) & (cells < self._tail_end()), self.high - self.low
        beyond = np.divide(cells - self.high, span, out=np.zeros(cells.shape), where=is_tail)
        drawn_in = self.high + span * np.log1p(beyond)
        return self._replaced(X, cells, np.where(is_tail, drawn_in, cells))

    def _tail_end(self) -> Array:
        """The more skewed a column, the further its tail may go. A symmetric one has none."""
        below, above = self.middle - self.low, self.high - self.middle
        skew = np.divide(above, below, out=np.ones(above.size), where=below > 0)
        return np.asarray(self.high + TAIL_REACH * above * (skew - 1))

    def _replaced(self, X: Any, cells: Array, others: Array) -> Any:
        """Sparse rows stay sparse."""
        place = sparse.eye_array(X.shape[1], format="csr")[self.columns]
        return X - sparse.csr_array(cells) @ place + sparse.csr_array(others) @ place


def seen_ranges(X: Any) -> Ranges:
    columns = non_indicators(X)
    X = X[:, columns]
    ends = X.min(axis=0), X.max(axis=0)
    low, high = (np.ravel(e.toarray() if sparse.issparse(e) else e).astype(float) for e in ends)
    return Ranges(columns, low, typical_row(X), high)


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
    """Each side is measured from the median by its own quartile. A tied side has no fence."""
    cells = as_dense(X[:, columns]).astype(float)
    low, middle, high = np.quantile(cells, [0.25, 0.5, 0.75], axis=0)
    reach = CELL_FENCE
    while True:
        bottom, top = middle + reach * (np.array([low, high]) - middle)
        bottom[low == middle], top[high == middle] = -np.inf, np.inf
        fences = Ranges(columns, bottom, middle, top)
        # Among many skewed columns, most rows lie in the tail of one.
        if fences.odd_rows(X).mean() <= MOST_FENCED:
            return fences
        reach *= 1.25

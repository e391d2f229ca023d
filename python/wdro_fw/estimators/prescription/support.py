"""Whether a patient resembles any of those who received an action."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wdro_fw._native import core
from wdro_fw.data.arrays import Array, Mask
from wdro_fw.data.dataset import thread_count
from wdro_fw.estimators.prescription.derived import WithDerived
from wdro_fw.kernels import weighted_knn

# In the units of `column_units`.
MARGIN = 0.25
REACH_FACTOR = 1.5
MOST_PROBES = 2000


@dataclass(frozen=True)
class Support(WithDerived):
    """A patient is covered if each feature is within the recipients' range and one of them is near.

    Every column counts, since one that hardly varied among the recipients gets no coefficient.
    """

    rows: Array
    units: Array
    indicators: Mask
    reach: float

    @classmethod
    def of(cls, rows: Array, units: Array, indicators: Mask, n_threads: int | None) -> "Support":
        probes = rows
        if len(rows) > MOST_PROBES:
            probes = rows[np.random.default_rng(0).choice(len(rows), MOST_PROBES, False)]
        to_next = weighted_knn(rows, probes, _metric(units), 2, n_threads=n_threads)[0][:, 1]
        return cls(
            rows, units, indicators, max(REACH_FACTOR * float(np.quantile(to_next, 0.99)), MARGIN)
        )

    @cached_property
    def _tree(self) -> core.SearchTree:
        return core.SearchTree(np.asarray(self.rows, float), _metric(self.units), 1)

    @cached_property
    def _range(self) -> tuple[Array, Array]:
        return self.rows.min(axis=0), self.rows.max(axis=0)

    def covers(self, X: Array, n_threads: int | None) -> Mask:
        is_near = self._tree.has_any(np.asarray(X, float), self.reach, thread_count(n_threads))
        (low, high), (number, flag) = self._range, (~self.indicators, self.indicators)
        x, slack = X[:, number], MARGIN * self.units[number]
        is_near &= ((low[number] - x <= slack) & (x - high[number] <= slack)).all(axis=1)
        # A level that the fit never saw is encoded as an average, between an indicator's values.
        x = X[:, flag]
        rows = np.flatnonzero(((x != low[flag]) & (x != high[flag])).any(axis=1))
        gaps = np.minimum(np.abs(x[rows] - low[flag]), np.abs(x[rows] - high[flag]))
        is_near[rows] &= (gaps <= 1e-6 * np.abs(x[rows])).all(axis=1)
        return is_near


def _metric(units: Array) -> Array:
    return 1 / np.where(units > 0, units, np.inf) ** 2

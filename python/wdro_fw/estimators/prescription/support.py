"""Whether a patient resembles any of those who received an action."""

from dataclasses import dataclass

import numpy as np

from wdro_fw.data.arrays import Array, Mask
from wdro_fw.kernels import weighted_knn

# In the units of `column_units`.
MARGIN = 0.25
REACH_FACTOR = 1.5
MOST_PROBES = 2000


@dataclass(frozen=True)
class Support:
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

    def covers(self, X: Array, n_threads: int | None) -> Mask:
        low, high = self.rows.min(axis=0), self.rows.max(axis=0)
        is_close = np.abs(X - X.clip(low, high)) <= MARGIN * self.units
        # A level that the fit never saw is encoded as an average, between an indicator's values.
        is_known = np.minimum(np.abs(X - low), np.abs(X - high)) <= 1e-6 * np.abs(X)
        is_inside = np.where(self.indicators, is_known, is_close).all(axis=1)
        nearest = weighted_knn(self.rows, X, _metric(self.units), 1, n_threads=n_threads)[0][:, 0]
        return np.asarray(is_inside & (nearest <= self.reach))


def _metric(units: Array) -> Array:
    return 1 / np.where(units > 0, units, np.inf) ** 2

"""How alike the arms are, before and after weighting by the inverse propensity."""

from typing import NamedTuple

import numpy as np

from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.estimators.prescription.learning.scaling import Scaling


class Balance(NamedTuple):
    """The largest difference between two arms' means, over the pooled deviation within the arms."""

    raw: float
    weighted: float


def balance_of(X: Array, action: IndexArray, weights: Array) -> list[Balance]:
    Z = Scaling.of(X)(X)
    arms = [action == a for a in range(action.max() + 1)]
    deviation = np.sqrt(np.mean([Z[arm].var(axis=0, ddof=1) for arm in arms], axis=0)).clip(1e-9)
    raw, weighted = (
        np.ptp([np.average(Z[arm], 0, w[arm]) for arm in arms], axis=0) / deviation
        for w in (np.ones(action.size), weights)
    )
    return list(map(Balance, raw.tolist(), weighted.tolist()))


def effective_sizes(action: IndexArray, weights: Array) -> list[float]:
    """Kish's: how many equally weighted rows would give each arm's mean as precisely."""
    return list((np.bincount(action, weights) ** 2 / np.bincount(action, weights**2)).tolist())

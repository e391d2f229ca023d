"""A mean over patients, with its uncertainty."""

import numpy as np
from scipy.special import ndtri, stdtrit

from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.estimators.report import Estimate as Estimate


def estimate_mean(
    values: Array,
    groups: IndexArray | None,
    confidence: float,
    poor_overlap: float = 0.0,
    least_error: float = 0.0,
) -> Estimate:
    """With groups, the error is the cluster-robust one, and the interval is from Student's t."""
    mean, level = float(values.mean()), (1 + confidence) / 2
    totals = values - mean if groups is None else np.bincount(groups, values - mean)
    error = float(np.sqrt(totals @ totals * totals.size / (totals.size - 1)) / values.size)
    error = max(error, least_error)
    reach = error * float(ndtri(level) if groups is None else stdtrit(totals.size - 1, level))
    return Estimate(mean, error, (mean - reach, mean + reach), poor_overlap)

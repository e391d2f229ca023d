"""A mean over patients, with its uncertainty."""

import numpy as np
from scipy.special import ndtri, stdtrit

from wdro_fw.contracts.task import Task
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.dataset import Dataset
from wdro_fw.estimators.linear.inference.design import Design
from wdro_fw.estimators.linear.inference.information import information
from wdro_fw.estimators.report import Estimate
from wdro_fw.losses.regression import Squared


def estimate_mean(
    values: Array,
    influence: Array,
    groups: IndexArray | None,
    confidence: float,
    poor_overlap: float = 0.0,
    least_error: float = 0.0,
) -> Estimate:
    """Each value is `influence` times its row's outcome, plus the models' predictions.

    With groups, the error is the cluster-robust one, and the interval is from Student's t.
    """
    mean, level = float(values.mean()), (1 + confidence) / 2
    totals = values - mean if groups is None else np.bincount(groups, values - mean)
    error = float(np.sqrt(totals @ totals * totals.size / (totals.size - 1)) / values.size)
    error = max(error, least_error)
    quantile = ndtri(level) if groups is None else stdtrit(group_freedom(influence, groups), level)
    reach = error * float(quantile)
    return Estimate(mean, error, (mean - reach, mean + reach), poor_overlap)


def group_freedom(influence: Array, groups: IndexArray) -> float:
    """Satterthwaite's degrees of freedom, which are few if a few groups have most of the influence.

    They are those of a slope through the origin on `influence`, which weights the outcomes alike.
    """
    if not influence.any():
        return float(groups.max())
    data = Dataset(influence[:, None], np.zeros(influence.size), n_threads=1)
    design = Design(Task(Squared(), data, fit_intercept=False), np.ones(influence.size), groups)
    return float(information(design, []).freedom[0])

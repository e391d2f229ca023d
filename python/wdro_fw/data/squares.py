"""A few rows on which every linear model has the mean squared error that it has on all."""

import math

import numpy as np
from scipy.linalg.lapack import dpstrf

from wdro_fw.data.arrays import Array
from wdro_fw.data.dataset import Dataset
from wdro_fw.data.partitioned.dataset import PartitionedDataset

# Finding them pays if X has this many entries for each one of its covariance matrix.
ENTRIES_PER_COVARIANCE = 8


def with_the_same_squares(data: Dataset, must_be_exact: bool) -> Dataset:
    """Rows in memory stay as they are if they must be exact: a covariance has half their digits."""
    if isinstance(data, PartitionedDataset):
        center, root = data.whole.mean, data.scatter_root()
    elif must_be_exact or data.X.size < ENTRIES_PER_COVARIANCE * (data.n_features + 1) ** 2:
        return data
    else:
        center = np.append(data.mean, data.mean_of(data.y))
        root = _root(_covariance(data, data.y - center[-1]))
    points = center + math.sqrt(len(root)) * np.vstack([root, -root])
    small = Dataset(points[:, :-1], points[:, -1], n_threads=data.n_threads)
    small.take_units(data)
    return small


def _covariance(data: Dataset, y: Array) -> Array:
    scatter = data.rows.scatter_matrix(data.mean, data.weight, data.n_threads)
    with_y = data.rows.multiply_transposed(data.mean, data.weight * y, data.n_threads)[:, None]
    varies = np.append(data.variance > 0, True)
    return np.block([[scatter, with_y], [with_y.T, data.mean_of(y**2)]]) * np.outer(varies, varies)


def _root(covariance: Array) -> Array:
    """By pivoted Cholesky, which stops at the rank."""
    sizes = np.sqrt(covariance.diagonal().clip(0))
    units = np.where(sizes > 0, sizes, 1)
    factor, order, rank, _ = dpstrf(covariance / np.outer(units, units))
    return np.asarray(np.triu(factor)[: max(rank, 1), np.argsort(order)] * sizes)

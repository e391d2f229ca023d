"""The weights of rows."""

from typing import Any

import numpy as np

from wdro_fw.data.arrays import Array
from wdro_fw.data.checks import check_floats


def check_sample_weight(sample_weight: Any, n_rows: int) -> Array:
    if sample_weight is None:
        return np.ones(n_rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weight = check_floats("sample_weight", sample_weight)
    if weight.size != n_rows:
        raise ValueError(f"sample_weight has {weight.size} entries, but X has {n_rows} rows.")
    if weight.min() < 0:
        raise ValueError(f"sample_weight must not be negative; row {weight.argmin()} is.")
    if weight.max() == 0:
        raise ValueError("sample_weight is zero for every row; at least one must be positive.")
    return weight


def are_counts(weight: Array) -> bool:
    return bool(weight.max() < 2**53 and np.array_equal(weight, np.rint(weight)))


def check_shares(sample_weight: Any, n_rows: int) -> Array:
    weight = check_sample_weight(sample_weight, n_rows)
    return weight / weight.max() / np.sum(weight / weight.max())

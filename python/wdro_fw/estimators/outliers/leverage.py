"""How unusual a row's features are, judged so that the unusual rows cannot hide themselves."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import qr
from scipy.special import chdtri

from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.dataset import NORMAL_MAD
from wdro_fw.data.matrix import as_dense
from wdro_fw.data.rounding import rounding_of
from wdro_fw.estimators.outliers.covariance import TAIL, robust_covariance

MOST_ROWS = 10_000
MOST_JOINT_COLUMNS = 50
# The estimator seeks the tightest half of the rows, which a column with more ties would fill.
MOST_TIED_SHARE = 0.3


@dataclass(frozen=True)
class Leverage:
    """A robust distance from the centre, in which 1 is the 97.5% point of normal data.

    The `joint` columns share a minimum covariance determinant estimate. The `single` ones are too
    tied, too many or collinear, and are judged one by one. Indicators are in neither.
    """

    joint: IndexArray
    center: Array
    whitening: Array
    single: IndexArray
    median: Array
    unit: Array

    def __call__(self, X: Any) -> Array:
        squared = np.zeros(X.shape[0])
        width = max(self.joint.size + self.single.size, self.joint.size**2 // 2, 1)
        # Blocks this small stay in the cache, and keep BLAS from starting its threads.
        step = max(100_000 // width, 200)
        for start in range(0, X.shape[0], step):
            block = X[start : start + step]
            white = (as_dense(block[:, self.joint]) - self.center) @ self.whitening
            alone = np.abs(as_dense(block[:, self.single]) - self.median) / self.unit
            squared[start : start + step] = np.maximum(
                np.einsum("ij,ij->i", white, white), alone.max(axis=1, initial=0) ** 2
            )
        return np.sqrt(squared)


def learn_leverage(X: Any) -> Leverage:
    rng, n_rows = np.random.default_rng(0), X.shape[0]
    some = X[np.sort(rng.choice(n_rows, MOST_ROWS, False))] if n_rows > MOST_ROWS else X
    some = some.tocsc() if sparse.issparse(some) else some
    # A sparse column that holds one value at most is an indicator, and is never made dense.
    varied = np.arange(X.shape[1])
    if sparse.issparse(some):
        varied = np.unique(some.tocoo().col[some.data != 1]).astype(np.intp)
    ordered = np.sort(as_dense(some[:, varied]).T, axis=1)
    # What differs from the middle value only by rounding would set the unit, were it counted.
    middle = ordered[:, [ordered.shape[1] // 2]]
    ordered = np.where(
        np.abs(ordered - middle) <= rounding_of(X) / 2 * np.abs(middle), middle, ordered
    )
    has_many = np.count_nonzero(np.diff(ordered, axis=1), axis=1) >= 2
    columns, ordered = varied[has_many], ordered[has_many]

    median = np.median(ordered, axis=1)
    deviations = np.abs(ordered - median[:, None])
    unit = np.array([np.median(row[row > 0]) for row in deviations]) / NORMAL_MAD
    run = max(int(MOST_TIED_SHARE * ordered.shape[1]), 1)
    is_untied = (ordered[:, run:] > ordered[:, :-run]).all(axis=1)
    scaled = (as_dense(some[:, columns]) - median) / unit
    joint, center, whitening = _joint_estimate(scaled, np.flatnonzero(is_untied))

    single = np.setdiff1d(np.arange(columns.size), joint)
    return Leverage(
        columns[joint],
        median[joint] + center * unit[joint],
        whitening / unit[joint, None],
        columns[single],
        median[single],
        unit[single] * np.sqrt(chdtri(1, TAIL / max(single.size, 1))),
    )


def _joint_estimate(Z: Array, candidates: IndexArray) -> tuple[IndexArray, Array, Array]:
    """The columns that are judged together, their centre, and the map to a unit ball."""
    nothing = candidates[:0], np.zeros(0), np.zeros((0, 0))
    if not 0 < candidates.size <= min(MOST_JOINT_COLUMNS, (len(Z) - 1) / 3):
        return nothing
    few = Z[:: len(Z) // 500 + 1, candidates]
    triangle, order = qr(few - few.mean(axis=0), mode="r", pivoting=True)
    joint = np.sort(candidates[order[np.abs(np.diag(triangle)) > 1e-6]])
    if joint.size == 0:
        return nothing
    center, covariance = robust_covariance(Z[:, joint])
    variances, axes = np.linalg.eigh(covariance)
    if not variances[0] > 1e-9 * variances[-1]:
        return nothing
    return joint, center, axes / np.sqrt(chdtri(joint.size, TAIL) * variances)

"""The minimum covariance determinant estimate, by the method of Rousseeuw and Van Driessen.

Each search starts from as few rows as span the space, so that some starts are free of outliers.
scikit-learn's MinCovDet starts from half of the rows, and on small tables its answer depends on
their order.
"""

import numpy as np
from scipy.special import chdtr, chdtri

from wdro_fw.data.arrays import Array

TAIL = 0.025
SEARCH_ROWS = 500
SEARCH_WORK = 3e6


def robust_covariance(Z: Array) -> tuple[Array, Array]:
    """The centre and covariance of the bulk of the rows. The columns must be of size about 1."""
    rng, count = np.random.default_rng(0), Z.shape[1]
    # A small table is sorted, so that the order of its rows plays no part.
    few = Z[rng.permutation(len(Z))[:SEARCH_ROWS] if len(Z) > SEARCH_ROWS else np.lexsort(Z.T)]
    starts = int(np.clip(SEARCH_WORK / (few.size * count), 20, 1000))
    subsets = rng.random((starts, len(few))).argsort(axis=1)[:, : count + 1]
    half = (len(few) + count + 1) // 2
    for survivors in (starts, starts, 10, 10, 10, 10, 10, 10, 10, 1):
        # The half that is nearest to a subset has a covariance of no larger determinant.
        distances = _squared_distances(few, *_moments(few[subsets]))
        subsets = distances.argpartition(half - 1, axis=1)[:, :half]
        volumes = np.linalg.slogdet(_moments(few[subsets])[1])[1]
        subsets = subsets[volumes.argsort(kind="stable")[:survivors]]

    distances = _squared_distances(Z, *_moments(few[subsets]))[0]
    cutoff = chdtri(count, TAIL)
    inside = Z[distances * chdtri(count, 0.5) <= cutoff * np.median(distances)]
    center, covariance = _moments(inside[None])
    return center[0, 0], covariance[0] * (1 - TAIL) / chdtr(count + 2, cutoff)


def _moments(samples: Array) -> tuple[Array, Array]:
    center = samples.mean(axis=1, keepdims=True)
    centered = samples - center
    covariance = centered.mT @ centered / max(samples.shape[1] - 1, 1)
    ridge = 1e-12 * (1 + np.trace(covariance, axis1=1, axis2=2))
    return center, covariance + ridge[:, None, None] * np.eye(samples.shape[2])


def _squared_distances(Z: Array, center: Array, covariance: Array) -> Array:
    white = (Z - center) @ np.linalg.inv(np.linalg.cholesky(covariance)).mT
    return np.einsum("sij,sij->si", white, white)

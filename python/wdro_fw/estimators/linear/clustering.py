"""Finds groups of related columns by spectral clustering."""

import numpy as np
from scipy.sparse.csgraph import connected_components
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.checks import check_count
from wdro_fw.data.dataset import Dataset
from wdro_fw.data.filter_lock import FILTER_LOCK

MOST_CLUSTERED_COLUMNS = 5000
FEWEST_NEIGHBOURS = 10
# Columns of unit length lie between 0 and sqrt(2) apart, whatever the data.
WIDTH = 0.35


def cluster_columns(data: Dataset, columns: IndexArray, n_groups: int | None) -> IndexArray:
    """A label for each of `columns`. Signs play no part: a column and its negative are alike."""
    from sklearn.cluster import KMeans

    count = columns.size
    if data.n_features > MOST_CLUSTERED_COLUMNS:
        raise ValueError(
            f'groups="cluster" takes at most {MOST_CLUSTERED_COLUMNS:,} columns; X has '
            f"{data.n_features:,}. Give the groups, or screen the columns first."
        )
    if n_groups is not None and check_count("n_groups", n_groups) > count:
        raise ValueError(f"n_groups is {n_groups}, but only {count} numeric columns vary.")
    if count < 2:
        return np.arange(count)

    scatter = data.rows.scatter_matrix(data.mean, data.weight, data.n_threads)
    size = np.sqrt(np.diag(scatter)[columns])
    correlation = scatter[np.ix_(columns, columns)] / np.outer(size, size)
    similarity = _similarity(2 * (1 - np.abs(correlation)))

    # Each cluster gives the normalised similarity an eigenvalue near 1; the rest lie near 0.
    root_degree = np.sqrt(similarity.sum(axis=1))
    values, vectors = np.linalg.eigh(similarity / np.outer(root_degree, root_degree))
    if n_groups is None:
        n_groups = int(np.diff(-values[::-1].clip(0), append=0).argmax()) + 1
    if n_groups == count:
        return np.arange(count)
    # OpenMP's threads would outlive the call, and hang a forked child.
    with FILTER_LOCK, threadpool_limits(1, "openmp"):
        points = normalize(vectors[:, -n_groups:])
        return np.asarray(KMeans(n_groups, n_init=10, random_state=0).fit_predict(points), np.intp)


def _similarity(squared_distance: Array) -> Array:
    """Gaussian similarity on a nearest-neighbour graph, with enough neighbours to connect it."""
    rank = squared_distance.argsort(axis=1, kind="stable").argsort(axis=1)
    rank, neighbours = np.minimum(rank, rank.T), FEWEST_NEIGHBOURS
    while connected_components(rank <= neighbours, directed=False)[0] > 1:
        neighbours += neighbours // 2
    # A loop as strong as a correlation of 1/2 lets a column that resembles none stay alone.
    np.fill_diagonal(squared_distance, 1)
    return np.where(rank <= neighbours, np.exp(-squared_distance / (2 * WIDTH**2)), 0)

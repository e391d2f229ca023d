"""The columns of an interaction."""

import numpy as np
from scipy import sparse

from wdro_fw.contracts.task import Task
from wdro_fw.data.basis import Product
from wdro_fw.data.matrix import as_dense
from wdro_fw.data.tables.median import RowWeights
from wdro_fw.estimators.linear.additive.layout import Layout


def learn_product(task: Task, layout: Layout, columns: tuple[int, int]) -> Product:
    """Numbers are measured from their medians, so that the model ignores their offsets.

    Two levels that no row has together get no column, and nor does a constant.
    """
    data, features, centers = task.data, [], np.zeros(2)
    weights = RowWeights(data.n_rows, None if np.ptp(data.weight) == 0 else data.weight)
    for side, column in enumerate(columns):
        own = layout.value_features(column)
        features.append(own[data.variance[own] > 0])
        if task.fit_intercept and not layout.category(column):
            centers[side] = weights.median(as_dense(data.X[:, own])[:, 0])
    if all(map(layout.category, columns)):
        a, b = (sparse.csr_array(data.X[:, own])[data.weight > 0] for own in features)
        left, right = (a.T @ b).tocsr().sorted_indices().nonzero()
    else:
        left, right = np.indices([own.size for own in features]).reshape(2, -1)
    return Product(np.array(columns), features[0][left], features[1][right], centers)

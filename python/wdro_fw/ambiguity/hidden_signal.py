"""Finds signal in a small difference of large columns, such as the days between two dates.

It needs coefficients so large that the penalty holds them near zero. The penalty is then small, and
gives no sign of what it costs. The slopes of the loss do: the features still explain them.
"""

import numpy as np
from scipy import linalg

from wdro_fw.ambiguity.radius_rules import MOST_CORRELATED_FEATURES, slopes
from wdro_fw.contracts.solver import Solution
from wdro_fw.contracts.task import Penalty, Task
from wdro_fw.data.dataset import Dataset

FEWEST_ROWS, ROWS_PER_FEATURE = 2000, 10
# Of the slopes' variance, beyond twice what chance explains.
LEAST_EXPLAINED = 0.1
# With more rows than this share at a kink, their slopes are unknown and decide the gradient.
MOST_TIED = 0.2


def admitting_weight(task: Task, penalty: Penalty, solution: Solution) -> float | None:
    """The weight of the penalty at which a Newton step on the mean loss would start to pay.

    It is None unless that step promises much.
    """
    whole = task.data.subsample
    if task.target.scores_each_class or not 1 < whole.n_features <= MOST_CORRELATED_FEATURES:
        return None
    if "even rows" not in whole.memory:  # many quantiles share them
        most = max(FEWEST_ROWS, ROWS_PER_FEATURE * whole.n_features)
        whole.memory["even rows"] = Dataset(*whole.even_rows(most, by_class=False), n_threads=1)
    data = whole.memory["even rows"]
    data.target_scale = whole.target_scale
    task = Task(task.loss, data, task.fit_intercept)
    a = task.arguments(*solution.linear_model)
    step = 1e-5 * (data.mean_of(np.abs(a)) or 1.0)
    left, right = slopes(task, a - 2 * step, step), slopes(task, a + 2 * step, step)
    slope = task.target.signs(data.y) * (left + right) / 2
    variance = data.mean_of(slope**2)
    if variance == 0 or data.weight[(right - left) ** 2 > 0.01 * variance].sum() > MOST_TIED:
        return None

    center, spread = data.mean * task.fit_intercept, data.spread(task.fit_intercept)
    size = np.where(spread > 0, spread, np.inf)
    gradient = data.rows.multiply_transposed(center, data.weight * slope, 1) / size
    correlation = data.rows.scatter_matrix(center, data.weight, 1) / np.outer(size, size)
    np.fill_diagonal(correlation, 1 + 1e-12)
    direction = linalg.lu_solve(linalg.lu_factor(correlation), gradient)
    gain, chance = gradient @ direction, np.count_nonzero(spread) * np.square(data.weight).sum()
    if not gain > (LEAST_EXPLAINED + 2 * chance) * variance:
        return None
    move = np.append(direction / size * whole.feature_scale, 0)[: penalty.size]
    cost = penalty.norm.dual(move)
    return float(gain / cost) if 0 < cost < np.inf else None

"""Sharp rules in the outcome, such as several thresholds that count only when all are met.

A forest blurs a rule's edges and smooth terms take up part of it. If the rule also decided the
action, what they leave of it biases the effects. One pruned tree has sharp edges.
"""

import numpy as np
from scipy import sparse
from sklearn.tree import DecisionTreeRegressor

from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.estimators.prescription.learning.forest import Tree, fitted_tree
from wdro_fw.estimators.prescription.learning.terms import Candidates, Regression, select

ROUNDS, MOST_LEAVES, LEAST_LEAF = 3, 16, 5


def fit_rules(Z: Array, y: Array, action: IndexArray, n_actions: int) -> Tree:
    """The tree in y = tree + smooth terms + the action's mean, which adds to every action.

    The tree and the rest are fitted in turn. The rest is fitted within the leaves, where the rules
    do not vary, so it cannot take their place. The rows must come in a random order.
    """
    candidates = Candidates.of(Z, y[:, None])
    values = candidates.values(Z)
    read = values.shape[1]
    inputs: Array = np.array(Z[:read], np.float32, order="C")
    y, action = y[:read], action[:read]
    arms = 1.0 * (action == np.arange(1, n_actions)[:, None])
    rest, noise = np.zeros(y.size), float(y.var())
    for _ in range(ROUNDS):
        leaves = _pruned_tree(inputs, y - rest, noise, 1)(inputs)[:, 0]
        leaf = np.unique(leaves, return_inverse=True)[1]
        cell = np.unique(leaf * n_actions + action, return_inverse=True)[1]
        search = Regression(_within(values, cell), _within(y[None], cell).T)
        design = np.vstack([values[select([search], candidates.tests, 1)], arms])
        slopes = np.linalg.lstsq(_within(design, leaf).T, _within(y[None], leaf)[0])[0]
        rest = slopes @ design
        noise = float(_within((y - rest)[None], leaf).var())
    return _pruned_tree(inputs, y - rest, noise, n_actions)


def _pruned_tree(inputs: Array, y: Array, noise: float, width: int) -> Tree:
    """A split must gain more than the best of all the cells' thresholds would by chance."""
    price = 2 * np.log(inputs.size) * noise / y.size
    learner = DecisionTreeRegressor(
        max_leaf_nodes=MOST_LEAVES, min_samples_leaf=LEAST_LEAF, ccp_alpha=price, random_state=0
    )
    return fitted_tree(learner, inputs, y, width)


def _within(values: Array, cell: IndexArray) -> Array:
    """Each row of `values` less its mean in each cell."""
    members = sparse.eye_array(cell.max() + 1, dtype=values.dtype, format="csr")[cell]
    return np.asarray(values - (values @ members / members.sum(axis=0))[:, cell])

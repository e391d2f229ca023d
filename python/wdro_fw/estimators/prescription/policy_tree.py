"""A rule of at most three questions, found by exact search."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from wdro_fw._native import core
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.checks import check_count
from wdro_fw.data.dataset import thread_count
from wdro_fw.data.features import Features
from wdro_fw.data.labels import listed
from wdro_fw.data.matrix import as_dense
from wdro_fw.estimators.docstrings import with_shared_text
from wdro_fw.estimators.linear.additive.layout import Layout
from wdro_fw.estimators.parameters import (
    Amounts,
    Columns,
    Goal,
)
from wdro_fw.estimators.prescription.adjustment import adjust
from wdro_fw.estimators.prescription.base import Choices, Limits, Policy, cost_sign
from wdro_fw.estimators.prescription.capacity import action_costs, allocate
from wdro_fw.estimators.prescription.learning.forest import Tree
from wdro_fw.estimators.prescription.questions import leaf_conditions, round_threshold
from wdro_fw.estimators.prescription.records import Records
from wdro_fw.estimators.prescription.summary import PolicySummary, better

# Rows, times columns squared, times pairs of actions: the work of a search at depth 2.
MOST_WORK = 2e9
# A split must gain more than this share of the scores' spread, which their models' rounding can.
NEGLIGIBLE = 1e-8


@dataclass
class _Node:
    rows: IndexArray
    feature: int = 0
    threshold: float = 0.0
    children: tuple[int, ...] = ()


@with_shared_text
class PolicyTree(Policy):
    """The tree of depth 1 or 2 with the best mean of the doubly robust scores.

    No other tree of that depth does better on these rows. It has no guard, so it splits on noise
    too: judge it with `evaluate_policy`. It holds no training rows.

    Parameters
    ----------
    $goal
    max_depth : {1, 2}, default=2
        1 for one question, or 2 for up to two in a row.
    $costs
    min_samples_leaf : int, default=1
        The fewest training rows in a leaf.
    $categorical
    $n_threads

    Attributes
    ----------
    actions_ : ndarray of shape (n_actions,)
        The sorted labels of the actions.
    costs_ : ndarray of shape (n_actions,)
        The cost of each.
    $columns_seen

    Examples
    --------
    >>> import numpy as np
    >>> from wdro_fw import PolicyTree
    >>> rng = np.random.default_rng(0)
    >>> X, drug = rng.normal(size=(200, 2)), rng.choice(["a", "b"], 200)
    >>> y = np.where(drug == "a", X[:, 0], -X[:, 0]) + rng.normal(0, 0.1, 200)
    >>> tree = PolicyTree("maximize", max_depth=1).fit(X, y, drug, propensity=0.5)
    >>> tree.predict([[1.0, 0.0], [-1.0, 0.0]]).tolist()
    ['a', 'b']
    """

    def __init__(
        self,
        goal: Goal,
        max_depth: int = 2,
        *,
        costs: Amounts | None = None,
        min_samples_leaf: int = 1,
        categorical: Columns = None,
        n_threads: int | None = None,
    ) -> None:
        self.goal = goal
        self.max_depth = max_depth
        self.costs = costs
        self.min_samples_leaf = min_samples_leaf
        self.categorical = categorical
        self.n_threads = n_threads

    def _fit(self, features: Features, records: Records) -> Self:
        X, actions = records.X, records.actions
        if (depth := check_count("max_depth", self.max_depth)) > 2:
            raise ValueError(f"max_depth must be 1 or 2, for an exact search; got {depth}.")
        least = check_count("min_samples_leaf", self.min_samples_leaf)
        costs = action_costs(self.costs, actions)
        if depth == 2 and X.size * X.shape[1] * math.comb(len(actions), 2) > MOST_WORK:
            raise ValueError(
                f"An exact search of depth 2 over {len(X):,} rows, {X.shape[1]:,} encoded columns "
                f"and {len(actions)} actions is too large: rows x columns^2 x pairs of actions may "
                f"be at most {MOST_WORK:.0e}. Keep the columns that a rule may use, or set "
                "max_depth=1."
            )
        scores = adjust(records, records.splits()).scores
        gains = -(cost_sign(self.goal) * scores + costs)
        nodes = best_tree(X, gains, depth, least, thread_count(self.n_threads))
        left, right = np.array([node.children or (k, k) for k, node in enumerate(nodes)]).T.copy()
        self._remember(features)
        self.actions_, self.costs_ = actions, costs
        self.node_rows_ = np.array([float(node.rows.size) for node in nodes])
        self.tree_ = Tree(
            np.array([node.feature for node in nodes]),
            np.array([node.threshold for node in nodes]),
            left,
            right,
            np.array([scores[node.rows].mean(axis=0) for node in nodes]),
        )
        return self

    def predict(self, X: Any, *, allowed: Any = None) -> Any:
        """Choose an action for each patient.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_columns)
            The features of each patient.
        allowed : matrix of bool, table or mapping, optional
            Which actions each patient may get. A matrix is in the order of `actions_`. A table or
            mapping is keyed by action, and an action that it leaves out is allowed.

        Returns
        -------
        ndarray of shape (n_rows,)
            The action of each patient's leaf. Where `allowed` bars it, the leaf's next best.
        """
        matrix = as_dense(self._matrix(X))
        limits = Limits.read(X, len(matrix), self.actions_, allowed=allowed)
        return self.actions_[self._choose(matrix, limits).chosen]

    def _choose(self, matrix: Array, limits: Limits) -> Choices:
        cost = cost_sign(self.goal) * self.tree_(matrix) + self.costs_
        chosen = allocate(np.where(limits.allowed, cost, np.inf), limits.places, self.actions_)
        return Choices(chosen, np.eye(len(self.actions_))[chosen], cost)

    def summary(self) -> PolicySummary:
        """Describe the rule.

        Returns
        -------
        PolicySummary
            A report to print, with one leaf to a line and each action's mean score there.
        """
        check_is_fitted(self)
        tree, labels = self.tree_, listed(self.actions_)
        layout = Layout(self.n_features_in_, self.encoding_)
        table: dict[Any, dict[str, Any]] = {}
        for node, conditions in leaf_conditions(tree, layout):
            means = tree.values[node]
            table[f"If {' and '.join(conditions)}" if conditions else "For everyone"] = {
                "give": labels[(cost_sign(self.goal) * means + self.costs_).argmin()],
                "rows": int(self.node_rows_[node]),
                **{f"mean on {label}": float(m) for label, m in zip(labels, means, strict=True)},
            }
        title = f"PolicyTree fitted on {self.node_rows_[0]:,.0f} rows; {better(self.goal)}."
        notes = [
            f"The cost of {label} is {cost:g}."
            for label, cost in zip(labels, self.costs_, strict=True)
            if cost
        ]
        notes.append(
            "The tree was chosen for these means, which flatter it. evaluate_policy gives its "
            "value on held-out rows."
        )
        return PolicySummary(title, table, notes)


def best_tree(X: Array, gains: Array, depth: int, least_rows: int, n_threads: int) -> list[_Node]:
    """The tree with the largest total of `gains`, parents first. Of equal trees, the shallower."""
    rounding = NEGLIGIBLE * np.abs(gains - gains.mean()).sum()
    gains = gains - gains.mean(axis=1, keepdims=True)
    nodes, depths = [_Node(np.arange(len(X)))], [depth]
    for node, remaining in zip(nodes, depths, strict=True):  # both grow on the way
        own, values = X[node.rows], gains[node.rows]
        ranks = np.array([np.unique(column, return_inverse=True)[1] for column in own.T])
        best, split = values.sum(axis=0).max(), None
        for tried in range(1, remaining + 1):
            feature, rank, value = core.best_root_split(ranks, values, tried, least_rows, n_threads)
            if feature >= 0 and value > best + rounding:
                best, split = value, (feature, ranks[feature] <= rank, tried - 1)
        if split:
            node.feature, is_left, below = split
            x = own[:, node.feature]
            node.threshold = round_threshold(float(x[is_left].max()), float(x[~is_left].min()))
            node.children = len(nodes), len(nodes) + 1
            nodes += [_Node(node.rows[is_left]), _Node(node.rows[~is_left])]
            depths += [below, below]
    return nodes

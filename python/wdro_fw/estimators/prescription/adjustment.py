"""Doubly robust estimates of what each action would have given each patient."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import RidgeCV

from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.filter_lock import FILTER_LOCK
from wdro_fw.data.rounding import levelled
from wdro_fw.estimators.linear.classification import DROClassifier
from wdro_fw.estimators.prescription.support import column_units

# An estimated propensity is raised to this, divided by the number of actions.
LEAST_PROPENSITY = 0.02
MOST_ROWS = 50_000


class Adjustment:
    """Models of the outcome and of the action, by default additive and piecewise linear."""

    def __init__(self, X: Array, y: Array, action: IndexArray, n_threads: int | None) -> None:
        self.n_threads = n_threads
        self.n_actions = int(action.max()) + 1
        rng = np.random.default_rng(0)
        counts = np.bincount(action)
        kept_share = np.minimum(MOST_ROWS / self.n_actions / counts, 1)
        rows = np.flatnonzero(rng.random(y.size) < kept_share[action])
        self.X, self.y, self.action = levelled(X[rows]), y[rows], action[rows]
        self.weight = 1 / kept_share[self.action]

        units = column_units(self.X)
        self.center, self.units = self.X.mean(axis=0), np.where(units > 0, units, 1)
        quartiles = np.quantile(self.X, [0.25, 0.5, 0.75], axis=0)
        is_inner = (quartiles > self.X.min(axis=0)) & (quartiles < self.X.max(axis=0))
        self.bent, self.knots = np.nonzero(is_inner)[1], quartiles[is_inner]

    def _basis(self, X: Array, with_bends: bool = True) -> Array:
        bends = np.abs(X[:, self.bent] - self.knots) / (2 * self.units[self.bent])
        straight = (X - self.center) / self.units
        return np.hstack([straight, bends]) if with_bends else straight

    def outcomes(self, X: Array, template: Any = None) -> Array:
        """The expected outcome of each row under each action."""
        columns = []
        for k in range(self.n_actions):
            rows, y = self.X[self.action == k], self.y[self.action == k]
            if template is not None:
                columns.append(clone(template).fit(rows, y).predict(X))
                continue
            bases = {bends: self._basis(rows, bends) for bends in (False, True)}
            with FILTER_LOCK:
                fits = {b: RidgeCV(np.geomspace(1e-3, 1e4, 15)).fit(bases[b], y) for b in bases}
            bends = max(fits, key=lambda key: fits[key].best_score_)
            columns.append(self._basis(X, bends) @ fits[bends].coef_ + fits[bends].intercept_)
        return np.column_stack(columns)

    def propensities(self, X: Array, template: Any = None) -> Array:
        """The probability of each action for each row."""
        if template is not None:
            odds = clone(template).fit(self.X, self.action).predict_proba(X)
            odds = odds * np.bincount(self.action, self.weight) / np.bincount(self.action)
            return np.asarray(odds / odds.sum(axis=1, keepdims=True))
        radius = 0.1 / np.sqrt(self.y.size)  # just enough to keep the fit finite
        model = DROClassifier(radius=radius, standardize=False, tol=1e-4, n_threads=self.n_threads)
        model._fit(self._basis(self.X), self.action, self.weight, advise=False)
        return model.predict_proba(self._basis(X))


def doubly_robust_scores(y: Array, action: IndexArray, expected: Array, received: Array) -> Array:
    """Entry (i, a) is unbiased for row i's outcome under action a, if either model is right.

    `received` is each row's probability of the action that it got.
    """
    scores, rows = expected.copy(), np.arange(y.size)
    scores[rows, action] += (y - expected[rows, action]) / received
    return scores


def adjusted_means(X: Array, y: Array, action: IndexArray, n_threads: int | None) -> Array:
    """The mean outcome if everyone got each action."""
    models = Adjustment(X, y, action, n_threads)
    rows = np.random.default_rng(0).permutation(y.size)[: 4 * MOST_ROWS]
    X, y, action = X[rows], y[rows], action[rows]
    received = models.propensities(X)[np.arange(y.size), action]
    received = np.maximum(received, LEAST_PROPENSITY / models.n_actions)
    return np.asarray(doubly_robust_scores(y, action, models.outcomes(X), received).mean(axis=0))

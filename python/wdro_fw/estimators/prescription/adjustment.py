"""Doubly robust estimates of what each action would have given each patient."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.estimators.prescription.learning.pooled import PooledFit, fit_pooled
from wdro_fw.estimators.prescription.learning.propensity import held_out_chances
from wdro_fw.estimators.prescription.outcomes import expected_outcomes, fit_outcomes
from wdro_fw.estimators.prescription.records import Records
from wdro_fw.radius.splits import Split

# As shares of an even split among the actions, or of a smaller arm's own size: an estimated
# propensity is raised to the first, and an action is rare for a patient below the second.
LEAST_PROPENSITY, RARE = 0.02, 0.1


@dataclass(frozen=True)
class Adjustment:
    """Entry (i, a) of `scores` is unbiased for row i's outcome under action a, if the model of the
    outcome or that of the action is right. Neither was fitted on row i.

    `weights` are the inverse chances of the actions received. `pooled` is the default model of the
    outcome, if that was used.
    """

    scores: Array
    weights: Array
    is_rare: Mask
    propensity_model: str
    pooled: PooledFit | None

    def influence(self, received: IndexArray, first: IndexArray | int, second: int) -> Array:
        """The weight of each row's outcome in its score under `first` less that under `second`."""
        return np.asarray(self.weights * (1 * (received == first) - (received == second)))


def adjust(records: Records, splits: list[Split], outcome_model: Any = None) -> Adjustment:
    chances, name = _chances(records, splits)
    y, codes, n_actions = records.y, records.codes, len(records.actions)
    pooled = (
        fit_pooled(records.X, y, codes, chances, splits, records.n_threads)
        if outcome_model is None
        else None
    )
    scores = pooled.held_out.copy() if pooled else held_out_outcomes(outcome_model, records, splits)
    own = np.arange(y.size), codes
    usual = np.minimum(np.bincount(codes) / y.size, 1 / n_actions)
    least = 0 if records.has_known_chances else LEAST_PROPENSITY * usual[codes]
    weights = 1 / np.maximum(chances[own], least)
    scores[own] += (y - scores[own]) * weights
    return Adjustment(scores, weights, chances < RARE * usual, name, pooled)


def held_out_outcomes(template: Any, records: Records, splits: list[Split]) -> Array:
    """Each row's expected outcome under each action, from one model for each action and fold."""
    X, y = records.X, records.y
    expected = np.empty((y.size, len(records.actions)))
    for train, test in splits:
        for a in range(len(records.actions)):
            # An action whose rows are all held out, as one site's may be, is taken as average.
            rows = np.sort(train[records.codes[train] == a])
            expected[test, a] = (
                expected_outcomes(fit_outcomes(template, X[rows], y[rows]), X[test])
                if rows.size
                else y[train].mean()
            )
    return expected


def _chances(records: Records, splits: list[Split]) -> tuple[Array, str]:
    X, codes, n_actions = records.X, records.codes, len(records.actions)
    if records.has_known_chances:
        return records.propensity, "known"
    if records.propensity is None:
        return held_out_chances(X, codes, n_actions, splits, records.n_threads)
    chances = np.zeros((codes.size, n_actions))
    for train, test in splits:
        model = clone(records.propensity).fit(X[np.sort(train)], codes[np.sort(train)])
        chances[np.ix_(test, model.classes_)] = model.predict_proba(X[test])
    return chances, type(records.propensity).__name__

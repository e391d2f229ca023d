"""The prescriber."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from joblib import Parallel, delayed
from sklearn.base import is_regressor

from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.data.checks import check_choice, check_flag, check_number, some_of
from wdro_fw.data.labels import listed
from wdro_fw.data.matrix import as_dense
from wdro_fw.data.row_order import check_rows
from wdro_fw.estimators.prescription.actions import (
    allowed_mask,
    by_patient,
    check_action_is_hidden,
    current_positions,
    find_actions,
)
from wdro_fw.estimators.prescription.adjustment import adjusted_means
from wdro_fw.estimators.prescription.knn import DROKNNRegressor, Neighbors
from wdro_fw.estimators.prescription.outcomes import OutcomeModel, for_columns
from wdro_fw.estimators.prescription.support import Support, column_units, is_indicator
from wdro_fw.estimators.tabular import TabularEstimator
from wdro_fw.exceptions import OverlapWarning
from wdro_fw.kernels import softmax_prescription

# The gain, in its own standard errors, for which the guard leaves the default action.
EVIDENCE = 2.0
# By default, a gain of a tenth of the noise makes an action e times as likely.
XI_TIMES_NOISE = 10.0


@dataclass(frozen=True)
class Recommendation:
    """One row per patient. Matrices have one column per entry of `Prescriber.actions_`.

    Attributes
    ----------
    action : the deterministic choice.
    probabilities : the randomised policy.
    outcomes, standard_errors : the predictions.
    supported : whether the patient resembles some who received each action.
    """

    action: Any
    probabilities: Array
    outcomes: Array
    standard_errors: Array
    supported: Mask


class Prescriber(TabularEstimator):
    """Predicts each patient's outcome under each action, and chooses among them.

    A fitted or saved prescriber holds the training rows.

    Parameters
    ----------
    goal : "minimize" if lower outcomes are better, or "maximize".
    outcome_model : a scikit-learn regressor, fitted once per action on the encoded columns. By
        default a `DROKNNRegressor`.
    guard : stay with the default action (the current therapy if given, or else the best single
        action) unless another is predicted to gain more than two standard errors, and never move a
        patient to an action whose recipients were all unlike them. False gives the policy of Chen
        and Paschalidis, which takes the best prediction.
    xi : the randomised policy takes an action in proportion to exp(-xi * cost). "auto" is 10 over
        the root mean square error of the outcome models.
    categorical, n_threads : as for `DRORegressor`.
    n_jobs : how many actions joblib fits at once.

    Attributes
    ----------
    actions_ : the sorted labels.
    adjusted_means_ : the mean outcome if everyone got each action, adjusted for the features.
    best_action_ : the best of those.
    xi_ : xi as a number.
    """

    _warns_of_overlap = True

    def __init__(
        self,
        goal: str,
        outcome_model: Any = None,
        *,
        guard: bool = True,
        xi: float | str = "auto",
        categorical: Any = None,
        n_threads: int | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.goal = goal
        self.outcome_model = outcome_model
        self.guard = guard
        self.xi = xi
        self.categorical = categorical
        self.n_threads = n_threads
        self.n_jobs = n_jobs

    @property
    def _sign(self) -> int:
        """Turns outcomes into costs."""
        return 1 if check_choice("goal", self.goal, ("minimize", "maximize")) == "minimize" else -1

    def fit(self, X: Any, y: Any, action: Any) -> Self:
        """Row i had the features X[i], received action[i], and had the outcome y[i]."""
        sign, template = self._sign, self.outcome_model
        check_flag("guard", self.guard)
        xi = None
        if not (isinstance(self.xi, str) and self.xi == "auto"):
            xi = check_number('xi, unless "auto",', self.xi, 0, math.inf, "[]")
        if template is None:
            template = DROKNNRegressor(n_threads=self.n_threads)
        elif not (hasattr(template, "__sklearn_tags__") and is_regressor(template)):
            raise ValueError(f"outcome_model must be a scikit-learn regressor; got {template!r}.")
        check_rows(X=X, y=y, action=action)
        features, y = self._read_cases(X, y)
        matrix = as_dense(features.matrix)
        actions, codes = find_actions(action, y.size)
        check_action_is_hidden(matrix, codes, features.names)

        template = for_columns(template, features.names)
        units = column_units(matrix), is_indicator(matrix)
        arms = Parallel(self.n_jobs)(
            delayed(_fit_arm)(
                label, template, matrix[codes == k], y[codes == k], units, self.n_threads
            )
            for k, label in enumerate(listed(actions))
        )
        means = adjusted_means(matrix, y, codes, self.n_threads)
        noise = math.sqrt(np.average([m.noise**2 for m, _ in arms], weights=np.bincount(codes)))
        self._remember(features)
        self.actions_, self.action_of_row_ = actions, codes
        self.models_: list[OutcomeModel] = [model for model, _ in arms]
        self.supports_: list[Support] = [support for _, support in arms]
        self.adjusted_means_, self.best_action_ = means, listed(actions)[(sign * means).argmin()]
        # A small arm may show no spread by luck, as when none of its patients had a rare event.
        self.least_errors_ = noise / np.sqrt(np.bincount(codes))
        self.xi_ = xi if xi is not None else XI_TIMES_NOISE / noise if noise > 0 else math.inf
        return self

    def predict_outcomes(self, X: Any, return_std: bool = False) -> Any:
        """One column per action, and if asked, their standard errors."""
        outcomes, errors = self._outcomes(as_dense(self._matrix(X)))
        return (outcomes, errors) if return_std else outcomes

    def recommend(self, X: Any, *, current: Any = None, allowed: Any = None) -> Recommendation:
        """The choice for each patient, with what it rests on.

        `current` holds each patient's present therapy, or None for those who have none. `allowed`
        is a boolean matrix in the order of `actions_`, or a table or mapping keyed by action, in
        which an action that is left out is allowed.
        """
        matrix = as_dense(self._matrix(X))
        check_rows(X=X, current=current, **by_patient("allowed", allowed, self.actions_))
        present = current_positions(current, self.actions_, len(matrix))
        eligible = allowed_mask(allowed, self.actions_, len(matrix))
        outcomes, errors = self._outcomes(matrix)
        supported = np.column_stack([s.covers(matrix, self.n_threads) for s in self.supports_])
        cost = self._sign * outcomes
        if check_flag("guard", self.guard):
            default = self._default_actions(present, eligible, supported)[:, None]
            gain = np.take_along_axis(cost, default, 1) - cost
            noise = np.hypot(errors, np.take_along_axis(errors, default, 1))
            is_default = np.arange(len(self.actions_)) == default
            eligible = is_default | (eligible & supported & (gain > EVIDENCE * noise))
        return Recommendation(
            self.actions_[np.where(eligible, cost, np.inf).argmin(axis=1)],
            softmax_prescription(cost, self.xi_, eligible, n_threads=self.n_threads),
            outcomes,
            errors,
            supported,
        )

    def predict(self, X: Any, *, current: Any = None, allowed: Any = None) -> Any:
        """The deterministic choice. The arguments are those of `recommend`."""
        return self.recommend(X, current=current, allowed=allowed).action

    def predict_proba(self, X: Any, *, current: Any = None, allowed: Any = None) -> Array:
        """The softmax policy. With the guard, it is over the default and what clearly beats it."""
        return self.recommend(X, current=current, allowed=allowed).probabilities

    def sample(
        self, X: Any, *, current: Any = None, allowed: Any = None, random_state: Any = None
    ) -> Any:
        """A draw of the softmax policy for each patient. `random_state` is a seed or generator."""
        reached = self.predict_proba(X, current=current, allowed=allowed).cumsum(axis=1)
        draws = np.random.default_rng(random_state).random((len(reached), 1))
        return self.actions_[(reached > draws * reached[:, -1:]).argmax(axis=1)]

    def neighbors(self, X: Any) -> list[dict[Any, Neighbors]]:
        """For each patient and action, the rows of the training table behind the prediction."""
        matrix, found = self._matrix(X), []
        for k, outcome in enumerate(self.models_):
            if not isinstance(outcome.model, DROKNNRegressor):
                raise ValueError("Only a DROKNNRegressor as outcome_model has neighbours.")
            rows = np.flatnonzero(self.action_of_row_ == k)
            found.append([replace(n, rows=rows[n.rows]) for n in outcome.model.neighbors(matrix)])
        labels = listed(self.actions_)
        return [dict(zip(labels, own, strict=True)) for own in zip(*found, strict=True)]

    def _outcomes(self, matrix: Array) -> tuple[Array, Array]:
        outcomes, errors = zip(*(model.predict(matrix) for model in self.models_), strict=True)
        return np.column_stack(outcomes), np.maximum(np.column_stack(errors), self.least_errors_)

    def _default_actions(self, present: IndexArray, allowed: Mask, supported: Mask) -> IndexArray:
        """The current therapy if it is allowed, or else the best single action that fits."""
        stays = (present >= 0) & allowed[np.arange(present.size), present]
        is_unknown = ~np.any(allowed & supported, axis=1)
        if self._warns_of_overlap and (rows := np.flatnonzero(is_unknown & ~stays)).size:
            warnings.warn(
                f"The patients in rows {some_of(rows.tolist())} are unlike all who received any "
                "action allowed for them. Nothing can be recommended for them personally: they get "
                "the best single action.",
                OverlapWarning,
                stacklevel=3,
            )
        fits = allowed & (supported | is_unknown[:, None])
        best = np.where(fits, self._sign * self.adjusted_means_, np.inf).argmin(axis=1)
        return np.where(stays, present, best)


def _fit_arm(
    label: Any, template: Any, X: Array, y: Array, units: tuple[Array, Mask], n_threads: int | None
) -> tuple[OutcomeModel, Support]:
    try:
        return OutcomeModel.fit(template, X, y), Support.of(X, *units, n_threads)
    except ValueError as error:
        raise ValueError(f"The action {label!r}, with {y.size} rows, failed: {error}") from error

"""The prescriber."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.data.checks import check_flag, check_number, some_of
from wdro_fw.data.labels import listed
from wdro_fw.data.matrix import as_dense
from wdro_fw.estimators.linear.additive.layout import Layout
from wdro_fw.estimators.parameters import (
    Amounts,
    Columns,
    Goal,
)
from wdro_fw.estimators.prescription.adjustment import adjust
from wdro_fw.estimators.prescription.base import Choices, Limits, Policy, cost_sign
from wdro_fw.estimators.prescription.candidates import choose_default, fit_given
from wdro_fw.estimators.prescription.capacity import action_costs, allocate
from wdro_fw.estimators.prescription.guard import whole_policy_test
from wdro_fw.estimators.prescription.knn import DROKNNRegressor
from wdro_fw.estimators.prescription.learning.scaling import column_units, is_indicator
from wdro_fw.estimators.prescription.outcomes import check_outcome_model, for_columns
from wdro_fw.estimators.prescription.records import Records
from wdro_fw.estimators.prescription.reference import Neighbors
from wdro_fw.estimators.prescription.summary import (
    PolicySummary,
    better,
    describe_guard,
    effect_modifiers,
)
from wdro_fw.estimators.prescription.support import Support
from wdro_fw.estimators.tabular import Features
from wdro_fw.exceptions import OverlapWarning
from wdro_fw.kernels import softmax_prescription

# The gain, in its own standard errors, for which the guard changes a current therapy.
EVIDENCE = 2.0
# By default, a gain of a tenth of the noise makes an action e times as likely.
XI_TIMES_NOISE = 10.0
SUMMARY_ROWS = 500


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


class Prescriber(Policy):
    """Predicts each patient's outcome under each action, and chooses among them.

    A fitted or saved prescriber holds the training rows.

    Parameters
    ----------
    goal : "minimize" if lower outcomes are better, or "maximize".
    outcome_model : a scikit-learn regressor, or for an outcome of 0 or 1 a classifier, fitted once
        per action on the encoded columns. By default the better on held-out rows of a
        `DROKNNRegressor` and a model of terms and forests that pools all the actions.
    costs : a mapping from actions to what each costs, in the units of the outcome. A cost counts
        against its action, whatever the goal.
    guard : give everyone the best single action, unless the policy as a whole beats it on held-out
        rows. Change a current therapy only for a gain of over two standard errors, and never move a
        patient to an action whose recipients were all unlike them. False takes the best prediction,
        which with `DROKNNRegressor()` is the policy of Chen and Paschalidis.
    xi : the randomised policy takes an action in proportion to exp(-xi * cost). "auto" is 10 over
        the root mean square error of the outcome models.
    categorical, n_threads : as for `DRORegressor`.
    n_jobs : how many actions joblib fits at once.

    Attributes
    ----------
    actions_ : the sorted labels.
    adjusted_means_ : the mean outcome if everyone got each action, adjusted for the features.
    best_action_ : the best of those, after costs.
    is_randomized_ : whether `propensity` was known, and made no action rare for any patient.
    model_errors_ : the root mean square error of each candidate model on held-out rows, by name.
    xi_ : xi as a number.
    """

    def __init__(
        self,
        goal: Goal,
        outcome_model: Any = None,
        *,
        costs: Amounts | None = None,
        guard: bool = True,
        xi: float | Literal["auto"] = "auto",
        categorical: Columns = None,
        n_threads: int | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.goal = goal
        self.outcome_model = outcome_model
        self.costs = costs
        self.guard = guard
        self.xi = xi
        self.categorical = categorical
        self.n_threads = n_threads
        self.n_jobs = n_jobs

    def _fit(self, features: Features, records: Records) -> Self:
        sign, template = cost_sign(self.goal), self._template(features, records)
        X, codes, actions = records.X, records.codes, records.actions
        xi, costs = None, action_costs(self.costs, actions)
        if not (isinstance(self.xi, str) and self.xi == "auto"):
            xi = check_number('xi, unless "auto",', self.xi, 0, math.inf, "[]")

        splits = records.splits()
        adjusted = adjust(records, splits)
        if template is None and adjusted.pooled:
            found = choose_default(adjusted.pooled, records, splits, self.n_threads, self.n_jobs)
        else:
            found = fit_given(template, records, splits, self.n_jobs)
        predicted, scores = (sign * values + costs for values in (found.held_out, adjusted.scores))
        guard = whole_policy_test(predicted, scores, adjusted.is_rare, records.groups)
        units, arms = (column_units(X), is_indicator(X)), [codes == k for k in range(len(actions))]
        supports = [Support.of(X[arm], *units, self.n_threads) for arm in arms]
        patient = np.arange(codes.size) if records.groups is None else records.groups

        self._remember(features)
        self.actions_, self.action_of_row_, self.costs_ = actions, codes, costs
        self.models_, self.pooled_, self.model_errors_ = found.models, found.pooled, found.errors
        self.guard_, self.supports_ = guard, supports
        self.is_randomized_ = records.has_known_chances and not adjusted.is_rare.any()
        self.adjusted_means_ = adjusted.scores.mean(axis=0)
        self.best_action_ = listed(actions)[scores.mean(axis=0).argmin()]
        # A small arm may show no spread by luck, as when none of its patients had a rare event.
        self.least_errors_ = found.noise / np.sqrt([np.unique(patient[arm]).size for arm in arms])
        usual_xi = XI_TIMES_NOISE / found.noise if found.noise > 0 else math.inf
        self.xi_ = usual_xi if xi is None else xi
        return self

    def _template(self, features: Features, records: Records) -> Any:
        is_guarded, template = check_flag("guard", self.guard), self.outcome_model
        if template is None:
            return None
        check_outcome_model(template, records.y)
        if isinstance(template, DROKNNRegressor) and template.smooth is None and not is_guarded:
            template = clone(template).set_params(smooth=False)
        return for_columns(template, features.names)

    def predict_outcomes(self, X: Any, return_std: bool = False) -> Any:
        """One column per action, before costs, and if asked, their standard errors."""
        outcomes, errors = self._outcomes(as_dense(self._matrix(X)))
        return (outcomes, errors) if return_std else outcomes

    def recommend(
        self, X: Any, *, current: Any = None, allowed: Any = None, capacity: Any = None
    ) -> Recommendation:
        """The choice for each patient, with what it rests on.

        `current` holds each patient's present therapy, or None for those who have none. `allowed`
        is a boolean matrix in the order of `actions_`, or a table or mapping keyed by action, in
        which an action that is left out is allowed. `capacity` maps an action to the number of
        these patients who can have it, or to their share if it is a float. The places go to those
        who gain the most, and nothing is then left to chance.
        """
        matrix = as_dense(self._matrix(X))
        limits = Limits.read(X, len(matrix), self.actions_, current, allowed, capacity)
        outcomes, errors = self._outcomes(matrix)
        supported = self._supported(matrix)
        is_unknown = ~np.any(limits.allowed & supported, axis=1) & ~limits.may_stay
        if self.guard and (rows := np.flatnonzero(is_unknown)).size:
            warnings.warn(
                f"The patients in rows {some_of(rows.tolist())} are unlike all who received any "
                "action allowed for them. Nothing can be recommended for them personally: they get "
                "the best single action.",
                OverlapWarning,
                stacklevel=2,
            )
        choices = self._decide(outcomes, errors, supported, limits)
        return Recommendation(
            self.actions_[choices.chosen], choices.probabilities, outcomes, errors, supported
        )

    def predict(
        self, X: Any, *, current: Any = None, allowed: Any = None, capacity: Any = None
    ) -> Any:
        """The deterministic choice. The arguments are those of `recommend`."""
        return self.recommend(X, current=current, allowed=allowed, capacity=capacity).action

    def predict_proba(self, X: Any, *, current: Any = None, allowed: Any = None) -> Array:
        """The softmax policy. With the guard, it is over the default and what may replace it."""
        return self.recommend(X, current=current, allowed=allowed).probabilities

    def sample(
        self, X: Any, *, current: Any = None, allowed: Any = None, random_state: Any = None
    ) -> Any:
        """A draw of the softmax policy for each patient. `random_state` is a seed or generator."""
        reached = self.predict_proba(X, current=current, allowed=allowed).cumsum(axis=1)
        draws = np.random.default_rng(random_state).random((len(reached), 1))
        return self.actions_[(reached > draws * reached[:, -1:]).argmax(axis=1)]

    def neighbors(self, X: Any) -> list[dict[Any, Neighbors]]:
        """For each patient and action, the rows of the training table that are most like them.

        Their mean outcome is the prediction where the nearest-neighbour model makes it. Where the
        pooled model was chosen, it is a second opinion.
        """
        matrix, found = self._matrix(X), []
        for k, outcome in enumerate(self.models_):
            if not isinstance(outcome.model, DROKNNRegressor):
                raise ValueError(
                    "Only the default outcome_model or a DROKNNRegressor has neighbours."
                )
            rows = np.flatnonzero(self.action_of_row_ == k)
            found.append([replace(n, rows=rows[n.rows]) for n in outcome.model.neighbors(matrix)])
        labels = listed(self.actions_)
        return [dict(zip(labels, own, strict=True)) for own in zip(*found, strict=True)]

    def summary(self) -> PolicySummary:
        """Each action's mean outcome, the model chosen, the guard's test, and who benefits."""
        check_is_fitted(self)
        counts, labels = np.bincount(self.action_of_row_), listed(self.actions_)
        step = counts.sum() // SUMMARY_ROWS + 1
        some = np.vstack([support.rows[::step] for support in self.supports_])
        chosen = self._choose(some, Limits.read(some, len(some), self.actions_)).chosen
        table = {
            label: {
                "rows": int(counts[k]),
                "mean if all got it": float(self.adjusted_means_[k]),
                **({"cost": float(self.costs_[k])} if self.costs_.any() else {}),
                "share prescribed": round(float(np.mean(chosen == k)), 2),
            }
            for k, label in enumerate(labels)
        }
        model = "one for each action" if self.pooled_ is None else "pooled over the actions"
        notes = [f"Outcome model: {model}. Root mean square error on held-out rows, with"]
        notes += [f"    {name}: {error:.4g}" for name, error in self.model_errors_.items()]
        notes += describe_guard(self.guard_, self.guard, self.best_action_)
        if self.guard_.has_passed:
            layout = Layout(self.n_features_in_, self.encoding_)
            notes.append(effect_modifiers(lambda X: self._outcomes(X)[0], some, layout))
        title = f"Prescriber fitted on {counts.sum():,} rows; {better(self.goal)}."
        return PolicySummary(title, table, notes)

    def _outcomes(self, matrix: Array) -> tuple[Array, Array]:
        if self.pooled_:
            outcomes, errors = self.pooled_.predict(matrix)
        else:
            each = zip(*(model.predict(matrix) for model in self.models_), strict=True)
            outcomes, errors = map(np.column_stack, each)
        return outcomes, np.maximum(errors, self.least_errors_)

    def _supported(self, matrix: Array) -> Mask:
        return np.column_stack([s.covers(matrix, self.n_threads) for s in self.supports_])

    def _choose(self, matrix: Array, limits: Limits) -> Choices:
        return self._decide(*self._outcomes(matrix), self._supported(matrix), limits)

    def _decide(self, outcomes: Array, errors: Array, supported: Mask, limits: Limits) -> Choices:
        cost = cost_sign(self.goal) * outcomes + self.costs_
        eligible = fitting = limits.allowed
        if check_flag("guard", self.guard):
            is_unknown = ~np.any(limits.allowed & supported, axis=1, keepdims=True)
            # Where anyone could have had any action, a lack of similar recipients is mere chance,
            # and no reason to withhold the best single action.
            fitting = limits.allowed & (supported | is_unknown | self.is_randomized_)
            eligible = self._guarded(cost, errors, fitting, supported, limits)
        if (limits.shares == 1).all():
            probabilities = softmax_prescription(cost, self.xi_, eligible, n_threads=self.n_threads)
            return Choices(np.where(eligible, cost, np.inf).argmin(axis=1), probabilities, cost)
        # Without a place, a patient gets an action that the guard would not have chosen, and only
        # as a last resort one whose recipients were unlike them. A current therapy keeps its place.
        surcharge = 2 * np.ptp(cost) or 1.0
        ranked = cost + surcharge * ~eligible * (1 + ~fitting + limits.may_stay[:, None])
        chosen = allocate(np.where(limits.allowed, ranked, np.inf), limits.places, self.actions_)
        return Choices(chosen, np.eye(len(self.actions_))[chosen], cost)

    def _guarded(
        self, cost: Array, errors: Array, fitting: Mask, supported: Mask, limits: Limits
    ) -> Mask:
        """The default action, and those that may replace it.

        The default is the current therapy if it is allowed, or else the best single one that fits.
        """
        overall = cost_sign(self.goal) * self.adjusted_means_ + self.costs_
        best: IndexArray = np.where(fitting, overall, np.inf).argmin(axis=1)[:, None]
        stays, positions = limits.may_stay[:, None], np.arange(len(self.actions_))
        default = np.where(stays, limits.current[:, None], best)
        gain = np.take_along_axis(cost, default, 1) - cost
        noise = np.hypot(errors, np.take_along_axis(errors, default, 1))
        is_worth = np.where(
            stays,
            (gain > EVIDENCE * noise) & (self.guard_.has_passed | (positions == best)),
            gain > self.guard_.margin + self.guard_.evidence * noise,
        )
        return np.asarray((positions == default) | (limits.allowed & supported & is_worth))

"""The prescriber."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from wdro_fw.data.arrays import Array, Mask
from wdro_fw.data.checks import check_flag, check_number, some_of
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
from wdro_fw.estimators.prescription.candidates import choose_default, fit_given
from wdro_fw.estimators.prescription.capacity import action_costs, allocate
from wdro_fw.estimators.prescription.guard import (
    EVIDENCE,
    action_errors,
    undecided_leads,
    whole_policy_test,
)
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
from wdro_fw.exceptions import OverlapWarning
from wdro_fw.kernels import softmax_prescription

# By default, a gain of a tenth of the noise makes an action e times as likely.
XI_TIMES_NOISE = 10.0
# As a share of the surcharge, the least gain that the allocation's solver can tell from none.
LEAST_STEP = 1e-5
SAMPLED_ROWS = 500


@dataclass(frozen=True)
class Recommendation:
    """The choice for each patient, with what it rests on.

    The columns of the matrices are in the order of `Prescriber.actions_`.

    Attributes
    ----------
    action : ndarray of shape (n_rows,)
        The deterministic choice.
    probabilities : ndarray of shape (n_rows, n_actions)
        The randomised policy.
    outcomes : ndarray of shape (n_rows, n_actions)
        The predicted outcomes, before costs.
    standard_errors : ndarray of shape (n_rows, n_actions)
        Their standard errors.
    supported : ndarray of shape (n_rows, n_actions)
        Whether the patient resembles some who received each action.
    """

    action: Any
    probabilities: Array
    outcomes: Array
    standard_errors: Array
    supported: Mask


@with_shared_text
class Prescriber(Policy):
    """Predicts each patient's outcome under each action, and chooses among them.

    A fitted or saved prescriber holds the training rows.

    Parameters
    ----------
    $goal
    outcome_model : estimator, optional
        A scikit-learn regressor, or for an outcome of 0 or 1 a classifier, fitted once per action
        on the encoded columns. By default it is the better on held-out rows of a `DROKNNRegressor`
        and a model of terms and forests that pools all the actions. For a binary outcome it is
        the pooled model, with calibrated risks.
    $costs
    guard : bool, default=True
        Give everyone the best single action, unless the policy as a whole beats it on held-out
        rows. Change a current therapy only for a predicted gain, and only on clear evidence: the
        patient's own, or that of all patients. Never move a patient to an action whose recipients
        were all unlike them. False takes the best prediction, which with `DROKNNRegressor()` is the
        policy of Chen and Paschalidis.
    xi : float or "auto", default="auto"
        The randomised policy takes an action in proportion to `exp(-xi * cost)`. "auto" is 10 over
        the root mean square error of the outcome models.
    $categorical
    $n_threads
    n_jobs : int, optional
        How many actions joblib fits at once.

    Attributes
    ----------
    actions_ : ndarray of shape (n_actions,)
        The sorted labels of the actions.
    costs_ : ndarray of shape (n_actions,)
        The cost of each.
    adjusted_means_ : ndarray of shape (n_actions,)
        The mean outcome if everyone got each action, adjusted for the features.
    best_action_ : label
        The action that is best by those means, after costs.
    is_randomized_ : bool
        Whether `propensity` was known, and made no action rare for any patient.
    model_errors_ : dict
        The root mean square error of each candidate model on held-out rows, by name.
    xi_ : float
        `xi` as a number.
    $columns_seen

    Examples
    --------
    >>> import numpy as np
    >>> from wdro_fw import Prescriber
    >>> rng = np.random.default_rng(0)
    >>> X, drug = rng.normal(size=(200, 2)), rng.choice(["a", "b"], 200)
    >>> y = np.where(drug == "a", X[:, 0], -X[:, 0]) + rng.normal(0, 0.1, 200)
    >>> model = Prescriber("maximize").fit(X, y, drug, propensity=0.5)
    >>> model.predict([[1.0, 0.0], [-1.0, 0.0]]).tolist()
    ['a', 'b']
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
        guard = whole_policy_test(predicted, scores, adjusted, records)
        units, arms = (column_units(X), is_indicator(X)), [codes == k for k in range(len(actions))]
        supports = [Support.of(X[arm], *units, self.n_threads) for arm in arms]
        least_errors = action_errors(scores, adjusted, records, found.noise)

        self._remember(features)
        self.actions_, self.action_of_row_, self.costs_ = actions, codes, costs
        self.models_, self.pooled_, self.model_errors_ = found.models, found.pooled, found.errors
        self.guard_, self.supports_ = guard, supports
        self.is_randomized_ = records.has_known_chances and not adjusted.is_rare.any()
        self.adjusted_means_ = adjusted.scores.mean(axis=0)
        self.best_action_ = listed(actions)[scores.mean(axis=0).argmin()]
        self.least_errors_ = least_errors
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
        """Predict each patient's outcome under each action.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_columns)
            The features of each patient.
        return_std : bool, default=False
            Whether to return standard errors too.

        Returns
        -------
        outcomes : ndarray of shape (n_rows, n_actions)
            The outcomes before costs, in the order of `actions_`.
        std : ndarray of shape (n_rows, n_actions)
            Their standard errors, only with `return_std`.
        """
        outcomes, errors = self._outcomes(as_dense(self._matrix(X)))
        return (outcomes, errors) if return_std else outcomes

    def recommend(
        self, X: Any, *, current: Any = None, allowed: Any = None, capacity: Any = None
    ) -> Recommendation:
        """Choose an action for each patient, and say what the choice rests on.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_columns)
            The features of each patient.
        current : array-like of shape (n_rows,), optional
            Each patient's present therapy, or None for those who have none.
        allowed : matrix of bool, table or mapping, optional
            Which actions each patient may get. A matrix is in the order of `actions_`. A table or
            mapping is keyed by action, and an action that it leaves out is allowed.
        capacity : mapping, optional
            For an action, the number of these patients who can have it, or their share if it is a
            float. The places go to those who gain the most, and nothing is then left to chance.

        Returns
        -------
        Recommendation
            The choices, the randomised policy and the predicted outcomes.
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
        """Choose an action for each patient.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_columns)
            The features of each patient.
        current : array-like of shape (n_rows,), optional
            Each patient's present therapy, or None for those who have none.
        allowed : matrix of bool, table or mapping, optional
            Which actions each patient may get. A matrix is in the order of `actions_`. A table or
            mapping is keyed by action, and an action that it leaves out is allowed.
        capacity : mapping, optional
            For an action, the number of these patients who can have it, or their share if it is a
            float. The places go to those who gain the most, and nothing is then left to chance.

        Returns
        -------
        ndarray of shape (n_rows,)
            The deterministic choice, as in `recommend`.
        """
        return self.recommend(X, current=current, allowed=allowed, capacity=capacity).action

    def predict_proba(self, X: Any, *, current: Any = None, allowed: Any = None) -> Array:
        """Give the probabilities of the randomised (softmax) policy.

        With the guard, they are spread over the default action and those that may replace it.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_columns)
            The features of each patient.
        current : array-like of shape (n_rows,), optional
            Each patient's present therapy, or None for those who have none.
        allowed : matrix of bool, table or mapping, optional
            Which actions each patient may get. A matrix is in the order of `actions_`. A table or
            mapping is keyed by action, and an action that it leaves out is allowed.

        Returns
        -------
        ndarray of shape (n_rows, n_actions)
            The probabilities, in the order of `actions_`.
        """
        return self.recommend(X, current=current, allowed=allowed).probabilities

    def sample(
        self, X: Any, *, current: Any = None, allowed: Any = None, random_state: Any = None
    ) -> Any:
        """Draw an action for each patient from the randomised (softmax) policy.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_columns)
            The features of each patient.
        current : array-like of shape (n_rows,), optional
            Each patient's present therapy, or None for those who have none.
        allowed : matrix of bool, table or mapping, optional
            Which actions each patient may get. A matrix is in the order of `actions_`. A table or
            mapping is keyed by action, and an action that it leaves out is allowed.
        random_state : int or numpy.random.Generator, optional
            A seed or generator for the draws.

        Returns
        -------
        ndarray of shape (n_rows,)
            The actions that were drawn.
        """
        reached = self.predict_proba(X, current=current, allowed=allowed).cumsum(axis=1)
        draws = np.random.default_rng(random_state).random((len(reached), 1))
        return self.actions_[(reached > draws * reached[:, -1:]).argmax(axis=1)]

    def neighbors(self, X: Any) -> list[dict[Any, Neighbors]]:
        """For each patient and action, the rows of the training table that are most like them.

        Their mean outcome is the prediction where the nearest-neighbour model makes it. Where the
        pooled model was chosen, it is a second opinion.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_columns)
            The features of each patient.

        Returns
        -------
        list of dict
            For each patient, a mapping from each action to its `Neighbors`.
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
        """Describe the fitted policy.

        Returns
        -------
        PolicySummary
            A report to print, with each action's mean outcome, the model chosen, the guard's test,
            and who benefits.
        """
        check_is_fitted(self)
        counts, labels = np.bincount(self.action_of_row_), listed(self.actions_)
        some = self._some_rows()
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

    def _some_rows(self) -> Array:
        step = self.action_of_row_.size // SAMPLED_ROWS + 1
        return np.vstack([support.rows[::step] for support in self.supports_])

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
        if is_guarded := check_flag("guard", self.guard):
            guarded = partial(self._guarded, cost, errors, supported, self._leads(limits))
            eligible, fitting = guarded(limits), self._fitting(supported, limits)
        if (limits.shares == 1).all():
            probabilities = softmax_prescription(cost, self.xi_, eligible, n_threads=self.n_threads)
            return Choices(np.where(eligible, cost, np.inf).argmin(axis=1), probabilities, cost)
        if is_guarded and self.guard_.compares_means:
            ranked = _in_guarded_order(cost, guarded, fitting, limits)
        else:
            # This is the plain cost without the guard. Formats 1 and 2 keep their order by it.
            ranked = cost + _surcharge(cost) * ~eligible * (1 + ~fitting + limits.may_stay[:, None])
        chosen = allocate(np.where(limits.allowed, ranked, np.inf), limits.places, self.actions_)
        return Choices(chosen, np.eye(len(self.actions_))[chosen], cost)

    def _fitting(self, supported: Mask, limits: Limits) -> Mask:
        is_unknown = ~np.any(limits.allowed & supported, axis=1, keepdims=True)
        # Where anyone could have had any action, a lack of similar recipients is mere chance,
        # and no reason to withhold the best single action.
        return np.asarray(limits.allowed & (supported | is_unknown | self.is_randomized_))

    def _leads(self, limits: Limits) -> Mask:
        """For each current therapy, the actions that the pooled evidence puts clearly ahead."""
        guard, sign, size = self.guard_, cost_sign(self.goal), len(self.actions_)
        if not (guard.compares_means and limits.may_stay.any()):
            return np.zeros((size, size), bool)
        overall = sign * self.adjusted_means_ + self.costs_
        needed = guard.evidence * np.hypot.outer(self.least_errors_, self.least_errors_)
        leads = np.subtract.outer(overall, overall) > needed
        if guard.has_passed:
            # A few who are much harmed can hide, in the mean, a gain for all the others.
            outcomes, errors = self._outcomes(some := self._some_rows())
            cost = sign * outcomes + self.costs_
            leads |= undecided_leads(cost, errors, self._supported(some), needed)
        return np.asarray(leads)

    def _guarded(
        self, cost: Array, errors: Array, supported: Mask, leads: Mask, limits: Limits
    ) -> Mask:
        """The default action, and those that may replace it.

        The default is the best single action that fits. For a patient with an allowed current
        therapy, it is the best of those that lead it and are predicted to help, or else that one.
        """
        guard, positions = self.guard_, np.arange(len(self.actions_))
        overall = cost_sign(self.goal) * self.adjusted_means_ + self.costs_
        best = np.where(self._fitting(supported, limits), overall, np.inf).argmin(axis=1)[:, None]
        stays = limits.may_stay[:, None]
        start = np.where(stays, limits.current[:, None], best)
        gain = np.take_along_axis(cost, start, 1) - cost
        noise = np.hypot(errors, np.take_along_axis(errors, start, 1))
        is_open = limits.allowed & (supported | self.is_randomized_)
        helps = stays & leads[limits.current] & is_open & (gain > 0)
        leader = np.where(helps, overall, np.inf).argmin(axis=1)[:, None]
        default = np.where(helps.any(axis=1, keepdims=True), leader, start)
        is_worth = np.where(
            stays,
            helps | ((gain > EVIDENCE * noise) & (guard.has_passed | (positions == best))),
            gain > guard.margin + guard.own_evidence * noise,
        )
        is_worth &= (default == start) | (
            np.take_along_axis(cost, default, 1) - cost > guard.margin
        )
        return np.asarray((positions == default) | (limits.allowed & supported & is_worth))


def _surcharge(cost: Array) -> float:
    """More than any patient gains from any change of action."""
    return 2 * float(np.ptp(cost)) or 1.0


def _in_guarded_order(
    cost: Array, guarded: Callable[[Limits], Mask], fitting: Mask, limits: Limits
) -> Array:
    """Costs that rise from each patient's choice to the one if that were not allowed, and so on.

    They are the predicted costs where those rise too. Places go first to those who would lose their
    current therapy, and then to those who would get an action whose recipients were unlike them.
    """
    rows, surcharge = np.arange(len(cost)), _surcharge(cost)
    ranked, last, extra = np.full(cost.shape, np.inf), np.full(rows.size, -np.inf), 0 * cost[:, 0]
    is_open = limits.allowed & (limits.shares > 0)
    # A patient with no open action keeps the closed ones, for the allocation to refuse.
    left = np.where(is_open.any(axis=1, keepdims=True), is_open, limits.allowed)
    while (has_more := left.any(axis=1)).any():
        chosen = np.where(guarded(replace(limits, allowed=left)), cost, np.inf).argmin(axis=1)
        own = cost[rows, chosen] + extra + surcharge * ~fitting[rows, chosen]
        last = np.where(own > last, own, last + LEAST_STEP * surcharge)
        ranked[has_more, chosen[has_more]] = last[has_more]
        extra[chosen == limits.current] = 2 * surcharge
        left[rows, chosen] = False
    return ranked

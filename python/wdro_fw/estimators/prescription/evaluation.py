"""The value of a policy, estimated on patients that it was not fitted on."""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed
from scipy.special import ndtri
from sklearn.base import clone

from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.data.checks import check_floats, check_number
from wdro_fw.data.labels import listed
from wdro_fw.data.matrix import as_dense
from wdro_fw.data.row_order import check_rows
from wdro_fw.estimators.folds import folds_of
from wdro_fw.estimators.prescription.actions import (
    allowed_mask,
    by_action,
    by_patient,
    check_action_is_hidden,
    current_positions,
    find_actions,
)
from wdro_fw.estimators.prescription.adjustment import (
    LEAST_PROPENSITY,
    Adjustment,
    doubly_robust_scores,
)
from wdro_fw.estimators.prescription.outcomes import for_columns
from wdro_fw.estimators.prescription.prescriber import Prescriber
from wdro_fw.exceptions import OverlapWarning

# An action is rare for a patient below this share of an even split among the actions.
RARE = 0.1
MOST_RARE_SHARE = 0.05


class Estimate(NamedTuple):
    """`poor_overlap` is the share of patients for whom the rule's action was rarely given."""

    value: float
    standard_error: float
    interval: tuple[float, float]
    poor_overlap: float = 0.0


@dataclass(frozen=True, repr=False)
class PolicyEvaluation:
    """Mean outcomes, had each rule been followed. Printing it gives a table.

    Attributes
    ----------
    policy, randomized : the deterministic and the softmax policy.
    actions : each single action, given to everyone.
    observed : the practice in the records.
    best_action : the single action with the best estimate.
    difference : the policy less that action, with the error of a paired comparison.
    """

    goal: str
    confidence: float
    policy: Estimate
    randomized: Estimate
    actions: dict[Any, Estimate]
    observed: Estimate
    best_action: Any
    difference: Estimate

    def rows(self) -> list[tuple[str, Estimate]]:
        return [
            ("policy", self.policy),
            ("randomised policy", self.randomized),
            *((f"always {label}", estimate) for label, estimate in self.actions.items()),
            ("observed practice", self.observed),
        ]

    def __repr__(self) -> str:
        rows = [*self.rows(), (f"policy less always {self.best_action}", self.difference)]
        width = max(len(name) for name, _ in rows)
        lines = [
            f"Mean outcome; {'lower' if self.goal == 'minimize' else 'higher'} is better.",
            f"{'':{width}} {'value':>10} {'s.e.':>9} {f'{self.confidence:.0%} interval':>22}",
        ]
        for name, (value, error, (low, high), rare) in rows:
            note = f"  poor overlap for {rare:.0%}" if rare > MOST_RARE_SHARE else ""
            interval = f"{low:.4g} to {high:.4g}"
            lines.append(f"{name:{width}} {value:10.4g} {error:9.2g} {interval:>22}{note}")
        return "\n".join(lines)


@dataclass(frozen=True)
class _Records:
    X: Array
    y: Array
    actions: Any
    codes: IndexArray
    current: IndexArray
    allowed: Mask


def evaluate_policy(
    prescriber: Prescriber,
    X: Any,
    y: Any,
    action: Any,
    propensity: Any = None,
    *,
    current: Any = None,
    allowed: Any = None,
    outcome_model: Any = None,
    cv: Any = 5,
    confidence: float = 0.95,
    n_jobs: int | None = None,
) -> PolicyEvaluation:
    """The cross-fitted, doubly robust value of a prescriber's policy.

    Copies of the prescriber are fitted on each fold's other rows; the one passed is not changed.

    Parameters
    ----------
    propensity : how likely each action was. If known: one number for equal arms, a mapping from
        actions, a matrix in the order of the sorted actions, or each row's probability of the
        action that it got. Otherwise a scikit-learn classifier, or None for an additive logistic
        model.
    current, allowed : as for `Prescriber.recommend`.
    outcome_model : a scikit-learn regressor for the evaluation, apart from the prescriber's own. By
        default an additive piecewise-linear ridge regression.
    cv : a number of folds, or a splitter or list of splits that holds out every row once. For folds
        by site, pass `list(GroupKFold().split(X, groups=site))`.
    """
    if not isinstance(prescriber, Prescriber):
        raise ValueError(f"prescriber must be a Prescriber; got a {type(prescriber).__name__}.")
    confidence, sign = check_number("confidence", confidence, 0, 1, "()"), prescriber._sign
    per_row = {"X": X, "y": y, "action": action, "current": current}
    features, y = prescriber._read_cases(X, y)
    actions, codes = find_actions(action, y.size, fewest=6)
    per_row |= by_patient("propensity", propensity, actions)
    check_rows(**per_row, **by_patient("allowed", allowed, actions))
    records = _Records(
        as_dense(features.matrix),
        y,
        actions,
        codes,
        current_positions(current, actions, y.size),
        allowed_mask(allowed, actions, y.size),
    )
    check_action_is_hidden(records.X, codes, features.names)
    is_estimated = propensity is None or hasattr(propensity, "fit")
    known = None if is_estimated else _known_propensities(propensity, actions, codes)
    splits = folds_of(cv, y.size, codes, None, stratify=True)
    order = np.concatenate([test for _, test in splits])
    if not np.array_equal(np.sort(order), np.arange(y.size)):
        raise ValueError("cv must hold out every row exactly once.")

    own_model, outcome_model, propensity = (
        for_columns(model, features.names)
        for model in (prescriber.outcome_model, outcome_model, propensity)
    )
    template = clone(prescriber).set_params(categorical=None, outcome_model=own_model)
    folds = Parallel(n_jobs)(
        delayed(_fold)(template, records, train, test, outcome_model, propensity, is_estimated)
        for train, test in splits
    )
    chosen, randomized, expected, estimated = (
        np.concatenate(parts)[order.argsort()] for parts in zip(*folds, strict=True)
    )
    chances = estimated if known is None else known
    received = chances[np.arange(y.size), codes]
    if is_estimated:
        received = np.maximum(received, LEAST_PROPENSITY / len(actions))
    scores = doubly_robust_scores(y, codes, expected, received)
    is_rare = chances < RARE / len(actions)

    def of_values(values: Array, rare: float = 0.0) -> Estimate:
        mean, error = float(values.mean()), float(values.std(ddof=1) / np.sqrt(values.size))
        reach = float(ndtri((1 + confidence) / 2)) * error
        return Estimate(mean, error, (mean - reach, mean + reach), rare)

    def of_rule(rule: Array) -> Estimate:
        return of_values((rule * scores).sum(axis=1), float((rule * is_rare).sum(axis=1).mean()))

    best = int((sign * scores.mean(axis=0)).argmin())
    result = PolicyEvaluation(
        prescriber.goal,
        confidence,
        of_rule(chosen),
        of_rule(randomized),
        dict(zip(listed(actions), map(of_rule, np.eye(len(actions))), strict=True)),
        of_values(y),
        listed(actions)[best],
        of_values((chosen * scores).sum(axis=1) - scores[:, best]),
    )
    if poor := [name for name, row in result.rows() if row.poor_overlap > MOST_RARE_SHARE]:
        warnings.warn(
            f"Poor overlap for {', '.join(poor)}: many patients would get an action that those "
            "like them hardly ever received. These values rest on extrapolation, and their "
            "intervals are too narrow.",
            OverlapWarning,
            stacklevel=2,
        )
    return result


def _fold(
    template: Prescriber,
    records: _Records,
    train: IndexArray,
    test: IndexArray,
    outcome_model: Any,
    classifier: Any,
    is_estimated: bool,
) -> tuple[Array, ...]:
    """For the held-out rows: both policies, the expected outcomes, and estimated propensities."""
    X, y, codes, actions = records.X[train], records.y[train], records.codes[train], records.actions
    if np.unique(codes).size < len(actions):
        raise ValueError("cv gave a fold whose training rows lack one of the actions.")
    fitted, held_out = clone(template).fit(X, y, actions[codes]), records.X[test]
    current = np.fromiter([*listed(actions), None], object)[records.current[test]]
    fitted._warns_of_overlap = False  # the evaluation reports on overlap itself
    advice = fitted.recommend(held_out, current=current, allowed=records.allowed[test])
    models = Adjustment(X, y, codes, template.n_threads)
    return (
        1.0 * (advice.action[:, None] == actions),
        advice.probabilities,
        models.outcomes(held_out, outcome_model),
        models.propensities(held_out, classifier) if is_estimated else np.zeros(test.size),
    )


def _known_propensities(given: Any, actions: Any, codes: IndexArray) -> Array:
    shape = (codes.size, len(actions))
    values = by_action("propensity", given, actions)
    values = check_floats("propensity", values, values.ndim)
    is_received = codes[:, None] == np.arange(len(actions))
    is_per_row = values.shape == shape[:1]
    if is_per_row:
        # The other actions' chances are unknown, and matter only for the report on overlap.
        values = np.where(is_received, values[:, None], (1 - values[:, None]) / (len(actions) - 1))
    if values.shape not in (shape, shape[1:], ()):
        raise ValueError(
            f"propensity has the shape {values.shape}; it must be {shape} or {shape[:1]}."
        )
    values = np.broadcast_to(values, shape)
    is_valid = (values >= 0).all() and np.allclose(values.sum(axis=1), 1, atol=0.02)
    if not (is_valid and (values[is_received] > 0).all()):
        raise ValueError(
            "propensity must hold probabilities that sum to 1 over the actions, and are positive "
            "for the action that each row received."
        )
    if is_per_row and len(actions) == 2:
        _check_is_of_received(values[is_received], is_received, actions)
    return values


def _check_is_of_received(given: Array, is_received: Mask, actions: Any) -> None:
    """A propensity score is P(treated), which for the untreated is the chance of the other action.

    Weighted by their true chances, the recipients of an action add up to all the patients.
    """
    for column, other in zip(is_received.T, actions[::-1].tolist(), strict=True):
        as_given, flipped = column / given, column / np.maximum(1 - given, 1e-12)
        miss, noise = abs(as_given.mean() - 1), as_given.std() / np.sqrt(given.size)
        if miss > max(4 * noise, 0.05, abs(flipped.mean() - 1)):
            raise ValueError(
                "propensity must hold each row's probability of the action that it got, but looks "
                f"like the probability p of {other!r} in every row. Pass a mapping from each "
                "action to its probabilities: p and 1 - p."
            )

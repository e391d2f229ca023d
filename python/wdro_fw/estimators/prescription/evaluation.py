"""The value of a policy, estimated on patients that it was not fitted on."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import clone

from wdro_fw.data.arrays import IndexArray
from wdro_fw.data.checks import check_flag, check_number, some_of
from wdro_fw.data.features import Features
from wdro_fw.data.labels import listed
from wdro_fw.data.row_order import check_rows
from wdro_fw.estimators.linear.additive.layout import Layout
from wdro_fw.estimators.prescription.actions import FEWEST_ROWS, by_patient, rule_positions
from wdro_fw.estimators.prescription.adjustment import adjust
from wdro_fw.estimators.prescription.balance import balance_of, effective_sizes
from wdro_fw.estimators.prescription.base import Choices, Limits, Policy, cost_sign
from wdro_fw.estimators.prescription.capacity import action_costs
from wdro_fw.estimators.prescription.learning.scaling import is_binary
from wdro_fw.estimators.prescription.outcomes import check_outcome_model, for_columns
from wdro_fw.estimators.prescription.policy_tree import PolicyTree
from wdro_fw.estimators.prescription.prescriber import Prescriber
from wdro_fw.estimators.prescription.records import Records
from wdro_fw.estimators.prescription.report import MOST_RARE_SHARE, HeldOut, PolicyEvaluation
from wdro_fw.exceptions import OverlapWarning
from wdro_fw.modelling.progress import counter
from wdro_fw.plugins.workers import in_parallel
from wdro_fw.radius.splits import Split


def evaluate_policy(
    prescriber: Any,
    X: Any,
    y: Any,
    action: Any,
    propensity: Any = None,
    *,
    groups: Any = None,
    goal: str | None = None,
    costs: Any = None,
    current: Any = None,
    allowed: Any = None,
    capacity: Any = None,
    outcome_model: Any = None,
    cv: Any = None,
    confidence: float = 0.95,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> PolicyEvaluation:
    """Estimate the value of a policy, by cross-fitted, doubly robust scores.

    Parameters
    ----------
    prescriber : Prescriber, PolicyTree, callable or array-like
        An estimator, of which copies are fitted on each fold's other rows. Or a fixed rule that was
        not learnt from these rows, such as a guideline: a function from X to each row's action, or
        those actions themselves.
    X : array-like or table of shape (n_rows, n_columns)
        The features of each patient.
    y : array-like of shape (n_rows,)
        The outcome of each row.
    action : array-like of shape (n_rows,)
        The action that each row received.
    propensity : float, mapping, array-like or classifier, optional
        How likely each action was. If that is known, give one number for equal arms, a mapping from
        actions, a matrix in the order of the sorted actions, or each row's probability of the
        action that it got. Otherwise give a scikit-learn classifier. By default a model is chosen.
    groups : array-like of shape (n_rows,), optional
        Each row's patient or site. A group is held out whole, and counts as one unit in the
        standard errors.
    goal : {"minimize", "maximize"}, optional
        For a fixed rule, whether lower or higher outcomes are better. An estimator brings its own.
    costs : mapping, optional
        For a fixed rule with a goal, what each action costs, in the units of the outcome. An
        estimator brings its own.
    current : array-like of shape (n_rows,), optional
        For an estimator, each patient's present therapy, as for `Prescriber.recommend`.
    allowed : matrix of bool, table or mapping, optional
        For an estimator, which actions each patient may get, as for `Prescriber.recommend`.
    capacity : mapping, optional
        For an estimator, how many patients can have each action, as for `Prescriber.recommend`.
    outcome_model : estimator, optional
        A scikit-learn model for the evaluation, apart from the prescriber's own. By default one is
        chosen.
    cv : int, splitter or list of splits, optional
        The folds. They must hold out every row once. By default there are five, or three from
        10,000 rows or groups on.
    confidence : float, default=0.95
        The level of the intervals.
    n_jobs : int, optional
        How many folds joblib runs at once.
    verbose : bool, default=False
        Show a progress bar over the fits.

    Returns
    -------
    PolicyEvaluation
        The mean outcome under the policy, under each single action and in the records.

    Examples
    --------
    >>> import numpy as np
    >>> from wdro_fw import evaluate_policy
    >>> rng = np.random.default_rng(0)
    >>> X, treated = rng.normal(size=(400, 1)), rng.integers(2, size=400)
    >>> y = treated * np.sign(X[:, 0]) + rng.normal(0, 0.1, 400)
    >>> result = evaluate_policy(lambda X: 1 * (X[:, 0] > 0), X, y, treated, propensity=0.5)
    >>> round(result.policy.value, 1)
    0.5
    """
    confidence = check_number("confidence", confidence, 0, 1, "()")
    if is_learnt := isinstance(prescriber, Policy):
        _refuse("An estimator brings its own", goal=goal, costs=costs)
        goal, costs = prescriber.goal, prescriber.costs
    elif hasattr(prescriber, "fit") or isinstance(prescriber, type):
        raise ValueError(
            "prescriber must be a Prescriber, a PolicyTree, a function of X, or each row's action; "
            f"got a {type(prescriber).__name__}."
        )
    else:
        _refuse("A fixed rule takes no", current=current, allowed=allowed, capacity=capacity)
    if costs is not None and goal is None:
        raise ValueError('With costs, say which way they count: goal="minimize" or "maximize".')
    sign = cost_sign(goal) if is_learnt or goal is not None else 1

    reader = prescriber if is_learnt else PolicyTree("minimize")
    features, records = Records.read(reader, X, y, action, propensity, groups, 2 * FEWEST_ROWS)
    actions, codes, n_rows = records.actions, records.codes, records.y.size
    limits = Limits.read(X, n_rows, actions, current, allowed, capacity)
    if not is_learnt:
        prescriber = prescriber(X) if callable(prescriber) else prescriber
    per_row = {"X": X, "y": y, "action": action, "groups": groups, "current": current}
    per_row |= by_patient("propensity", propensity, actions)
    check_rows(**per_row, **by_patient("allowed", allowed, actions), rule=prescriber)
    if outcome_model is not None:
        check_outcome_model(outcome_model, records.y)
    splits, prices = records.splits(cv), action_costs(costs, actions)
    _check_folds(records, splits)

    fold = np.zeros(n_rows, np.intp)
    with counter(
        1 + is_learnt * len(splits), "Evaluating", check_flag("verbose", verbose)
    ) as count:
        if is_learnt:
            choices = _held_out_choices(
                prescriber, features, records, limits, splits, n_jobs, count
            )
            for k, (_, test) in enumerate(splits):
                fold[test] = k
        else:
            chosen = rule_positions("The rule", prescriber, actions, n_rows)
            choices = _fixed_choices(chosen, actions)
        splits = records.splits() if records.compares_within_groups else splits
        adjusted = adjust(records, splits, for_columns(outcome_model, features.names))
        count()

    labels, names = listed(actions), Layout(records.X.shape[1], features.encoding).feature_names
    observed = records.y + sign * prices[codes]
    result = PolicyEvaluation(
        goal,
        confidence,
        adjusted.scores + sign * prices,
        dict(zip(names, balance_of(records.X, codes, adjusted.weights), strict=True)),
        dict(zip(labels, effective_sizes(codes, adjusted.weights), strict=True)),
        dict(zip(labels, prices.tolist(), strict=True)),
        {
            "outcome": adjusted.pooled.name if adjusted.pooled else type(outcome_model).__name__,
            "propensity": adjusted.propensity_model,
        },
        HeldOut(
            actions,
            observed,
            choices,
            limits,
            adjusted.is_rare,
            codes,
            adjusted.weights,
            float(np.ptp(records.y)) if is_binary(records.y) else 0.0,
            fold,
            records.groups,
            _index(X, y),
            isinstance(prescriber, Prescriber) and capacity is None,
        ),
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


def _refuse(reason: str, **arguments: Any) -> None:
    if given := [name for name, value in arguments.items() if value is not None]:
        raise ValueError(f"{reason} {' or '.join(given)}: leave that out of evaluate_policy.")


def _index(X: Any, y: Any) -> Any:
    """The rows' labels, with none of their cells."""
    if nw.dependencies.is_pandas_dataframe(X):
        return X.index.to_series()
    return y.index.to_series() if nw.dependencies.is_pandas_series(y) else None


def _check_folds(records: Records, splits: list[Split]) -> None:
    for train, _ in splits:
        counts = np.bincount(records.codes[train], minlength=len(records.actions))
        if (is_lacking := counts < FEWEST_ROWS).any():
            raise ValueError(
                f"cv gave a fold whose training rows lack one of the actions, or have under "
                f"{FEWEST_ROWS} rows of it: {some_of(records.actions[is_lacking].tolist())}. With "
                "groups, each action must occur in several groups."
            )


def _fixed_choices(chosen: IndexArray, actions: Any) -> Choices:
    """The rule's next best is the action that it gives most often."""
    is_chosen = np.eye(len(actions))[chosen]
    return Choices(chosen, is_chosen, -is_chosen - is_chosen.mean(axis=0) / 2)


def _held_out_choices(
    template: Policy,
    features: Features,
    records: Records,
    limits: Limits,
    splits: list[Split],
    n_jobs: int | None,
    count: Callable[[], object],
) -> Choices:
    names = Features(records.X[:0], features.encoding)
    starts = np.cumsum([0, *(test.size for _, test in splits)]).tolist()
    folds = in_parallel(
        n_jobs,
        (
            partial(
                _fold,
                template,
                names,
                records.only(np.sort(train)),
                records.X[test],
                limits.only(test, start),
            )
            for (train, test), start in zip(splits, starts, strict=False)
        ),
        count,
    )
    order = np.concatenate([test for _, test in splits]).argsort()
    parts = zip(*(vars(choices).values() for choices in folds), strict=True)
    return Choices(*(np.concatenate(part)[order] for part in parts))


def _fold(template: Policy, names: Features, records: Records, new: Any, limits: Limits) -> Choices:
    return clone(template)._fit(names, records)._choose(new, limits)

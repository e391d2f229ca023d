"""The result of an evaluation: each rule's value, comparisons, and checks of the adjustment."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata

from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.data.checks import literal, some_of
from wdro_fw.data.labels import listed
from wdro_fw.data.row_order import check_rows
from wdro_fw.estimators.prescription.actions import action_positions, rule_positions
from wdro_fw.estimators.prescription.balance import Balance
from wdro_fw.estimators.prescription.base import Choices, Limits, cost_sign
from wdro_fw.estimators.prescription.estimate import estimate_mean
from wdro_fw.estimators.prescription.summary import aligned, better, favouring
from wdro_fw.estimators.report import Estimate

MOST_RARE_SHARE = 0.05
# A standardised difference that is commonly taken as balance, and the most columns to print.
BALANCED, MOST_PRINTED = 0.1, 5
UNSEEN_EVENTS = 1.5
NAMED_RULES = ("policy", "randomized", "observed")


class GainCurve(NamedTuple):
    """The gain per patient from giving `action` to each of `shares`, against giving it to no one.

    `targeted` picks those whom the policy ranks first, and `at_random` picks anyone.
    """

    action: Any
    shares: Array
    targeted: list[Estimate]
    at_random: Array


class _Valued(NamedTuple):
    """For each row: its score under a rule, the chance that the rule's action is rare for it, and
    the weight of its own outcome in that score.
    """

    values: Array
    rare: Array
    influence: Array


@dataclass(frozen=True)
class HeldOut:
    """What is known of each row. `index` is a pandas Series with the rows' labels, or None.

    `weights` are the inverse chances of the actions received. `event_size` is the gap between the
    two values of a binary outcome, and otherwise zero.
    """

    labels: Any
    observed: Array
    choices: Choices
    limits: Limits
    is_rare: Mask
    codes: IndexArray
    weights: Array
    event_size: float
    fold: IndexArray
    groups: IndexArray | None
    index: Any
    is_random: bool


@dataclass(frozen=True, repr=False, eq=False)
class PolicyEvaluation:
    """Mean outcomes after costs, had each rule been followed. Printing it gives a report.

    It holds each row's outcome and scores.

    Attributes
    ----------
    goal : {"minimize", "maximize"} or None
        Which way is better, if that is known.
    confidence : float
        The level of the intervals.
    scores : ndarray of shape (n_rows, n_actions)
        Each row's doubly robust score after costs, for each action in the order of `actions`.
    balance : dict
        For each encoded column, its standardised difference, `raw` and `weighted`.
    effective_sample_size : dict
        That of each action's rows, after weighting.
    costs : dict
        The cost of each action.
    models : dict
        Which models of the "outcome" and the "propensity" were used.
    """

    goal: str | None
    confidence: float
    scores: Array
    balance: dict[str, Balance]
    effective_sample_size: dict[Any, float]
    costs: dict[Any, float]
    models: dict[str, str]
    _held_out: HeldOut

    @cached_property
    def policy(self) -> Estimate:
        """The `Estimate` for the deterministic policy."""
        return self._estimate(self._of_positions(self._held_out.choices.chosen))

    @cached_property
    def randomized(self) -> Estimate:
        """The `Estimate` for the randomised (softmax) policy."""
        return self._estimate(self._of_name("randomized"))

    @cached_property
    def actions(self) -> dict[Any, Estimate]:
        """A mapping from each action to the `Estimate` for giving it to everyone."""
        labels = listed(self._held_out.labels)
        return {label: self._estimate(self._of_positions(k)) for k, label in enumerate(labels)}

    @cached_property
    def observed(self) -> Estimate:
        """The `Estimate` for the practice in the records."""
        return self._estimate(self._of_name("observed"))

    @property
    def chosen(self) -> Any:
        """Each row's action under the policy, which was not fitted on that row."""
        return self._held_out.labels[self._held_out.choices.chosen]

    @cached_property
    def _best(self) -> int | None:
        is_free = self._held_out.limits.shares == 1
        if self.goal is None or not is_free.any():
            return None
        costs = cost_sign(self.goal) * self.scores.mean(axis=0)
        return int(np.where(is_free, costs, np.inf).argmin())

    @property
    def best_action(self) -> Any:
        """The single action with the best estimate, among those with no capacity limit.

        It is None if there is none, or no goal.
        """
        return None if self._best is None else listed(self._held_out.labels)[self._best]

    @cached_property
    def difference(self) -> Estimate:
        """The `Estimate` for the policy less `best_action`, with the error of a paired comparison.

        It is a difference of outcomes, so under "minimize" the policy is better if it is negative.
        Where that action is barred, the next best takes its place. If there is no best action, the
        policy is compared with the observed practice.
        """
        if self._best is None or self.goal is None:
            return self._paired(self._of_name("policy"), self._of_name("observed"))
        limits, costs = self._held_out.limits, cost_sign(self.goal) * self.scores.mean(axis=0)
        ranks = costs.argsort().argsort() + costs.size * (limits.shares < 1)
        best = np.where(limits.allowed, ranks, np.inf).argmin(axis=1)
        return self._paired(self._of_name("policy"), self._of_positions(best))

    @property
    def _compared_with(self) -> str:
        if self._best is None:
            return "observed practice"
        is_open = self._held_out.limits.allowed[:, self._best].all()
        return f"always {self.best_action}" if is_open else f"{self.best_action} where allowed"

    def contrast(self, first: Any, second: Any) -> Estimate:
        """Compare two rules on the same patients.

        Parameters
        ----------
        first, second : label, str or array-like of shape (n_rows,)
            Each is an action, "policy", "randomized", "observed", or each row's action.

        Returns
        -------
        Estimate
            The mean outcome under the first rule less that under the second.
        """
        check_rows(X=self._held_out.index, first=first, second=second)
        return self._paired(self._of_rule("first", first), self._of_rule("second", second))

    def gain_curve(self, action: Any = None) -> GainCurve:
        """Estimate the gain when only some can have an action. The others get their next best.

        The gain is per patient, against giving the action to no one. It is the fall in the mean
        outcome under "minimize", and otherwise the rise.

        Parameters
        ----------
        action : label, optional
            By default the action with the least capacity, or else the dearest, or else the best.

        Returns
        -------
        named tuple
            The `action`, and the `shares` of the patients who get it. For each share, `targeted`
            has the `Estimate` of the gain if they are those whom the policy ranks first, and
            `at_random` has the gain if they are picked at random.
        """
        rows, labels = self._held_out, listed(self._held_out.labels)
        sign = -1 if self.goal is None else cost_sign(self.goal)
        if action is None:
            order = sign * self.scores.mean(axis=0), -np.array([*self.costs.values()])
            k = int(np.lexsort([*order, rows.limits.shares])[0])
        else:
            k = int(action_positions("action", action, rows.labels, 1)[0])
        cost = np.where(rows.limits.allowed, rows.choices.cost, np.inf)
        others = np.where(np.arange(len(labels)) == k, np.inf, cost)
        has_choice = np.isfinite(cost[:, k]) & np.isfinite(others.min(axis=1))
        instead, given = self._of_positions(others.argmin(axis=1)), self._of_positions(k)
        gain = np.where(has_choice, sign * (instead.values - given.values), 0)
        influence = has_choice * (instead.influence - given.influence)
        regret = np.where(has_choice, cost[:, k] - others.min(axis=1), np.inf)
        # Each fold has its own model, so patients are ranked within their fold. Ties share places.
        first, last = np.empty((2, gain.size))
        for own in (rows.fold == fold for fold in np.unique(rows.fold)):
            first[own] = (rankdata(regret[own], "min") - 1) / own.sum()
            last[own] = rankdata(regret[own], "max") / own.sum()
        shares = np.linspace(0, 1, 21)
        taken = (((share - first) / (last - first)).clip(0, 1) for share in shares)
        targeted = [
            estimate_mean(gain * part, influence * part, rows.groups, self.confidence)
            for part in taken
        ]
        at_random = (shares / (has_choice.mean() or 1)).clip(max=1) * gain.mean()
        return GainCurve(labels[k], shares, targeted, at_random)

    def rows(self) -> list[tuple[str, Estimate]]:
        """List the policy, each single action and the observed practice.

        The randomised policy is listed only for a `Prescriber`, and not under a capacity.

        Returns
        -------
        list of (str, Estimate)
            The name and the value of each rule.
        """
        return [
            ("policy", self.policy),
            *[("randomised policy", self.randomized)] * self._held_out.is_random,
            *((f"always {label}", estimate) for label, estimate in self.actions.items()),
            ("observed practice", self.observed),
        ]

    def differences(self) -> list[tuple[str, Estimate]]:
        """Compare the policy with each single action, and with the observed practice.

        Returns
        -------
        list of (str, Estimate)
            The name of each comparison, and the policy's value less the other's.
        """
        others = {f"always {label}": self._of_positions(k) for k, label in enumerate(self.actions)}
        others["observed practice"] = self._of_name("observed")
        own = self._of_name("policy")
        return [(f"policy less {name}", self._paired(own, rule)) for name, rule in others.items()]

    def to_frame(self) -> Any:
        """Convert the printed table to pandas.

        Returns
        -------
        pandas.DataFrame
            A row for each rule, and a last one for `difference`. The columns are `value`,
            `standard_error`, the interval's `lower` and `upper` ends, and `poor_overlap`.
        """
        import pandas as pd

        names, estimates = zip(*self._table(), strict=True)
        return pd.DataFrame(
            [(value, error, *interval, rare) for value, error, interval, rare in estimates],
            pd.Index(names, name="rule"),
            ["value", "standard_error", "lower", "upper", "poor_overlap"],
        )

    def _table(self) -> list[tuple[str, Estimate]]:
        return [*self.rows(), (f"policy less {self._compared_with}", self.difference)]

    def __repr__(self) -> str:
        table = [["", "value", "s.e.", f"{self.confidence:.0%} interval", ""]]
        for name, (value, error, (low, high), rare) in self._table():
            note = f"poor overlap for {rare:.0%}" if rare > MOST_RARE_SHARE else ""
            table.append([name, f"{value:.4g}", f"{error:.2g}", f"{low:.4g} to {high:.4g}", note])
        title = "Mean outcome" + " after costs" * any(self.costs.values())
        title += f"; {better(self.goal)}." if self.goal else "."
        reading = [f"{favouring(self.goal).capitalize()}."] if self.goal else []
        return "\n".join([title, *aligned(table), *reading, "", *self._checks()])

    def _checks(self) -> list[str]:
        groups, chosen = self._held_out.groups, self._held_out.choices.chosen
        clusters = "" if groups is None else f" in {groups.max() + 1:,} groups"
        sizes = [["", "share under the policy", "effective sample size"]] + [
            [str(label), f"{np.mean(chosen == k):.0%}", f"{size:,.0f}"]
            for k, (label, size) in enumerate(self.effective_sample_size.items())
        ]
        worst = sorted(self.balance.items(), key=lambda item: -max(item[1]))[:MOST_PRINTED]
        balance = [["Largest standardised differences", "raw", "weighted"]]
        balance += [[name, f"{raw:.2f}", f"{weighted:.2f}"] for name, (raw, weighted) in worst]
        n_unbalanced = sum(row.weighted > BALANCED for row in self.balance.values())
        return [
            f"{chosen.size:,} rows{clusters}.",
            f"Outcome model: {self.models['outcome']}. Propensity: {self.models['propensity']}.",
            *aligned(sizes),
            "",
            "Covariate balance",
            *aligned(balance),
            f"{n_unbalanced} of {len(self.balance)} columns stay above {BALANCED} when weighted.",
        ]

    def _estimate(self, rule: _Valued) -> Estimate:
        """With few events, the scores hardly vary. So the error is at least that of a few more."""
        rows, moved = self._held_out, self._held_out.event_size * np.abs(rule.influence)
        by_arm = np.bincount(rows.codes, moved**2) / np.bincount(rows.codes, moved).clip(1e-300)
        least = UNSEEN_EVENTS * float(np.linalg.norm(by_arm)) / moved.size
        return estimate_mean(
            rule.values,
            rule.influence,
            rows.groups,
            self.confidence,
            float(rule.rare.mean()),
            least,
        )

    def _paired(self, first: _Valued, second: _Valued) -> Estimate:
        values, influence = first.values - second.values, first.influence - second.influence
        return self._estimate(
            _Valued(values, np.maximum(first.rare, second.rare) * (values != 0), influence)
        )

    def _of_positions(self, positions: IndexArray | int) -> _Valued:
        rows, own = self._held_out, (np.arange(len(self.scores)), positions)
        influence = rows.weights * (rows.codes == positions)
        return _Valued(self.scores[own], rows.is_rare[own].astype(float), influence)

    def _of_name(self, name: str) -> _Valued:
        rows = self._held_out
        if name == "policy":
            return self._of_positions(rows.choices.chosen)
        if name == "observed":
            return _Valued(rows.observed, 0 * rows.observed, np.ones(rows.observed.size))
        chances = rows.choices.probabilities
        values, rare = ((chances * part).sum(axis=1) for part in (self.scores, rows.is_rare))
        return _Valued(values, rare, rows.weights * chances[np.arange(values.size), rows.codes])

    def _of_rule(self, name: str, rule: Any) -> _Valued:
        labels = self._held_out.labels
        if callable(rule):
            raise ValueError("An evaluation keeps no features, so pass the function's result on X.")
        if isinstance(rule, str) and rule in NAMED_RULES:
            if rule in listed(labels):
                raise ValueError(
                    f"{literal(rule)} is both one of the actions and one of "
                    f"{some_of(NAMED_RULES)}. Rename that action."
                )
            return self._of_name(rule)
        return self._of_positions(rule_positions(name, rule, labels, len(self.scores)))

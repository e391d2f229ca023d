"""The result of an evaluation: each rule's value, comparisons, and checks of the adjustment."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata

from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.data.checks import some_of
from wdro_fw.data.labels import listed
from wdro_fw.data.row_order import check_rows
from wdro_fw.estimators.prescription.actions import action_positions, rule_positions
from wdro_fw.estimators.prescription.balance import Balance
from wdro_fw.estimators.prescription.base import Choices, Limits, cost_sign
from wdro_fw.estimators.prescription.estimate import Estimate, estimate_mean
from wdro_fw.estimators.prescription.summary import aligned, better

MOST_RARE_SHARE = 0.05
# A standardised difference that is commonly taken as balance, and the most columns to print.
BALANCED, MOST_PRINTED = 0.1, 5
NAMED_RULES = ("policy", "randomized", "observed")


class GainCurve(NamedTuple):
    """The gain per patient from giving `action` to each of `shares`, against giving it to no one.

    `targeted` picks those whom the policy ranks first, and `at_random` picks anyone.
    """

    action: Any
    shares: Array
    targeted: list[Estimate]
    at_random: Array


@dataclass(frozen=True)
class HeldOut:
    """What is known of each row. `index` is a pandas Series with the rows' labels, or None."""

    labels: Any
    observed: Array
    choices: Choices
    limits: Limits
    is_rare: Mask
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
    policy, randomized : the deterministic and the softmax policy.
    actions : each single action, given to everyone.
    observed : the practice in the records.
    best_action : the single action with the best estimate, among those with no capacity limit. It
        is None if there is none, or no goal.
    difference : the policy less that action, or else less the observed practice, with the error of
        a paired comparison.
    scores : each row's doubly robust score after costs, for each action in the order of `actions`.
    chosen : each row's action under the policy, which was not fitted on that row.
    balance : for each encoded column, its standardised difference, `raw` and `weighted`.
    effective_sample_size : of each action's rows, after weighting.
    costs : of each action.
    models : which models of the "outcome" and the "propensity" were used.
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
        return self._estimate(*self._of_positions(self._held_out.choices.chosen))

    @cached_property
    def randomized(self) -> Estimate:
        return self._estimate(*self._of_name("randomized"))

    @cached_property
    def actions(self) -> dict[Any, Estimate]:
        labels = listed(self._held_out.labels)
        return {label: self._estimate(*self._of_positions(k)) for k, label in enumerate(labels)}

    @cached_property
    def observed(self) -> Estimate:
        return self._estimate(*self._of_name("observed"))

    @property
    def chosen(self) -> Any:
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
        return None if self._best is None else listed(self._held_out.labels)[self._best]

    @cached_property
    def difference(self) -> Estimate:
        other = self._of_name("observed") if self._best is None else self._of_positions(self._best)
        return self._paired(self._of_name("policy"), other)

    @property
    def _compared_with(self) -> str:
        return "observed practice" if self._best is None else f"always {self.best_action}"

    def contrast(self, first: Any, second: Any) -> Estimate:
        """The mean outcome under the first rule less that under the second, on the same patients.

        Each is an action, "policy", "randomized", "observed", or each row's action.
        """
        check_rows(X=self._held_out.index, first=first, second=second)
        return self._paired(self._of_rule("first", first), self._of_rule("second", second))

    def gain_curve(self, action: Any = None) -> GainCurve:
        """How much is gained when only some can have an action. The others get their next best.

        By default it is the action with the least capacity, or else the dearest, or else the best.
        Without a goal, the gain is the rise in the mean outcome.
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
        instead = self._of_positions(others.argmin(axis=1))[0]
        gain = np.where(has_choice, sign * (instead - self.scores[:, k]), 0)
        regret = np.where(has_choice, cost[:, k] - others.min(axis=1), np.inf)
        # Each fold has its own model, so patients are ranked within their fold. Ties share places.
        first, last = np.empty((2, gain.size))
        for own in (rows.fold == fold for fold in np.unique(rows.fold)):
            first[own] = (rankdata(regret[own], "min") - 1) / own.sum()
            last[own] = rankdata(regret[own], "max") / own.sum()
        shares = np.linspace(0, 1, 21)
        taken = (((share - first) / (last - first)).clip(0, 1) for share in shares)
        targeted = [estimate_mean(gain * part, rows.groups, self.confidence) for part in taken]
        at_random = (shares / (has_choice.mean() or 1)).clip(max=1) * gain.mean()
        return GainCurve(labels[k], shares, targeted, at_random)

    def rows(self) -> list[tuple[str, Estimate]]:
        """Only a prescriber has a randomised policy, and not under a capacity."""
        return [
            ("policy", self.policy),
            *[("randomised policy", self.randomized)] * self._held_out.is_random,
            *((f"always {label}", estimate) for label, estimate in self.actions.items()),
            ("observed practice", self.observed),
        ]

    def differences(self) -> list[tuple[str, Estimate]]:
        """The policy less each single action, and less the observed practice."""
        others = {f"always {label}": self._of_positions(k) for k, label in enumerate(self.actions)}
        others["observed practice"] = self._of_name("observed")
        own = self._of_name("policy")
        return [(f"policy less {name}", self._paired(own, rule)) for name, rule in others.items()]

    def __repr__(self) -> str:
        table = [["", "value", "s.e.", f"{self.confidence:.0%} interval", ""]]
        rows = [*self.rows(), (f"policy less {self._compared_with}", self.difference)]
        for name, (value, error, (low, high), rare) in rows:
            note = f"poor overlap for {rare:.0%}" if rare > MOST_RARE_SHARE else ""
            table.append([name, f"{value:.4g}", f"{error:.2g}", f"{low:.4g} to {high:.4g}", note])
        title = "Mean outcome" + " after costs" * any(self.costs.values())
        title += f"; {better(self.goal)}." if self.goal else "."
        return "\n".join([title, *aligned(table), "", *self._checks()])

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

    def _estimate(self, values: Array, rare: Array) -> Estimate:
        return estimate_mean(values, self._held_out.groups, self.confidence, float(rare.mean()))

    def _paired(self, first: tuple[Array, Array], second: tuple[Array, Array]) -> Estimate:
        differs = first[0] != second[0]
        return self._estimate(first[0] - second[0], np.maximum(first[1], second[1]) * differs)

    def _of_positions(self, positions: IndexArray | int) -> tuple[Array, Array]:
        """Each row's score under a rule, and the chance that the rule's action is rare for it."""
        own = np.arange(len(self.scores)), positions
        return self.scores[own], 1.0 * self._held_out.is_rare[own]

    def _of_name(self, name: str) -> tuple[Array, Array]:
        rows = self._held_out
        if name == "policy":
            return self._of_positions(rows.choices.chosen)
        if name == "observed":
            return rows.observed, np.zeros(rows.observed.size)
        chances = rows.choices.probabilities
        return (chances * self.scores).sum(axis=1), (chances * rows.is_rare).sum(axis=1)

    def _of_rule(self, name: str, rule: Any) -> tuple[Array, Array]:
        labels = self._held_out.labels
        if callable(rule):
            raise ValueError("An evaluation keeps no features, so pass the function's result on X.")
        if isinstance(rule, str) and rule in NAMED_RULES:
            if rule in listed(labels):
                raise ValueError(
                    f"{rule!r} is both one of the actions and one of {some_of(NAMED_RULES)}. "
                    "Rename that action."
                )
            return self._of_name(rule)
        return self._of_positions(rule_positions(name, rule, labels, len(self.scores)))

"""What the estimators that choose an action share."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.data.checks import check_choice
from wdro_fw.data.features import Features
from wdro_fw.data.row_order import check_rows
from wdro_fw.estimators.prescription.actions import action_positions, allowed_mask, by_patient
from wdro_fw.estimators.prescription.capacity import capacity_shares
from wdro_fw.estimators.prescription.records import Records
from wdro_fw.estimators.tabular import TabularEstimator


def cost_sign(goal: Any) -> int:
    """Turns outcomes into costs."""
    return 1 if check_choice("goal", goal, ("minimize", "maximize")) == "minimize" else -1


@dataclass(frozen=True)
class Limits:
    """Each patient's current action (-1 for none) and allowed ones, and each action's capacity.

    `start` patients have had their turn before these, which decides who gets a place's remainder.
    """

    current: IndexArray
    allowed: Mask
    shares: Array
    start: int = 0

    @classmethod
    def read(
        cls,
        X: Any,
        n_rows: int,
        actions: Any,
        current: Any = None,
        allowed: Any = None,
        capacity: Any = None,
    ) -> "Limits":
        check_rows(X=X, current=current, **by_patient("allowed", allowed, actions))
        return cls(
            action_positions("current", current, actions, n_rows),
            allowed_mask(allowed, actions, n_rows),
            capacity_shares(capacity, actions, n_rows),
        )

    @property
    def may_stay(self) -> Mask:
        return (self.current >= 0) & self.allowed[np.arange(self.current.size), self.current]

    @property
    def places(self) -> IndexArray:
        """If the shares cover everyone, rounding leaves no one out."""
        size, shares = self.current.size, self.shares * (1 + 1e-12)
        places = np.floor(shares * (self.start + size)) - np.floor(shares * self.start)
        missing = int(size - places.sum()) * bool(shares.sum() >= 1)
        places[np.argsort(places - shares * size, kind="stable")[: max(missing, 0)]] += 1
        return np.asarray(places, np.intp)

    def only(self, rows: IndexArray, start: int) -> "Limits":
        return Limits(self.current[rows], self.allowed[rows], self.shares, start)


@dataclass(frozen=True)
class Choices:
    """The position of each patient's action, the randomised policy, and the predicted costs."""

    chosen: IndexArray
    probabilities: Array
    cost: Array


class Policy(TabularEstimator):
    goal: str
    costs: Any

    def fit(
        self, X: Any, y: Any, action: Any, propensity: Any = None, *, groups: Any = None
    ) -> Self:
        """Learn from records of who received which action, and with what outcome.

        Parameters
        ----------
        X : array-like, sparse matrix or table of shape (n_rows, n_columns)
            The features. A table may have text, dates and empty cells.
        y : array-like of shape (n_rows,)
            The outcome of each row.
        action : array-like of shape (n_rows,)
            The action that each row received.
        propensity : float, mapping, array-like or classifier, optional
            How likely each action was. If that is known, give one number for equal arms, a mapping
            from actions, a matrix in the order of the sorted actions, or each row's probability of
            the action that it got. Otherwise give a scikit-learn classifier. By default a model is
            chosen.
        groups : array-like of shape (n_rows,), optional
            Each row's patient or site. A group is held out whole, and counts as one unit in the
            standard errors.

        Returns
        -------
        self
            The fitted estimator.
        """
        cost_sign(self.goal)
        return self._fit(*Records.read(self, X, y, action, propensity, groups))

    def _fit(self, features: Features, records: Records) -> Self:
        raise NotImplementedError

    def _choose(self, matrix: Array, limits: Limits) -> Choices:
        """For rows that are encoded already. It gives no warning."""
        raise NotImplementedError

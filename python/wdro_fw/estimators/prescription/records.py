"""The patients' records, checked, and their folds."""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.checks import some_of
from wdro_fw.data.dataset import thread_count
from wdro_fw.data.features import Features
from wdro_fw.data.labels import check_labels, sorted_labels
from wdro_fw.data.matrix import as_dense
from wdro_fw.data.row_order import check_rows
from wdro_fw.estimators.prescription.actions import (
    FEWEST_ROWS,
    by_patient,
    check_action_is_hidden,
    find_actions,
)
from wdro_fw.estimators.prescription.chances import known_chances
from wdro_fw.estimators.prescription.learning.scaling import is_indicator, shuffled_rows
from wdro_fw.estimators.prescription.outcomes import for_columns
from wdro_fw.estimators.tabular import TabularEstimator
from wdro_fw.radius.splits import Split, folds_of

FOLDS = 5
# With this many rows, two thirds of them show a model's error as well as four fifths.
MANY_ROWS, FOLDS_OF_MANY = 10_000, 3
# Each patient gets a score for each action.
MOST_SCORES = 200_000_000


@dataclass(frozen=True)
class Records:
    """`codes` are positions in `actions`, and `groups` number the patients or sites from 0.

    `propensity` is a matrix of known chances, a classifier, or None.
    """

    X: Array
    y: Array
    actions: Any
    codes: IndexArray
    propensity: Any
    groups: IndexArray | None
    n_threads: int

    @classmethod
    def read(
        cls,
        reader: TabularEstimator,
        X: Any,
        y: Any,
        action: Any,
        propensity: Any,
        groups: Any,
        fewest: int = FEWEST_ROWS,
    ) -> tuple[Features, "Records"]:
        per_row = {"X": X, "y": y, "action": action, "groups": groups}
        check_rows(**per_row)
        features, y = reader._read_cases(X, y)
        actions, codes = find_actions(action, y.size, fewest)
        if y.size * len(actions) > MOST_SCORES:
            raise ValueError(
                f"{y.size:,} rows and {len(actions):,} actions pass the limit of {MOST_SCORES:,} "
                "pairs of a row and an action. Merge actions, or use a sample of the rows."
            )
        check_rows(**per_row, **by_patient("propensity", propensity, actions))
        matrix = as_dense(features.matrix)
        check_action_is_hidden(matrix, codes, features.names)
        groups = None if groups is None else _group_codes(groups, y.size)
        if hasattr(propensity, "fit"):
            if not (hasattr(propensity, "predict_proba") and is_classifier(propensity)):
                raise ValueError(
                    f"As a model, propensity must be a classifier with predict_proba; got "
                    f"{propensity!r}."
                )
            propensity = for_columns(propensity, features.names)
        elif propensity is not None:
            propensity = known_chances(propensity, actions, codes, groups)
        if groups is not None:
            counts = np.bincount(np.unique(groups * len(actions) + codes) % len(actions))
            if (counts < 2).any():
                raise ValueError(
                    f"Only one group had {some_of(actions[counts < 2].tolist())}, so its effect "
                    "cannot be told from that group's. With groups, each action must occur in "
                    "several groups."
                )
        return features, cls(
            matrix, y, actions, codes, propensity, groups, thread_count(reader.n_threads)
        )

    @property
    def has_known_chances(self) -> bool:
        return isinstance(self.propensity, np.ndarray)

    @cached_property
    def compares_within_groups(self) -> bool:
        """Whether X has an indicator for most groups, and those groups had several actions.

        The indicators then adjust for the group, which they cannot do if it is held out whole.
        """
        if self.groups is None:
            return False
        is_named = np.zeros(self.groups.max() + 1, bool)
        for column in self.X.T[is_indicator(self.X)]:
            for side in (column == column.max(), column == column.min()):
                own = self.groups[side]
                is_named[own[0]] |= np.ptp(own) == 0 and np.ptp(self.codes[side]) > 0
        return bool(is_named[self.groups].mean() > 0.5)

    def only(self, rows: IndexArray) -> "Records":
        return replace(
            self,
            X=self.X[rows],
            y=self.y[rows],
            codes=self.codes[rows],
            propensity=self.propensity[rows] if self.has_known_chances else self.propensity,
            groups=None if self.groups is None else _group_codes(self.groups[rows], rows.size),
        )

    def splits(self, cv: Any = None) -> list[Split]:
        """Each row is held out once, as a rule with its group. Training rows come shuffled."""
        order = shuffled_rows(self.X, self.y, self.codes)
        if cv is None:
            units = self.y.size if self.groups is None else self.groups.max() + 1
            cv = FOLDS if units < MANY_ROWS else FOLDS_OF_MANY
        if isinstance(cv, Integral):
            fold = self._dealt(int(cv), order)
            # A learner may read only the first rows, so each fold starts elsewhere.
            count = fold.max() + 1
            return [
                (np.roll(order[fold != k], k * order.size // count), order[fold == k])
                for k in range(count)
            ]
        splits = folds_of(cv, self.y.size, self.codes, self.groups)
        held_out = np.sort(np.concatenate([test for _, test in splits]))
        if not np.array_equal(held_out, np.arange(self.y.size)):
            raise ValueError("cv must hold out every row exactly once.")
        if (together := self._kept_together) is not None and any(
            np.isin(together[test], together[train]).any() for train, test in splits
        ):
            raise ValueError(
                "cv puts rows of one group on both sides of a split. Give a number of folds, or a "
                "splitter that keeps groups together, such as GroupKFold."
            )
        return [(order[np.isin(order, train)], test) for train, test in splits]

    @property
    def _kept_together(self) -> IndexArray | None:
        return None if self.compares_within_groups else self.groups

    def _dealt(self, count: int, order: IndexArray) -> IndexArray:
        """The fold of each row in `order`. The groups of each action are dealt out in turn."""
        if count < 2:
            raise ValueError(f"cv must be at least 2 folds; got {count}.")
        together = self._kept_together
        groups = np.arange(order.size) if together is None else together[order]
        first = np.unique(groups, return_index=True)[1]
        fold = np.empty(first.size, np.intp)
        fold[np.lexsort([first, self.codes[order[first]]])] = np.arange(first.size) % count
        return fold[groups]


def _group_codes(groups: Any, n_rows: int) -> IndexArray:
    if isinstance(groups, str):
        raise ValueError(f"groups must hold one label for each row, such as table[{groups!r}].")
    labels = check_labels(groups, n_rows, role="groups")
    distinct, codes = sorted_labels(labels, "groups", return_inverse=True)
    if distinct.size < 2:
        raise ValueError(
            "There are too few groups. A fit holds out whole groups, so it needs two, and its "
            "evaluation needs three."
        )
    return np.asarray(codes)

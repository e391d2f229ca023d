"""The patients' records, checked, and their folds."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from wdro_fw.data.arrays import Array, IndexArray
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
from wdro_fw.estimators.prescription.learning.scaling import shuffled_rows
from wdro_fw.estimators.prescription.outcomes import for_columns
from wdro_fw.estimators.tabular import Features, TabularEstimator
from wdro_fw.modelling.cross_validation import Split, folds_of

FOLDS = 5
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
        if hasattr(propensity, "fit"):
            if not (hasattr(propensity, "predict_proba") and is_classifier(propensity)):
                raise ValueError(
                    f"As a model, propensity must be a classifier with predict_proba; got "
                    f"{propensity!r}."
                )
            propensity = for_columns(propensity, features.names)
        elif propensity is not None:
            propensity = known_chances(propensity, actions, codes)
        return features, cls(matrix, y, actions, codes, propensity, _group_codes(groups, y.size))

    @property
    def has_known_chances(self) -> bool:
        return isinstance(self.propensity, np.ndarray)

    def only(self, rows: IndexArray) -> "Records":
        return replace(
            self,
            X=self.X[rows],
            y=self.y[rows],
            codes=self.codes[rows],
            propensity=self.propensity[rows] if self.has_known_chances else self.propensity,
            groups=None if self.groups is None else _group_codes(self.groups[rows], rows.size),
        )

    def splits(self, cv: Any = FOLDS) -> list[Split]:
        """Each row is held out once, with its whole group. Training rows come in a random order."""
        order = shuffled_rows(self.X, self.y, self.codes)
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
        if self.groups is not None and any(
            np.isin(self.groups[test], self.groups[train]).any() for train, test in splits
        ):
            raise ValueError(
                "cv puts rows of one group on both sides of a split. Give a number of folds, or a "
                "splitter that keeps groups together, such as GroupKFold."
            )
        return [(order[np.isin(order, train)], test) for train, test in splits]

    def _dealt(self, count: int, order: IndexArray) -> IndexArray:
        """The fold of each row in `order`. The groups of each action are dealt out in turn."""
        if count < 2:
            raise ValueError(f"cv must be at least 2 folds; got {count}.")
        groups = np.arange(order.size) if self.groups is None else self.groups[order]
        first = np.unique(groups, return_index=True)[1]
        fold = np.empty(first.size, np.intp)
        fold[np.lexsort([first, self.codes[order[first]]])] = np.arange(first.size) % count
        return fold[groups]


def _group_codes(groups: Any, n_rows: int) -> IndexArray | None:
    if groups is None:
        return None
    if isinstance(groups, str):
        raise ValueError(f"groups must hold one label for each row, such as table[{groups!r}].")
    labels = check_labels(groups, n_rows, role="groups")
    distinct, codes = sorted_labels(labels, "groups", return_inverse=True)
    if distinct.size < 2:
        raise ValueError(
            "The rows of a fit have only one label in groups, and a whole group must be held out. "
            "Pass more groups, or leave groups out to take the rows as independent."
        )
    return np.asarray(codes)

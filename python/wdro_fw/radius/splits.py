"""Folds as lists of rows, from whatever scikit-learn takes as `cv`."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, check_cv

from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.checks import check_count
from wdro_fw.data.filter_lock import FILTER_LOCK
from wdro_fw.data.groups import RowLabels
from wdro_fw.data.labels import check_labels
from wdro_fw.data.rows import require_in_memory
from wdro_fw.radius.limits import HeldOutRows

Split = tuple[IndexArray, IndexArray]


def folds_of(cv: Any, n_rows: int, y: Any, groups: Any) -> list[Split]:
    """A number of folds shuffles with a fixed seed, or keeps `groups` of rows together.

    There are never more folds than groups or rows. `groups` are read like any labels, so that one
    site in two spellings stays in one fold.
    """
    if groups is not None:
        groups = check_labels(groups, n_rows, role="groups")
    with FILTER_LOCK:
        if isinstance(cv, Integral) and groups is None:
            cv = KFold(min(fold_count(cv), max(n_rows, 2)), shuffle=True, random_state=0)
        elif isinstance(cv, Integral):
            cv = GroupKFold(min(fold_count(cv), check_several_groups(np.unique(groups).size)))
        rows = np.arange(n_rows)
        given = list(check_cv(cv).split(rows[:, None], y, groups))
    try:
        splits = [(rows[a], rows[b]) for a, b in given]
    except IndexError as error:
        raise ValueError(f"The splits of cv are not for these {n_rows:,} rows: {error}.") from None
    if not splits:
        raise ValueError("cv gave no splits. A generator can be used only once: pass a list.")
    return splits


def check_splittable(rows: Any, cv: Any, groups: Any) -> None:
    if groups is not None or not isinstance(cv, Integral):
        require_in_memory(rows, "groups and a splitter as cv need")


def fold_count(cv: Any) -> int:
    if (count := check_count("cv, as a number of folds,", cv)) < 2:
        raise ValueError(f"cv must be at least 2 folds; got {count}.")
    return count


def check_several_groups(n_groups: int) -> int:
    if n_groups < 2:
        raise ValueError(
            "groups has only one label, and cross-validation must hold out a whole group. "
            "Pass two or more groups, or leave groups out to split the rows."
        )
    return n_groups


def splits_with_weight(cv: Any, weight: Array, groups: Any, labels: Any = None) -> list[Split]:
    """One with no weight on either side tells nothing, nor one whose training rows lack a label."""
    splits = folds_of(cv, weight.size, labels, groups)
    if groups is not None:
        splits = _groups_apart(splits, RowLabels.read(groups, weight.size).codes)
    if labels is not None:
        present = np.unique(labels[weight > 0])
        splits = [(a, b) for a, b in splits if np.isin(present, labels[a][weight[a] > 0]).all()]
    if splits := [(a, b) for a, b in splits if weight[a].any() and weight[b].any()]:
        return splits
    raise ValueError("cv gave no fold with training rows and held-out rows of any weight.")


def _groups_apart(splits: list[Split], codes: IndexArray) -> list[Split]:
    """A group is new only to a fit that saw none of its rows, whatever the splitter did."""
    apart = [(a[~np.isin(codes[a], codes[b])], b) for a, b in splits]
    if 2 * sum(train.size for train, _ in apart) < sum(train.size for train, _ in splits):
        raise ValueError(
            "cv puts rows of most groups on both sides of a split. Give a number of folds, or a "
            "splitter that keeps groups together, such as GroupKFold."
        )
    return apart


def held_out_rows(
    weight: Array, splits: list[Split], cv: Any, groups: Any, known: Any = None
) -> HeldOutRows:
    """A splitter may have been chosen because the rows are in time."""
    is_held_out = (
        np.bincount(np.concatenate([test for _, test in splits]), minlength=weight.size) > 0
    )
    if groups is not None:
        groups = RowLabels.read(groups, weight.size).codes
    return HeldOutRows(weight * is_held_out, groups, not isinstance(cv, Integral), known)

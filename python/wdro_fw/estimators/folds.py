"""The folds of an estimator's cross-validation, from what the user gave."""

from typing import Any

from wdro_fw.data.filter_lock import FILTER_LOCK
from wdro_fw.data.labels import check_labels
from wdro_fw.modelling.cross_validation import Split, make_splits


def folds_of(cv: Any, n_rows: int, y: Any, groups: Any, stratify: bool = False) -> list[Split]:
    """`groups` are read like any labels, so that one site in two spellings stays in one fold."""
    if groups is not None:
        groups = check_labels(groups, n_rows, role="groups")
    with FILTER_LOCK:
        return make_splits(cv, n_rows, y, groups, stratify)

"""Fits a prescriber's outcome models, and chooses among the default ones on held-out rows."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from wdro_fw.data.arrays import Array, Mask
from wdro_fw.data.checks import literal
from wdro_fw.data.labels import listed
from wdro_fw.estimators.prescription.adjustment import held_out_outcomes
from wdro_fw.estimators.prescription.knn import DROKNNRegressor
from wdro_fw.estimators.prescription.learning.pooled import PooledFit, PooledModel
from wdro_fw.estimators.prescription.learning.scaling import is_binary
from wdro_fw.estimators.prescription.outcomes import OutcomeModel
from wdro_fw.estimators.prescription.records import Records
from wdro_fw.plugins.workers import in_parallel
from wdro_fw.radius.splits import Split

NEIGHBORS = "robust nearest neighbours"
# Leaving out one row flatters the neighbours, whose metric and K saw it. They are refitted on the
# folds only if that error is below this share of the pooled model's.
PROMISING = 0.99
# If the commonest outcome has this share of the rows, as with 0 and 1, the median hardly moves.
TIED_SHARE = 0.25


@dataclass(frozen=True)
class Selection:
    """`pooled` predicts if there is one, and otherwise the `models`, one for each action.

    `errors` has each candidate's root mean square error on held-out rows.
    """

    models: list[OutcomeModel]
    pooled: PooledModel | None
    held_out: Array
    errors: dict[str, float]
    noise: float


def fit_given(
    template: Any, records: Records, splits: list[Split], n_jobs: int | None
) -> Selection:
    models, noise = _fit_arms(template, records, n_jobs, advise=True)
    held_out = held_out_outcomes(template, records, splits)
    return Selection(
        models, None, held_out, {type(template).__name__: _error(held_out, records)}, noise
    )


def choose_default(
    pooled: PooledFit,
    records: Records,
    splits: list[Split],
    n_threads: int | None,
    n_jobs: int | None,
) -> Selection:
    is_tied = np.unique(records.y, return_counts=True)[1].max() >= TIED_SHARE * records.y.size
    template = DROKNNRegressor(loss="squared" if is_tied else "absolute", n_threads=n_threads)
    models, error = _fit_arms(template, records, n_jobs, advise=False)
    rival = _error(pooled.held_out, records)
    # The neighbours' share of events is often exactly 0 or 1, which is no risk to report.
    if error < PROMISING * rival and not is_binary(records.y):
        held_out = held_out_outcomes(template, records, splits)
        if (error := _error(held_out, records)) < rival:
            return Selection(models, None, held_out, pooled.errors | {NEIGHBORS: error}, error)
    return Selection(
        models, pooled.model, pooled.held_out, pooled.errors | {NEIGHBORS: error}, rival
    )


def _error(held_out: Array, records: Records) -> float:
    received = held_out[np.arange(records.y.size), records.codes]
    return float(np.sqrt(np.mean((received - records.y) ** 2)))


def _fit_arms(
    template: Any, records: Records, n_jobs: int | None, advise: bool
) -> tuple[list[OutcomeModel], float]:
    """With their root mean square error."""
    X, y, groups = records.X, records.y, records.groups
    arms: list[Mask] = [records.codes == k for k in range(len(records.actions))]
    models = in_parallel(
        n_jobs,
        (
            partial(
                _fit_arm, label, template, X[a], y[a], None if groups is None else groups[a], advise
            )
            for label, a in zip(listed(records.actions), arms, strict=True)
        ),
    )
    variance = np.average([model.noise**2 for model in models], weights=np.bincount(records.codes))
    return models, float(np.sqrt(variance))


def _fit_arm(label: Any, template: Any, X: Array, y: Array, groups: Any, advise: bool) -> Any:
    try:
        return OutcomeModel.fit(template, X, y, groups, advise)
    except ValueError as error:
        raise ValueError(
            f"The action {literal(label)}, with {y.size} rows, failed: {error}"
        ) from error

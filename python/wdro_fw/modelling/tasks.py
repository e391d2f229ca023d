"""Turns what users pass to `Problem` into a task."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wdro_fw.contracts.decision import DecisionTask, SampleLoss
from wdro_fw.contracts.loss import Loss
from wdro_fw.data.dataset import Dataset, levelled
from wdro_fw.data.partitioned.blocks import Blocks, is_dask
from wdro_fw.data.partitioned.dataset import BlockReader, class_totals, read_partitions
from wdro_fw.data.samples import check_samples, check_shares
from wdro_fw.data.tables.order import check_rows
from wdro_fw.data.targets import (
    as_matrix,
    check_target,
    encode_labels,
    find_classes,
    loss_for_classes,
)
from wdro_fw.losses.of_samples import AffinePieces


def read_rows(
    loss: Loss,
    data: Any,
    sample_weight: Any,
    centered: bool,
    n_threads: int | None,
    names: Sequence[str] | None,
) -> tuple[Loss, Dataset, Any]:
    """The loss that suits the number of classes, the rows, and the sorted labels or None."""
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise ValueError(f"data must be a pair (X, y); got a {type(data).__name__}.")
    (X, y), classes = data, None
    check_rows(X=X, y=y, sample_weight=sample_weight)
    names = list(X.columns) if hasattr(X, "columns") else names
    if is_dask(X):
        blocks = Blocks.of(X, y, sample_weight)
        if loss.kind != "residual":
            classes = class_totals(blocks)[0]
            loss = loss_for_classes(loss, len(classes))
        read = BlockReader(loss, classes, names)
        return loss, read_partitions(blocks, read, centered, n_threads), classes

    X = as_matrix(X)
    y = check_target(y, X.shape[0], loss)
    if loss.kind != "residual":
        classes = find_classes(y, sample_weight)
        loss = loss_for_classes(loss, len(classes))
        y = encode_labels(y, classes, loss)
    return loss, Dataset(X, y, sample_weight, n_threads=n_threads, feature_names=names), classes


def use_standard_units(data: Dataset, loss: Loss, centered: bool) -> None:
    data.standardize(centered)
    if loss.kind == "residual":
        # A loss with a width of its own, such as Huber's, must not let wrong responses widen it.
        probe = np.outer([-1, 1], np.geomspace(1e-4, 1e2, 7)).ravel()
        has_width = not np.allclose(loss.value(2 * probe), 2**loss.degree * loss.value(probe))
        spread = data.robust_target_spread if has_width else data.target_spread
        data.target_scale = spread(centered) or 1.0


def decision_task(loss: SampleLoss, data: Any, weight: Any, constraints: Any) -> DecisionTask:
    from wdro_fw.solvers.conic.backends import check_constraints

    check_rows(samples=data, sample_weight=weight)
    samples = levelled(check_samples(data))
    if isinstance(loss, AffinePieces):
        loss = loss.in_column_order(getattr(data, "columns", None))
    loss.to_cvxpy(samples)  # so that a mismatch is reported now
    shares = check_shares(weight, len(samples))
    return DecisionTask(loss, samples, shares, tuple(check_constraints(constraints)))

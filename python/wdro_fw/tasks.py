"""Turns what users pass to `Problem` into a task."""

from collections.abc import Sequence
from typing import Any

from sklearn.utils import check_array

from wdro_fw.contracts.decision import DecisionTask, SampleLoss
from wdro_fw.contracts.loss import Loss
from wdro_fw.data import Dataset
from wdro_fw.partitioned.blocks import Blocks, is_dask
from wdro_fw.partitioned.dataset import BlockReader, class_totals, read_partitions
from wdro_fw.samples import check_samples, check_shares
from wdro_fw.targets import (
    MATRIX_FORMAT,
    check_target,
    encode_labels,
    find_classes,
    loss_for_classes,
)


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
    names = list(X.columns) if hasattr(X, "columns") else names
    if is_dask(X):
        blocks = Blocks.of(X, y, sample_weight)
        if loss.kind != "residual":
            classes = class_totals(blocks)[0]
            loss = loss_for_classes(loss, len(classes))
        read = BlockReader(loss, classes, names)
        return loss, read_partitions(blocks, read, centered, n_threads), classes

    X = check_array(X, input_name="X", **MATRIX_FORMAT)
    y = check_target(y, X.shape[0], loss)
    if loss.kind != "residual":
        classes = find_classes(y, sample_weight)
        loss = loss_for_classes(loss, len(classes))
        y = encode_labels(y, classes, loss)
    return loss, Dataset(X, y, sample_weight, n_threads=n_threads, feature_names=names), classes


def decision_task(loss: SampleLoss, data: Any, weight: Any, constraints: Any) -> DecisionTask:
    from wdro_fw.conic.backends import check_constraints

    samples = check_samples(data)
    loss.to_cvxpy(samples)  # so that a mismatch is reported now
    shares = check_shares(weight, len(samples))
    return DecisionTask(loss, samples, shares, tuple(check_constraints(constraints)))

"""Turns what users pass as (X, y) into a dataset for a loss."""

from typing import Any

import numpy as np
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from wdro_fw._checks import Array
from wdro_fw.contracts.loss import Loss
from wdro_fw.data import check_sample_weight

# Finiteness is left to the first compiled pass, which names the column.
MATRIX_FORMAT: dict[str, Any] = {
    "accept_sparse": "csr",
    "dtype": [np.float64, np.float32],
    "ensure_all_finite": False,
}


def check_target(y: Any, n_rows: int, loss: Loss) -> Any:
    if y is None:
        raise ValueError("Fitting requires y to be passed, but the target y is None.")
    dtype = np.float64 if loss.kind == "residual" else None
    y = column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True)
    if len(y) != n_rows:
        raise ValueError(f"X and y have inconsistent numbers of samples: {n_rows} and {len(y)}.")
    return y


def find_classes(y: Any, sample_weight: Any) -> Any:
    """The sorted labels of the rows that have any weight."""
    try:
        classes = np.unique(y[check_sample_weight(sample_weight, len(y)) > 0])
    except TypeError as error:
        raise ValueError("The labels in y must be of one type, with none missing.") from error
    check_classification_targets(classes[:20])
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}; a classifier needs two.")
    return classes


def loss_for_classes(loss: Loss, n_classes: int) -> Loss:
    if n_classes == 2 or loss.kind == "multiclass":
        return loss
    if not loss.provides("multiclass"):
        raise ValueError(
            f"Only binary classification is supported by the {type(loss).__name__} loss, and y has "
            f'{n_classes} classes. Use loss="logistic", or sklearn.multiclass.OneVsRestClassifier.'
        )
    return loss.multiclass()


def encode_labels(y: Any, classes: Any, loss: Loss) -> Array:
    """-1 and +1 for a margin loss, and otherwise positions in `classes`."""
    position = np.searchsorted(classes, y).clip(max=len(classes) - 1).astype(np.float64)
    return np.asarray(2 * position - 1 if loss.kind == "margin" else position)

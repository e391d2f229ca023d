"""The loss of each row, for any fitted scikit-learn model."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from wdro_fw.contracts.loss import LinkedLoss, Loss, target_of
from wdro_fw.data.arrays import Array
from wdro_fw.data.checks import check_choice, check_floats, some_of
from wdro_fw.data.labels import check_labels, listed
from wdro_fw.plugins.registry import registry

RowLoss = str | Loss | Callable[[Any, Any], Any] | None
# As in scikit-learn's log_loss, a probability counts as at least this.
LEAST_PROBABILITY = float(np.finfo(float).eps)
LABEL_LOSSES = {"log": "log-loss", "brier": "Brier score", "error": "error rate"}


def row_losses(model: Any, X: Any, y: Any, loss: RowLoss) -> tuple[Array, str]:
    """The losses, and what to call their mean."""
    has_chances = is_classifier(model) and hasattr(model, "predict_proba")
    if callable(loss) and not isinstance(loss, Loss):
        predicted = _for_a_function(model.predict_proba(X)) if has_chances else model.predict(X)
        losses = check_floats("What loss returned", loss(np.asarray(y), predicted))
        if losses.size != len(predicted):
            raise ValueError(f"loss must return one number for each of the {len(predicted)} rows.")
        return losses, "loss"
    if is_classifier(model):
        default = "log" if has_chances else "error"
        name = check_choice("For a classifier, loss", loss or default, tuple(LABEL_LOSSES))
        if name != "error" and not has_chances:
            raise ValueError(
                f"loss={name!r} needs probabilities, but this {type(model).__name__} has no "
                'predict_proba. Use loss="error".'
            )
        return _of_labels(model, X, y, name), LABEL_LOSSES[name]
    found = registry().find(Loss, loss or "absolute")
    if target_of(found).has_labels:
        raise ValueError(f"loss={loss!r} is for labels, but the model is not a classifier.")
    predicted = check_floats("What the model predicted", model.predict(X))
    y, name = target_of(found).check(y, predicted.size), f"{type(found).__name__} loss"
    if not isinstance(found, LinkedLoss):
        return found.value(y - predicted), name
    with np.errstate(all="ignore"):
        if not np.isfinite(scores := found.link(predicted)).all():
            raise ValueError(f"The {name} cannot take a prediction of {predicted.min():g}.")
    return found.value(y, scores), name


def _for_a_function(probabilities: Any) -> Any:
    """As scikit-learn's scorers pass them: of two classes, only those of the second."""
    return probabilities[:, 1] if np.shape(probabilities)[1:] == (2,) else probabilities


def _of_labels(model: Any, X: Any, y: Any, name: str) -> Array:
    classes = np.asarray(model.classes_)
    predicted = np.asarray(model.predict(X) if name == "error" else model.predict_proba(X))
    labels = listed(check_labels(y, len(predicted), classes))
    positions = {label: k for k, label in enumerate(listed(classes))}
    if unknown := set(labels) - set(positions):
        raise ValueError(
            f"y has labels that the fit did not see: {some_of(sorted(unknown, key=str))}."
        )
    codes = np.array([positions[label] for label in labels])
    if name == "error":
        return np.asarray(predicted != classes[codes], float)
    if name == "brier":
        # As in scikit-learn, two classes count their one error once.
        squares = np.square(predicted - (codes[:, None] == np.arange(classes.size))).sum(axis=1)
        return np.asarray(squares / (2 if classes.size == 2 else 1), float)
    own = predicted[np.arange(codes.size), codes].astype(float)
    return np.asarray(-np.log(own.clip(LEAST_PROBABILITY)))

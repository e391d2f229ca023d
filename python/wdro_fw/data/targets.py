"""The kinds of target: responses with or without a link, two labels and several classes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from wdro_fw.data.arrays import Array
from wdro_fw.data.labels import check_labels
from wdro_fw.data.vectors import check_responses


class Target(ABC):
    """What y is, how it is coded, and what a loss takes in its place."""

    #: The `kind` of the losses for this target, which is also its name in the compiled core.
    kind: str
    #: Labels have no unit and no distance, and their losses are flat on one side.
    has_labels: bool
    #: Whether the loss sees only y less the score, so that y has a scale and can move.
    has_residuals = False
    #: Whether a model has a row of coefficients for each class, and not a single vector.
    scores_each_class = False
    #: Whether y is coded -1 and +1, so that a label flips by a change of sign.
    is_signed = False

    @abstractmethod
    def check(self, y: Any, n_rows: int, classes: Any = None) -> Any:
        """y as an array with no empty entry. Labels are spelt as in `classes`."""

    @abstractmethod
    def encode(self, y: Any, classes: Any) -> Array:
        """A checked y as the numbers that a `Dataset` holds."""

    @abstractmethod
    def arguments(self, y: Array, scores: Array, scale: float) -> Array:
        """What the loss takes, for a coded y. Responses are measured in units of `scale`."""

    def signs(self, y: Array) -> Array:
        """For each row, the factor by which its label turns the effect of its score round."""
        return y if self.is_signed else np.ones(y.size)


class Responses(Target):
    """A loss takes the residual (y - score) / scale."""

    kind, has_labels, has_residuals = "residual", False, True

    def check(self, y: Any, n_rows: int, classes: Any = None) -> Array:
        return check_responses(y, n_rows)

    def encode(self, y: Any, classes: Any) -> Array:
        return np.asarray(y)

    def arguments(self, y: Array, scores: Array, scale: float) -> Array:
        return (y - scores) / scale


class LinkedResponses(Responses):
    """A loss takes y and the score. `admit` raises for a y that it does not take."""

    kind, has_residuals = "linked", False

    def __init__(self, admit: Callable[[Array], None]) -> None:
        self.admit = admit

    def check(self, y: Any, n_rows: int, classes: Any = None) -> Array:
        self.admit(responses := super().check(y, n_rows))
        return responses

    def arguments(self, y: Array, scores: Array, scale: float) -> Array:
        return scores


class Labels(Target):
    has_labels = True

    def check(self, y: Any, n_rows: int, classes: Any = None) -> Any:
        return check_labels(y, n_rows, classes)

    def encode(self, y: Any, classes: Any) -> Array:
        return np.asarray(np.searchsorted(classes, y).clip(max=len(classes) - 1), np.float64)


class TwoLabels(Labels):
    """The second class is coded +1. A loss takes the margin y * score."""

    kind, is_signed = "margin", True

    def encode(self, y: Any, classes: Any) -> Array:
        return 2 * super().encode(y, classes) - 1

    def arguments(self, y: Array, scores: Array, scale: float) -> Array:
        return y * scores


class SeveralClasses(Labels):
    """Classes are coded by position. A loss takes each one's score less that of the true class."""

    kind, scores_each_class = "multiclass", True

    def arguments(self, y: Array, scores: Array, scale: float) -> Array:
        return scores - np.take_along_axis(scores, y.astype(np.intp)[:, None], axis=1)


TARGETS = {target.kind: target for target in (Responses(), TwoLabels(), SeveralClasses())}

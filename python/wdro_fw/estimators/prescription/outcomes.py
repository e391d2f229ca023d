"""One action's outcome model, with standard errors whatever its kind."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from wdro_fw.ambiguity.column_order import in_column_order
from wdro_fw.data.alignment import by_label
from wdro_fw.data.arrays import Array
from wdro_fw.estimators.linear.grouped import Grouped
from wdro_fw.estimators.linear.regression import DRORegressor
from wdro_fw.estimators.prescription.knn import DROKNNRegressor

HALF_SAMPLES = 16


def for_columns(model: Any, names: list[str] | None) -> Any:
    """A model is fitted on a bare matrix, so its labelled parameters are put in order first."""
    if not hasattr(model, "get_params"):
        return model
    changes = {
        name: ordered
        for name, given in model.get_params(deep=False).items()
        if (ordered := in_column_order(given, names)) is not given
    }
    if isinstance(model, Grouped) and not isinstance(model.groups, Mapping):
        changes["groups"] = by_label("groups", model.groups, names)
    if isinstance(model, DRORegressor | Grouped) and names:
        for name in ("smooth", "interactions", "monotonic"):
            changes[name] = _by_position(getattr(model, name), names)
    return clone(model).set_params(**changes) if changes else model


def _by_position(given: Any, names: list[str]) -> Any:
    if isinstance(given, Mapping):
        return {_by_position(name, names): value for name, value in given.items()}
    if isinstance(given, list | tuple):
        return [_by_position(item, names) for item in given]
    return names.index(given) if isinstance(given, str) and given in names else given


@dataclass(frozen=True)
class OutcomeModel:
    """`halves` are refits on random halves of the rows, which vary as much as a bootstrap's.

    The nearest-neighbour model has errors of its own and needs none.
    """

    model: Any
    noise: float
    halves: list[Any]

    @classmethod
    def fit(cls, template: Any, X: Array, y: Array) -> "OutcomeModel":
        model = clone(template).fit(X, y)
        if isinstance(model, DROKNNRegressor):
            return cls(model, model.noise_, [])
        rng, halves, errors = np.random.default_rng(0), [], []
        for _ in range(HALF_SAMPLES):
            kept, rest = np.array_split(rng.permutation(y.size), 2)
            halves.append(clone(template).fit(X[kept], y[kept]))
            errors.append(np.mean((halves[-1].predict(X[rest]) - y[rest]) ** 2))
        return cls(model, float(np.sqrt(np.mean(errors))), halves)

    def predict(self, X: Array) -> tuple[Array, Array]:
        if not self.halves:
            mean, error = self.model.predict(X, return_std=True)
            return mean, error
        spread = np.std([half.predict(X) for half in self.halves], axis=0, ddof=1)
        return np.asarray(self.model.predict(X), np.float64), spread

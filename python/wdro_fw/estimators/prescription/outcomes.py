"""One action's outcome model, with standard errors whatever its kind."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor

from wdro_fw.ambiguity.column_order import in_column_order
from wdro_fw.data.alignment import by_label
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.checks import some_of
from wdro_fw.estimators.linear.base import LinearDRO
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
    if isinstance(model, LinearDRO) and names:
        for name in ("smooth", "interactions", "monotonic"):
            changes[name] = _by_position(getattr(model, name), names)
    return clone(model).set_params(**changes) if changes else model


def _by_position(given: Any, names: list[str]) -> Any:
    if isinstance(given, Mapping):
        return {_by_position(name, names): value for name, value in given.items()}
    if isinstance(given, list | tuple):
        return [_by_position(item, names) for item in given]
    return names.index(given) if isinstance(given, str) and given in names else given


def check_outcome_model(model: Any, y: Array) -> None:
    is_estimator = hasattr(model, "__sklearn_tags__") and not isinstance(model, type)
    if is_estimator and is_regressor(model):
        return
    if not (is_estimator and is_classifier(model) and hasattr(model, "predict_proba")):
        raise ValueError(
            "outcome_model must be a scikit-learn regressor, or a classifier with predict_proba; "
            f"got {model!r}."
        )
    if (values := np.unique(y)).size > 2 or (values % 1).any():
        raise ValueError(
            f"outcome_model is a classifier, but y has the values {some_of(values.tolist())}. Code "
            "a binary outcome as 0 and 1, and use a regressor for any other."
        )


def fit_outcomes(template: Any, X: Array, y: Array, advise: bool = False) -> Any:
    """Only with `advise` does one of our own models warn that it is constant."""
    if is_classifier(template) and np.ptp(y) == 0:
        template = DRORegressor()  # a classifier refuses one class, as a small arm may have
    model = clone(template)
    if isinstance(model, LinearDRO | DROKNNRegressor) and not advise:
        return model._fit(X, y, advise=False)
    return model.fit(X, y)


def expected_outcomes(model: Any, X: Array) -> Array:
    values = model.predict_proba(X) @ model.classes_ if is_classifier(model) else model.predict(X)
    return np.asarray(values, np.float64)


@dataclass(frozen=True)
class OutcomeModel:
    """`halves` are refits on random halves of the patients, which vary as much as a bootstrap's.

    The nearest-neighbour model has errors of its own and needs none.
    """

    model: Any
    noise: float
    halves: list[Any]

    @classmethod
    def fit(
        cls, template: Any, X: Array, y: Array, groups: IndexArray | None, advise: bool
    ) -> "OutcomeModel":
        model = fit_outcomes(template, X, y, advise and not is_classifier(template))
        if isinstance(model, DROKNNRegressor):
            return cls(model, model.noise_, [])
        if isinstance(model, LinearDRO) and isinstance(template, LinearDRO):
            template = clone(template).set_params(radius=model.radius_)
        patient = np.arange(y.size)
        if groups is not None and np.ptp(groups) > 0:
            patient = np.unique(groups, return_inverse=True)[1]
        rng, halves, errors = np.random.default_rng(0), [], []
        for _ in range(HALF_SAMPLES):
            is_kept = (rng.permutation(patient.max() + 1) % 2 == 0)[patient]
            halves.append(fit_outcomes(template, X[is_kept], y[is_kept]))
            errors.append(np.mean((expected_outcomes(halves[-1], X[~is_kept]) - y[~is_kept]) ** 2))
        return cls(model, float(np.sqrt(np.mean(errors))), halves)

    def predict(self, X: Array) -> tuple[Array, Array]:
        if not self.halves:
            mean, error = self.model.predict(X, return_std=True)
            return mean, error
        spread = np.std([expected_outcomes(half, X) for half in self.halves], axis=0, ddof=1)
        return expected_outcomes(self.model, X), spread

"""One of each estimator, and one way to fit and read them all."""

import numpy as np
import pytest
from sklearn.base import clone, is_classifier

import wdro_fw as wdro
from wdro_fw.data.matrix import as_dense

LINEAR = [wdro.DRORegressor(), wdro.GWGLRegressor(), wdro.DROClassifier(), wdro.GWGLClassifier()]
POLICIES = [wdro.Prescriber("minimize"), wdro.PolicyTree("minimize")]
PREDICTORS = [
    *LINEAR,
    wdro.DROQuantileRegressor((0.2, 0.5)),
    wdro.OutlierDetector(),
    wdro.DROKNNRegressor(),
    *POLICIES,
]
DECIDERS = [wdro.Portfolio(0.01), wdro.Newsvendor(3, 1, 0.01)]
ALL = PREDICTORS + DECIDERS

RNG = np.random.default_rng(0)
X = RNG.integers(0, 200, (150, 3)).astype(float)
Y = (X - 100) @ [0.02, -0.01, 0.005] + RNG.standard_t(4, 150)


def each(models):
    return pytest.mark.parametrize("model", models, ids=lambda model: type(model).__name__)


def fit(model, X=X, y=Y, **parameters):
    model = clone(model).set_params(**parameters)
    if isinstance(model, wdro.Prescriber | wdro.PolicyTree):
        return model.fit(X, y, np.arange(len(y)) % 2)
    if isinstance(model, wdro.Newsvendor):
        return model.fit(X)
    return model.fit(X, y > np.median(y) if is_classifier(model) else y)


def output(model, X=X):
    if isinstance(model, wdro.PolicyTree):
        return model.tree_(as_dense(model._matrix(X)))  # each action's mean in the row's leaf
    for method in ("decision_function", "predict_outcomes", "predict"):
        if hasattr(model, method):
            return getattr(model, method)(X)

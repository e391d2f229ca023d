"""One fitted model of each kind that `save` must hold, with rows to predict."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import RepeatedKFold

import wdro_fw as wdro
from example_tables import patients
from wdro_fw.storage.archive import VERSION

TABLE, Y = patients(120)
NUMBERS = TABLE[["age", "site", "smoker"]].to_numpy(float)
LABELS = np.where(Y.median() < Y, "long", "short")
WARDS = TABLE["noise"]


def ball(norm, **options):
    return wdro.Wasserstein(norm, **options)


# The estimator, then what it is fitted on.
CASES = {
    "regressor": (wdro.DRORegressor(wdro.Pinball(0.8), ball(wdro.Lp(np.inf))), NUMBERS, Y),
    "weighted": (wdro.DRORegressor("huber", ball(wdro.Weighted([1, np.inf, 2], "l1"))), NUMBERS, Y),
    "mahalanobis": (wdro.DRORegressor("squared", ball(wdro.Mahalanobis(np.eye(3)))), NUMBERS, Y),
    "grouped": (
        wdro.GWGLRegressor(
            {"body": ("age", "weight")},
            "cv",
            categorical=["site"],
            cv=RepeatedKFold(n_splits=2, n_repeats=1, random_state=0),
        ),
        TABLE,
        Y,
    ),
    "classifier": (wdro.DROClassifier("hinge", class_weight={"long": 2.0}), TABLE, LABELS),
    "multiclass": (wdro.GWGLClassifier(radius=0.001), TABLE.drop(columns="noise"), WARDS),
    "quantiles": (wdro.DROQuantileRegressor((0.9, 0.1), smooth=["age"]), TABLE, Y),
    "detector": (wdro.OutlierDetector(2.5, "upper"), TABLE, Y),
    "tweedie": (wdro.DRORegressor(wdro.Tweedie(1.2)), NUMBERS, Y.abs()),
    "divergence": (wdro.DRORegressor(ambiguity="chi2"), NUMBERS, Y),
    "portfolio": (wdro.Portfolio(cv=2), pd.DataFrame(NUMBERS / 100, columns=list("abc")), None),
    "newsvendor": (wdro.Newsvendor(5, 2, 0.5, ambiguity=ball("l2", support=wdro.Box(0))), Y, None),
    "knn": (wdro.DROKNNRegressor(), TABLE, Y),
    "prescriber": (wdro.Prescriber("maximize"), NUMBERS, Y, WARDS),
}


def fit(name, model=None):
    template, *data = CASES[name]
    return (model or clone(template)).fit(*data)


def answers(name, model):
    """Everything that a user can ask of the model, as numbers."""
    _, X, y, *_ = CASES[name]
    if isinstance(model, wdro.Portfolio | wdro.Newsvendor):
        return np.append(model.predict(X[:10]), model.worst_case(X).expected_loss)
    if isinstance(model, wdro.DROKNNRegressor):
        return np.ravel(model.predict(X[:10], return_std=True))
    if isinstance(model, wdro.DROQuantileRegressor):
        return np.append(model.predict_quantiles(X[:10]), model.predict_interval(X[:10], 0.8, 0.01))
    if isinstance(model, wdro.Prescriber):
        advice, rows = model.recommend(X[:10]), model.neighbors(X[:1])[0]["a"].rows
        return np.append([advice.probabilities, advice.outcomes, advice.standard_errors], rows)
    if isinstance(model, wdro.OutlierDetector):
        ranked = model.rank(X, y, 10).loc[:, :"flagged"]  # the columns that format 1 gave too
        return ranked.to_numpy(float).ravel()
    scores = getattr(model, "decision_function", model.predict)(X[:10]).ravel()
    return np.append(scores, [model.solution_.objective, model.worst_case(X, y).expected_loss])


if __name__ == "__main__":
    # Run once for each new format version. The files of released versions never change.
    folder = Path(__file__).parent / "saved" / f"version_{VERSION}"
    folder.mkdir(parents=True)
    models = {name: fit(name) for name in CASES}
    for name, model in models.items():
        wdro.save(model, folder / f"{name}.wdro")
    expected = {name: answers(name, model).tolist() for name, model in models.items()}
    (folder / "answers.json").write_text(json.dumps(expected) + "\n")

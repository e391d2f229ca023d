"""What a type checker must accept and reject. mypy fails on an ignore that it does not need."""

import numpy as np
from numpy.typing import NDArray

import wdro_fw as wdro


def accepted(X: NDArray[np.float64], y: NDArray[np.float64]) -> NDArray[np.float64]:
    wdro.GWGLClassifier({"size": ["a", "b"]}, [0.1, 1], class_weight="balanced", smooth=["a"])
    wdro.Portfolio("cv", max_weight={"a": 0.5}, ambiguity=wdro.Wasserstein(wdro.Lp(1)))
    model = wdro.DRORegressor(wdro.Tweedie(), "kl", "auto", monotonic={"a": 1}).fit(X, y)
    return model.predict(X) + model.coef_.sum() + model.inference(X, y).p_value.min()


def rejected(X: NDArray[np.float64]) -> str:
    wdro.DRORegressor(radius="atuo")  # type: ignore[arg-type]
    wdro.Problem("absolute", X, radius="atuo")  # type: ignore[arg-type]
    wdro.Portfolio(radius="auto")  # type: ignore[arg-type]
    wdro.DRORegressor(loss=wdro.Lp(1))  # type: ignore[arg-type]
    wdro.DROClassifier(class_weight="balance")  # type: ignore[arg-type]
    wdro.Prescriber("maximise")  # type: ignore[arg-type]
    wdro.OutlierDetector(side="up")  # type: ignore[arg-type]
    wdro.Wasserstein(order="atuo")  # type: ignore[arg-type]
    return wdro.DRORegressor().predict(X)  # type: ignore[return-value]

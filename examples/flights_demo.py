"""Predict arrival delays when a tenth of the training responses are wrong."""

import time

import numpy as np
from sklearn.linear_model import LinearRegression

import wdro_fw as wdro
from flights import load_flights


def main() -> None:
    X, y, groups = load_flights()
    rng = np.random.default_rng(0)
    is_test = rng.random(len(y)) < 0.2
    X_train, y_train = X[~is_test], y[~is_test]
    is_corrupted = rng.random(len(y_train)) < 0.1
    y_train[is_corrupted] += rng.uniform(120, 600, is_corrupted.sum())
    print(f"{len(y_train):,} training flights, {X.shape[1]} columns, {is_test.sum():,} held out.")
    print(f"{is_corrupted.sum():,} training delays were raised by 2 to 10 hours.\n")

    grouped = wdro.GWGLRegressor(groups)
    models = {"DRORegressor": wdro.DRORegressor(), "GWGLRegressor": grouped}
    print(f"{'':15}{'held-out error':>16}{'fit time':>11}{'radius':>10}{'gap':>10}")
    for name, model in (models | {"Least squares": LinearRegression()}).items():
        start = time.perf_counter()
        model.fit(X_train, y_train)
        seconds = time.perf_counter() - start
        error = np.abs(model.predict(X[is_test]) - y[is_test]).mean()
        certificate = f"{model.radius_:10.4f}{model.solution_.gap:10.0e}" if name in models else ""
        print(f"{name:15}{error:12.2f} min{seconds:9.2f} s{certificate}")

    dropped = sorted(set(groups) - set(grouped.groups_kept_))
    print("\nThe error is the mean absolute error. The gap bounds the distance from the optimum.")
    print(f"Groups kept by GWGL: {', '.join(grouped.groups_kept_)}")
    print(f"Groups dropped: {', '.join(dropped) or 'none'}")


if __name__ == "__main__":
    main()

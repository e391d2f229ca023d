"""A prediction and a decision on real flights. It saves their figure as demo.png."""

import time
from typing import Any

import cvxpy as cp
import numpy as np
from matplotlib.figure import Figure
from sklearn.linear_model import LinearRegression

import wdro_fw as wdro
from flights import Flights, load_flights

PICTURE = "demo.png"
KNOWN_FLIGHTS, LATE_COST, RADII = 40, 5, [0, 2, 4, 6, 8]


def predict(flights: Flights, ax: Any) -> None:
    """Arrival delays, when a tenth of the training responses are wrong."""
    X, y, groups = flights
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
        ax.bar_label(ax.bar(name, error, 0.6, color="C0" if name in models else "0.6"), fmt="%.1f")
        print(f"{name:15}{error:12.2f} min{seconds:9.2f} s{certificate}")

    dropped = sorted(set(groups) - set(grouped.groups_kept_))
    print("\nThe error is the mean absolute error. The gap bounds the distance from the optimum.")
    print(f"Groups kept by GWGL: {', '.join(grouped.groups_kept_)}")
    print(f"Groups dropped: {', '.join(dropped) or 'none'}")
    ax.set(title="Predicting from corrupted delays", ylabel="Held-out error (minutes)")


def decide(delays: np.ndarray, ax: Any) -> None:
    """How many minutes to add to a timetable, from a few flights."""
    known, later = np.split(np.random.default_rng(0).permutation(delays), [KNOWN_FLIGHTS])
    padding, delay = cp.Variable(nonneg=True), wdro.Uncertain()
    cost = padding + LATE_COST * cp.pos(delay - padding)
    problem = wdro.Problem(cost, known, ambiguity=wdro.Wasserstein(order=2), radius=0)

    print(f"\nPadding a timetable from {KNOWN_FLIGHTS} flights.", end=" ")
    print(f"A minute added costs 1, and a minute late costs {LATE_COST}.\n")
    print(f"{'radius':>6}{'padding':>13}{'promised cost':>16}{'on all other flights':>23}")
    rows = []
    for radius, solution in zip(RADII, problem.path(RADII).solutions, strict=True):
        rows.append((solution.objective, problem.evaluate(solution, later).loss))
        minutes = float(solution.value(padding))
        print("{:6}{:9.1f} min{:16.1f}{:23.1f}".format(radius, minutes, *rows[-1]))
    print("\nThe promise holds if the other flights lie within the radius of the known ones.")
    ax.plot(RADII, rows, "o-", label=["promised", "on all other flights"])
    ax.set(title="Padding a timetable", xlabel="Radius (minutes)", ylabel="Mean cost")
    ax.legend()


def main() -> None:
    flights, figure = load_flights(), Figure((10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    predict(flights, left)
    decide(flights.y, right)
    figure.savefig(PICTURE)
    print(f"The figure is in {PICTURE}.")


if __name__ == "__main__":
    main()

"""A decision and a prediction on real flights. It saves their figure as demo.png."""

import time
from typing import Any

import cvxpy as cp
import numpy as np
from matplotlib.figure import Figure
from sklearn.linear_model import LinearRegression

import wdro_fw as wdro
from flights import Flights, load_flights

PICTURE = "demo.png"
KNOWN_FLIGHTS, LATE_COST, TRAINING_SETS = 100, 5, 200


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
    models["Radius 0"] = wdro.DRORegressor(radius=0)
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
    print("The gain over least squares comes from the absolute loss, as radius 0 shows.")
    print(f"Groups kept by GWGL: {', '.join(grouped.groups_kept_)}")
    print(f"Groups dropped: {', '.join(dropped) or 'none'}")
    ax.set(title="Predicting from corrupted delays", ylabel="Held-out error (minutes)")


def decide(delays: np.ndarray, ax: Any) -> None:
    """How many minutes to add to a timetable, from a few flights, many times over."""
    padding, delay = cp.Variable(nonneg=True), wdro.Uncertain()
    cost = padding + LATE_COST * cp.pos(delay - padding)
    sets = np.random.default_rng(0).choice(delays, (TRAINING_SETS, KNOWN_FLIGHTS))
    print(f"Padding a timetable from {KNOWN_FLIGHTS} flights, with {TRAINING_SETS} such sets.")
    print(f"A minute added costs 1, and a minute late costs {LATE_COST}.\n")
    print(f"{'':16}{'promise kept':>13}{'promised cost':>15}{'cost on all flights':>21}")
    ways: dict[str, Any] = {"radius 0": {"radius": 0}, "confidence 0.9": {"confidence": 0.9}}
    for name, options in ways.items():
        problem, rows = wdro.Problem(cost, sets[0], **options), []
        for known in sets:
            promised = problem.with_samples(known).solve().objective
            late = np.maximum(delays - padding.value, 0).mean()
            rows.append((promised, padding.value + LATE_COST * late))
        promises, costs = np.transpose(rows)
        kept = np.mean(costs <= promises)
        print(f"{name:16}{kept:13.0%}{promises.mean():15.1f}{costs.mean():21.1f}")
        ax.plot(promises, costs, "o", markersize=4, label=name)
    print("\nThe radius makes the promise true, by raising it. Here it leaves the plan as it is.\n")
    ax.axline(
        (costs.min(), costs.min()), slope=1, color="black", linestyle=":", label="kept to the right"
    )
    ax.set(title="Padding a timetable", xlabel="Promised cost", ylabel="Cost on all flights")
    ax.legend()


def main() -> None:
    flights, figure = load_flights(), Figure((10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    decide(flights.y, left)
    predict(flights, right)
    figure.savefig(PICTURE)
    print(f"The figure is in {PICTURE}.")


if __name__ == "__main__":
    main()

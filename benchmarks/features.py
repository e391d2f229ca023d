"""Every public feature, through each kind of input, small and large, beside a baseline."""

import pickle
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import (
    Lasso,
    LassoCV,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
)
from sklearn.neighbors import KNeighborsRegressor

import peers
import wdro_fw as wdro
import workloads
from measure import compare_times, seconds, show

SIZES, COLUMNS, MOST_RATIO = (500, 20_000), 10, 10
INPUTS: dict[str, Callable[[np.ndarray], Any]] = {
    "array": np.asarray,
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
    "Polars": pl.from_numpy,
    "sparse": sparse.csr_array,
}
Call = Callable[[], Any]


class Job(NamedTuple):
    name: str
    ours: Call
    baseline: str
    theirs: Call


def _linear(X: Any, A: np.ndarray, y: np.ndarray, sites: np.ndarray) -> Iterator[Job]:
    """`X` is the input as given, and `A` the same as an array."""
    labels, counts = y > 0, np.exp(y / 4).round()
    for name, ours, theirs, target in [
        ("DRORegressor", wdro.DRORegressor(), Ridge(), y),
        ("GWGLRegressor", wdro.GWGLRegressor(), Lasso(0.01), y),
        ("DROClassifier", wdro.DROClassifier(), LogisticRegression(), labels),
        ("GWGLClassifier", wdro.GWGLClassifier(), LogisticRegression(), labels),
        ("Three classes", wdro.DROClassifier(), LogisticRegression(), np.digitize(y, [-1, 1])),
        ("Poisson", wdro.DRORegressor("poisson"), PoissonRegressor(), counts),
        ('`radius="cv"`', wdro.DRORegressor(radius="cv"), LassoCV(alphas=30), y),
    ]:
        yield Job(
            name,
            partial(ours.fit, X, target),
            type(theirs).__name__,
            partial(theirs.fit, X, target),
        )
    model, ridge, selector = (
        wdro.DRORegressor().fit(X, y),
        Ridge().fit(X, y),
        wdro.GWGLRegressor().fit(X, y),
    )
    classifier, fit = wdro.DROClassifier().fit(X, labels), partial(wdro.DRORegressor().fit, X, y)
    yield Job("`predict`", partial(model.predict, X), "Ridge", partial(ridge.predict, X))
    calls: list[tuple[str, Call, int]] = [
        ("`smooth=True`", partial(wdro.DRORegressor(smooth=True).fit, X, y), 1),
        ("`monotonic`", partial(wdro.DRORegressor(monotonic=[1] * COLUMNS).fit, X, y), 1),
        ('`"kl"`', partial(wdro.DRORegressor(ambiguity="kl").fit, X, y), 1),
        ('`"cvar"`', partial(wdro.DRORegressor(ambiguity="cvar", radius=0.8).fit, X, y), 1),
        (
            '`"worst_group"`',
            partial(wdro.DRORegressor(ambiguity="worst_group").fit, X, y, groups=sites),
            1,
        ),
        ("DROQuantileRegressor", partial(wdro.DROQuantileRegressor().fit, X, y), 5),
        ("`path`", partial(model.path, X, y), 30),
        ("`inference`", partial(model.inference, X, y), 1),
        ("`selection_frequency`", partial(selector.selection_frequency, X, y), 100),
        ("`loss_bound`", partial(model.loss_bound, X, y), 5),
        ("`worst_case`", partial(model.worst_case, X, y), 1),
        ("`error_bounds`", partial(classifier.error_bounds, X, labels), 1),
        ("`summary` and `to_sql`", lambda: (str(model.summary()), model.to_sql()), 1),
        ("OutlierDetector", partial(wdro.OutlierDetector().fit, X, y), 1),
        ("`outlier_scores`", partial(wdro.OutlierDetector().fit(X, y).outlier_scores, X, y), 1),
    ]
    for name, call, count in calls:
        yield Job(name, call, f"{count} fit{'s' * (count > 1)}", partial(_repeated, fit, count))
    boosting = partial(HistGradientBoostingRegressor().fit, A, y)
    yield Job("`stress_test`", partial(wdro.stress_test, model, X, y), "boosting", boosting)
    yield Job(
        "`save` and `load`", partial(_stored, model, True), "pickle", partial(_stored, model, False)
    )


def _repeated(call: Call, count: int) -> None:
    for _ in range(count):
        call()


def _stored(model: Any, is_ours: bool) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model"
        if is_ours:
            wdro.save(model, path)
            return wdro.load(path)
        path.write_bytes(pickle.dumps(model))
        return pickle.loads(path.read_bytes())


def _policies(X: Any, A: np.ndarray, y: np.ndarray, sites: np.ndarray) -> Iterator[Job]:
    ours, theirs, action = wdro.DROKNNRegressor(), KNeighborsRegressor(30), sites % 2
    yield Job(
        "DROKNNRegressor",
        lambda: ours.fit(X, y).predict(X),
        "scikit-learn's",
        lambda: theirs.fit(A, y).predict(A),
    )
    boosting = partial(peers.boosting_by_arm, A, y := y + action * A[:, 3], action)
    for policy in wdro.Prescriber("maximize"), wdro.PolicyTree("maximize"):
        yield Job(
            type(policy).__name__,
            partial(policy.fit, X, y, action),
            "cross-fitted boosting",
            boosting,
        )


def _decisions(X: Any, A: np.ndarray, y: np.ndarray, sites: np.ndarray) -> Iterator[Job]:
    """They take no sparse input."""
    if sparse.issparse(X):
        return
    returns, demand, few = X / 100, X * X, min(len(A) // 2, 500)
    for name, model, data in (
        ("Portfolio", wdro.Portfolio, returns),
        ("Newsvendor", partial(wdro.Newsvendor, 5, 2), demand),
    ):
        fixed = partial(model(radius=1e-3).fit, data)
        yield Job(name, partial(model().fit, data), "a given radius", fixed)
        yield Job(
            f"{name}, `confidence`",
            partial(model(confidence=0.9).fit, data),
            "its default",
            partial(model().fit, data),
        )
    ours = partial(wdro.event_probability, wdro.Box(upper=2), X, radius=0.05)
    yield Job("`event_probability`", ours, "its closed form", partial(_by_distances, A))
    distance = partial(wdro.wasserstein_distance, X[:few], X[-few:])
    yield Job(
        "`wasserstein_distance`",
        distance,
        "an assignment",
        lambda: linear_sum_assignment(cdist(A[:few], A[-few:])),
    )


def _by_distances(Z: np.ndarray) -> list[float]:
    """The mass that leaves and enters the box Z <= 2 at the radius 0.05, to one row."""
    is_inside = (Z <= 2).all(axis=1)
    ways = (2 - Z[is_inside]).min(axis=1), np.linalg.norm((Z[~is_inside] - 2).clip(0), axis=1)
    return [float(np.searchsorted(np.sort(d).cumsum(), 0.05 * len(Z)) / len(Z)) for d in ways]


def _least_seconds(call: Call) -> float:
    times: list[float] = []
    while len(times) < 5 and sum(times) < 0.25:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def features() -> None:
    """Each row is for the kind of input with the worst ratio."""
    warnings.simplefilter("ignore")
    for n_rows in SIZES:
        rng = np.random.default_rng(0)
        A = rng.standard_normal((n_rows, COLUMNS)) * (rng.random((n_rows, COLUMNS)) < 0.7)
        y, sites = A[:, :3].sum(axis=1) + rng.standard_t(4, n_rows), rng.integers(10, size=n_rows)
        found: dict[tuple[str, str], dict[str, tuple[float, float]]] = {}
        for kind, convert in INPUTS.items():
            for jobs in _linear, _policies, _decisions:
                for job in jobs(convert(A), A, y, sites):
                    times = _least_seconds(job.ours), _least_seconds(job.theirs)
                    found.setdefault((job.name, job.baseline), {})[kind] = times
        for (name, baseline), by_kind in found.items():
            kind, (ours, theirs) = max(by_kind.items(), key=lambda pair: pair[1][0] / pair[1][1])
            label = f"{name}, {n_rows:,} rows, {kind} (array: {show(by_kind['array'][0])})"
            compare_times(label, ours, baseline, theirs, MOST_RATIO)


def single_features() -> None:
    rng, (table, y) = np.random.default_rng(0), workloads.records()
    Z = rng.standard_normal((5000, 20))
    ours = seconds(partial(wdro.event_probability, wdro.Box(upper=2), Z, radius=0.05))
    compare_times(
        "`event_probability`, 5,000 x 20",
        ours,
        "its closed form",
        seconds(partial(_by_distances, Z)),
        20,
    )
    demand = 10 * np.exp(rng.standard_normal((20_000, 20)) / 3)
    ours, fixed = (
        seconds(partial(wdro.Newsvendor(5, 2, radius).fit, demand)) for radius in ("cv", 0.5)
    )
    compare_times("Newsvendor, 20,000 x 20", ours, "a given radius", fixed, 3)

    fit = seconds(partial((model := wdro.DRORegressor()).fit, table, y))
    compare_times(
        "records, `inference`", seconds(partial(model.inference, table, y)), "the fit", fit, 10
    )
    compare_times(
        "records, OutlierDetector",
        seconds(partial(wdro.OutlierDetector().fit, table, y)),
        "the fit",
        fit,
        10,
    )

    X = rng.standard_normal((100_000, 20))
    target = X[:, 0] + X[:, 1] + rng.standard_normal(len(X))
    ours, theirs = (
        seconds(partial(kind(30).fit(X, target).predict, X[:1]))
        for kind in (wdro.DROKNNRegressor, KNeighborsRegressor)
    )
    compare_times("kNN, one row among 100,000", ours, "scikit-learn's", theirs, 0.5)

    # Boosting gets its matrix ready-made.
    matrix = pd.get_dummies(table.fillna(table.median(numeric_only=True)), dtype=float).to_numpy()
    action = rng.integers(3, size=y.size)
    y = y + np.choose(action, [0, np.sign(matrix[:, 0] * matrix[:, 6]), matrix[:, 4]])
    policy = wdro.Prescriber("maximize").fit(table, y, action)
    arms = [
        HistGradientBoostingRegressor().fit(matrix[action == a], y[action == a]) for a in range(3)
    ]
    for name, rows, most in ("one row", slice(1), 3), ("all rows", slice(None), 2):
        theirs = seconds(lambda rows=rows: [arm.predict(matrix[rows]) for arm in arms])  # type: ignore[misc]
        compare_times(
            f"records, `Prescriber.predict`, {name}",
            seconds(partial(policy.predict, table[rows])),
            "boosting",
            theirs,
            most,
        )
    theirs = seconds(partial(peers.boosting_by_arm, matrix, y, action))
    for each in policy, wdro.PolicyTree("maximize"):
        ours = seconds(partial(wdro.evaluate_policy, each, table, y, action))
        compare_times(
            f"records, `evaluate_policy` of a {type(each).__name__}",
            ours,
            "cross-fitted boosting",
            theirs,
            3,
        )

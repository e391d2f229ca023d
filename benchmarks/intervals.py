"""Coefficients' intervals against a known truth: `python benchmarks/intervals.py [runs [rows]]`."""

import sys
import warnings
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed

import wdro_fw as wdro

LOSSES = {
    "absolute": "absolute",
    "pinball 0.8": wdro.Pinball(0.8),
    "Huber": "huber",
    "squared": "squared",
    "logistic": "logistic",
    "Poisson": "poisson",
    "Tweedie 1.5": wdro.Tweedie(1.5),
    "gamma": "gamma",
}
SCENARIOS = "heavy tails", "uneven noise", "tied response", "50 clusters"
GROUPS = ["a", "b", "c", "flag", "noise", "noise", "noise"]
COEF = np.array([1, -0.5, 0.25, 0.5, 0, 0, 0])


class Sample(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    cluster: np.ndarray | None


def draw(scenario: str, has_labels: bool, n: int, seed: int, n_clusters: int = 50) -> Sample:
    """Three correlated numbers, a flag, and a category of four levels that has no effect.

    With clusters, those differ in size, and the first column and the noise each have half of their
    variance between clusters.
    """
    rng = np.random.default_rng(seed)
    numbers = rng.standard_normal((n, 3)) @ np.linalg.cholesky(0.6 * np.eye(3) + 0.4).T
    levels = np.eye(4)[rng.choice(4, n, p=[0.4, 0.3, 0.2, 0.1])][:, 1:]
    X, noise = np.column_stack([numbers, rng.random(n) < 0.3, levels]), rng.standard_normal(n)
    cluster = None
    if scenario == "heavy tails":
        noise = rng.standard_t(3, n)
    elif scenario == "uneven noise":
        noise *= (0.3 + np.abs(X[:, 0])) * (1 + X[:, 3])
    elif scenario == "50 clusters":
        cluster = rng.choice(n_clusters, n, p=rng.dirichlet(np.full(n_clusters, 5.0)))
        X[:, 0] = (X[:, 0] + rng.standard_normal(n_clusters)[cluster]) / np.sqrt(2)
        noise = (noise + rng.standard_normal(n_clusters)[cluster]) / np.sqrt(2)
    y = X @ COEF + noise
    if scenario == "tied response":
        y = np.round(y)
    return Sample(X, rng.logistic(size=n) < y - 1 if has_labels else y, cluster)


def sample_for(loss: Any, scenario: str, n: int, seed: int, n_clusters: int = 50) -> Sample:
    """With a log link, a third of the response is the log of a mean, about which y is drawn."""
    sample = draw(scenario, loss == "logistic", n, seed, n_clusters)
    if loss not in ("poisson", "gamma", wdro.Tweedie(1.5)):
        return sample
    # The exponential of Student's t has no mean, so its tails are cut.
    rng, mean = np.random.default_rng([seed, 1]), np.exp(sample.y.clip(-9, 9) / 3)
    if loss == "gamma":
        return sample._replace(y=rng.gamma(2, mean / 2))
    counts = rng.poisson(mean)
    return sample._replace(y=counts if loss == "poisson" else rng.gamma(counts))


def model_of(loss: Any, radius: Any = "auto") -> Any:
    if loss == "logistic":
        return wdro.GWGLClassifier(GROUPS, radius, n_threads=1)
    return wdro.GWGLRegressor(GROUPS, radius, loss=loss, n_threads=1)


def truth(loss: Any, scenario: str) -> np.ndarray:
    """The minimiser of the expected loss, from a sample so large that its error is negligible."""
    X, y, _ = sample_for(loss, scenario, 1_000_000, 10**6, 200_000)
    return np.ravel(model_of(loss, 0).fit(X, y).coef_) * (COEF != 0)


def one_run(loss: Any, scenario: str, n: int, seed: int, coef: np.ndarray) -> tuple[Any, ...]:
    X, y, cluster = sample_for(loss, scenario, n, seed)
    with warnings.catch_warnings(action="ignore", category=wdro.ConstantModelWarning):
        result = model_of(loss).fit(X, y).inference(X, y, groups=cluster)
    low, high = result.interval.T
    return (low <= coef) & (coef <= high), result.tests["noise"].p_value < 0.05, result.method


def rare_level_rejected(loss: Any, runs: int, n: int = 1000) -> float:
    """How often a category with no effect on lognormal costs is significant at 5%."""
    rng, rejected = np.random.default_rng(0), 0
    for _ in range(runs):
        levels = np.eye(5)[rng.choice(5, n, p=[0.7, 0.2, 0.06, 0.025, 0.015])][:, 1:]
        X, y = np.column_stack([rng.standard_normal(n), levels]), rng.lognormal(0, 1.2, n)
        model = wdro.GWGLRegressor(["age", *["noise"] * 4], 0.001, loss=loss, n_threads=1)
        rejected += model.fit(X, y).inference(X, y).tests["noise"].p_value < 0.05
    return rejected / runs


def main(runs: int = 500, n: int = 1000) -> None:
    print(f"{runs} runs of {n:,} rows.")
    print("| Loss | Scenario | Covered | Least | Most | Noise group rejected | By bootstrap |")
    for name, loss in LOSSES.items():
        for scenario in SCENARIOS:
            coef = truth(loss, scenario)
            jobs = (delayed(one_run)(loss, scenario, n, seed, coef) for seed in range(runs))
            covered, rejected, methods = zip(*Parallel(-1)(jobs), strict=True)
            shares = np.mean(covered, axis=0)
            cells = shares.mean(), shares.min(), shares.max(), np.mean(rejected)
            figures = " | ".join(f"{cell:.1%}" for cell in cells)
            resampled = Counter(methods)["bootstrap"] / runs
            print(f"| {name} | {scenario} | {figures} | {resampled:.0%} |", flush=True)
    for name in "Poisson", "Tweedie 1.5", "gamma", "squared":
        share = rare_level_rejected(LOSSES[name], 2 * runs, n)
        print(f"{name}: a category with rare levels is rejected in {share:.1%} on skewed costs.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""Simulated trials and records, in which each patient's outcome under each action is known."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

Shape = Callable[[np.ndarray], np.ndarray]


class Study(NamedTuple):
    """Higher outcomes are better. `means` has each row's expected outcome under each action."""

    X: np.ndarray
    y: np.ndarray
    action: np.ndarray
    means: np.ndarray
    patient: np.ndarray | None = None

    def value(self, chosen: np.ndarray) -> float:
        return float(self.means[np.arange(len(chosen)), chosen].mean())

    def regret(self, chosen: np.ndarray) -> float:
        return float(self.means.max(axis=1).mean()) - self.value(chosen)


# What each action after the first adds to the outcome.
EFFECTS: dict[str, list[Shape]] = {
    "linear": [lambda X: X[:, 0]],
    "u": [lambda X: X[:, 0] ** 2 - 1],
    "band": [lambda X: np.where(np.abs(X[:, 0]) < 0.7, 1.0, -1.0)],
    "interaction": [lambda X: np.sign(X[:, 0] * X[:, 3])],
    "constant": [lambda X: np.full(len(X), 0.2)],
    "threshold": [lambda X: np.where(X[:, 1] > 0.45, 1.0, -0.7)],
    "wave": [lambda X: 1.3 * np.sin(2.5 * X[:, 4])],
    "corner": [lambda X: np.where((X[:, 0] > 0) & (X[:, 2] > -0.3), 1.2, -0.6)],
    "disc": [lambda X: np.where(X[:, 0] ** 2 + X[:, 5] ** 2 < 1.4, 1.0, -1.0)],
    "many small": [lambda X: X[:, :6] @ np.array([1, -1, 1, -1, 1, 1]) / 4],
    "three arms": [lambda X: X[:, 0], lambda X: X[:, 3] ** 2 - 1],
    "four arms": [
        lambda X: X[:, 0],
        lambda X: -X[:, 0],
        lambda X: np.where(np.abs(X[:, 4]) < 0.7, 1.5, -1.0),
    ],
}


def _observed(
    rng: np.random.Generator, X: np.ndarray, means: np.ndarray, action: np.ndarray
) -> Study:
    return Study(X, means[np.arange(len(X)), action] + rng.standard_normal(len(X)), action, means)


def trial(effect: str, n: int = 2000, seed: int = 0, noise_columns: int = 0) -> Study:
    """Equal arms, six normal features, and noise of deviation 1."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 6 + noise_columns))
    gains = np.column_stack([np.zeros(n), *(shape(X) for shape in EFFECTS[effect])])
    means = (X[:, 1] + 0.5 * X[:, 2])[:, None] + gains
    return _observed(rng, X, means, rng.integers(means.shape[1], size=n))


def confounded(n: int = 2000, seed: int = 0) -> Study:
    """No effect at all, but a product of two features drives both the action and the outcome."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 4))
    product = X[:, 0] * X[:, 1]
    action = (rng.random(n) < expit(product)).astype(int)
    return _observed(rng, X, np.column_stack([product, product]) / 2, action)


def by_guideline(n: int = 2000, seed: int = 0) -> Study:
    """No effect, but three criteria together make both the action and a high outcome likely."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 6))
    is_met = (X[:, 0] > 0) & (X[:, 1] > 0) & (X[:, 2] > -0.5)
    action = (rng.random(n) < expit(2 * is_met - 0.5)).astype(int)
    return _observed(rng, X, np.column_stack([is_met, is_met]) * 4.0, action)


def by_severity(n: int = 2000, seed: int = 0) -> Study:
    """The sicker patients get action 1, the best on average, so its raw mean is the worst."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 5))
    chances = softmax(np.column_stack([0 * X[:, 0], 0.8 * X[:, 0], 0.4 * X[:, 1]]), axis=1)
    action = (rng.random((n, 1)) > chances.cumsum(axis=1)[:, :2]).sum(axis=1)
    untreated = 2 * X[:, 0] + np.abs(X[:, 1]) + 0.5 * X[:, 0] * X[:, 2]
    costs = untreated[:, None] + np.column_stack([0 * X[:, 0], X[:, 1] - 0.5, 0.2 - X[:, 2]])
    return _observed(rng, X, -costs, action)


def by_site(treated: int, seed: int = 0) -> Study:
    """No effect. Of 30 sites with 20 rows and a level of their own, the first few get action 1."""
    rng = np.random.default_rng(seed)
    site, X = np.arange(600) // 20, rng.standard_normal((600, 1))
    study = _observed(rng, X, X[:, [0, 0]], 1 * (site < treated))
    return study._replace(y=study.y + rng.standard_normal(30)[site], patient=site)


def visits(n: int = 800, seed: int = 0) -> Study:
    """No effect. Each patient has a level of their own, and keeps one arm over eight visits."""
    rng = np.random.default_rng(seed)
    patient, X = np.arange(n) // 8, rng.standard_normal((n, 3))
    study = _observed(rng, X, X[:, [0, 0]], rng.integers(2, size=n)[patient])
    return study._replace(y=study.y + rng.standard_normal(n)[patient], patient=patient)

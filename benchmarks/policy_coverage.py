"""How often the interval of `evaluate_policy` holds the true value, under confounding.

Run it as `python benchmarks/policy_coverage.py [runs]`.
"""

import sys
import warnings

import numpy as np
from scipy.special import softmax
from sklearn.model_selection import KFold

import wdro_fw as wdro


def expected_costs(X: np.ndarray) -> np.ndarray:
    """Severity is the first column. It is not linear, and not additive."""
    untreated = 2 * X[:, 0] + np.abs(X[:, 1]) + 0.5 * X[:, 0] * X[:, 2]
    return untreated[:, None] + np.column_stack([0 * X[:, 0], X[:, 1] - 0.5, 0.2 - X[:, 2]])


def records(n: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sicker patients get action 1, the best on average, so its raw mean is the worst."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 5))
    chances = softmax(np.column_stack([0 * X[:, 0], 0.8 * X[:, 0], 0.4 * X[:, 1]]), axis=1)
    action = (rng.random((n, 1)) > chances.cumsum(axis=1)[:, :2]).sum(axis=1)
    return X, expected_costs(X)[np.arange(n), action] + rng.standard_normal(n), action


def one_run(n: int, seed: int) -> tuple[bool, bool, float, float]:
    """Whether the intervals cover, for the policy and action 1; the error, true and claimed."""
    X, y, action = records(n, seed)
    prescriber, folds = wdro.Prescriber("minimize"), KFold(5)
    new = np.random.default_rng([seed, 1]).standard_normal((2000, 5))
    gains = expected_costs(new) - expected_costs(new)[:, :1]
    with warnings.catch_warnings(action="ignore", category=wdro.OverlapWarning):
        result = wdro.evaluate_policy(prescriber, X, y, action, cv=folds)
        chosen = [prescriber.fit(X[k], y[k], action[k]).predict(new) for k, _ in folds.split(X)]
    untreated = np.sqrt(2 / np.pi)
    truth = untreated + np.take_along_axis(gains, np.array(chosen).T, 1).mean()
    (low, high), (single_low, single_high) = result.policy.interval, result.actions[1].interval
    covers_single = single_low <= untreated - 0.5 <= single_high
    return low <= truth <= high, covers_single, result.policy.value - truth, result.policy[1]


def main() -> None:
    runs = int(sys.argv[1]) if sys.argv[1:] else 200
    results = np.array([one_run(2000, seed) for seed in range(runs)])
    policy, single, bias, error = results.mean(axis=0)
    print(f"{runs} runs of 2,000 patients, with estimated propensities and 95% intervals.")
    print(f"Covered: the policy in {policy:.1%}, the best single action in {single:.1%}.")
    print(f"The policy's bias is {bias:.3f} and its spread {results[:, 2].std():.3f};", end=" ")
    print(f"the mean standard error is {error:.3f}.")


if __name__ == "__main__":
    main()

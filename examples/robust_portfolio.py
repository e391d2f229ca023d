"""The portfolio experiment of Mohajerin Esfahani and Kuhn (2018).

Ten assets share a normal risk factor, and asset i has its own normal return of mean 0.03 i and
deviation 0.025 i. The cost is the mean loss plus 10 times the mean of the worst fifth, and since
the returns are normal its true value is known for every portfolio.
"""

import cvxpy as cp
import numpy as np
from scipy.stats import norm

import wdro_fw as wdro

ASSETS = np.arange(1, 11)
MEAN, COVARIANCE = 0.03 * ASSETS, 0.02**2 + np.diag((0.025 * ASSETS) ** 2)
TAIL, AVERSION = 0.2, 10
RADII = [0, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1]
RUNS = {30: 50, 300: 20, 3000: 3}


def true_cost(weights: cp.Expression) -> cp.Expression:
    deviation = cp.norm(np.linalg.cholesky(COVARIANCE).T @ weights)
    return -(1 + AVERSION) * MEAN @ weights + AVERSION * norm.pdf(norm.ppf(TAIL)) / TAIL * deviation


def one_run(returns: np.ndarray) -> np.ndarray:
    """For each radius: the true cost, whether the promised cost held, and the largest weight."""
    x, threshold = cp.Variable(10, nonneg=True), cp.Variable()
    loss = wdro.MaxAffine(
        [-x, -(1 + AVERSION / TAIL) * x],
        [AVERSION * threshold, AVERSION * (1 - 1 / TAIL) * threshold],
    )
    problem = wdro.Problem(
        loss, returns, ambiguity=wdro.Wasserstein("l1"), constraints=cp.sum(x) == 1
    )
    rows = []
    for solution in problem.path(RADII).solutions:
        cost = true_cost(cp.Constant(solution.value(x))).value
        rows.append([cost, cost <= solution.objective, solution.value(x).max()])
    return np.array(rows)


def main() -> None:
    best = cp.Variable(10, nonneg=True)
    optimum = cp.Problem(cp.Minimize(true_cost(best)), [cp.sum(best) == 1]).solve()
    print(f"The true optimum is {optimum:.5f}.")
    rng = np.random.default_rng(0)
    for n, runs in RUNS.items():
        means = np.mean(
            [one_run(rng.multivariate_normal(MEAN, COVARIANCE, n)) for _ in range(runs)], 0
        )
        print(f"\n{n} samples, mean of {runs} runs")
        print(f"{'radius':>8}{'true cost':>12}{'promise held':>14}{'largest weight':>16}")
        for radius, (cost, held, largest) in zip(RADII, means, strict=True):
            note = "  <- best" * bool(cost == means[:, 0].min())
            print(f"{radius:8g}{cost:12.4f}{held:14.0%}{largest:16.2f}{note}")
    print("\nThe cost falls and then rises with the radius, and the weights tend to 0.1 each.")


if __name__ == "__main__":
    main()

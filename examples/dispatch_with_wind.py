"""
A dispatch with uncertain wind
==============================

A grid operator sets each generator's output and reserves before the wind is known. The generators
take up the forecast error in shares that are part of the decision. All reserves and all lines must
hold together, 95% of the time, and only 20 past errors are on record.

A plan that fits just those 20 samples fails too often on new ones. A larger radius buys
reliability at a higher cost, and ``radius="cv"`` picks the least one that meets the target on
held-out samples. :doc:`/uncertain-constraints` explains the constraint.

The network is the IEEE 30-bus case from PYPOWER, with three wind farms added and flows by the DC
approximation. The errors are simulated, so that each plan can be tested on 20,000 new ones.
"""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from pypower.case30 import case30

import wdro_fw as wdro

FARMS, FORECAST, RISK = [5, 14, 26], np.array([15.0, 12, 12]), 0.05


def forecast_errors(count: int, seed: int) -> np.ndarray:
    """In MW, correlated, and with heavier tails than normal ones."""
    rng = np.random.default_rng(seed)
    common, own = rng.standard_t(6, (count, 1)), rng.standard_t(6, (count, 3))
    return (0.12 * FORECAST * (common + own)).clip(-FORECAST, FORECAST)


def flows_per_injection(branches: np.ndarray, n_buses: int) -> np.ndarray:
    """Each line's flow for one MW that enters at each bus and leaves at the first."""
    start, end = np.eye(n_buses)[branches[:, :2].T.astype(int) - 1]
    by_angle = (start - end) / branches[:, [3]]
    factors = np.zeros(start.shape)
    factors[:, 1:] = by_angle[:, 1:] @ np.linalg.inv(((start - end).T @ by_angle)[1:, 1:])
    return factors.round(12)


def dispatch(errors: np.ndarray) -> wdro.Problem:
    case = case30()
    load, generators, lines = case["bus"][:, 2], case["gen"], case["branch"]
    factors, (square, linear) = flows_per_injection(lines, load.size), case["gencost"][:, 4:6].T
    by_generator, by_farm = factors[:, generators[:, 0].astype(int) - 1], factors[:, FARMS]

    output, up, down, share = (cp.Variable(len(generators), nonneg=True) for _ in range(4))
    error = wdro.Uncertain(len(FARMS))
    response = -share * cp.sum(error)
    flows = by_generator @ (output + response) + by_farm @ (FORECAST + error) - factors @ load
    secure = [response <= up, -response <= down, cp.abs(flows) <= lines[:, 5]]
    constraints = [
        cp.sum(output) + FORECAST.sum() == load.sum(),
        cp.sum(share) == 1,
        output + up <= generators[:, 8],
        output - down >= generators[:, 9],
        wdro.probability(secure) >= 1 - RISK,
    ]
    cost = square @ cp.square(output) + linear @ output + 0.5 * linear @ (up + down)
    return wdro.Problem(cost, errors, radius="cv", constraints=constraints)


def outcomes(seed: int, multiples: tuple[float, ...] = (0, 1)) -> np.ndarray:
    """The radius, the cost and the share of failures, at multiples of the chosen radius."""
    problem, held_out = dispatch(forecast_errors(20, seed)), forecast_errors(20_000, 99)
    path = problem.path(problem.radius * np.array(multiples))
    rates = [problem.evaluate(solution, held_out).failure_rates[0] for solution in path.solutions]
    return np.column_stack([path.radii, path.objectives, rates])


def main() -> None:
    rows = outcomes(5, (0, 0.25, 0.5, 1, 1.5))
    marked = {"sample average": rows[0], "cross-validated": rows[3]}
    print(f"From 20 samples, with {RISK:.0%} of failures allowed:")
    print(f"{'':16}{'radius':>8}{'cost per hour':>15}{'held-out failures':>19}")
    for name, row in marked.items():
        print("{:16}{:8.3f}{:15.1f}{:19.1%}".format(name, *row))

    _, ax = plt.subplots(figsize=(7, 4.5), layout="constrained")
    ax.plot(rows[:, 1], 100 * rows[:, 2], "o-", color="0.6", label="other radii")
    for name, (radius, cost, failures) in marked.items():
        ax.plot(cost, 100 * failures, "o", markersize=10, label=f"{name}: radius {radius:.2g}")
    ax.axhline(100 * RISK, color="black", linestyle=":", label="allowed")
    ax.set(xlabel="Cost per hour", ylabel="Failures on new samples (%)", ylim=(0, None))
    ax.legend()
    plt.show()


if __name__ == "__main__":
    main()

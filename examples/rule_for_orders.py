"""
A rule for orders that follows demand
=====================================

A shop plans eight weeks of orders from 25 past seasons. Demand that runs high in one week tends to
stay high, so a plan that reacts should beat a fixed one. In a *decision rule*, each order is a base
amount plus multiples of the surprises so far. The multiples are variables like any other.

The supplier takes orders between 150 and 230, whatever happens. ``probability(...) >= 1`` says so.
At radius 0 that binds the rule only in the 25 seasons on record. At any positive radius the
adversary can send a little mass anywhere, so the rule must keep to the limits on the whole support.
:doc:`/uncertain-constraints` explains the constraint.

The surprises are simulated, so that each plan can be tested on 20,000 new seasons.
"""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import wdro_fw as wdro

WEEKS, SURPRISE, LEAST, MOST = 8, 25, 150, 230
EARLIER = np.tri(WEEKS, k=-1)


def surprises(count: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).uniform(-SURPRISE, SURPRISE, (count, WEEKS))


def outcome(reacts: bool, radius: float, seed: int) -> tuple[float, float]:
    """The mean cost in new seasons, and the share in which an order breaks a limit."""
    xi, multiples = wdro.Uncertain(WEEKS), cp.multiply(EARLIER, cp.Variable((WEEKS, WEEKS)))
    orders = cp.Variable(WEEKS) + reacts * multiples @ xi
    stock = cp.cumsum(orders - (200 + xi + 0.3 * EARLIER @ xi))
    cost = cp.sum(cp.pos(stock) + 5 * cp.neg(stock))
    limits = wdro.probability([orders >= LEAST, orders <= MOST]) >= 1
    ball = wdro.Wasserstein("l1", support=wdro.Box(-SURPRISE, SURPRISE))
    problem = wdro.Problem(
        cost, surprises(25, seed), ambiguity=ball, radius=radius, constraints=limits
    )
    tested = problem.evaluate(problem.solve(), surprises(20_000, 99))
    return tested.loss, tested.failure_rates[0]


def main() -> None:
    plans = {
        "fixed plan": (False, 0.0),
        "rule, radius 0": (True, 0.0),
        "rule, radius 2": (True, 2.0),
    }
    _, ax = plt.subplots(figsize=(7, 4.5), layout="constrained")
    print(f"{'Over ten training sets':24}{'mean cost':>10}{'limits broken':>15}")
    for name, plan in plans.items():
        costs, failures = np.transpose([outcome(*plan, seed) for seed in range(10)])
        print(f"{name:24}{costs.mean():10.0f}{failures.mean():15.1%}")
        ax.plot(costs, 100 * failures, "o", label=name)
    ax.set(xlabel="Mean cost of a new season", ylabel="Seasons that break a limit (%)")
    ax.legend()
    plt.show()


if __name__ == "__main__":
    main()

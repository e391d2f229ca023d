"""Which warehouses to open before demand is known, with shipments chosen once it is.

The sites and the demand are simulated. Unmet demand is bought in at a high price, so the second
stage always has a solution.
"""

import cvxpy as cp
import numpy as np

import wdro_fw as wdro

SITES, TOWNS, CAPACITY, OPENING, BOUGHT_IN = 6, 4, 50, 90, 25


def demand(count: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).gamma(4, 7, (count, TOWNS)).clip(0, 60)


def main() -> None:
    rng = np.random.default_rng(0)
    shipping = 10 * np.linalg.norm(rng.random((SITES, 1, 2)) - rng.random((TOWNS, 2)), axis=2)

    is_open, needed = cp.Variable(SITES, boolean=True), wdro.Uncertain(TOWNS)
    flows, unmet = cp.Variable((SITES, TOWNS), nonneg=True), cp.Variable(TOWNS, nonneg=True)
    delivery = wdro.Recourse(
        cp.sum(cp.multiply(shipping, flows)) + BOUGHT_IN * cp.sum(unmet),
        [cp.sum(flows, axis=1) <= CAPACITY * is_open, cp.sum(flows, axis=0) + unmet >= needed],
        [flows, unmet],
    )
    ball = wdro.Wasserstein("l1", support=wdro.Box(0, 60))
    cost = OPENING * cp.sum(is_open) + delivery
    problem, held_out = wdro.Problem(cost, demand(6, 4), ambiguity=ball, radius=0), demand(1000, 1)

    print(f"{'radius':>6}{'open':>18}{'promised':>10}{'held out':>10}  status")
    path = problem.path([0, 5, 15])
    for radius, solution in zip(path.radii, path.solutions, strict=True):
        sites = np.flatnonzero(solution.value(is_open) > 0.5).tolist()
        actual = problem.evaluate(solution, held_out).loss
        print(
            f"{radius:6.0f}{sites!s:>18}{solution.objective:10.1f}{actual:10.1f}  {solution.status}"
        )
    print(f"\nShipments for the demand {held_out[0].round(1)}:")
    print(problem.second_stage(solution, held_out[:1])[flows][0].round(1) + 0)


if __name__ == "__main__":
    main()

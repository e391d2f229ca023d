"""Random sums, second stages and uncertain constraints, each checked against `model_oracle`.

Each is drawn in units near one, where the oracle solves it. The package gets it in other units.
`decision_soak.py` runs these too. Alone: `python benchmarks/model_soak.py [count] [first seed]`.
"""

import math
import sys
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cvxpy as cp
import numpy as np
from joblib import Parallel, delayed

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # for the oracles

import model_oracle as oracle
import wdro_fw as wdro
from model_oracle import Ball

NORMS = {1: "l1", 2: "l2", math.inf: "linf"}
# The oracle's own accuracy.
MARGIN = 2e-5


@dataclass
class Case:
    """The package sees x * `x_unit`, (xi + `offset`) * `xi_unit`, and costs times `cost_unit`."""

    rng: np.random.Generator
    samples: np.ndarray
    ball: Ball
    x_unit: float
    xi_unit: float
    cost_unit: float
    offset: float
    problem: Any = None

    @classmethod
    def of(cls, seed: int, n_samples: int) -> "Case":
        rng = np.random.default_rng(seed)
        samples = rng.uniform(-1, 1, (n_samples, rng.integers(1, 5)))
        radius = float(rng.choice([0, 0.01, 0.1, 0.5], p=[0.1, 0.3, 0.4, 0.2]))
        p, order = rng.choice([1, 1, 2, math.inf]), rng.choice([1, 1, 1, 2, math.inf])
        ball = Ball(radius, p, order, (-1.0, 1.2) if rng.random() < 0.5 else None)
        units = 10.0 ** rng.integers(-6, 10, 3) if rng.random() < 0.7 else np.ones(3)
        ball = ball if rng.random() < 0.9 else Ball(radius, None)
        return cls(rng, samples, ball, units[0], units[1], units[2], rng.choice([0, 0, 1e3, 1e6]))

    def solve(self, objective: Any, constraints: list[Any]) -> wdro.Solution:
        (radius, p, order, box), ambiguity = self.ball, "tv"
        if p is not None:
            support = box and wdro.Box(*(np.add(box, self.offset) * self.xi_unit))
            ambiguity = wdro.Wasserstein(NORMS[p], order, support=support)  # type: ignore[assignment]
            radius *= self.xi_unit
        options: Any = {"ambiguity": ambiguity, "radius": radius, "constraints": constraints}
        samples = (self.samples + self.offset) * self.xi_unit
        self.problem = wdro.Problem(objective * self.cost_unit, samples, **options)
        solution: wdro.Solution = self.problem.solve()
        return solution

    def verdict(
        self, solve: Callable[[], wdro.Solution], optimum: float, check: Callable[[Any], str | None]
    ) -> str:
        if math.isnan(optimum):
            return "optimal or not, the oracle could not say"
        try:
            solution = solve()
        except wdro.InfeasibleError:
            return "optimal: infeasible" if optimum == math.inf else "FALSE claim of infeasibility"
        except wdro.SolverError:
            return "no answer"
        allowed = MARGIN * (1 + abs(optimum))
        if (
            bound := solution.lower_bound
        ) is not None and bound / self.cost_unit > optimum + allowed:
            return "FALSE bound"
        if solution.status in ("optimal", "approximate") and (fault := check(solution)):
            return f"FALSE {fault}"
        if (
            solution.status == "optimal"
            and not abs(solution.objective / self.cost_unit - optimum) <= allowed
        ):
            return "FALSE optimum"
        return solution.status


def sums(seed: int) -> str:
    """A sum of maxima, as an expression or a second stage, in the objective or in a constraint."""
    case = Case.of(seed, 6)
    rng, size, ball = case.rng, case.samples.shape[1], case.ball
    count, role = int(rng.integers(1, 5)), rng.choice(["mean", "cvar", "limit", "cvar limit"])
    slopes, weights = rng.normal(size=(count, 2, size)), rng.normal(size=(count, 2, 3))
    offsets, turns = rng.normal(size=(count, 2)), rng.normal(size=(size, 3)) * (rng.random() < 0.3)
    if rng.random() < 0.5:
        slopes *= np.eye(size)[rng.integers(size, size=count)][:, None]
    prices, tail, is_staged = rng.normal(size=3), float(rng.choice([0.2, 0.5])), rng.random() < 0.4

    def pieces(x: Any) -> list[oracle.Piece]:
        blocks = [
            [(slopes[b, k], weights[b, k] @ x + offsets[b, k]) for k in (0, 1)]
            for b in range(count)
        ]
        found = oracle.combined([*blocks, [(turns @ x, 0)]])
        return oracle.of_cvar(found, tail) if "cvar" in role else found

    def worst(x: Any) -> float:
        return oracle.least(*oracle.worst_mean(pieces(x), case.samples, ball))

    x, xi = cp.Variable(3), wdro.Uncertain(size)
    u, v = x / case.x_unit, xi / case.xi_unit - case.offset
    levels = [slopes[:, k] @ v + weights[:, k] @ u + offsets[:, k] for k in (0, 1)]
    loss, y = cp.sum(cp.maximum(*levels)), cp.Variable(count)
    loss = (
        wdro.Recourse(cp.sum(y), [y >= level for level in levels], y) if is_staged else loss
    ) + v @ (turns @ u)
    loss = wdro.cvar(loss, tail) if "cvar" in role else loss
    z = cp.Variable(3)
    risk, limits = oracle.worst_mean(pieces(z), case.samples, ball)
    limits, bounds = [*limits, cp.abs(z) <= 1], [cp.abs(x) <= case.x_unit]
    if "limit" not in role:
        optimum, objective = oracle.least(risk + prices @ z, limits), loss + prices @ u
    else:
        limit = oracle.least(risk, limits) + rng.choice([-0.2, 0.3, 1])
        if math.isnan(limit):
            return case.verdict(lambda: case.solve(loss, []), limit, lambda _: None)
        optimum, objective = oracle.least(prices @ z, [*limits, risk <= limit]), prices @ u
        bounds.append((loss if "cvar" in role else wdro.expectation(loss)) <= limit)

    def check(solution: wdro.Solution) -> str | None:
        found = solution.value(x) / case.x_unit
        claimed = limit if "limit" in role else solution.objective / case.cost_unit - prices @ found
        return "worst case" if worst(found) > claimed + MARGIN * (1 + abs(claimed)) else None

    return case.verdict(lambda: case.solve(objective, bounds), optimum, check)


def chance(seed: int) -> str:
    """A joint chance constraint, in its safe or its exact form."""
    is_exact = seed % 4 == 1
    case = Case.of(seed, 7 if is_exact else 60)
    rng, size = case.rng, case.samples.shape[1]
    case.ball = ball = case.ball._replace(box=None, radius=case.ball.radius / 5)
    if is_exact and (ball.p is None or ball.order == 2):
        case.ball = ball = Ball(ball.radius)
    rows, risk = int(rng.integers(1, 5)), float(rng.choice([0.15, 0.3]))
    slopes, weights = rng.normal(size=(rows, size)), rng.uniform(0.1, 1, (rows, 3))
    prices, row_units = rng.uniform(0.1, 1, 3), 10.0 ** rng.integers(-3, 4, rows)
    reach = case.samples @ slopes.T
    scales = reach.std(axis=0) if ball.p is None else np.linalg.norm(slopes, oracle.DUAL[ball.p], 1)

    z = cp.Variable(3)
    limits = [z >= -1, z <= 4]
    if is_exact:
        distances = cp.vstack([(weights @ z - row) / scales for row in reach])
        optimum = oracle.exact_chance(prices @ z, limits, distances, risk, ball)
    else:
        pieces = [(a / s, -w @ z / s) for a, w, s in zip(slopes, weights, scales, strict=True)]
        cvar, more = oracle.worst_mean(oracle.of_cvar(pieces, risk), case.samples, ball)
        optimum = oracle.least(prices @ z, [*limits, *more, cvar <= 0])

    x, xi = cp.Variable(3), wdro.Uncertain(size)
    u = x / case.x_unit
    event = cp.multiply(row_units, slopes @ (xi / case.xi_unit - case.offset) - weights @ u) <= 0
    constraints = [u >= -1, u <= 4, wdro.probability(event, exact=is_exact) >= 1 - risk]

    def check(solution: wdro.Solution) -> str | None:
        distances = ((weights @ solution.value(x) / case.x_unit - reach) / scales).min(axis=1)
        low, high = (oracle.worst_failure(distances + shift, ball) for shift in (MARGIN, -MARGIN))
        reported = 1 - (solution.constraints[0].probability or 0)
        return (
            "safety"
            if low > risk + 1e-9
            else None
            if low - 1e-9 <= reported <= high + 1e-9
            else "report"
        )

    return case.verdict(lambda: case.solve(prices @ u, constraints), optimum, check)


def reworded(seed: int) -> str:
    """One model in two wordings: nodes shared or copied, expressions or pieces, and any order."""
    case = Case.of(seed, 8)
    rng, size = case.rng, case.samples.shape[1]
    slopes, weights = rng.normal(size=(3, size)), rng.normal(size=(3, 3))
    prices, tails, tilt = rng.normal(size=3), rng.choice([0.25, 0.5], 2), rng.normal(size=(size,))
    limits = rng.uniform(1, 4, 3)

    def solve(is_reworded: bool) -> wdro.Solution | None:
        x, xi = cp.Variable(3), wdro.Uncertain(size)
        u, v = x / case.x_unit, xi / case.xi_unit - case.offset

        def loss() -> Any:
            if not is_reworded:
                return cp.max(slopes @ v + weights @ u)
            return wdro.MaxAffine(slopes / case.xi_unit, weights @ u - case.offset * slopes.sum(1))

        shared = [wdro.cvar(loss(), tail) for tail in tails]

        def risk(k: int) -> Any:
            return wdro.cvar(loss(), tails[k]) if is_reworded else shared[k]

        sides = np.array([1, -1]) * wdro.expectation(tilt @ v)
        rows = [risk(0) + sides[k] <= limits[k] for k in (0, 1)]
        rows = rows if is_reworded else [risk(0) + sides <= limits[:2]]
        rows += [risk(1) <= limits[2], cp.abs(u) <= 1]
        try:
            return case.solve(prices @ u + risk(0), rows[:: -1 if is_reworded else 1])
        except wdro.InfeasibleError:
            return None

    one, other = solve(False), solve(True)
    for own, rival in (one, other), (other, one):
        if own and own.status == "optimal":
            bound = math.inf if rival is None else rival.lower_bound or -math.inf
            if bound - own.objective > MARGIN * (case.cost_unit + abs(own.objective)):
                return "FALSE: two wordings disagree"
    statuses = {found.status if found else "optimal: infeasible" for found in (one, other)}
    return min(statuses)


def judged(seed: int, kind: Callable[[int], str] | None = None) -> str:
    with warnings.catch_warnings(action="ignore"):
        try:
            return (kind or (sums, chance)[seed % 2])(seed)
        except Exception as error:
            return f"FALSE: a crash with {type(error).__name__}: {error}"[:150]


def run(seeds: range, kind: Callable[[int], str] | None = None) -> bool:
    """Prints the verdicts, and says whether none is false and 99% are certified or bounded."""
    verdicts = Parallel(-1)(delayed(judged)(seed, kind) for seed in seeds)
    for name, number in Counter(verdicts).most_common():
        which = [seed for seed, verdict in zip(seeds, verdicts, strict=True) if verdict == name]
        is_fine = name.startswith(("optimal", "approximate"))
        print(f"{number:7,} {name}" + ("" if is_fine else f": seeds {which[:20]}"))
    share = np.mean([verdict.startswith(("optimal", "approximate")) for verdict in verdicts])
    return bool(share >= 0.99) and not any(verdict.startswith("FALSE") for verdict in verdicts)


def run_both(first: int, count: int) -> bool:
    print("Sums, second stages and uncertain constraints:")
    is_sound = run(range(first, first + count))
    print("Models in two wordings:")
    return run(range(first, first + count // 4), reworded) and is_sound


if __name__ == "__main__":
    count, first = (int(text) for text in [*sys.argv[1:], *["1000", "0"][len(sys.argv) - 1 :]])
    sys.exit(not run_both(first, count))

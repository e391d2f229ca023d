"""Random models of the textbook kinds, each against an oracle, in the odd units of `model_soak`.

`decision_soak.py` runs these too. Alone: `python benchmarks/textbook_soak.py [count] [first seed]`.
"""

import math
import sys
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import cvxpy as cp
import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # for the oracles

import model_oracle as oracle
import model_soak
import wdro_fw as wdro
from model_soak import MARGIN, Case
from wdro_fw.reformulate.terms import generated

SEPARABLE = (1, 1), (2, 2), (math.inf, math.inf)


def _variables(case: Case) -> tuple[cp.Variable, Any, Any]:
    """The decision, and it and xi in the oracle's units."""
    x, xi = cp.Variable(3), wdro.Uncertain(case.samples.shape[1])
    return x, x / case.x_unit, xi / case.xi_unit - case.offset


def _falls_short(case: Case, solution: wdro.Solution) -> str | None:
    """Whether the worst case is in the ball and reaches the objective."""
    (radius, p, order, box), worst = case.ball, case.problem.worst_case(solution)
    points = worst.points / case.xi_unit - case.offset
    lengths = np.linalg.norm(points - case.samples[worst.origin], p or 1, axis=1)
    spent = lengths.max() if order == math.inf else (worst.weights @ lengths**order) ** (1 / order)
    is_outside = box is not None and p and np.abs(points.clip(*box) - points).max() > 1e-6
    if spent > radius * (1 + 1e-5) + 1e-9 or is_outside or abs(worst.weights.sum() - 1) > 1e-9:
        return "worst case outside the ball"
    allowed = 5 * MARGIN * (case.cost_unit + abs(solution.objective))
    is_short = abs(worst.expected_loss - solution.objective) > allowed
    return "worst case that falls short" if is_short and solution.status == "optimal" else None


def chains(seed: int) -> str:
    """Waiting times, stocks or items, whose pairs of a sample and a row are all generated."""
    case = Case.of(seed, int(np.random.default_rng(seed).choice([7, 64])))
    rng, size = case.rng, case.samples.shape[1]
    if case.ball.p is not None and rng.random() < 0.8:
        p, order = SEPARABLE[rng.integers(3)]
        case.ball = case.ball._replace(p=p, order=order)
    shape, role = rng.choice(["wait", "stock", "items"]), rng.choice(["mean", "cvar", "limit"])
    weights, costs = rng.normal(size=(size, 3)), rng.choice([0.5, 1, 3], (size, 2))
    turns, prices = rng.normal(size=(size, 3)) * (rng.random() < 0.3), rng.normal(size=3)

    def pieces(z: Any) -> list[oracle.Piece]:
        found = []
        for signs in product((0, 1), repeat=size):
            slope, level, state = np.zeros(size), 0, (np.zeros(size), 0)
            for k, sign in enumerate(signs):
                step = np.eye(size)[k] * (1 + turns[k] @ z), -weights[k] @ z
                state = step if shape == "items" else (state[0] + step[0], state[1] + step[1])
                factor = costs[k, 0] if sign else -costs[k, 1] * (shape != "wait")
                slope, level = slope + factor * state[0], level + factor * state[1]
                state = state if sign or shape != "wait" else (np.zeros(size), 0)
            found.append((slope, level))
        return found if role == "mean" else oracle.of_cvar(found, 0.25)

    (x, u, v), loss, state = _variables(case), 0, 0
    for k in range(size):
        state = (
            v[k] * (1 + turns[k] @ u if turns.any() else 1)
            - weights[k] @ u
            + state * (shape != "items")
        )
        state = cp.pos(state) if shape == "wait" else state
        loss += (
            costs[k, 0] * state
            if shape == "wait"
            else cp.maximum(costs[k, 0] * state, -costs[k, 1] * state)
        )
    loss, z = loss if role == "mean" else wdro.cvar(loss, 0.25), cp.Variable(3)
    risk, limits = oracle.worst_mean(pieces(z), case.samples, case.ball)
    limits, bounds = [*limits, cp.abs(z) <= 1], [cp.abs(u) <= 1]
    if role == "limit":
        limit = np.nan_to_num(oracle.least(risk, limits)) + rng.choice([-0.2, 0.3, 1])
        optimum, objective = oracle.least(prices @ z, [*limits, risk <= limit]), prices @ u
        bounds.append(loss <= limit)
    else:
        optimum, objective = oracle.least(risk + prices @ z, limits), loss + prices @ u

    def check(solution: wdro.Solution) -> str | None:
        found = solution.value(x) / case.x_unit
        claimed = limit if role == "limit" else solution.objective / case.cost_unit - prices @ found
        worst = oracle.least(*oracle.worst_mean(pieces(found), case.samples, case.ball))
        if worst > claimed + MARGIN * (1 + abs(claimed)):
            return "worst case"
        return None if role == "limit" else _falls_short(case, solution)

    with patch.object(generated, "FEW_PAIRS", 0):
        return case.verdict(lambda: case.solve(objective, bounds), optimum, check)


def corners(seed: int) -> str:
    """A second stage at order inf, against a copy at every corner of every sample's box."""
    case = Case.of(seed, 4)
    rng, size, radius = case.rng, case.samples.shape[1], case.ball.radius
    case.ball = ball = oracle.Ball(radius, math.inf, math.inf, case.ball.box)
    uses, prices = rng.uniform(0, 1, (size, 3)), rng.uniform(0.2, 1, 3)
    signs, waste = rng.choice([-1, 1], size), rng.uniform(0, 2, size) * (rng.random(size) < 0.4)
    most = 9 if rng.random() < 0.7 else rng.uniform(0.3, 1)

    def stage(z: Any, point: Any) -> tuple[Any, list[Any], cp.Variable]:
        y = cp.Variable((2, size), nonneg=True)
        rows = [y[0] - y[1] == cp.multiply(signs, point) - uses @ z, cp.sum(y[0]) <= most * size]
        return 3 * cp.sum(y[0]) + waste @ y[1], rows, y

    z, tops = cp.Variable(3), cp.Variable(len(case.samples))
    limits = [cp.abs(z) <= 1]
    for top, sample in zip(tops, case.samples, strict=True):
        for corner in product((-radius, radius), repeat=size):
            cost, rows, _ = stage(z, (sample + corner).clip(*(ball.box or (-9, 9))))
            limits += [*rows, cost <= top]
    optimum, (_, u, v) = oracle.least(prices @ z + cp.mean(tops), limits), _variables(case)
    loss = prices @ u + wdro.Recourse(*stage(u, v))
    return case.verdict(
        lambda: case.solve(loss, [cp.abs(u) <= 1]), optimum, lambda found: _falls_short(case, found)
    )


def always(seed: int) -> str:
    """The probability 1, against every corner of the support or each sample's own worst point."""
    case = Case.of(seed, 8)
    rng, size = case.rng, case.samples.shape[1]
    case.ball = ball = (
        case.ball if case.ball.order == math.inf else case.ball._replace(box=(-1.0, 1.2))
    )
    slopes, turns = rng.normal(size=(3, size)), rng.normal(size=(3, size, 3)) * (rng.random() < 0.6)
    weights, room, prices = rng.normal(size=(3, 3)), rng.uniform(1, 5, 3), rng.normal(size=3)

    def excesses(z: Any) -> tuple[list[Any], list[Any]]:
        """Expressions that must be at most 0, and constraints on their variables."""
        pieces = [
            (a + t @ z, w @ z - r) for a, t, w, r in zip(slopes, turns, weights, room, strict=True)
        ]
        if ball.p is None or ball.radius == 0 or ball.order < math.inf:
            is_still = ball.p is None or ball.radius == 0
            points = case.samples if is_still else np.array([*product((-1, 1.2), repeat=size)])
            return [cp.max(points @ a + b) for a, b in pieces], []
        found = [oracle.worst_mean(pieces, sample[None], ball) for sample in case.samples]
        return [top for top, _ in found], [limit for _, limits in found for limit in limits]

    z, (x, u, v) = cp.Variable(3), _variables(case)
    tops, limits = excesses(z)
    optimum = oracle.least(prices @ z, [*limits, cp.hstack(tops) <= 0, cp.abs(z) <= 1])
    rows = [
        (a + t @ u if t.any() else a) @ v + w @ u <= r
        for a, t, w, r in zip(slopes, turns, weights, room, strict=True)
    ]

    def check(solution: wdro.Solution) -> str | None:
        tops, limits = excesses(cp.Constant(solution.value(x) / case.x_unit))
        return "safety" if oracle.least(cp.max(cp.hstack(tops)), limits) > 5 * MARGIN else None

    constraints = [cp.abs(u) <= 1, wdro.probability(rows) >= 1]
    return case.verdict(lambda: case.solve(prices @ u, constraints), optimum, check)


def chance_in_a_box(seed: int) -> str:
    """The safe form for any rows, and the exact form for rows of one coordinate each."""
    is_exact = seed % 3 == 0
    case = Case.of(seed, 5 if is_exact else 20)
    rng, size, risk = case.rng, case.samples.shape[1], 0.25
    order = case.ball.order if case.ball.order != 2 or not is_exact else 1
    case.ball = ball = oracle.Ball(case.ball.radius, case.ball.p or 2, order, (-1.0, 1.2))
    slopes, weights, prices = (
        rng.normal(size=(2, size)),
        rng.uniform(0.1, 1, (2, 3)),
        rng.uniform(0.1, 1, 3),
    )
    if is_exact or rng.random() < 0.5:
        slopes *= np.eye(size)[rng.integers(size, size=2)]
    slopes /= np.linalg.norm(slopes, oracle.DUAL[ball.p or 1], 1)[:, None]
    z, reach = cp.Variable(3), case.samples @ slopes.T
    limits, ceilings = [z >= -1, z <= 4], np.maximum(-slopes, 1.2 * slopes).sum(axis=1)
    if is_exact:  # a row either holds on the whole box, or is as near as it is without one
        values = [oracle.least(prices @ z, [*limits, weights @ z >= ceilings])]
        for rows in ([0], [1], [0, 1]):
            covered = [weights[k] @ z >= ceilings[k] for k in {0, 1} - {*rows}]
            distances = cp.vstack([weights[rows] @ z - row[rows] for row in reach])
            values.append(oracle.exact_chance(prices @ z, limits + covered, distances, risk, ball))
        optimum = float(np.min(values))
    else:
        pieces = oracle.of_cvar([(a, -w @ z) for a, w in zip(slopes, weights, strict=True)], risk)
        cvar, more = oracle.worst_mean(pieces, case.samples, ball)
        optimum = oracle.least(prices @ z, [*limits, *more, cvar <= 0])
    _, u, v = _variables(case)
    holds = wdro.probability(slopes @ v <= weights @ u, exact=is_exact) >= 1 - risk

    def check(solution: wdro.Solution) -> str | None:
        return "report" if (solution.constraints[0].probability or 0) < 1 - risk - 1e-6 else None

    return case.verdict(lambda: case.solve(prices @ u, [u >= -1, u <= 4, holds]), optimum, check)


def curves(seed: int) -> str:
    """Convex atoms with no moves, Lipschitz ones at order 1, and squares at order 2."""
    case = Case.of(seed, 6)
    rng, size, (radius, p, order, _) = case.rng, case.samples.shape[1], case.ball
    order, count = 2 if order == math.inf else order, int(rng.integers(1, 4))
    name = rng.choice(["huber", "norm", "log_sum_exp", "logistic"]) if order == 1 else "square"
    name = name if p and radius else rng.choice([name, "exp", "log"])
    tilt: Any = rng.normal(size=size) * (name == "square" and rng.random() < 0.5)
    if p and (name == "norm" or (name == "square" and (count > 1 or tilt.any()))):
        p = 2 if name == "square" or p != 1 else 1
    case.ball = oracle.Ball(radius, p, order)
    slopes, turns = (
        rng.normal(size=(count, size)),
        rng.normal(size=(count, size, 3)) * (rng.random() < 0.5),
    )
    weights, prices = rng.normal(size=(count, 3)), rng.normal(size=3)
    atom = {
        "huber": lambda r: cp.sum(cp.huber(r, 0.5)),
        "logistic": lambda r: cp.sum(cp.logistic(r)),
        "exp": lambda r: cp.sum(cp.exp(r / 3)),
        "log": lambda r: -cp.sum(cp.log(r + 30)),
        "square": cp.sum_squares,
    }.get(name) or getattr(cp, name)

    def matrix(z: Any) -> Any:
        return (
            cp.vstack([a + t @ z for a, t in zip(slopes, turns, strict=True)])
            if turns.any()
            else cp.Constant(slopes)
        )

    z, limits = cp.Variable(3), []
    A, residuals = matrix(z), [matrix(z) @ sample + weights @ z for sample in case.samples]
    losses = cp.hstack([*map(atom, residuals)]) + case.samples @ tilt
    if not (p and radius):
        limits, risk = (
            [losses <= (tops := cp.Variable(6))],
            cp.mean(tops) + radius * (cp.max(tops) - cp.min(tops)),
        )
    elif name == "square" and p != 2:
        risk = cp.square(
            cp.norm(cp.hstack(residuals)) / 6**0.5 + radius * cp.norm(A[0], oracle.DUAL[p])
        )
    elif name == "square":
        price, tops, half = cp.Variable(), cp.Variable(6), tilt[:, None] / 2
        for top, r, sample in zip(tops, residuals, case.samples, strict=True):
            corner = cp.reshape(top - sample @ tilt, (1, 1), order="C")
            limits.append(
                cp.bmat(
                    [
                        [price * np.eye(size), -half, A.T],
                        [-half.T, corner, r[None]],
                        [A, r[:, None], np.eye(count)],
                    ]
                )
                >> 0
            )
        risk = price * radius**2 + cp.mean(tops)
    elif name == "norm":
        risk = cp.mean(losses) + radius * (
            cp.sigma_max(A) if p == 2 else cp.max(cp.norm(A, axis=0))
        )
    else:
        ways = (
            np.eye(count)
            if name == "log_sum_exp"
            else np.array([*product((-1.0 * (name == "huber"), 1), repeat=count)])
        )
        risk = cp.mean(losses) + radius * cp.max(cp.norm(ways @ A, oracle.DUAL[p], axis=1))
    optimum, (_, u, v) = (
        oracle.least(risk + prices @ z, [*limits, cp.abs(z) <= 1]),
        _variables(case),
    )
    loss = atom(matrix(u) @ v + weights @ u) + tilt @ v + prices @ u
    return case.verdict(
        lambda: case.solve(loss, [cp.abs(u) <= 1]), optimum, lambda found: _falls_short(case, found)
    )


KINDS = chains, corners, always, chance_in_a_box, curves


def run_all(first: int, count: int) -> bool:
    verdicts = []
    for kind in KINDS:
        print((kind.__doc__ or "").rstrip(".") + ":")
        verdicts.append(model_soak.run(range(first, first + count), kind))
    return all(verdicts)


if __name__ == "__main__":
    count, first = (int(text) for text in [*sys.argv[1:], *["200", "0"][len(sys.argv) - 1 :]])
    sys.exit(not run_all(first, count))

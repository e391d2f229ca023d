"""Worst cases by enumeration and by sorting, in cvxpy and NumPy. It shares no code with wdro_fw."""

import math
from itertools import combinations, product
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

DUAL = {1: math.inf, 2: 2, math.inf: 1}
# A slope and an intercept, which may be cvxpy expressions.
Piece = tuple[Any, Any]


class Ball(NamedTuple):
    """`p` is None for total variation."""

    radius: float
    p: float | None = 2
    order: float = 1
    box: tuple[float, float] | None = None


def combined(blocks: list[list[Piece]]) -> list[Piece]:
    """A sum of maxima is the maximum over every way to pick one piece of each."""
    return [(sum(a for a, _ in way), sum(b for _, b in way)) for way in product(*blocks)]


def of_cvar(pieces: list[Piece], tail: float) -> list[Piece]:
    level, flat = cp.Variable(), np.zeros(np.shape(pieces[0][0]))
    return [(flat, level), *((a / tail, (b - level) / tail + level) for a, b in pieces)]


def worst_mean(pieces: list[Piece], samples: np.ndarray, ball: Ball) -> tuple[Any, list[Any]]:
    """An expression to minimise, and its constraints."""
    top, price, limits = cp.Variable(len(samples)), cp.Variable(nonneg=True), []
    ones = np.ones((len(samples), 1))
    for slope, intercept in pieces:
        level = samples @ slope + intercept
        if ball.p is None or ball.radius == 0:
            limits.append(level <= top)
            continue
        net = ones @ cp.reshape(slope, (1, samples.shape[1]), order="C")
        if ball.box:
            down, up = (cp.Variable(samples.shape, nonneg=True) for _ in range(2))
            room = cp.multiply(down, samples - ball.box[0]) + cp.multiply(up, ball.box[1] - samples)
            level, net = level + cp.sum(room, axis=1), net + down - up
        steepness = cp.norm(net, DUAL[ball.p], axis=1)
        if ball.order == 1:
            limits += [level <= top, steepness <= price]
        elif ball.order == 2:
            root, gain = cp.Variable(len(samples)), cp.Variable(len(samples))
            cone = cp.SOC(gain + price, cp.vstack([root, gain - price]), axis=0)
            limits += [steepness <= root, cone, level + ball.radius * gain <= top]
        else:
            limits.append(level + ball.radius * steepness <= top)
    if ball.p is None:
        return cp.mean(top) + ball.radius * (cp.max(top) - cp.min(top)), limits
    return cp.mean(top) + ball.radius * price, limits


def least(objective: Any, limits: list[Any]) -> float:
    """Infinite if it is infeasible, and NaN if the solver is unsure."""
    problem = cp.Problem(cp.Minimize(objective), limits)
    try:
        problem.solve(cp.CLARABEL)
    except cp.SolverError:
        return math.nan
    return float(problem.value) if problem.status in (cp.OPTIMAL, cp.INFEASIBLE) else math.nan


def worst_failure(distances: np.ndarray, ball: Ball) -> float:
    """From each sample's signed distance to the boundary. The nearest are moved across first."""
    if ball.p is None or ball.radius == 0:
        share = float(np.mean(distances < 0))
        return min(share + ball.radius * (share > 0), 1) if ball.p is None else share
    if ball.order == math.inf:
        return float(np.mean(distances < ball.radius))
    budget, moved = len(distances) * ball.radius**ball.order, 0.0
    for cost in np.sort(distances.clip(0)) ** ball.order:
        moved += min(budget / cost, 1) if cost else 1
        if (budget := budget - cost) <= 0:
            break
    return moved / len(distances)


def exact_chance(cost: Any, limits: list[Any], distances: Any, risk: float, ball: Ball) -> float:
    """The least cost over every set of samples that may fail. `distances` is samples by rows."""
    count, values = distances.shape[0], []
    for size in range(int(risk * count + 1e-9) + 1):
        for failing in combinations(range(count), size):
            kept = cp.min(distances[np.setdiff1d(np.arange(count), failing)], axis=1)
            if ball.radius == 0 or ball.order == math.inf:
                values.append(least(cost, [*limits, kept >= ball.radius]))
                continue
            margin = cp.Variable(nonneg=True)
            short = (cp.sum(cp.pos(margin - kept)) + size * margin) / count
            values.append(least(cost, [*limits, risk * margin >= ball.radius + short]))
    return float(np.min(values))

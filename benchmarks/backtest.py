"""The backtest of examples/walk_forward.py, against the same loop written in cvxpy.

The peer has the same folds, grid, costs and rule for ties. It is given the smallest linear program:
it leaves out the support, which is idle on these returns.
"""

import time
from functools import cache, partial
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

from measure import compare_times
from walk_forward import AVERSION, COST, HOLDING_PERIOD, TAIL, fit, load_returns, walk_forward

STEEPNESS = 1 + AVERSION / TAIL
# The slower peers would take minutes, so they are timed on one month in this many.
STRIDE = 20


def program(returns: Any, radius: Any, held: Any) -> tuple[cp.Problem, cp.Variable]:
    """The arguments are numbers or parameters. With `held` None, trades are free."""
    rows, assets = returns.shape
    w, threshold = cp.Variable(assets, nonneg=True), cp.Variable()
    cvar = threshold + cp.sum(cp.pos(-returns @ w - threshold)) / (rows * TAIL)
    objective = -cp.sum(returns @ w) / rows + AVERSION * cvar + radius * STEEPNESS * cp.max(w)
    if held is not None:
        objective += (1 + AVERSION) * COST / HOLDING_PERIOD * cp.norm1(w - held)
    return cp.Problem(cp.Minimize(objective), [cp.sum(w) == 1]), w


def rebuilt(returns: np.ndarray, radius: float, held: Any = None) -> tuple[np.ndarray, float]:
    problem, w = program(returns, radius, held)
    value = problem.solve(cp.CLARABEL)
    return w.value, value


@cache
def compiled(solver: str, shape: tuple[int, int], trades: bool) -> tuple[Any, ...]:
    held = cp.Parameter(shape[1]) if trades else None
    parameters = cp.Parameter(shape), cp.Parameter(nonneg=True), held
    return *program(*parameters), parameters


def reused(
    solver: str, returns: np.ndarray, radius: float, held: Any = None
) -> tuple[np.ndarray, float]:
    """cvxpy compiles two programs for the whole backtest, and HiGHS starts from its last answer."""
    problem, w, parameters = compiled(solver, returns.shape, held is not None)
    for parameter, value in zip(parameters, (returns, radius, held), strict=True):
        if value is not None:
            parameter.value = value
    with np.errstate(invalid="ignore"):  # cvxpy multiplies infinite bounds by zero
        value = problem.solve(solver, enforce_dpp=True, warm_start=True)
    return w.value, value


def tail_of(losses: np.ndarray) -> np.ndarray:
    return np.argsort(-losses)[: round(TAIL * losses.size)]


def peer_month(solve: Any, past: pd.DataFrame, held: np.ndarray) -> tuple[Any, ...]:
    """The radii, their held-out losses, the chosen radius, the weights and their objective."""
    R = past.to_numpy()
    gradient = -R.mean(axis=0) - AVERSION * R[tail_of(-R.mean(axis=1))].mean(axis=0)
    top = (gradient.max() - gradient).sum() / STEEPNESS
    radii, (held_out, promised) = (
        np.append(top * np.geomspace(1.1, 0.003, 11), 0),
        np.zeros((2, 5, 12)),
    )
    for fold, (train, test) in enumerate(KFold(5, shuffle=True, random_state=0).split(R)):
        for k, radius in enumerate(radii):
            weights, promised[fold, k] = solve(R[train], radius)
            losses = -R[test] @ weights
            held_out[fold, k] = losses.mean() + AVERSION * losses[tail_of(losses)].mean()
    scores, rounding = held_out.mean(axis=0), 1e-6 * np.abs(held_out).max()
    behind = held_out - held_out[:, [scores.argmin()]]
    is_tied = behind.mean(axis=0) <= behind.std(axis=0) / 4 + rounding
    spare = promised.mean(axis=0) - scores
    is_fair = is_tied & (spare >= -rounding)
    radius = radii[
        np.where(is_fair, spare, np.inf).argmin()
        if is_fair.any()
        else np.where(is_tied, spare, -np.inf).argmax()
    ]
    return radii, scores, radius, *solve(R, radius, held)


def check(model: Any, answer: tuple[Any, ...]) -> None:
    radii, scores, radius, weights, objective = answer
    if (model.solution_.solver, model.solution_.status) != ("native", "optimal"):
        raise RuntimeError(f"Portfolio did not converge natively: {model.solution_}")
    np.testing.assert_allclose(model.radius_search_.radii, radii, 1e-9)
    np.testing.assert_allclose(model.radius_search_.losses.mean(axis=0), scores, 2e-5)
    np.testing.assert_allclose(model.radius_, radius, 1e-9)
    np.testing.assert_allclose(model.solution_.objective, objective, 2e-6)
    np.testing.assert_allclose(model.weights_, weights, atol=1e-5)


def backtest() -> None:
    returns, months = load_returns(), []

    def ours(past: pd.DataFrame, held: np.ndarray) -> np.ndarray:
        months.append((past, held, model := fit(past, held)))
        return model.weights_

    start = time.perf_counter()
    walk_forward(returns, ours)
    own, name = time.perf_counter() - start, f"Backtest, {len(months)} months x 20 assets"

    # The peer starts each month from our holdings, so that every month can be compared.
    some, sampled = months[::STRIDE], f", scaled from 1 month in {STRIDE}"
    for peer, solve, chosen in [
        ("cvxpy with parameters, HiGHS", partial(reused, cp.HIGHS), months),
        (f"cvxpy with parameters, Clarabel{sampled}", partial(reused, cp.CLARABEL), some),
        (f"cvxpy without parameters, Clarabel{sampled}", rebuilt, some),
    ]:
        peer_month(solve, *months[1][:2])  # its compilation is not counted
        start = time.perf_counter()
        answers = [peer_month(solve, past, held) for past, held, _ in chosen]
        theirs = (time.perf_counter() - start) * len(months) / len(chosen)
        for (*_, model), answer in zip(chosen, answers, strict=True):
            check(model, answer)
        compare_times(name, own, peer, theirs, 0.1)

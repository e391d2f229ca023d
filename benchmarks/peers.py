"""The same problems, as users of other libraries would write them."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.optimize import linprog


def cvxpy_regression(X: np.ndarray, y: np.ndarray, radius: float) -> float:
    coef, intercept = cp.Variable(X.shape[1]), cp.Variable()
    risk = cp.norm1(y - X @ coef - intercept) / len(y)
    objective = risk + radius * cp.norm2(cp.hstack([coef, 1]))
    return float(cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL))


def cvxpy_portfolio(returns: np.ndarray, radius: float, tail: float) -> float:
    """Mean plus CVaR in the l1 ball, as a linear program."""
    x, level = cp.Variable(returns.shape[1], nonneg=True), cp.Variable()
    cvar = level + cp.mean(cp.pos(-returns @ x - level)) / tail
    objective = -returns.mean(axis=0) @ x + cvar + radius * (1 + 1 / tail) * cp.max(x)
    return float(cp.Problem(cp.Minimize(objective), [cp.sum(x) == 1]).solve(cp.CLARABEL))


def cvxpy_supply(
    cost: np.ndarray, capacity: np.ndarray, demand: np.ndarray, risk: float, radius: float
) -> float:
    """The whole CVaR program of a joint chance constraint."""
    flows, served = cp.Variable(cost.shape, nonneg=True), cp.Variable((1, cost.shape[1]))
    margin, short = cp.Variable(), cp.Variable((len(demand), 1), nonneg=True)
    limits = [
        cp.sum(flows, axis=1) <= capacity,
        served[0] == cp.sum(flows, axis=0),
        served - demand >= margin - short,
        risk * margin >= radius + cp.mean(short),
    ]
    return float(cp.Problem(cp.Minimize(cp.sum(cp.multiply(cost, flows))), limits).solve(cp.HIGHS))


def simplex_portfolio(returns: np.ndarray, radius: float, tail: float) -> float:
    """The dual of that program, which has a row for each asset and none for a sample.

    Its variables are the tail's weights, each asset's share of the penalty, and the value.
    """
    n, assets = returns.shape
    rows = sparse.hstack([returns.T, -sparse.eye_array(assets), np.ones((assets, 1))])
    totals = np.repeat(np.eye(2, 3), [n, assets, 1], axis=1)
    bounds = np.repeat([[0, 1 / (n * tail)], [0, np.inf], [-np.inf, np.inf]], [n, assets, 1], 0)
    cost, amounts = np.append(np.zeros(n + assets), -1), [1, radius * (1 + 1 / tail)]
    found = linprog(cost, rows, -returns.mean(axis=0), totals, amounts, bounds, "highs-ds")
    return -float(found.fun)


def cvxpy_label_flips(X: np.ndarray, y: np.ndarray, loss: str, radius: float) -> float:
    """The program that the dro package builds, with a flip cost of 1."""
    coef, intercept = cp.Variable(X.shape[1]), cp.Variable()
    price, worst = cp.Variable(), cp.Variable(len(y))
    margin = cp.multiply(y, X @ coef + intercept)
    kept, flipped = (
        cp.logistic(-m) if loss == "logistic" else cp.pos(1 - m) for m in (margin, -margin)
    )
    constraints = [cp.norm2(coef) <= price, kept <= worst, flipped - price <= worst]
    objective = radius * price + cp.sum(worst) / len(y)
    return float(cp.Problem(cp.Minimize(objective), constraints).solve(cp.CLARABEL))


def pinball_qr(X: np.ndarray, y: np.ndarray, method: str) -> None:
    """Plain median regression, with no penalty."""
    from pinball import QuantileRegressor

    QuantileRegressor(method=method).fit(X, y)


def neighbor_searches(
    reference: np.ndarray, queries: np.ndarray, weights: np.ndarray, k: int
) -> dict[str, Callable[[], Any]]:
    """Each builds its index and searches. The columns are scaled beforehand, outside the timing."""
    import faiss
    from scipy.spatial import cKDTree
    from sklearn.neighbors import NearestNeighbors

    rows, asked = reference * np.sqrt(weights), queries * np.sqrt(weights)
    rows32, asked32 = rows.astype(np.float32), asked.astype(np.float32)

    def flat() -> Any:
        index = faiss.IndexFlatL2(rows.shape[1])
        index.add(rows32)
        return index.search(asked32, k)

    brute = NearestNeighbors(n_neighbors=k, algorithm="brute", n_jobs=-1)
    return {
        "faiss flat": flat,
        "scikit-learn brute": lambda: brute.fit(rows).kneighbors(asked),
        "cKDTree": lambda: cKDTree(rows).query(asked, k, workers=-1),
    }


def boosting_by_arm(X: np.ndarray, y: np.ndarray, action: np.ndarray) -> np.ndarray:
    """Each row's outcome under each action, with five-fold cross-fitting."""
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.model_selection import KFold

    expected = np.empty((len(y), action.max() + 1))
    for train, test in KFold(5).split(X):
        for a in range(expected.shape[1]):
            own = train[action[train] == a]
            expected[test, a] = HistGradientBoostingRegressor().fit(X[own], y[own]).predict(X[test])
    return expected

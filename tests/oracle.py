"""cvxpy programs written straight from the formulas. They share no code with the package."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

import wdro_fw as wdro

INF = np.inf
P = 6  # the number of features for which NORMS are written


@dataclass
class LossCase:
    given: object
    of: Callable
    lipschitz: float = 1.0
    kind: str = "residual"


LOSSES = {
    "absolute": LossCase("absolute", cp.abs),
    "pinball": LossCase(wdro.Pinball(0.8), lambda r: cp.maximum(0.8 * r, -0.2 * r), 0.8),
    "huber": LossCase(wdro.Huber(0.7), lambda r: cp.huber(r, 0.7) / 2, 0.7),
    "epsilon": LossCase(wdro.EpsilonInsensitive(0.3), lambda r: cp.pos(cp.abs(r) - 0.3)),
    "squared": LossCase("squared", cp.square, INF),
    "logistic": LossCase("logistic", lambda m: cp.logistic(-m), kind="margin"),
    "hinge": LossCase("hinge", lambda m: cp.pos(1 - m), kind="margin"),
    "multiclass": LossCase("logistic", None, kind="multiclass"),
}


@dataclass
class NormCase:
    """Both functions take the features' part and the target's part of a vector."""

    given: object
    dual: Callable
    cost: Callable


def lp(p, q, given, weights=1.0):
    def cost(dx, dy):
        priced = np.where(dx == 0, 0, weights) * dx
        return np.linalg.norm(np.append(priced, dy), p)

    return NormCase(
        given, lambda b, t: cp.pnorm(cp.hstack([cp.multiply(b, 1 / weights), t]), q), cost
    )


def grouped(members, weights, given):
    def dual(b, t):
        parts = [cp.Variable(len(m)) for m in members]
        total = sum(np.eye(b.size)[:, m] @ part for m, part in zip(members, parts, strict=True))
        return sum(w * cp.norm2(part) for w, part in zip(weights, parts, strict=True)) + t, [
            total == b
        ]

    def cost(dx, dy):
        lengths = np.array([np.linalg.norm(dx[m]) for m in members])
        with np.errstate(divide="ignore"):
            return max(abs(dy), *(lengths[lengths > 0] / np.array(weights)[lengths > 0]), 0)

    return NormCase(given, dual, cost)


def disjoint_groups(labels):
    members = [np.flatnonzero(labels == g) for g in np.unique(labels)]
    return grouped(members, [len(m) ** 0.5 for m in members], wdro.GroupNorm(labels))


_PRICES = np.array([1, 2, INF, 0.5, 1, 3])
_ROOT = np.eye(P) + 0.4 * np.random.default_rng(0).standard_normal((P, P))
_OVERLAPPING = [[0, 1, 2], [2, 3], [3, 4, 5], [0, 5]]
NORMS = {
    "l1": lp(1, INF, "l1"),
    "l2": lp(2, 2, "l2"),
    "linf": lp(INF, 1, "linf"),
    "l1.5": lp(1.5, 3, wdro.Lp(1.5)),
    "l4": lp(4, 4 / 3, wdro.Lp(4)),
    "weighted l2": lp(2, 2, wdro.Weighted(_PRICES), _PRICES),
    "weighted l1": lp(1, INF, wdro.Weighted(_PRICES, "l1"), _PRICES),
    "mahalanobis": NormCase(
        wdro.Mahalanobis(_ROOT.T @ _ROOT),
        lambda b, t: cp.norm2(cp.hstack([np.linalg.inv(_ROOT).T @ b, t])),
        lambda dx, dy: np.hypot(np.linalg.norm(_ROOT @ dx), dy),
    ),
    "groups": grouped(
        [[1, 4], [0, 2, 5], [3]], [2, 0.5, 0], wdro.GroupNorm(list("babcab"), [2, 0.5, 0])
    ),
    "overlapping": grouped(_OVERLAPPING, np.sqrt([3, 2, 3, 2]), wdro.GroupNorm(_OVERLAPPING)),
}


def sample(kind, n=40, p=P, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) * rng.uniform(0.5, 2, p) + rng.standard_normal(p)
    score = (X - X.mean(axis=0)) @ rng.standard_normal(p) / 2 + rng.standard_t(4, n)
    if kind == "residual":
        return X, score + 3
    return X, np.sign(score) if kind == "margin" else np.digitize(score, [-0.7, 0.7])


def optimum(
    loss, norm, X, y, radius, order=1, cost=INF, weight=None, at=None, intercept=True, groups=None
):
    """The least worst-case loss or, with `at` = (coef, intercept), that of one model.

    With `groups` it is that of the worst group.
    """
    n, p = X.shape
    weight = np.full(n, 1 / n) if weight is None else weight / weight.sum()
    outputs = 3 if loss.kind == "multiclass" else 1
    W, b, bound = cp.Variable((outputs, p)), cp.Variable(outputs), cp.Variable()
    constraints = [] if intercept else [b == 0]
    if at is not None:
        constraints += [np.atleast_2d(at[0]) == W, b == at[1]]
    for vector in [W[0]] if outputs == 1 else [W[0] - W[1], W[0] - W[2], W[1] - W[2]]:
        dual = norm.dual(vector, 1 / cost if loss.kind == "residual" else 0)
        dual, extra = dual if isinstance(dual, tuple) else (dual, [])
        constraints += [dual <= bound, *extra]
    scores = cp.vstack([X @ W[k] + b[k] for k in range(outputs)]).T
    a = y - scores[:, 0] if loss.kind == "residual" else cp.multiply(y, scores[:, 0])

    is_root = order == 2 and loss.of is cp.square

    def worst(weight):
        if outputs > 1:
            own = cp.sum(cp.multiply(np.eye(3)[y], scores), axis=1)
            return weight @ (cp.log_sum_exp(scores, axis=1) - own) + radius * bound
        if is_root:
            return cp.norm2(cp.multiply(np.sqrt(weight), a)) + radius * bound
        if order == INF and loss.kind == "margin":
            return weight @ loss.of(a - radius * bound)
        if order == INF:
            return weight @ cp.maximum(loss.of(a - radius * bound), loss.of(a + radius * bound))
        if loss.kind == "margin" and cost < INF:
            price = bound if groups is None else bound + cp.Variable(nonneg=True)
            return radius * price + weight @ cp.maximum(loss.of(a), loss.of(-a) - cost * price)
        return weight @ loss.of(a) + radius * loss.lipschitz * bound

    if groups is None:
        objective = worst(weight)
    else:
        parts = [weight * (groups == label) for label in np.unique(groups)]
        objective = cp.max(cp.hstack([worst(part / part.sum()) for part in parts]))
    return solve(objective, constraints) ** (2 if is_root else 1)


def solve(objective, constraints=()):
    problem = cp.Problem(cp.Minimize(objective), list(constraints))
    tight = {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10}
    for backend, options in [
        (cp.CLARABEL, tight),
        (cp.CLARABEL, {**tight, "max_step_fraction": 0.7}),
        (cp.SCS, {"eps": 1e-10, "max_iters": 20_000}),
        (cp.CLARABEL, {}),
        (cp.CLARABEL, {"max_step_fraction": 0.7}),
    ]:
        with suppress(cp.SolverError):
            problem.solve(backend, warm_start=False, **options)
            if problem.status == cp.OPTIMAL:
                return problem.value
    raise AssertionError(f"The oracle found no optimum: its status is {problem.status}.")


def assert_certified(solution, expected, slack=3e-8):
    """The reported interval is narrow and holds the true optimum."""
    assert np.isfinite([expected, solution.objective, solution.lower_bound]).all()
    slack *= 1 + abs(expected)
    assert solution.status == "optimal"
    assert solution.gap <= 1e-6
    assert solution.lower_bound - slack <= expected <= solution.objective + slack


def losses_on(loss, coef, intercept, X, y):
    scores = X @ coef.T + intercept
    if loss.kind == "multiclass":
        return np.logaddexp.reduce(scores, axis=1) - scores[np.arange(len(y)), y.astype(int)]
    return loss.of(cp.Constant(y - scores if loss.kind == "residual" else y * scores)).value

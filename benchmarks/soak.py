"""Random awkward problems on the native solver, each checked against cvxpy.

Run it as `python benchmarks/soak.py [count] [first seed]`. It fails on a false certificate, or if
under 99.9% converge natively. Designs that are singular to within a few digits of float64 may end
as "inaccurate", and are counted apart.
"""

import faulthandler
import math
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import cvxpy as cp
import numpy as np
from joblib import Parallel, delayed
from scipy.optimize import linprog

import wdro_fw as wdro
from wdro_fw.exceptions import Refusal
from wdro_fw.modelling.problem import linear_task

SECONDS_TO_HANG = 300
LEAST_SHARES = {"Nearly singular designs": 0, "With constraints": 0.95, "The others": 0.999}


def random_rows(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Features and a score. Each kind of trouble appears in about a quarter of the problems."""
    n, p = int(np.exp(rng.uniform(1.5, 5.5))), int(np.exp(rng.uniform(0, 3)))
    if (shape := rng.random()) < 0.02:
        n, p = (int(rng.integers(5000, 8000)), p % 6 + 1) if shape < 0.01 else (n % 30 + 5, 200)
    ties, scaling, collinear, heavy = rng.random(4) < 0.25
    X = rng.standard_t(1.5, (n, p)) if heavy else rng.standard_normal((n, p))
    X = X.round() if ties else X
    if collinear:
        X[:, -1] = X[:, 0] + rng.choice([0, 1e-3, 1e-6]) * rng.standard_normal(n)
    noise = rng.standard_t(1.5 if heavy else 8, n) * rng.choice([0, 0.1, 1, 1, 3])
    score = X @ (rng.standard_normal(p) * (rng.random(p) < 0.7)) + noise
    score = score.round() if ties else score
    if scaling:
        X = (X + rng.choice([0, 100], p)) * 10 ** rng.uniform(-4, 4, p)
        score = score * 10 ** rng.uniform(-4, 4)
    return X, score


def nearly_singular(rng: np.random.Generator, X: np.ndarray, score: np.ndarray) -> np.ndarray:
    """Columns that hold the score only in their last digits, or beside a few huge values."""
    X, (n, p) = X.copy(), X.shape
    hint = score / (np.abs(score).mean() or 1) + rng.standard_normal(n)
    match rng.integers(3):
        case 0:
            X[:, -1] = X[:, 0] + 10 ** rng.uniform(-14, -5) * np.abs(X[:, 0]).mean() * hint
        case 1:
            years = (10 ** rng.uniform(1, 4) + 5 * hint).round()
            X[:, :6] = np.vander(years, min(p, 6) + 1, True)[:, 1:]
        case _:
            rows = rng.choice(n, rng.integers(1, 4))
            X[np.ix_(rows, rng.choice(p, 2))] = rng.choice([-1, 1]) * 10 ** rng.uniform(6, 16)
    return X


def random_norm(rng: np.random.Generator, p: int) -> Any:
    prices = np.where(rng.random(p) < 0.15, np.inf, 10 ** rng.uniform(-1, 1, p))
    root = np.eye(p) + rng.standard_normal((p, p)) / (2 * math.sqrt(p))
    shared = [[j, (j + 1) % p, (j + 2) % p] for j in range(0, p, 2)]
    norms = [
        *("l1", "l2", "linf"),
        wdro.Lp(rng.choice([1.25, 1.5, 3, 6])),
        wdro.Weighted(prices, str(rng.choice(["l1", "l2", "linf"]))),
        wdro.Mahalanobis(root @ root.T + 0.01 * np.eye(p)),
        wdro.GroupNorm(rng.integers(0, p // 2 + 1, p)),
        wdro.GroupNorm(shared),
    ]
    return norms[rng.integers(len(norms))]


def is_constrained(seed: int) -> bool:
    return seed % 3 == 1


def random_constraints(rng: np.random.Generator, unit: np.ndarray) -> list[Any]:
    """They hold at a random point, many of them with no slack. `unit` is a typical coefficient."""
    point = unit * rng.standard_normal(unit.shape) * (rng.random(unit.shape) < 0.7)
    point *= rng.choice([0, 1e-3, 1, 1, 1, 30])
    point, unit = point.ravel(), unit.ravel()
    one, rows, slacks = np.eye(point.size), [], []
    for kind in rng.choice(6, rng.integers(1, 4), replace=False):
        dense = rng.standard_normal((rng.integers(1, 6), point.size)) / unit
        some = one[rng.random(point.size) < rng.choice([0.5, 1])]
        block = [
            some * np.where(point < 0, -1, 1),  # signs
            np.vstack([some, -some]),  # a box
            np.diff(one[np.argsort(point / unit)] / unit, axis=0),  # an order
            dense,
            np.vstack([dense[0], -dense[0], 3 * dense[0]]),  # an equation, with a spare half
            np.vstack([dense, dense.sum(axis=0)]),  # a row that the others imply
        ][kind]
        room = np.abs(block) @ unit * rng.choice([0, 0.1, 1], len(block))
        rows.append(block)
        slacks.append(block @ point if kind in (0, 2) else room * (kind in (1, 3)))
    matrix = np.vstack(rows)
    least = matrix @ point - np.concatenate(slacks)
    scale = 10 ** rng.uniform(-8, 10, len(least)) if rng.random() < 0.25 else np.ones(len(least))
    matrix, least = matrix * scale[:, None], least * scale
    made = [lambda coef: matrix @ cp.vec(coef, order="C") >= least] * (len(least) > 0)
    return made + [lambda coef: cp.sum(coef) == point.sum()] * (rng.random() < 0.25)


def is_nearly_singular(seed: int) -> bool:
    return seed % 8 == 7


def family_of(seed: int) -> str:
    return list(LEAST_SHARES)[0 if is_nearly_singular(seed) else 1 if is_constrained(seed) else 2]


def random_problem(seed: int) -> wdro.Problem:
    rng = np.random.default_rng(seed)
    X, score = random_rows(rng)
    X = nearly_singular(rng, X, score) if is_nearly_singular(seed) else X
    tail = 10 ** rng.uniform(-5, -2)
    losses = [
        *("absolute", "squared", "logistic", "hinge", "multinomial"),
        wdro.Pinball(rng.uniform(0.02, 0.98)),
        wdro.Pinball(rng.choice([tail, 1 - tail])),
        wdro.Huber(10 ** rng.uniform(-2, 1)),
        wdro.EpsilonInsensitive(10 ** rng.uniform(-2, 0)),
    ]
    loss: Any = losses[rng.integers(len(losses))]
    norm = random_norm(rng, X.shape[1])
    order, cost, y = rng.choice([1, 1, math.inf]), rng.choice([0.3, 1, 5, math.inf]), score
    if loss in ("logistic", "hinge", "multinomial"):
        rank, classes = score.argsort().argsort(), 3 if loss == "multinomial" else 2
        y = rank * classes // len(score)
        if rng.random() < 0.25:  # the first class has one to three rows
            y = np.where(rank < min(int(rng.integers(1, 4)), len(y) - 2), 0, y.clip(1))
        order = 1 if loss == "multinomial" else order
        cost = math.inf if loss == "multinomial" or order != 1 else cost
        norm = "l2" if loss == "multinomial" and np.ndim(getattr(norm, "groups", 0)) == 2 else norm
    elif loss == "squared" and order == 1:
        order = 2
    ball: Any = wdro.Wasserstein(norm, order, cost)
    if rng.random() < 0.1 and loss != "multinomial":
        ball = str(rng.choice(["kl", "chi2", "tv"]))
    radius = 0 if rng.random() < 0.05 else 10 ** rng.uniform(-4, 1)
    if is_nearly_singular(seed):
        radius *= rng.choice([0, 0, 1e-10, 1e-5, 1])
    weight = 10 ** rng.uniform(-6, 6, len(y)) if rng.random() < 0.2 else None
    fit_intercept, standardize = bool(rng.random() < 0.85), bool(rng.random() < 0.5)
    unit = (1 if y is not score else score.std() or 1) / np.where(X.std(0) > 0, X.std(0), 1)
    unit = np.tile(unit, (y.max() + 1, 1)) if loss == "multinomial" else unit
    return wdro.Problem(
        loss,
        (X, y),
        ambiguity=ball,
        radius=radius,
        constraints=random_constraints(rng, unit) if is_constrained(seed) else (),
        sample_weight=weight,
        fit_intercept=fit_intercept,
        standardize=standardize,
        n_threads=1,
    )


def restatements(task: Any) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
    """Orthonormal columns Q = [X, 1] @ mixing: for all rows, and for all but the three longest."""
    X = task.data.X
    raw = np.column_stack([X, np.full(len(X), float(task.fit_intercept))])
    lengths = np.abs(X - np.median(X, axis=0)).max(axis=1)
    for rows in (np.arange(len(X)), np.sort(lengths.argsort()[:-3])):
        size = np.abs(raw[rows]).max(axis=0) + 1e-100
        _, values, axes = np.linalg.svd(raw[rows] / size, full_matrices=False)
        kept = values > 1e-15 * values[0]
        mixing = (axes[kept].T / values[kept]) / size[:, None] * math.sqrt(rows.size)
        yield rows, raw[rows] @ mixing, mixing


def breach(task: Any, coef: np.ndarray, is_rival: bool = False) -> float:
    """The largest breach of a constraint, relative to its own terms.

    A rival may not hide one behind a huge shift of all classes' coefficients, which costs nothing.
    """
    (A, b), x = constraint_rows(task, coef.shape), coef.ravel()
    sizes = np.abs(coef - coef.mean(axis=0) if is_rival and coef.ndim == 2 else coef).ravel()
    return float(((A @ x - b) / (np.abs(A) @ sizes + np.abs(b) + 1e-300)).max(initial=0))


def constraint_rows(task: Any, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """A and b such that A @ coef.ravel() <= b, read from the expressions that were drawn."""
    matrices, limits = [np.zeros((0, math.prod(shape)))], [np.zeros(0)]
    for make in task.constraints:
        left, right = (constraint := make(cp.Variable(shape))).args
        if isinstance(constraint, cp.constraints.Equality):
            matrices.append(np.outer([1, -1], np.ones(math.prod(shape))))
            limits.append(np.array([1, -1]) * right.value)
        else:
            matrices.append(-right.args[0].value)
            limits.append(-left.value)
    return np.vstack(matrices), np.concatenate(limits)


def moved_inside(task: Any, coef: np.ndarray) -> np.ndarray | None:
    """A model that breaches a constraint may beat the optimum, so it is put on those rows."""
    (A, b), x = constraint_rows(task, coef.shape), coef.ravel()
    is_tight, size = np.zeros(len(b), bool), np.abs(x) + 1e-300
    for _ in range(20):
        is_tight |= A @ x > b
        rows, excess = A[is_tight] * size, (A @ x - b)[is_tight]
        lengths = np.abs(rows).max(axis=1) + 1e-300
        moved = x - size * np.linalg.lstsq(rows / lengths[:, None], excess / lengths)[0]
        x = np.where(np.abs(moved) < 1e-9 * np.abs(x), 0, moved)
        if breach(task, x.reshape(coef.shape), True) <= 1e-11:
            return x.reshape(coef.shape)
    return None


def rivals(problem: wdro.Problem, form: Any, restate: bool) -> Iterator[float]:
    """The objectives of cvxpy's models: for the form, and for restatements with no penalty."""
    settings, task = wdro.Settings(max_iter=300), form.task
    with suppress(wdro.SolverError, wdro.InfeasibleError):
        found = wdro.CvxpySolver().solve(form, settings)
        if breach(task, found.linear_model.coef, True) <= 1e-9:
            yield found.objective
        elif (inside := moved_inside(task, found.linear_model.coef)) is not None:
            yield form.objective(inside, found.linear_model.intercept)
    for rows, Q, mixing in restatements(task) if restate and not task.constraints else ():
        y = task.data.y[rows]
        if Q.size == 0 or (problem.classes is not None and len(set(y)) < len(problem.classes)):
            continue
        data = wdro.Dataset(Q, y, task.data.weight[rows], n_threads=1)
        data.target_scale = task.data.target_scale
        radius = 0 if isinstance(problem.ambiguity, wdro.Wasserstein) else problem.radius
        ball = problem.ambiguity if radius else wdro.KL()
        with suppress(wdro.SolverError):
            plain = ball.form(wdro.Task(task.loss, data, fit_intercept=False), radius)
            model = wdro.CvxpySolver().solve(plain, settings).linear_model.coef @ mixing.T
            yield form.objective(model[..., :-1], model[..., -1] * task.fit_intercept)


def surely_overlap(task: Any) -> bool:
    """Whether a linear program finds no open direction that lowers no margin and raises some."""
    classes = np.unique(task.data.y, return_inverse=True)[1]
    for rows, Q, mixing in restatements(task):
        if mixing.shape[1] < len(mixing) - (not task.fit_intercept):
            continue  # the other rows may be separable where these say nothing
        one = np.eye(classes.max() + 1)
        pairs = zip(Q, classes[rows], strict=True)
        margins = np.vstack([np.kron(np.delete(one[k] - one, k, 0), q) for q, k in pairs])
        scored = one if len(one) > 2 else one[1:] - one[:1]
        blocked = constraint_rows(task, (len(scored), len(mixing) - 1))[0]
        blocked = blocked @ np.kron(scored, mixing[:-1])
        blocked /= np.abs(blocked).max(axis=1, keepdims=True) + 1e-300
        limited = np.vstack([-margins, blocked])
        found = linprog(-margins.sum(axis=0), limited, np.zeros(len(limited)), bounds=(-1, 1))
        if found.status == 0 and -found.fun < 1e-7:
            return True
    return False


def verdict(seed: int) -> str:
    """The native solver's status, unless its objective, its bound or that status is wrong."""
    problem = random_problem(seed)
    form: Any = problem.ambiguity.form(linear_task(problem), problem.radius)
    try:
        ours = wdro.NativeSolver().solve(form, wdro.Settings())
    except Refusal:
        return "refused"
    except wdro.InfeasibleError:
        return "FALSE InfeasibleError"
    assert ours.lower_bound is not None
    slack = 1e-7 * max(abs(ours.objective), ours.close_fit)
    coef, intercept = ours.linear_model
    # At an exact fit, the rounding of one prediction can outweigh the objective.
    ulp = 1e-15 * (np.abs(form.task.data.X) @ np.abs(coef.T) + np.abs(intercept)).max()
    value, *nudged = (form.objective(coef, intercept + k * ulp) for k in (0, -1, 1))
    if value > ours.objective + 10 * slack + max(nudged) - value:
        return "FALSE objective"
    if breach(form.task, coef) > ours.violation + 1e-12:
        return "FALSE violation"
    if ours.status == "no_minimizer" and surely_overlap(form.task):
        return "FALSE no_minimizer"
    theirs = list(rivals(problem, form, is_nearly_singular(seed)))
    if not theirs:
        return f"{ours.status}, and cvxpy failed"
    return "FALSE bound" if min(theirs) < ours.lower_bound - slack else ours.status


def watched(seed: int) -> str:
    warnings.simplefilter("ignore")
    faulthandler.dump_traceback_later(SECONDS_TO_HANG, exit=True)
    try:
        return verdict(seed)
    finally:
        faulthandler.cancel_dump_traceback_later()


def main() -> None:
    count, first = (int(text) for text in [*sys.argv[1:], *["10000", "0"][len(sys.argv) - 1 :]])
    seeds = range(first, first + count)
    verdicts = Parallel(-1)(delayed(watched)(seed) for seed in seeds)
    has_failed = any(kind.startswith("FALSE") for kind in verdicts)
    for family, least_share in LEAST_SHARES.items():
        found = {s: v for s, v in zip(seeds, verdicts, strict=True) if family_of(s) == family}
        print(f"{family}:")
        failures = 0
        for kind, number in Counter(found.values()).most_common():
            is_fine = kind.startswith(("optimal", "no_minimizer"))
            failures += 0 if is_fine else number
            which = [seed for seed in found if found[seed] == kind][:20]
            print(f"{number:7,} {kind}" + ("" if is_fine else f": seeds {which}"))
        share = 1 - failures / max(len(found), 1)
        print(f"{share:.2%} converged natively.")
        has_failed |= share < least_share
    sys.exit(has_failed)


if __name__ == "__main__":
    main()

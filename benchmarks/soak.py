"""Random awkward problems on the native solver, each checked against cvxpy.

Run it as `python benchmarks/soak.py [count] [first seed]`. It fails on a false certificate, or if
under 99.9% converge natively.
"""

import faulthandler
import math
import sys
import warnings
from collections import Counter
from typing import Any

import numpy as np
from joblib import Parallel, delayed

import wdro_fw as wdro

SECONDS_TO_HANG = 300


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


def random_problem(seed: int) -> wdro.Problem:
    rng = np.random.default_rng(seed)
    X, score = random_rows(rng)
    losses = [
        *("absolute", "squared", "logistic", "hinge", "multinomial"),
        wdro.Pinball(rng.uniform(0.02, 0.98)),
        wdro.Huber(10 ** rng.uniform(-2, 1)),
        wdro.EpsilonInsensitive(10 ** rng.uniform(-2, 0)),
    ]
    loss, norm = losses[rng.integers(len(losses))], random_norm(rng, X.shape[1])
    order, cost, y = rng.choice([1, 1, math.inf]), rng.choice([0.3, 1, 5, math.inf]), score
    if loss in ("logistic", "hinge", "multinomial"):
        y = score.argsort().argsort() * (3 if loss == "multinomial" else 2) // len(score)
        order = 1 if loss == "multinomial" else order
        cost = math.inf if loss == "multinomial" or order != 1 else cost
        norm = "l2" if loss == "multinomial" and np.ndim(getattr(norm, "groups", 0)) == 2 else norm
    elif loss == "squared" and order == 1:
        order = 2
    ball: Any = wdro.Wasserstein(norm, order, cost)
    if rng.random() < 0.1 and loss != "multinomial":
        ball = str(rng.choice(["kl", "chi2", "tv"]))
    return wdro.Problem(
        loss,
        (X, y),
        ambiguity=ball,
        radius=0 if rng.random() < 0.05 else 10 ** rng.uniform(-4, 1),
        sample_weight=10 ** rng.uniform(-6, 6, len(y)) if rng.random() < 0.2 else None,
        fit_intercept=bool(rng.random() < 0.85),
        standardize=bool(rng.random() < 0.5),
        n_threads=1,
    )


def verdict(seed: int) -> str:
    """The native solver's status, unless some model beats its bound or its objective is wrong."""
    problem = random_problem(seed)
    form: Any = problem.ambiguity.form(problem.task, problem.radius)
    ours = wdro.NativeSolver().solve(form, wdro.Settings())
    assert ours.lower_bound is not None
    slack = 1e-7 * max(abs(ours.objective), ours.close_fit)
    # At an exact fit, the rounding of one prediction can outweigh the objective.
    ulp = 1e-15 * (np.abs(form.task.data.X) @ np.abs(ours.coef.T) + np.abs(ours.intercept)).max()
    value, *nudged = (form.objective(ours.coef, ours.intercept + k * ulp) for k in (0, -1, 1))
    if value > ours.objective + 10 * slack + max(nudged) - value:
        return "FALSE objective"
    try:
        with warnings.catch_warnings(action="ignore"):
            theirs = wdro.CvxpySolver().solve(form, wdro.Settings(max_iter=300)).objective
    except wdro.SolverError:
        return f"{ours.status}, and cvxpy failed"
    return "FALSE bound" if theirs < ours.lower_bound - slack else ours.status


def watched(seed: int) -> str:
    faulthandler.dump_traceback_later(SECONDS_TO_HANG, exit=True)
    try:
        return verdict(seed)
    finally:
        faulthandler.cancel_dump_traceback_later()


def main() -> None:
    count, first = (int(text) for text in [*sys.argv[1:], *["10000", "0"][len(sys.argv) - 1 :]])
    seeds = range(first, first + count)
    verdicts = Parallel(-1)(delayed(watched)(seed) for seed in seeds)
    failures = 0
    for kind, number in Counter(verdicts).most_common():
        is_fine = kind.startswith(("optimal", "no_minimizer"))
        failures += 0 if is_fine else number
        which = [seed for seed, found in zip(seeds, verdicts, strict=True) if found == kind]
        print(f"{number:7,} {kind}" + ("" if is_fine else f": seeds {which}"))
    print(f"{1 - failures / count:.2%} converged natively.")
    sys.exit(failures > count / 1000 or any(kind.startswith("FALSE") for kind in verdicts))


if __name__ == "__main__":
    main()

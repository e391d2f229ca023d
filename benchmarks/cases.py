"""The comparisons. Unless its name says otherwise, a fit has standardize=False."""

import inspect
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from timeit import timeit
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import (
    LassoCV,
    LinearRegression,
    LogisticRegression,
    LogisticRegressionCV,
    PoissonRegressor,
)

import peers
import textbook
import wdro_fw as wdro
import workloads
from backtest import backtest
from corners import corners, sweep
from features import features, single_features
from flights import load_flights
from measure import Fit, compare_memory, compare_times, extra_bytes, seconds, show
from python_parts import DerivativeHuber, ProxAbsolute, PythonL2, PythonLinf
from wdro_fw.checks import base as checked
from wdro_fw.checks.first_use import admit_loss, admit_norm


def regressor(loss: Any = "absolute", norm: Any = "l2", radius: float = 1e-3) -> Any:
    return wdro.DRORegressor(loss, wdro.Wasserstein(norm), radius, standardize=False)


def classifier(loss: str, target_cost: float | None = None) -> Any:
    ball = wdro.Wasserstein(target_cost=target_cost)
    return wdro.DROClassifier(loss, ball, 0.01, standardize=False)


def compare_with_cvxpy(fit: Fit, solve: Callable[[], float], most: float) -> None:
    fit.compare("cvxpy, Clarabel", seconds(lambda: fit.check(solve())), most)


def dose() -> None:
    X, y, *_ = workloads.dose()
    fit = Fit("dose", regressor(), X, y)
    fit.compare("pinball-qr pfn", seconds(lambda: peers.pinball_qr(X, y, "pfn")), 1 / 8)
    compare_with_cvxpy(fit, lambda: peers.cvxpy_regression(X, y, 1e-3), 1 / 500)


def variants() -> None:
    X, y, *_ = workloads.dose()
    base = Fit("dose", regressor(), X, y).seconds
    for name, model in {
        "l1": regressor(norm="l1"),
        "linf": regressor(norm="linf"),
        "pinball 0.9": regressor(wdro.Pinball(0.9)),
        "Huber": regressor("huber"),
    }.items():
        Fit(f"dose, {name}", model, X, y).compare("dose", base, 3)
    signed = partial(wdro.Problem, "absolute", (X, y), radius=1e-3, constraints=lambda b: b >= 0)
    compare_times("dose, non-negative", seconds(lambda: signed().solve("native")), "dose", base, 3)
    by_y, by_category = np.argsort(y), np.lexsort(X[:, -10:].T)
    for name, data in {
        "another seed": workloads.dose(seed=1)[:2],
        "sorted by y": (X[by_y], y[by_y]),
        "sorted by a category": (X[by_category], y[by_category]),
        "float32": (X.astype(np.float32), y),
        "Fortran order": (np.asfortranarray(X), y),
    }.items():
        Fit(f"dose, {name}", regressor(), *data).compare("dose", base)
    Fit("dose, all defaults", wdro.DRORegressor(), X, y).compare("dose", base)


def scaling() -> None:
    small, large = workloads.dose(), workloads.dose(1_899_590)
    base = Fit("dose", regressor(), small.X, small.y).seconds
    Fit("dose x 10", regressor(), large.X, large.y).compare("dose", base, 12)
    used = [extra_bytes(partial(regressor().fit, data.X, data.y)) for data in (large, small)]
    compare_memory("dose x 10", used[0], "dose", used[1], 12)


def path() -> None:
    X, y, *_ = workloads.dose()
    radii = regressor().path(X, y).radii
    warm = seconds(lambda: regressor().path(X, y))
    cold = seconds(lambda: [regressor(radius=radius).fit(X, y) for radius in radii])
    compare_times("dose, 30 radii", warm, "30 cold fits", cold, 0.5)


def searches() -> None:
    X, y = workloads.records()
    default = seconds(lambda: wdro.DRORegressor().fit(X, y))
    fixed = seconds(lambda: wdro.DRORegressor(radius=0.01).fit(X, y))
    compare_times("records, all defaults", default, "a fixed radius", fixed, None)
    for name, most in ("wasserstein", 8), ("kl", 40):
        search = partial(wdro.DRORegressor(ambiguity=name, radius="cv").fit, X, y)
        compare_times(f"records, {name}, cv", seconds(search), "all defaults", default, most)

    # The peers get their matrix ready-made, and our time includes the encoding.
    matrix = pd.get_dummies(X.fillna(X.median(numeric_only=True)), dtype=float).to_numpy()
    matrix = (matrix - matrix.mean(axis=0)) / matrix.std(axis=0)
    search = partial(wdro.GWGLRegressor(loss="squared", radius="cv").fit, X, y)
    lasso = seconds(lambda: LassoCV(alphas=30).fit(matrix, y))
    compare_times("records, GWGL, squared, cv", seconds(search), "LassoCV", lasso, 1)
    classes = np.digitize(y, np.quantile(y, [0.25, 0.5, 0.75]))
    search = partial(wdro.DROClassifier(radius="cv").fit, X, classes)
    peer = LogisticRegressionCV(
        Cs=30, l1_ratios=(0,), scoring="neg_log_loss", use_legacy_attributes=False
    )
    logistic = seconds(lambda: peer.fit(matrix, classes))
    compare_times(
        "records, four classes, cv", seconds(search), "LogisticRegressionCV", logistic, 0.5
    )

    rng = np.random.default_rng(0)
    wide = workloads.genes()
    for name, model, A in [
        ("500 x 20", wdro.DRORegressor(), rng.standard_normal((500, 20))),
        ("300 x 30", wdro.DRORegressor(), rng.standard_normal((300, 30))),
        ("genes", wdro.GWGLRegressor(wide.groups), wide.X),
    ]:
        b = wide.y if A is wide.X else A[:, :5].sum(axis=1) / 2 + rng.standard_normal(len(A))
        chosen = seconds(partial(model.fit, A, b))
        fixed = seconds(partial(model.set_params(radius=model.radius_).fit, A, b))
        compare_times(f"{name}, all defaults", chosen, "its radius, given", fixed, None)


def stay() -> None:
    X, y, groups, *_ = workloads.stay()
    plain, default = wdro.GWGLRegressor(groups, 1e-3, standardize=False), wdro.GWGLRegressor(groups)
    fit = Fit("stay", plain, X, y)
    fit.check(1.44458238)
    fit.compare("X.T @ X", seconds(lambda: X.T @ X), 4)
    compare_memory("stay", extra_bytes(lambda: plain.fit(X, y)), "X", X.nbytes, 0.25)
    Fit("stay, all defaults", default, X, y).compare("stay", fit.seconds, 2)
    compare_memory(
        "stay, all defaults", extra_bytes(lambda: default.fit(X, y)), "X", X.nbytes, 0.25
    )
    fit.compare("pinball-qr pfn", seconds(lambda: peers.pinball_qr(X, y, "pfn")))
    fit.compare("LinearRegression", seconds(lambda: LinearRegression().fit(X, y)))


def ties() -> None:
    X, y, groups, *_ = workloads.ties()
    fit = Fit("ties", wdro.GWGLRegressor(groups, 1e-5, standardize=False), X, y)
    fit.compare("pinball-qr fn", seconds(lambda: peers.pinball_qr(X, y, "fn")), 1)


def genes() -> None:
    X, y, groups, *_ = workloads.genes()
    fit = Fit("genes", wdro.GWGLRegressor(groups, 0.05, standardize=False), X, y)
    fit.check(3.78966585)
    fit.compare("X @ X.T", seconds(lambda: X @ X.T), 5)


def labels() -> None:
    X, y, *_ = workloads.labels()
    fit = Fit("labels, logistic", classifier("logistic"), X, y)
    fit.compare("LogisticRegression", seconds(lambda: LogisticRegression(tol=1e-6).fit(X, y)), 1)


def flips() -> None:
    X, y, *_ = workloads.labels(10_000)
    for loss in ("logistic", "hinge"):
        fit = Fit(f"flips, {loss}", classifier(loss, 1), X, y)
        compare_with_cvxpy(fit, partial(peers.cvxpy_label_flips, X, y, loss, 0.01), 1 / 300)


def flights() -> None:
    X, y, groups = load_flights()
    dense = Fit("flights, all defaults", wdro.GWGLRegressor(groups), X, y)
    dense.compare("X.T @ X", seconds(lambda: X.T @ X))
    fit = Fit("flights, sparse", wdro.GWGLRegressor(groups), sparse.csr_array(X), y)
    fit.compare("flights, dense", dense.seconds)


def plugins() -> None:
    X, _, _, coef, _ = workloads.labels(20_000)
    y = X @ coef + np.random.default_rng(0).standard_t(3, len(X))
    for name, plugin, built_in in [
        ("loss by prox", (ProxAbsolute(), "l2"), ("absolute", "l2")),
        ("loss by derivative", (DerivativeHuber(), "l2"), ("huber", "l2")),
        ("norm with a Jacobian", ("absolute", PythonL2()), ("absolute", "l2")),
        ("norm without one", ("absolute", PythonLinf()), ("absolute", "linf")),
        ("loss and norm", (ProxAbsolute(), PythonL2()), ("absolute", "l2")),
    ]:
        reference = Fit(name, regressor(*built_in, radius=0.01), X, y)
        fit = Fit(f"plugin {name}", regressor(*plugin, radius=0.01), X, y)
        fit.check(reference.solution.objective)
        fit.compare("the built-in", reference.seconds, 3)


def additive() -> None:
    """The response of dose is straight. A sine of each of its ten numbers then needs 90 knots."""
    X, y, *_ = workloads.dose()
    for name, response, most in [
        ("dose", y, 10),
        ("dose with ten waves", y + np.sin(2 * X[:, :10]).sum(axis=1), None),
    ]:
        straight = Fit(name, wdro.DRORegressor(), X, response).seconds
        fit = Fit(f"{name}, smooth=True", wdro.DRORegressor(smooth=True), X, response)
        fit.compare("straight, all defaults", straight, most)


def uncertainty() -> None:
    import statsmodels.api as sm

    X, y, *_ = workloads.dose()
    peer, levels = sm.QuantReg(y, sm.add_constant(X)), np.arange(1, 20) / 20
    one = Fit("dose", model := wdro.DRORegressor(), X, y).seconds
    if model.inference(X, y).method != "sandwich":
        raise RuntimeError("The errors on dose are not the sandwich's.")
    ours = seconds(lambda: model.inference(X, y))
    compare_times("dose, inference", ours, "the fit, all defaults", one, 5)
    compare_times("dose, inference", ours, "statsmodels QuantReg", seconds(peer.fit), None)
    many = seconds(lambda: wdro.DROQuantileRegressor(levels.tolist()).fit(X, y))
    compare_times("dose, 19 quantiles and intervals", many, "one quantile", one, 12)
    theirs = seconds(lambda: [peer.fit(q) for q in levels])
    compare_times("dose, 19 quantiles and intervals", many, "statsmodels QuantReg", theirs, None)


def detector() -> None:
    X, y, *_ = workloads.dose()
    ours, plain = (
        seconds(partial(kind().fit, X, y)) for kind in (wdro.OutlierDetector, wdro.DRORegressor)
    )
    compare_times("dose, OutlierDetector", ours, "DRORegressor", plain, 40)


def knn() -> None:
    X, _, _, coef, _ = workloads.dose()
    reference, queries = X[:100_000], X[100_000:110_000]
    for name, weights in {"even": coef**2, "decaying": (coef * 0.7 ** np.arange(28)) ** 2}.items():
        for k in (10, 300):
            search = partial(wdro.kernels.weighted_knn, reference, queries, weights, k)
            others = peers.neighbor_searches(reference, queries, weights, k)
            np.testing.assert_allclose(search()[0], others["cKDTree"]()[0], rtol=1e-9)
            best, peer = min((seconds(call), peer) for peer, call in others.items())
            compare_times(f"kNN, {name} weights, k = {k}", seconds(search), peer, best, 0.5)


def prescription() -> None:
    X = workloads.dose()[0][:100_000]
    Z, rng = (X - X.mean(axis=0)) / X.std(axis=0), np.random.default_rng(0)
    effects = np.column_stack([np.zeros(len(X)), np.sign(Z[:, 0] * Z[:, 3]), Z[:, 4]])

    def timed(n_rows: int, n_actions: int) -> tuple[float, np.ndarray, np.ndarray]:
        action = rng.integers(n_actions, size=n_rows)
        y = (Z[:, 1] + np.sin(Z[:, 2]))[:n_rows] + effects[np.arange(n_rows), action % 3]
        y += rng.standard_normal(n_rows)
        return seconds(lambda: wdro.Prescriber("maximize").fit(X[:n_rows], y, action)), y, action

    ours, y, action = timed(100_000, 3)
    theirs = seconds(lambda: peers.boosting_by_arm(X, y, action))
    compare_times("Prescriber, 100,000 x 28, 3 arms", ours, "cross-fitted boosting", theirs, 3)
    many, few = (timed(100_000, n_actions)[0] for n_actions in (100, 10))
    compare_times("Prescriber, 100 actions", many, "10 actions", few, 15)


def chance() -> None:
    def solved(n: int) -> tuple[float, float, workloads.Supply]:
        data, found = workloads.supply(n), []

        def solve() -> None:
            flows, demand = cp.Variable(data.cost.shape, nonneg=True), wdro.Uncertain(50)
            served = wdro.probability(demand <= cp.sum(flows, axis=0)) >= 0.95
            limits = [cp.sum(flows, axis=1) <= data.capacity, served]
            cost = cp.sum(cp.multiply(data.cost, flows))
            found.append(wdro.Problem(cost, data.demand, radius=0.05, constraints=limits).solve())

        duration = seconds(solve)
        if found[-1].status != "optimal":
            raise RuntimeError(f"The chance constraint was not certified: {found[-1]}")
        return duration, found[-1].objective, data

    ours, cost, data = solved(2000)
    theirs = seconds(
        lambda: np.testing.assert_allclose(peers.cvxpy_supply(*data, 0.05, 0.05), cost, 2e-6)
    )
    compare_times("Joint chance constraint, 2,000 x 50", ours, "cvxpy, HiGHS", theirs, 1 / 30)
    compare_times("The same, 100,000 x 50", solved(100_000)[0], "2,000 samples", ours, None)


def textbook_models() -> None:
    """At the usual size, and with ten times the samples. By hand that takes about ten minutes."""
    for factor in 1, 10:
        ratios = []
        for make in textbook.MODELS:
            n = factor * inspect.signature(make).parameters["n"].default
            found: dict[str, Any] = {}
            ours = seconds(partial(_kept, found, "ours", make, n))
            try:
                theirs = seconds(partial(_kept, found, "by_hand", make, n))
            except cp.SolverError:
                print(
                    f"| {make.__name__}, {n:,} samples | {show(ours)} | | | by hand | fails | | |"
                )
                continue
            if found["ours"].status != "optimal":
                raise RuntimeError(f"{make.__name__} was not certified: {found['ours']}")
            np.testing.assert_allclose(found["ours"].objective, found["by_hand"], 1e-5)
            most = 2 + 0.1 / theirs if factor == 1 else None
            compare_times(f"{make.__name__}, {n:,} samples", ours, "by hand", theirs, most)
            ratios.append([ours, theirs])
        ours, theirs = np.exp(np.log(ratios).mean(axis=0))
        compare_times(
            "Their geometric mean", ours, "by hand", theirs, 1 / 5 if factor > 1 else None
        )


def textbook_memory() -> None:
    """The model whose peak grows the most with ten times the samples."""
    peaks = []
    for make in textbook.MODELS:
        n = inspect.signature(make).parameters["n"].default
        make(n=n).ours()  # the imports
        large, small = (extra_bytes(make(n=size).ours) for size in (10 * n, n))
        peaks.append((large / max(small, 10**6), make.__name__, large, max(small, 10**6)))
    _, name, large, small = max(peaks)
    compare_memory(f"{name}, ten times the samples", large, "its usual size", small, 10)


def _kept(found: dict[str, Any], way: str, make: Callable[..., textbook.Model], n: int) -> None:
    found[way] = getattr(make(n=n), way)()


def items() -> None:
    """RSOME's newsvendor with 100 samples, written as an expression."""

    def timed(count: int, norm: str, is_bounded: bool) -> float:
        rng = np.random.default_rng(0)
        price, top = 1 + 4 * rng.random(count), 1 + 99 * rng.random(count)
        demand = top * rng.random((100, count))
        ball = wdro.Wasserstein(norm, support=wdro.Box(0, top) if is_bounded else None)

        def solve() -> None:
            x, xi = cp.Variable(count, nonneg=True), wdro.Uncertain(count)
            loss, limit = -price @ cp.minimum(x, xi), cp.sum(x) == top.sum() / 2
            found = wdro.Problem(loss, demand, ambiguity=ball, radius=1, constraints=limit).solve()
            if found.status != "optimal":
                raise RuntimeError(f"The newsvendor was not certified: {found}")

        return seconds(solve)

    for name, *ball in [("l1 in a box", "l1", True), ("l2", "l2", False)]:
        many, few = (timed(count, *ball) for count in (200, 20))  # type: ignore[arg-type]
        compare_times(f"Newsvendor, 200 items, {name}", many, "20 items", few, 20)


def divergences() -> None:
    X, y, *_ = workloads.dose()
    base = Fit("dose", regressor(), X, y).seconds
    for name in ("kl", "chi2", "tv"):
        for radius in (1e-3, 0.1):
            model = wdro.DRORegressor(ambiguity=name, radius=radius, standardize=False)
            Fit(f"dose, {name}, radius {radius:g}", model, X, y).compare("dose", base, 6)


def worst_rows() -> None:
    X, y, *_ = workloads.dose()
    base = Fit("dose", regressor(), X, y).seconds
    for radius in (0.1, 0.5, 0.8):
        model = wdro.DRORegressor(ambiguity="cvar", radius=radius, standardize=False)
        Fit(f"dose, cvar, radius {radius:g}", model, X, y).compare("dose", base, 5)
    model = wdro.DRORegressor(ambiguity="worst_group", radius=1e-3, standardize=False)
    for count, most in (3, None), (50, 10), (5000, None):
        sites = np.random.default_rng(0).integers(count, size=y.size)
        Fit(f"dose, {count:,} groups", model, X, y, groups=sites).compare("dose", base, most)


def own_divergence() -> None:
    X, y, *_ = workloads.dose()
    for radius in (1e-3, 0.1):
        kl, own = (
            Fit(f"dose, Cressie-Read plugin, radius {radius:g}", model, X, y)
            for ball in ("kl", "cressie_read")
            for model in [wdro.DRORegressor(ambiguity=ball, radius=radius, standardize=False)]
        )
        own.compare("kl", kl.seconds, 3)


def poisson() -> None:
    from glum import GeneralizedLinearRegressor

    X, _, _, coef, _ = workloads.labels(200_000)
    y = np.random.default_rng(0).poisson(np.exp(X @ coef / 6))
    fit = Fit("Poisson, 200,000 x 100, all defaults", wdro.DRORegressor("poisson"), X, y)
    for peer, model in {
        "glum": GeneralizedLinearRegressor(family="poisson", alpha=1e-3, l1_ratio=0),
        "PoissonRegressor, lbfgs": PoissonRegressor(alpha=1e-3),
        "PoissonRegressor, newton-cholesky": PoissonRegressor(alpha=1e-3, solver="newton-cholesky"),
    }.items():
        fit.compare(peer, seconds(partial(model.fit, X, y)), 1)


def embedding() -> None:
    """The checks of a first fit, and the prediction of one row."""
    X, y, *_ = workloads.dose(2000)

    def checks() -> None:
        checked._remembered.clear()
        admit_loss(ProxAbsolute())
        admit_norm(PythonL2(), 100)

    compare_times("Checks of a plugin loss and norm", seconds(checks), "30 ms", 0.03, 1)
    table = pd.DataFrame(X).add_prefix("x")
    for name, rows, row, other in [
        ("an array", X, X[:1], X[:1]),
        ("a table", table, table[:1], table[:1]),
        ("a dict", table, table.iloc[0].to_dict(), table[:1]),
    ]:
        ours, theirs = (
            seconds(partial(timeit, partial(model.fit(rows, y).predict, given), number=1000))
            for model, given in [(wdro.DRORegressor(), row), (LinearRegression(), other)]
        )
        compare_times(f"1,000 predictions of one row, {name}", ours, "LinearRegression", theirs, 1)


def decisions() -> None:
    model = wdro.Portfolio(1e-3, tail=0.05, risk_aversion=1)

    def timed(returns: np.ndarray) -> tuple[str, float]:
        ours = seconds(lambda: model.fit(returns))
        if (model.solution_.solver, model.solution_.status) != ("native", "optimal"):
            raise RuntimeError(f"Portfolio did not converge natively: {model.solution_}")
        return "Portfolio, {:,} x {}".format(*returns.shape), ours

    def checked(solve: Callable[..., float], returns: np.ndarray) -> None:
        np.testing.assert_allclose(solve(returns, 1e-3, 0.05), model.solution_.objective, 2e-6)

    for shape, peer, solve, most in [
        ((250, 20), "cvxpy, Clarabel", peers.cvxpy_portfolio, 1 / 2),
        ((5000, 200), "cvxpy, Clarabel", peers.cvxpy_portfolio, 1 / 50),
        ((5000, 200), "the dual in HiGHS's simplex", peers.simplex_portfolio, 1 / 8),
    ]:
        R = workloads.returns(*shape)
        compare_times(*timed(R), peer, seconds(partial(checked, solve, R)), most)
    name, ours = timed(R := workloads.returns(50_000, 500))
    compare_times(name, ours, "R.T @ R", seconds(lambda: R.T @ R), 20)
    compare_memory(name, extra_bytes(lambda: model.fit(R)), "R", R.nbytes, 1)


def portfolio() -> None:
    from skfolio.optimization import DistributionallyRobustCVaR

    rng = np.random.default_rng(0)
    market = rng.normal(0, 0.01, (2000, 1)) * rng.uniform(0.5, 1.5, 20)
    returns = 5e-4 + market + rng.uniform(0.005, 0.02, 20) * rng.standard_t(4, (2000, 20))
    ours = wdro.Portfolio(0.002, tail=0.05, risk_aversion=1)
    theirs = DistributionallyRobustCVaR(wasserstein_ball_radius=0.002)
    times = [seconds(partial(model.fit, returns)) for model in (ours, theirs)]
    np.testing.assert_allclose(ours.solution_.objective, theirs.problem_values_["objective"], 1e-6)
    compare_times("Portfolio, 2,000 x 20", times[0], "skfolio", times[1], 0.1)


def sinkhorn() -> None:
    from sinkhorn import LinearTask, ours, skwdro

    limit = 10.0
    for width in (2, 50):
        task, name = LinearTask(width), f"Sinkhorn to 2%, {width} features"
        own, (theirs, least) = (
            task.time_to_optimum(ours, limit)[0],
            task.time_to_optimum(skwdro, limit),
        )
        peer = "skwdro" if theirs < limit else f"skwdro, stopped {least:.0%} above the optimum"
        compare_times(name, own, peer, min(theirs, limit), 1 / 3)


def imports() -> None:
    """Each in a fresh interpreter."""
    # An installed package has its bytecode, so the first run may write it.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    ours, theirs = (
        seconds(
            partial(subprocess.run, [sys.executable, "-c", f"import {name}"], env=env, check=True)
        )
        for name in ("wdro_fw", "sklearn.linear_model")
    )
    compare_times("import wdro_fw", ours, "import sklearn.linear_model", theirs, 1.3)


CASES = [
    dose,
    variants,
    scaling,
    path,
    searches,
    stay,
    ties,
    genes,
    labels,
    flips,
    flights,
    plugins,
    additive,
    uncertainty,
    detector,
    knn,
    prescription,
    divergences,
    worst_rows,
    own_divergence,
    poisson,
    embedding,
    corners,
    sweep,
    single_features,
    features,
    decisions,
    chance,
    textbook_models,
    textbook_memory,
    items,
    portfolio,
    backtest,
    sinkhorn,
    imports,
]

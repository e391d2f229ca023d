"""The routes that only large problems take: row screening, working sets and iterative steps."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

import wdro_fw as wdro
import workloads
from flights import load_flights
from oracle import INF, LOSSES, NORMS, assert_certified, disjoint_groups, optimum, sample


def lasso_quantile_optimum(X, y, radius, quantile=0.5):
    """The dual linear program of mean pinball loss + radius * max(q, 1 - q) * l1."""
    n, limit = len(y), radius * max(quantile, 1 - quantile) * len(y)
    balance = sparse.hstack(
        [
            sparse.vstack([sparse.csr_array(X).T, np.ones((1, n))]),
            sparse.eye(X.shape[1] + 1, X.shape[1]),
        ]
    )
    bounds = [(quantile - 1, quantile)] * n + [(-limit, limit)] * X.shape[1]
    cost = np.append(-y, np.zeros(X.shape[1]))
    result = linprog(
        cost, A_eq=balance, b_eq=np.zeros(X.shape[1] + 1), bounds=bounds, method="highs-ipm"
    )
    assert result.success, result.message
    return -result.fun / n


def tall(variant):
    X, y, *_ = workloads.ties(30_000) if variant == "ties" else workloads.dose(30_000)
    if variant == "rounded":
        X, y = X.round(), y.round()
    if variant == "rare dummies":
        rare = np.arange(len(y))[:, None] // 3 == [5, 900, 7000]
        X, y = np.column_stack([X, rare]), y + rare @ [30, -8, 2]
    order = {"sorted by y": np.argsort(y), "sorted by category": np.argsort(X[:, 20])}
    rows = order.get(variant, np.arange(len(y)))
    return X[rows], y[rows]


@pytest.mark.parametrize(("radius", "quantile"), [(0, 0.5), (0.02, 0.9)])
@pytest.mark.parametrize(
    "variant", ["plain", "ties", "rounded", "rare dummies", "sorted by y", "sorted by category"]
)
def test_screening_matches_a_linear_program(variant, radius, quantile):
    X, y = tall(variant)
    model = wdro.GWGLRegressor(radius=radius, loss=wdro.Pinball(quantile), standardize=False)
    assert_certified(model.fit(X, y).solution_, lasso_quantile_optimum(X, y, radius, quantile))
    assert model.solution_.attempts[0].algorithm == "screening"


@pytest.mark.parametrize(
    ("name", "order", "cost"),
    [
        ("epsilon", 1, 1),
        ("huber", 1, 1),
        ("hinge", 1, INF),
        ("hinge", 1, 1),
        ("pinball", INF, 1),
        ("squared", 2, 1),
    ],
)
def test_other_losses_on_many_weighted_rows(name, order, cost):
    loss = LOSSES[name]
    X, y = sample(loss.kind, n=6000, p=3)
    weight = np.random.default_rng(0).integers(0, 3, len(y))
    ball = wdro.Wasserstein("l2", order, cost)
    problem = wdro.Problem(loss.given, (X, y), ambiguity=ball, radius=0.01, sample_weight=weight)
    assert_certified(
        problem.solve("native"), optimum(loss, NORMS["l2"], X, y, 0.01, order, cost, weight)
    )


@pytest.mark.parametrize("as_sparse", [False, True])
@pytest.mark.parametrize("norm_name", ["l1", "l2", "linf", "groups"])
@pytest.mark.parametrize(
    ("name", "order", "cost"),
    [("absolute", 1, INF), ("squared", 2, 1), ("logistic", 1, INF), ("hinge", 1, 2)],
)
def test_far_more_columns_than_rows(name, order, cost, norm_name, as_sparse):
    X, y, groups, *_ = workloads.genes(25, 1100)
    X, loss = X * (abs(X) > 1), LOSSES[name]
    y = np.sign(y) if loss.kind == "margin" else y
    norm = NORMS[norm_name] if norm_name != "groups" else disjoint_groups(groups)
    ball = wdro.Wasserstein(norm.given, order, cost)
    data = (sparse.csr_array(X) if as_sparse else X, y)
    solution = wdro.Problem(loss.given, data, ambiguity=ball, radius=0.05).solve("native")
    assert_certified(solution, optimum(loss, norm, X, y, 0.05, order, cost))


def test_too_many_rows_and_columns_for_any_factorisation():
    rng = np.random.default_rng(0)
    X = sparse.random_array((6500, 6200), density=0.001, random_state=rng, format="csr")
    y = np.sign(X @ rng.standard_normal(6200) + 0.1 * rng.standard_normal(6500))
    solution = wdro.Problem("logistic", (X, y), radius=0.002).solve("native")
    slopes = -y / (1 + np.exp(y * (X @ solution.coef + solution.intercept))) / len(y)
    gradient = X.T @ slopes + 0.002 * solution.coef / np.linalg.norm(solution.coef)
    assert solution.gap <= 1e-6
    assert np.linalg.norm(gradient) < 1e-3 * 0.002


def test_the_full_size_ties_converge():
    X, y, groups, *_ = workloads.ties()
    solution = wdro.GWGLRegressor(groups, 1e-5, standardize=False).fit(X, y).solution_
    # The same problem on its distinct rows is small enough for the oracle.
    rows, counts = np.unique(np.column_stack([X, y]).astype(np.int8), axis=0, return_counts=True)
    assert solution.solver == "native"
    assert_certified(
        solution,
        optimum(
            LOSSES["absolute"],
            disjoint_groups(groups),
            sparse.csr_array(1.0 * rows[:, :-1]),
            rows[:, -1],
            1e-5,
            weight=counts,
        ),
    )


@pytest.mark.parametrize("radius", [0, "auto"])
def test_the_flights_table_converges_dense_and_sparse(radius):
    X, y, groups = load_flights()
    fits = [wdro.GWGLRegressor(groups, radius).fit(rows, y) for rows in (X, sparse.csr_array(X))]
    for fit in fits:
        assert (fit.solution_.solver, fit.solution_.status) == ("native", "optimal")
        sizes = [
            np.sqrt((groups == g).sum())
            * np.linalg.norm((fit.coef_ * fit.feature_scale_)[groups == g])
            for g in set(groups)
        ]
        objective = np.abs(fit.predict(X) - y).mean() + fit.radius_ * sum(sizes)
        assert fit.solution_.objective == pytest.approx(objective, rel=1e-10)
    assert fits[0].solution_.objective == pytest.approx(fits[1].solution_.objective, rel=1e-6)

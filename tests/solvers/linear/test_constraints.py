"""Linear constraints on the coefficients, against programs written in cvxpy."""

from itertools import combinations

import cvxpy as cp
import dask
import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

import wdro_fw as wdro
from oracle import INF, LOSSES, NORMS, LossCase, NormCase, assert_certified, sample, solve
from python_parts import ProxAbsolute, PythonL2

X, Y = sample("residual")
RADIUS = 0.05


def mixed(coef):
    first = coef if coef.ndim == 1 else coef[0]
    return [coef >= -0.1, first[0] >= 0, first[1] <= first[3], cp.sum(first) == 0.5]


def optimum(rows, y, constraints, loss="absolute", norm="l2", order=1, cost=INF, radius=RADIUS):
    loss, norm = LOSSES.get(loss) or loss, NORMS.get(norm) or norm
    outputs = 3 if loss.kind == "multiclass" else 1
    W, b, bound = cp.Variable((outputs, rows.shape[1])), cp.Variable(outputs), cp.Variable()
    stated = list(constraints(W if outputs > 1 else W[0]))
    for vector in [W[j] - W[k] for j, k in combinations(range(outputs), 2)] or [W[0]]:
        dual = norm.dual(vector, 1 / cost if loss.kind == "residual" else 0)
        dual, extra = dual if isinstance(dual, tuple) else (dual, [])
        stated += [dual <= bound, *extra]
    scores = cp.vstack([rows @ W[k] + b[k] for k in range(outputs)]).T
    if outputs > 1:
        own = cp.sum(cp.multiply(np.eye(3)[y], scores), axis=1)
        return solve(cp.mean(cp.log_sum_exp(scores, axis=1) - own) + radius * bound, stated)
    a = y - scores[:, 0] if loss.kind == "residual" else cp.multiply(y, scores[:, 0])
    if order == 2:
        return solve(cp.norm2(a) / len(y) ** 0.5 + radius * bound, stated) ** 2
    if order == INF:
        worse = cp.maximum(loss.of(a - radius * bound), loss.of(a + radius * bound))
        return solve(cp.mean(worse), stated)
    flips = loss.kind == "margin" and cost < INF
    losses = cp.maximum(loss.of(a), loss.of(-a) - cost * bound) if flips else loss.of(a)
    return solve(cp.mean(losses) + radius * loss.lipschitz * bound, stated)


def problem(rows, y, constraints, loss="absolute", norm="l2", order=1, cost=INF, radius=RADIUS):
    loss, norm = LOSSES.get(loss) or loss, NORMS.get(norm) or norm
    ball = wdro.Wasserstein(norm.given, order, cost)
    return wdro.Problem(
        loss.given, (rows, y), ambiguity=ball, radius=radius, constraints=constraints
    )


def checked(*given, **options):
    solution = problem(*given, **options).solve("native")
    assert_certified(solution, optimum(*given, **options))
    assert solution.violation <= 1e-11
    return solution


@pytest.mark.parametrize("norm", ["l1", "l2", "linf", "weighted l2", "groups", "overlapping"])
@pytest.mark.parametrize(
    ("loss", "order", "cost"),
    [
        ("absolute", 1, 2.0),
        ("pinball", INF, 2.0),
        ("huber", 1, INF),
        ("squared", 2, 2.0),
        ("hinge", 1, 0.8),
        ("logistic", 1, INF),
    ],
)
def test_every_form(loss, order, cost, norm):
    coef = checked(*sample(LOSSES[loss].kind), mixed, loss, norm, order, cost).coef
    assert coef.min() >= -0.1
    assert all(value in (0, -0.1) or min(abs(value), value + 0.1) > 1e-7 for value in coef)


@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize("constraints", [mixed, lambda W: [W >= 1, W[2] <= 1.2]])
def test_several_classes(constraints, norm):
    checked(*sample("multiclass"), constraints, "multiclass", norm)


def test_parts_written_in_python(monkeypatch):
    monkeypatch.setitem(LOSSES, "own", LossCase(ProxAbsolute(), cp.abs))
    monkeypatch.setitem(NORMS, "own", NormCase(PythonL2(), NORMS["l2"].dual, None))
    checked(X, Y, mixed, "own", "own")


def test_a_divergence_ball():
    coef, b, level, top = cp.Variable(6), cp.Variable(), cp.Variable(), cp.Variable()
    losses = cp.abs(Y - X @ coef - b)
    # A tenth of the mass moves from the least losses to the largest.
    worst = 0.1 * top + 0.9 * level + cp.mean(cp.pos(losses - level))
    solution = wdro.Problem(
        "absolute", (X, Y), ambiguity="tv", radius=0.1, constraints=mixed
    ).solve("native")
    assert_certified(solution, solve(worst, [losses <= top, *mixed(coef)]))


@pytest.mark.parametrize("unit", [1e-8, 1, 1e10])
def test_the_units_of_a_constraint_or_of_the_response_change_nothing(unit):
    expected = optimum(X, Y, lambda b: [b >= 0.1, cp.sum(b) == 1])
    rows = problem(X, Y, lambda b: [unit * b >= 0.1 * unit, unit * cp.sum(b) == unit])
    assert_certified(rows.solve("native"), expected)
    solution = problem(X, unit * Y, lambda b: [b >= 0.1 * unit, cp.sum(b) == unit]).solve("native")
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(unit * expected, rel=1e-6, abs=0)
    assert solution.coef.min() == 0.1 * unit


@pytest.mark.parametrize(
    "constraints",
    [
        lambda b: [cp.sum(b) >= 1, cp.sum(b) <= 1, b[0] >= 0.3, 3 * b[0] <= 0.9],
        lambda b: [cp.sum(b) == 1, 2 * cp.sum(b) == 2, b >= 0, b >= 0, b[0] + b[1] >= 0],
        lambda b: [b >= 0, cp.sum(b) <= 0],
        lambda b: [X @ b >= 0],
        lambda b: [b == np.arange(6.0)],
        lambda b: [b >= -INF],
        lambda b: [],
    ],
)
def test_redundant_and_degenerate_constraints(constraints):
    checked(X, Y, constraints)


def test_an_order_that_binds_down_to_zero_gives_exact_zeros():
    y = X[:, 5] - 3 * X[:, :5].sum(axis=1)
    coef = checked(X, y, lambda b: [b[0] >= 0, cp.diff(b) >= 0]).coef
    assert (coef[:4] == 0).all()


def test_constant_and_left_out_columns():
    rows = np.column_stack([X[:, :5], np.full(40, 7.0)])
    assert checked(rows, Y, lambda b: [b[5] >= 2, b[5] + b[0] == 1]).coef[5] >= 2
    ball = wdro.Wasserstein(wdro.GroupNorm(list("aabbbc"), [1, 1, INF]), target_cost=INF)

    def without_the_last(constraints):
        return wdro.Problem("absolute", (X, Y), ambiguity=ball, radius=0.1, constraints=constraints)

    coef = without_the_last(lambda b: [b >= 0, cp.sum(b) == 1]).solve("native").coef
    assert (coef[5], coef.sum()) == (0, pytest.approx(1, rel=1e-11))
    with pytest.raises(wdro.InfeasibleError):
        without_the_last(lambda b: b >= 1).solve("native")


def test_no_false_bound_where_a_free_coefficient_works_a_long_lever():
    rows = np.column_stack([X[:, :5], np.ones(40)])
    free = optimum(rows, Y, lambda b: [], radius=0)
    solution = problem(rows, Y, lambda b: b[0] + 1e-13 * b[5] >= 5, radius=0)
    with pytest.warns(Warning, match="inaccurate"):
        assert solution.solve("native").lower_bound <= free


def test_no_false_bound_on_nearly_collinear_columns():
    rows = np.column_stack([X[:, 0], X[:, 0] + 1e-12 * Y])
    with pytest.warns(Warning, match="inaccurate"):
        solution = problem(rows, Y, lambda b: b[1] >= 0, radius=0).solve("native")
    assert solution.lower_bound == 0


@pytest.mark.parametrize("unit", [1e-8, 1, 1e10])
def test_infeasible_constraints(unit):
    for constraints in (
        lambda b: [b >= unit, cp.sum(b) <= 5 * unit],
        lambda b: [b >= unit, b[0] <= 0],
        lambda b: [cp.sum(b) == unit, cp.sum(b) == 2 * unit],
    ):
        with pytest.raises(wdro.InfeasibleError, match="infeasible"):
            problem(X, Y, constraints).solve()


def test_other_convex_constraints_go_to_cvxpy():
    solution = problem(X, Y, lambda b: cp.norm1(b) <= 0.5).solve()
    assert solution.solver == "cvxpy"
    assert "only constraints that are linear" in solution.reason
    assert solution.objective == pytest.approx(optimum(X, Y, lambda b: [cp.norm1(b) <= 0.5]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("constraints", "status"),
    [
        (lambda b: b >= 0, "no_minimizer"),
        (lambda b: b >= 3, "no_minimizer"),
        (lambda b: b <= 0, "optimal"),
        (lambda b: b <= 1e4, "optimal"),
    ],
)
def test_separable_classes_lack_a_minimiser_only_along_an_open_direction(constraints, status):
    rows = np.linspace(-1, 1, 20)[:, None]
    separable = problem(rows, np.sign(rows[:, 0]), constraints, "logistic", radius=0)
    assert separable.solve("native").status == status


def test_many_rows_in_every_kind_of_array():
    rows, y = sample("residual", n=8000)
    # The dual of non-negative least absolute deviations.
    dual = linprog(-y, rows.T, np.zeros(6), np.ones((1, y.size)), [0], bounds=(-1, 1))
    with dask.config.set(scheduler="synchronous"):
        for given in (rows, sparse.csr_array(rows), da.from_array(rows, (3000, 6))):
            solution = problem(given, y, lambda b: b >= 0, radius=0).solve("native")
            assert_certified(solution, -dual.fun / y.size)
            assert solution.coef.min() == 0


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_more_columns_than_rows(norm):
    rows, y = sample("residual", n=20, p=200)
    checked(rows, y, lambda b: [b >= 0, cp.sum(b) == 1], norm=norm)
    checked(rows, y, lambda b: [cp.diff(b[:40]) >= 0], norm=norm)


def test_a_path_starts_each_radius_from_the_last():
    radii = np.geomspace(0.3, 0.01, 8)
    path = problem(X, Y, mixed).path(radii, "native")
    for radius, solution in zip(path.radii, path.solutions, strict=True):
        assert_certified(solution, optimum(X, Y, mixed, radius=radius))

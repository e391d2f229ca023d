"""Whichever solver runs, "optimal" is said only of a decision that is."""

import itertools
import math
import subprocess
import sys

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog
from sklearn.exceptions import ConvergenceWarning

import decision_soak
import wdro_fw as wdro
from compare import assert_allclose
from wdro_fw.cones.judge import Answer
from wdro_fw.cones.least_norm import least_solution
from wdro_fw.cones.violation import violation
from wdro_fw.solvers.backends import runners

SOLVERS = ["native", "cvxpy"]


def shortage(supply, cost, penalty):
    return wdro.MaxAffine([penalty, 0], [cost - penalty * supply, cost])


def sales(order):
    return wdro.MaxAffine([-5, 0], [2 * order, -3 * order])


def certified(problem, solver="auto"):
    solution = problem.solve(solver)
    assert solution.status == "optimal"
    assert max(solution.gap, solution.violation) <= 1e-6
    return solution


@pytest.mark.parametrize("solver", SOLVERS)
def test_quadratic_costs_in_megawatts(solver):
    x = cp.Variable(2, nonneg=True)
    loss = shortage(cp.sum(x), np.array([0.1, 0.2]) @ cp.square(x), 1000)
    solution = certified(wdro.Problem(loss, [270, 300], radius=1), solver)
    assert solution.lower_bound <= 7000 * (1 + 1e-12)
    assert solution.objective == pytest.approx(7000, rel=1e-6)
    assert_allclose(x.value, [200, 100], rtol=1e-3)  # the root of the gap


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("penalty", [1e2, 1e5, 1e7])
def test_a_penalty_that_dwarfs_the_costs(penalty, solver):
    x = cp.Variable(2, nonneg=True)
    loss = shortage(cp.sum(x), np.array([0.01, 0.02]) @ x, penalty)
    solution = certified(wdro.Problem(loss, [80, 120], radius=0, constraints=[x <= 100]), solver)
    assert_allclose([*x.value, solution.objective], [100, 20, 1.4], rtol=1e-5)


def test_sources_with_fixed_costs():
    x, used = cp.Variable(3, nonneg=True), cp.Variable(3, boolean=True)
    price, fixed, capacity = np.array([[2, 3, 1.5], [1e6, 5e5, 2e6], [1e6, 9e5, 1.5e6]])
    loss = shortage(cp.sum(x), price @ x + fixed @ used, 1e8)
    limits = [x <= cp.multiply(capacity, used)]
    solution = certified(wdro.Problem(loss, [8e5, 1e6, 1.2e6, 1.4e6], radius=0, constraints=limits))
    least = min(
        fixed @ u
        + linprog(price, -np.ones((1, 3)), [-1.4e6], bounds=np.c_[0 * u, capacity * u]).fun
        for u in map(np.array, itertools.product([0, 1], repeat=3))
        if capacity @ u >= 1.4e6
    )
    assert solution.objective == pytest.approx(least)


@pytest.mark.parametrize("budget", [1e3, 1e5, 1e8])
def test_a_portfolio_in_whole_shares(budget):
    rng = np.random.default_rng(0)
    returns, prices = rng.normal(0.03, 0.05, (60, 5)), rng.uniform(20, 300, 5)
    shares, level = cp.Variable(5, integer=True), cp.Variable()
    held = cp.multiply(prices, shares)
    limits = [shares >= 0, cp.sum(held) <= budget]
    worst = cp.maximum(-returns @ held + level, -6 * returns @ held - 4 * level)
    plain = cp.Problem(cp.Minimize(cp.mean(worst) + 6e-3 * cp.max(held)), limits)
    expected = plain.solve(cp.HIGHS, mip_rel_gap=1e-6)
    loss, ball = wdro.MaxAffine([-held, -6 * held], [level, -4 * level]), wdro.Wasserstein("l1")
    problem = wdro.Problem(loss, returns, ambiguity=ball, radius=1e-3, constraints=limits)
    assert certified(problem).objective == pytest.approx(expected, rel=2e-6)
    assert (shares.value == shares.value.round()).all()


@pytest.mark.parametrize("samples", [[30, 40, 50], [25, 35, 45]])
def test_a_finite_set(samples):
    order, choices = cp.Variable(), np.array([10, 25, 60])
    limits = [cp.FiniteSet(order, choices)]
    solution = certified(wdro.Problem(sales(order), samples, radius=0, constraints=limits))
    costs = 2 * choices - 5 * np.minimum.outer(choices, samples).mean(axis=1)
    assert (order.value, solution.objective) == pytest.approx((choices[costs.argmin()], min(costs)))


def test_only_the_marked_entries_are_whole():
    x = cp.Variable(2, integer=[(0,)])
    certified(wdro.Problem(sales(cp.sum(x)), [30, 40], radius=0.1, constraints=[x <= [1.5, 2.2]]))
    assert_allclose(x.value, [1, 2.2])


def test_a_power_cone_in_tens_of_millions():
    order = cp.Variable()
    limits = [cp.power(order, 1.5, approx=False) <= 2e7**1.5]
    certified(wdro.Problem(sales(order), [3e7, 4e7, 5e7], radius=0, constraints=limits))
    assert order.value == pytest.approx(2e7)


@pytest.mark.slow
def test_a_problem_sent_to_a_fresh_process():
    script = """
import cvxpy as cp, joblib, wdro_fw as wdro
x = cp.Variable(2, nonneg=True)
cost = [0.1, 0.2] @ cp.square(x)
loss = wdro.MaxAffine([1000, 0], [cost - 1000 * cp.sum(x), cost])
problem = wdro.Problem(loss, [270, 300], radius=1, constraints=[x <= 250])
for solution in joblib.Parallel(2)(joblib.delayed(problem.solve)(s) for s in ["native", "cvxpy"]):
    print(solution.objective, *solution.value(x).round(1))
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert_allclose(np.array(output.split(), float), [7000, 200, 100] * 2, rtol=1e-6)


@pytest.mark.parametrize("tail", [1 / 60, 1e-8, 1e-12])
def test_a_tail_thinner_than_one_row_is_the_worst_row(tail):
    returns, x = np.random.default_rng(0).normal(0.01, 0.05, (60, 5)), cp.Variable(5, nonneg=True)
    objective = cp.Minimize(cp.mean(-returns @ x) + 10 * cp.max(-returns @ x))
    expected = cp.Problem(objective, [cp.sum(x) == 1]).solve(cp.CLARABEL)
    assert wdro.Portfolio(0, tail=tail).fit(returns).solution_.objective == pytest.approx(expected)


ATTRIBUTES = {
    "pos": lambda: (q := cp.Variable(pos=True), [q <= 35]),
    "neg": lambda: (-cp.Variable(neg=True), []),
    "bounds": lambda: (cp.Variable(bounds=[1, 33]), []),
    "diag": lambda: (cp.trace(m := cp.Variable((2, 2), diag=True)), [m <= 17]),
    "sparse": lambda: (cp.sum(m := cp.Variable((2, 2), sparsity=[(0,), (1,)])), [cp.sum(m) <= 34]),
    "PSD": lambda: ((m := cp.Variable((2, 2), PSD=True))[0, 1], [cp.trace(m) <= 70]),
    "exp": lambda: (q := cp.Variable(), [cp.exp(q / 10) <= 30]),
    "entropy": lambda: (40 * cp.sum(q := cp.Variable(2)), [cp.sum(cp.entr(q)) >= 0.73]),
    "log_det": lambda: (
        -(m := cp.Variable((2, 2), PSD=True))[0, 0] + 40,
        [cp.log_det(m) >= 4, m <= 9],
    ),
}


@pytest.mark.filterwarnings("ignore:Reading from a sparse")
@pytest.mark.parametrize("solver", ["auto", "cvxpy", "SCS"])
@pytest.mark.parametrize("name", ATTRIBUTES)
def test_variables_and_cones_of_each_kind_agree_with_plain_cvxpy(name, solver):
    order, limits = ATTRIBUTES[name]()
    demand = np.array([30, 40, 50])
    cost = cp.mean(cp.maximum(2 * order - 5 * demand, -3 * order)) + 5 * 0.1
    expected = cp.Problem(cp.Minimize(cost), limits).solve(cp.CLARABEL)
    problem = wdro.Problem(sales(order), demand, radius=0.1, constraints=limits)
    assert certified(problem, solver).objective == pytest.approx(expected, rel=1e-6)
    assert cost.value == pytest.approx(expected, rel=1e-6)


def test_what_cannot_be_evaluated_is_refused_by_name():
    x, s, z = cp.Variable(), cp.Variable(nonneg=True), cp.Variable(complex=True)
    inner = cp.Problem(cp.Minimize(cp.abs(x - s)), [s <= 1])
    for cost, name in [
        (cp.abs(z), "complex"),
        (cp.perspective(cp.square(x), s), "perspective"),
        (cp.transforms.partial_optimize.partial_optimize(inner, [s]), "partial_optimize"),
    ]:
        with pytest.raises(ValueError, match=name):
            wdro.Problem(shortage(x, cost, 5), [1, 2], radius=1).solve()


def test_an_integer_with_no_whole_number_between_its_bounds():
    n = cp.Variable(integer=True)
    for limits in ([n >= 0.2, n <= 0.8], [3 * n == 1], [cp.abs(n - 0.5) <= 0.3]):
        with pytest.raises(wdro.InfeasibleError):
            wdro.Problem(sales(n), [30, 40], radius=0, constraints=limits).solve()


@pytest.mark.parametrize("order", [1, math.inf])
def test_integers_in_the_l2_ball_with_constant_slopes(order):
    n, samples = cp.Variable(integer=True), np.random.default_rng(0).gamma(4, 5, (20, 2))
    loss, ball = wdro.MaxAffine([[-3, -4], [0, 0]], [2 * n, -3 * n]), wdro.Wasserstein("l2", order)
    solution = certified(wdro.Problem(loss, samples, ambiguity=ball, radius=0.5))
    whole, inside = np.arange(100)[:, None], 2.5 * (order > 1)
    costs = np.maximum(2 * whole - samples @ [3, 4] + inside, -3 * whole).mean(axis=1)
    assert solution.objective == pytest.approx(costs.min() + 2.5 - inside)


def test_a_growth_rate_that_is_too_small():
    x = cp.Variable()
    loss = wdro.ConvexLoss(lambda xi: 10 * cp.abs(xi[:, 0] - x), 1)
    with pytest.raises(ValueError, match="growth_rate"):
        wdro.Problem(loss, [1, 2, 4], radius=1).solve()


@pytest.mark.parametrize("solver", [*SOLVERS, "CLARABEL", "HIGHS", "SCS", "scipy", "OSQP"])
def test_every_backend_gives_the_decision_and_its_prices(solver):
    x = cp.Variable(2, nonneg=True)
    limits = [x[0] <= 20, x[1] == 15]
    problem = wdro.Problem(sales(cp.sum(x)), [30, 40, 50], radius=1, constraints=limits)
    assert certified(problem, solver).objective == pytest.approx(70 - 5 * 100 / 3 + 5)
    assert_allclose([limit.dual_value for limit in limits], [4 / 3, 4 / 3], rtol=1e-4)


def test_a_backend_that_cannot_serve_is_named():
    x = cp.Variable()
    problem = wdro.Problem(shortage(x, cp.square(x), 5), [1, 2], radius=1)
    with pytest.raises(ValueError, match="HIGHS takes only linear"):
        problem.solve("HIGHS")
    with pytest.raises(ValueError, match=r"installed.*CLARABEL"):
        problem.solve(wdro.CvxpySolver("MOSEK"))


@pytest.mark.parametrize("fault", ["decision", "multipliers"])
def test_a_solver_that_lies_is_not_believed(fault, monkeypatch):
    honest = runners.by_clarabel

    def lying(program, settings):
        answer = honest(program, settings)
        x, y = answer.x * (0.9 if fault == "decision" else 1), answer.multipliers.y
        noise = np.random.default_rng(0).uniform(0, 2, y.size) if fault == "multipliers" else 1
        return Answer("solved", x, type(answer.multipliers)(y * noise))

    monkeypatch.setattr(runners, "by_clarabel", lying)
    x = cp.Variable(2, nonneg=True)
    loss = shortage(cp.sum(x), np.array([0.1, 0.2]) @ cp.square(x), 1000)
    with pytest.warns(ConvergenceWarning):
        solution = wdro.Problem(loss, [270, 300], radius=1).solve("CLARABEL", tol=1e-9)
        assert solution.status != "optimal"
    cost = [0.1, 0.2] @ x.value**2 + 1000 * np.maximum([270, 300] - x.value.sum(), 0).mean()
    assert solution.objective == pytest.approx(cost + 1000, rel=1e-12)
    assert solution.lower_bound is None or solution.lower_bound <= 7000 * (1 + 1e-12)


BREACHES = {
    "<=": (lambda x: x <= [4, 10], 2 / 10),
    ">=": (lambda x: x >= [6, 24], 16 / 32),
    "== from above": (lambda x: cp.sum(x) == 10, 4 / 24),
    "== from below": (lambda x: cp.sum(x) == 18, 4 / 32),
    "a difference": (lambda x: 1e9 * (x[0] - x[1]) >= 0, 2 / 14),
    "a square": (lambda x: cp.sum_squares(x) <= 50, 50 / 350),
    "a cone": (lambda x: cp.SOC(cp.Constant(5), x), 2.5 * 2**0.5 / 8),
    "semidefinite": (lambda x: cp.diag(x) >> 7 * np.eye(2), 1 / 15),
    "a finite set": (lambda x: cp.FiniteSet(x, [6, 10]), 2 / 10),
    "none": (lambda x: x <= [6, 9], 0),
}


@pytest.mark.parametrize("name", BREACHES)
def test_a_breach_is_measured_against_its_own_terms(name):
    x, (make, expected) = cp.Variable(2, value=[6, 8]), BREACHES[name]
    assert violation([make(x)]) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("excess", [1e-4, 2e-4, 4e-4, 1])
def test_constraints_that_barely_contradict_each_other(excess):
    total = cp.sum(cp.Variable(2, nonneg=True))
    limits = [total <= 10, total >= 10 + excess]
    with pytest.raises(wdro.InfeasibleError):
        wdro.Problem(sales(total), [30, 40], radius=1, constraints=limits).solve()


def test_an_unfinished_decision_reports_its_breach():
    x = cp.Variable(2, nonneg=True)
    limit = x @ [1, 2] >= 300
    problem = wdro.Problem(sales(cp.sum(x)), [30, 40], radius=1, constraints=[limit])
    with pytest.warns(ConvergenceWarning):
        solution = problem.solve("native", max_iter=1)
    reached = x.value @ [1, 2]
    assert solution.violation == pytest.approx((300 - reached) / (300 + reached))
    assert solution.violation > 0.01


def test_a_quadratic_cost_that_leaves_a_way_down():
    returns, x = np.random.default_rng(0).normal(0.01, 0.05, (4, 6)), cp.Variable(6)
    singular = cp.sum_squares((returns - returns.mean(axis=0)) @ x)
    for cost in (singular, x[0] + cp.square(x[0] - x[1])):
        loss = wdro.MaxAffine([-x], [cost])
        with pytest.raises(wdro.UnboundedError):
            wdro.Problem(loss, returns, radius=0, constraints=[cp.sum(x) == 1]).solve()


@pytest.mark.parametrize("curvature", [1e-6, 1e-12, 1e-18])
def test_a_far_optimum_is_not_called_unbounded(curvature):
    x = cp.Variable()
    loss = wdro.MaxAffine([-x], [curvature * cp.square(x)])
    solution = certified(wdro.Problem(loss, [0.5, 1.5], radius=0))
    assert solution.objective == pytest.approx(-0.25 / curvature)


@pytest.mark.parametrize(("steps", "solver"), [(40, "native"), (250, "cvxpy")])
def test_a_long_chain_of_equations(steps, solver):
    state, push = cp.Variable((2, steps + 1)), cp.Variable((1, steps))
    moved = np.array([[1, 0.1], [0, 1]]) @ state[:, :-1] + np.array([[0.005], [0.1]]) @ push
    limits = [state[:, 1:] == moved, state[:, 0] == [3, 0]]
    cost = cp.sum_squares(state) + 0.1 * cp.sum_squares(push)
    miss = cp.mean(cp.abs(np.array([-0.3, 0.1, 0.4]) + state[0, -1]))
    expected = cp.Problem(cp.Minimize(cost + miss + 0.1), limits).solve(cp.CLARABEL)
    loss = wdro.MaxAffine([1, -1], [cost + state[0, -1], cost - state[0, -1]])
    solution = certified(wdro.Problem(loss, [-0.3, 0.1, 0.4], radius=0.1, constraints=limits))
    assert (solution.solver, solution.objective) == (solver, pytest.approx(expected))


@pytest.mark.parametrize("radius", [60, 100])
def test_an_adversary_who_can_take_all_demand_away(radius):
    ball = wdro.Wasserstein(order=2, support=wdro.Box(lower=0))
    demand = np.random.default_rng(0).gamma(4, 10, (20, 2))
    model = wdro.Newsvendor(5, 2, radius, ambiguity=ball).fit(demand)
    assert_allclose([*model.quantity_, model.solution_.objective], 0, atol=1e-7)


def test_a_divergence_ball_that_holds_every_reweighting():
    order = cp.Variable(nonneg=True)
    loss = shortage(order, 2 * order - cp.log1p(order), 5)
    solution = certified(wdro.Problem(loss, [30, 40, 50], ambiguity="kl", radius=20))
    assert solution.objective == pytest.approx(100 - math.log(51))


@pytest.mark.parametrize("order", [1, 2, math.inf])
def test_a_regression_with_a_support_has_a_bound(order):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 1, (30, 2))
    ball = wdro.Wasserstein(order=order, support=wdro.Box([0, 0, -5], [1, 1, 5]))
    data = X, X @ [1, -2] + rng.normal(0, 0.2, 30)
    problem = wdro.Problem("absolute", data, ambiguity=ball, radius=0.2)
    solution = certified(problem)
    assert problem.worst_case(solution).expected_loss == pytest.approx(solution.objective, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(150))
def test_part_of_the_soak(seed):
    assert decision_soak.verdict(seed).startswith("optimal")


@pytest.mark.parametrize("has_solution", [True, False])
def test_a_large_repair_is_the_least_squares_solution(has_solution):
    # Second differences are too ill-conditioned for a few iterations.
    matrix = sparse.diags_array([1.0, -2.0, 1.0], offsets=[0, 1, 2], shape=(300, 302)).tocsr()
    matrix = sparse.vstack([matrix if has_solution else sparse.eye_array(300, 302)] * 2, "csr")
    target = np.tile(np.random.default_rng(0).standard_normal(300), 2)
    target[0] += not has_solution
    expected = np.linalg.lstsq(matrix.toarray(), target)[0]
    found = least_solution(matrix, target)
    assert np.abs(found - expected).max() <= 1e-5 * np.abs(expected).max()

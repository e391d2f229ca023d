"""The record of what ran, and the errors and limits that end a chain."""

import logging
import time

import cvxpy as cp
import numpy as np
import pytest

import wdro_fw as wdro
from oracle import sample
from transport_oracle import assert_in_ball
from wdro_cressie_read import CressieRead

DEMAND = np.random.default_rng(0).gamma(1.2, 10, (30, 6))
IN_A_BOX = wdro.Wasserstein("l2", order=2, support=wdro.Box(lower=0))


def ordering(items, **options):
    order = cp.Variable(items, nonneg=True)
    loss = 2 * cp.sum(order) - 5 * cp.sum(cp.minimum(order, wdro.Uncertain(items)))
    return wdro.Problem(loss, DEMAND[:, :items], **options)


def route(solution):
    return [(attempt.algorithm, attempt.status) for attempt in solution.attempts]


def test_a_support_that_binds_takes_a_second_program():
    solution = ordering(6, ambiguity=IN_A_BOX, radius=5).solve()
    assert route(solution)[0] == ("interior point", "superseded")
    assert route(solution)[-1] == ("Clarabel", "optimal")
    assert "support binds" in solution.attempts[1].reason
    assert solution.attempts[-1].gap <= 1e-6
    assert all(attempt.seconds > 0 for attempt in solution.attempts)


def test_each_radius_of_a_path_has_its_own_attempts():
    path = ordering(1, ambiguity=IN_A_BOX).path([0, 20])
    assert route(path.solutions[0]) == [("interior point", "optimal")]
    assert route(path.solutions[1])[-1] == ("Clarabel", "optimal")


def test_an_uncertain_constraint_keeps_the_native_solver():
    weights, xi = cp.Variable(6, nonneg=True), wdro.Uncertain(6)
    limits = [cp.sum(weights) == 1, wdro.expectation(xi @ weights) >= 12]
    problem = wdro.Problem(wdro.cvar(-xi @ weights, 0.2), DEMAND, radius=0.5, constraints=limits)
    assert route(solution := problem.solve()) == [("interior point", "optimal")]
    assert solution.objective == pytest.approx(problem.solve("CLARABEL").objective, rel=1e-5)


def test_integers_name_their_search():
    x = cp.Variable(integer=True)
    solution = wdro.Problem(cp.abs(wdro.Uncertain() - x), [0.4, 1.3, 1.4], radius=0).solve()
    assert route(solution)[-1] == ("branch and bound", "optimal")
    assert "no integer variables" in solution.attempts[0].reason


def test_a_linear_model_names_its_solver_and_the_witness():
    X, y = sample("residual")
    assert route(wdro.DRORegressor().fit(X, y).solution_) == [("augmented Lagrangian", "optimal")]
    attempts = wdro.DRORegressor(solver="SCS").fit(X, y).solution_.attempts
    assert (attempts[0].algorithm, attempts[-1].reason) == ("SCS", "it bounds the answer of SCS")


def test_attempts_are_logged_and_printed_but_not_saved(caplog, capsys, tmp_path):
    with caplog.at_level(logging.INFO, "wdro_fw"):
        (attempt,) = ordering(1, radius=1).solve(verbose=True).attempts
    assert caplog.messages == [str(attempt)] == capsys.readouterr().out.splitlines()
    wdro.save(model := wdro.Newsvendor(5, 2, 1).fit(DEMAND), tmp_path / "model")
    assert model.solution_.attempts and wdro.load(tmp_path / "model").solution_.attempts == ()


@pytest.mark.parametrize("radius", ["cv", 0.01])
@pytest.mark.parametrize("model", [wdro.Newsvendor(5, 2), wdro.Portfolio()], ids=repr)
def test_ready_made_decisions_take_a_solver(model, radius):
    expected = model.set_params(radius=radius, solver="auto").fit(DEMAND / 1000).solution_
    found = model.set_params(solver="HIGHS", tol=1e-8, n_threads=1).fit(DEMAND / 1000).solution_
    assert route(found)[-1] == ("HiGHS", "optimal")
    assert (found.objective, found.gap <= 1e-8) == (pytest.approx(expected.objective), True)


@pytest.mark.parametrize("ball", [wdro.Wasserstein("l2"), IN_A_BOX], ids=repr)
def test_a_newsvendor_is_its_expression(ball):
    model = wdro.Newsvendor(5, 2, 5, ambiguity=ball).fit(DEMAND)
    expected = ordering(6, ambiguity=ball, radius=5).solve()
    assert (model.solution_.status, expected.status) == ("optimal", "optimal")
    assert model.solution_.objective == pytest.approx(expected.objective)


@pytest.mark.parametrize("support", [None, wdro.Box(lower=0)])
@pytest.mark.parametrize("order", [2, np.inf])
def test_the_worst_case_of_a_sum_over_items_reaches_the_objective(order, support):
    norm = wdro.Lp(order)
    problem = ordering(6, ambiguity=wdro.Wasserstein(norm, order, support=support), radius=3)
    worst = problem.worst_case(solution := problem.solve())
    assert_in_ball(worst, DEMAND, f"l{order}", order, 3, support)
    assert (solution.status, worst.attained) == ("optimal", True)
    assert worst.expected_loss == pytest.approx(solution.objective, rel=1e-5)


def test_a_plugin_divergence_is_cross_validated_with_radius_zero():
    x = cp.Variable()
    loss = wdro.ConvexLoss(lambda rows: cp.abs(rows[:, 0] - x), 1)
    problem = wdro.Problem(loss, DEMAND[:, :1], ambiguity=CressieRead(), radius=[0, 0.1], cv=2)
    assert problem.solve().status == "optimal"
    assert np.isfinite(problem.radius_search.losses).all()


def test_a_safe_form_that_alone_is_infeasible_says_so():
    x, xi = cp.Variable(), wdro.Uncertain()

    def solve(exact):
        limits = [wdro.probability(xi <= x, exact=exact) >= 0.8, x <= 8.3]
        return wdro.Problem(x, np.arange(10), radius=1e-3, constraints=limits).solve()

    with pytest.raises(wdro.InfeasibleError, match=r"safe form.*exact=True"):
        solve(False)
    assert solve(True).status == "optimal"


@pytest.mark.parametrize("ambiguity", ["wasserstein", "kl", IN_A_BOX], ids=repr)
def test_a_stage_that_never_has_a_solution_is_infeasible_and_not_unbounded(ambiguity):
    x, y, xi = cp.Variable(), cp.Variable(), wdro.Uncertain(2)
    stage = wdro.Recourse(y, [y >= x, np.array([0, 0]) * y >= xi - 20], y)
    with pytest.raises(wdro.InfeasibleError):
        wdro.Problem(
            x + wdro.cvar(stage, 0.3), DEMAND[:, :2], ambiguity=ambiguity, radius=0
        ).solve()


def test_a_proof_of_infeasibility_may_lean_on_bounds():
    x, y, xi = cp.Variable(), cp.Variable(bounds=[1, 3]), wdro.Uncertain()
    limits = [cp.abs(x) <= 5, wdro.expectation(wdro.Recourse(y, [x + 2 * y >= xi], y)) <= 2]
    with pytest.raises(wdro.InfeasibleError):
        wdro.Problem(cp.abs(x - xi), DEMAND[:, 0], radius=0, constraints=limits).solve()


def test_a_stage_must_have_a_solution_far_out_at_order_two():
    x, y, xi = cp.Variable(), cp.Variable(), wdro.Uncertain()
    loss, ball = x + wdro.Recourse(y, [y >= xi, y <= x], y), wdro.Wasserstein(order=2)
    with pytest.raises(ValueError, match="no solution once xi goes far enough"):
        wdro.Problem(loss, DEMAND[:, 0], ambiguity=ball, radius=0.01).solve()


def test_second_stages_are_not_valued_long_past_the_deadline(monkeypatch):
    """The clock gains a hundredth of a second at each look."""
    looks = []

    def clock():
        looks.append(None)
        return len(looks) / 100

    x, y, xi = cp.Variable(nonneg=True), cp.Variable(nonneg=True), wdro.Uncertain()
    loss = x + wdro.Recourse(3 * y, [x + y >= xi], y)
    problem = wdro.Problem(loss, np.linspace(0, 1, 2000), radius=0)
    monkeypatch.setattr(time, "monotonic", clock)
    with pytest.raises(wdro.SolverError, match="within time_limit"):
        problem.solve(time_limit=2)
    assert len(looks) / 100 < 1.5 * 2 + 1

import re

import cvxpy as cp
import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.model_selection import TimeSeriesSplit

import dispatch_with_wind
import model_oracle as oracle
import peers
import wdro_fw as wdro
import workloads
from compare import assert_allclose
from model_oracle import Ball

DEMAND = np.random.default_rng(0).gamma(6, 5, (200, 3))
x, xi, cost = cp.Variable(3, nonneg=True), wdro.Uncertain(3), np.array([1.0, 2, 3])


def problem(*constraints, radius=0.1, samples=DEMAND, **options):
    return wdro.Problem(cost @ x, samples, radius=radius, constraints=constraints, **options)


@pytest.mark.parametrize("radius", [0, 0.05])
def test_adding_pairs_as_they_are_breached_gives_the_whole_program(radius):
    data = workloads.supply(400, 4, 12)
    flows = cp.Variable(data.cost.shape, nonneg=True)
    served = wdro.probability(wdro.Uncertain(12) <= cp.sum(flows, axis=0)) >= 0.95
    limits = [cp.sum(flows, axis=1) <= data.capacity, served]
    total = cp.sum(cp.multiply(data.cost, flows))
    solution = wdro.Problem(total, data.demand, radius=radius, constraints=limits).solve()
    assert solution.objective == pytest.approx(peers.cvxpy_supply(*data, 0.05, radius))
    distances = (flows.value.sum(axis=0) - data.demand).min(axis=1)
    (report,) = solution.constraints
    assert 1 - report.probability == pytest.approx(
        oracle.worst_failure(distances + 1e-9, Ball(radius))
    )
    assert (report.position, report.slack) == (1, pytest.approx(report.probability - 0.95))


@pytest.mark.parametrize("ambiguity", ["wasserstein", "kl", "chi2", "tv"])
def test_the_exact_form_uses_all_the_risk_that_the_safe_one_leaves(ambiguity):
    safe, exact = (
        problem(
            wdro.probability(xi <= x, exact=exact) >= 0.8,
            radius=0.01,
            samples=DEMAND[:40],
            ambiguity=ambiguity,
        ).solve()
        for exact in (False, True)
    )
    assert exact.objective < safe.objective
    assert (
        0.8 - 1e-6 <= exact.constraints[0].probability < min(0.84, safe.constraints[0].probability)
    )
    bounds = wdro.event_probability(
        wdro.Box(upper=exact.value(x) + 1e-7), DEMAND[:40], ambiguity=ambiguity, radius=0.01
    )
    assert bounds.smallest == pytest.approx(exact.constraints[0].probability, abs=1e-5)


@pytest.mark.parametrize("exact", [False, True])
def test_weights_count_as_repeated_samples(exact):
    counts, served = np.arange(20) % 3, wdro.probability(xi <= x, exact=exact) >= 0.8
    weighted = problem(served, samples=DEMAND[:20], sample_weight=counts).solve()
    repeated = problem(served, samples=DEMAND[:20].repeat(counts, axis=0)).solve()
    assert weighted.objective == pytest.approx(repeated.objective)


def test_individual_constraints_have_an_adversary_each():
    problem(*(wdro.probability(xi[j] <= x[j]) >= 0.9 for j in range(3))).solve()
    assert_allclose(x.value, np.sort(DEMAND, axis=0)[-20:].mean(axis=0) + 0.1 / 0.1, rtol=1e-6)
    joint = x.value.copy()
    solution = problem(wdro.cvar(xi - x, 0.1) <= 0).solve()
    assert_allclose(x.value, joint, rtol=1e-6)
    assert_allclose([report.price for report in solution.constraints], cost, rtol=1e-5)


def test_slopes_that_depend_on_the_decision_are_safe_and_reported_truly():
    returns = np.random.default_rng(0).normal([0.01, 0.03, 0.06], [0.01, 0.05, 0.1], (100, 3))
    limits = [cp.sum(x) == 1, wdro.probability(xi @ x >= -0.05) >= 0.9]
    solution = wdro.Problem(-xi @ x, returns, radius=0.002, constraints=limits).solve()
    distances = (returns @ x.value + 0.05) / np.linalg.norm(x.value)
    failure = oracle.worst_failure(distances, Ball(0.002))
    assert 1 - solution.constraints[0].probability == pytest.approx(failure)
    assert failure <= 0.1
    risk, more = oracle.worst_mean(oracle.of_cvar([(-x, -0.05)], 0.1), returns, Ball(0.002))
    mean = -returns.mean(axis=0) @ x + 0.002 * cp.norm2(x)
    assert solution.objective == pytest.approx(oracle.least(mean, [limits[0], *more, risk <= 0]))


@pytest.mark.parametrize(
    "constraint",
    [
        lambda step: wdro.expectation(cp.sum(cp.pos(xi - x))) <= 3 + step,
        lambda step: 20 + step >= wdro.cvar(cp.max(xi - x), 0.2),
        lambda step: wdro.expectation(cp.sum(cp.minimum(xi, x))) >= 80 - step,
        lambda step: wdro.probability(xi <= x) >= 0.9123 - step,
    ],
)
def test_the_price_is_what_more_slack_would_save(constraint):
    given = constraint(0)
    solution, looser = problem(given).solve(tol=1e-9), problem(constraint(1e-4)).solve(tol=1e-9)
    (report,) = solution.constraints
    assert report.price == pytest.approx((solution.objective - looser.objective) / 1e-4, rel=0.01)
    assert getattr(given, "dual_value", report.price) == report.price


def test_a_cvar_that_does_not_bind_reports_its_true_slack():
    (report,) = problem(x >= 90, wdro.cvar(xi[0] - x[0], 0.1) <= 0).solve().constraints
    assert report.slack == pytest.approx(90 - np.sort(DEMAND[:, 0])[-20:].mean() - 1)
    assert report.price == pytest.approx(0, abs=1e-6)


def test_an_infeasible_radius_names_the_constraint_and_the_largest_that_works():
    limits = [
        x <= 70,
        wdro.probability(xi[0] <= x[0]) >= 0.5,
        wdro.probability(xi[1] <= x[1]) >= 0.9,
    ]
    with pytest.raises(
        wdro.InfeasibleError, match=r"meets constraints\[2\], probability"
    ) as caught:
        problem(*limits, radius=5).solve()
    largest = 0.1 * (70 - np.sort(DEMAND[:, 1])[-20:].mean())
    assert "constraints[1]" not in str(caught.value)
    assert (
        0.99 * largest <= float(re.findall(r"works is ([\d.]*\d)", str(caught.value))[0]) <= largest
    )
    with pytest.raises(wdro.InfeasibleError, match="not even 0"):
        problem(x <= 1, limits[1]).solve()
    with pytest.raises(wdro.InfeasibleError, match=r"^The constraints are infeasible"):
        problem(x <= -1, limits[1]).solve()


def test_cross_validation_takes_the_least_radius_that_was_reliable():
    served, folds = wdro.probability(xi <= x) >= 0.95, TimeSeriesSplit(3)
    posed = problem(served, x <= 150, radius="cv", cv=folds, samples=DEMAND[:40])
    search = posed.radius_search

    def failure_rate(radius):
        rates = []
        for train, test in folds.split(DEMAND[:40]):
            problem(served, radius=radius, samples=DEMAND[train]).solve()
            rates.append((DEMAND[test] > x.value).any(axis=1).mean())
        return np.mean(rates)

    assert (
        failure_rate(posed.radius)
        <= 0.05
        < failure_rate(search.radii[search.radii < posed.radius].max())
    )
    display = wdro.plots.ReliabilityDisplay.from_problem(posed, ax=Figure().subplots())
    assert display.ax_.lines[1].get_xdata() == pytest.approx(1 - failure_rate(posed.radius))


def test_cross_validation_says_when_no_feasible_radius_was_reliable():
    posed = problem(
        wdro.probability(xi <= x) >= 0.8,
        cp.sum(x) <= 125,
        radius="cv",
        cv=[([0], np.arange(1, 200))],
    )
    with pytest.warns(UserWarning, match="At no radius"):
        search = posed.radius_search
    assert search.best_radius == search.radii[np.isfinite(search.losses[0])].max()


def test_the_dispatch_fails_too_often_at_radius_0_and_not_at_the_chosen_one():
    plain, robust = dispatch_with_wind.outcomes(5)[:, 2]
    assert robust <= 0.05 < plain


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: problem(xi <= x), r"constraints\[0\].* Say how it must hold"),
        (lambda: problem(wdro.expectation(xi @ x) == 1), "only be bounded"),
        (lambda: problem(wdro.cvar(xi @ x) >= 1), "wrong sign"),
        (lambda: problem(wdro.probability(xi <= x)), "compare"),
        (lambda: wdro.probability(xi <= x) >= 95, "least probability"),
        (lambda: wdro.probability(xi >= x) <= 0.05, "event that must hold"),
        (lambda: wdro.probability(xi == x), "takes inequalities"),
        (lambda: problem(wdro.probability(x >= 1) >= 0.9), "does not depend on xi"),
        (lambda: problem(wdro.probability(xi @ x >= 1, exact=True) >= 0.9).solve(), "exact=True"),
        (lambda: wdro.cvar(xi @ x, tail=0), "tail"),
    ],
)
def test_mistakes_name_the_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("big", [1e4, 1e5, 1e7])
@pytest.mark.parametrize("kind", ["probability", "cvar", "certain"])
def test_a_big_m_switch_is_not_left_off(big, kind):
    demand = np.column_stack([np.arange(1.0, 11), np.arange(10.0, 0, -1)])
    is_served, stock, v = (
        cp.Variable(2, boolean=True),
        cp.Variable(2, nonneg=True),
        wdro.Uncertain(2),
    )
    supply = stock + big * (1 - is_served)
    limit = {
        "probability": wdro.probability(v <= supply) >= 0.9,
        "cvar": wdro.cvar(cp.max(v - supply), 0.1) <= 0,
        "certain": supply >= 10.5,
    }[kind]
    loss = cp.sum(stock) - [20, 5] @ is_served + 7
    solution = wdro.Problem(loss, demand, radius=0.05, constraints=limit).solve()
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(-2.5))


def test_an_offset_hides_no_failure():
    limit, samples = cp.Variable(), 1e6 + np.arange(10) / 10
    served = wdro.probability(wdro.Uncertain() <= limit, exact=True) >= 0.5
    posed = wdro.Problem(limit, samples, radius=0, constraints=served)
    solution = posed.solve()
    assert solution.constraints[0].probability == pytest.approx(0.5)
    assert posed.evaluate(solution, samples).failure_rates == pytest.approx([0.5])


def test_a_coordinate_that_cannot_move_is_not_tightened_by_the_radius():
    ball = wdro.Wasserstein(wdro.Weighted([1, np.inf, 1], "l1"))
    problem(
        [(wdro.probability(xi[j] <= x[j] for j in range(3)) >= 0.8,)], radius=5, ambiguity=ball
    ).solve()
    assert x.value[1] < 1.01 * DEMAND[:, 1].max()

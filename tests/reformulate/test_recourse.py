from itertools import product

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import linprog

import model_oracle as oracle
import wdro_fw as wdro
from compare import assert_allclose
from wdro_fw.reformulate.terms import search

RNG = np.random.default_rng(0)
SHIPPING, DEMAND = RNG.uniform(1, 5, (2, 3)), RNG.uniform(2, 8, (4, 3))
BOX = wdro.Wasserstein("l1", support=wdro.Box(1, 10))
stock, xi = cp.Variable(2, nonneg=True), wdro.Uncertain(3)


def delivery(demand, can_buy_in=True):
    """The cost, the constraints and the variables."""
    flows, unmet = cp.Variable((2, 3), nonneg=True), cp.Variable(3, nonneg=True)
    limits = [cp.sum(flows, axis=1) <= stock, cp.sum(flows, axis=0) + unmet == demand]
    cost = cp.sum(cp.multiply(SHIPPING, flows)) + 12 * cp.sum(unmet)
    if can_buy_in:
        return cost, [limits[0], cp.sum(flows, axis=0) + unmet >= demand], [flows, unmet]
    return cost, [*limits, unmet == 0], [flows, unmet]


def by_enumeration(radius, can_buy_in):
    """A second stage for every way that each sample's coordinates can stay or go to a face."""
    top, price, limits = cp.Variable(len(DEMAND)), cp.Variable(nonneg=True), []
    for i, sample in enumerate(DEMAND):
        for point in product(*([value, 1, 10] for value in sample)) if radius else [sample]:
            cost, own, _ = delivery(np.array(point), can_buy_in)
            limits += [*own, cost - price * np.abs(point - sample).sum() <= top[i]]
    return oracle.least(3 * cp.sum(stock) + cp.mean(top) + radius * price, limits)


def posed(radius, ambiguity=BOX, can_buy_in=True):
    parts = delivery(xi, can_buy_in)
    loss = 3 * cp.sum(stock) + wdro.Recourse(*parts)
    return wdro.Problem(loss, DEMAND, ambiguity=ambiguity, radius=radius), parts[2]


@pytest.mark.parametrize("can_buy_in", [True, False])
@pytest.mark.parametrize("radius", [0, 0.5, 4])
def test_it_is_exact_at_radius_0_and_in_a_box(radius, can_buy_in, monkeypatch):
    expected = by_enumeration(radius, can_buy_in)
    for few_corners in (search.FEW_CORNERS, 0):  # by a list of the corners, and by a search
        monkeypatch.setattr(search, "FEW_CORNERS", few_corners)
        problem, _ = posed(radius, can_buy_in=can_buy_in)
        solution = problem.solve()
        assert (solution.status, solution.objective) == ("optimal", pytest.approx(expected))
    worst = problem.worst_case(solution)
    assert problem.evaluate(solution, worst.points, worst.weights).loss == pytest.approx(expected)
    assert worst.weights @ np.abs(worst.points - DEMAND[worst.origin]).sum(axis=1) <= radius + 1e-7


@pytest.mark.parametrize("seed", range(8))
def test_the_mixed_integer_search_finds_the_best_corner(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    y, v = cp.Variable(4), wdro.Uncertain(5)
    limits = [y >= rng.normal(size=(4, 5)) @ v + rng.normal(size=4) for _ in range(2)]
    loss, ball = (
        wdro.Recourse(rng.random(4) @ y, limits, y),
        wdro.Wasserstein("l1", support=wdro.Box(-1, 1)),
    )
    problem, values = wdro.Problem(loss, rng.uniform(-1, 1, (3, 5)), ambiguity=ball, radius=2), []
    monkeypatch.setattr(search, "ASCENTS", 0)
    for few_corners in (1000, 0):
        monkeypatch.setattr(search, "FEW_CORNERS", few_corners)
        values.append(problem.solve().objective)
    assert values[0] == pytest.approx(values[1])


def test_elsewhere_it_gives_bounds_that_hold_the_truth():
    order, y = cp.Variable(3), cp.Variable(3)
    options = {"ambiguity": wdro.Wasserstein("l2", order=2), "radius": 2}
    exact = wdro.Problem(cp.sum(order + 3 * cp.pos(xi - order)), DEMAND, **options).solve()
    staged = cp.sum(order) + wdro.Recourse(3 * cp.sum(y), [y >= xi - order, y >= 0], y)
    with pytest.warns(UserWarning, match="is an upper bound. The lower bound is"):
        found = wdro.Problem(staged, DEMAND, **options).solve()
    assert found.status == "approximate"
    assert 0.97 * exact.objective < found.lower_bound <= exact.objective <= found.objective
    assert found.gap < 0.2


def test_with_no_support_the_user_is_told_that_the_decision_is_the_sample_average_one():
    plain = posed(0)[0].solve()
    with pytest.warns(UserWarning, match="sample-average one"):
        solution = posed(2, "wasserstein")[0].solve()
    assert solution.objective == pytest.approx(plain.objective + 2 * 12 * np.sqrt(3))


def test_the_action_for_a_new_sample_is_the_best_one():
    problem, (flows, unmet) = posed(1)
    solution, new = problem.solve(), np.array([[9.0, 9, 9], [1, 2, 3]])
    actions = problem.second_stage(solution, new)
    rows = np.block([[np.kron(np.eye(2), np.ones(3)), np.zeros((2, 3))], [-np.tile(np.eye(3), 3)]])
    for k, demand in enumerate(new):
        best = linprog(np.r_[SHIPPING.ravel(), 12, 12, 12], rows, np.r_[stock.value, -demand])
        assert_allclose(np.r_[actions[flows][k].ravel(), actions[unmet][k]], best.x, atol=1e-7)


def test_mistakes_name_the_cause():
    y = cp.Variable(3)
    for make, message in [
        (lambda: posed(1, "wasserstein", can_buy_in=False)[0].solve(), "worst case is infinite"),
        (lambda: wdro.Recourse(0, [], cp.Variable(integer=True)), "is integer"),
        (lambda: wdro.Problem(wdro.Recourse(xi @ y, [y >= 0], y), DEMAND), "not affine"),
        (lambda: wdro.Problem(-wdro.Recourse(cp.sum(y), [y >= xi], y), DEMAND), "wrong sign"),
        (
            lambda: wdro.Problem(y[0] + wdro.Recourse(cp.sum(y), [y >= xi], y), DEMAND),
            "only inside",
        ),
        (
            lambda: wdro.Problem(wdro.Recourse(cp.sum(y), [y <= xi], y), DEMAND, radius=0).solve(),
            "as low as",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            make()


@pytest.mark.parametrize("offset", [0, 1e6, 1e7])
def test_an_offset_hides_no_worse_point(offset):
    order, y = cp.Variable(nonneg=True), cp.Variable(nonneg=True)
    short = wdro.expectation(wdro.Recourse(10 * y, [y + order >= wdro.Uncertain()], y)) <= 8
    ball, samples = (
        wdro.Wasserstein("l1", support=wdro.Box(offset, offset + 10)),
        np.add([1, 3, 6], offset),
    )
    wdro.Problem(order, samples, ambiguity=ball, radius=0.05, constraints=short).solve()
    assert order.value - offset == pytest.approx(3.75, abs=1e-3)


@pytest.mark.parametrize("few_corners", [81, 0])
@pytest.mark.parametrize("penalty", [1e3, 1e9])
def test_a_steep_penalty_inside_a_cvar(penalty, few_corners, monkeypatch):
    monkeypatch.setattr(search, "FEW_CORNERS", few_corners)
    order, sent, bought = (cp.Variable(nonneg=True) for _ in range(3))
    stage = wdro.Recourse(
        sent + penalty * bought, [sent <= order, sent + bought >= wdro.Uncertain()], [sent, bought]
    )
    ball = wdro.Wasserstein("l1", support=wdro.Box(0, 10))
    solution = wdro.Problem(
        2 * order + wdro.cvar(stage, 0.3), [1, 3.3, 6.5], ambiguity=ball, radius=1
    ).solve()
    assert solution.objective == pytest.approx(20 + 6.5 + 1 / 0.3)

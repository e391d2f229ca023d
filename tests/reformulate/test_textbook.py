"""The textbook kinds, against hand-written programs and the oracles of the soak."""

import math
from itertools import product

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import minimize_scalar

import model_oracle as oracle
import model_soak
import textbook
import textbook_soak
import wdro_fw as wdro
from transport_oracle import assert_in_ball
from wdro_fw.reformulate.terms import generated

SMALL = {
    "ordering_rule": {"n": 12, "periods": 5},
    "least_variance": {"n": 60, "assets": 8},
    "return_floor": {"n": 300, "assets": 10},
    "power_flow": {"n": 12},
    "control_loop": {"steps": 3},
}
DEMAND = np.random.default_rng(0).gamma(2, 10, (40, 9))


@pytest.mark.parametrize("make", textbook.MODELS, ids=lambda make: make.__name__)
def test_a_model_agrees_with_its_hand_written_form(make):
    model = make(**SMALL.get(make.__name__, {}))
    solution = model.ours()
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(model.by_hand(), rel=1e-5)


@pytest.mark.parametrize("kind", textbook_soak.KINDS, ids=lambda kind: kind.__name__)
@pytest.mark.parametrize("seed", range(8))
def test_random_models_agree_with_the_oracles(kind, seed):
    assert model_soak.judged(seed, kind).startswith(("optimal", "approximate"))


@pytest.mark.parametrize("make", [textbook.cvar_of_items, textbook.appointments_at_order_2])
def test_many_samples_are_merged_and_only_the_last_answer_is_judged(make, monkeypatch):
    sizes, add = [], generated.GeneratedTerm.add

    def counted(term, builder):
        sizes.append((term.pairs.size, term.n_pairs))
        return add(term, builder)

    monkeypatch.setattr(generated.GeneratedTerm, "add", counted)
    model = make(n=400)
    solution = model.ours()
    assert solution.objective == pytest.approx(model.by_hand(), rel=1e-6)
    assert "a smaller problem" in solution.attempts[0].reason
    assert [attempt.status for attempt in solution.attempts].count("optimal") == 1
    assert sizes[-1][0] < 0.4 * sizes[-1][1]


def stocks(periods):
    orders = cp.Variable(periods, nonneg=True)
    stock = cp.cumsum(orders - wdro.Uncertain(periods))
    return orders, cp.sum(cp.maximum(stock, -4 * stock))


def test_a_long_chain_has_a_square_number_of_rows():
    orders, loss = stocks(24)
    demand, ball = np.tile(DEMAND[:5, :8], 3), wdro.Wasserstein(order=2)
    problem = wdro.Problem(loss, demand, ambiguity=ball, radius=3)
    solution = problem.solve()
    worst = problem.worst_case(solution)
    assert_in_ball(worst, demand, "l2", 2, 3)
    stock = np.cumsum(orders.value - worst.points, axis=1)
    reached = worst.weights @ np.maximum(stock, -4 * stock).sum(axis=1)
    assert solution.status == "optimal"
    assert reached == pytest.approx(solution.objective, rel=1e-6)


@pytest.mark.parametrize("norm", ["l1", "l2", "linf"])
@pytest.mark.parametrize("order", [1, 2, math.inf])
def test_weights_count_as_repeated_samples(norm, order, monkeypatch):
    monkeypatch.setattr(generated, "FEW_PAIRS", 0)
    counts, (_, loss) = np.arange(40) % 3, stocks(4)
    options = {"ambiguity": wdro.Wasserstein(norm, order), "radius": 2}
    weighted = wdro.Problem(loss, DEMAND[:, :4], sample_weight=counts, **options)
    solution = weighted.solve()
    repeated = wdro.Problem(loss, DEMAND[:, :4].repeat(counts, axis=0), **options).solve()
    assert solution.objective == pytest.approx(repeated.objective, rel=2e-6)
    worst = weighted.worst_case(solution)
    assert worst.expected_loss == pytest.approx(solution.objective, rel=1e-5)
    assert np.bincount(worst.origin, worst.weights, 40) == pytest.approx(counts / counts.sum())


@pytest.mark.parametrize(
    "ball",
    [oracle.Ball(1, 1, 1, (0, 150)), oracle.Ball(1, 2, 2), oracle.Ball(0.1, None), oracle.Ball(1)],
)
def test_each_entry_of_a_vector_constraint_has_its_own_adversary_and_report(ball, monkeypatch):
    monkeypatch.setattr(generated, "FEW_PAIRS", 0)
    stock, xi, limits = cp.Variable(3), wdro.Uncertain(3), np.array([1.0, 5, 90])
    support = ball.box and wdro.Box(*ball.box)
    ambiguity = (
        wdro.Wasserstein(model_soak.NORMS[ball.p], ball.order, support=support) if ball.p else "tv"
    )
    rows = [stock >= 0, wdro.expectation(cp.pos(xi - stock)) <= limits]
    solution = wdro.Problem(
        cp.sum(stock), DEMAND[:, :3], ambiguity=ambiguity, radius=ball.radius, constraints=rows
    ).solve()
    for k, report in enumerate(solution.constraints):
        pieces = [(np.eye(3)[k], -stock.value[k]), (np.zeros(3), 0)]
        worst = oracle.least(*oracle.worst_mean(pieces, DEMAND[:, :3], ball))
        assert report.slack == pytest.approx(limits[k] - worst, abs=1e-4)
        assert (report.slack < 1e-4, report.price > 1e-4) == (k < 2, k < 2)


def test_an_unbounded_model_with_a_constraint_raises():
    x, xi = cp.Variable(2, nonneg=True), wdro.Uncertain(2)
    limit = wdro.cvar(cp.abs(xi[0] - x[0]), 0.5) + wdro.expectation(cp.max(xi - x)) <= 80
    ball = wdro.Wasserstein("l1", support=wdro.Box(0))
    with pytest.raises(wdro.UnboundedError):
        wdro.Problem(
            wdro.cvar(1 - xi @ x, 0.4), DEMAND[:, :2], ambiguity=ball, radius=0.4, constraints=limit
        ).solve()


def shipping(stores):
    stock, moved = cp.Variable(stores, bounds=[0, 20]), cp.Variable((stores, stores), nonneg=True)
    rows = [
        wdro.Uncertain(stores) <= cp.sum(moved, axis=0) - cp.sum(moved, axis=1) + stock,
        moved <= 3,
    ]
    return cp.sum(stock) + wdro.Recourse(2 * cp.sum(moved), rows, moved)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("order", "enclosing_radius"), [(math.inf, 1), (2, 20)])
def test_with_only_bounds_a_feasible_second_stage_gets_a_safe_decision(order, enclosing_radius):
    demand, box = np.random.default_rng(1).uniform(0, 20, (20, 12)), wdro.Box(0, 20)

    def solved(norm, order, radius):
        ball = wdro.Wasserstein(norm, order, support=box)
        return wdro.Problem(shipping(12), demand, ambiguity=ball, radius=radius).solve()

    solution, larger = solved("l2", order, 1), solved("linf", math.inf, enclosing_radius)
    assert solution.status in ("optimal", "approximate")
    assert solved("l2", order, 0).objective < solution.lower_bound <= solution.objective
    assert solution.objective <= larger.objective * (1 + 1e-6)


def test_many_corners_are_searched_in_silence(capfd):
    size, radius, samples = 7, 2.0, DEMAND[:3, :7]
    x, y = cp.Variable(size), cp.Variable(size)
    gap = np.triu(np.ones((size, size))) @ (wdro.Uncertain(size) - x)
    loss = wdro.Recourse(cp.sum(y), [y >= gap, y >= -2 * gap], y)
    solution = wdro.Problem(
        loss, samples, ambiguity=wdro.Wasserstein("linf", math.inf), radius=radius
    ).solve()
    corners = radius * np.array([*product((-1, 1), repeat=size)])
    gaps = [(sample + corners - x[None]) @ np.tril(np.ones((size, size))) for sample in samples]
    tops = [cp.max(cp.sum(cp.maximum(own, -2 * own), axis=1)) for own in gaps]
    assert solution.objective == pytest.approx(oracle.least(sum(tops) / 3, []), rel=1e-6)
    assert capfd.readouterr() == ("", "")


def test_a_time_limit_keeps_the_best_answer_of_an_earlier_round(monkeypatch):
    model, rounds, add = textbook.appointments_at_order_2(n=400), [], generated.GeneratedTerm.add
    best = model.ours().objective

    def counted(term, builder):
        rounds.append(len(term.setting.weight))
        return add(term, builder)

    monkeypatch.setattr(generated.GeneratedTerm, "add", counted)
    monkeypatch.setattr(wdro.Settings, "seconds_left", lambda _: -1.0 if 400 in rounds else 99.0)
    with pytest.warns(Warning, match="time_limit"):
        solution = model.ours()
    assert best <= solution.objective < 1.2 * best


def test_a_kullback_leibler_constraint_on_many_samples_needs_no_exponential_cones():
    demand, stock = np.random.default_rng(1).gamma(4, 1, (1000, 3)), cp.Variable(3)
    limit = wdro.expectation(cp.pos(wdro.Uncertain(3) - stock)) <= 0.3
    solution = wdro.Problem(
        cp.sum(stock), demand, ambiguity="kl", radius=0.02, constraints=limit
    ).solve()
    assert solution.status == "optimal"
    for short in (demand - stock.value).clip(0).T:
        dual = minimize_scalar(
            lambda t, own=short: t * (0.02 + np.log(np.exp(own / t).mean())), bounds=(0.5, 50)
        )
        assert dual.fun == pytest.approx(0.3, rel=1e-5)

"""Losses with convex atoms that are not piecewise linear."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import model_oracle as oracle
import wdro_fw as wdro
from transport_oracle import assert_in_ball

RNG = np.random.default_rng(0)
SAMPLES, SPREAD = RNG.uniform(0.5, 2, (9, 4)), np.eye(4) + 0.2
ORDER_2 = wdro.Wasserstein(order=2)
LOSSES = {
    "log": lambda xi, x: -cp.log(1 + xi @ x),
    "sqrt and max": lambda xi, x: cp.max(xi - x) - cp.sum(cp.sqrt(cp.multiply(xi, x))),
    "log of a minimum": lambda xi, x: cp.sum(x) - cp.log(cp.min(cp.multiply(xi, x))),
    "inv_pos": lambda xi, x: cp.inv_pos(xi @ x) + x[0],
    "geo_mean": lambda xi, x: -cp.geo_mean(cp.multiply(xi, x)),
    "entropy": lambda xi, x: cp.sum(cp.rel_entr(x, xi)),
    "square of pos": lambda xi, x: cp.square(cp.pos(3 - xi @ x)),
    "quad_form": lambda xi, x: cp.quad_form(xi - x, SPREAD),
    "quad_over_lin": lambda xi, x: cp.quad_over_lin(xi - x, x[0] + xi[1]),
    "nested": lambda xi, x: cp.exp(cp.norm(xi - x, 3)),
    "along an axis": lambda xi, x: cp.norm((xi - x).reshape((2, 2), order="C"), axis=0) @ [1, 3],
    "power": lambda xi, x: cp.sum(cp.power(cp.abs(xi - 2 * x), 1.5)),
    "log_sum_exp": lambda xi, x: cp.log_sum_exp(cp.vstack([xi - x, x - xi]), axis=1) @ [1, 2],
}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("radius", [0, 0.2])
def test_any_convex_loss_is_exact_where_no_sample_moves(name, radius):
    x, tops = cp.Variable(4), cp.Variable(9)
    limits, loss = [cp.sum(x) == 1, x >= 0.01], LOSSES[name]
    rows = [top >= loss(cp.Constant(row), x) for top, row in zip(tops, SAMPLES, strict=True)]
    best = oracle.least(cp.mean(tops) + radius * (cp.max(tops) - cp.min(tops)), limits + rows)
    problem = wdro.Problem(
        loss(wdro.Uncertain(4), x), SAMPLES, ambiguity="tv", radius=radius, constraints=limits
    )
    solution = problem.solve()
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(best, rel=2e-6, abs=1e-7)
    assert problem.worst_case(solution).expected_loss == pytest.approx(solution.objective)


def test_a_curved_loss_can_be_a_cvar_in_a_constraint():
    x, xi = cp.Variable(4, nonneg=True), wdro.Uncertain(4)
    limit = wdro.cvar(cp.huber(xi @ x, 0.5), 1 / 3) <= 2
    solution = wdro.Problem(-cp.sum(x), SAMPLES, radius=0.1, constraints=limit).solve()
    worst = cp.sum_largest(cp.huber(SAMPLES @ x, 0.5), 3) / 3 + 0.1 * cp.norm(x) * 3
    assert solution.objective == pytest.approx(oracle.least(-cp.sum(x), [worst <= 2]), rel=1e-6)


def test_a_sum_of_distances_in_separate_coordinates_is_exact():
    centre, points = cp.Variable(2), SAMPLES.reshape(9, 2, 2)
    loss = cp.norm(wdro.Uncertain((2, 2)) - centre[None], axis=1) @ [3, 4]
    solution = wdro.Problem(loss, points, radius=0.3).solve()
    plain = sum(
        w * cp.mean(cp.norm(points[:, k] - centre[None], axis=1)) for k, w in enumerate([3, 4])
    )
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(oracle.least(plain, []) + 0.3 * 5, rel=1e-6)


@pytest.mark.parametrize("norm", ["l1", "l2", "linf"])
def test_a_variance_less_the_mean_takes_any_norm(norm):
    x, centre, xi = cp.Variable(4, nonneg=True), cp.Variable(), wdro.Uncertain(4)
    ball, budget = wdro.Wasserstein(norm, 2), [cp.sum(x) == 1]
    problem = wdro.Problem(
        3 * cp.square(xi @ x - centre) - xi @ x,
        SAMPLES,
        ambiguity=ball,
        radius=0.2,
        constraints=budget,
    )
    solution = problem.solve()
    worst = problem.worst_case(solution)
    assert_in_ball(worst, SAMPLES, norm, 2, 0.2)
    gains = worst.points @ x.value
    assert worst.weights @ (3 * (gains - centre.value) ** 2 - gains) == pytest.approx(
        solution.objective
    )
    # The decision is also the best one against that distribution.
    reply = 3 * cp.square(worst.points @ x - centre) - worst.points @ x
    if norm == "l2":
        assert oracle.least(worst.weights @ reply, budget) == pytest.approx(
            solution.objective, rel=1e-4
        )


@pytest.mark.parametrize(
    "square",
    [
        cp.sum_squares,
        lambda v: cp.norm(v) ** 2,
        lambda v: cp.sum(v**2),
        lambda v: cp.quad_form(v, np.eye(4)),
    ],
)
def test_the_squared_distance_has_its_closed_form_in_any_words(square):
    loss = square(wdro.Uncertain(4) - cp.Variable(4))
    solution = wdro.Problem(loss, SAMPLES, ambiguity=ORDER_2, radius=0.3).solve()
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(
        (SAMPLES.var(axis=0).sum() ** 0.5 + 0.3) ** 2, rel=1e-6
    )


def test_with_a_support_a_square_is_bounded_from_both_sides():
    loss, ball = (
        cp.sum_squares(wdro.Uncertain(4) - cp.Variable(4)),
        wdro.Wasserstein(order=2, support=wdro.Box(0, 2)),
    )
    with pytest.warns(ConvergenceWarning, match="no exact form"):
        solution = wdro.Problem(loss, SAMPLES, ambiguity=ball, radius=0.3).solve()
    variance = SAMPLES.var(axis=0).sum()
    assert variance < solution.lower_bound < solution.objective
    assert solution.objective == pytest.approx((variance**0.5 + 0.3) ** 2, rel=1e-6)


def test_a_support_that_the_adversary_does_not_reach_leaves_a_square_exact():
    x, xi = cp.Variable(4, nonneg=True), wdro.Uncertain(4)
    problems = [
        wdro.Problem(
            cp.square(xi @ x - 1),
            SAMPLES,
            ambiguity=wdro.Wasserstein(order=2, support=box),
            radius=0.1,
            constraints=cp.sum(x) == 1,
        )
        for box in (None, wdro.Box(0))
    ]
    free, boxed = (problem.solve() for problem in problems)
    assert (boxed.status, boxed.solver) == ("optimal", "native")
    assert boxed.objective == pytest.approx(free.objective, rel=1e-6)
    assert problems[1].worst_case(boxed).expected_loss == pytest.approx(free.objective, rel=1e-6)


def test_a_decision_that_no_upper_bound_allows_is_not_returned():
    limit = wdro.expectation(cp.sum_squares(wdro.Uncertain(4) - cp.Variable(4))) <= 5
    ball = wdro.Wasserstein(order=2, support=wdro.Box(0, 2))
    with pytest.raises(wdro.SolverError, match="surely meets"):
        wdro.Problem(0, SAMPLES, ambiguity=ball, radius=3, constraints=limit).solve()


def test_a_sample_with_no_weight_may_lie_outside_the_domain():
    x, samples = cp.Variable(4, nonneg=True), np.vstack([SAMPLES, [-9] * 4])
    problem = wdro.Problem(
        -cp.log(wdro.Uncertain(4) @ x),
        samples,
        ambiguity="kl",
        radius=0.1,
        sample_weight=[1] * 9 + [0],
        constraints=cp.sum(x) == 1,
    )
    assert problem.worst_case().expected_loss == pytest.approx(problem.solve().objective)


x, y, xi = cp.Variable(4), cp.Variable(), wdro.Uncertain(4)


@pytest.mark.parametrize(
    ("loss", "ambiguity", "message"),
    [
        (cp.sum_squares(xi - x), "wasserstein", "no steepest slope .* order=2"),
        (cp.norm(xi - x), ORDER_2, "no exact form in this ball of order 2"),
        (wdro.cvar(cp.square(xi @ x)), ORDER_2, "no exact form"),
        (cp.log(1 + xi @ x), "kl", "wrong sign"),
        (cp.square(cp.pos(xi[0]) - x[0]), "kl", "wrong sign"),
        (-cp.log(cp.max(xi - x)), "kl", "wrong sign"),
        (wdro.Recourse(cp.square(y), [y >= xi[0]], y), "kl", "must be a linear program"),
    ],
)
def test_what_has_no_form_is_refused_with_the_reason(loss, ambiguity, message):
    with pytest.raises(ValueError, match=message):
        wdro.Problem(loss, SAMPLES, ambiguity=ambiguity, radius=0.1).solve()


@pytest.mark.parametrize("radius", [0.5, 20])
@pytest.mark.parametrize("atom", [cp.huber, cp.logistic])
def test_a_curve_with_a_variable_slope_in_a_support_is_bounded_from_above(atom, radius):
    x, xi, samples = cp.Variable(nonneg=True), wdro.Uncertain(), np.array([2.0, 4, 6])
    ball = {"ambiguity": wdro.Wasserstein("l1", support=wdro.Box(0, 10)), "radius": radius}

    def reached(slope):
        """By moving all samples up together."""
        return atom(slope * np.minimum(samples + radius, 10)).value.mean()

    with pytest.warns(ConvergenceWarning, match="upper bound"):
        solution = wdro.Problem(atom(xi * x), samples, constraints=x == 1, **ball).solve()
    assert solution.objective >= reached(1) - 1e-6
    with pytest.warns(ConvergenceWarning, match="upper bound"):
        wdro.Problem(-x, samples, constraints=wdro.expectation(atom(xi * x)) <= 3, **ball).solve()
    assert 0 < reached(x.value) <= 3 + 1e-6

"""Chance constraints that use the support, and the probability 1."""

import math

import cvxpy as cp
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import wdro_fw as wdro
from transport_oracle import TRIANGLE

NEED = np.random.default_rng(0).uniform(0, 10, (30, 3))


def covered(level, ball, radius=0.5, exact=False, cap=np.inf):
    x = cp.Variable(3)
    rows = [wdro.probability(wdro.Uncertain(3) <= x, exact=exact) >= level, x <= cap]
    return x, wdro.Problem(cp.sum(x), NEED, ambiguity=ball, radius=radius, constraints=rows).solve()


@pytest.mark.parametrize("norm", ["l1", "l2", "linf"])
@pytest.mark.parametrize(("level", "exact"), [(0.95, False), (0.95, True), (1, False)])
def test_nothing_beyond_the_support_is_covered(norm, level, exact):
    x, solution = covered(level, wdro.Wasserstein(norm, support=wdro.Box(0, 10)), 0.5, exact, 11)
    assert solution.status == "optimal"
    assert x.value == pytest.approx([10] * 3)
    assert solution.constraints[0].probability == 1


def test_a_support_that_is_out_of_the_way_changes_nothing():
    free, boxed = (
        covered(0.9, wdro.Wasserstein(support=box), 0.1)[1] for box in (None, wdro.Box(0, 30))
    )
    assert boxed.objective == pytest.approx(free.objective)
    assert len(boxed.attempts) == len(free.attempts)


def test_the_exact_form_is_not_optimal_where_it_cannot_use_the_support():
    x, ball = cp.Variable(), wdro.Wasserstein(support=wdro.Box(0, 10))
    row = wdro.probability(cp.sum(wdro.Uncertain(3)) <= x, exact=True) >= 0.9
    with pytest.warns(ConvergenceWarning, match="no exact form"):
        solution = wdro.Problem(x, NEED, ambiguity=ball, radius=0.4, constraints=row).solve()
    assert solution.status == "approximate"
    assert solution.lower_bound == pytest.approx(np.sort(NEED.sum(axis=1))[-4])
    assert solution.objective <= 30 + 1e-6
    assert solution.constraints[0].probability >= 0.9


@pytest.mark.parametrize(
    ("ball", "radius", "expected"),
    [
        (wdro.Wasserstein(support=wdro.Box(0, 10)), 0, NEED.max(axis=0)),
        ("kl", 0.3, NEED.max(axis=0)),
        (wdro.Wasserstein(order=math.inf), 2, NEED.max(axis=0) + 2),
        (wdro.Wasserstein(order=2, support=wdro.Box(0, 12)), 1e-6, [12] * 3),
        (
            wdro.Wasserstein(wdro.Weighted([1, np.inf, 1]), support=wdro.Box(0, 12)),
            1,
            [12, NEED[:, 1].max(), 12],
        ),
    ],
)
def test_the_probability_1_reaches_as_far_as_any_mass_can_go(ball, radius, expected):
    x, solution = covered(1, ball, radius)
    assert solution.status == "optimal"
    assert x.value == pytest.approx(expected, rel=1e-6)


def test_the_probability_1_holds_at_the_vertices_of_a_polyhedron():
    x, xi = cp.Variable(2), wdro.Uncertain(2)
    row = wdro.probability(xi @ x <= 1 + xi[0]) >= 1
    ball = wdro.Wasserstein(support=TRIANGLE)
    wdro.Problem(-cp.sum(x), NEED[:, :2] / 20, ambiguity=ball, radius=0.1, constraints=row).solve()
    assert x.value == pytest.approx([2, 1], rel=1e-6)


def test_the_probability_1_needs_a_support():
    with pytest.raises(ValueError, match=r"constraints\[0\] cannot hold .* bounded support"):
        covered(1, "wasserstein")


@pytest.mark.parametrize("cap", [11, 99])
def test_the_exact_form_is_never_worse_than_the_safe_one(cap):
    cube = wdro.Polyhedron(np.vstack([np.eye(3), -np.eye(3)]), [10] * 3 + [0] * 3)
    with pytest.warns(ConvergenceWarning, match="no exact form"):
        x, solution = covered(0.9, wdro.Wasserstein("l1", support=cube), 1, True, cap)
    assert x.value == pytest.approx([10] * 3)
    assert solution.constraints[0].probability >= 0.9

"""Probabilities of events, and distances between samples."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import wdro_fw as wdro
from transport_oracle import (
    METRICS,
    SAMPLES,
    SUPPORTS,
    assert_in_ball,
    grid_in,
    worst_on_grid,
)


@pytest.mark.parametrize("radius", [0, 0.02, 0.17, 2])
@pytest.mark.parametrize("order", [1, 2, math.inf])
@pytest.mark.parametrize(("norm", "support"), [("l1", "box"), ("l2", "triangle")])
def test_the_probability_of_an_event(norm, support, order, radius):
    support, event = SUPPORTS[support], wdro.Polyhedron([[1, 0], [-1, 2], [0, -1]], [0.5, 0.75, 0])
    ball = wdro.Wasserstein(norm, order, support=support)
    bounds = wdro.event_probability(event, SAMPLES, ambiguity=ball, radius=radius)

    def holds(points):
        return (points @ np.transpose(event.C) <= np.add(event.d, 1e-12)).all(axis=1)

    grid = grid_in(support)
    distances = cdist(SAMPLES, grid, METRICS[norm])
    for sign, value, case in [
        (-1, bounds.smallest, bounds.smallest_case),
        (1, bounds.largest, bounds.largest_case),
    ]:
        expected = worst_on_grid(sign * holds(grid), distances, radius + 1e-12, order)
        assert expected - 1e-6 <= sign * value <= expected + 0.07
        assert case.weights @ holds(case.points) == pytest.approx(value)
        assert_in_ball(case, SAMPLES, norm, order, radius + 1e-12, support)


def test_an_event_that_the_support_settles():
    ball = wdro.Wasserstein(support=wdro.Box(0, 5))
    for event, expected in [(wdro.Box(lower=0), (1, 1)), (wdro.Box(lower=6), (0, 0))]:
        bounds = wdro.event_probability(event, [0, 1, 2], ambiguity=ball, radius=9)
        assert (bounds.smallest, bounds.largest) == expected
    bounds = wdro.event_probability(wdro.Box(upper=3), [0, 1, 2, 7], radius=0.5)
    assert (bounds.smallest, bounds.largest) == pytest.approx((0.375, 0.875))
    assert (bounds.smallest_case.attained, bounds.largest_case.attained) == (False, True)


@pytest.mark.parametrize("order", [1, 2, math.inf])
@pytest.mark.parametrize("norm", METRICS)
@pytest.mark.parametrize("columns", [1, 3])
def test_the_distance_is_that_of_the_best_matching(columns, norm, order):
    a, b = np.random.default_rng(0).standard_normal((2, 6, columns)) * 1e-6
    lengths = cdist(a, b, METRICS[norm])[np.arange(6), list(itertools.permutations(range(6)))]
    expected = np.linalg.norm(lengths, order, axis=1).min() / 6 ** (1 / order)
    assert wdro.wasserstein_distance(a, np.tile(b, (2, 1)), norm, order) == pytest.approx(
        expected, rel=1e-9, abs=0
    )


def test_the_distance_between_tables_and_its_limits():
    table = pd.DataFrame(SAMPLES, columns=["a", "b"])
    shifted = table.assign(a=table["a"] + 3)[["b", "a"]]
    assert wdro.wasserstein_distance(table, shifted) == pytest.approx(3)
    assert wdro.wasserstein_distance(table, shifted, wdro.Weighted([2, np.inf])) == pytest.approx(6)
    assert wdro.wasserstein_distance(table, shifted, wdro.Weighted([np.inf, 1])) == np.inf
    assert wdro.wasserstein_distance([0, 4], [0], a_weight=[3, 1]) == 1
    with pytest.raises(ValueError, match="limit is 25,000,000"):
        wdro.wasserstein_distance(np.ones((6000, 2)), np.ones((6000, 2)))


def test_a_huge_column_that_the_event_ignores_changes_nothing():
    z, event = np.random.default_rng(0).standard_normal((60, 2)), wdro.Box(upper=[np.inf, 0.5])
    plain, mixed = (wdro.event_probability(event, z * [s, 1], radius=0.05) for s in (1, 1e10))
    assert (mixed.smallest, mixed.largest) == pytest.approx((plain.smallest, plain.largest))


@pytest.mark.parametrize(("order", "far"), [(30, 0), (4, 1e4), (2, 1e8), (1, 1e14)])
def test_the_distance_at_a_high_order_or_beside_a_far_point(order, far):
    a, b = np.random.default_rng(0).standard_normal((2, 100, 2))
    a[0] = b[0] = far
    costs = cdist(a, b) ** order
    expected = costs[linear_sum_assignment(costs)].mean() ** (1 / order)
    assert wdro.wasserstein_distance(a, b, order=order) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("support", [None, wdro.Box(-4, [4, 4, 1.5])])
@pytest.mark.parametrize("norm", ["l1", "l2", "linf", wdro.Weighted([1, np.inf, 3])], ids=str)
def test_a_box_needs_no_solver_and_agrees_with_its_faces(norm, support, monkeypatch):
    from wdro_fw.ambiguity.worst_cases import events

    samples = np.random.default_rng(0).uniform(-1.5, 1.5, (40, 3))
    options = {"ambiguity": wdro.Wasserstein(norm, support=support), "radius": 0.05}
    box = wdro.Box([-1, -np.inf, -1], [1, 1, 1.5])
    with monkeypatch.context() as patch:
        patch.setattr(events, "solve_auxiliary", None)
        patch.setattr(events, "linprog", None)
        found = wdro.event_probability(box, samples, **options)
    monkeypatch.setattr(events, "_are_bounds", lambda *_: False)
    solved = wdro.event_probability(box, samples, **options)
    assert (found.smallest, found.largest) == pytest.approx((solved.smallest, solved.largest))

"""Atoms and sizes that are awkward to read, against cvxpy with the samples written out."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import wdro_fw as wdro

SAMPLES = np.random.default_rng(0).normal(size=(12, 4))


@pytest.mark.parametrize(
    "loss",
    [
        lambda v: cp.norm1(cp.pos(v)),
        lambda v: cp.norm_inf(cp.pos(v)),
        lambda v: cp.sum(cp.abs(cp.minimum(v, 0))),
        lambda v: cp.sum_largest(v, 1),
        lambda v: cp.sum_largest(cp.abs(v), 2),
        lambda v: cp.sum_largest(v, 2.5),
        lambda v: cp.sum_largest(v, 4),
        lambda v: -cp.sum_smallest(v, 3),
        lambda v: cp.sum(cp.sum_largest(cp.vstack([v, -2 * v]), 2, axis=1)),
        lambda v: cp.norm1(sparse.csr_array(np.tri(4)) @ v),
        lambda v: cp.sum(cp.abs(cp.broadcast_to(v[::-1], (2, 4)))),
    ],
)
@pytest.mark.filterwarnings("ignore:The problem includes expressions")
def test_the_mean_is_that_of_the_samples(loss):
    x = cp.Variable(4)
    cost = cp.sum_squares(x)
    mean = sum(loss(row - x) for row in SAMPLES) / len(SAMPLES)
    expected = cp.Problem(cp.Minimize(mean + cost)).solve(cp.CLARABEL)
    solution = wdro.Problem(loss(wdro.Uncertain(4) - x) + cost, SAMPLES, radius=0).solve()
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(expected, abs=1e-5))


def test_upper_tri_keeps_its_shape():
    X, sides = cp.Variable((3, 3)), np.array([[1.0], [2], [3]])
    loss = cp.sum(cp.abs(X)) + cp.sum_squares(cp.upper_tri(X) - 2 * sides) + wdro.Uncertain()
    solution = wdro.Problem(loss, [0.0], radius=0, constraints=[cp.upper_tri(X) == sides]).solve()
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(6 + 14))


def test_a_parameter_inside_a_support_function_is_read_again():
    x, v, price, xi = cp.Variable(), cp.Variable(), cp.Parameter(value=1.0), wdro.Uncertain()
    loss = 2 * x - 5 * cp.minimum(x, xi) + cp.suppfunc(v, [v <= 1, v >= 0])(price * x)
    problem = wdro.Problem(loss, [10.0, 20, 30, 40], radius=0)
    assert problem.solve().objective == pytest.approx(-27.5)
    price.value = 2.0
    assert problem.solve().objective == pytest.approx(-10)


@pytest.mark.parametrize("times", [cp.multiply, lambda c, xi: np.full((1, 1), c) @ xi])
def test_a_complex_constant_is_refused(times):
    with pytest.raises(ValueError, match="is complex"):
        wdro.Problem(cp.abs(times(1 + 1j, wdro.Uncertain(1)) - cp.Variable()), [1, 2], radius=0)


def test_maxima_nest_to_any_depth():
    x, queue = cp.Variable(nonneg=True), wdro.Uncertain()
    for _ in range(200):
        queue = cp.pos(queue - x)
    solution = wdro.Problem(queue + x, [1.0, 2], radius=0.1).solve()
    assert solution.objective == pytest.approx(2 / 200 + 0.1)


@pytest.mark.parametrize(
    ("size", "limit"),
    [
        (10_000, lambda xi, x: wdro.probability(xi <= x) >= 0.9),
        (20_000, lambda xi, x: wdro.expectation(cp.cumsum(xi)[-1]) <= x),
    ],
)
def test_what_would_grow_with_the_square_of_the_coordinates_is_refused(size, limit):
    x = cp.Variable()
    with pytest.raises(ValueError, match="10,000,000"):
        wdro.Problem(
            x, np.ones((2, size)), radius=0.1, constraints=[limit(wdro.Uncertain(size), x)]
        )


def test_a_large_sparse_matrix_stays_sparse():
    size, x = 20_000, cp.Variable()
    tracemalloc.start()
    loss = cp.abs((sparse.eye_array(size) @ wdro.Uncertain(size))[0] - x)
    solution = wdro.Problem(loss, np.ones((2, size)), radius=0).solve()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (solution.value(x), peak < 1e8) == (pytest.approx(1), True)


@pytest.mark.slow
def test_a_large_matrix_variable():
    x, xi = cp.Variable((20_000, 3), nonneg=True), wdro.Uncertain()
    limits = [x @ np.array([[1, 0], [0, 1], [0.8, 0.8]]) >= 1]
    solution = wdro.Problem(cp.sum(x) + xi, [0.0], radius=0, constraints=limits).solve()
    assert solution.objective == pytest.approx(20_000 / 0.8)


@pytest.mark.slow
def test_a_minimum_on_many_samples_in_a_box():
    samples = np.random.default_rng(0).random((10_000, 3))
    ball = wdro.Wasserstein("l2", support=wdro.Box(0, 1))
    solution = wdro.Problem(wdro.MinAffine(np.eye(3), [0] * 3), samples, radius=2, ambiguity=ball)
    assert solution.solve().objective == pytest.approx(1)

"""The primal transport program on a grid. It shares no code with the package."""

import itertools
import math

import numpy as np
import ot
import pytest
from scipy import sparse
from scipy.optimize import linprog
from scipy.spatial.distance import cdist

import wdro_fw as wdro

METRICS = {"l1": "cityblock", "l2": "euclidean", "linf": "chebyshev"}
SAMPLES = np.array([[0.2, 0.4], [0.6, 0.1], [0.0, 0.9], [0.5, 0.5], [0.3, 0.0]])
TRIANGLE = wdro.Polyhedron([[-1, 0], [0, -1], [1, 1]], [0, 0, 1])
SUPPORTS = {"box": wdro.Box(0, 1), "triangle": TRIANGLE}
SLOPES, INTERCEPTS = np.array([[2.0, -1], [-1, 3], [0.5, 0.5]]), np.array([0, -1, 0.2])


def grid_in(support, steps=100):
    points = np.array(list(itertools.product(np.linspace(0, 1, steps + 1), repeat=2)))
    return points[points.sum(axis=1) <= 1 + 1e-12] if support is TRIANGLE else points


def worst_on_grid(values, distances, radius, order):
    """The best plan that moves each sample to grid points. Both have one row per sample."""
    n, size = distances.shape
    values = np.broadcast_to(values, (n, size))
    if order == math.inf:
        return np.where(distances <= radius + 1e-12, values, -np.inf).max(axis=1).mean()
    rows = sparse.kron(sparse.eye(n), np.ones((1, size)))
    plan = linprog(
        -values.ravel(), [distances.ravel() ** order], [radius**order], rows, [1 / n] * n
    )
    assert plan.success, plan.message
    return -plan.fun


def assert_in_ball(worst, samples, norm, order, radius, support=None):
    distances, even = cdist(samples, worst.points, METRICS[norm]), ot.unif(len(samples))
    assert worst.weights.min() >= 0
    assert worst.weights.sum() == pytest.approx(1, abs=1e-12)
    if order == math.inf:
        assert ot.emd2(even, worst.weights, 1.0 * (distances > radius * (1 + 1e-6))) < 1e-9
    else:
        assert ot.emd2(even, worst.weights, distances**order) ** (1 / order) <= radius * (1 + 1e-6)
    if support is not None:
        C, d = support.faces(samples.shape[1])
        assert (worst.points @ C.T <= d + 1e-9 * (1 + np.abs(d))).all()

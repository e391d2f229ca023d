import cvxpy as cp
import numpy as np
import pytest

import wdro_fw as wdro
from wdro_weber import Weber

CUSTOMERS = np.random.default_rng(0).lognormal(size=(40, 2))


def distances(place):
    return cp.hstack([cp.norm(customer - place) for customer in CUSTOMERS])


@pytest.mark.parametrize(("norm", "slope"), [("l1", 1), ("l2", 1), ("linf", 2**0.5)])
def test_a_wasserstein_ball_matches_cvxpy(norm, slope):
    place = cp.Variable(2)
    nominal = cp.Problem(cp.Minimize(cp.mean(distances(place))), [cp.sum(place) >= 4]).solve()
    loss = Weber()
    ball, limit = wdro.Wasserstein(norm), cp.sum(loss.place) >= 4
    problem = wdro.Problem(loss, CUSTOMERS, ambiguity=ball, radius=0.3, constraints=limit)
    solution = problem.solve()
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(nominal + 0.3 * slope, rel=1e-6)
    assert loss.place.value == pytest.approx(place.value, abs=1e-3)
    assert problem.worst_case(solution).expected_loss == pytest.approx(solution.objective, rel=1e-5)


def test_by_name_with_a_divergence():
    far = distances(cp.Variable(2))
    tail = cp.sum_largest(far, 36) / 40 + 0.1 * cp.max(far)
    problem = wdro.Problem("weber", CUSTOMERS, ambiguity="tv", radius=0.1)
    assert problem.solve().objective == pytest.approx(cp.Problem(cp.Minimize(tail)).solve(), 1e-6)
    assert problem.task.loss.place.value.shape == (2,)

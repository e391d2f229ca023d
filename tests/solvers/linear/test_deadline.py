"""When the time is up, the linear solver returns what it has, with a true objective and bound."""

import time

import cvxpy as cp
import numpy as np
import pytest

import wdro_fw as wdro
from oracle import sample
from wdro_fw.modelling.problem import linear_task


def forms_of(X, y, radii, constraints=()):
    problem = wdro.Problem("absolute", (X, y), radius=0, constraints=constraints)
    return [problem.ambiguity.form(linear_task(problem), radius) for radius in radii]


def assert_stopped(form, solution):
    assert solution.status == "time_limit"
    assert solution.objective == pytest.approx(form.objective(*solution.linear_model), rel=1e-9)
    assert solution.lower_bound <= wdro.NativeSolver().solve(form, wdro.Settings()).objective
    assert solution.violation <= 1e-11


@pytest.mark.parametrize("constraints", [(), lambda b: [b >= 0, cp.sum(b) == 1]])
@pytest.mark.parametrize("shape", [(40, 6), (8000, 6), (20, 200)])
def test_no_step_is_taken_after_the_deadline(shape, constraints):
    forms = forms_of(*sample("residual", *shape), [0.1, 0.01], constraints)
    solutions = wdro.NativeSolver().solve_path(forms, wdro.Settings(deadline=time.monotonic()))
    for form, solution in zip(forms, solutions, strict=True):
        assert solution.iterations == 0
        assert_stopped(form, solution)


def test_a_path_keeps_what_it_finished():
    forms, deadline = forms_of(*sample("residual"), [0.3, 0.1, 0.01]), time.monotonic() + 1

    def wait_on_the_second(position, gap):
        if position == 1:
            time.sleep(max(deadline - time.monotonic(), 0) + 0.01)

    settings = wdro.Settings(report=wait_on_the_second, deadline=deadline)
    first, *rest = wdro.NativeSolver().solve_path(forms, settings)
    assert first.status == "optimal"
    for form, solution in zip(forms[1:], rest, strict=True):
        assert_stopped(form, solution)


def test_nearly_collinear_columns():
    X, y = sample("residual")
    (form,) = forms_of(np.column_stack([X, X[:, 0] + 1e-9 * np.sign(y - 3)]), y, [0])
    assert_stopped(form, wdro.NativeSolver().solve(form, wdro.Settings(deadline=time.monotonic())))

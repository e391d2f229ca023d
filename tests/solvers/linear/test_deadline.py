"""When the time is up, the linear solver returns what it has, with a true objective and bound."""

import time
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import wdro_fw as wdro
from oracle import sample
from wdro_fw.cones import bound
from wdro_fw.modelling.problem import linear_task
from wdro_fw.solvers.backends import conic, runners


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


@pytest.mark.parametrize("seconds", [0, 5])
def test_the_judge_repairs_no_bound_of_a_wide_hinge_fit_past_the_deadline(monkeypatch, seconds):
    """The backend stops early with rough multipliers, by a clock that only it moves."""
    now, repairs, repaired = [0.0], [], bound._repaired

    def rough_and_slow(program, settings):
        answer = conic.by_clarabel(program, replace(settings, max_iter=4))
        now[0] += seconds
        return answer

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(runners, "by_clarabel", rough_and_slow)
    monkeypatch.setattr(bound, "_repaired", lambda *given: repairs.append(1) or repaired(*given))
    X, y = sample("margin", 30, 300)
    with pytest.warns(ConvergenceWarning):
        solution = wdro.Problem("hinge", (X, y), radius=0.5).solve("CLARABEL", time_limit=4)
    assert (solution.status == "time_limit", not repairs) == (seconds > 4, seconds > 4)
    margins = np.where(y == y.max(), 1, -1) * (X @ solution.coef + solution.intercept)
    expected = (1 - margins).clip(0).mean() + 0.5 * np.linalg.norm(solution.coef)
    assert solution.objective == pytest.approx(expected)

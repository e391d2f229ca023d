"""Each retry of a linear model stands in `solution.attempts`, with its reason."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import QuantileRegressor

import wdro_fw as wdro
from oracle import sample
from wdro_fw.modelling.problem import linear_task
from wdro_fw.solvers import statements
from wdro_fw.solvers.backends import conic, runners
from wdro_fw.solvers.linear import retries

X, Y = sample("residual")
TWINS = np.column_stack([X, X[:, 0] + 1e-9 * np.sign(Y - 3)])
MEDIAN_FIT = np.abs(Y - QuantileRegressor(alpha=0).fit(X, Y).predict(X)).mean()


def reasons(solution):
    return [attempt.reason for attempt in solution.attempts]


def test_nearly_collinear_columns_get_a_careful_solve():
    solution = wdro.Problem("absolute", (TWINS, Y), radius=0).solve()
    assert reasons(solution)[0] == "the columns are nearly collinear"


def test_the_columns_themselves_follow_a_basis_that_falls_short():
    problem = wdro.Problem("absolute", (TWINS, Y), radius=0)
    with pytest.warns(ConvergenceWarning, match="iteration_limit"):
        solution = problem.solve("native", max_iter=1)
    assert "the columns are nearly collinear" in reasons(solution)[0]
    assert reasons(solution)[1:] == ["the orthonormal basis fell short"]


def test_a_cold_start_follows_a_warm_one_that_stalls():
    def stalling(forms, balls, constraints, settings):
        found = retries.solve_compiled(forms, balls, constraints, replace(settings, tol=0.1))
        return [replace(solution, status="inaccurate") for solution in found]

    problem = wdro.Problem("absolute", (X, Y), radius=0)
    forms = [problem.ambiguity.form(linear_task(problem), radius) for radius in (0.1, 0)]
    last = retries.solve_linear(forms, wdro.Settings(), stalling)[-1]
    assert reasons(last)[1:] == ["the warm start stalled"]
    assert (last.status, last.objective) == ("optimal", pytest.approx(MEDIAN_FIT))


def test_a_missing_minimiser_is_confirmed_at_equal_weights():
    weight = np.where(np.arange(Y.size) % 2, 1, 1000)
    problem = wdro.Problem(
        "logistic", (X, X[:, 0] > X[:, 0].mean()), radius=0, sample_weight=weight
    )
    with pytest.warns(ConvergenceWarning):
        solution = problem.solve()
    assert solution.status == "no_minimizer"
    assert reasons(solution)[1:] == ["it checks that there is no minimiser"]


def test_a_radius_is_stated_alone_after_the_shared_statement(monkeypatch):
    solve = statements._Statements.solve

    def short_if_shared(self, *arguments):
        solution = solve(self, *arguments)
        is_shared = isinstance(self.level, cp.Parameter)
        return replace(solution, status="inaccurate") if is_shared else solution

    monkeypatch.setattr(statements._Statements, "solve", short_if_shared)
    path = wdro.Problem("absolute", (X, Y), radius=0).path([0.1, 0.01], "cvxpy")
    for solution in path.solutions:
        assert "stated in cvxpy" in reasons(solution)[0]
        assert "this radius gets its own" in reasons(solution)[1]
        assert solution.status == "optimal"


def in_two_stages():
    """The first leaves out half of the rows."""

    def some(model, level):
        return wdro.Statement(cp.sum(model.losses()[::2]) / Y.size, [], is_exact=lambda: False)

    def every(model, level):
        return wdro.Statement(cp.sum(model.losses()) / Y.size, [], unit=model.objective_unit)

    task = linear_task(wdro.Problem("absolute", (X, Y), radius=0))
    solution = wdro.CvxpySolver().solve(wdro.StagedProgram(task, 0, [some, every]), wdro.Settings())
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(MEDIAN_FIT))
    return solution


def test_a_stage_that_is_not_exact_is_superseded():
    first, second = in_two_stages().attempts
    assert first.status == "superseded"
    assert second.reason == "stage 1 of the form was not shown to be exact"


def test_the_next_stage_follows_one_that_fails(monkeypatch):
    calls = []

    def failing_once(program, settings):
        calls.append(program)
        return conic.failed(program, "none")

    backends = runners.ConicRunner.backends
    monkeypatch.setattr(
        runners.ConicRunner,
        "backends",
        lambda *given: backends(*given) if calls else [failing_once],
    )
    first, second = in_two_stages().attempts
    assert (first.status, second.reason) == ("failed", "stage 1 of the form failed")

"""Constraints, and what happens when a solver falls short."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import wdro_fw as wdro
from compare import assert_allclose
from oracle import sample, solve
from wdro_fw.solvers.backends import conic, runners, through_cvxpy

X, Y = sample("residual")


@pytest.mark.parametrize("standardize", [False, True])
def test_constraints_apply_in_the_data_units(standardize):
    rows, y = X * [1, 10, 0.1, 1, 1, 1], 5 * Y
    x_unit, y_unit = (rows.std(axis=0), y.std()) if standardize else (1, 1)
    coef, intercept = cp.Variable(6), cp.Variable()
    penalty = cp.norm2(cp.hstack([cp.multiply(x_unit, coef), y_unit]))
    risk = cp.norm1(y - rows @ coef - intercept) / 40
    expected = solve(risk + 0.1 * penalty, [coef >= 0, cp.sum(coef) == 1])

    constraints = [lambda coef: coef >= 0, lambda coef: [cp.sum(coef) == 1]]
    solution = wdro.Problem(
        "absolute", (rows, y), radius=0.1, constraints=constraints, standardize=standardize
    ).solve()
    assert solution.objective == pytest.approx(expected, rel=1e-6)
    assert (solution.solver, solution.status) == ("native", "optimal")
    assert solution.gap <= 1e-6
    assert solution.coef.min() == 0


def test_constraints_that_cannot_be_met_or_used():
    def problem(constraints):
        return wdro.Problem("absolute", (X, Y), radius=0.1, constraints=constraints)

    with pytest.raises(wdro.InfeasibleError, match="infeasible"):
        problem(lambda coef: [coef >= 1, cp.sum(coef) <= 0]).solve()
    with pytest.raises(ValueError, match="convex"):
        problem(lambda coef: cp.norm2(coef) >= 1).solve()
    with pytest.raises(ValueError, match="only constraints that are linear"):
        problem(lambda coef: cp.norm2(coef) <= 1).solve("native")
    with pytest.raises(ValueError, match="functions of the coefficients"):
        problem([cp.Variable(6) >= 0])


def test_cvxpy_takes_over_when_the_native_solver_stops_short(monkeypatch):
    solve_path = wdro.NativeSolver.solve_path
    expected = wdro.Problem("absolute", (X, Y), radius=0.1).solve().objective
    monkeypatch.setattr(
        wdro.NativeSolver,
        "solve_path",
        lambda self, forms, settings: solve_path(self, forms, replace(settings, max_iter=1)),
    )
    solution = wdro.Problem("absolute", (X, Y), radius=0.1).solve()
    assert (solution.solver, solution.status) == ("cvxpy", "optimal")
    assert "native ended with the status iteration_limit" in solution.reason
    assert solution.objective == pytest.approx(expected, rel=1e-6)


def test_the_next_conic_solver_runs_after_a_failure(monkeypatch):
    def failing(program, *_, **__):
        return conic.failed(program, "Clarabel")

    monkeypatch.setattr(runners, "by_clarabel", failing)
    problem = wdro.Problem("absolute", (X, Y), radius=0.1)
    assert problem.solve("cvxpy").gap <= 1e-6
    monkeypatch.setattr(through_cvxpy, "briefly_by_scs", failing)
    with pytest.raises(wdro.SolverError, match="numerical trouble"):
        problem.solve("cvxpy")


def test_a_huge_conic_program_is_refused():
    rows = np.zeros((2100, 10_000), np.float32)
    with pytest.raises(ValueError, match="limit for a conic program is 20,000,000"):
        wdro.Problem("absolute", (rows, np.arange(2100)), radius=1).solve("cvxpy")


def test_sparse_rows_through_cvxpy():
    rows = X * (X > 0)
    fits = [
        wdro.DRORegressor(solver="cvxpy").fit(matrix, Y)
        for matrix in (rows, sparse.csr_array(rows))
    ]
    assert_allclose(fits[0].coef_, fits[1].coef_, atol=1e-4)

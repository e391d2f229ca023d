"""Time limits and Ctrl-C, on each route."""

import signal
import subprocess
import sys
import time

import cvxpy as cp
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import wdro_fw as wdro
from wdro_fw.contracts.solver import Settings


def market_split(items=60, rows=6):
    """Branch and bound finds decisions at once, and would need years to close the gap."""
    weights = np.random.default_rng(0).integers(0, 100, (rows, items))
    x = cp.Variable(items, boolean=True)
    miss = cp.norm1(weights @ x - weights.sum(axis=1) // 2)
    return wdro.Problem(wdro.MaxAffine([1, 0], [miss - 1, miss]), [0, 3], radius=0), x, miss


def test_a_time_limit_gives_the_best_decision_so_far_and_its_gap():
    problem, x, miss = market_split()
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        solution = problem.solve(time_limit=2)
    assert (solution.status, solution.violation) == ("time_limit", 0)
    assert set(x.value) == {0, 1}
    assert solution.objective == pytest.approx(miss.value + 1)
    assert solution.lower_bound == pytest.approx(1) and solution.gap > 0


@pytest.mark.parametrize("solver", ["auto", "native", "cvxpy"])
def test_a_limit_that_has_passed_gives_a_true_account(solver, monkeypatch):
    returns = np.random.default_rng(0).normal(0.01, 0.05, (200, 10))
    x = cp.Variable(10, nonneg=True)
    loss = wdro.MaxAffine([-x, -5 * x], [0, 0])
    problem = wdro.Problem(loss, returns, radius=0.01, constraints=[cp.sum(x) == 1])
    best = problem.solve().objective
    monkeypatch.setattr(Settings, "seconds_left", lambda _: 0.0)
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        solution = problem.solve(solver, time_limit=1)
    assert solution.status == "time_limit"
    assert solution.lower_bound is None or solution.lower_bound <= best
    value = np.maximum(-returns @ x.value, -5 * returns @ x.value).mean()
    assert solution.objective == pytest.approx(value + 0.05 * np.linalg.norm(x.value))


@pytest.mark.parametrize("limit", [0, -1, np.nan, "1"])
def test_a_time_limit_must_be_a_positive_number(limit):
    with pytest.raises((ValueError, TypeError), match="time_limit"):
        market_split(3, 1)[0].solve(time_limit=limit)


# Each solve would take a minute or more. The marker is printed as the compiled solver starts.
LONG_SOLVE = """
import sys, cvxpy as cp, clarabel, highspy, numpy as np, scs, wdro_fw as wdro
from wdro_fw._native import core
from test_decision_control import market_split

solver = sys.argv[1]
owner, name = {
    "native": (core, "solve_decision"),
    "CLARABEL": (clarabel, "DefaultSolver"),
    "HIGHS": (highspy.Highs, "run"),
    "SCS": (scs.SCS, "solve"),
}[solver]
original = getattr(owner, name)

def announced(*arguments, **options):
    print("started", flush=True)
    return original(*arguments, **options)

setattr(owner, name, announced)
if solver == "HIGHS":
    problem = market_split()[0]
else:
    rows, columns = (8000, 1000) if solver == "native" else (2000, 150)
    x = cp.Variable(columns, nonneg=True)
    returns = np.random.default_rng(0).normal(0.001, 0.05, (rows, columns))
    loss = wdro.MaxAffine([-x, -5 * x], [0, 0])
    problem = wdro.Problem(loss, returns, radius=0.01, constraints=[cp.sum(x) == 1])
try:
    problem.solve(solver, tol=1e-14)
except KeyboardInterrupt:
    print("interrupted", flush=True)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("solver", ["native", "CLARABEL", "HIGHS", "SCS"])
def test_ctrl_c_stops_each_solver(solver, request):
    # A test worker may ignore the signal, and its children would inherit that.
    setup = "import signal, sys; signal.signal(2, signal.default_int_handler)\n"
    setup += f"sys.path.insert(0, {str(request.path.parent)!r})"
    command = [sys.executable, "-c", setup + LONG_SOLVE, solver]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "started\n"
            time.sleep(0.3)
            child.send_signal(signal.SIGINT)
            assert "interrupted" in child.communicate(timeout=60)[0]
        finally:
            child.kill()

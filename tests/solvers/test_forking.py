"""No other library's threads outlive a call, so a forked child can make the same call."""

import multiprocessing
import os
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module

import cvxpy as cp
import numpy as np
import pytest
import scipy.optimize
from threadpoolctl import threadpool_limits

import wdro_fw as wdro
from compare import assert_allclose
from wdro_fw.checks.norms import check_cvxpy_form
from wdro_fw.estimators.prescription.capacity import allocate
from wdro_fw.reformulate.terms import search

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")
FORK = multiprocessing.get_context("fork")
# Clarabel takes to threads only for a large factorisation.
X = np.random.default_rng(0).normal(size=(400, 200))
Y = X[:, 0] + X[:, 1] ** 2
BOX = wdro.Wasserstein("l1", support=wdro.Box(-5, 5))


def clarabel():
    return wdro.DRORegressor(radius=0.1, solver="cvxpy", n_threads=1).fit(X, Y).coef_


class RoundaboutMaximum(wdro.Norm):
    """Its form for cvxpy has a large part whose minimum is zero."""

    def value(self, x):
        return np.abs(x).max()

    def dual(self, z):
        return np.abs(z).sum()

    def dual_to_cvxpy(self, z):
        return cp.norm1(z) + cp.norm1(X @ cp.Variable(200))


def a_norms_steepest_move():
    return RoundaboutMaximum().steepest(X[0, :3])


def the_check_of_a_norm():
    return check_cvxpy_form(RoundaboutMaximum(), 2) is None


def integers(solver="auto"):
    taken = cp.Variable(20, boolean=True)
    limits = [np.abs(X[:5, :20]) @ taken <= 4]
    loss = -wdro.Uncertain(20) @ taken
    problem = wdro.Problem(loss, X[:9, :20] + 1, ambiguity=BOX, radius=0.1, constraints=limits)
    return problem.solve(solver).objective


def integers_by_scipy():
    return integers("SCIPY")


def scs():
    return wdro.Problem("absolute", (X[:40, :5], Y[:40]), radius=0.1).solve("SCS").objective


def two_stages():
    search.FEW_CORNERS = 0  # the corners are then searched with integers
    y, v = cp.Variable(4), wdro.Uncertain(5)
    loss = wdro.Recourse(cp.sum(y), [y >= X[:4, :5] @ v, y >= X[4:8, :5] @ v], y)
    problem = wdro.Problem(loss, X[:3, :5], ambiguity=BOX, radius=2)
    return problem.worst_case(problem.solve()).weights


def an_event():
    return wdro.event_probability(wdro.Box(upper=1), X[:9, 0], ambiguity=BOX, radius=0.1).largest


def infeasible_constraints():
    def limits(b, *_):
        return [b[0] + b[1] >= 1, b[0] + 2 * b[1] <= 0, b[1] >= 0]

    with pytest.raises(wdro.InfeasibleError):
        wdro.Problem("absolute", (X[:40, :5], Y[:40]), radius=0.1, constraints=limits).solve()
    return 0


def clusters():
    return wdro.GWGLRegressor(groups="cluster", n_groups=3, radius=0.1).fit(X[:, :30], Y).coef_


def capacities():
    return allocate(X[:30, :3], np.array([5, 5, 30]), np.arange(3))


def as_on_eight_cores():
    """SciPy's HiGHS takes half of the cores, so on two it would start no thread."""

    def with_threads(solve):
        return lambda *given, options=(), **named: solve(
            *given, options=dict(options, threads=4), **named
        )

    warnings.filterwarnings("ignore", "Unrecognized options")
    import_module("wdro_fw.ambiguity.worst_cases.events")
    import_module("wdro_fw.solvers.linear.constraints")
    ours = [module for name, module in sys.modules.items() if name.startswith("wdro_fw")]
    for module in (*ours, scipy.optimize):
        for name in {"linprog", "milp"} & vars(module).keys():
            setattr(module, name, with_threads(getattr(module, name)))


def thread_count():
    return len(os.listdir("/proc/self/task"))


def threads_left_by(call):
    before, result, deadline = thread_count(), call(), time.monotonic() + 5
    while thread_count() > before and time.monotonic() < deadline:  # they end soon after the call
        time.sleep(0.01)
    return thread_count() - before, result


def before_and_after_a_fork(call):
    threadpool_limits(1, "blas")  # OpenBLAS looks after its own threads
    as_on_eight_cores()
    left, result = threads_left_by(call)
    assert left == 0
    with FORK.Pool(1) as pool:
        return result, pool.apply_async(call).get(timeout=60)


@pytest.mark.parametrize(
    "call",
    [
        clarabel,
        a_norms_steepest_move,
        the_check_of_a_norm,
        integers,
        integers_by_scipy,
        scs,
        two_stages,
        an_event,
        infeasible_constraints,
        clusters,
        capacities,
    ],
)
def test_a_call_leaves_no_thread_and_works_again_after_a_fork(call):
    # In a process without the pools that other tests have started.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["cvxpy", "sklearn.cluster", "wdro_fw"])
    with ProcessPoolExecutor(1, context) as process:
        assert_allclose(*process.submit(before_and_after_a_fork, call).result())

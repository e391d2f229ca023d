"""Threads, instruction sets, forks and signals."""

import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse

import wdro_fw as wdro
import workloads
from wdro_fw import _native
from wdro_fw.data.dataset import thread_count
from wdro_fw.data.matrix import view_rows

DOSE = workloads.dose(30_000)


def fit_dose(n_threads=2):
    return wdro.DRORegressor(n_threads=n_threads).fit(DOSE.X, DOSE.y).coef_


@pytest.mark.parametrize("case", ["tall", "wide", "labels"])
def test_results_do_not_depend_on_the_thread_count(case):
    X, y, *_ = {
        "tall": DOSE,
        "wide": workloads.genes(200, 2000),
        "labels": workloads.labels(5000, 40),
    }[case]
    kind = wdro.GWGLClassifier if case == "labels" else wdro.GWGLRegressor
    first, *others = (kind(radius=0.05, n_threads=n).fit(X, y).coef_ for n in (1, 2, 5))
    for other in others:
        np.testing.assert_array_equal(other, first)


def test_omp_num_threads_caps_the_default(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (thread_count(None), thread_count(3)) == (1, 3)


def test_fits_from_several_python_threads():
    with ThreadPoolExecutor(4) as pool:
        for coef in pool.map(fit_dose, [2] * 8):
            np.testing.assert_array_equal(coef, fit_dose(1))


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_fit_fork_and_fit_again():
    before = fit_dose()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(fit_dose).get(timeout=60), before)


def long_path():
    problem = wdro.Problem("absolute", workloads.dose()[:2], n_threads=2)
    forms = [problem.ambiguity.form(problem.task, radius) for radius in np.geomspace(1, 1e-3, 3000)]
    return lambda: wdro.NativeSolver().solve_path(forms, wdro.Settings())


def long_search():
    rows = np.random.default_rng(0).standard_normal((100_000, 60))
    return lambda: wdro.kernels.weighted_knn(rows, rows, np.ones(60), 5, n_threads=2)


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
@pytest.mark.parametrize("prepare", [long_path, long_search])
def test_an_interrupt_stops_the_work_and_its_threads(prepare):
    def new_threads():
        return set(os.listdir("/proc/self/task")) - before

    work = prepare()
    before, reached = set(os.listdir("/proc/self/task")), []

    def interrupt(*_):
        reached.append(len(new_threads()))
        raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 1.5)
    try:
        with pytest.raises(KeyboardInterrupt):
            work()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert reached == [1], "the handler must run while the solver is at work"
    assert not new_threads()
    np.testing.assert_array_equal(fit_dose(), fit_dose(1))


FITS = """
import numpy as np, wdro_fw as wdro, workloads
from wdro_fw._native import core
tall, wide, labels = workloads.dose(20_000), workloads.genes(40, 1200), workloads.labels(2000, 11)
print(core.__name__)
for model, data in [
    (wdro.DRORegressor(), tall),
    (wdro.DRORegressor("huber"), tall._replace(X=np.asfortranarray(tall.X, np.float32))),
    (wdro.GWGLRegressor(wide.groups, 0.1), wide),
    (wdro.DROClassifier(ambiguity=wdro.Wasserstein(target_cost=1)), labels),
]:
    print(model.set_params(solver="native").fit(data.X, data.y).solution_.objective)
"""


def run_fits(instruction_set):
    environment = os.environ | {"WDRO_FW_INSTRUCTION_SET": instruction_set}
    command = [sys.executable, "-W", "error::UserWarning", "-c", FITS]
    folder = os.path.dirname(workloads.__file__)
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_every_instruction_set_gives_the_same_optimum():
    assert _native.AVAILABLE[-1] == "baseline"
    objectives = []
    for name in _native.AVAILABLE:
        module, *values = run_fits(name).stdout.split()
        assert module.endswith(f"_core_{name}")
        objectives.append([float(value) for value in values])
        assert len(values) == 4
        assert objectives[-1] == pytest.approx(objectives[0], rel=1e-6)
    assert "support only" in run_fits("mmx").stderr


IMPORT = """
import logging, os, random, signal, sys, threading, warnings
import numpy as np, sklearn.linear_model

def state():
    return repr([
        dict(os.environ), warnings.filters, np.geterr(), np.get_printoptions(), random.getstate(),
        np.random.get_state(), sklearn.get_config(), logging.root.handlers, logging.root.level,
        signal.getsignal(signal.SIGINT), threading.active_count(), np.float64(1e-310) / 2,
    ])

before = state()
import wdro_fw
assert state() == before
wdro_fw.DRORegressor().fit([[0], [1]], [0, 1])
print({"cvxpy", "dask", "matplotlib", "ot", "torch"} & set(sys.modules))
"""


def test_an_import_changes_no_global_state_and_loads_no_heavy_library():
    assert subprocess.check_output([sys.executable, "-c", IMPORT], text=True) == "set()\n"


@pytest.mark.parametrize("modules", ["torch, wdro_fw", "wdro_fw, torch"])
def test_threads_beside_torch_in_either_order_of_import(modules):
    pytest.importorskip("torch")
    code = f"""import {modules}
for _ in range(2):
    X = (torch.randn(50_000, 20) @ torch.eye(20)).numpy()
    print(wdro_fw.DRORegressor(n_threads=2).fit(X, X[:, 0]).solution_.status)"""
    assert (
        subprocess.check_output([sys.executable, "-c", code], timeout=120).split()
        == [b"optimal"] * 2
    )


def test_a_sparse_fit_does_not_depend_on_where_its_arrays_lie():
    rng = np.random.default_rng(0)
    X, values = sparse.random_array((301, 5), density=0.4, format="csr", rng=rng), rng.random(301)
    rows, center, found = view_rows(X), rng.random(5), set()
    for shift in range(8):
        moved = np.empty(309)[shift : shift + 301]
        moved[:] = values
        found.add(rows.multiply_transposed(center, moved, 1).tobytes())
    assert len(found) == 1

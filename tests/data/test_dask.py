"""Fits on Dask collections and memory maps equal the fit in memory."""

import os
import tracemalloc
from contextlib import contextmanager

import dask
import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from sklearn.base import clone
from sklearn.model_selection import KFold

import wdro_fw as wdro
import workloads
from compare import assert_allclose, assert_array_equal
from python_parts import ProxAbsolute, PythonL2
from wdro_fw.data.partitioned.blocks import Blocks

DOSE, LABELS = workloads.dose(40_000), workloads.labels(12_000, 6)
UNEVEN = (7000, 0, 1, 20_999, 0, 12_000)


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=2, **options) as cluster,
        Client(cluster, set_as_default=False) as made,
    ):
        yield made


@pytest.fixture
def passes(monkeypatch):
    """The result of each pass over X."""
    reduce, results = Blocks.reduce, []

    def recorded(self, *arguments, with_X=True):
        result = reduce(self, *arguments, with_X=with_X)
        results.extend([result] * with_X)
        return result

    monkeypatch.setattr(Blocks, "reduce", recorded)
    return results


@contextmanager
def on_the_cluster(client):
    # By name: a restarted worker is sent the configuration, and a client cannot be pickled.
    with dask.config.set(scheduler="distributed"), client.as_current():
        yield


def split(array, sizes=4):
    sizes = sizes if isinstance(sizes, tuple) else len(array) // sizes
    return da.from_array(array, (sizes, *array.shape[1:]))


def assert_same_fit(model, in_memory, lazy):
    expected = clone(model).fit(*in_memory)
    solution, known = model.fit(*lazy).solution_, expected.solution_
    assert (solution.solver, solution.status) == ("native", "optimal")
    assert solution.gap <= 1e-6
    assert model.radius_ == pytest.approx(expected.radius_, rel=1e-9)
    slack = 1e-9 * known.objective
    assert solution.lower_bound - slack <= known.objective
    assert known.lower_bound - slack <= solution.objective
    problem, _ = model._problem(
        model._read_features(in_memory[0]), in_memory[1], (*in_memory, None)[2]
    )
    exact = problem.ambiguity.form(problem.task, model.radius_).objective(
        solution.coef, solution.intercept
    )
    assert solution.lower_bound - slack <= exact <= solution.objective + slack


@pytest.mark.parametrize("order", ["as drawn", "by y"])
@pytest.mark.parametrize(
    "model",
    [
        wdro.DRORegressor(),
        wdro.DRORegressor(wdro.Pinball(0.9), radius=0),
        wdro.DRORegressor("huber", wdro.Wasserstein("l1"), fit_intercept=False),
        wdro.DRORegressor("squared"),
        wdro.DRORegressor(ProxAbsolute(), wdro.Wasserstein(PythonL2()), 0.01),
        wdro.GWGLRegressor(DOSE.groups, 0.01, standardize=False),
    ],
    ids=["defaults", "pinball", "huber", "squared", "plugins", "groups"],
)
def test_uneven_and_empty_partitions(model, order, passes):
    rows = np.argsort(DOSE.y) if order == "by y" else slice(None)
    X, y = DOSE.X[rows], DOSE.y[rows]
    assert_same_fit(model, (X, y), (split(X, UNEVEN), split(y, UNEVEN)))
    assert len(passes) <= 20


def test_weights_offsets_and_unlike_chunks():
    X, weight = DOSE.X + np.eye(28)[0] * 1e9, np.random.default_rng(0).random(40_000)
    weight[:10_000] = 0
    lazy = da.from_array(X, (10_000, 5)), DOSE.y, split(weight, 7)
    model = wdro.DRORegressor().fit(*lazy)
    expected = wdro.DRORegressor().fit(X, DOSE.y, weight).solution_.objective
    assert model.solution_.objective == pytest.approx(expected, rel=2e-6)


def test_ties_take_newton_steps_and_gather_no_band(passes):
    X, y, groups, *_ = workloads.ties(60_000)
    assert_same_fit(wdro.GWGLRegressor(groups, 1e-5), (X, y), (split(X), split(y)))
    # The last pass may only evaluate the model whose tiny coefficients were set to zero.
    *steps, last = passes[2:]
    assert {np.shape(result) for result in steps if result is not None} == {(37, 31)}
    assert np.shape(last) in [(37, 31), (1, 1)]


@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (wdro.DROClassifier(class_weight="balanced"), 2),
        (wdro.DROClassifier("hinge"), 2),
        (wdro.DROClassifier(ambiguity=wdro.Wasserstein(target_cost=1)), 2),
        (wdro.DROClassifier(ambiguity=wdro.Wasserstein(order=np.inf)), 2),
        (wdro.GWGLClassifier(), 3),
    ],
    ids=["balanced", "hinge", "flips", "order inf", "multiclass"],
)
def test_classifiers_with_one_class_in_each_partition(model, n_classes):
    codes = (LABELS.y > 0) * (1 + (n_classes == 3) * (LABELS.X[:, 0] > 1))
    X, y = LABELS.X[np.argsort(codes)], np.array(["no", "some", "yes"])[np.sort(codes)]
    assert_same_fit(model, (X, y), (split(X), split(y)))
    for method in ("predict", "decision_function", "predict_proba"):
        if predict := getattr(model, method, None):
            assert_array_equal(predict(split(X, (12_000, 0))).compute(), predict(X))


def test_a_path_and_a_table_small_enough_to_fetch():
    X, y, radii = DOSE.X, DOSE.y, [0.1, 0.01, 0]
    lazy, eager = (
        wdro.GWGLRegressor().path(*data, radii=radii) for data in [(split(X), split(y)), (X, y)]
    )
    assert lazy.objectives == pytest.approx(eager.objectives, rel=2e-6)
    assert_same_fit(wdro.DRORegressor(), (X[:50], y[:50]), (split(X[:50]), split(y[:50])))


@pytest.mark.slow
def test_a_parquet_folder_on_a_cluster(client, tmp_path):
    table = pd.DataFrame(DOSE.X).add_prefix("x").assign(y=DOSE.y).astype({"x20": bool})
    dd.from_pandas(table, 5).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    lazy, table = lazy[lazy["x0"] < 2], table[table["x0"] < 2]
    model = wdro.GWGLRegressor({"pair": ["x0", "x1"]})
    with on_the_cluster(client):
        assert_same_fit(
            model, (table.drop(columns="y"), table["y"]), (lazy.drop(columns="y"), lazy["y"])
        )
        predicted = model.predict(lazy[lazy.columns[::-1]]).compute()
        assert model.score(lazy, lazy["y"]) == pytest.approx(model.score(table, table["y"]))
    assert_allclose(predicted, model.predict(table))


@pytest.mark.slow
def test_a_killed_worker_costs_time_and_not_the_answer(client, tmp_path):
    def read_or_die(block):
        with (tmp_path / "reads").open("a") as log:
            log.write(".")
        if (tmp_path / "reads").stat().st_size > 13:  # in the fourth pass
            try:
                (tmp_path / "killed").touch(exist_ok=False)
            except FileExistsError:
                return block
            os._exit(1)
        return block

    X, y = split(DOSE.X), split(DOSE.y)
    expected = wdro.DRORegressor().fit(X, y).coef_
    with on_the_cluster(client):
        model = wdro.DRORegressor().fit(X.map_blocks(read_or_die, meta=X), y)
    client.wait_for_workers(2, timeout=60)
    assert (tmp_path / "killed").exists()
    assert_array_equal(model.coef_, expected)


@pytest.mark.slow
def test_folds_and_actions_run_on_joblibs_dask_backend(client):
    X, y, action = DOSE.X[:600], DOSE.y[:600], np.arange(600) % 3

    def results():
        search = wdro.DRORegressor(radius="cv", n_jobs=2).fit(X, y).radius_search_
        return search.losses, wdro.Prescriber("minimize", n_jobs=2).fit(
            X, y, action
        ).predict_outcomes(X)

    def tasks_run():
        return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    before = tasks_run()
    with joblib.parallel_config("dask", client=client):
        on_cluster = results()
    assert tasks_run() >= before + 2
    with joblib.parallel_config("sequential"):
        for found, expected in zip(on_cluster, results(), strict=True):
            assert_allclose(found, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_memory_map_is_read_in_place(dtype, tmp_path):
    np.save(tmp_path / "X.npy", DOSE.X.astype(dtype))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    expected = wdro.DRORegressor().fit(np.array(X), DOSE.y).predict(np.array(X))
    tracemalloc.start()
    predicted = wdro.DRORegressor().fit(X, DOSE.y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2
    assert_array_equal(predicted, expected)


LAZY = split(DOSE.X), split(DOSE.y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: wdro.DRORegressor().fit(da.where(LAZY[0] > 4.2, np.nan, LAZY[0]), LAZY[1]),
            r"partition \d: .*NaN in column",
        ),
        (lambda: wdro.DRORegressor().fit(LAZY[0], LAZY[1][1:]), "40000 and 39999"),
        (
            lambda: wdro.DRORegressor().fit(
                dd.from_dict({"a": [f"p{k}" for k in range(3000)]}, 3), [1]
            ),
            "'a' has over 2,000 distinct",
        ),
        (
            lambda: wdro.DRORegressor().fit(dd.from_dict({"a": ["1,5", "2,5"] * 9}, 3), [1] * 18),
            "'a' is text, yet nearly all of it looks like numbers",
        ),
        (lambda: wdro.DRORegressor(solver="cvxpy").fit(*LAZY), "rows in memory"),
        (lambda: wdro.DRORegressor(interactions=[(0, 1)]).fit(*LAZY), "interactions"),
        (lambda: wdro.DRORegressor(radius="cv", cv=KFold(3)).fit(*LAZY), "Dask"),
        (lambda: wdro.OutlierDetector().fit(DOSE.X, DOSE.y).rank(*LAZY), "compute"),
        (lambda: wdro.DRORegressor().fit(DOSE.X, DOSE.y).worst_case(*LAZY), "compute"),
        (lambda: wdro.DRORegressor().fit(da.ones((10**6, 3000)), da.ones(10**6)), "limit .* 2,000"),
    ],
)
def test_what_dask_cannot_do_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [wdro.DRORegressor(), wdro.DROClassifier(class_weight="balanced")]
)
def test_rows_stay_paired_after_a_merge(model):
    table = pd.DataFrame(DOSE.X[:20_000, :3], columns=list("abc")).assign(key=range(20_000))
    y = table["a"] - table["b"] + DOSE.X[:20_000, 20]
    outcomes = pd.DataFrame(
        {"key": table["key"], "y": y > 0 if hasattr(model, "class_weight") else y}
    )
    outcomes["w"] = 1 + table["key"] % 3
    left, right = dd.from_pandas(table, 8), dd.from_pandas(outcomes, 7)
    merged = left.merge(right, on="key", broadcast=False, shuffle_method="disk")
    in_memory = table[list("abc")], outcomes["y"], outcomes["w"]
    lazy = merged[list("abc")], merged["y"], merged["w"]
    with dask.config.set(scheduler="threads"):  # whose shuffles differ from run to run
        assert_same_fit(model, in_memory, lazy)
        assert model.score(*lazy) == pytest.approx(model.score(*in_memory))


def test_rows_that_change_between_readings_are_refused():
    rng = np.random.default_rng(0)
    shuffled = split(DOSE.y).map_blocks(lambda y: rng.permutation(y), meta=np.empty(0))
    with pytest.raises(ValueError, match="paired X and y differently"):
        wdro.DRORegressor().fit(split(DOSE.X), shuffled)

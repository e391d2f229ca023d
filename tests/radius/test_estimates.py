"""How the automatic radius estimates the loss on new rows, and what must not change it."""

from dataclasses import dataclass

import dask
import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.model_selection import LeaveOneGroupOut, TimeSeriesSplit

import wdro_fw as wdro
from compare import assert_allclose
from python_parts import ProxAbsolute, PythonL2
from wdro_fw.radius import automatic

MODELS = {
    "absolute": wdro.DRORegressor(),
    "squared": wdro.DRORegressor("squared"),
    "groups": wdro.GWGLRegressor(),
    "two classes": wdro.DROClassifier(),
    "balanced": wdro.GWGLClassifier(class_weight="balanced"),
    "three classes": wdro.DROClassifier(),
}


def case(name, n, seed=0, is_coarse=False):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.standard_normal((n, 9)), np.eye(3)[rng.integers(3, size=n)]])
    X = 1.0 * (X[:, 5:] > 0) if is_coarse else X
    y = X[:, 0] - X[:, 1] / 2 + X[:, -1] + rng.standard_normal(n)
    if is_classifier(MODELS[name]):
        y = np.digitize(y, [0, 1] if name == "three classes" else [1])
    return clone(MODELS[name]), X, y.round() if is_coarse else y


@pytest.fixture
def searches(monkeypatch):
    """The folds of each search that held out rows."""
    found, by_folds = [], automatic.by_folds

    def recorded(task, folds, *others):
        found.append(folds)
        return by_folds(task, folds, *others)

    monkeypatch.setattr(automatic, "by_folds", recorded)
    return found


@pytest.mark.parametrize(("n", "is_coarse"), [(90, False), (90, True), (2500, False)])
@pytest.mark.parametrize("name", MODELS)
def test_the_form_of_the_data_does_not_change_it(name, n, is_coarse, searches):
    model, X, y = case(name, n, is_coarse=is_coarse)
    rng = np.random.default_rng(1)
    counts = rng.integers(0, 3, n)
    expected = model.fit(X, y, counts).radius_
    assert len(searches) == (n == 90)

    order = rng.permutation(counts.sum())
    rows, targets = X.repeat(counts, axis=0)[order], y.repeat(counts)[order]
    units = 10.0 ** rng.integers(-8, 9, X.shape[1])
    for other_X, other_y in [
        (rows, targets),
        ((rows - 5) * units, targets if is_classifier(model) else 1e6 * targets + 3),
        (sparse.csr_array(rows), targets),
        (da.from_array(rows, (n // 3, -1)), da.from_array(targets, n // 3)),
        *[(-rows[:, ::-1], targets)] * (not is_coarse),
    ]:
        with dask.config.set(scheduler="synchronous"):
            assert model.fit(other_X, other_y).radius_ == pytest.approx(expected, rel=1e-9)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("n", [90, 600])
def test_the_solver_and_its_limits_do_not_change_it(n):
    model, X, y = case("absolute", n)
    X = X * np.geomspace(1e-8, 1e8, 12) + 1.7e9 * (np.arange(12) == 6)
    expected = model.fit(X, y).radius_
    for options in {"tol": 1e-9}, {"tol": 0.05}, {"max_iter": 1}, {"solver": "cvxpy"}:
        assert clone(model).set_params(**options).fit(X, y).radius_ == expected


@pytest.mark.parametrize("norm", ["l2", "l1"])
def test_an_exact_fit_keeps_the_standard_error_of_the_gradient(norm):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400, 6)) * rng.uniform(1, 9, 6)
    gradients = rng.choice([-1, 1], (4000, 400)) @ ((X - X.mean(axis=0)) / X.std(axis=0)) / 400
    model = wdro.DRORegressor(ambiguity=wdro.Wasserstein(norm)).fit(X, X[:, 0])
    assert model.radius_ == pytest.approx(np.linalg.norm(gradients.std(axis=0)), rel=0.02)


def test_plugins_get_the_radius_of_the_parts_that_they_copy(searches):
    model, X, y = case("absolute", 90)
    copy = wdro.DRORegressor(ProxAbsolute(), wdro.Wasserstein(PythonL2())).fit(X, y)
    assert copy.radius_ == pytest.approx(model.fit(X, y).radius_)
    assert len(searches) == 2


@dataclass
class ByRow(wdro.AmbiguitySet):
    """It holds something for each row, and is otherwise the default ball."""

    first_column: np.ndarray

    def form(self, task, radius):
        assert np.array_equal(task.data.X[:, 0], self.first_column)
        return wdro.Wasserstein(wdro.Lp(2)).form(task, radius)

    def auto_radius(self, task):
        return wdro.Wasserstein(wdro.Lp(2)).auto_radius(task)


def test_a_set_that_knows_the_rows_sees_them_all_in_each_fold(searches):
    model, X, y = case("absolute", 90)
    assert wdro.DRORegressor(ambiguity=ByRow(X[:, 0])).fit(X, y).radius_ == model.fit(X, y).radius_
    assert len(searches) == 2


def test_copies_from_resampling_stay_in_one_fold(searches):
    model, X, y = case("absolute", 60)
    model.fit(X.repeat(3, axis=0), y.repeat(3))
    held_out = np.array([fold.test for fold in searches[0]])
    assert_allclose(np.sort(held_out, axis=0), np.outer([0, 0, 0, 0, 1], np.full(60, 1 / 60)))


def test_rows_that_repeat_by_chance_are_dealt_out_like_any(searches):
    rng = np.random.default_rng(0)
    level, chances = rng.integers(12, size=240), np.linspace(0.05, 0.95, 12)
    model = wdro.DROClassifier().fit(np.eye(12)[level], rng.random(240) < chances[level])
    assert np.abs(model.predict_proba(np.eye(12))[:, 1] - chances).mean() < 0.12
    assert len(searches) == 1


@pytest.mark.parametrize("cv", [5, LeaveOneGroupOut()], ids=repr)
def test_groups_are_held_out_whole(cv):
    rng = np.random.default_rng(0)
    patients = rng.standard_normal((540, 25))
    truth = patients[:, 0] + rng.standard_normal(540)
    who = np.arange(40).repeat(25)
    X, y = (
        known[who] + 0.05 * rng.standard_normal(known[who].shape) for known in (patients, truth)
    )
    by_row, by_patient = wdro.GWGLRegressor().fit(X, y), wdro.GWGLRegressor(cv=cv)
    errors = [
        np.abs(truth[40:] - model.predict(patients[40:])).mean()
        for model in (by_row, by_patient.fit(X, y, groups=who))
    ]
    assert errors[1] < 0.8 * errors[0]


def test_a_splitter_is_followed_however_many_the_rows(searches):
    model, X, y = case("absolute", 1000)
    model.set_params(cv=TimeSeriesSplit(3)).fit(X, y)
    (folds,) = searches
    assert [np.flatnonzero(fold.test)[[0, -1]].tolist() for fold in folds] == [
        [250, 499],
        [500, 749],
        [750, 999],
    ]


def test_a_class_that_dwarfs_the_other_is_thinned_with_its_weight(searches):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((40_000, 20)), np.arange(40_000) < 30
    X[y, 0] += 2
    radius = wdro.DROClassifier().fit(X, y).radius_
    assert wdro.DROClassifier().fit(X[::-1], y[::-1]).radius_ == pytest.approx(radius)
    data = searches[0][0].task.data
    assert data.n_rows < 15_000
    assert_allclose([np.sum(data.y > 0), data.weight[data.y > 0].sum()], [30, 30 / 40_000])


@pytest.mark.parametrize(
    "model",
    [
        wdro.OutlierDetector(radius="auto"),
        wdro.OutlierDetector(method="simple", radius="auto"),
        wdro.DROQuantileRegressor(np.linspace(0.1, 0.9, 9)),
        wdro.DRORegressor(smooth=True),
    ],
    ids=lambda model: type(model).__name__,
)
def test_an_estimator_of_many_fits_searches_once(model, searches):
    _, X, y = case("absolute", 200)
    y[:5] += 20
    clone(model).fit(X, np.exp(y / 5))
    assert len(searches) == 1


def test_the_only_count_is_never_held_out(searches):
    X = case("absolute", 80)[1]
    model = wdro.DRORegressor("poisson").fit(X, 1.0 * (np.arange(80) == 3))
    assert model.predict(X).sum() == pytest.approx(1, rel=0.5)
    assert len(searches[0]) == 4

from functools import partial

import numpy as np
import pytest
from scipy import sparse
from scipy.special import log_softmax
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GroupKFold, LeaveOneGroupOut, TimeSeriesSplit

import wdro_fw as wdro
from compare import assert_allclose, assert_array_equal
from example_tables import real
from oracle import INF, sample

SITES = np.arange(120) % 4


@pytest.mark.parametrize(
    ("cv", "groups"), [(TimeSeriesSplit(3), None), (LeaveOneGroupOut(), SITES), (2, SITES)], ids=str
)
@pytest.mark.parametrize("kind", ["residual", "margin", "multiclass"])
def test_held_out_losses_equal_those_of_separate_fits(kind, cv, groups):
    X, y = sample(kind, n=120)
    X[:, 0] = np.exp(2 * X[:, 0] / X[:, 0].std())  # its deviation differs from fold to fold
    estimator = wdro.DROClassifier
    if kind == "residual":
        estimator = partial(wdro.DRORegressor, ambiguity=wdro.Wasserstein(target_cost=INF))
    model = estimator(radius="cv", cv=cv).fit(X, y, groups=groups)
    search = model.radius_search_
    splits = (GroupKFold(2) if cv == 2 else cv).split(X, y, groups)
    for losses, (train, test) in zip(search.losses, splits, strict=True):
        for k in (10, 20):
            fold = estimator(radius=search.radii[k]).fit(X[train], y[train])
            if kind == "residual":
                expected = np.abs(y[test] - fold.predict(X[test])).mean()
            else:
                is_true = y[test, None] == fold.classes_
                expected = -np.log(fold.predict_proba(X[test])[is_true]).mean()
            assert losses[k] == pytest.approx(expected, rel=5e-3)
    assert model.radius_ == search.radii[search.losses.mean(axis=0).argmin()]
    assert_allclose(model.coef_, clone(model).set_params(radius=model.radius_).fit(X, y).coef_)


@pytest.mark.parametrize(
    ("model", "n_classes", "form"),
    [
        (wdro.GWGLRegressor(loss="squared"), 0, np.asarray),
        (wdro.DRORegressor("squared", fit_intercept=False), 0, sparse.csr_array),
        (wdro.DRORegressor(ambiguity="kl"), 0, np.asarray),
        (wdro.DROClassifier(), 5, sparse.csr_array),
        (wdro.GWGLClassifier(), 3, np.asarray),
    ],
)
def test_rough_folds_of_many_rows_give_the_losses_of_certified_fits(model, n_classes, form):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2400, 8)) * (rng.random((2400, 8)) < 0.5) + (np.arange(8) == 7)
    y = X[:, 0] - 2 * X[:, 1] + rng.standard_normal(2400)
    y = np.digitize(y, np.linspace(-1, 1, n_classes - 1)) if n_classes else y
    X, train, test = form(X), np.arange(1800), np.arange(1800, 2400)
    model = clone(model).set_params(radius="cv", cv=[(train, test)], standardize=False)
    search = model.fit(X, y).radius_search_
    path = model.path(X[train], y[train], radii=search.radii)
    for found, coef, intercept in zip(search.losses[0], path.coefs, path.intercepts, strict=True):
        scores = X[test] @ coef.T + intercept
        if n_classes:
            losses = -log_softmax(scores, axis=1)[np.arange(600), y[test]]
        else:
            losses = np.abs(y[test] - scores) ** (2 if model.loss == "squared" else 1)
        assert found == pytest.approx(losses.mean(), rel=3e-3)


def test_folds_in_other_processes_give_the_same_radius():
    X, y = sample("residual", n=120)
    first, second = (wdro.GWGLRegressor(radius="cv", n_jobs=n).fit(X, y) for n in (None, 2))
    assert_array_equal(first.radius_search_.losses, second.radius_search_.losses)


def test_unusable_folds_are_explained():
    X, y = sample("margin", n=120)
    with pytest.raises(ValueError, match="lack one of the classes"):
        wdro.DROClassifier(radius="cv", cv=2).fit(X, y, groups=y)
    with pytest.raises(ValueError, match='set radius="cv"'):
        wdro.GWGLClassifier(radius=0.1).fit(X, y, groups=SITES)
    with pytest.raises(ValueError, match="used only once"):
        wdro.DROClassifier(radius="cv", cv=iter([])).fit(X, y)


@pytest.mark.parametrize("kind", ["residual", "margin", "decision"])
def test_there_are_no_more_folds_than_groups(kind):
    X, y = sample("margin" if kind == "margin" else "residual", n=120)
    X = X / 100 if kind == "decision" else X
    estimators = {"residual": wdro.DRORegressor, "margin": wdro.GWGLClassifier}
    model = estimators.get(kind, wdro.Portfolio)(radius="cv")
    found = model.fit(X, y, groups=np.array(list("abcd"))[SITES]).radius_search_.losses
    expected = clone(model).set_params(cv=LeaveOneGroupOut()).fit(X, y, groups=SITES)
    assert len(found) == 4
    # A splitter's rows are not sorted, so a prediction's rough fits end at other points.
    expected = expected.radius_search_.losses
    assert_allclose(
        np.sort(found, axis=0), np.sort(expected, axis=0), 1e-7 if kind == "decision" else 0.01
    )
    with pytest.raises(ValueError, match="groups has only one label"):
        model.fit(X, y, groups=np.zeros(120))


@pytest.mark.filterwarnings("error:The least populated class")
@pytest.mark.parametrize("sizes", [(50, 50, 1), (60, 2), (3, 4)], ids=str)
def test_a_class_may_have_fewer_rows_than_folds(sizes):
    y = np.repeat(np.arange(len(sizes)), sizes)
    X = np.random.default_rng(0).standard_normal((y.size, 2)) + 4 * y[:, None]
    model = wdro.DROClassifier(radius="cv").fit(X, y)
    assert len(model.radius_search_.losses) == 5
    assert model.score(X, y) > 0.97


def test_there_are_no_more_folds_than_rows():
    model = wdro.DRORegressor(radius="cv").fit([[0], [1], [2], [3]], [0, 2, 1, 4])
    assert len(model.radius_search_.losses) == 4


AZPRO = real("COUNT", "azpro", "los")


def held_out_losses(model):
    """On five splits of azpro: at the fitted radius, along the path, and by least squares."""
    X, y = AZPRO
    rows = []
    for seed in range(5):
        train, test = np.split(np.random.default_rng(seed).permutation(len(y)), [1000])
        model.set_params(categorical=["hospital"]).fit(X.iloc[train], y[train])
        radii = [model.radius_, 0, *np.geomspace(1e-3, 2, 20)]
        path, matrix = model.path(X.iloc[train], y[train], radii=radii), model._matrix(X)
        plain = LinearRegression().fit(matrix[train], y[train]).predict(matrix[test])
        predicted = np.vstack([path.coefs @ matrix[test].T + path.intercepts[:, None], plain])
        residuals = (y[test].to_numpy() - predicted) / model.target_scale_
        rows.append(model.loss_.value(residuals).mean(axis=1))
    fitted, *along_path, least_squares = np.mean(rows, axis=0)
    return fitted, min(along_path), least_squares


@pytest.mark.parametrize("radius", ["auto", "cv"])
@pytest.mark.parametrize("kind", [wdro.DRORegressor, wdro.GWGLRegressor])
def test_length_of_stay_is_predicted_near_the_best_radius(kind, radius):
    fitted, best, least_squares = held_out_losses(kind(radius=radius))
    assert fitted <= 1.02 * best
    assert fitted <= 0.95 * least_squares


@pytest.mark.parametrize("cost", [1, INF])
@pytest.mark.parametrize("norm", ["l1", "l2", "linf"])
@pytest.mark.parametrize("loss", ["absolute", "huber", "squared", wdro.Pinball(0.8)], ids=str)
def test_the_automatic_radius_suits_every_loss_and_norm(loss, norm, cost):
    fitted, best, _ = held_out_losses(wdro.DRORegressor(loss, wdro.Wasserstein(norm, "auto", cost)))
    assert fitted <= 1.03 * best


def test_a_group_of_no_weight_is_no_fold():
    rng = np.random.default_rng(0)
    X, site = rng.standard_normal((80, 2)), np.arange(80) % 4
    y, used = X[:, 0] + rng.standard_normal(80), site > 0
    weighted = wdro.GWGLRegressor(radius="cv").fit(X, y, used, groups=site)
    dropped = wdro.GWGLRegressor(radius="cv").fit(X[used], y[used], groups=site[used])
    assert weighted.radius_search_.losses.shape == (3, 30)
    assert weighted.radius_ == pytest.approx(dropped.radius_)

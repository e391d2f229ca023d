import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import parametrize_with_checks

import wdro_fw as wdro
from compare import assert_allclose, assert_array_equal
from oracle import INF, LOSSES, assert_certified, disjoint_groups, optimum, sample

ESTIMATORS = [
    wdro.DRORegressor(),
    wdro.GWGLRegressor(),
    wdro.DROClassifier(),
    wdro.GWGLClassifier(),
]


def data_for(estimator, **options):
    return sample("margin" if hasattr(estimator, "class_weight") else "residual", **options)


@parametrize_with_checks(
    [
        *ESTIMATORS,
        wdro.DROClassifier("hinge"),
        wdro.DRORegressor("squared"),
        wdro.DROQuantileRegressor(0.5, cv=2),
        wdro.OutlierDetector(),
        wdro.DROKNNRegressor(),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_pipeline_grid_search_and_pickle(estimator):
    X, y = data_for(estimator, n=150, p=3)
    pipeline = make_pipeline(PolynomialFeatures(include_bias=False), estimator)
    key = f"{pipeline.steps[1][0]}__radius"
    search = GridSearchCV(pipeline, {key: [0.01, 50]}, cv=3, error_score="raise").fit(X, y)
    assert search.best_params_ == {key: 0.01}
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))


def test_grid_search_reaches_inside_the_parts():
    X, y = sample("residual", n=100)
    model = wdro.DRORegressor(wdro.Pinball(), wdro.Wasserstein(), radius=0.01)
    grid = {"loss__quantile": [0.01, 0.5], "ambiguity__norm": ["l1", "linf"]}
    assert GridSearchCV(model, grid, cv=3).fit(X, y).best_estimator_.loss.quantile == 0.5


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_a_pickled_model_holds_no_rows(estimator):
    sizes = [len(pickle.dumps(clone(estimator).fit(*data_for(estimator, n=n)))) for n in (50, 5000)]
    assert abs(sizes[1] - sizes[0]) < 300  # a larger fit may take another attempt


@pytest.mark.parametrize("name", ["absolute", "logistic"])
def test_gwgl_solves_the_group_lasso_and_drops_whole_groups(name):
    loss, labels = LOSSES[name], np.array(["b", "a", "c", "a", "b", "c", "c"])
    X, y = sample(loss.kind, n=150, p=4)
    X = np.insert(X, [2, 4, 4], np.random.default_rng(5).standard_normal((150, 3)), axis=1)
    kind = wdro.GWGLRegressor if name == "absolute" else wdro.GWGLClassifier
    model = kind(labels, 0.08, standardize=False).fit(X, y)
    assert_certified(model.solution_, optimum(loss, disjoint_groups(labels), X, y, 0.08))
    assert "c" not in model.groups_kept_
    assert_array_equal(model.coef_.ravel() != 0, np.isin(labels, model.groups_kept_))
    unpenalised = kind(labels, 0.08, group_weights={"c": 0}, standardize=False).fit(X, y)
    assert "c" in unpenalised.groups_kept_


def test_fractional_weights_matter_only_through_their_ratios():
    X, y = sample("residual")
    weight = np.random.default_rng(0).random(len(y))
    first, second = (wdro.DRORegressor().fit(X, y, weight * factor) for factor in (1e-6, 1e3))
    assert_allclose(first.coef_, second.coef_, atol=1e-7)


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [0, 1], [3.0, 7.0]], ids=str)
def test_any_labels_give_the_same_model(labels):
    X, y = sample("margin")
    named = np.array(labels)[(y > 0).astype(int)]
    model, reference = wdro.DROClassifier().fit(X, named), wdro.DROClassifier().fit(X, y)
    assert_array_equal(model.predict_proba(X), reference.predict_proba(X))
    assert_array_equal(model.predict(X) == labels[1], reference.predict(X) > 0)
    assert set(model.worst_case(X, named).y) == set(labels)


@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3.0, 1: 0.5}], ids=str)
@pytest.mark.parametrize("kind", ["margin", "multiclass"])
def test_radius_zero_is_plain_logistic_regression(kind, class_weight):
    X, y = sample(kind, n=200, p=3)
    y = y.clip(0).astype(int)
    ours = wdro.DROClassifier(radius=0, class_weight=class_weight).fit(X, y)
    theirs = LogisticRegression(C=1e12, tol=1e-12, class_weight=class_weight, solver="newton-cg")
    assert_allclose(ours.predict_proba(X), theirs.fit(X, y).predict_proba(X), atol=1e-6)


def test_only_log_losses_have_probabilities():
    assert not hasattr(wdro.DROClassifier("hinge"), "predict_proba")
    X, y = load_iris(return_X_y=True)
    model = wdro.DROClassifier().fit(X, y)
    assert model.solution_.solver == "native"
    assert model.predict_proba(X).shape == (150, 3)


@pytest.mark.parametrize("cost", [0.4, INF])
@pytest.mark.parametrize("radius", [0, 0.02, 0.3, 10])
def test_error_bounds_match_the_dual_formula(radius, cost):
    X, y = sample("margin", n=80)
    ball = wdro.Wasserstein(target_cost=cost)
    model = wdro.DROClassifier(ambiguity=ball, radius=0.02, standardize=False).fit(X, y)
    margins = y * model.decision_function(X) / np.linalg.norm(model.coef_)

    def worst(m):
        distance = np.minimum(cost, m.clip(0))
        # The dual is piecewise linear, so its minimum lies at a breakpoint.
        prices = [0, *(1 / distance[distance > 0])]
        return min(price * radius + (1 - price * distance).clip(0).mean() for price in prices)

    assert model.error_bounds(X, y, radius=radius) == pytest.approx(
        (1 - worst(-margins), worst(margins))
    )


def test_error_bounds_at_order_infinity_count_rows_near_the_boundary():
    X, y = sample("margin", n=80)
    ball = wdro.Wasserstein(order=INF)
    model = wdro.DROClassifier(ambiguity=ball, radius=0.2, standardize=False).fit(X, y)
    margins = y * model.decision_function(X) / np.linalg.norm(model.coef_)
    assert model.error_bounds(X, y) == pytest.approx(
        ((margins < -0.2).mean(), (margins <= 0.2).mean())
    )


def test_a_failed_fit_leaves_the_model_as_it_was():
    X, y = sample("residual")
    table = pd.DataFrame(X, columns=list("abcdef"))
    model = wdro.DRORegressor().fit(table, y)
    before = model.predict(table)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(np.full((40, 2), np.nan), y)
    assert_array_equal(model.predict(table), before)


def test_class_weights_for_labels_that_look_like_numbers():
    X, y = sample("margin")
    labels = np.where(y > 0, "2", "1")
    model = wdro.DROClassifier(class_weight={"1": 10}).fit(X, labels)
    assert_allclose(model.coef_, wdro.DROClassifier().fit(X, y, np.where(y > 0, 0.1, 1)).coef_)
    assert set(model.worst_case(X[y > 0], labels[y > 0]).y) == {"2"}
    with pytest.raises(ValueError, match="mapping from the labels '1', '2'"):
        wdro.DROClassifier(class_weight={1: 10}).fit(X, labels)


@pytest.mark.parametrize("loss", ["huber", "epsilon_insensitive"])
def test_wrong_responses_do_not_widen_the_loss(loss):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, 2))
    y = X @ [1, -2] + 0.3 * rng.standard_normal(2000)
    y[::10] += 1e5
    model = wdro.DRORegressor(loss).fit(X, y)
    assert_allclose([*model.coef_, model.intercept_], [1, -2, 0], atol=0.35)

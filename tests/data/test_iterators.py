"""An iterator as a parameter gives the result of its list, every time."""

import itertools
import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import KFold

import wdro_fw as wdro
from every_estimator import X, Y, fit, output

TABLE = pd.DataFrame(X / 1000, columns=[*"abc"]).assign(site=np.arange(150) % 3 / 100)
SPLITS = list(KFold(3).split(X))

# Each makes a model, with `form` applied to its lists.
MODELS = {
    "interactions": lambda form: wdro.DRORegressor(interactions=form([("a", "b"), ("b", "c")])),
    "a pair": lambda form: wdro.DROClassifier(interactions=[form(["a", "b"])]),
    "smooth": lambda form: wdro.OutlierDetector(smooth=form(["a"])),
    "monotonic": lambda form: wdro.DRORegressor(monotonic=form([-1, 0, 0, 0])),
    "categorical": lambda form: wdro.DROKNNRegressor(categorical=form(["site"])),
    "groups": lambda form: wdro.GWGLRegressor({"g": form(["a", "c"])}),
    "cv": lambda form: wdro.DRORegressor(radius=form([0.01, 0.1]), cv=form(SPLITS)),
    "quantiles": lambda form: wdro.DROQuantileRegressor(form([0.2, 0.5])),
    "a norm": lambda form: wdro.DRORegressor(
        ambiguity=wdro.Wasserstein(wdro.GroupNorm([form([0, 1]), form([2, 3])]))
    ),
    "prices": lambda form: wdro.Newsvendor(form([2, 3, 4, 5]), 1, 0.001),
    "constraints": lambda form: wdro.Portfolio(
        0,
        constraints=form([lambda w: w[0] <= 0.1]),
        asset_groups=form("uuvv"),
        max_group_weight=0.6,
    ),
    "set later": lambda form: wdro.PolicyTree("minimize").set_params(categorical=form(["site"])),
}


@pytest.mark.parametrize("case", MODELS)
def test_every_clone_gets_the_items(case):
    expected = output(fit(MODELS[case](list), TABLE), TABLE)
    model = MODELS[case](lambda items: (item for item in items))
    for _ in range(2):
        assert_allclose(output(fit(model, TABLE), TABLE), expected)


def test_a_second_fit_a_path_and_a_saved_file_keep_the_terms(tmp_path):
    model = wdro.DRORegressor(interactions=itertools.combinations("abc", 2))
    before = model.get_params()
    assert model.fit(TABLE, Y).fit(TABLE, Y).coef_.size == 7
    assert model.path(TABLE, Y, radii=2).coefs.shape == (2, 7)
    assert all(model.get_params()[name] is value for name, value in before.items())
    wdro.save(model, tmp_path / "model.wdro")
    for copy in (
        clone(model),
        pickle.loads(pickle.dumps(model)),
        wdro.load(tmp_path / "model.wdro"),
    ):
        assert copy.interactions == [("a", "b"), ("a", "c"), ("b", "c")]


def test_a_problem_searches_the_same_folds_on_new_samples():
    first = wdro.Problem("absolute", (X, Y), radius=iter([0.1, 1]), cv=KFold(3).split(X))
    losses = first.radius_search.losses
    assert losses.shape == (3, 2)
    assert_allclose(first.with_samples((X, Y)).radius_search.losses, losses)


def test_an_iterator_that_another_model_used_up_is_refused():
    pairs = itertools.combinations("abc", 2)
    wdro.DRORegressor(interactions=pairs)
    with pytest.raises(ValueError, match=r"interactions .* only once"):
        wdro.DROClassifier(interactions=pairs)

    order = cp.Variable()
    loss, limits = cp.abs(order - wdro.Uncertain()), (order <= k for k in (1, 2))
    assert wdro.Problem(loss, X[:, 0], radius=0, constraints=[limits]).solve().value(order) < 1.001
    with pytest.raises(ValueError, match=r"constraints .* only once"):
        wdro.Problem(loss, X[:, 0], radius=0, constraints=[limits])


def test_an_empty_generator_is_no_items_and_an_endless_one_is_refused():
    assert wdro.DRORegressor(interactions=(pair for pair in [])).interactions == []
    with pytest.raises(ValueError, match="monotonic got an iterator of over"):
        wdro.DRORegressor(monotonic=itertools.repeat(1))

"""What a plugin is handed: plain forms, solutions of one meaning, and no subsample for the data."""

import pickle
from dataclasses import fields

import cvxpy as cp
import dask.array as da
import numpy as np
import pytest

import wdro_fw as wdro
from compare import assert_allclose
from oracle import sample


@pytest.mark.parametrize(
    ("loss", "kind", "ambiguity"),
    [
        ("absolute", "residual", "wasserstein"),
        ("squared", "residual", "wasserstein"),
        ("huber", "residual", wdro.Wasserstein(order=np.inf)),
        ("hinge", "margin", wdro.Wasserstein(target_cost=1)),
        ("absolute", "residual", wdro.Wasserstein("l1", support=wdro.Box(-20, 20))),
        *(("absolute", "residual", name) for name in ("kl", "chi2", "tv")),
    ],
)
def test_a_built_in_form_is_plain_data(loss, kind, ambiguity):
    problem = wdro.Problem(loss, sample(kind), ambiguity=ambiguity, radius=0.1)
    form = problem.ambiguity.form(problem.task, 0.1)
    plain = wdro.Task | wdro.Penalty | wdro.Box | float | str
    assert [f.name for f in fields(form) if not isinstance(getattr(form, f.name), plain)] == []
    sent = wdro.CvxpySolver().solve(pickle.loads(pickle.dumps(form)), wdro.Settings())
    assert sent.objective == pytest.approx(problem.solve().objective, rel=1e-5)


def test_a_decision_has_values_and_no_coefficients():
    x = cp.Variable()
    loss = wdro.MaxAffine([[1.0], [-1.0]], [-x, x])
    problem = wdro.Problem(loss, [1.0, 2.0, 7.0], radius=0.1)
    solution = problem.solve()
    assert solution.value(x) == pytest.approx(2, abs=1e-5)
    assert (solution.coef, solution.intercept) == (None, None)
    with pytest.raises(ValueError, match=r"solution\.value"):
        _ = problem.path([0.1]).coefs


@pytest.mark.parametrize(
    "ask",
    [
        lambda form: form.task.data.X,
        lambda form: form.task.data.y,
        lambda form: form.task.data.weight,
        lambda form: form.task.data.n_rows,
        lambda form: form.task.data.mean_of(np.ones(3)),
        lambda form: form.task.arguments(np.zeros(6), 0.0),
        lambda form: form.objective(np.zeros(6), 0.0),
    ],
)
def test_a_subsample_does_not_pose_as_the_data(ask):
    X, y = sample("residual", n=8000)
    lazy = da.from_array(X, (4000, 6)), da.from_array(y, 4000)
    problem = wdro.Problem("absolute", lazy, radius=0.1, standardize=True)
    form, data = problem.ambiguity.form(problem.task, 0.1), problem.task.data
    with pytest.raises(ValueError, match="rows in memory"):
        ask(form)
    assert data.subsample.n_rows < 4000
    assert_allclose(data.mean, X.mean(axis=0))
    assert_allclose(data.subsample.feature_scale, X.std(axis=0))

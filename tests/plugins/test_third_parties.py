"""What plugin authors have written, beyond the examples."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import isotonic_regression

import wdro_fw as wdro
from oracle import INF, NORMS, LossCase, assert_certified, optimum, sample, solve


def test_a_divergence_that_reads_a_changing_constant():
    class Scaled(wdro.Divergence):
        factor = 1.0

        def phi(self, s):
            return Scaled.factor * (s - 1) ** 2

        def conjugate(self, t):
            return Scaled.factor * wdro.ChiSquare().conjugate(t / Scaled.factor)

    X, y = sample("residual", 80)
    for Scaled.factor in 1.0, 10.0:
        own, same = (
            wdro.DRORegressor(ambiguity=ball, radius=radius).fit(X, y).solution_.objective
            for ball, radius in [(Scaled(), 0.5), ("chi2", 0.5 / Scaled.factor)]
        )
        assert own == pytest.approx(same, rel=1e-5)


def test_a_loss_that_breaks_after_its_first_use_is_checked_again():
    class Bent(wdro.Loss):
        lipschitz, lower_bound, slope = 1.0, 0.0, 1.0

        def value(self, x):
            return Bent.slope * (np.hypot(1, x) - 1)

        def derivative(self, x):
            return Bent.slope * x / np.hypot(1, x)

    wdro.DRORegressor(Bent()).fit(*sample("residual"))
    Bent.slope = 3.0
    with pytest.raises(wdro.PluginError, match="lipschitz"):
        wdro.DRORegressor(Bent()).fit(*sample("residual"))


class SortedL1(wdro.Norm):
    selects_features = True
    projections = 0

    def _weights(self, x):
        return np.linspace(1, 0.3, x.size)

    def dual(self, x):
        return float(np.sort(abs(x))[::-1] @ self._weights(x))

    def value(self, x):
        return float((np.sort(abs(x))[::-1].cumsum() / self._weights(x).cumsum()).max())

    def project(self, x):
        SortedL1.projections += 1
        order, shrunk = np.argsort(-abs(x)), np.empty(x.size)
        shrunk[order] = isotonic_regression(abs(x)[order] - self._weights(x), increasing=False).x
        return x - np.sign(x) * shrunk.clip(0)


def test_a_norm_with_flat_faces_takes_a_few_projections_for_each_step():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((50, 110))
    y = X[:, :4].sum(axis=1) + rng.standard_normal(50)
    problem = wdro.Problem("absolute", (X, y), ambiguity=wdro.Wasserstein(SortedL1()), radius=0.25)
    problem.solve()  # the first use checks the norm
    SortedL1.projections = 0
    solution = problem.solve("native")
    assert SortedL1.projections < 25 * solution.iterations
    coef, intercept = cp.Variable(110), cp.Variable()
    penalty = cp.dotsort(cp.abs(cp.hstack([coef, 1])), np.linspace(1, 0.3, 111))
    assert_certified(solution, solve(cp.mean(cp.abs(y - X @ coef - intercept)) + 0.25 * penalty))


class Expectile(wdro.PiecewiseLoss):
    degree = 2

    def pieces(self):
        return [0], [(0.2, 0, 0), (0.8, 0, 0)]


def test_a_loss_that_is_not_lipschitz_gets_order_inf():
    X, y = sample("residual")
    case = LossCase(Expectile(), lambda r: 0.8 * cp.pos(r) ** 2 + 0.2 * cp.neg(r) ** 2)
    for model, norm, cost in [(wdro.DRORegressor, "l2", 1), (wdro.GWGLRegressor, "linf", INF)]:
        solution = model(loss=Expectile(), radius=0.1, standardize=False).fit(X, y).solution_
        assert_certified(solution, optimum(case, NORMS[norm], X, y, 0.1, INF, cost))
        assert model(loss=Expectile()).fit(X, y).solution_.status == "optimal"


def test_a_set_learns_the_groups_of_its_rows_also_in_folds():
    class Balanced(wdro.AmbiguitySet):
        takes_groups = True

        def form(self, task, radius):
            weight = pd.Series(task.data.weight)
            data = task.data.reweighted(weight / weight.groupby(task.groups).transform("sum"))
            return wdro.Wasserstein(wdro.Lp(2)).form(replace(task, data=data), radius)

    (X, y), sites = sample("residual", 60), np.repeat(["a", "b"], [50, 10])
    options = {"radius": [1, 0.01], "standardize": False}
    model = wdro.DRORegressor(ambiguity=Balanced(), **options).fit(X, y, groups=sites)
    same = wdro.DRORegressor(radius=model.radius_, standardize=False)
    expected = same.fit(X, y, np.where(sites == "a", 1, 5)).solution_.objective
    assert model.solution_.objective == pytest.approx(expected, rel=2e-6)


def test_a_norm_learns_the_columns_of_the_table():
    class ByName(SortedL1):
        def for_task(self, task):
            return wdro.Weighted([INF if "ward" in name else 1 for name in task.feature_names])

    X, y = sample("residual", 60, 2)
    table = pd.DataFrame({"age": X[:, 0], "ward": np.resize(list("abc"), 60)})
    own, same = (
        wdro.DRORegressor(ambiguity=wdro.Wasserstein(norm), radius=0.2).fit(table, y)
        for norm in (ByName(), wdro.Weighted([1, INF, INF, INF]))
    )
    assert own.predict(table) == pytest.approx(same.predict(table), abs=1e-4)
    assert own.worst_case(table, y).expected_loss == pytest.approx(own.solution_.objective)

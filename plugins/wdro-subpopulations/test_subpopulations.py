import cvxpy as cp
import numpy as np
import pytest

import wdro_fw as wdro
from wdro_fw.testing import check_ambiguity
from wdro_subpopulations import Subpopulations

rng = np.random.default_rng(0)
SITES = rng.choice(["north", "south", "east"], 150, p=[0.7, 0.2, 0.1])
X = rng.standard_normal((150, 4))
Y = X @ [1, 2, 0, -1] + (SITES == "east") * 2 * X[:, 2] + rng.standard_normal(150)
SEXES = np.where(X[:, 0] + Y > 2, "female", "male")


@pytest.mark.parametrize(("solver", "used"), [("auto", "sites"), ("cvxpy", "cvxpy")])
@pytest.mark.parametrize("loss", ["absolute", "logistic"])
def test_optimum_matches_cvxpy(solver, used, loss):
    coef, intercept = cp.Variable(4), cp.Variable()
    if loss == "absolute":
        y, losses, vector = Y, cp.abs(Y - X @ coef - intercept), cp.hstack([coef, 1])
    else:
        y, vector = np.sign(Y), coef
        losses = cp.logistic(-cp.multiply(y, X @ coef + intercept))
    worst = cp.maximum(*[cp.mean(losses[own == k]) for own in (SITES, SEXES) for k in set(own)])
    expected = cp.Problem(cp.Minimize(worst + 0.05 * cp.norm2(vector))).solve(cp.CLARABEL)

    both = Subpopulations(np.column_stack([SITES, SEXES]))
    solution = wdro.Problem(loss, (X, y), ambiguity=both, radius=0.05).solve(solver)
    assert (solution.solver, solution.status) == (used, "optimal")
    assert solution.objective == pytest.approx(expected, rel=1e-6)
    assert solution.lower_bound <= expected * (1 + 1e-7)


def test_protects_the_small_site():
    def error_in_east(ambiguity):
        model = wdro.DRORegressor(ambiguity=ambiguity, radius=0.01).fit(X, Y)
        return abs(model.predict(X) - Y)[SITES == "east"].mean()

    assert error_in_east(Subpopulations(SITES)) < 0.85 * error_in_east("wasserstein")


def test_by_name_it_protects_the_rare_class():
    y = Y > 3.5
    robust = wdro.DROClassifier(ambiguity="subpopulations").fit(X, y)
    assert robust.score(X[y], y[y]) > wdro.DROClassifier().fit(X, y).score(X[y], y[y])


def test_sites_must_match_the_rows():
    with pytest.raises(ValueError, match="labels for each of the 150 rows"):
        wdro.DRORegressor(ambiguity=Subpopulations(SITES[:9])).fit(X, Y)


def test_maths():
    check_ambiguity(Subpopulations(SITES), data=(X, Y))


@pytest.mark.parametrize("radius", ["cv", [0.01, 3]])
def test_the_radius_can_be_chosen(radius):
    model = wdro.DRORegressor(ambiguity=Subpopulations(SITES), radius=radius, cv=2, tol=1e-3)
    assert model.fit(X, Y).radius_ < 1
    assert model.radius_search_.losses.mean(axis=0)[0] > 1.5 * model.radius_search_.losses.min()

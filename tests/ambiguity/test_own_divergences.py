"""Divergences that give only phi and its conjugate."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import kl_div

import wdro_fw as wdro
from compare import assert_allclose
from wdro_fw.testing import check_ambiguity

RNG = np.random.default_rng(0)
X = RNG.standard_normal((150, 3))
Y = X @ [1, -2, 0] + RNG.standard_t(2, 150)
WEIGHT = RNG.lognormal(size=150) * (RNG.random(150) < 0.9)


def divergence(phi, conjugate):
    methods = {"phi": lambda _, s: phi(s), "conjugate": lambda _, t: conjugate(t)}
    return type("Own", (wdro.Divergence,), methods)()


def below(limit, function):
    return lambda t: np.where(t < limit, function(t), np.inf)


COPIES = {
    "kl": divergence(lambda s: kl_div(s, 1), np.expm1),
    "chi2": divergence(lambda s: (s - 1) ** 2, lambda t: np.maximum(1 + t / 2, 0) ** 2 - 1),
}
# Each conjugate has a pole, and two of the phi are infinite at 0. Beside each is its phi in cvxpy.
OTHERS = {
    "Burg": (
        divergence(lambda s: s - 1 - np.log(s), below(1, lambda t: -np.log1p(-t))),
        lambda s: s - 1 - cp.log(s),
    ),
    "Hellinger": (
        divergence(lambda s: (np.sqrt(s) - 1) ** 2, below(1, lambda t: t / (1 - t))),
        lambda s: s + 1 - 2 * cp.sqrt(s),
    ),
    "Neyman": (
        divergence(lambda s: (s - 1) ** 2 / s, below(1, lambda t: 2 - 2 * np.sqrt(1 - t))),
        lambda s: s - 2 + cp.inv_pos(s),
    ),
    "tilted KL": (
        divergence(lambda s: 100 * s * np.log(s), lambda t: 100 * np.exp(t / 100 - 1)),
        lambda s: -100 * cp.entr(s),
    ),
}


@pytest.mark.parametrize("name", COPIES)
@pytest.mark.parametrize("loss", ["absolute", "squared", "huber", "logistic", "hinge"])
@pytest.mark.parametrize("radius", [1e-6, 1e-2, 1, 1e4])
def test_a_copy_of_a_built_in_has_its_optimum(name, loss, radius):
    data = X, Y > 0 if loss in ("logistic", "hinge") else 1e3 * Y
    ours, theirs = (
        wdro.Problem(loss, data, ambiguity=ball, radius=radius, sample_weight=WEIGHT).solve()
        for ball in (COPIES[name], name)
    )
    assert (ours.solver, ours.status) == ("native", "optimal")
    assert theirs.lower_bound * (1 - 1e-12) <= ours.objective
    assert ours.lower_bound <= theirs.objective * (1 + 1e-12)


@pytest.mark.parametrize("name", OTHERS)
@pytest.mark.parametrize("radius", [1e-3, 0.05, 0.8])
def test_the_answer_is_a_saddle_point(name, radius):
    (ball, phi), s = OTHERS[name], cp.Variable(150, nonneg=True)
    model = wdro.DRORegressor("squared", ball, radius).fit(X, Y)
    found, losses = model.solution_, (Y - model.predict(X)) ** 2
    inside = [cp.mean(s) == 1, cp.mean(phi(s)) <= radius]
    worst = cp.Problem(cp.Maximize(losses @ s / 150), inside).solve(cp.CLARABEL)
    assert (found.solver, found.status) == ("native", "optimal")
    assert found.objective == pytest.approx(worst, rel=1e-5)

    q = model.worst_case(X, Y).weights
    rows = np.column_stack([X, np.ones(150)]) * np.sqrt(q)[:, None]
    assert ball.phi(150 * q).mean() <= radius * (1 + 1e-9)
    assert np.linalg.lstsq(rows, Y * np.sqrt(q))[1][0] == pytest.approx(found.objective, rel=1e-5)


@pytest.mark.parametrize("ball", [*COPIES.values(), *(pair[0] for pair in OTHERS.values())])
def test_the_checker_accepts_them(ball):
    check_ambiguity(ball)


def test_the_radius_rules_paths_and_stress_tests_follow():
    ours, theirs = (wdro.DRORegressor(ambiguity=ball) for ball in (COPIES["kl"], "kl"))
    assert ours.fit(X, Y).radius_ == pytest.approx(theirs.fit(X, Y).radius_, rel=1e-6)
    assert_allclose(
        ours.path(X, Y, radii=6).objectives, theirs.path(X, Y, radii=6).objectives, 2e-6
    )
    curves = [wdro.stress_test(ours, X, Y, ambiguity=m.ambiguity).losses for m in (ours, theirs)]
    assert_allclose(*curves, rtol=1e-6)


@pytest.mark.parametrize(
    ("ball", "message"),
    [
        (divergence(lambda s: kl_div(s, 1), np.exp), "conjugate is not .* at t = "),
        (divergence(lambda s: (s - 1) ** 2, lambda t: t + t**2 / 2), "conjugate is not"),
        (divergence(lambda s: s**2, lambda t: t.clip(0) ** 2 / 4), r"phi\(1\) must be 0"),
        (divergence(lambda s: np.log(s) ** 2, np.expm1), "phi is not convex at s = "),
        (divergence(lambda s: abs(s - 1), np.expm1), "strictly convex"),
    ],
)
def test_wrong_maths_is_refused(ball, message):
    with pytest.raises(wdro.PluginError, match=f"Own breaks its contract: .*{message}"):
        wdro.DRORegressor(ambiguity=ball, radius=0.1).fit(X, Y)


def test_several_classes_have_the_optimum_of_the_built_in_ball():
    own, built_in = (
        wdro.DROClassifier(ambiguity=ball, radius=0.1).fit(X, np.digitize(Y, [-1, 1])).solution_
        for ball in (COPIES["kl"], "kl")
    )
    assert own.status == "optimal"
    assert own.objective == pytest.approx(built_in.objective, rel=2e-6)


def test_what_needs_cvxpy_names_the_method():
    with pytest.raises(ValueError, match="worst_mean_to_cvxpy"):
        wdro.Portfolio(0.1, ambiguity=COPIES["kl"]).fit(X / 100)

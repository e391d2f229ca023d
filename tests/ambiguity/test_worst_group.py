"""The worst group, against a maximum over groups that is written in cvxpy."""

import math

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import wdro_fw as wdro
import workloads
from oracle import INF, LOSSES, NORMS, assert_certified, optimum, sample, solve
from python_parts import ProxAbsolute, PythonL2
from wdro_fw.plots import WorstGroupDisplay

SITES = np.repeat(["a", "b", "c", "d"], [50, 30, 20, 20])


def sites_data(kind):
    """Each site has a law of its own."""
    parts = [sample(kind, np.sum(SITES == site), seed=k) for k, site in enumerate("abcd")]
    return np.vstack([X for X, _ in parts]), np.concatenate([y for _, y in parts])


@pytest.mark.parametrize("radius", [0, 0.05])
@pytest.mark.parametrize("norm", ["l2", "overlapping"])
@pytest.mark.parametrize(
    ("name", "order"),
    [*((name, 2 if name == "squared" else 1) for name in LOSSES), ("huber", INF), ("hinge", INF)],
)
def test_every_loss_matches_the_oracle(name, order, norm, radius):
    loss, weight = LOSSES[name], np.random.default_rng(0).integers(1, 4, SITES.size)
    X, y = sites_data(loss.kind)
    ball = wdro.WorstGroup(wdro.Wasserstein(NORMS[norm].given, order, INF))
    problem = wdro.Problem(
        loss.given, (X, y), ambiguity=ball, radius=radius, sample_weight=weight, groups=SITES
    )
    solution = problem.solve()
    assert solution.solver == "native"
    expected = optimum(loss, NORMS[norm], X, y, radius, order, weight=weight, groups=SITES)
    assert_certified(solution, expected)
    assert problem.solve("cvxpy").objective == pytest.approx(expected, rel=2e-6)
    case = problem.worst_case(solution)
    assert case.expected_loss == pytest.approx(expected, rel=1e-5)
    assert np.unique(SITES[case.origin]).size == 1


def test_a_loss_with_a_link():
    X, score = sites_data("residual")
    y = np.random.default_rng(0).poisson(np.exp(score / 4))
    coef, intercept, shift = cp.Variable(6), cp.Variable(), cp.Variable()
    a, constant = X @ coef + intercept, y * np.log(y.clip(1)) - y
    losses = (
        cp.maximum(*(cp.exp(a + s) - cp.multiply(y, a + s) for s in (shift, -shift))) + constant
    )
    worst = cp.maximum(*(cp.mean(losses[SITES == site]) for site in "abcd"))
    expected = solve(worst, [0.05 * cp.norm2(coef) <= shift])
    model = wdro.DRORegressor("poisson", "worst_group", 0.05, standardize=False)
    solution = model.fit(X, y, groups=SITES).solution_
    factor = float(model.loss_.value(np.zeros(1), np.zeros(1))[0])
    assert solution.solver == "native"
    assert_certified(solution, factor * expected, 1e-7)


def test_each_group_has_its_own_price_of_flips():
    X, y = sites_data("margin")
    ball = wdro.WorstGroup(wdro.Wasserstein(target_cost=1))
    solution = wdro.Problem("hinge", (X, y), ambiguity=ball, radius=0.02, groups=SITES).solve()
    assert_certified(
        solution, optimum(LOSSES["hinge"], NORMS["l2"], X, y, 0.02, 1, 1, groups=SITES)
    )


@pytest.mark.parametrize("within", ["cvar", "chi2", "tv"])
def test_a_ball_that_reweights_each_group(within):
    X, y = sites_data("residual")
    coef, intercept, raised = cp.Variable(6), cp.Variable(), cp.Variable(y.size)

    def worst(own):
        if within == "cvar":
            return cp.sum_largest(own, round(0.8 * own.size)) / (0.8 * own.size)
        spread = 0.2**0.5 * cp.std(own) if within == "chi2" else 0.2 * cp.ptp(own)
        return cp.mean(own) + spread

    objective = cp.maximum(*(worst(raised[SITES == site]) for site in "abcd"))
    expected = solve(objective, [raised >= cp.abs(y - X @ coef - intercept)])
    ball = wdro.WorstGroup(within)
    solution = wdro.Problem("absolute", (X, y), ambiguity=ball, radius=0.2, groups=SITES).solve()
    assert solution.solver == "native"
    assert_certified(solution, expected)


@pytest.mark.parametrize("solver", ["native", "cvxpy"])
def test_the_weights_are_a_mixture_for_which_the_model_is_best(solver):
    X, y = sites_data("residual")
    options = {"loss": "huber", "radius": 0.05, "standardize": False}
    model = wdro.DRORegressor(ambiguity="worst_group", solver=solver, **options)
    groups = model.fit(X, y, groups=SITES).solution_.groups
    losses = pd.Series(wdro.Huber().value(y - model.predict(X))).groupby(SITES).mean()
    assert {own.label: own.loss for own in groups} == pytest.approx(losses.to_dict())
    assert sum(own.weight for own in groups) == pytest.approx(1)
    weight = pd.Series({own.label: own.weight / own.rows for own in groups})[SITES].to_numpy()
    mixed = wdro.DRORegressor(**options).fit(X, y, weight)
    assert mixed.solution_.objective == pytest.approx(model.solution_.objective, rel=1e-5)
    top = groups[0]
    line = f"Group {top.label}: {top.rows:.0f} rows, loss {top.loss:.4g}, weight {top.weight:.1%}"
    assert line in str(model.summary())


@pytest.mark.parametrize("count", [40, 2000])
def test_many_rows_where_most_groups_sleep(count):
    X, y, *_ = workloads.dose(30_000)
    sites = np.random.default_rng(0).integers(count, size=y.size)
    ball = wdro.WorstGroup(wdro.Wasserstein(target_cost=INF), min_rows=0)
    model = wdro.DRORegressor(ambiguity=ball, radius=0.01, standardize=False, solver="native")
    solution = model.fit(X, y, groups=sites).solution_
    worst = pd.Series(abs(y - model.predict(X))).groupby(sites).mean().max()
    assert solution.objective == pytest.approx(worst + 0.01 * np.linalg.norm(model.coef_))
    weight = pd.Series({own.label: own.weight / own.rows for own in solution.groups})[sites]
    mixed = wdro.DRORegressor(ambiguity=ball.within, radius=0.01, standardize=False)
    bound = mixed.fit(X, y, weight.to_numpy()).solution_.lower_bound
    assert (solution.status, bound) == ("optimal", pytest.approx(solution.objective, rel=1e-5))
    coef = model.coef_
    assert (model.set_params(n_threads=1).fit(X, y, groups=sites).coef_ == coef).all()


def test_sparse_rows_wide_rows_plugins_and_paths():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((120, 300)) * (rng.random((120, 300)) < 0.2)
    y = X[:, :5].sum(axis=1) * (SITES != "d") + rng.standard_normal(120)
    model = wdro.DRORegressor(ambiguity="worst_group", radius=0.3, solver="cvxpy")
    expected = pytest.approx(model.fit(X, y, groups=SITES).solution_.objective, rel=3e-6)
    model.set_params(solver="native")
    assert model.fit(sparse.csr_array(X), y, groups=SITES).solution_.objective == expected
    assert model.path(X, y, radii=[1, 0.3], groups=SITES).objectives[1] == expected
    model.set_params(loss=ProxAbsolute(), ambiguity=wdro.WorstGroup(wdro.Wasserstein(PythonL2())))
    assert model.fit(X, y, groups=SITES).solution_.objective == expected


def two_laws(n=1000, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.standard_normal((n, 3)), columns=["dose", "age", "noise"])
    site = np.where(rng.random(n) < 0.1, "rural", "city")
    y = np.where(site == "rural", -1, 2) * X["dose"] + abs(X["age"]) + 0.3 * rng.standard_normal(n)
    return X, y, site


@pytest.mark.parametrize(
    "model",
    [
        wdro.DRORegressor("squared"),
        wdro.DRORegressor(radius="cv"),
        wdro.DRORegressor(smooth=True, monotonic={"dose": 1}),
        wdro.GWGLRegressor(radius=[0.3, 0.1, 0.01]),
        wdro.DROQuantileRegressor([0.2, 0.8]),
        wdro.DROClassifier(),
        wdro.GWGLClassifier(smooth=True),
    ],
    ids=str,
)
def test_every_estimator_serves_the_small_site_on_new_rows(model, tmp_path):
    (X, y, site), (new_X, new_y, new_site) = two_laws(), two_laws(seed=1)
    if is_classifier := hasattr(model, "class_weight"):
        y, new_y = y > 1, new_y > 1

    def worst():
        found = model.predict_proba(new_X)[:, 1] if is_classifier else model.predict(new_X)
        return abs(new_y - found).groupby(new_site).mean().max()

    model.fit(X, y)
    plain = worst()
    model.set_params(ambiguity="worst_group").fit(X, y, groups=site)
    assert (model.solution_.solver, model.solution_.status) == ("native", "optimal")
    assert worst() < 0.8 * plain
    wdro.save(model, tmp_path / "m")
    assert str(wdro.load(tmp_path / "m").summary()) == str(model.summary())


def test_what_follows_a_fit():
    X, y, site = two_laws()
    model = wdro.GWGLClassifier(ambiguity="worst_group", radius=0.01).fit(X, y > 1, groups=site)
    rates = (model.predict(X) != (y > 1)).groupby(site).mean()
    bounds = model.error_bounds(X, y > 1, radius=0, groups=site)
    assert bounds == pytest.approx((rates.min(), rates.max()))
    case = model.worst_case(X, y > 1, groups=site)
    assert case.expected_loss == pytest.approx(model.solution_.objective, rel=1e-5)
    frequency = model.selection_frequency(X, y > 1, groups=site)
    assert frequency["dose"] > frequency["noise"]
    assert wdro.stress_test(model, X, y > 1, ambiguity="wasserstein").worst_loss > 0
    ax = WorstGroupDisplay.from_estimator(model).ax_
    assert sorted(bar.get_width() for bar in ax.patches) == sorted(
        own.loss for own in model.solution_.groups
    )
    assert {label.get_text() for label in ax.get_yticklabels()} == {"city", "rural"}


@pytest.mark.parametrize("loss", ["absolute", "squared"])
@pytest.mark.parametrize("tiny", [[3], [8], [2, 2, 3]], ids=str)
def test_a_tiny_noisy_group_does_not_take_over(loss, tiny):
    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(3 + len(tiny)), [700, 700, 600, *tiny])
    X = rng.standard_normal((site.size, 5))
    y = X.sum(axis=1) + np.where(site > 2, 10, 1) * rng.standard_normal(site.size)

    def error(ball):
        model = wdro.DRORegressor(loss, ball).fit(X, y, groups=site)
        return np.linalg.norm(model.coef_ - 1), model

    guarded, model = error("worst_group")
    assert guarded < 0.6 < 1.5 < error(wdro.WorstGroup(min_rows=0))[0]
    assert sorted(own.rows for own in model.solution_.groups if own.is_small) == tiny
    assert "Group 3 (small)" in str(model.summary())


def test_whole_weights_count_as_rows_and_order_does_not_matter():
    X, y, site = two_laws(150)
    counts = np.random.default_rng(0).integers(0, 4, 150)
    site[:4] = "isle"
    rows = np.random.default_rng(1).permutation(np.repeat(np.arange(150), counts))
    model = wdro.DRORegressor("squared", "worst_group")
    coef = model.fit(X, y, counts, groups=site).coef_
    repeated = model.fit(X.to_numpy()[rows], y.to_numpy()[rows], groups=site[rows])
    assert repeated.coef_ == pytest.approx(coef, abs=1e-4)


@pytest.mark.parametrize(
    ("model", "groups", "message"),
    [
        (wdro.DRORegressor(ambiguity="worst_group"), None, "pass groups"),
        (wdro.DRORegressor(ambiguity="worst_group"), SITES[1:], "groups"),
        (wdro.DRORegressor(ambiguity="worst_group"), np.full(120, math.nan), "groups"),
        (wdro.DRORegressor(ambiguity=wdro.WorstGroup("worst_group")), SITES, "around one group"),
        (
            wdro.DRORegressor(ambiguity=wdro.WorstGroup(wdro.Wasserstein(support=wdro.Box(-99)))),
            SITES,
            "no support",
        ),
        (wdro.GWGLRegressor(ambiguity="kl"), None, "sets the norm"),
        (wdro.DRORegressor(radius=0.1), SITES, "serve to choose the radius"),
    ],
)
def test_mistakes_name_the_cause(model, groups, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*sites_data("residual"), groups=groups)

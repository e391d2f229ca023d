"""The radius for a stated confidence, and the bound on a fitted model's loss."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

import confidence
import wdro_fw as wdro
from wdro_fw.radius.limits import HeldOutRows

RNG = np.random.default_rng(0)
DEMAND = RNG.gamma(8, 5, 60)
SITE = np.arange(400) // 20
X = RNG.normal(size=(400, 3))
Y = X @ [1, -1, 0.5] + RNG.normal(size=400) + RNG.normal(size=20)[SITE]


def ordering(samples=DEMAND, **options):
    order = cp.Variable()
    return wdro.Problem(2 * order - 5 * cp.minimum(order, wdro.Uncertain()), samples, **options)


def held_out_losses(splits, samples=DEMAND):
    """At order 1 with no support, each fold orders its quantile at any radius."""
    losses = np.full(samples.size, np.nan)
    for train, test in splits:
        order = np.quantile(samples[train], 0.6, method="inverted_cdf")
        losses[test] = 2 * order - 5 * np.minimum(order, samples[test])
    return losses


def test_the_limit_of_symmetric_values_is_students_and_of_a_rate_jeffreyss():
    values, rows = np.r_[DEMAND, -DEMAND], HeldOutRows(np.ones(120))
    interval = stats.ttest_1samp(values, 0, alternative="less").confidence_interval(0.9)
    assert rows.limit(values, 0.9) == pytest.approx(interval.high)
    limit = rows.limit(1.0 * (np.arange(120) < 7), 0.9, True)
    assert stats.beta(7.5, 113.5).cdf(limit) == pytest.approx(0.9)


def test_the_limit_allows_for_a_long_tail_and_for_neighbours_that_are_alike():
    def share(draws, mean, in_order=False):
        rows = HeldOutRows(np.ones(draws.shape[1]), None, in_order)
        return np.mean([rows.limit(draw, 0.9) >= mean for draw in draws])

    rng = np.random.default_rng(0)
    assert 0.85 < share(rng.lognormal(0, 1, (2000, 50)), np.exp(0.5)) < 0.93
    runs = rng.normal(size=(2000, 80)).repeat(5, axis=1)
    assert share(runs, 0) < 0.75 < 0.87 < share(runs, 0, in_order=True) < 0.94


def test_the_objective_just_reaches_the_limit_of_the_held_out_losses():
    problem = ordering(confidence=0.9)
    losses = held_out_losses(KFold(5, shuffle=True, random_state=0).split(DEMAND))
    limit = HeldOutRows(np.ones(60)).limit(losses, 0.9)
    objective = problem.solve().objective
    assert limit - 1e-3 <= objective <= limit + 0.1 * (limit - losses.mean())
    assert len(problem.radius_search.radii) <= 5
    assert ordering(confidence=0.98).solve().objective > objective


def test_with_groups_the_objective_covers_a_new_group():
    groups = np.arange(60) // 5
    losses = held_out_losses(GroupKFold(5).split(DEMAND, groups=groups))
    largest = losses.reshape(12, 5).mean(axis=1).max()
    objective = ordering(confidence=0.9, groups=groups).solve().objective
    assert largest - 1e-3 <= objective <= largest + 0.1 * (largest - losses.mean())


def test_forward_folds_pay_for_a_trend():
    falling = DEMAND - np.linspace(0, 25, 60)
    shuffled, forward = (
        ordering(falling, confidence=0.9, cv=cv).solve().objective for cv in (5, TimeSeriesSplit())
    )
    losses = held_out_losses(TimeSeriesSplit().split(falling), falling)
    assert shuffled < forward
    assert np.nanmean(losses) < forward


def test_of_a_list_the_least_radius_that_suffices_is_taken():
    exact = ordering(confidence=0.9).radius
    assert ordering(radius=[9 * exact, 0, 2 * exact, exact / 2], confidence=0.9).radius == 2 * exact
    with pytest.raises(ValueError, match=r"No radius up to .* gives the confidence 0.9"):
        ordering(radius=[0, exact / 2], confidence=0.9).solve()


@pytest.mark.slow
@pytest.mark.parametrize("solve", confidence.DECISIONS, ids=lambda solve: solve.__name__)
def test_the_promise_holds_about_as_often_as_asked(solve, monkeypatch):
    monkeypatch.setattr(confidence, "TESTED", 20_000)
    held = np.mean(confidence.outcomes(solve, 50, True, range(25)), axis=0)[:, 0]
    assert held[0] < 0.65
    assert held[1] >= 0.76


def stocking(count, level, **options):
    stock = cp.Variable(2)
    rows = [
        wdro.probability(wdro.Uncertain(2) <= stock) >= level,
        stock <= options.pop("cap", np.inf),
    ]
    demand = np.random.default_rng(0).gamma(8, 5, (count, 2))
    return wdro.Problem(cp.sum(stock), demand, confidence=0.9, constraints=rows, **options)


def test_a_chance_constraint_may_fail_on_no_more_samples_than_the_binomial_allows():
    search = stocking(45, 0.95).radius_search
    failures = dict(zip(search.radii, search.failure_rates.sum(axis=(0, 2)), strict=True))
    assert failures[search.best_radius] == 0
    assert failures[max(r for r in failures if r < search.best_radius)] > 0
    assert max(r for r in failures if r < search.best_radius) > search.best_radius / 1.1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: stocking(44, 0.95),
            "worst 5% takes at least 45 held-out samples, and there are 44",
        ),
        (lambda: stocking(45, 0.95, cap=60), "No radius up to .* looser constraints"),
        (lambda: stocking(45, 1, ambiguity="kl"), "probability of 1"),
        (lambda: ordering(confidence=0.99), "at least 99 held-out samples, and there are 60"),
        (lambda: ordering(confidence=0.9, groups=np.arange(60) % 8), "9 held-out groups"),
        (lambda: ordering(confidence=0.9, sample_weight=2.0 ** np.arange(60)), "uneven weights"),
        (lambda: ordering(confidence=0.9, radius=1), "confidence chooses the radius"),
        (lambda: ordering(confidence=90), "confidence"),
    ],
)
def test_a_claim_that_the_samples_cannot_bear_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make().solve()


def test_the_probability_1_takes_a_positive_radius():
    problem = stocking(20, 1, ambiguity=wdro.Wasserstein(support=wdro.Box(0, 200)))
    assert problem.solve().objective == pytest.approx(400)


@pytest.mark.parametrize("solver", ["auto", "cvxpy"])
def test_the_estimators_agree_with_their_expressions(solver, tmp_path):
    returns, x = (
        confidence.returns(np.random.default_rng(0), 60, 4, False),
        cp.Variable(4, nonneg=True),
    )
    loss, radii = -wdro.Uncertain(4) @ x, [*np.geomspace(1e-3, 0.1, 9)]
    model = wdro.Portfolio(radii, confidence=0.9, solver=solver).fit(returns)
    ball = wdro.Wasserstein("l1", support=wdro.Box(-1))
    problem = wdro.Problem(
        loss + 10 * wdro.cvar(loss, 0.2),
        returns,
        ambiguity=ball,
        radius=radii,
        confidence=0.9,
        constraints=cp.sum(x) == 1,
    )
    assert model.radius_ == problem.radius > radii[0]
    assert model.radius_search_.promises == pytest.approx(
        problem.radius_search.promises, rel=1e-5, abs=1e-6
    )
    wdro.save(model, tmp_path / "model")
    loaded = wdro.load(tmp_path / "model")
    assert (loaded.confidence, loaded.radius_search_.best_radius) == (0.9, model.radius_)


def test_without_a_confidence_the_promise_is_near_the_outcome():
    model = wdro.Newsvendor(5, 2).fit(DEMAND)
    earned = model.score(np.random.default_rng(1).gamma(8, 5, 100_000))
    assert -model.solution_.objective == pytest.approx(earned, rel=0.1)
    search = model.radius_search_
    (chosen,) = np.flatnonzero(search.radii == model.radius_)
    assert search.promises[chosen] >= search.losses[:, chosen].mean() - 1e-3


def test_a_prediction_takes_a_confidence_too():
    problem = wdro.Problem("absolute", (X, Y), groups=SITE, confidence=0.9)
    solution = problem.solve()
    by_site = np.abs(Y - X @ solution.coef - solution.intercept).reshape(20, 20).mean(axis=1)
    assert np.sort(by_site)[-3] < solution.objective < 1.3 * by_site.max()


def test_the_bound_for_a_new_site_is_the_quantile_of_held_out_sites():
    model, means = wdro.DRORegressor(radius=0.05, standardize=False).fit(X, Y), []
    before = model.coef_.copy()
    for train, test in GroupKFold(10).split(X, groups=SITE):
        refit = wdro.DRORegressor(radius=0.05, standardize=False).fit(X[train], Y[train])
        means += [*pd.Series(np.abs(refit.predict(X[test]) - Y[test])).groupby(SITE[test]).mean()]
    found = model.loss_bound(X, Y, groups=SITE)
    assert found.bound == pytest.approx(np.sort(means)[18], rel=5e-3)
    assert found.estimate == pytest.approx(np.mean(means), rel=5e-3)
    assert (model.coef_ == before).all()
    assert "loss_bound" in str(model.summary())


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (wdro.DRORegressor(), Y),
        (wdro.DRORegressor("squared"), Y),
        (wdro.DRORegressor(ambiguity="kl"), Y),
        (wdro.DRORegressor("poisson"), np.abs(Y).round()),
        (wdro.GWGLRegressor(smooth=True), Y),
        (wdro.DROQuantileRegressor(), Y),
        (wdro.DROClassifier(class_weight="balanced"), np.where(Y > 1, "high", "low")),
        (wdro.GWGLClassifier(), np.digitize(Y, [-1, 1])),
    ],
    ids=lambda item: repr(item) if hasattr(item, "fit") else "",
)
def test_the_worst_case_at_the_bounds_radius_is_the_bound(model, y):
    table = pd.DataFrame(X, columns=[*"abc"]).assign(ward=np.array([*"pqr"])[np.arange(400) % 3])
    found = model.fit(table, y).loss_bound(table, y)
    assert found.estimate < found.bound < model.loss_bound(table, y, groups=SITE).bound
    worst = model.worst_case(table, y, radius=found.radius)
    assert worst.expected_loss == pytest.approx(found.bound, rel=1e-4)


def test_the_bound_covers_the_model_itself_on_rows_from_elsewhere():
    model = wdro.DRORegressor().fit(sparse.csr_array(X), Y)
    found = model.loss_bound(sparse.csr_array(X), Y + 10)
    assert found.bound > found.estimate == pytest.approx(np.abs(model.predict(X) - Y - 10).mean())


def test_the_plot_sets_the_promise_beside_the_outcome():
    for problem in ordering(confidence=0.9), wdro.Problem("absolute", (X, Y), radius="cv"):
        ax = wdro.plots.ValidationCurveDisplay.from_problem(problem).ax_
        labels = [text.get_text() for text in ax.get_legend().get_texts()]
        assert {"promised", "held out, mean"} <= {*labels}
        assert ax.lines[-1].get_ydata() == pytest.approx(problem.radius_search.promises)


def test_no_fold_trains_on_a_group_that_it_holds_out():
    table = pd.DataFrame(X).assign(site=SITE.astype(str)).rename(columns=str)
    mixed = [*KFold(5, shuffle=True, random_state=0).split(X)]
    model = wdro.DRORegressor(radius=0.01, cv=mixed, categorical=["site"]).fit(table, Y)
    with pytest.raises(ValueError, match="most groups on both sides"):
        model.loss_bound(table, Y, groups=SITE)
    with pytest.raises(ValueError, match="not for these 100 rows"):
        model.loss_bound(table[:100], Y[:100])

    cut = [*KFold(7).split(X)]  # through the middle of six sites
    apart = [(train[~np.isin(SITE[train], SITE[test])], test) for train, test in cut]
    bounds = [model.set_params(cv=cv).loss_bound(table, Y, groups=SITE) for cv in (cut, apart)]
    assert bounds[0] == bounds[1]


def test_the_bound_of_a_worst_group_is_on_the_worst_known_one():
    deviations, kept = np.array([1, 1, 3]), []
    for seed in range(60):
        rng, site = np.random.default_rng(seed), np.repeat(range(3), [120, 60, 40])
        x = rng.normal(size=(220, 1))
        y = x[:, 0] + deviations[site] * rng.normal(size=220)
        model = wdro.DRORegressor(ambiguity="worst_group").fit(x, y, groups=site)
        found, spread = model.loss_bound(x, y, groups=site), np.hypot(3, model.coef_[0] - 1)
        kept.append(found.bound >= stats.foldnorm.mean(abs(model.intercept_) / spread, 0, spread))
    assert 0.82 <= np.mean(kept) < 1
    worst = model.worst_case(x, y, groups=site, radius=found.radius)
    assert worst.expected_loss == pytest.approx(found.bound)
    problem = wdro.Problem("absolute", (x, y), ambiguity="worst_group", groups=site, confidence=0.9)
    assert problem.solve().objective == pytest.approx(found.bound, rel=0.1)


def with_a_small_noisy_site(n_rows):
    rng, site = np.random.default_rng(0), np.repeat(["city", "isle"], [400, n_rows])
    x = rng.normal(size=(site.size, 1))
    return x, x[:, 0] + np.where(site == "isle", 5, 1) * rng.normal(size=site.size), site


def test_a_group_that_the_fit_mixes_with_all_rows_is_bounded_on_its_own():
    x, y, site = with_a_small_noisy_site(25)
    ambiguity, is_isle = wdro.WorstGroup(min_rows=60), site == "isle"
    model = wdro.DRORegressor(ambiguity=ambiguity).fit(x, y, groups=site)
    found, losses = model.loss_bound(x, y, groups=site), abs(y - model.predict(x))[is_isle]
    student = stats.ttest_1samp(losses, 0, alternative="less").confidence_interval(0.9).high
    assert found.estimate == pytest.approx(losses.mean(), rel=0.03)
    assert student <= found.bound < 1.1 * student
    problem = wdro.Problem("absolute", (x, y), ambiguity=ambiguity, groups=site, confidence=0.9)
    assert problem.solve().objective >= student


def test_a_known_group_with_too_few_rows_is_named():
    x, y, site = with_a_small_noisy_site(5)
    model = wdro.DRORegressor(ambiguity="worst_group").fit(x, y, groups=site)
    message = "at least 9 held-out samples, and there are 5 in the group 'isle'"
    with pytest.raises(ValueError, match=message):
        model.loss_bound(x, y, groups=site)
    with pytest.raises(ValueError, match=message):
        wdro.Problem(
            "absolute", (x, y), ambiguity="worst_group", groups=site, confidence=0.9
        ).solve()
    assert model.loss_bound(x, y, 1.0 * (site == "city"), groups=site).bound < 1


def test_a_written_loss_takes_a_confidence_in_a_cvar_ball():
    order = cp.Variable()
    loss = order + 3 * cp.pos(wdro.Uncertain() - order)
    problem = wdro.Problem(loss, DEMAND, ambiguity="cvar", confidence=0.9)
    assert problem.solve().objective > wdro.Problem(loss, DEMAND, radius=0).solve().objective
    assert 0 < problem.radius < 1


def test_a_promise_for_a_new_group_needs_the_groups_of_new_samples():
    loss = cp.abs(wdro.Uncertain() - cp.Variable())
    problem = wdro.Problem(loss, np.arange(40.0), confidence=0.9, groups=np.arange(40) // 2)
    with pytest.raises(ValueError, match="groups too"):
        problem.with_samples(np.arange(40.0))

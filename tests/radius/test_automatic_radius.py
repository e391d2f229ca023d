"""The automatic radius, judged against models whose truth is known."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import corners
import wdro_fw as wdro
from compare import assert_allclose
from oracle import INF


def rare_events(log_odds, seed, n=20_000):
    """The first of ten features has the coefficient 1. At -6.5 there are about 45 events."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 10))
    return X, rng.random(n) < expit(log_odds + X[:, 0])


def rare_fourth_class(seed, n=20_000):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 6))
    scores = rng.gumbel(size=(n, 4)) + np.outer(X[:, 0] - 5.5, [0, 0, 0, 1])
    return X, scores.argmax(axis=1)


def in_ball(**options):
    return wdro.DROClassifier(ambiguity=wdro.Wasserstein(**options))


RARE_MODELS = {
    "default": wdro.DROClassifier(),
    "groups": wdro.GWGLClassifier(),
    "balanced": wdro.DROClassifier(class_weight="balanced"),
    "balanced hinge": wdro.DROClassifier("hinge", class_weight="balanced"),
    "order inf": in_ball(order=INF),
    "flips": in_ball(target_cost=1),
    "cheap flips": in_ball(target_cost=0.05),
    "kl": wdro.DROClassifier(ambiguity="kl"),
}


@pytest.mark.parametrize("log_odds", [-6.5, -4])
@pytest.mark.parametrize("name", RARE_MODELS)
def test_rare_events_keep_their_coefficient(name, log_odds):
    found = [RARE_MODELS[name].fit(*rare_events(log_odds, seed)).coef_[0, 0] for seed in range(3)]
    assert np.mean(found) == pytest.approx(1, abs=0.2)
    assert min(found) > 0.6


@pytest.mark.parametrize("ambiguity", ["wasserstein", "kl", "tv"])
def test_a_weighted_sample_of_the_controls_gives_the_same_answer(ambiguity):
    found = []
    for seed in range(4):
        X, y = rare_events(-6.5, seed)
        kept = y | (np.arange(y.size) % 40 == 0)
        model = wdro.DROClassifier(ambiguity=ambiguity)
        model.fit(X[kept], y[kept], np.where(y[kept], 0.1, 4))
        found.append([model.coef_[0, 0], model.intercept_[0]])
    assert_allclose(np.mean(found, axis=0), [1, -6.5], rtol=0.03, atol=0.15)


@pytest.mark.parametrize("kind", [wdro.DROClassifier, wdro.GWGLClassifier])
def test_a_rare_class_among_many_keeps_its_coefficient(kind):
    fits = [kind().fit(*rare_fourth_class(seed)).coef_[:, 0] for seed in range(3)]
    assert np.mean([coef[3] - coef[:3].mean() for coef in fits]) == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("model", [wdro.DRORegressor("squared"), wdro.DROClassifier()])
def test_survey_weights_or_copies_do_not_pass_for_many_rows(model):
    rng = np.random.default_rng(0)
    X, counts = rng.normal(size=(150, 60)), rng.integers(50, 100, 150)
    y = 1 * (X[:, :10].sum(axis=1) / 5 + rng.normal(size=150) > 0)
    radius = model.fit(X, y, counts / 365).radius_
    assert radius > 0.02
    assert model.fit(X, y, counts).radius_ == pytest.approx(radius)
    assert model.fit(X.repeat(counts, axis=0), y.repeat(counts)).radius_ == pytest.approx(radius)


def test_whole_number_weights_give_the_radius_of_repeated_rows():
    X, y = rare_events(-3, 0, n=500)
    counts = np.random.default_rng(0).integers(0, 4, 500)
    repeated = wdro.DROClassifier().fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert wdro.DROClassifier().fit(X, y, counts).radius_ == pytest.approx(repeated.radius_)


@pytest.mark.parametrize("weights", ["none", "counts", "fractions", "balanced"])
@pytest.mark.parametrize("data", [rare_events(-6.5, 0), rare_fourth_class(0)], ids=["two", "four"])
def test_dask_gives_rare_classes_the_same_radius(data, weights):
    rng = np.random.default_rng(0)
    given = {"counts": [rng.integers(0, 3, 20_000)], "fractions": [rng.random(20_000)]}
    arrays = [*data, *given.get(weights, [])]
    model = wdro.DROClassifier(class_weight="balanced" if weights == "balanced" else None)
    with dask.config.set(scheduler="synchronous"):
        lazy = clone(model).fit(*(da.from_array(a, (7000, *a.shape[1:])) for a in arrays))
    assert lazy.radius_ == pytest.approx(model.fit(*arrays).radius_, rel=1e-9)


class PythonPinball(wdro.Loss):
    lipschitz, lower_bound = 0.9995, 0.0

    def value(self, x):
        return np.maximum(0.9995 * x, -0.0005 * x)

    def prox(self, x, step):
        return x - np.clip(x, -0.0005 * step, 0.9995 * step)


@pytest.mark.parametrize("kind", [wdro.DRORegressor, wdro.GWGLRegressor])
@pytest.mark.parametrize(
    ("loss", "tail"),
    [*((wdro.Pinball(q), q) for q in (1e-6, 1e-4, 5e-4, 1e-3)), (PythonPinball(), 5e-4)],
)
def test_an_extreme_quantile_keeps_a_radius_and_the_features(kind, loss, tail):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, 5))
    model = kind(loss=loss).fit(X, X[:, 0] + rng.standard_normal(2000))
    # All slopes but a few are `tail`, so that is the scale of the gradient.
    assert 0.05 * tail < model.radius_ < 3 * tail
    assert model.coef_[0] == pytest.approx(1, abs=0.35)


def test_a_close_fit_on_correlated_columns_is_not_shrunk():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2400, 1)) + 0.15 * rng.standard_normal((2400, 10))
    y = X[:, 0] - X[:, 1] + 0.02 * rng.standard_normal(2400)
    model = wdro.DRORegressor().fit(X[:400], y[:400])
    least_possible = 0.02 * np.sqrt(2 / np.pi)
    assert np.abs(model.predict(X[400:]) - y[400:]).mean() < 1.1 * least_possible


@pytest.mark.parametrize("kind", [wdro.DROClassifier, wdro.GWGLClassifier])
def test_nearly_separate_classes_get_sharp_probabilities(kind):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((12_000, 4))
    chance = expit(25 * X[:, 0])
    y = rng.random(12_000) < chance
    model = kind().fit(X[:2000], y[:2000])
    least_possible = log_loss(y[2000:], chance[2000:])
    assert log_loss(y[2000:], model.predict_proba(X[2000:])) < 1.1 * least_possible


def test_the_radius_is_the_same_before_and_after_a_solve():
    X = np.random.default_rng(0).standard_normal((500, 3))
    asked, solved = (wdro.Problem("logistic", (X, X[:, 0] > 0)) for _ in range(2))
    solution = solved.solve()
    assert asked.radius == solved.radius
    fixed = wdro.Problem("logistic", (X, X[:, 0] > 0), radius=asked.radius).solve()
    assert solution.objective == fixed.objective


@pytest.mark.parametrize(
    ("ambiguity", "is_lazy"), [("wasserstein", False), ("wasserstein", True), ("kl", False)]
)
@pytest.mark.parametrize("weights", ["none", "counts", "halves"])
@pytest.mark.parametrize("heavy", [400, 2.5])
def test_class_weights_add_no_rows(heavy, weights, is_lazy, ambiguity):
    X, y = rare_events(-4, 0, n=6000)
    counts = np.random.default_rng(0).integers(1, 3, y.size) if weights != "none" else 1 + 0 * y
    given = [X, y, counts / 2 if weights == "halves" else counts]
    if weights == "counts":
        X, y = X.repeat(counts, axis=0), y.repeat(counts)
    # Weights that are not whole numbers count by Kish's number, whatever their scale.
    by_row = np.pi * np.where(y, heavy, 1) * (counts if weights == "halves" else 1)
    expected = wdro.DROClassifier(ambiguity=ambiguity).fit(X, y, by_row).radius_
    model = wdro.DROClassifier(ambiguity=ambiguity, class_weight={0: 2, 1: 2 * heavy})
    if is_lazy:
        given = [da.from_array(a, (2500, *a.shape[1:])) for a in given]
    with dask.config.set(scheduler="synchronous"):
        assert model.fit(*given).radius_ == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("seed", range(2))
def test_many_classes_in_few_rows_do_as_well_as_a_tuned_ridge(seed):
    rng = np.random.default_rng(seed)
    X, effects = rng.standard_normal((4300, 30)), rng.normal(0, 0.4, (5, 8))
    y = (X[:, :5] @ effects + np.linspace(0, -1.8, 8) + rng.gumbel(size=(4300, 8))).argmax(axis=1)
    ridges = [LogisticRegression(C=c) for c in np.geomspace(1e-3, 1, 7)]
    ours, *theirs = (
        log_loss(y[300:], model.fit(X[:300], y[:300]).predict_proba(X[300:]))
        for model in (wdro.DROClassifier(), *ridges)
    )
    assert ours < 1.03 * min(theirs)


@pytest.mark.parametrize("is_encoded", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        wdro.DROClassifier(),
        wdro.GWGLClassifier(),
        wdro.DRORegressor(),
        wdro.DRORegressor("squared"),
    ],
    ids=repr,
)
def test_a_useless_category_of_many_levels_costs_next_to_nothing(model, is_encoded):
    rng = np.random.default_rng(1)
    plain = pd.DataFrame(rng.standard_normal((6000, 3)), columns=list("abc"))
    table = plain.assign(site=[f"site {k}" for k in rng.integers(300, size=6000)])
    y = (plain["a"] + plain["b"] / 2 + rng.logistic(size=6000) / 2).to_numpy()
    y = y > 1 if is_classifier(model) else y

    def loss(X):
        fit = clone(model).fit(X[:2000], y[:2000])
        if is_classifier(model):
            return log_loss(y[2000:], fit.predict_proba(X[2000:]))
        return fit.loss_.value(y[2000:] - fit.predict(X[2000:])).mean()

    assert loss(pd.get_dummies(table, dtype=float) if is_encoded else table) < 1.03 * loss(plain)


@pytest.mark.filterwarnings("ignore::wdro_fw.ConstantModelWarning")
def test_noise_in_more_columns_than_rows_does_as_well_as_the_constant():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((2200, 4)) @ rng.standard_normal((4, 300)), rng.random(2200) < 0.5
    X += rng.standard_normal(X.shape)
    model = wdro.DROClassifier().fit(X[:200], y[:200])
    assert log_loss(y[200:], model.predict_proba(X[200:])) < 1.03 * np.log(2)


@pytest.mark.parametrize("model", [wdro.GWGLRegressor(), wdro.DRORegressor("squared")], ids=repr)
def test_rare_skewed_columns_do_as_well_as_the_constant(model):
    """New rows lie far out in columns whose few known entries happen to be small."""
    X, y = corners.words(3500, 5000, per_row=20)
    errors = y[1000:] - model.fit(X[:1000], y[:1000]).predict(X[1000:])
    assert np.abs(errors).mean() < 1.03 * np.abs(y[1000:] - y[:1000].mean()).mean()


def test_classes_that_no_row_happens_to_mix_are_not_taken_as_certain():
    rng = np.random.default_rng(0)
    y = rng.random(5060) < 0.5
    X = np.column_stack([y != (np.arange(5060) % 100 == 99), rng.standard_normal((5060, 2))])
    model = wdro.DROClassifier().fit(X[:60], y[:60])
    # One row in a hundred is flipped, and none of the first 60. The best log-loss is 0.056.
    assert log_loss(y[60:], model.predict_proba(X[60:])) < 0.075


@pytest.mark.parametrize("kind", [wdro.DRORegressor, wdro.GWGLRegressor])
def test_the_radius_is_near_the_best_for_a_known_truth(kind):
    excesses = []
    for rng in map(np.random.default_rng, range(8)):
        X = rng.standard_normal((3150, 60))
        y = X[:, :6].sum(axis=1) / 2 + rng.standard_t(4, 3150)
        model = kind().fit(X[:150], y[:150])
        path = model.path(X[:150], y[:150], radii=15)
        errors = np.abs(y[150:, None] - X[150:] @ path.coefs.T - path.intercepts).mean(axis=0)
        excesses.append(np.abs(y[150:] - model.predict(X[150:])).mean() / errors.min() - 1)
    assert np.median(excesses) < 0.02


def test_a_constant_model_does_not_advise_a_radius_that_was_tried():
    rng = np.random.default_rng(2)
    X, y = rng.standard_normal((60, 200)), rng.standard_normal(60)
    with pytest.warns(wdro.ConstantModelWarning, match="No smaller radius"):
        wdro.GWGLRegressor(radius=[10, 1e-3]).fit(X, y)


@pytest.mark.parametrize(
    "fit",
    [
        lambda X, y: wdro.DRORegressor().fit(X, y),
        lambda X, y: wdro.DRORegressor()._fit(X, y, advise=False),
        lambda X, y: wdro.DROClassifier().fit(X, y > 0),
        lambda X, y: wdro.DROKNNRegressor().fit(X, y),
        lambda X, y: wdro.OutlierDetector(radius="auto").fit(X, y),
        lambda X, y: wdro.Prescriber("minimize").fit(X, y, np.arange(y.size) % 2),
    ],
    ids=["regressor", "inner", "classifier", "neighbours", "detector", "prescriber"],
)
def test_no_fit_solves_the_same_problem_twice(fit, monkeypatch):
    solved, solve_path = [], wdro.NativeSolver.solve_path

    def recorded(self, forms, settings):
        solved.extend(forms)
        return solve_path(self, forms, settings)

    monkeypatch.setattr(wdro.NativeSolver, "solve_path", recorded)
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 3))
    fit(X, X[:, 0] + 0.3 * rng.standard_normal(200))
    assert len({(id(form.task), form.weight) for form in solved}) == len(solved) > 0


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_balanced_classes_take_row_weights_of_any_scale(scale):
    X, y = rare_events(-2, 0, n=500)
    model = wdro.DROClassifier(class_weight="balanced")
    expected = model.fit(X, y).radius_
    assert model.fit(X, y, np.full(500, scale)).radius_ == pytest.approx(expected)


@pytest.mark.parametrize("has_labels", [False, True])
def test_rare_codes_do_not_memorise_noise(has_labels):
    X, y = corners.words(2400, 10_000, signal=0)
    if has_labels:
        model = wdro.GWGLClassifier().fit(X[:400], y[:400] > 0)
        assert log_loss(y[400:] > 0, model.predict_proba(X[400:])) < 1.05 * np.log(2)
    else:
        errors = y[400:] - wdro.GWGLRegressor().fit(X[:400], y[:400]).predict(X[400:])
        assert np.abs(errors).mean() < 1.15 * np.abs(y[400:]).mean()


@pytest.mark.parametrize(("n", "days"), [(200, 300), (5000, 100), (5000, 10_000)])
def test_signal_in_a_small_difference_of_large_columns_is_found(n, days):
    rng = np.random.default_rng(0)
    admitted, (stay, age, noise) = days * rng.standard_normal(n), rng.standard_normal((3, n))
    X, y = np.column_stack([admitted, admitted + stay, age]), stay + 0.5 * age + 0.3 * noise
    for model in wdro.DRORegressor(), wdro.DRORegressor("squared"), wdro.GWGLRegressor():
        assert_allclose(model.fit(X, y).coef_, [-1, 1, 0.5], atol=0.1)
    assert wdro.DROClassifier().fit(X, y > 0).score(X, y > 0) > 0.88
    low, high = wdro.DROQuantileRegressor().fit(X, y).predict_interval(X).T
    assert np.mean(high - low) < 1.3  # the noise alone needs 0.99
    exact = wdro.DROQuantileRegressor().fit(X[::2], stay[::2]).predict_interval(X[1::2])
    assert np.mean((exact[:, 0] <= stay[1::2]) & (stay[1::2] <= exact[:, 1])) > 0.88

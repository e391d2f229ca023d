from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.svm import LinearSVC

import wdro_fw as wdro
from compare import assert_allclose, assert_array_equal
from policy_studies import by_severity, trial, visits

pytestmark = pytest.mark.filterwarnings("ignore::wdro_fw.OverlapWarning")

STUDY = by_severity(1500)
X, Y, ACTION = STUDY.X, -STUDY.y, STUDY.action
NAMES = np.array(["diet", "insulin", "metformin"])
NEW = np.random.default_rng(1).standard_normal((300, 5)).clip(-1.5, 1.5)
GUARDED = wdro.Prescriber("minimize").fit(X, Y, NAMES[ACTION])


@pytest.mark.parametrize(("goal", "sign"), [("minimize", 1), ("maximize", -1)])
def test_without_the_guard_it_is_the_published_method(goal, sign):
    model = wdro.Prescriber(goal, wdro.DROKNNRegressor(), guard=False, xi=0.8)
    model.fit(X, Y, action=ACTION)
    columns = []
    for m in range(3):
        rows, outcomes, k = X[ACTION == m], Y[ACTION == m], model.models_[m].model.n_neighbors_
        W = np.diag(wdro.DRORegressor().fit(rows, outcomes).coef_ ** 2)
        distances = [np.sqrt(np.einsum("ij,jk,ik->i", x - rows, W, x - rows)) for x in NEW]
        columns.append(outcomes[np.argsort(distances, axis=1)[:, :k]].mean(axis=1))
    predicted = np.column_stack(columns)
    odds = np.exp(-0.8 * sign * predicted)
    assert_allclose(model.predict_outcomes(NEW), predicted)
    assert_allclose(model.predict_proba(NEW), odds / odds.sum(axis=1, keepdims=True))
    assert_array_equal(model.predict(NEW), (sign * predicted).argmin(axis=1))


def test_the_best_single_action_is_judged_after_adjustment():
    assert pd.Series(Y).groupby(NAMES[ACTION]).mean().idxmax() == "insulin"
    assert GUARDED.best_action_ == "insulin"
    assert_allclose(GUARDED.adjusted_means_, -STUDY.means.mean(axis=0), atol=0.15)


@pytest.mark.parametrize("difference", ["age", "level", "combination"])
def test_no_one_gets_an_action_whose_recipients_were_all_unlike_them(difference):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.uniform(20, 80, 3000), "weight": rng.uniform(50, 110, 3000)})
    table["state"] = rng.choice(["normal", "pregnant"], 3000, p=[0.97, 0.03])
    is_barred = {
        "age": table["age"] > 50,
        "level": table["state"] == "pregnant",
        "combination": (table["age"] > 50) & (table["weight"] < 80),
    }[difference]
    action = np.where(~is_barred & (rng.random(3000) < 0.5), "new", "old")
    model = wdro.Prescriber("minimize").fit(table, rng.normal(-3 * (action == "new")), action)
    asked = pd.DataFrame({"age": [70, 30], "weight": [60, 90], "state": ["pregnant", "normal"]})
    assert model.best_action_ == "new"
    assert model.predict(asked).tolist() == ["old", "new"]
    assert model.predict_proba(asked, current="old")[0].tolist() == [0, 1]
    with pytest.warns(wdro.OverlapWarning, match="rows 0, 1 are unlike all"):
        assert not model.recommend(asked.assign(age=500)).supported.any()


@pytest.mark.parametrize("guard", [True, False])
@pytest.mark.parametrize("form", ["matrix", "mapping", "pandas", "polars"])
def test_an_action_that_is_not_allowed_is_never_given(form, guard):
    is_fine = NEW[:, 4] > 0
    allowed = {
        "matrix": np.column_stack([np.ones(300), is_fine, np.ones(300)]),
        "mapping": {"insulin": is_fine},
        "pandas": pd.DataFrame({"metformin": True, "insulin": is_fine}),
        "polars": pl.DataFrame({"insulin": is_fine}),
    }[form]
    model = wdro.Prescriber("minimize", guard=guard, xi=0).fit(X, Y, NAMES[ACTION])
    options = {"allowed": allowed, "current": "insulin"}
    assert not model.predict_proba(NEW, **options)[~is_fine, 1].any()
    for chosen in (model.predict(NEW, **options), model.sample(NEW, **options, random_state=0)):
        assert "insulin" in chosen[is_fine]
        assert "insulin" not in chosen[~is_fine]


def test_a_series_of_allowed_actions_is_read_by_name():
    allowed = pd.Series({"metformin": False, "insulin": False, "diet": True})
    assert set(GUARDED.predict(NEW, allowed=allowed)) == {"diet"}


def test_a_small_arm_with_no_events_is_not_taken_for_certain():
    action = np.arange(400) < 15
    events = (np.random.default_rng(0).random(400) < 0.08) & ~action
    model = wdro.Prescriber("minimize").fit(X[:400], events, action)
    assert model.predict(NEW, current=False).mean() < 0.05


def test_a_level_that_nobody_had_is_supported_by_no_action():
    table = pd.DataFrame({"x": X[:, 1], "ward": np.resize(list("pqr"), 1500)})
    model = wdro.Prescriber("minimize").fit(table, Y, ACTION)
    with pytest.warns(wdro.LevelWarning):
        advice = model.recommend(table.assign(ward="new"), current=0)
    assert not advice.supported.any()
    assert not advice.action.any()


def test_sampling_is_seeded_and_follows_the_probabilities():
    model = wdro.Prescriber("minimize", guard=False, xi=1).fit(X, Y, ACTION)
    same = np.tile(NEW[:1], (4000, 1))
    drawn = model.sample(same, random_state=3)
    assert_array_equal(drawn, model.sample(same, random_state=3))
    assert_allclose(np.bincount(drawn) / 4000, model.predict_proba(same)[0], atol=0.03)


@pytest.mark.slow
def test_the_policy_does_not_depend_on_units_or_processes():
    moved = wdro.Prescriber("minimize", n_jobs=2).fit(X * 1e5 + 1e9, Y * 1e-8, NAMES[ACTION])
    expected = GUARDED.predict_proba(NEW)
    assert_allclose(moved.predict_proba(NEW * 1e5 + 1e9), expected, atol=1e-4)


def test_neighbors_are_rows_of_the_training_table():
    model = wdro.Prescriber("minimize", wdro.DROKNNRegressor()).fit(X, Y, NAMES[ACTION])
    outcomes = model.predict_outcomes(NEW[:5])
    for patient, predicted in zip(model.neighbors(NEW[:5]), outcomes, strict=True):
        for (name, found), value in zip(patient.items(), predicted, strict=True):
            assert set(NAMES[ACTION[found.rows]]) == {name}
            assert found.weights @ Y[found.rows] == pytest.approx(value)
    for default, own in zip(GUARDED.neighbors(NEW[:5]), model.neighbors(NEW[:5]), strict=True):
        assert_array_equal(default["diet"].rows, own["diet"].rows)


def test_another_regressor_gets_standard_errors_too():
    model = wdro.Prescriber("minimize", LinearRegression()).fit(X, Y, ACTION)
    outcomes, errors = model.predict_outcomes(np.zeros((1, 5)), return_std=True)
    rows, y = X[ACTION == 0], Y[ACTION == 0]
    plain = LinearRegression().fit(rows, y)
    assert outcomes[0, 0] == pytest.approx(plain.intercept_)
    assert errors[0, 0] == pytest.approx((y - plain.predict(rows)).std() / len(y) ** 0.5, rel=0.5)


def test_k_is_capped_for_a_small_action_and_a_constant_outcome_is_fine():
    action = np.where(np.arange(1500) < 4, 2.5, 1.0)
    model = wdro.Prescriber("minimize", wdro.DROKNNRegressor(50)).fit(X, Y, action)
    assert model.predict_outcomes(NEW)[:, 1] == pytest.approx(Y[:4].mean())
    flat = wdro.Prescriber("minimize").fit(X, np.ones(1500), ACTION)
    assert_allclose(flat.predict_proba(NEW).sum(axis=1), 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wdro.Prescriber("best").fit(X, Y, ACTION), "goal must be one of"),
        (lambda: wdro.Prescriber("minimize").fit(X, Y, ["rare"] * 2 + ["a"] * 1498), "'rare'"),
        (lambda: wdro.Prescriber("minimize").fit(X, Y, ["a"] * 1500), "no choice"),
        (lambda: wdro.Prescriber("minimize").fit(X, Y, [None, *ACTION[1:]]), "action .* empty"),
        (lambda: wdro.Prescriber("minimize").fit(X, Y, ACTION[1:]), "X and action"),
        (lambda: wdro.Prescriber("minimize", LogisticRegression()).fit(X, Y, ACTION), "0 and 1"),
        (lambda: wdro.Prescriber("minimize", LinearSVC()).fit(X, Y > 0, ACTION), "predict_proba"),
        (lambda: wdro.Prescriber("minimize", costs=[1, 2, 3]).fit(X, Y, ACTION), "must map"),
        (lambda: wdro.Prescriber("minimize", costs={7: 1}).fit(X, Y, ACTION), "costs has 7"),
        (lambda: wdro.Prescriber("minimize", costs={1: np.nan}).fit(X, Y, ACTION), "cost of 1"),
        (
            lambda: wdro.Prescriber("minimize").fit(X, Y, ACTION, groups=[1] * 1500),
            "too few groups",
        ),
        (lambda: GUARDED.predict(NEW, current="aspirin"), "'aspirin', but the actions are"),
        (lambda: GUARDED.predict(NEW, allowed={"insuline": False}), "'insuline', but"),
        (lambda: GUARDED.predict(NEW, allowed=np.ones((300, 2))), r"shape \(300, 3\)"),
    ],
)
def test_mistakes_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_action_left_among_the_features_is_named():
    table = pd.DataFrame(X).assign(arm=NAMES[ACTION])
    with pytest.raises(ValueError, match=r"'arm=diet' of X gives away"):
        wdro.Prescriber("minimize").fit(table, Y, table["arm"])
    with pytest.raises(ValueError, match=r"'arm=diet' of X gives away"):
        wdro.evaluate_policy(GUARDED, table, Y, table["arm"])
    with pytest.raises(ValueError, match=r"table\['arm'\]"):
        wdro.Prescriber("minimize").fit(table, Y, "arm")


def test_empty_cells_in_current_and_allowed():
    chosen = GUARDED.predict(NEW[:2], current=["diet", pd.NA])
    assert list(chosen) == list(GUARDED.predict(NEW[:2], current=["diet", None]))
    with pytest.raises(ValueError, match="allowed has empty cells"):
        GUARDED.predict(NEW[:2], allowed={"diet": pd.array([True, None])})


def test_without_pooled_evidence_a_therapy_is_left_only_for_a_gain_beyond_the_noise():
    model = copy(GUARDED)
    model.guard_ = replace(GUARDED.guard_, evidence=0.0)  # as in a file of format 2
    current = np.resize(["diet", None, " metformin ", np.nan], 300)
    advice = model.recommend(NEW, current=pd.Series(current).replace("nan", None))
    default, has_one = np.resize([0, 1, 2, 1], 300)[:, None], np.resize([True, False], 300)
    gain = np.take_along_axis(advice.outcomes, default, 1) - advice.outcomes
    errors = advice.standard_errors
    noise = np.sqrt(errors**2 + np.take_along_axis(errors, default, 1) ** 2)
    is_enough = gain > 2 * noise * has_one[:, None]
    assert advice.supported.all()
    assert ((gain > 0) & ~is_enough).any()
    assert_array_equal(advice.action != NAMES[default[:, 0]], is_enough.any(axis=1))
    assert_array_equal(advice.probabilities > 0, is_enough | (default == np.arange(3)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("effect", "most"),
    [("linear", 0.04), ("u", 0.05), ("band", 0.05), ("interaction", 0.15), ("four arms", 0.08)],
)
@pytest.mark.parametrize("noise_columns", [0, 20])
def test_it_finds_who_benefits(effect, most, noise_columns):
    old, new = (trial(effect, seed=seed, noise_columns=noise_columns) for seed in (20, 21))
    advice = wdro.Prescriber("maximize").fit(old.X, old.y, old.action).recommend(new.X)
    assert new.regret(advice.action) < most * (2 if noise_columns else 1)
    assert np.mean(np.abs(advice.outcomes - new.means) < 1.96 * advice.standard_errors) > 0.88


@pytest.mark.parametrize("model", [None, LinearRegression()])
def test_with_one_effect_for_all_the_guard_keeps_the_best_arm(model):
    data = trial("constant", noise_columns=20)
    prescriber = wdro.Prescriber("maximize", model).fit(data.X, data.y, data.action, 0.5)
    assert prescriber.predict(data.X).all()
    assert "could be chance, so everyone gets 1" in str(prescriber.summary())
    if model:
        assert not prescriber.set_params(guard=False).predict(data.X).all()


def test_a_patients_own_visits_do_not_vouch_for_the_policy():
    data = visits()
    own = np.random.default_rng(0).standard_normal((100, 2))[data.patient]
    prescriber = wdro.Prescriber("maximize").fit(own, data.y, data.action, groups=data.patient)
    assert not prescriber.guard_.has_passed
    assert min(prescriber.model_errors_.values()) > 0.97 * data.y.std()


def test_the_neighbours_are_chosen_where_they_predict_best():
    rng = np.random.default_rng(0)
    rows, action = rng.uniform(-3, 3, (1500, 1)), rng.integers(2, size=1500)
    y = np.sin(6 * rows[:, 0]) * (2 * action - 1) + 0.05 * rng.standard_normal(1500)
    model = wdro.Prescriber("maximize").fit(rows, y, action)
    found = model.neighbors(rows[:1])[0][1]
    assert found.weights @ found.outcomes == pytest.approx(model.predict_outcomes(rows[:1])[0, 1])
    assert np.mean(model.predict(rows) == (np.sin(6 * rows[:, 0]) > 0)) > 0.96


@pytest.mark.parametrize(
    "model",
    [
        None,
        LogisticRegression(),
        HistGradientBoostingClassifier(max_iter=20, max_depth=2),
        wdro.DROClassifier(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_binary_outcome_gives_probabilities(model):
    rng = np.random.default_rng(0)
    rows, action = rng.standard_normal((3000, 3)), rng.integers(2, size=3000)
    action[:5] = 2
    event = rng.random(3000) < 1 / (1 + np.exp(1 - 1.5 * rows[:, 0] * action))
    event[:5] = True  # an arm with one class
    prescriber = wdro.Prescriber("minimize", model).fit(rows, event, action)
    outcomes = prescriber.predict_outcomes(rows)
    assert 0 <= outcomes.min() <= outcomes.max() <= 1 + 1e-9
    assert outcomes[:, 0].mean() == pytest.approx(1 / (1 + np.e), abs=0.03)
    assert np.mean(prescriber.predict(rows) == (rows[:, 0] < 0)) > 0.85


@pytest.mark.parametrize(("goal", "sign"), [("maximize", 1), ("minimize", -1)])
def test_a_cost_counts_against_its_action(goal, sign):
    data = trial("linear")
    model = wdro.Prescriber(goal, costs={1: 0.7}).fit(data.X, sign * data.y, data.action)
    assert model.best_action_ == 0
    assert np.mean(model.predict(data.X) == (data.X[:, 0] > 0.7)) > 0.95


def test_the_order_of_the_rows_changes_nothing():
    order = np.random.default_rng(0).permutation(1500)
    model = wdro.Prescriber("minimize").fit(X[order], Y[order], NAMES[ACTION][order])
    assert_allclose(model.predict_proba(NEW), GUARDED.predict_proba(NEW), atol=1e-6)


@pytest.mark.slow
def test_there_may_be_more_actions_than_a_classifier_has_classes():
    action = np.arange(1500) % 150
    model = wdro.Prescriber("minimize").fit(X[:, :2], Y - 10 * (action == 77), action)
    assert model.best_action_ == 77


def test_the_summary_names_the_columns_that_set_the_effect():
    table = pd.DataFrame(X, columns=["severity", "age", "weight", "height", "pulse"])
    summary = wdro.Prescriber("minimize").fit(table, Y, NAMES[ACTION]).summary()
    assert summary.table["diet"]["rows"] == (ACTION == 0).sum()
    named = {name for name in table if name in summary.notes[-1]}
    assert named == {"age", "weight"}

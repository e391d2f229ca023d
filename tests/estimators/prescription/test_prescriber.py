import numpy as np
import pandas as pd
import polars as pl
import pytest
from policy_coverage import expected_costs, one_run, records
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import KFold, ShuffleSplit
from sklearn.tree import DecisionTreeRegressor

import wdro_fw as wdro
from compare import assert_allclose, assert_array_equal
from example_tables import real

pytestmark = pytest.mark.filterwarnings("ignore::wdro_fw.OverlapWarning")

X, Y, ACTION = records(1500, 0)
NEW = np.random.default_rng(1).standard_normal((300, 5)).clip(-1.5, 1.5)
NAMES = np.array(["diet", "insulin", "metformin"])
GUARDED = wdro.Prescriber("minimize").fit(X, Y, NAMES[ACTION])


@pytest.mark.parametrize(("goal", "sign"), [("minimize", 1), ("maximize", -1)])
def test_without_the_guard_it_is_the_published_method(goal, sign):
    model = wdro.Prescriber(goal, guard=False, xi=0.8).fit(X, Y, action=ACTION)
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
    assert_allclose(GUARDED.adjusted_means_, expected_costs(X).mean(axis=0), atol=0.15)


def test_the_default_is_left_only_for_a_gain_beyond_the_noise():
    current = np.resize(["diet", None, " metformin ", np.nan], 300)
    advice = GUARDED.recommend(NEW, current=pd.Series(current).replace("nan", None))
    default = np.resize([0, 1, 2, 1], 300)[:, None]
    gain = np.take_along_axis(advice.outcomes, default, 1) - advice.outcomes
    errors = advice.standard_errors
    is_clear = gain > 2 * np.sqrt(errors**2 + np.take_along_axis(errors, default, 1) ** 2)
    assert advice.supported.all()
    assert 0.1 < is_clear.any(axis=1).mean() < 0.9
    assert_array_equal(advice.action != NAMES[default[:, 0]], is_clear.any(axis=1))
    assert_array_equal(advice.probabilities > 0, is_clear | (default == np.arange(3)))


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


def test_the_policy_does_not_depend_on_units_or_processes():
    moved = wdro.Prescriber("minimize", n_jobs=2).fit(X * 1e5 + 1e9, Y * 1e-8, NAMES[ACTION])
    expected = GUARDED.predict_proba(NEW)
    assert_allclose(moved.predict_proba(NEW * 1e5 + 1e9), expected, atol=1e-4)


def test_neighbors_are_rows_of_the_training_table():
    outcomes = GUARDED.predict_outcomes(NEW[:5])
    for patient, predicted in zip(GUARDED.neighbors(NEW[:5]), outcomes, strict=True):
        for (name, found), value in zip(patient.items(), predicted, strict=True):
            assert set(NAMES[ACTION[found.rows]]) == {name}
            assert found.weights @ Y[found.rows] == pytest.approx(value)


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


def evaluate(**options):
    return wdro.evaluate_policy(wdro.Prescriber("minimize"), X, Y, NAMES[ACTION], **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wdro.Prescriber("best").fit(X, Y, ACTION), "goal must be one of"),
        (lambda: wdro.Prescriber("minimize").fit(X, Y, ["rare"] * 2 + ["a"] * 1498), "'rare'"),
        (lambda: wdro.Prescriber("minimize").fit(X, Y, ["a"] * 1500), "no choice"),
        (lambda: wdro.Prescriber("minimize").fit(X, Y, [None, *ACTION[1:]]), "action .* empty"),
        (lambda: wdro.Prescriber("minimize").fit(X, Y, ACTION[1:]), "X and action"),
        (lambda: wdro.Prescriber("minimize", LogisticRegression()).fit(X, Y, ACTION), "regressor"),
        (lambda: GUARDED.predict(NEW, current="aspirin"), "'aspirin', but the actions are"),
        (lambda: GUARDED.predict(NEW, allowed={"insuline": False}), "'insuline', but"),
        (lambda: GUARDED.predict(NEW, allowed=np.ones((300, 2))), r"shape \(300, 3\)"),
        (lambda: evaluate(propensity=0.5), "sum to 1"),
        (lambda: evaluate(propensity={"diet": 1}), "but the actions are"),
        (lambda: evaluate(cv=ShuffleSplit(2)), "exactly once"),
    ],
)
def test_mistakes_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_evaluation_is_the_doubly_robust_formula():
    chances = np.array([0.2, 0.5, 0.3])
    scores, chosen = np.empty((1500, 3)), np.empty(1500, int)
    for train, test in KFold(3).split(X):
        policy = wdro.Prescriber("minimize").fit(X[train], Y[train], ACTION[train])
        chosen[test] = policy.predict(X[test])
        for a in range(3):
            own = train[ACTION[train] == a]
            guess = LinearRegression().fit(X[own], Y[own]).predict(X[test])
            scores[test, a] = guess + (ACTION[test] == a) * (Y[test] - guess) / chances[a]
    values = scores[np.arange(1500), chosen]
    by_name = pd.Series(chances, NAMES)[::-1]
    for propensity in (by_name, by_name.to_dict(), chances[ACTION], chances):
        result = evaluate(propensity=propensity, outcome_model=LinearRegression(), cv=KFold(3))
        assert result.policy[:2] == pytest.approx((values.mean(), values.std(ddof=1) / 1500**0.5))
        assert [row.value for row in result.actions.values()] == pytest.approx(scores.mean(axis=0))
        assert result.observed.value == pytest.approx(Y.mean())
        assert result.difference.value == pytest.approx(values.mean() - scores[:, 1].mean())


def test_an_overfitted_policy_gets_no_credit():
    noise = np.random.default_rng(0).standard_normal(1500)
    prescriber = wdro.Prescriber("minimize", DecisionTreeRegressor(random_state=0), guard=False)
    low, high = wdro.evaluate_policy(
        prescriber, X, noise, ACTION, LogisticRegression()
    ).policy.interval
    assert low < 0 < high


def test_intervals_cover_the_truth_under_confounding():
    covered = np.array([one_run(600, seed)[:2] for seed in range(10)])
    assert (covered.sum(axis=0) >= 8).all()


def test_poor_overlap_is_reported():
    with pytest.warns(wdro.OverlapWarning, match="Poor overlap for .*always False, always True"):
        result = wdro.evaluate_policy(wdro.Prescriber("minimize"), X, Y, X[:, 0] > 0)
    assert result.actions[True].poor_overlap == pytest.approx(0.5, abs=0.1)
    assert "poor overlap" in str(result)


def test_on_a_trial_without_known_subgroups_it_matches_the_best_arm():
    table, outcome = real("mediation", "jobs", "depress2")
    features = [
        "econ_hard",
        "depress1",
        "sex",
        "age",
        "occp",
        "marital",
        "nonwhite",
        "educ",
        "income",
    ]
    result = wdro.evaluate_policy(
        wdro.Prescriber("minimize"), table[features], outcome, table["treat"]
    )
    assert result.difference.value <= 2 * result.difference.standard_error


def test_a_propensity_score_is_not_taken_for_the_chance_of_the_action_received():
    rng = np.random.default_rng(0)
    score = 1 / (1 + np.exp(0.5 - X[:, 0].clip(-2, 2)))
    treated = rng.random(len(X)) < score
    arguments = wdro.Prescriber("minimize", LinearRegression()), X, Y, treated
    with pytest.raises(ValueError, match="probability p of True in every row"):
        wdro.evaluate_policy(*arguments, score)
    by_row = wdro.evaluate_policy(*arguments, np.where(treated, score, 1 - score))
    assert by_row.policy == wdro.evaluate_policy(*arguments, {True: score, False: 1 - score}).policy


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

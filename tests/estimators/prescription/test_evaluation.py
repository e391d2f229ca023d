import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit
from sklearn.tree import DecisionTreeRegressor

import wdro_fw as wdro
from compare import assert_allclose, assert_array_equal
from example_tables import real
from policy_studies import by_severity, confounded, trial, visits
from prescription import one_run

pytestmark = pytest.mark.filterwarnings("ignore::wdro_fw.OverlapWarning")

STUDY = by_severity(1500)
X, Y, ACTION = STUDY.X, -STUDY.y, STUDY.action
NAMES = np.array(["diet", "insulin", "metformin"])


def evaluate(**options):
    return wdro.evaluate_policy(wdro.Prescriber("minimize"), X, Y, NAMES[ACTION], **options)


def fixed(rule="diet", **options):
    return wdro.evaluate_policy(rule, X, Y, NAMES[ACTION], **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: evaluate(propensity=0.5), "sum to 1"),
        (lambda: evaluate(propensity={"diet": 1}), "but the actions are"),
        (lambda: evaluate(cv=ShuffleSplit(2)), "exactly once"),
        (lambda: evaluate(propensity=LinearRegression()), "classifier with predict_proba"),
        (lambda: evaluate(groups=np.arange(1500) // 2 % 9, cv=KFold(2)), "both sides"),
        (lambda: evaluate(groups=ACTION), "each action must occur in several groups"),
        (lambda: evaluate(groups="patient"), r"table\['patient'\]"),
        (lambda: evaluate(goal="maximize"), "brings its own goal"),
        (lambda: fixed(LinearRegression()), "got a LinearRegression"),
        (lambda: fixed("aspirin"), "The rule has 'aspirin'"),
        (lambda: fixed(["diet", None] * 750), "no action for row 1"),
        (lambda: fixed(lambda rows: ["diet"]), "each of the 1500"),
        (lambda: fixed(costs={"diet": 1}), "which way they count"),
        (lambda: fixed(capacity={"diet": 1}), "takes no capacity"),
        (lambda: fixed().contrast("policy", len), "function's result"),
    ],
)
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_mistakes_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_evaluation_is_the_doubly_robust_formula():
    chances = np.array([0.3, 0.37, 0.33])
    scores, chosen = np.empty((1500, 3)), np.empty(1500, int)
    for train, test in KFold(3).split(X):
        policy = wdro.Prescriber("minimize").fit(X[train], Y[train], ACTION[train], chances)
        chosen[test] = policy.predict(X[test])
        for a in range(3):
            own = train[ACTION[train] == a]
            guess = LinearRegression().fit(X[own], Y[own]).predict(X[test])
            scores[test, a] = guess + (ACTION[test] == a) * (Y[test] - guess) / chances[a]
    values = scores[np.arange(1500), chosen]
    by_name = pd.Series(chances, NAMES)[::-1]
    options = {"outcome_model": LinearRegression(), "cv": KFold(3)}
    for propensity in (by_name.to_dict(), chances[ACTION], chances):
        fixed = wdro.evaluate_policy(NAMES[chosen], X, Y, NAMES[ACTION], propensity, **options)
        assert_allclose(fixed.scores, scores)
    result = evaluate(propensity=by_name, **options)
    assert_array_equal(result.chosen, NAMES[chosen])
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


@pytest.mark.slow
def test_intervals_cover_the_truth_under_confounding():
    covered = np.array([one_run("by severity", seed, 600) for seed in range(5)])
    assert (covered.sum(axis=0) >= 4).all()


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


def test_a_rule_is_a_function_of_the_users_table_or_each_rows_action():
    table = pd.DataFrame(X, columns=list("abcde"))

    def guideline(rows):
        return pd.Series("diet", rows.index).mask(rows["b"] < 0.5, "insulin")

    by_function, by_row = (
        wdro.evaluate_policy(rule, table, Y, NAMES[ACTION])
        for rule in (guideline, guideline(table))
    )
    assert by_function.policy == by_row.policy
    low, high = by_row.policy.interval
    assert low < -STUDY.value(1 * (X[:, 1] < 0.5)) < high
    assert by_row.best_action is None
    assert by_row.difference == by_row.contrast("policy", "observed")
    assert by_row.contrast(guideline(table), "policy")[:2] == (0, 0)
    with pytest.raises(ValueError, match="order"):
        by_row.contrast(guideline(table)[::-1], "policy")
    with pytest.raises(ValueError, match="order"):
        wdro.evaluate_policy(lambda rows: guideline(rows)[::-1], table, Y, NAMES[ACTION])


@pytest.mark.parametrize("cv", [5, GroupKFold(4)])
def test_with_groups_the_interval_is_the_t_interval_of_the_patients_means(cv):
    data = visits()
    names = [f"p{k}" for k in data.patient]
    shares = dict(enumerate(np.bincount(data.action) / 800))
    result = wdro.evaluate_policy(1, data.X, data.y, data.action, shares, groups=names, cv=cv)
    by_patient = (result.scores[:, 1] - result.scores[:, 0]).reshape(100, 8).mean(axis=1)
    # Satterthwaite's degrees of freedom, where a patient counts by one over the arm's share.
    arm = data.action[::8]
    variances = (np.bincount(arm)[arm] / 100) ** -2.0
    freedom = variances.sum() ** 2 / np.square(variances).sum() - 1
    expected = stats.t.interval(0.95, freedom, by_patient.mean(), stats.sem(by_patient))
    assert_allclose(result.contrast(1, 0).interval, expected)
    assert "800 rows in 100 groups" in str(result)


def test_confounding_through_a_product_is_adjusted_for():
    estimates = [
        wdro.evaluate_policy(1, data.X, data.y, data.action).contrast(1, 0).value
        for data in (confounded(seed=seed) for seed in range(6))
    ]
    assert abs(np.mean(estimates)) < 0.05


def test_balance_and_effective_size_with_known_weights():
    rng = np.random.default_rng(0)
    chance = 1 / (1 + np.exp(-X[:, 0].clip(-2, 2)))
    treated = rng.random(1500) < chance
    result = wdro.evaluate_policy(True, X, Y, treated, {True: chance, False: 1 - chance})
    x, weight = X[:, 0], 1 / np.where(treated, chance, 1 - chance)
    pooled = np.sqrt((x[treated].var(ddof=1) + x[~treated].var(ddof=1)) / 2)
    raw = x[treated].mean() - x[~treated].mean()
    weighted = np.average(x, weights=weight * treated) - np.average(x, weights=weight * ~treated)
    assert_allclose(result.balance["x0"], np.abs([raw, weighted]) / pooled)
    size = weight[treated].sum() ** 2 / np.square(weight[treated]).sum()
    assert result.effective_sample_size[True] == pytest.approx(size)


@pytest.mark.parametrize(("goal", "sign"), [("maximize", 1), ("minimize", -1)])
def test_the_gain_curve_is_that_of_the_true_ranking_after_costs(goal, sign):
    data = trial("linear")
    policy = wdro.Prescriber(goal, costs={1: 0.2})
    result = wdro.evaluate_policy(
        policy, data.X, sign * data.y, data.action, 0.5, capacity={1: 0.1}
    )
    curve = result.gain_curve()
    truth = stats.norm.pdf(stats.norm.ppf(curve.shares)) - 0.2 * curve.shares
    assert (curve.action, result.best_action) == (1, 0)
    assert_allclose([estimate.value for estimate in curve.targeted], truth, atol=0.08)
    assert curve.at_random[-1] == pytest.approx(sign * result.contrast(1, 0).value)
    assert 0.095 < result.chosen.mean() <= 0.1
    assert sign * result.difference.value == pytest.approx(truth[2], abs=0.05)
    assert result.observed.value == pytest.approx(sign * np.mean(data.y - 0.2 * data.action))


def test_an_action_with_the_name_of_a_rule_is_not_guessed_at():
    result = wdro.evaluate_policy("treated", X, Y, np.where(ACTION, "treated", "observed"))
    with pytest.raises(ValueError, match="both one of the actions"):
        result.contrast("treated", "observed")


def test_a_site_that_is_both_a_feature_and_the_group_is_still_adjusted_for():
    rng = np.random.default_rng(0)
    site = rng.integers(40, size=1000)
    level = rng.standard_normal(40)[site]
    action = 1 * (rng.random(1000) < 1 / (1 + np.exp(-level)))
    table, y = pd.DataFrame({"site": pd.Categorical(site)}), 2 * level - action / 2
    y += rng.standard_normal(1000)
    for cv in (5, GroupKFold(5)):
        low, high = wdro.evaluate_policy(0, table, y, action, groups=site, cv=cv).contrast(1, 0)[2]
        assert -0.8 < low < -0.5 < high < -0.2
    assert wdro.Prescriber("maximize").fit(table, y, action, groups=site).best_action_ == 0


def test_a_small_arm_of_a_trial_is_no_lack_of_overlap():
    rng = np.random.default_rng(0)
    rows, action = rng.standard_normal((5000, 2)), 1 * (rng.random(5000) < 0.03)
    y, chances = 3 * action * rows[:, 0] + rng.standard_normal(5000), {0: 0.97, 1: 0.03}
    chosen = wdro.Prescriber("maximize").fit(rows, y, action, chances).predict(rows)
    assert np.mean(chosen == (rows[:, 0] > 0)) > 0.9
    assert wdro.evaluate_policy(chosen, rows, y, action, chances).policy.poor_overlap == 0


def test_an_arm_with_no_events_is_not_taken_for_certain():
    action, events = np.arange(200) < 40, np.arange(200) // 6 == 20
    result = wdro.evaluate_policy(False, X[:200], events, action, {False: 0.8, True: 0.2})
    exact = stats.binomtest(0, 40).proportion_ci().high
    assert result.actions[True].interval[1] == pytest.approx(exact, rel=0.2)
    assert np.prod(result.contrast(True, False).interval) < 0


def test_the_policy_is_compared_with_what_was_allowed_and_gets_all_its_places():
    action = np.arange(600) % 2
    arguments = wdro.PolicyTree("maximize", 1), X[:600], X[:600, 0] + action, action, 0.5
    result = wdro.evaluate_policy(*arguments, allowed={1: X[:600, 1] > 0})
    assert result.difference.value == pytest.approx(0, abs=1e-9)
    assert "policy less 1 where allowed" in str(result)
    assert wdro.evaluate_policy(*arguments, capacity={1: 4}).chosen.sum() == 4
    assert wdro.evaluate_policy(*arguments, capacity={1: 201, 0: 399}).chosen.sum() == 201


@pytest.mark.parametrize("wrong", [0.5, {"new": 0.2, "old": 0.8}])
def test_a_propensity_that_the_arms_contradict_is_refused(wrong):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((400, 2)), rng.standard_normal(400)
    action = np.where(np.arange(400) < 320, "new", "old")
    rule = np.full(400, "new")
    with pytest.raises(ValueError, match=r"expects about \d+ rows with '...', but there are"):
        wdro.evaluate_policy(lambda X: rule, X, y, action, wrong, goal="maximize")
    # Eight heads in ten tosses is no surprise.
    sites = np.arange(400) // 40
    wdro.evaluate_policy(lambda X: rule, X, y, action, 0.5, groups=sites, goal="maximize")

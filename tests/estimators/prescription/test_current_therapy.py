import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

import wdro_fw as wdro
from compare import assert_allclose, assert_array_equal
from policy_studies import by_site

RNG = np.random.default_rng(0)
X, NOISE = RNG.standard_normal((2400, 4)), RNG.standard_normal(2400)
ACTION = np.resize(["drug", "none", "twin"], 2400)
# Both drugs lower everyone's outcome by 0.25, which is five standard errors of a contrast.
Y = X[:, 0] + NOISE + 0.25 * (ACTION == "none")
NEW = X[:200]


@pytest.fixture(scope="module")
def model():
    return wdro.Prescriber("minimize").fit(X, Y, ACTION, 1 / 3)


def test_everyone_leaves_a_therapy_that_is_clearly_worse_on_average(model, tmp_path):
    wdro.save(model, tmp_path / "model.wdro")
    for own in (model, wdro.load(tmp_path / "model.wdro")):
        advice = own.recommend(NEW, current="none")
        assert set(advice.action) == {model.best_action_} != {"none"}
        assert not advice.probabilities[:, 1].any()
    for drug in ("drug", "twin"):
        assert set(model.predict(NEW, current=drug)) == {drug}


def test_the_switch_keeps_to_what_is_allowed_and_to_the_places(model):
    best = model.best_action_
    (other,) = {"drug", "twin"} - {best}
    assert set(model.predict(NEW, current="none", allowed={best: False})) == {other}
    current = np.repeat([best, "none"], [50, 150])
    chosen = model.predict(NEW, current=current, capacity={best: 80})
    assert set(chosen[:50]) == {best}
    assert [np.sum(chosen == best), np.sum(chosen == other)] == [80, 120]


@pytest.mark.parametrize("current", [None, "none", "drug", "twin"])
@pytest.mark.parametrize("subgroup", [0, 2])
def test_to_miss_a_place_is_as_if_the_action_were_not_allowed(subgroup, current):
    y = Y - subgroup * (ACTION == "twin") * np.sign(X[:, 1])
    model = wdro.Prescriber("minimize").fit(X, y, ACTION, 1 / 3)
    assert model.guard_.has_passed == bool(subgroup)
    free = model.predict(NEW, current=current)
    for action in model.actions_:
        without = model.predict(NEW, current=current, allowed={action: False})
        assert_array_equal(model.predict(NEW, current=current, capacity={action: 0}), without)
        chosen = model.predict(NEW, current=current, capacity={action: 20})
        assert np.sum(chosen == action) == min(np.sum(free == action), 20)
        has_missed = (free == action) & (chosen != action)
        assert_array_equal(chosen, np.where(has_missed, without, free))


def test_a_subgroup_for_one_drug_does_not_withhold_another_from_the_rest(tmp_path):
    y = X[:, 0] + NOISE - 0.35 * (ACTION == "drug") - 2 * (ACTION == "twin") * (X[:, 1] > 1)
    model = wdro.Prescriber("minimize").fit(X, y, ACTION, 1 / 3)
    wdro.save(model, tmp_path / "model.wdro")
    assert model.guard_.has_passed
    for own in (model, wdro.load(tmp_path / "model.wdro")):
        chosen = own.predict(NEW, current="none")
        assert np.mean(chosen[NEW[:, 1] < 0.8] == "drug") > 0.95
        assert set(chosen[NEW[:, 1] > 1.2]) == {"twin"}


@pytest.mark.parametrize("harm", [1.5, 3])
def test_a_few_who_are_harmed_neither_switch_nor_hold_back_the_rest(harm):
    is_treated = np.resize([False, True], 2400)
    y = NOISE + is_treated * np.where(X[:, 1] > 1.28, harm, -0.3)
    model = wdro.Prescriber("minimize").fit(X, y, is_treated, 0.5)
    advice = model.recommend(NEW, current=False)
    assert advice.action[NEW[:, 1] < 1].mean() > 0.9
    assert not advice.action[NEW[:, 1] > 1.4].any()
    assert not advice.action[advice.outcomes[:, 1] >= advice.outcomes[:, 0]].any()


def test_those_whom_no_action_helps_do_not_switch():
    model = wdro.Prescriber("minimize").fit(X, NOISE, ACTION, 1 / 3)
    assert set(model.predict(NEW, current="none")) == {"none"}
    is_treated = np.resize([False, True], 2400)
    y = NOISE + 2 * is_treated * np.sign(X[:, 1]) * (np.abs(X[:, 1]) > 1)
    model = wdro.Prescriber("minimize").fit(X, y, is_treated, 0.5)
    assert model.guard_.has_passed
    assert not model.predict(NEW[np.abs(NEW[:, 1]) < 0.8], current=False).any()


def test_a_cost_that_cancels_the_gain_stops_the_switch():
    costs = {"drug": 0.22, "twin": 0.22}
    model = wdro.Prescriber("minimize", costs=costs).fit(X, Y, ACTION, 1 / 3)
    assert set(model.predict(NEW, current="none")) == {"none"}


def test_sites_that_gave_every_action_do_not_hide_the_contrast():
    site = np.arange(2400) // 200
    y = -Y + np.random.default_rng(1).standard_normal(12)[site] / 2
    model = wdro.Prescriber("maximize").fit(X, y, ACTION, 1 / 3, groups=site)
    assert set(model.predict(NEW, current="none")) == {model.best_action_} != {"none"}


def test_two_treated_sites_are_not_taken_for_their_many_rows():
    data, chances = by_site(2, seed=1), {0: 28 / 30, 1: 2 / 30}
    y = data.y + data.action * (1 - data.y[data.action == 1].mean())
    model = wdro.Prescriber("maximize", LinearRegression())
    model.fit(data.X, y, data.action, chances, groups=data.patient)
    low, high = wdro.evaluate_policy(
        1, data.X, y, data.action, chances, groups=data.patient
    ).contrast(1, 0)[2]
    assert model.best_action_ == 1
    assert_allclose(np.hypot(*model.least_errors_), (high - low) / 2 / 1.96, rtol=1e-4)
    assert not model.predict(data.X, current=0).any()

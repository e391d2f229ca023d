from itertools import product

import numpy as np
import pytest

import wdro_fw as wdro
from policy_studies import trial
from wdro_fw.estimators.prescription.capacity import allocate

pytestmark = pytest.mark.filterwarnings("ignore::wdro_fw.OverlapWarning")

DATA = trial("three arms")
NAMES = np.array(["none", "old", "recent"])
NEW = DATA.X[:400].clip(-1.5, 1.5)


@pytest.fixture(scope="module")
def model():
    return wdro.Prescriber("maximize").fit(DATA.X, DATA.y, NAMES[DATA.action])


@pytest.mark.parametrize("seed", range(40))
def test_the_allocation_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    cost = rng.integers(5, size=(6, 3)) * 10.0 ** rng.integers(-8, 9)
    cost[np.arange(6), rng.integers(3, size=6)] += np.where(rng.random(6) < 0.4, np.inf, 0)
    places = np.where(rng.random(3) < 0.4, 6, rng.integers(4, size=3))
    every = np.array(list(product(range(3), repeat=6)))
    fits = ((every[..., None] == np.arange(3)).sum(axis=1) <= places).all(axis=1)
    best = cost[np.arange(6), every[fits]].sum(axis=1).min(initial=np.inf)
    if best == np.inf:
        with pytest.raises(ValueError, match="too small"):
            allocate(cost, places, NAMES)
    else:
        chosen = allocate(cost, places, NAMES)
        assert (np.bincount(chosen, minlength=3) <= places).all()
        assert cost[np.arange(6), chosen].sum() == pytest.approx(best, rel=1e-9, abs=0)


@pytest.mark.parametrize("limit", [0.07, 28])
def test_the_places_go_to_those_who_gain_the_most(model, limit):
    advice = model.recommend(NEW, capacity={"old": limit})
    gain = advice.outcomes[:, 1] - advice.outcomes[:, [0, 2]].max(axis=1)
    has_place = advice.action == "old"
    assert has_place.sum() == 28
    assert gain[has_place].min() >= gain[~has_place].max()
    assert (advice.probabilities[:, 1] == has_place).all()


def test_spare_places_are_left_empty(model):
    assert (model.predict(NEW, capacity={"old": 0.9}) == model.predict(NEW)).all()
    assert "old" not in model.predict(NEW, capacity={"old": 0})


def test_the_best_single_action_is_rationed_too():
    data = trial("constant")
    model = wdro.Prescriber("maximize").fit(data.X, data.y, data.action)
    assert model.predict(NEW, capacity={1: 0.25}).sum() == 100
    current = np.where(np.arange(400) < 60, 1, None)
    assert model.predict(NEW, current=current, capacity={1: 60})[:60].all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"capacity": 0.3}, "must map actions"),
        ({"capacity": {"new": 0.3}}, "capacity has 'new'"),
        ({"capacity": {"old": 30.0}}, "unless a whole number"),
        ({"capacity": {"old": -1}}, "capacity of 'old'"),
        ({"capacity": {"old": 5}, "allowed": {"none": False, "recent": False}}, "400 of the 400"),
    ],
)
def test_mistakes_name_the_cause(model, options, message):
    with pytest.raises(ValueError, match=message):
        model.predict(NEW, **options)

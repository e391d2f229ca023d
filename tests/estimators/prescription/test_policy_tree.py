import pickle

import numpy as np
import pandas as pd
import pytest

import wdro_fw as wdro
from policy_studies import trial


def best_total(X, gains, depth, least):
    best = gains.sum(axis=0).max()
    for column in X.T if depth else ():
        for value in np.unique(column):
            sides = column <= value, column > value
            if min(side.sum() for side in sides) >= least:
                best = max(best, sum(best_total(X[s], gains[s], depth - 1, least) for s in sides))
    return best


@pytest.mark.parametrize("seed", range(24))
def test_it_equals_brute_force_on_the_evaluations_scores(seed):
    rng = np.random.default_rng(seed)
    n_actions, depth, least = 2 + seed % 3, 1 + (seed % 4 > 0), int(rng.choice([1, 1, 2, 6]))
    X = np.column_stack([rng.standard_normal(36), rng.integers(4, size=36), rng.random(36) < 0.5])
    action, y = rng.permutation(36) % n_actions, rng.standard_normal(36)
    goal, sign = ("maximize", 1) if seed % 2 else ("minimize", -1)
    options = {"goal": goal, "costs": {1: 0.3}}
    gains = sign * wdro.evaluate_policy(0, X, y, action, 1 / n_actions, **options).scores
    tree = wdro.PolicyTree(max_depth=depth, min_samples_leaf=least, **options)
    chosen = tree.fit(X, y, action, 1 / n_actions).predict(X)
    assert gains[np.arange(36), chosen].sum() == pytest.approx(best_total(X, gains, depth, least))
    assert min(leaf["rows"] for leaf in tree.summary().table.values()) >= least


@pytest.mark.parametrize("effect", ["band", "interaction", "corner"])
def test_two_questions_find_who_benefits(effect):
    old, new = trial(effect), trial(effect, seed=1)
    tree = wdro.PolicyTree("maximize").fit(old.X, old.y, old.action)
    assert new.regret(tree.predict(new.X)) < 0.06
    assert len(pickle.dumps(tree)) < 2000


def fitted(table, is_helped, depth=1):
    action = np.resize(["drug", "rest"], len(table))
    y = np.where(is_helped, 1.0, -1.0) * (action == "drug")
    return wdro.PolicyTree("maximize", depth).fit(table, y, action, 0.5)


def rules(tree):
    return {rule: leaf["give"] for rule, leaf in tree.summary().table.items()}


STEPS = np.arange(400) // 2 % 10


@pytest.mark.parametrize(
    ("column", "is_helped", "rest", "drug"),
    [
        (STEPS * 10, STEPS > 5, "x <= 55", "x > 55"),
        (np.where(STEPS > 2, "yes", "no"), STEPS > 2, "x is no", "x is yes"),
        (np.array(list("abc"))[STEPS % 3], STEPS % 3 == 1, "x is not b", "x is b"),
        (np.where(STEPS == 0, np.nan, STEPS), STEPS == 0, "x is known", "x is empty"),
        (np.where(STEPS == 0, np.nan, STEPS), STEPS > 7, "(x <= 7 or empty)", "x > 7"),
        (np.datetime64("2024-01-01") + 2 * STEPS, STEPS > 4, "x <= 2024-01-10", "x > 2024-01-10"),
    ],
)
def test_the_rule_is_printed_in_the_users_terms(column, is_helped, rest, drug):
    tree = fitted(pd.DataFrame({"x": column}), is_helped)
    assert rules(tree) == {f"If {rest}": "rest", f"If {drug}": "drug"}


def test_a_question_that_changes_nothing_is_not_asked():
    table = pd.DataFrame({"age": STEPS * 10, "other": np.arange(400) // 2 % 7})
    assert rules(fitted(table, STEPS >= 0, 2)) == {"For everyone": "drug"}
    assert rules(fitted(table, (STEPS > 2) & (STEPS < 6), 2)) == {
        "If age <= 25": "rest",
        "If 25 < age <= 55": "drug",
        "If age > 55": "rest",
    }


def test_a_barred_action_gives_way_to_the_next_best():
    tree = fitted(table := pd.DataFrame({"x": STEPS}), STEPS > 4)
    chosen = tree.predict(table, allowed={"drug": STEPS < 8})
    assert ((chosen == "drug") == ((STEPS > 4) & (STEPS < 8))).all()


def test_a_search_past_the_limits_is_refused():
    rng = np.random.default_rng(0)
    X, y, action = rng.random((3000, 900)), rng.random(3000), np.arange(3000) % 2
    with pytest.raises(ValueError, match="max_depth=1"):
        wdro.PolicyTree("minimize").fit(X, y, action)
    with pytest.raises(ValueError, match="1 or 2"):
        wdro.PolicyTree("minimize", 3).fit(X, y, action)


def test_a_number_and_its_empty_cells_give_plain_conditions():
    table = pd.DataFrame({"x": np.where(STEPS == 0, np.nan, STEPS)})
    found = rules(fitted(table, STEPS > 2, 2))
    assert found["If x is empty"] == "rest"
    assert not any("or empty" in rule and "is known" in rule for rule in found)


def test_a_time_is_printed_to_the_digit_that_decides():
    times = np.datetime64("2024-01-01T00:00:30") + STEPS * np.timedelta64(100, "ms")
    rule = next(iter(rules(fitted(pd.DataFrame({"x": times}), STEPS > 4))))
    assert times[8] < np.datetime64(rule.split()[3]) < times[10]

"""Portfolio's groups, constraints, trades and radius, against programs written in cvxpy."""

import subprocess
import sys

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import KFold, LeaveOneOut, TimeSeriesSplit

import wdro_fw as wdro
from compare import assert_allclose
from wdro_fw.solvers.backends import simplex

RNG = np.random.default_rng(0)
R = RNG.normal(0, 0.01, (63, 1)) + RNG.normal(0.001, [0.01, 0.012, 0.02, 0.025, 0.03], (63, 5))
TABLE = pd.DataFrame(R, columns=list("abcde"))
HELD = np.array([0.0, 0.1, 0.2, 0.3, 0.4])
SECTORS = ["x", "x", "y", "y", "z"]


def oracle(
    radius, limits=lambda w: [], cost=lambda w: 0, returns=R, low=0, weight=None, dual="inf"
):
    """At these radii the support is idle."""
    w, level = cp.Variable(returns.shape[1]), cp.Variable()
    losses = -returns @ w + cost(w)
    p = np.full(len(returns), 1 / len(returns)) if weight is None else weight / weight.sum()
    value = p @ losses + 10 * (level + p @ cp.pos(losses - level) / 0.2)
    objective = cp.Minimize(value + radius * 51 * cp.norm(w, dual))
    problem = cp.Problem(objective, [cp.sum(w) == 1, w >= low, w <= 1, *limits(w)])
    if problem.is_mixed_integer():
        with np.errstate(invalid="ignore"):
            return problem.solve(cp.HIGHS, mip_rel_gap=0), w.value
    return problem.solve(cp.CLARABEL), w.value


def assert_matches(model, expected):
    assert model.solution_.status == "optimal"
    assert model.solution_.objective == pytest.approx(expected[0], rel=2e-6)
    assert_allclose(model.weights_, expected[1], atol=1e-4)


def at_most_two(w):
    is_held = cp.Variable(5, boolean=True)
    return [w <= is_held, cp.sum(is_held) <= 2]


RATES = np.array([0.01, 0, 0.002, 0.02, 0.005])
CASES = {
    "every group": (
        {"asset_groups": SECTORS, "min_group_weight": 0.2, "max_group_weight": 0.5},
        {"limits": lambda w: [w[0] + w[1] <= 0.5, w[2] + w[3] >= 0.2, w[4] >= 0.2]},
    ),
    "overlapping groups": (
        {
            "asset_groups": {"e": "us", "d": None, "c": np.nan, "b": "x", "a": ["x", "us"], "f": 1},
            "min_group_weight": {"us": 0.6},
            "max_group_weight": pd.Series({"x": 0.4, "us": 0.6, 1: 0.1}),
        },
        {"limits": lambda w: [w[0] + w[1] <= 0.4, w[0] + w[4] == 0.6]},
    ),
    "linear": (
        {"constraints": [lambda w: w[4] >= w[0], lambda w: [cp.norm1(w - 0.2) <= 0.3]]},
        {"limits": lambda w: [w[4] >= w[0], cp.norm1(w - 0.2) <= 0.3]},
    ),
    "quadratic": (
        {"constraints": lambda w: cp.sum_squares(w) <= 0.22},
        {"limits": lambda w: [cp.sum_squares(w) <= 0.22]},
    ),
    "integers": ({"constraints": at_most_two}, {"limits": at_most_two}),
    "short sales": ({"min_weight": -0.5}, {"low": -0.5}),
    "linf": ({"ambiguity": wdro.Wasserstein("linf")}, {"dual": 1}),
    "costs": (
        {"previous_weights": HELD, "transaction_cost": RATES, "holding_period": 5},
        {"cost": lambda w: RATES @ cp.abs(w - HELD) / 5},
    ),
    "turnover": (
        {"previous_weights": HELD, "max_turnover": 0.3},
        {"limits": lambda w: [cp.norm1(w - HELD) <= 0.3]},
    ),
    "from cash": ({"previous_weights": 0, "transaction_cost": 0.01}, {"cost": lambda w: 0.01}),
    "new and gone": (
        {
            "previous_weights": pd.Series({"e": 0.4, "gone": 0.1, "d": 0.3, "c": 0.2}),
            "transaction_cost": dict.fromkeys("edcba", 0.001) | {"gone": 0.05, "other": 0.5},
            "max_turnover": 0.5,
            "constraints": lambda w: w[0] <= 0.1,
        },
        {
            "cost": lambda w: 0.001 * cp.norm1(w - [0, 0, 0.2, 0.3, 0.4]) + 0.005,
            "limits": lambda w: [cp.norm1(w - [0, 0, 0.2, 0.3, 0.4]) <= 0.4, w[0] <= 0.1],
        },
    ),
}


@pytest.mark.parametrize("radius", [0, 0.002])
@pytest.mark.parametrize("case", CASES)
def test_the_weights_are_those_of_cvxpy(case, radius):
    options, stated = CASES[case]
    model = wdro.Portfolio(radius, **options).fit(TABLE)
    assert_matches(model, oracle(radius, **stated))
    assert model.worst_case(TABLE).expected_loss == pytest.approx(
        model.solution_.objective, rel=1e-5
    )
    if radius == 0:
        assert model.score(TABLE) == pytest.approx(-model.solution_.objective, rel=1e-6)


@pytest.mark.parametrize(
    "case", ["every group", "overlapping groups", "linear", "quadratic", "short sales", "linf"]
)
def test_the_held_out_losses_are_those_of_cvxpy(case):
    (options, stated), weight = CASES[case], np.random.default_rng(1).integers(0, 3, 63)
    search = (
        wdro.Portfolio(cv=TimeSeriesSplit(2), **options).fit(TABLE, None, weight).radius_search_
    )
    train, test = list(TimeSeriesSplit(2).split(R))[1]
    for k in (3, 7, 11):
        w = oracle(search.radii[k], returns=R[train], weight=weight[train], **stated)[1]
        losses = np.repeat(-R[test] @ w, weight[test])
        cvar = min(level + np.maximum(losses - level, 0).mean() / 0.2 for level in losses)
        assert search.losses[1, k] == pytest.approx(losses.mean() + 10 * cvar, rel=1e-4)


@pytest.mark.parametrize(
    ("returns", "options"),
    [
        (R, {}),
        (R * 1e-8, {}),
        (R * 1e10, {"ambiguity": wdro.Wasserstein("l1")}),
        (R, {"ambiguity": wdro.Wasserstein("l1", support=wdro.Box(R.min(axis=0)))}),
        (R, {"tail": 0.02}),
        (R, {"tail": 1}),
        (R, {"max_weight": 0.2}),
        (R, {"min_weight": None, "max_weight": None}),
        (R, {"min_weight": [0.3, 0, 0, 0, 0], "max_weight": [0.3, 1, 1, 1, 1]}),
        (np.column_stack([R, R[:, :2]]), {"max_weight": 0.3}),
        (np.column_stack([R, np.zeros(63)]), {}),
        (np.tile(R[:9], (7, 1)), {}),
        (R[:, :1], {}),
    ],
)
def test_the_simplex_method_scores_folds_as_the_judged_solver_does(returns, options, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(wdro.Problem, "path")
        fast = wdro.Portfolio(cv=2, **options).fit(returns).radius_search_
    monkeypatch.setattr(simplex, "MOST_VARIABLES", 0)
    judged = wdro.Portfolio(cv=2, **options).fit(returns).radius_search_
    assert_allclose(fast.losses, judged.losses, atol=1e-5 * np.abs(returns).max())


def test_radii_at_which_a_large_box_binds_go_to_the_judged_solver(monkeypatch):
    model = wdro.Portfolio(ambiguity=wdro.Wasserstein("l1", support=wdro.Box(R.min() - 0.01)), cv=2)
    boxed = model.fit(R).radius_search_
    monkeypatch.setattr(simplex, "MOST_VARIABLES", 10)
    assert_allclose(model.fit(R).radius_search_.losses, boxed.losses, atol=1e-6)


def test_a_radius_that_leaves_a_fold_unbounded_is_not_chosen():
    free = {"min_weight": None, "max_weight": None}
    model = wdro.Portfolio(cv=2, **free).fit(R[:6])
    search = model.radius_search_
    assert np.isinf(search.losses[:, -1]).all()
    assert np.isfinite(search.losses[:, search.radii == model.radius_]).all()
    with pytest.raises(wdro.UnboundedError):
        wdro.Portfolio(0, **free).fit(R[:3])


@pytest.mark.parametrize("order", [1, 2, np.inf])
def test_the_grid_starts_where_the_weights_become_equal(order):
    ball = wdro.Wasserstein("l1", order)
    top = wdro.Portfolio(ambiguity=ball, cv=2).fit(R).radius_search_.radii[0]
    assert np.ptp(wdro.Portfolio(top, ambiguity=ball).fit(R).weights_) < 1e-6
    assert np.ptp(wdro.Portfolio(0.85 * top, ambiguity=ball).fit(R).weights_) > 1e-4


def test_one_held_out_row_takes_its_threshold_from_the_others():
    search = wdro.Portfolio(cv=LeaveOneOut()).fit(R[:13]).radius_search_
    losses = -R[:13] @ oracle(0, returns=R[1:13])[1]
    level = np.sort(losses[1:])[-3]
    expected = losses[0] + 10 * level + 50 * max(losses[0] - level, 0)
    assert search.losses[0, -1] == pytest.approx(expected, rel=1e-5)


def test_the_folds_know_nothing_of_the_previous_weights():
    options, stated = CASES["costs"]
    model = wdro.Portfolio(cv=KFold(3), **options).fit(R)
    assert_allclose(
        model.radius_search_.losses, wdro.Portfolio(cv=KFold(3)).fit(R).radius_search_.losses
    )
    assert_matches(model, oracle(model.radius_, **stated))
    assert model.turnover_ == pytest.approx(np.abs(model.weights_ - HELD).sum())
    assert model.cost_ == pytest.approx(RATES @ np.abs(model.weights_ - HELD))
    assert_allclose(model.predict(R), R @ model.weights_ - model.cost_ / 5)


@pytest.mark.parametrize("options", [{"transaction_cost": 0.1}, {"max_turnover": 0}], ids=str)
def test_no_trade_leaves_the_weights_exactly(options):
    model = wdro.Portfolio(0.001, previous_weights=HELD, **options).fit(R)
    assert (model.weights_.tolist(), model.turnover_, model.cost_) == (HELD.tolist(), 0, 0)


@pytest.mark.parametrize("table", [TABLE, pl.DataFrame(TABLE.to_dict("list"))], ids=["pd", "pl"])
def test_weights_by_name_serve_as_the_next_previous_weights(table):
    first = wdro.Portfolio(0.003).fit(table)
    assert first.weights_by_name_ == dict(zip("abcde", first.weights_, strict=True))
    assert (first.turnover_, first.cost_) == (None, 0)
    second = wdro.Portfolio(0, previous_weights=first.weights_by_name_, max_turnover=0)
    assert second.fit(table[list("edcba")]).weights_by_name_ == pytest.approx(
        first.weights_by_name_
    )
    assert not hasattr(wdro.Portfolio(0).fit(R), "weights_by_name_")


def test_a_portfolio_with_trades_and_groups_is_saved(tmp_path):
    options = CASES["new and gone"][0] | CASES["overlapping groups"][0] | {"max_turnover": 1.5}
    model = wdro.Portfolio(0.001, **options).fit(TABLE)
    with pytest.raises(ValueError, match=r"Cannot save.*constraints"):
        wdro.save(model, tmp_path / "model")
    wdro.save(model.set_params(constraints=None), tmp_path / "model")
    loaded = wdro.load(tmp_path / "model")
    assert (loaded.weights_by_name_, loaded.turnover_) == (model.weights_by_name_, model.turnover_)
    assert loaded.score(TABLE) == model.score(TABLE)
    assert_allclose(loaded.fit(TABLE).weights_, model.fit(TABLE).weights_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transaction_cost": 0.01}, "need previous_weights"),
        ({"max_turnover": 0.1}, "need previous_weights"),
        ({"previous_weights": 100 * HELD}, "fractions of the wealth, but they sum to 100"),
        ({"previous_weights": HELD[:3]}, "previous_weights must be one number, or 5"),
        ({"previous_weights": {"A": 1}}, "previous_weights names 'A', but X has"),
        ({"previous_weights": pd.Series(0.5, ["a", "a"])}, "same label more than once"),
        ({"previous_weights": {"a": np.nan}}, "previous_weights contains NaN"),
        ({"previous_weights": 0, "transaction_cost": 10}, "ten basis points"),
        ({"previous_weights": 0, "transaction_cost": {"a": 0}}, "no entry for 'b'"),
        ({"previous_weights": {"a": 0.5, "f": 0.5}, "transaction_cost": RATES}, "holds 'f'"),
        ({"previous_weights": 0, "max_turnover": -1}, "max_turnover must be"),
        ({"previous_weights": 0, "max_turnover": 0.5}, "it takes 1 to get"),
        ({"previous_weights": HELD, "max_weight": 0.3, "max_turnover": 0.1}, "it takes 0.2 to"),
        ({"holding_period": 0}, "holding_period must be"),
        ({"max_group_weight": 0.5}, "need asset_groups"),
        ({"asset_groups": SECTORS[:2]}, "each of the 5 assets"),
        ({"asset_groups": {"x": ["a", "b"]}}, "asset_groups has no entry for 'a'"),
        ({"asset_groups": SECTORS, "max_group_weight": {"X": 0.5}}, "names 'X', but asset_groups"),
        ({"asset_groups": SECTORS, "max_group_weight": [0.5] * 3}, "unless a mapping"),
        ({"asset_groups": SECTORS, "min_group_weight": {"z": 0.6}, "max_weight": 0.5}, "group 'z'"),
        ({"asset_groups": SECTORS, "max_group_weight": 0.3}, "meet all of .*max_group_weight"),
        ({"constraints": lambda w: w[0] >= 2}, "meet all of .*constraints"),
        ({"constraints": [cp.Variable() >= 0]}, "must be a function"),
        ({"constraints": lambda w: cp.sum_squares(w) >= 0.5}, "must be convex"),
    ],
)
def test_a_mistake_is_named(options, message):
    model = wdro.Portfolio(cv=2, **options)
    with pytest.raises(ValueError, match=message):
        model.fit(TABLE)
    assert not hasattr(model, "radius_")


def test_names_need_a_table():
    with pytest.raises(ValueError, match="previous_weights goes by name"):
        wdro.Portfolio(previous_weights={"a": 1}).fit(R)


def test_groups_and_trades_do_not_import_cvxpy():
    script = """
import sys, numpy as np, wdro_fw as wdro
X = np.random.default_rng(0).normal(0, 0.01, (50, 3))
trades = dict(previous_weights=[0, 0.5, 0.5], transaction_cost=1e-3, max_turnover=0.4)
wdro.Portfolio(asset_groups=[0, 0, 1], max_group_weight=0.6, **trades).fit(X)
sys.exit("cvxpy" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)

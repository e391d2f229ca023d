"""The CVaR ball, against the formula of Rockafellar and Uryasev."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

import wdro_fw as wdro
import workloads
from oracle import LOSSES, assert_certified, sample, solve


def tail_mean(losses, radius, weight=None):
    level = cp.Variable()
    excess = cp.pos(losses - level)
    return level + (cp.mean(excess) if weight is None else weight @ excess) / (1 - radius)


def by_sorting(losses, radius):
    shares = np.diff((np.arange(losses.size + 1) / losses.size).clip(radius))
    return shares @ np.sort(losses) / (1 - radius)


@pytest.mark.parametrize("radius", [1e-4, 0.3, 0.9])
@pytest.mark.parametrize("name", [*LOSSES, "gamma"])
def test_every_loss_matches_the_oracle(name, radius):
    loss = LOSSES.get(name, LOSSES["absolute"])
    X, y = sample(loss.kind, n=60, p=3)
    weight = np.random.default_rng(0).integers(0, 4, 60) / 1.0
    weight /= weight.sum()
    scores = cp.hstack([X, np.ones((60, 1))]) @ cp.Variable((4, 3 if name == "multiclass" else 1))
    if name == "multiclass":
        losses = cp.log_sum_exp(scores, axis=1) - cp.sum(cp.multiply(np.eye(3)[y], scores), axis=1)
    elif name == "gamma":
        ratio = np.log(y := np.exp(y / 3)) - scores[:, 0]
        unit = wdro.Tweedie(2).value(np.ones(1), np.ones(1))[0] * np.e
        losses = unit * (cp.exp(ratio) - ratio - 1)
    else:
        losses = loss.of(
            y - scores[:, 0] if loss.kind == "residual" else cp.multiply(y, scores[:, 0])
        )
    expected = solve(tail_mean(losses, radius, weight))
    given = name if name == "gamma" else loss.given
    problem = wdro.Problem(given, (X, y), ambiguity="cvar", radius=radius, sample_weight=weight)
    solution = problem.solve()
    assert solution.solver == "native"
    assert_certified(solution, expected, 1e-7)
    assert problem.solve("cvxpy").objective == pytest.approx(expected, rel=2e-6)
    case = problem.worst_case(solution)
    assert (case.weights <= weight / (1 - radius) + 1e-14).all()
    assert (case.weights.sum(), case.expected_loss) == pytest.approx((1, solution.objective))


@pytest.mark.parametrize("radius", [0.05, 0.5, 0.95])
def test_many_rows_are_screened(radius):
    X, y, *_ = workloads.dose(100_000)
    model = wdro.DRORegressor(ambiguity="cvar", radius=radius).fit(X, y)
    (attempt,) = model.solution_.attempts
    assert (attempt.algorithm, attempt.status) == ("variation screening", "optimal")
    assert model.solution_.objective == pytest.approx(by_sorting(abs(y - model.predict(X)), radius))


@pytest.mark.parametrize("solver", ["native", "cvxpy"])
@pytest.mark.parametrize("radius", [1e-3, 0.5, 0.99])
@pytest.mark.parametrize("role", ["objective", "constraint", "second stage"])
def test_a_decision(role, radius, solver):
    demands, prices = np.random.default_rng(0).gamma(4, 5, (80, 3)), np.array([2, 3, 5])
    x, sold, xi = cp.Variable(3, nonneg=True), cp.Variable(3), wdro.Uncertain(3)
    cost = cp.sum(x) - prices @ cp.minimum(x, xi)
    if role == "second stage":
        cost = cp.sum(x) + wdro.Recourse(-prices @ sold, [sold <= x, sold <= xi], sold)
    worst = tail_mean(cp.sum(x) - cp.minimum(x[None], demands) @ prices, radius)
    if role == "constraint":
        expected = solve(-cp.sum(x), [worst <= 0])
        cost, limits = -cp.sum(x), [wdro.expectation(cost) <= 0]
    else:
        expected, limits = solve(worst), []
    problem = wdro.Problem(cost, demands, ambiguity="cvar", radius=radius, constraints=limits)
    solution = problem.solve(solver if role == "objective" else "auto")
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(expected, rel=2e-6)
    assert problem.worst_case(solution).expected_loss == pytest.approx(expected, rel=2e-6)


def test_a_chance_constraint_keeps_its_risk_times_the_tail():
    demand, x, xi = np.arange(100.0), cp.Variable(), wdro.Uncertain()
    holds = wdro.probability(xi <= x, exact=True) >= 0.8
    solution = wdro.Problem(x, demand, ambiguity="cvar", radius=0.5, constraints=[holds]).solve()
    assert solution.objective == pytest.approx(89)
    bounds = wdro.event_probability(wdro.Box(upper=59), demand, ambiguity="cvar", radius=0.25)
    assert (bounds.smallest, bounds.largest) == pytest.approx((0.35 / 0.75, 0.8))


def test_a_stress_test_gives_the_means_of_the_tails():
    X, y = sample("residual", n=200)
    model = LinearRegression().fit(X, y)
    result = wdro.stress_test(model, X, y, ambiguity="cvar", radius=0.8)
    losses = abs(y - model.predict(X))
    assert result.losses == pytest.approx([by_sorting(losses, r) for r in result.radii])
    assert result.worst_loss == pytest.approx(np.sort(losses)[-40:].mean())


def test_every_search_stays_below_one():
    X, y = sample("residual", n=120)
    model, sites = wdro.DRORegressor(ambiguity="cvar"), np.arange(120) % 20
    radii = [
        model.fit(X, y, groups=sites).radius_,
        model.loss_bound(X, y).radius,
        model.set_params(radius="cv").fit(X, y).radius_,
        wdro.Newsvendor(5, 2, ambiguity="cvar", confidence=0.9).fit(abs(X[:, :2])).radius_,
        wdro.Portfolio(ambiguity="cvar", confidence=0.9).fit(X / 100).radius_,
    ]
    assert 0 < min(radii) <= max(radii) < 1
    with pytest.raises(ValueError, match="must be below 1"):
        model.set_params(radius=1).fit(X, y)

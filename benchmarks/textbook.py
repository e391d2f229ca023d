"""Standard decision models, each stated for wdro_fw and as an expert would reformulate it."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

import wdro_fw as wdro


class Model(NamedTuple):
    ours: Callable[[], wdro.Solution]
    by_hand: Callable[[], float]


def least(cost: Any, constraints: list[Any], solver: str = "CLARABEL") -> float:
    return float(cp.Problem(cp.Minimize(cost), constraints).solve(solver=solver))


def stated(make: Callable[[], wdro.Problem]) -> Callable[[], wdro.Solution]:
    return lambda: make().solve()


def items_in_a_box(seed: int = 0, n: int = 80, items: int = 10) -> Model:
    """A newsvendor at order 2, where the adversary would like to make demand negative."""
    rng, radius = np.random.default_rng(seed), 3.0
    demand, price = rng.gamma(1.2, 10, (n, items)), rng.uniform(4, 5, items)
    x = cp.Variable(items, nonneg=True)
    limits = [cp.sum(x) <= 40 * items]

    def by_hand() -> float:
        lam, floor, gain = (
            cp.Variable(nonneg=True),
            cp.Variable((n, items), nonneg=True),
            cp.Variable((n, items)),
        )
        slope = floor - np.tile(price, (n, 1))
        cone = cp.SOC(
            (gain + lam).flatten("C"), cp.vstack([slope.flatten("C"), (gain - lam).flatten("C")])
        )
        sold_out = np.ones((n, 1)) @ cp.multiply(-price, x)[None]
        worst = cp.sum(cp.maximum(sold_out, cp.multiply(slope, demand) + gain)) / n
        return least(3 * cp.sum(x) + lam * radius**2 + worst, [*limits, cone])

    loss = 3 * cp.sum(x) - price @ cp.minimum(x, wdro.Uncertain(items))
    ball = wdro.Wasserstein("l2", order=2, support=wdro.Box(lower=0))
    return Model(
        stated(
            lambda: wdro.Problem(loss, demand, ambiguity=ball, radius=radius, constraints=limits)
        ),
        by_hand,
    )


def cvar_of_items(seed: int = 0, n: int = 100, items: int = 20) -> Model:
    """The CVaR of a newsvendor's total loss, at order 2."""
    rng, radius = np.random.default_rng(seed), 2.0
    demand, price = rng.gamma(4, 10, (n, items)), rng.uniform(3, 6, items)
    x = cp.Variable(items, nonneg=True)

    def by_hand() -> float:
        lam, reach, level = cp.Variable(), cp.Variable(), cp.Variable()
        sold_out = np.ones((n, 1)) @ cp.multiply(-price, x)[None]
        worst = 2 * cp.sum(x) + cp.sum(
            cp.maximum(sold_out, reach * np.tile(price**2, (n, 1)) - price * demand), axis=1
        )
        return least(
            level + (lam * radius**2 + cp.mean(cp.pos(worst - level))) / 0.1,
            [reach >= cp.inv_pos(4 * lam)],
        )

    loss = wdro.cvar(2 * cp.sum(x) - price @ cp.minimum(x, wdro.Uncertain(items)), 0.1)
    return Model(
        stated(
            lambda: wdro.Problem(loss, demand, ambiguity=wdro.Wasserstein(order=2), radius=radius)
        ),
        by_hand,
    )


def _appointments(seed: int, n: int, slots: int, order: int) -> Model:
    """Waiting times by Lindley's recursion. By hand it is a longest path (Jiang, Ryu and Xu)."""
    rng, radius = np.random.default_rng(seed), 5.0
    usual = 30 + 30 * rng.random(slots)
    taken = (usual * rng.lognormal(0, 0.25, (n, slots))).clip(10, 120)
    cost, booked = np.r_[np.ones(slots - 1), 2], cp.Variable(slots, nonneg=True)
    day = [cp.sum(booked) <= 1.05 * usual.sum()]

    def by_hand() -> float:
        start, end = np.array([(i, j) for j in range(slots + 1) for i in range(j + 1)]).T
        slot, slope = (
            np.minimum(start, slots - 1),
            np.array([cost[i:j].sum() for i, j in zip(start, end, strict=True)]),
        )
        runs = 1.0 * ((end[:, None] == end) & (start[:, None] >= start))
        lam, rest = cp.Variable(nonneg=True), cp.Variable((n, slots + 2))
        if order == 2:
            reach, shared = cp.Variable(), cp.Variable(len(slope))
            rows = [
                reach >= cp.inv_pos(4 * lam),
                shared == (reach * slope**2 - cp.multiply(slope, booked[slot])) @ runs,
            ]
            arcs = (slope * taken[:, slot]) @ runs + shared[None]
        else:
            over = cp.Variable(len(slope), nonneg=True)
            rows = [over >= slope - lam]
            moved = (
                cp.multiply(120 - taken[:, slot], over[None])
                - cp.multiply(slope, booked[slot])[None]
            )
            arcs = (slope * taken[:, slot] + moved) @ runs
        rows += [rest[:, -1] == 0, rest[:, start] >= arcs + rest[:, end + 1]]
        return least(
            lam * radius**order + cp.mean(rest[:, 0]),
            day + rows,
            "CLARABEL" if order == 2 else "HIGHS",
        )

    xi, wait, loss = wdro.Uncertain(slots), 0, 0
    for k in range(slots):
        wait = cp.pos(wait + xi[k] - booked[k])
        loss = loss + cost[k] * wait
    ball = (
        wdro.Wasserstein(order=2)
        if order == 2
        else wdro.Wasserstein("l1", support=wdro.Box(10, 120))
    )
    return Model(
        stated(lambda: wdro.Problem(loss, taken, ambiguity=ball, radius=radius, constraints=day)),
        by_hand,
    )


def appointments_in_a_box(seed: int = 0, n: int = 100, slots: int = 8) -> Model:
    return _appointments(seed, n, slots, order=1)


def appointments_at_order_2(seed: int = 0, n: int = 50, slots: int = 10) -> Model:
    return _appointments(seed, n, slots, order=2)


def facilities(seed: int = 0, n: int = 50, sites: int = 10, towns: int = 20) -> Model:
    """Two stages at order inf. Cost rises with demand, so each sample goes to its upper corner."""
    rng, radius, size = np.random.default_rng(seed), 2.0, 90 * towns / sites
    cost = 10 * np.linalg.norm(rng.random((sites, 1, 2)) - rng.random((towns, 2)), axis=2)
    demand, built = rng.gamma(4, 7, (n, towns)), cp.Variable(sites, bounds=[0, 1])

    def by_hand() -> float:
        sent, short = (
            cp.Variable((n, sites * towns), nonneg=True),
            cp.Variable((n, towns), nonneg=True),
        )
        rows = [
            sent @ np.kron(np.eye(sites), np.ones((towns, 1))) <= size * built[None],
            sent @ np.kron(np.ones((sites, 1)), np.eye(towns)) + short >= demand + radius,
        ]
        return least(
            300 * cp.sum(built) + (cp.sum(sent @ cost.ravel()) + 25 * cp.sum(short)) / n,
            rows,
            "HIGHS",
        )

    sent, short = cp.Variable((sites, towns), nonneg=True), cp.Variable(towns, nonneg=True)
    rows = [
        cp.sum(sent, axis=1) <= size * built,
        cp.sum(sent, axis=0) + short >= wdro.Uncertain(towns),
    ]
    loss = 300 * cp.sum(built) + wdro.Recourse(
        cp.sum(cp.multiply(cost, sent)) + 25 * cp.sum(short), rows, [sent, short]
    )
    ball = wdro.Wasserstein("linf", order=np.inf)
    return Model(stated(lambda: wdro.Problem(loss, demand, ambiguity=ball, radius=radius)), by_hand)


def lot_sizing(seed: int = 1, n: int = 20, stores: int = 10) -> Model:
    """Stock moves between stores, and there is no way out: too little stock has no second stage."""
    rng, top, radius = np.random.default_rng(seed), 20, 1.0
    lane, place = top / (stores - 1) / rng.random((stores, stores)), 10 * rng.random((stores, 2))
    cost, demand = np.linalg.norm(place[:, None] - place, axis=2), top * rng.random((n, stores))
    stock = cp.Variable(stores, bounds=[0, top])

    def by_hand() -> float:
        inflow = np.kron(np.ones((stores, 1)), np.eye(stores)) - np.kron(
            np.eye(stores), np.ones((stores, 1))
        )
        moved = cp.Variable((n, stores**2), nonneg=True)
        rows = [
            moved <= lane.ravel()[None],
            np.minimum(demand + radius, top) <= moved @ inflow + stock[None],
        ]
        return least(cp.sum(stock) + cp.mean(moved @ cost.ravel()), rows, "HIGHS")

    moved = cp.Variable((stores, stores), nonneg=True)
    rows = [
        wdro.Uncertain(stores) <= cp.sum(moved, axis=0) - cp.sum(moved, axis=1) + stock,
        moved <= lane,
    ]
    loss = cp.sum(stock) + wdro.Recourse(cp.sum(cp.multiply(cost, moved)), rows, [moved])
    ball = wdro.Wasserstein("linf", order=np.inf, support=wdro.Box(0, top))
    return Model(stated(lambda: wdro.Problem(loss, demand, ambiguity=ball, radius=radius)), by_hand)


def ordering_rule(seed: int = 0, n: int = 50, periods: int = 8) -> Model:
    """Each order is affine in the shocks so far, and must keep to its limits for any of them."""
    shocks, radius = np.random.default_rng(seed).uniform(-10, 10, (n, periods)), 0.2
    backlog, before = np.r_[np.full(periods - 1, 0.4), 4], np.tril(np.ones((periods, periods)))
    carry = 0.25 * before + 0.75 * np.eye(periods)
    base, rule = (
        cp.Variable(periods),
        cp.multiply(before - np.eye(periods), cp.Variable((periods, periods))),
    )

    def by_hand() -> float:
        swing = 10 * cp.sum(cp.abs(rule), axis=1)
        signs = (
            np.where(np.array(list(itertools.product([0, 1], repeat=periods))), 0.02, -backlog)
            @ before
        )
        slopes, ends, lam, worst = (
            cp.Variable(signs.shape),
            cp.Variable(len(signs)),
            cp.Variable(nonneg=True),
            cp.Variable(n),
        )
        up, down = cp.Variable(signs.shape, nonneg=True), cp.Variable(signs.shape, nonneg=True)
        rows = [
            base >= swing,
            base + swing <= 260,
            slopes == (signs + 0.1) @ rule - signs @ carry,
            ends == (signs + 0.1) @ base - 200 * signs.sum(1),
            up >= slopes - lam,
            down >= -slopes - lam,
            worst[:, None]
            >= shocks @ slopes.T + ends[None] + (10 - shocks) @ up.T + (10 + shocks) @ down.T,
        ]
        return least(lam * radius + cp.mean(worst), rows)

    def make() -> wdro.Problem:
        xi = wdro.Uncertain(periods)
        order = base + rule @ xi
        stock = cp.cumsum(order - carry @ xi - 200)
        loss = 0.1 * cp.sum(order) + cp.sum(cp.maximum(0.02 * stock, -cp.multiply(backlog, stock)))
        always = wdro.probability([order >= 0, order <= 260]) >= 1
        ball = wdro.Wasserstein("l1", support=wdro.Box(-10, 10))
        return wdro.Problem(loss, shocks, ambiguity=ball, radius=radius, constraints=[always])

    return Model(stated(make), by_hand)


def reserve(seed: int = 0, n: int = 50, items: int = 3) -> Model:
    """A chance constraint in a box. At this radius each item is covered up to the edge."""
    rng = np.random.default_rng(seed)
    top = rng.uniform(8, 12, items)
    need, x = top * rng.random((n, items)), cp.Variable(items)
    covered = wdro.probability(wdro.Uncertain(items) <= x) >= 0.95
    ball = wdro.Wasserstein("l1", support=wdro.Box(0, top))
    return Model(
        stated(
            lambda: wdro.Problem(cp.sum(x), need, ambiguity=ball, radius=0.5, constraints=[covered])
        ),
        lambda: least(cp.sum(x), [x >= top]),
    )


def _returns(seed: int, n: int, assets: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    common = rng.normal(0, 0.01, (n, 3)) @ rng.normal(0.5, 0.4, (3, assets))
    return rng.normal(4e-4, 4e-4, assets) + common + rng.normal(0, 0.012, (n, assets))


def least_variance(seed: int = 0, n: int = 2_000, assets: int = 100) -> Model:
    """After Blanchet, Chen and Zhou. Returns are in percent."""
    returns, radius = 100 * _returns(seed, n, assets), 0.1
    x, centre = cp.Variable(assets, nonneg=True), cp.Variable()
    budget, ball = [cp.sum(x) == 1], wdro.Wasserstein(order=2)

    def make() -> wdro.Problem:
        loss = cp.square(wdro.Uncertain(assets) @ x - centre)
        return wdro.Problem(loss, returns, ambiguity=ball, radius=radius, constraints=budget)

    deviation = cp.norm((returns - returns.mean(0)) @ x) / n**0.5
    return Model(stated(make), lambda: least(deviation + radius * cp.norm(x), budget) ** 2)


def growth(seed: int = 0, n: int = 500, assets: int = 20) -> Model:
    """Kelly's criterion in a total variation ball. Any convex loss is exact there."""
    returns, radius, x = (
        10 * _returns(seed, n, assets).clip(-0.09),
        0.02,
        cp.Variable(assets, nonneg=True),
    )
    budget = [cp.sum(x) == 1]

    def by_hand() -> float:
        raised = cp.Variable(n)
        spread = cp.max(raised) - cp.min(raised)
        return least(
            cp.mean(raised) + radius * spread, [*budget, raised >= -cp.log(1 + returns @ x)]
        )

    def make() -> wdro.Problem:
        loss = -cp.log(1 + wdro.Uncertain(assets) @ x)
        return wdro.Problem(loss, returns, ambiguity="tv", radius=radius, constraints=budget)

    return Model(stated(make), by_hand)


def return_floor(seed: int = 0, n: int = 5_000, assets: int = 100) -> Model:
    """The least CVaR with a floor on the worst mean return, which is a single cone."""
    returns, radius, x = _returns(seed, n, assets), 1e-3, cp.Variable(assets, nonneg=True)
    floor, budget = np.quantile(returns.mean(0), 0.7) - 3e-4, [cp.sum(x) == 1]

    def by_hand() -> float:
        level, spread = cp.Variable(), radius * cp.norm(x)
        risk = level + (cp.mean(cp.pos(-returns @ x - level)) + spread) / 0.05
        return least(risk, [*budget, returns.mean(0) @ x - spread >= floor])

    gain = wdro.Uncertain(assets) @ x
    limits = [*budget, wdro.expectation(gain) >= floor]
    return Model(
        stated(
            lambda: wdro.Problem(wdro.cvar(-gain, 0.05), returns, radius=radius, constraints=limits)
        ),
        by_hand,
    )


def power_flow(seed: int = 0, n: int = 100) -> Model:
    """The IEEE network of 118 buses with ten wind farms, and one CVaR limit on its 480 rows."""
    from pypower.case118 import case118

    case, rng, radius = case118(), np.random.default_rng(seed), 0.1
    load, units, lines = case["bus"][:, 2], case["gen"], case["branch"]
    start, end = np.eye(118)[lines[:, :2].T.astype(int) - 1]
    carried, factors = (start - end) / lines[:, [3]], np.zeros(start.shape)
    factors[:, 1:] = (carried[:, 1:] @ np.linalg.inv(((start - end).T @ carried)[1:, 1:])).round(12)
    of_units, of_wind = (
        factors[:, units[:, 0].astype(int) - 1],
        factors[:, [4, 15, 22, 37, 44, 52, 66, 81, 95, 107]],
    )
    forecast, (square, linear) = np.full(10, 80.0), case["gencost"][:, 4:6].T
    errors = (8 * (0.6 * rng.standard_t(6, (n, 1)) + rng.standard_t(6, (n, 10)))).clip(-80, 80)
    power, up, down, share = (cp.Variable(len(units), nonneg=True) for _ in range(4))
    limits = [
        cp.sum(power) + forecast.sum() == load.sum(),
        cp.sum(share) == 1,
        power + up <= units[:, 8],
        power - down >= units[:, 9],
    ]
    cost = square @ cp.square(power) + linear @ power + 0.3 * linear @ (up + down)

    def by_hand() -> float:
        response, flow = cp.Variable(len(lines)), cp.Variable(len(lines))
        level, excess = cp.Variable(), cp.Variable(n, nonneg=True)
        common, own = (
            cp.hstack([-share, share, -response, response]),
            np.vstack([np.zeros((2 * len(units), 10)), of_wind, -of_wind]),
        )
        breach = (
            errors @ own.T
            + errors.sum(1)[:, None] @ common[None]
            + cp.hstack([-up, -down, flow - 200, -flow - 200])[None]
        )
        steepest = cp.max(cp.norm(own + common[:, None] @ np.ones((1, 10)), axis=1))
        rows = [
            response == of_units @ share,
            flow == of_units @ power + of_wind @ forecast - factors @ load,
            excess[:, None] >= breach - level,
            0.05 * level + radius * steepest + cp.mean(excess) <= 0,
        ]
        return least(cost, limits + rows)

    xi = wdro.Uncertain(10)
    change = -share * cp.sum(xi)
    flow = of_units @ (power + change) + of_wind @ (forecast + xi) - factors @ load
    secure = (
        wdro.cvar(cp.max(cp.hstack([change - up, -change - down, flow - 200, -flow - 200])), 0.05)
        <= 0
    )
    return Model(
        stated(lambda: wdro.Problem(cost, errors, radius=radius, constraints=[*limits, secure])),
        by_hand,
    )


def control_loop(seed: int = 0, n: int = 50, horizon: int = 20, steps: int = 20) -> Model:
    """Model predictive control: one problem, solved again for each value of a Parameter."""
    noise, radius = np.random.default_rng(seed).normal(0, 0.02, (n, horizon)), 0.002
    powers = [np.linalg.matrix_power(np.array([[1, 0.2], [0, 1]]), k) for k in range(horizon + 1)]
    drift = np.array([power[0] for power in powers[1:]])
    push = np.array(
        [
            [(powers[t - s] @ [0.02, 0.2])[0] if s <= t else 0 for s in range(horizon)]
            for t in range(horizon)
        ]
    )
    state, force = cp.Parameter(2, value=[-3, 0.3]), cp.Variable(horizon)
    position = drift @ state + push @ force
    cost, limits = cp.sum_squares(position) + 0.1 * cp.sum_squares(force), [cp.abs(force) <= 2]

    def looped(solve: Callable[[], Any]) -> Any:
        for start in np.linspace(-3, -1, steps):
            state.value = np.array([start, 0.3])
            last = solve()
        return last

    def by_hand() -> float:
        level = cp.Variable(horizon)
        tail = (
            radius * np.linalg.norm(push, axis=1)
            + cp.sum(cp.pos(noise @ push.T - level[None]), axis=0) / n
        )
        problem = cp.Problem(cp.Minimize(cost), [*limits, position + level + tail / 0.1 <= 0.02])
        return float(looped(lambda: problem.solve(solver="CLARABEL")))

    safe = wdro.cvar(position + push @ wdro.Uncertain(horizon), 0.1) <= 0.02
    return Model(
        lambda: looped(wdro.Problem(cost, noise, radius=radius, constraints=[*limits, safe]).solve),
        by_hand,
    )


MODELS: list[Callable[..., Model]] = [
    items_in_a_box,
    cvar_of_items,
    appointments_in_a_box,
    appointments_at_order_2,
    facilities,
    lot_sizing,
    ordering_rule,
    reserve,
    least_variance,
    growth,
    return_floor,
    power_flow,
    control_loop,
]

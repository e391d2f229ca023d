"""Every loss with every norm at every order that has an exact form, by both solvers."""

import numpy as np
import ot
import pytest

import wdro_fw as wdro
from oracle import INF, LOSSES, NORMS, assert_certified, losses_on, optimum, sample

# loss, order, target_cost
ROWS = [
    *[(name, order, 2.0) for name in ("pinball", "huber", "epsilon") for order in (1, INF)],
    *[("absolute", order, 2.0) for order in (1, 2, INF)],
    ("absolute", 1, INF),
    ("squared", 2, 2.0),
    ("squared", 2, INF),
    ("squared", INF, 2.0),
    *[(name, *rest) for name in ("logistic", "hinge") for rest in ((1, INF), (1, 0.8), (INF, INF))],
    ("multiclass", 1, INF),
]
RADIUS = 0.05


def transport_distance(worst, X, y, loss, norm, order, cost):
    """The Wasserstein distance from the data to the worst case, by POT."""

    def price(point, x, target):
        dx, dy = point[:-1] - x, point[-1] - target
        if loss.kind == "residual":
            return norm.cost(dx, cost * dy if dy else 0)
        return norm.cost(dx, 0) + (cost if dy else 0)

    prices = np.array([[price(q, *row) for q in worst.points] for row in zip(X, y, strict=True)])
    uniform = np.full(len(y), 1 / len(y))
    if order == INF:
        stranded = ot.emd2(uniform, worst.weights, 1.0 * (prices > RADIUS * (1 + 1e-9)))
        return RADIUS if stranded < 1e-12 else INF
    return ot.emd2(uniform, worst.weights, np.minimum(prices, 1e8) ** order) ** (1 / order)


@pytest.mark.parametrize("norm_name", NORMS)
@pytest.mark.parametrize(("loss_name", "order", "cost"), ROWS)
def test_optimum_and_worst_case(loss_name, order, cost, norm_name):
    loss, norm = LOSSES[loss_name], NORMS[norm_name]
    X, y = sample(loss.kind)
    ball = wdro.Wasserstein(norm.given, order, cost)
    problem = wdro.Problem(loss.given, (X, y), ambiguity=ball, radius=RADIUS)
    expected = optimum(loss, norm, X, y, RADIUS, order, cost)

    solution = problem.solve()
    assert solution.solver == "native"
    assert_certified(solution, expected)
    assert problem.solve("cvxpy").objective == pytest.approx(expected, rel=1e-6)

    worst = problem.worst_case(solution)
    reached = worst.weights @ losses_on(
        loss, solution.coef, solution.intercept, worst.X, worst.points[:, -1]
    )
    assert worst.weights.min() > 0
    assert worst.weights.sum() == pytest.approx(1)
    assert reached == pytest.approx(expected, rel=1e-4)
    assert worst.expected_loss == pytest.approx(reached, rel=1e-7)
    assert transport_distance(worst, X, y, loss, norm, order, cost) <= RADIUS * (1 + 1e-6)


@pytest.mark.parametrize(
    ("loss", "kind", "ball", "message"),
    [
        ("squared", "residual", {"order": 1}, "infinite. Use order=2 or order=inf"),
        ("huber", "residual", {"order": 2}, "no exact form at order=2. Use order=1 or order=inf"),
        ("hinge", "margin", {"order": 3}, "no exact form at order=3"),
        ("logistic", "margin", {"order": INF, "target_cost": 1}, "Label flips .* only at order=1"),
        ("logistic", "multiclass", {"order": INF}, "more than two classes"),
        ("logistic", "multiclass", {"target_cost": 1}, "fixed labels"),
    ],
)
def test_other_combinations_say_what_to_use(loss, kind, ball, message):
    with pytest.raises(ValueError, match=message):
        wdro.Problem(loss, sample(kind), ambiguity=wdro.Wasserstein(**ball), radius=0.1).solve()


@pytest.mark.parametrize(
    ("loss", "attained"), [("absolute", True), ("hinge", True), ("logistic", False)]
)
def test_worst_case_says_whether_it_is_attained(loss, attained):
    problem = wdro.Problem(loss, sample(LOSSES[loss].kind), radius=0.1)
    assert problem.worst_case(problem.solve()).attained is attained


@pytest.mark.parametrize(
    "name", ["absolute", "squared", "huber", "hinge", "logistic", "multiclass"]
)
def test_estimators_report_in_the_data_units(name):
    loss = LOSSES[name]
    X, y = sample(loss.kind)
    X = X * [1, 10, 100, 0.1, 1, 5]
    if loss.kind == "residual":
        y, model = 50 * y, wdro.DRORegressor(loss.given, radius=0.05)
        sizes = np.abs(y - np.median(y))
        is_robust = name in ("huber", "epsilon_insensitive")
        unit = np.median(sizes[sizes > 0]) / 0.6744897501960817 if is_robust else y.std()
    else:
        unit, model = 1, wdro.DROClassifier(loss.given, radius=0.05)
    degree, order = 1 + (name in ("squared", "huber")), 1 + (name == "squared")
    scaled_y, cost = (y / unit, 1) if loss.kind == "residual" else (y, INF)
    expected = unit**degree * optimum(
        loss, NORMS["l2"], X / X.std(axis=0), scaled_y, 0.05, order, cost
    )
    assert_certified(model.fit(X, y).solution_, expected)

    worst, solution = model.worst_case(X, y), model.solution_
    losses = losses_on(
        loss, solution.coef / unit, solution.intercept / unit, worst.X, worst.y / unit
    )
    assert unit**degree * worst.weights @ losses == pytest.approx(expected, rel=1e-4)

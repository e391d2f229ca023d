"""Parameters that change between solves, and the shapes and names of an Uncertain."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import wdro_fw as wdro
from wdro_fw.cones.formulas import Formulas

DEMAND = np.random.default_rng(0).uniform(0, 3, (12, 4))
NAMES = ["a", "b", "c", "d"]


def in_bounds(q, xi):
    x = cp.Variable(bounds=[0, q])
    return x + 5 * cp.pos(xi - x), []


def places(q, xi, x):
    short = 5 * cp.pos(xi - x)
    return {
        "price": (q * x + short, []),
        "limit": (x + short, [x <= q]),
        "shift": (x + 5 * cp.pos(xi + q - x), []),
        "slope": (x + 5 * cp.pos(q * xi - x), []),
        "weight": (x + q * short, [x >= 0]),
        "huber": (cp.huber(x, q) + short, []),
        "huber in a limit": (x + short, [cp.huber(x, q) <= 1]),
        "huber of xi": (cp.huber(xi - x, q), []),
        "no DPP": (q * q * x + short, []),
        "cvar": (x, [wdro.cvar(xi - x, 0.25) <= q]),
        "chance": (x, [wdro.probability(xi <= x + q) >= 0.75]),
        "bounds": in_bounds(q, xi),
    }


@pytest.mark.parametrize(
    "place", places(cp.Parameter(nonneg=True), wdro.Uncertain(), cp.Variable())
)
def test_a_changed_parameter_gives_the_answer_of_a_new_problem(place):
    def problem(q):
        loss, rows = places(q, wdro.Uncertain(), cp.Variable())[place]
        return wdro.Problem(loss, DEMAND[:, 0], radius=0.1, constraints=rows)

    kept = problem(q := cp.Parameter(nonneg=True, value=2.0))
    objectives = set()
    for q.value in 2.0, 0.2, 0.0, 2.0:
        solution, fresh = kept.solve(), problem(cp.Parameter(nonneg=True, value=q.value)).solve()
        assert solution.status == "optimal"
        assert solution.objective == pytest.approx(fresh.objective, rel=2e-6, abs=1e-8)
        objectives.add(round(solution.objective, 4))
    assert len(objectives) > 1


@pytest.mark.parametrize("place", ["price", "limit", "shift", "slope", "cvar", "chance"])
def test_a_parameter_and_new_samples_refill_the_compiled_problem(place, monkeypatch):
    loss, rows = places(q := cp.Parameter(nonneg=True, value=2.0), wdro.Uncertain(), cp.Variable())[
        place
    ]
    problem = wdro.Problem(loss, DEMAND[:, 0], radius=0.1, constraints=rows)
    before = problem.solve().objective
    monkeypatch.setattr(Formulas, "__init__", None)
    q.value = 0.5
    assert problem.with_samples(DEMAND[:, 1]).solve().objective != before


def test_the_radius_may_be_a_parameter():
    x, radius = cp.Variable(), cp.Parameter(value=0.0)
    problem = wdro.Problem(cp.abs(wdro.Uncertain() - x), DEMAND[:, 0], radius=radius)
    plain = np.abs(DEMAND[:, 0] - np.median(DEMAND[:, 0])).mean()
    for radius.value in 0.0, 0.7:
        assert problem.solve().objective == pytest.approx(plain + radius.value)
        assert problem.radius == radius.value
    assert pickle.loads(pickle.dumps(problem)).solve().objective == pytest.approx(plain + 0.7)
    for radius.value in None, -1.0:
        with pytest.raises(ValueError, match="radius"):
            problem.solve()
    with pytest.raises(ValueError, match="scalar Parameter"):
        wdro.Problem(cp.abs(wdro.Uncertain() - x), DEMAND[:, 0], radius=cp.Variable())


def test_a_row_of_a_sparse_constant_can_stand_in_a_constraint():
    x, rows = cp.Variable(4), cp.Constant(sparse.csr_array(np.eye(4)))
    wdro.Problem(
        cp.norm1(wdro.Uncertain(4) - x), DEMAND, radius=0, constraints=rows[0] @ x <= -1
    ).solve()
    assert x.value[0] == pytest.approx(-1)


@pytest.mark.parametrize("samples", [DEMAND, DEMAND.reshape(12, 2, 2)])
def test_a_matrix_is_filled_row_by_row(samples):
    x = cp.Variable((2, 2))
    problem = wdro.Problem(cp.sum_squares(wdro.Uncertain((2, 2)) - x), samples, radius=0)
    solution = problem.solve()
    assert x.value == pytest.approx(DEMAND.mean(axis=0).reshape(2, 2), abs=1e-3)
    assert problem.evaluate(solution, samples).loss == pytest.approx(solution.objective)
    with pytest.raises(ValueError, match=r"shape \(4, 1\)"):
        problem.with_samples(DEMAND[..., None])


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("given", [4, NAMES, pd.Index(NAMES[::-1])])
@pytest.mark.parametrize("ambiguity", ["wasserstein", "kl"])
def test_names_pick_the_columns_of_a_table(kind, given, ambiguity):
    table, xi, x = (
        kind(dict(zip(NAMES, DEMAND.T, strict=True))),
        wdro.Uncertain(given),
        cp.Variable(3),
    )
    loss = cp.abs(xi["d"] - x[0]) + cp.norm1(xi[["c", "a"]] - x[1:])
    problem = wdro.Problem(loss, table[:11], ambiguity=ambiguity, radius=0)
    solution = problem.solve()
    assert x.value == pytest.approx(np.median(DEMAND[:11, [3, 2, 0]], axis=0), rel=1e-5)
    assert problem.evaluate(solution, table[NAMES[::-1]][:11]).loss == pytest.approx(
        solution.objective
    )


def test_a_named_vector_follows_its_own_order():
    xi, x = wdro.Uncertain(NAMES[::-1]), cp.Variable(4)
    for samples, order in (pd.DataFrame(DEMAND[:11], columns=NAMES), -1), (DEMAND[:11], 1):
        wdro.Problem(cp.norm1(xi - x), samples, radius=0).solve()
        assert x.value == pytest.approx(np.median(DEMAND[:11], axis=0)[::order], rel=1e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: wdro.Uncertain(NAMES)["e"], "no column 'e'"),
        (lambda: wdro.Uncertain(["a", "a"]), "must differ"),
        (lambda: wdro.Uncertain("a"), "a list of names"),
        (lambda: wdro.Uncertain((2, 0)), "size"),
        (lambda: wdro.Problem(wdro.Uncertain(4)["a"], DEMAND, radius=0), "have no names"),
        (
            lambda: wdro.Problem(
                cp.sum(wdro.Uncertain([*"abce"])), pd.DataFrame(DEMAND, columns=NAMES), radius=0
            ),
            "no column 'e'",
        ),
    ],
)
def test_a_wrong_name_or_shape_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_labelled_weights_follow_the_names_of_the_vector():
    ball = wdro.Wasserstein(wdro.Weighted(pd.Series({"d": 0.1, "a": 1, "c": 1, "b": 1})))
    for names in NAMES, pd.Index(NAMES):
        solution = wdro.Problem(
            wdro.Uncertain(names)["d"], DEMAND, ambiguity=ball, radius=1
        ).solve()
        assert solution.objective == pytest.approx(DEMAND[:, 3].mean() + 10)
    assert wdro.Uncertain(pd.DataFrame(DEMAND).columns).shape == (4,)

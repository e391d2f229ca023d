"""Parts written in Python, on the native solver."""

import cvxpy as cp
import numpy as np
import pytest

import wdro_fw as wdro
from oracle import INF, LOSSES, NORMS, LossCase, NormCase, assert_certified, optimum, sample
from python_parts import DerivativeHuber, ProxAbsolute, ProxHinge, PythonL2, PythonLinf

LOG_COSH = LossCase("logcosh", lambda r: cp.logistic(2 * r) - r - np.log(2))
TOP_TWO = NormCase("topk", lambda b, t: cp.maximum(cp.norm_inf(b), t, (cp.norm1(b) + t) / 2), None)


class Bent(wdro.PiecewiseLoss):
    """A kink, a bounded curved piece, and a different slope on each side."""

    def pieces(self):
        return [0, 1], [(0, -0.5, 0), (0.5, 0.25, 0), (0, 1.25, -0.5)]


BENT = LossCase(Bent(), lambda r: cp.maximum(-0.5 * r, 0.25 * r) + cp.huber(cp.pos(r), 1) / 2, 1.25)
PLUGIN_LOSSES = {
    "by prox": LossCase(ProxAbsolute(), cp.abs),
    "by derivative": LossCase(DerivativeHuber(), lambda r: cp.huber(r, 1) / 2),
    "by pieces": BENT,
    "margin by prox": LossCase(ProxHinge(), LOSSES["hinge"].of, kind="margin"),
    "installed": LOG_COSH,
    "built in": LOSSES["multiclass"],
}
PLUGIN_NORMS = {
    "with a Jacobian": NormCase(PythonL2(), NORMS["l2"].dual, None),
    "without": NormCase(PythonLinf(), NORMS["linf"].dual, None),
    "installed": TOP_TWO,
    "built in": NORMS["groups"],
}


@pytest.mark.parametrize(("order", "cost"), [(1, INF), (1, 1.5), (INF, INF)])
@pytest.mark.parametrize("norm_name", PLUGIN_NORMS)
@pytest.mark.parametrize("loss_name", PLUGIN_LOSSES)
def test_every_plugin_works_with_every_other_part(loss_name, norm_name, order, cost):
    loss, norm = PLUGIN_LOSSES[loss_name], PLUGIN_NORMS[norm_name]
    order, cost = (1, INF) if loss.kind == "multiclass" else (order, cost)
    X, y = sample(loss.kind, n=60)
    ball = wdro.Wasserstein(norm.given, order, cost)
    problem = wdro.Problem(loss.given, (X, y), ambiguity=ball, radius=0.05)
    solution, expected = problem.solve(), optimum(loss, norm, X, y, 0.05, order, cost)
    assert solution.solver == "native"
    assert_certified(solution, expected)
    assert problem.worst_case(solution).expected_loss == pytest.approx(expected, rel=1e-4)


def test_pieces_give_the_cvxpy_form():
    X, y = sample("residual")
    solution = wdro.Problem(Bent(), (X, 7 * y), radius=0.05).solve("cvxpy")
    assert_certified(solution, optimum(BENT, NORMS["l2"], X, 7 * y, 0.05, cost=1))


def test_a_prox_plugin_is_screened_like_a_built_in():
    sizes = []

    class Counted(ProxAbsolute):
        def prox(self, x, step):
            sizes.append(x.size)
            return super().prox(x, step)

    data = sample("residual", n=30_000)
    plugin, built_in = (
        wdro.Problem(loss, data, radius=0.01).solve() for loss in (Counted(), "absolute")
    )
    assert (plugin.solver, plugin.status) == ("native", "optimal")
    # Without screening, the prox would see only the starting subsample and then all rows.
    screened = [size for size in sizes if size not in (sizes[0], 30_000)]
    assert len(screened) > sizes.count(30_000)
    assert max(screened) < 3000
    assert plugin.objective == pytest.approx(built_in.objective, rel=1e-6)


def test_without_a_lower_bound_no_gap_is_claimed():
    class Unbounded(ProxAbsolute):
        lower_bound = None

    X, y = sample("residual")
    solution = wdro.Problem(Unbounded(), (X, y), radius=0.05).solve()
    assert (solution.solver, solution.gap, solution.lower_bound) == ("native", None, None)
    expected = optimum(LOSSES["absolute"], NORMS["l2"], X, y, 0.05, cost=1)
    assert solution.objective == pytest.approx(expected, rel=1e-6)


def test_a_loss_with_only_a_cvxpy_form_falls_back():
    class ConicOnly(wdro.Loss):
        lipschitz = 1.0

        def value(self, x):
            return abs(x)

        def to_cvxpy(self, x):
            return cp.abs(x)

    X, y = sample("residual")
    solution = wdro.Problem(ConicOnly(), (X, y), radius=0.05).solve()
    assert solution.solver == "cvxpy" and solution.gap <= 1e-6
    assert "neither derivative nor prox" in solution.reason
    expected = optimum(LOSSES["absolute"], NORMS["l2"], X, y, 0.05, cost=1)
    assert solution.objective == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("result", "error", "message"),
    [
        (lambda x: x[:1], ValueError, "wrong length"),
        (lambda x: x * np.nan, ValueError, "NaN"),
        (lambda x: {}["key"], KeyError, "key"),
    ],
)
def test_a_faulty_callback_raises(result, error, message):
    class Faulty(DerivativeHuber):
        def derivative(self, x):
            return result(x)

    with pytest.raises(error, match=message):
        wdro.Problem(Faulty(), sample("residual"), radius=0.1).solve()


@pytest.mark.parametrize("base", [wdro.Huber, wdro.Lp, wdro.Logistic, Bent])
def test_a_subclass_cannot_keep_a_kernel_that_ignores_its_methods(base):
    with pytest.raises(TypeError, match=r"[Ss]ubclass"):
        type("Changed", (base,), {"value": lambda self, x: 2 * x})


@pytest.mark.parametrize(
    ("pieces", "message"),
    [
        ([(0, 1, 0), (0, -1, 0)], "not convex"),
        ([(0, -1, 0), (0, 1, 1)], "do not meet"),
        ([(0, 1, 0)], "one more"),
    ],
)
def test_bad_pieces(pieces, message):
    loss = type("Bad", (wdro.PiecewiseLoss,), {"pieces": lambda self: ([0], pieces)})()
    with pytest.raises(ValueError, match=message):
        wdro.Problem(loss, sample("residual"), radius=0.1).solve()


def test_an_unknown_kind_of_loss_is_named():
    loss = type("Misspelt", (ProxHinge,), {"kind": "margins"})()
    with pytest.raises(ValueError, match=r"kind of a loss .* got 'margins'"):
        wdro.Problem(loss, sample("margin"), radius=0.1)

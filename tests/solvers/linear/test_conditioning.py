"""No false certificate or verdict for nearly collinear columns, or a few rows far out."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import soak
import wdro_fw as wdro
from compare import assert_allclose
from oracle import INF, LOSSES, NORMS, assert_certified, disjoint_groups, optimum, sample

may_fall_short = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

YEARS = np.arange(2000, 2021.0)
WAVE = np.sin(0.4 * (YEARS - 2000))
UNPENALISED = [
    {"ambiguity": "kl"},
    {"ambiguity": "tv"},
    {"radius": 0},
    {"radius": 1e-20},
    {"radius": 0, "solver": "cvxpy"},
    {"radius": 0, "loss": "squared"},
    {"radius": 0, "loss": "huber"},
    {"radius": 0, "loss": wdro.Pinball(0.9)},
    {"ambiguity": wdro.Wasserstein(wdro.Weighted([INF] * 5)), "radius": 0.1},
]


def powers(x, degree):
    return np.vander(x, degree + 1, True)[:, 1:]


@may_fall_short
@pytest.mark.parametrize("options", UNPENALISED, ids=str)
def test_powers_of_calendar_years_reach_what_centred_years_do(options):
    raw = wdro.DRORegressor(**options).fit(powers(YEARS, 5), WAVE).solution_
    centred = wdro.DRORegressor(**options).fit(powers(YEARS - 2010, 5), WAVE).solution_
    assert centred.status == "optimal"
    assert 0.8 * centred.objective < raw.lower_bound <= min(centred.objective, raw.objective)
    # The rounding of each prediction is about 1e-3, so no model can be certified.
    assert raw.status == "inaccurate"
    if "solver" not in options:
        assert raw.objective == pytest.approx(centred.objective, rel=0.05)


@pytest.mark.parametrize("degree", [6, 9])
def test_powers_that_float64_cannot_tell_apart_claim_nothing(degree):
    with pytest.warns(ConvergenceWarning, match="collinear"):
        model = wdro.DRORegressor("squared", radius=0).fit(powers(YEARS, degree), WAVE)
    assert model.solution_.lower_bound == 0


@pytest.mark.parametrize("as_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("name", ["absolute", "squared", "logistic", "hinge", "multiclass"])
def test_a_feature_in_the_last_digits_is_found(name, as_matrix):
    loss = LOSSES[name]
    X, y = sample(loss.kind, n=150, p=4)
    X = (64 * X).round() / 64  # so that the sum below is exact
    hidden = np.column_stack([X[:, :3], X[:, 0] + 2.0**-24 * X[:, 3], X[:, 1]])
    solution = wdro.Problem(loss.given, (as_matrix(hidden), y), radius=0).solve("native")
    order = 2 if name == "squared" else 1
    assert_certified(solution, optimum(loss, NORMS["l2"], X, y, 0, order))


def test_a_repeated_indicator_of_one_row_is_no_new_direction():
    X, y = sample("residual", n=100, p=3)
    X = np.column_stack([(64 * X).round() / 64, np.eye(100)[7]])
    hidden = np.column_stack([X[:, :2], X[:, 0] + 2.0**-24 * X[:, 2], X[:, 3], 0.1 * X[:, 3]])
    solution = wdro.Problem("absolute", (hidden, y), radius=0).solve("native")
    assert_certified(solution, optimum(LOSSES["absolute"], NORMS["l2"], X, y, 0))


@may_fall_short
@pytest.mark.parametrize("radius", [1e-13, 1e-11, 1e-9, 1e-7])
def test_a_faint_penalty_has_no_false_bound(radius):
    X, y = sample("residual", n=80, p=3)
    hidden = np.column_stack([X[:, :2], X[:, 0] + 1e-12 * X[:, 2]])
    problem = wdro.Problem("absolute", (hidden, y), radius=radius)
    fit = np.linalg.lstsq(np.column_stack([X, np.ones(80)]), y)[0]
    coef = np.array([fit[0] - 1e12 * fit[2], fit[1], 1e12 * fit[2]])
    reached = np.abs(y - hidden @ coef - fit[3]).mean() + radius * np.linalg.norm(coef)
    assert problem.solve("native").lower_bound <= reached


def test_a_solver_without_a_bound_makes_no_claim_on_such_columns():
    labels = np.digitize(WAVE + np.cos(YEARS**2), [-0.4, 0.4])
    with pytest.warns(ConvergenceWarning):
        model = wdro.DROClassifier(ambiguity="chi2").fit(powers(YEARS, 5), labels)
    assert model.solution_.status != "optimal"


@may_fall_short
def test_partitions_with_such_columns_claim_nothing():
    da = pytest.importorskip("dask.array")
    X, y = powers(np.tile(YEARS, 1000), 5), np.tile(WAVE, 1000)
    model = wdro.DRORegressor("squared", radius=0, max_iter=50).fit(da.from_array(X, (7000, 5)), y)
    assert model.solution_.status != "optimal"
    assert model.solution_.lower_bound == 0


@pytest.mark.parametrize("far", [1e6, 1e9, 1e13, 1e20])
@pytest.mark.parametrize("copies", [1, 10])
@pytest.mark.parametrize("loss", ["logistic", "hinge", "multinomial"])
def test_a_far_row_on_its_own_side_changes_nothing(loss, copies, far):
    x, y = np.array([-2, -1, 0, 1, 2, 3.0]), np.array([0, 1, 0, 1, 0, 1])
    oracle = LOSSES["hinge" if loss == "hinge" else "logistic"]
    expected = optimum(oracle, NORMS["l2"], x[:, None], 2 * y - 1, 0) * 6 / (6 + copies)
    rows = np.append(x, [far] * copies)[:, None], np.append(y, [1] * copies)
    assert_certified(wdro.DROClassifier(loss, radius=0).fit(*rows).solution_, expected)


@pytest.mark.parametrize("name", ["logistic", "hinge"])
def test_a_far_row_on_the_wrong_side_holds_the_slope_at_zero(name):
    X, y = np.array([[-2, -1, 0, 1, 2, 3, -1e9]]).T, np.array([-1, 1, -1, 1, -1, 1, 1])
    expected = 6 / 7 * (np.log(2) if name == "logistic" else 1)
    assert_certified(wdro.DROClassifier(name, radius=0).fit(X, y).solution_, expected)


def test_separable_classes_with_a_far_row_still_have_no_minimiser():
    with pytest.warns(ConvergenceWarning, match="No minimiser"):
        wdro.DROClassifier(radius=0).fit([[-2], [-1], [1], [2], [1e9]], [0, 0, 1, 1, 1])


def test_an_overlap_of_tiny_weight_gives_a_minimiser():
    X, y = [[-2], [-1], [1], [2], [1.5]], [0, 0, 1, 1, 0]
    model = wdro.DROClassifier(radius=0).fit(X, y, sample_weight=[1, 1, 1, 1, 1e-9])
    assert model.solution_.status == "optimal"


def test_a_bound_above_the_objective_is_discarded():
    class Boastful(wdro.NativeSolver):
        def solve_path(self, forms, settings):
            (found,) = super().solve_path(forms, settings)
            return [replace(found, lower_bound=found.objective * (1 + 5e-7))]

    with pytest.warns(ConvergenceWarning, match="gap is unknown"):
        solution = wdro.Problem("absolute", sample("residual"), radius=0.1).solve(Boastful())
    assert (solution.status, solution.lower_bound) == ("inaccurate", None)


@pytest.mark.filterwarnings("ignore::wdro_fw.ConstantModelWarning")
@pytest.mark.parametrize("n", [300, 60_000])
@pytest.mark.parametrize("loss", ["absolute", wdro.Pinball(0.3)])
@pytest.mark.parametrize("radius", [0, "auto"])
def test_ties_that_hold_a_coefficient_at_zero_leave_it_exactly_zero(n, loss, radius):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, 4))
    y = rng.poisson(2 * np.exp(0.3 * X[:, 0])) * (rng.random(n) < 0.2)
    model = wdro.DRORegressor(loss, radius=radius).fit(X, y + 7)
    assert not model.coef_.any()
    assert (model.intercept_, model.solution_.status) == (7, "optimal")


@pytest.mark.parametrize("solver", ["native", "cvxpy"])
@pytest.mark.parametrize("radius", [0, 0.05])
@pytest.mark.parametrize("name", ["absolute", "logistic", "multiclass"])
def test_a_group_of_infinite_weight_is_left_out(name, radius, solver):
    loss, labels = LOSSES[name], np.array([0, 1, 1, 2, 0, 2])
    X, y = sample(loss.kind, n=80)
    make = wdro.GWGLRegressor if name == "absolute" else wdro.GWGLClassifier
    model = make(labels, radius, group_weights={1: INF}, standardize=False, solver=solver).fit(X, y)
    rest = labels != 1
    assert not model.coef_[..., ~rest].any()
    assert 1 not in model.groups_kept_
    norm = disjoint_groups(labels[rest])
    assert_certified(model.solution_, optimum(loss, norm, X[:, rest], y, radius))


def test_a_shared_column_stays_when_one_of_its_groups_is_left_out():
    X, y = sample("residual", p=3)
    model = wdro.GWGLRegressor([[0, 1], [1, 2]], 0.01, group_weights=[1, INF]).fit(X, y)
    alone = wdro.GWGLRegressor([0, 0], 0.01, group_weights=[1]).fit(X[:, :2], y)
    assert_allclose(model.coef_, [*alone.coef_, 0], rtol=1e-6)
    assert model.groups_kept_ == [0]
    assert not wdro.GWGLRegressor(group_weights=[INF] * 3, radius=0).fit(X, y).coef_.any()


def test_a_free_move_is_refused_with_a_support():
    ball = wdro.Wasserstein(wdro.GroupNorm([0, 1], [1, INF]), support=wdro.Box(-99, 99))
    with pytest.raises(ValueError, match="infinite weight"):
        wdro.DRORegressor(ambiguity=ball, radius=0.1).fit(*sample("residual", p=2))


@pytest.mark.slow
@pytest.mark.parametrize("seed", [*range(7, 200, 8), 359, 959, 1328])
@pytest.mark.filterwarnings("ignore")
def test_part_of_the_soak(seed):
    assert not soak.verdict(seed).startswith("FALSE")


@pytest.mark.parametrize("radius", [1e-11, 1e-10])
def test_the_bound_of_an_exact_fit_is_below_a_tiny_penalty(radius):
    rng = np.random.default_rng(8)
    age = (50 + 5 * rng.standard_normal(100)).round()
    powers, label = np.vander(age, 5, True)[:, 1:], np.sign(age - 50.5)
    coef, scale = cp.Variable(4), powers.std(axis=0)
    score = (powers - powers.mean(axis=0)) / scale @ cp.multiply(scale, coef) + cp.Variable()
    least_norm = cp.Problem(cp.Minimize(cp.norm(coef)), [cp.multiply(label, score) >= 1]).solve()

    ball = wdro.Wasserstein(target_cost=np.inf)
    problem = wdro.Problem(
        "hinge", (powers, label), ambiguity=ball, radius=radius, standardize=False
    )
    solution = problem.solve("native")
    assert solution.status == "optimal"
    assert solution.lower_bound <= radius * least_norm * 1.001

"""A mistaken plugin gets an error and not a certificate, and a right one gets every service."""

import pickle
import subprocess
import sys
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import logsumexp
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import wdro_fw as wdro
from python_parts import DerivativeHuber, ProxAbsolute, PythonL2, PythonLinf
from wdro_fw.checks import losses
from wdro_fw.plugins import registry
from wdro_fw.testing import check_ambiguity, check_loss

RNG = np.random.default_rng(0)
X = RNG.standard_normal((60, 3))
Y = 5 * (X @ [1, -2, 0] + RNG.standard_t(3, 60))
CLASSES = np.digitize(Y, [-5, 5])


def altered(base, **changes):
    return type("Altered", (base,), changes)()


def welsch(width):
    return altered(
        wdro.Loss,
        lower_bound=0.0,
        value=lambda _, x: 1 - np.exp(-((x / width) ** 2)),
        derivative=lambda _, x: 2 * x / width**2 * np.exp(-((x / width) ** 2)),
    )


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (welsch(1), "value is not convex"),
        (welsch(1000), "value is not convex"),
        (altered(ProxAbsolute, lipschitz=0.25), "lipschitz is 0.25, but the steepest slope is 1"),
        (altered(ProxAbsolute, lipschitz=-1), "lipschitz is -1"),
        (altered(ProxAbsolute, lipschitz=np.nan), "lipschitz is nan"),
        (altered(ProxAbsolute, lipschitz=3), "lipschitz is 3"),
        (altered(ProxAbsolute, lower_bound=0.5), "below lower_bound"),
        (altered(ProxAbsolute, prox=lambda _, x, step: x / (1 + step)), "prox with step"),
        (altered(DerivativeHuber, derivative=lambda _, x: np.tanh(x)), "derivative is not"),
        (altered(wdro.LinkedLoss, value=lambda _, y, a: (y - np.exp(a)) ** 2), "not convex"),
    ],
)
def test_a_wrong_loss_is_refused_at_every_use(loss, message):
    for _ in range(2):
        with pytest.raises(wdro.PluginError, match=rf"Altered breaks .*{message}.* at \w+ = -?\d"):
            wdro.DRORegressor(loss).fit(X, np.abs(Y))


@pytest.mark.parametrize(
    ("norm", "message"),
    [
        (altered(PythonLinf, dual=lambda _, x: np.linalg.norm(x)), "dual is too small"),
        (altered(PythonL2, dual=lambda _, x: abs(x).sum()), "dual is not the largest"),
        (altered(PythonLinf, project=lambda _, x: x / max(1, abs(x).max())), "nearest point"),
    ],
)
@pytest.mark.parametrize("wrap", [lambda norm: norm, lambda norm: wdro.Weighted([1, 2, 3], norm)])
def test_a_wrong_norm_is_refused(norm, message, wrap):
    with pytest.raises(wdro.PluginError, match=f"Altered breaks .*{message}"):
        wdro.DRORegressor(ambiguity=wdro.Wasserstein(wrap(norm))).fit(X, Y)


def test_a_wrong_form_for_cvxpy_is_refused_where_it_is_used():
    loss = altered(ProxAbsolute, to_cvxpy=lambda _, x: cp.square(x))
    norm = altered(PythonL2, dual_to_cvxpy=lambda _, x: cp.norm1(x))
    for model in (wdro.DRORegressor(loss), wdro.DRORegressor(ambiguity=wdro.Wasserstein(norm))):
        assert model.fit(X, Y).solution_.status == "optimal"
        with pytest.raises(wdro.PluginError, match="to_cvxpy differs"):
            model.set_params(solver="cvxpy").fit(X, Y)
    with pytest.raises(wdro.PluginError, match="to_cvxpy differs"):
        wdro.Portfolio(0.01, ambiguity=wdro.Wasserstein(norm)).fit(X / 100)


def test_a_fault_beyond_the_checks_is_blamed_for_its_bound():
    def value(_, x):
        return np.where((np.abs(x) > 4e6) & (np.abs(x) < 9e6), -1e15, x**2)

    loss = altered(wdro.Loss, value=value, derivative=lambda _, x: 2 * x, lower_bound=0.0)
    with pytest.raises(wdro.PluginError, match=r"Altered breaks .* gave the lower bound"):
        wdro.Problem(loss, (X, 1e6 * Y), ambiguity=wdro.Wasserstein(order=np.inf), radius=0).solve()


def test_flaws_that_cannot_falsify_a_fit_do_not_stop_it():
    def value(_, x):
        return np.log(np.cosh(x))

    loss = altered(DerivativeHuber, value=value, derivative=lambda _, x: np.tanh(x))
    assert wdro.DRORegressor(loss).fit(X, Y).solution_.status == "optimal"
    with pytest.raises(AssertionError, match="overflows"):
        check_loss(loss)


class Expectile(wdro.Loss):
    lower_bound, degree = 0.0, 2

    def __init__(self, tau=0.5):
        self.tau, self.sides = tau, np.array([1 - tau, tau])

    def value(self, x):
        return self.sides[1 * (x > 0)] * x**2

    def derivative(self, x):
        return 2 * self.sides[1 * (x > 0)] * x


def test_each_set_of_parameters_is_checked_once(monkeypatch):
    checked, check = [], losses.check_truth
    monkeypatch.setattr(losses, "check_truth", lambda loss: checked.append(loss.tau) or check(loss))
    for tau in (0.3, 0.3, 0.6, 0.3):
        wdro.DRORegressor(Expectile(tau), "chi2").fit(X, Y)
    assert checked == [0.3, 0.6]
    with pytest.raises(wdro.PluginError, match="not convex"):
        wdro.DRORegressor(Expectile(1.2), "chi2").fit(X, Y)


def test_a_grid_search_sets_a_plugins_parameters():
    model = wdro.DRORegressor(Expectile(0.9), "chi2")
    search = GridSearchCV(model, {"loss__tau": [0.02, 0.5, 0.98]}).fit(X, Y)
    assert (search.best_params_, model.loss.tau) == ({"loss__tau": 0.5}, 0.9)
    assert search.best_estimator_.loss.sides.tolist() == [0.5, 0.5]
    with pytest.raises(ValueError, match="Expectile has no parameter 'tua'"):
        model.set_params(loss__tua=1)


def test_a_part_that_hides_its_arguments_can_still_be_cloned():
    class Hidden(Expectile):
        def __init__(self, percent):
            super().__init__(percent / 100)

    assert clone(wdro.DRORegressor(Hidden(30))).loss.tau == 0.3


@dataclass
class SoftWorst(wdro.AmbiguitySet):
    sign: int = 1

    def form(self, task, radius):
        return wdro.ConicProgram(task, lambda m: cp.log_sum_exp(m.losses()) + self.sign * radius)


@pytest.mark.parametrize("standardize", [False, True])
def test_a_program_that_is_not_homogeneous_is_solved_in_the_users_units(standardize):
    model = wdro.DRORegressor(ambiguity=SoftWorst(), radius=0, standardize=standardize).fit(X, Y)
    coef = cp.Variable(4)
    expected = cp.Problem(cp.Minimize(cp.log_sum_exp(cp.abs(Y - X @ coef[:3] - coef[3])))).solve()
    assert model.solution_.objective == pytest.approx(expected, rel=1e-6)
    assert logsumexp(np.abs(Y - model.predict(X))) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("scale", [1e-8, 1, 1e10])
def test_a_homogeneous_program_is_solved_in_any_units(scale):
    def form(_, task, radius):
        return wdro.ConicProgram(task, lambda m: cp.sum_largest(m.losses(), 6) / 6)

    coef, ball = cp.Variable(4), altered(wdro.AmbiguitySet, form=form)
    tail = cp.sum_largest(cp.abs(Y - X @ coef[:3] - coef[3]), 6) / 6
    found = wdro.DRORegressor(ambiguity=ball, radius=0).fit(X, scale * Y).solution_
    assert found.objective / scale == pytest.approx(cp.Problem(cp.Minimize(tail)).solve(), 1e-6)


def test_the_checker_of_ambiguity_sets():
    def plain(_, task, radius):
        return wdro.KL().form(task, radius)

    def shrunk(_, task, radius):
        return wdro.ConicProgram(task, lambda m: cp.mean(m.losses()) / 2)

    def elsewhere(_, task, radius, *model):
        return wdro.KL().worst_case(task, radius / 2, *model)

    for ball in ("wasserstein", "kl", "chi2", "tv"):
        check_ambiguity(ball, "logistic")
    for ball, message in [
        (SoftWorst(-1), "must rise with the radius"),
        (altered(wdro.AmbiguitySet, form=shrunk), "below the mean loss"),
        (altered(wdro.AmbiguitySet, form=plain, worst_case=elsewhere), "worst_case has the mean"),
    ]:
        with pytest.raises(AssertionError, match=message):
            check_ambiguity(ball)


class Hooks:
    @wdro.hookimpl
    def wdro_solvers(self):
        return {"mine": lambda: wdro.NativeSolver()}

    @wdro.hookimpl
    def wdro_losses(self):
        return {"my_loss": lambda: wdro.Huber(0.3)}


def test_a_registered_plugin_reaches_the_workers_and_may_be_registered_again(monkeypatch):
    monkeypatch.setattr(registry, "_shared", None)
    for _ in range(2):
        wdro.register_plugin(Hooks(), "notebook")
    model = wdro.DRORegressor("my_loss", radius=[0.01, 1], solver="mine", cv=2, n_jobs=2)
    assert model.fit(X, Y).radius_ == 0.01
    search = GridSearchCV(wdro.DRORegressor(), {"loss": ["my_loss"]}, cv=2, n_jobs=2)
    assert search.set_params(error_score="raise").fit(X, Y).best_score_ > 0.3
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).fit([[0], [1]], [0, 1]).loss_)"
    sent = pickle.dumps(wdro.DRORegressor("my_loss"))
    assert b"Huber(delta=0.3)" in subprocess.check_output([sys.executable, "-c", code], input=sent)

    wdro.register_plugin(Hooks(), "another")
    assert wdro.DRORegressor().fit(X, Y).solution_.status == "optimal"
    with pytest.raises(wdro.PluginError, match="both notebook and another"):
        model.fit(X, Y)


@pytest.mark.parametrize(
    "model", [wdro.GWGLRegressor(), wdro.Portfolio(), wdro.Newsvendor(3, 1)], ids=repr
)
def test_the_radius_may_be_a_list_to_choose_from(model):
    y = None if isinstance(model, wdro.Newsvendor) else Y
    model = clone(model).set_params(radius=[0.02, 5, 0.001]).fit(np.abs(X), y)
    assert model.radius_search_.radii.tolist() == [5, 0.02, 0.001]
    assert model.radius_ == model.radius_search_.best_radius
    with pytest.raises(ValueError, match="radi"):
        model.set_params(radius=[0.1, -1]).fit(np.abs(X), y)


def test_a_set_with_no_grid_says_what_to_pass():
    with pytest.raises(ValueError, match="pass a list of radii, as radius"):
        wdro.DRORegressor(ambiguity=SoftWorst(), radius="cv").fit(X, Y)
    assert wdro.DRORegressor(ambiguity=SoftWorst(), radius=[0, 1], cv=2).fit(X, Y).radius_ in (0, 1)


class Sharpened(wdro.Loss):
    """The built-in log-loss at twice the scores, and halved."""

    kind, lipschitz, lower_bound = "multiclass", 1.0, 0.0

    def value(self, x):
        return logsumexp(2 * x, axis=1) / 2

    def to_cvxpy(self, x):
        return cp.log_sum_exp(2 * x, axis=1) / 2


def test_a_multiclass_loss_works_or_is_refused_with_the_reason():
    ours = wdro.DROClassifier(Sharpened(), radius=0.05).fit(X, CLASSES)
    built_in = wdro.DROClassifier(radius=0.05).fit(X, CLASSES)
    assert 2 * ours.solution_.objective == pytest.approx(built_in.solution_.objective, rel=1e-6)
    assert "only the built-in log-loss" in ours.solution_.reason
    assert ours.set_params(radius="auto").fit(X, CLASSES).score(X, CLASSES) > 0.6
    assert not ours.path(X, CLASSES, radii=3).coefs[0].round(4).any()
    summed = altered(Sharpened, value=lambda _, x: np.maximum(x + 1, 0).sum(axis=1))
    with pytest.raises(wdro.PluginError, match="use a divergence ball"):
        wdro.DROClassifier(summed).fit(X, CLASSES)


def test_a_sample_loss_without_a_slope_says_what_it_lacks():
    x = cp.Variable()
    loss = altered(wdro.SampleLoss, to_cvxpy=lambda _, samples: cp.abs(samples[:, 0] - x))
    assert wdro.Problem(loss, X, ambiguity="kl", radius=0.1).solve().status == "optimal"
    with pytest.raises(ValueError, match="needs the steepest_slope of Altered"):
        wdro.Problem(loss, X, radius=0.1).solve()
    for slope in (0.5, 3):
        type(loss).steepest_slope = lambda _, norm, size, slope=slope: slope
        with pytest.raises(ValueError, match=f"is {slope} .* found is 1"):
            wdro.Problem(loss, X, radius=0.1).solve()


def test_a_wrong_norm_without_a_projection_is_refused():
    norm = altered(
        wdro.Norm,
        value=lambda _, x: np.linalg.norm(x),
        dual=lambda _, x: abs(x).sum(),
        dual_to_cvxpy=lambda _, x: cp.norm1(x),
    )
    with pytest.raises(wdro.PluginError, match="dual is not the largest"):
        wdro.DRORegressor(ambiguity=wdro.Wasserstein(norm), radius=0.1).fit(X, Y)


def test_a_loss_that_refuses_a_constant_y_is_still_checked():
    def check_responses(_, y):
        if np.ptp(y) == 0 or y.min() < 0:
            raise ValueError("y must vary.")

    loss = altered(
        wdro.LinkedLoss,
        value=lambda _, y, score: np.exp(score) - y * score,
        derivative=lambda _, y, score: np.exp(score) - 0.8 * y,
        check_responses=check_responses,
    )
    with pytest.raises(wdro.PluginError, match="derivative is not the slope"):
        wdro.DRORegressor(loss).fit(X, np.abs(Y))


@pytest.mark.parametrize(
    ("value", "derivative", "lipschitz"),
    [
        (lambda x: x * x / 2 - (abs(x) - 1).clip(0) ** 2 / 2, lambda x: x.clip(-1, 1), 1),
        (lambda x: 1e6 * (np.hypot(1, x / 1e3) - 1), lambda x: x / np.hypot(1, x / 1e3), 1e3),
        (
            lambda x: 2e4 * (np.exp(x / 100) - x / 100 - 1),
            lambda x: 200 * np.expm1(x / 100),
            np.inf,
        ),
    ],
)
def test_formulas_that_lose_some_digits_are_taken(value, derivative, lipschitz):
    methods = {"value": staticmethod(value), "derivative": staticmethod(derivative)}
    loss = altered(wdro.Loss, lipschitz=lipschitz, lower_bound=0.0, **methods)
    assert wdro.DRORegressor(loss, "chi2").fit(X, Y).solution_.status == "optimal"

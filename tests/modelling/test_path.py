import numpy as np
import pytest

import wdro_fw as wdro
import workloads
from compare import assert_allclose
from oracle import INF, LOSSES, NORMS, assert_certified, optimum, sample

CASES = [
    ("absolute", "linf", 1, INF),
    ("absolute", "l2", 1, 1),
    ("pinball", "overlapping", 1, 1),
    ("squared", "linf", 2, INF),
    ("huber", "linf", INF, INF),
    ("logistic", "l2", 1, INF),
    ("hinge", "linf", 1, 1),
    ("multiclass", "l2", 1, INF),
]


@pytest.mark.parametrize(("name", "norm", "order", "cost"), CASES)
def test_path_runs_from_vanishing_to_zero_and_every_point_is_optimal(name, norm, order, cost):
    loss = LOSSES[name]
    X, y = sample(loss.kind, n=90)
    ball = wdro.Wasserstein(NORMS[norm].given, order, cost)
    path = wdro.Problem(loss.given, (X, y), ambiguity=ball).path(7)

    assert path.radii[-1] == 0
    assert (np.diff(path.radii) < 0).all()
    sizes = [np.linalg.norm(coef) for coef in path.coefs]
    assert sizes[0] <= (0.02 if (norm, cost) == ("l2", 1) else 1e-6) * sizes[-1]
    assert sizes[1] > 0.02 * sizes[-1]
    for radius, solution in zip(path.radii, path.solutions, strict=True):
        assert_certified(solution, optimum(loss, NORMS[norm], X, y, radius, order, cost))


@pytest.mark.parametrize(
    "workload", [workloads.dose(40_000), workloads.ties(40_000), workloads.genes(40, 1500)]
)
def test_warm_starts_agree_with_cold_fits_on_large_data(workload):
    model = wdro.GWGLRegressor(workload.groups)
    path = model.path(workload.X, workload.y, radii=8)
    for radius, warm in zip(path.radii, path.solutions, strict=True):
        cold = model.set_params(radius=radius).fit(workload.X, workload.y).solution_
        assert warm.solver == "native"
        assert warm.objective == pytest.approx(cold.objective, rel=2e-6, abs=1e-9)


def test_given_radii_are_answered_in_their_order():
    X, y = sample("residual")
    radii = [0.1, 0, 0.5, 0.1]
    path = wdro.DRORegressor().path(X, y, radii=radii)
    expected = [wdro.DRORegressor(radius=radius).fit(X, y).coef_ for radius in radii]
    assert_allclose(path.coefs, expected, atol=1e-5)


def test_progress_bar_appears_only_when_asked(capsys):
    X, y = sample("residual")
    wdro.DRORegressor().fit(X, y)
    assert capsys.readouterr() == ("", "")
    wdro.DRORegressor(verbose=True).fit(X, y)
    assert "Fitting: 100%" in capsys.readouterr().err
    wdro.DRORegressor(verbose=True).path(X, y, radii=5)
    assert "Fitting 5 radii: 100%" in capsys.readouterr().err


class Expectile(wdro.PiecewiseLoss):
    degree = 2

    def pieces(self):
        return [0], [(0.05, 0, 0), (0.95, 0, 0)]


FOUR_ROWS = np.arange(4.0)[:, None], np.array([0, 2, 1, 4.0])


@pytest.mark.parametrize("data", [FOUR_ROWS, sample("residual", n=200)], ids=["4", "200"])
@pytest.mark.parametrize("cost", [0.01, 1, INF])
@pytest.mark.parametrize(
    ("loss", "order"),
    [(wdro.Pinball(0.8), INF), (wdro.Pinball(0.002), 1), (Expectile(), INF)],
    ids=["pinball", "extreme", "expectile"],
)
def test_the_grid_of_an_asymmetric_loss_spans_the_useful_radii(loss, order, cost, data):
    problem = wdro.Problem(loss, data, ambiguity=wdro.Wasserstein("l2", order, cost))
    path, (X, y) = problem.path(8), data
    sizes = np.linalg.norm(path.coefs, axis=1)
    assert sizes[0] <= 0.02 * sizes[-1] < sizes[2]
    lowest, plain = (loss.value(y - X @ s.coef - s.intercept).mean() for s in path.solutions[-2:])
    assert lowest <= 1.02 * plain

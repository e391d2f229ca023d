import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import wdro_fw as wdro
from compare import assert_allclose

RNG = np.random.default_rng(0)
X = RNG.standard_normal((400, 3))
IS_ICU = RNG.random(400) < 0.2
Y = X[:, 0] + RNG.standard_normal(400) * (0.3 + 3 * IS_ICU + 1.5 * (X[:, 1] > 0.85))
TABLE = pd.DataFrame(X, columns=["a", "b", "c"]).assign(
    ward=pd.Categorical(np.where(IS_ICU, "icu", "other"))
)
BOOSTED = HistGradientBoostingRegressor(max_iter=15).fit(TABLE, Y)


@pytest.mark.parametrize("ball", ["kl", "chi2", "tv"])
def test_the_curve_is_that_of_the_primal_problem(ball):
    w = np.random.default_rng(1).dirichlet(np.full(400, 5.0))
    result = wdro.stress_test(BOOSTED, TABLE, Y, w, ambiguity=ball, radii=[0.3, 0, 0.02])
    losses, q = np.abs(Y - BOOSTED.predict(TABLE)), cp.Variable(400, nonneg=True)
    divergence = {
        "kl": cp.sum(cp.rel_entr(q, w)),
        "chi2": cp.sum_squares((q - w) / np.sqrt(w)),
        "tv": cp.norm1(q - w) / 2,
    }[ball]
    most, little, described = (
        cp.Problem(cp.Maximize(losses @ q), [cp.sum(q) == 1, divergence <= radius]).solve()
        for radius in (0.3, 0.02, 0.1)
    )
    assert_allclose(result.losses, [most, w @ losses, little], rtol=1e-5)
    assert_allclose([result.worst_loss, result.weights @ losses], described, rtol=1e-5)


def test_it_names_the_rows_that_the_model_fails_on():
    result = wdro.stress_test(BOOSTED, TABLE, Y)
    ward, b, *_ = result.columns
    assert (ward.column, ward.rows, b.column) == ("ward", "icu", "b")
    assert_allclose([ward.share, ward.worst_share], [IS_ICU.mean(), result.weights @ IS_ICU])
    assert b.worst_share == pytest.approx(result.weights[np.argsort(X[:, 1])[-80:]].sum())
    assert result.to_frame().index[0] == "ward"


def test_any_input_of_the_model_will_do():
    labels, texts = np.where(Y > 0, "up", "down"), np.where(X[:, 0] > 0, "rise on", "fall on")
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, labels)
    result = wdro.stress_test(model, texts.tolist(), labels)
    assert result.mean_loss == pytest.approx(log_loss(labels, model.predict_proba(texts)))
    assert result.columns == []
    machine = LinearSVC().fit(X, labels)
    for rows in (X, X.tolist(), sparse.csr_array(X)):
        result = wdro.stress_test(machine, rows, labels, ambiguity="tv")
        assert result.worst_loss == pytest.approx(1 - machine.score(X, labels) + 0.1)
        assert len(result.columns) == 3
    table = pl.DataFrame({"a": np.where(IS_ICU, np.nan, X[:, 0]), "id": map(str, range(400))})
    own = wdro.DRORegressor().fit(table.select("a"), Y)
    assert wdro.stress_test(own, table, Y).columns[0].rows == "(empty)"


@pytest.mark.parametrize("loss", ["squared", wdro.Squared(), lambda y, found: (y - found) ** 2])
def test_other_losses(loss):
    model = Ridge().fit(X, Y)
    squares = (Y - model.predict(X)) ** 2
    result = wdro.stress_test(model, X, Y, ambiguity="chi2", loss=loss, radius=0.01)
    assert result.worst_loss == pytest.approx(squares.mean() + 0.1 * squares.std())


def test_a_linear_model_takes_a_wasserstein_ball():
    model = wdro.DRORegressor().fit(X, Y)
    mean = np.abs(Y - model.predict(X)).mean()
    slopes = np.append(model.coef_ * X.std(axis=0), Y.std())
    result = wdro.stress_test(model, X, Y, ambiguity="wasserstein")
    assert_allclose(result.losses, mean + result.radii * np.linalg.norm(slopes))
    fixed = wdro.Wasserstein("l1", target_cost=np.inf)
    result = wdro.stress_test(model, X, Y, ambiguity=fixed, radius=0.5)
    assert result.worst_loss == pytest.approx(mean + 0.5 * slopes[0])
    assert result.columns[0][:2] == ("x0", pytest.approx(0.5))


def test_what_it_cannot_do_is_named():
    with pytest.raises(ValueError, match="only for this package's linear models"):
        wdro.stress_test(BOOSTED, TABLE, Y, ambiguity="wasserstein")
    with pytest.raises(NotFittedError):
        wdro.stress_test(Ridge(), X, Y)
    with pytest.raises(ValueError, match="did not see: 2"):
        wdro.stress_test(LogisticRegression().fit(X, Y > 0), X, 2 * (Y > 0))
    with pytest.raises(ValueError, match="one number for each"):
        wdro.stress_test(BOOSTED, TABLE, Y, loss=lambda y, found: [1.0])

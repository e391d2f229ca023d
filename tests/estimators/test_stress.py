import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import brier_score_loss, log_loss
from sklearn.model_selection import GridSearchCV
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


@pytest.mark.parametrize("labels", [1 * (Y > 0), np.digitize(Y, [-1, 1])])
def test_a_function_gets_a_classifiers_probabilities(labels):
    model = LogisticRegression().fit(X, labels)

    def brier(y, p):
        return (y - p) ** 2 if p.ndim == 1 else np.square(np.eye(3)[y] - p).sum(axis=1)

    chances = model.predict_proba(X)
    is_binary = chances.shape[1] == 2
    expected = (
        brier_score_loss(labels, chances[:, 1]) if is_binary else brier(labels, chances).mean()
    )
    for loss in (brier, "brier"):
        assert wdro.stress_test(model, X, labels, loss=loss).mean_loss == pytest.approx(expected)


def test_a_classifier_without_probabilities_gives_its_labels():
    machine = LinearSVC().fit(X, Y > 0)
    result = wdro.stress_test(machine, X, Y > 0, loss=lambda y, found: 1.0 * (y != found))
    assert result.mean_loss == pytest.approx(1 - machine.score(X, Y > 0))
    with pytest.raises(ValueError, match="LinearSVC has no predict_proba"):
        wdro.stress_test(machine, X, Y > 0, loss="brier")


def zero_model(rows):
    return DummyRegressor(strategy="constant", constant=0).fit(rows, np.zeros(len(rows)))


@pytest.mark.parametrize("ball", ["kl", "tv"])
def test_no_case_mix_raises_a_loss_that_is_independent_of_the_features(ball):
    y = np.random.default_rng(2).standard_t(4, 400)
    result = wdro.stress_test(zero_model(TABLE), TABLE, y, ambiguity=ball)
    assert result.worst_loss > 1.4 * result.mean_loss
    assert_allclose(result.case_mix_losses, np.abs(y).mean())
    assert_allclose(result.case_mix_weights, 1 / 400)
    assert "ward" not in str(result)
    fifths = np.argsort(y).reshape(5, -1)
    assert_allclose([s.worst_share for s in result.y_shifts], result.weights[fifths].sum(axis=1))


@pytest.mark.parametrize("cause", ["number", "level", "empty"])
def test_the_worst_case_mix_is_near_that_of_the_true_expected_loss(cause):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.standard_normal((3000, 3)), columns=["a", "b", "c"])
    rows["site"] = rng.integers(30, size=3000).astype(str)
    rows.loc[rng.random(3000) < 0.1, "c"] = np.nan
    is_hard = {
        "number": rows["a"] > 1,
        "level": rows["site"].str.endswith("7"),
        "empty": rows["c"].isna(),
    }[cause].to_numpy()
    expected, weight = 1.0 + 2 * is_hard, rng.integers(3, size=3000)
    y = rng.exponential(expected)
    result = wdro.stress_test(zero_model(rows), rows, y, weight, ambiguity="chi2")
    true_rise = np.sqrt(0.1 * np.cov(expected, fweights=weight, ddof=0))
    assert result.case_mix_loss - result.mean_loss == pytest.approx(true_rise, rel=0.25)
    shifted, shares = result.case_mix_weights[weight > 0], weight[weight > 0] / weight.sum()
    assert np.sum((shifted - shares) ** 2 / shares) == pytest.approx(0.1)
    assert result.case_mix_weights @ y == pytest.approx(result.case_mix_loss)
    assert (result.case_mix_losses <= result.losses + 1e-12).all()


def ridge_on(columns):
    return make_pipeline(make_column_transformer(("passthrough", columns)), Ridge())


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize(
    ("model", "fitted_on"),
    [
        (wdro.DRORegressor(), "ab"),
        (make_pipeline(wdro.DRORegressor()), "ab"),
        (GridSearchCV(ridge_on(["a", "b"]), {"ridge__alpha": [1]}, cv=2), "aby"),
        *((ridge_on(k), "aby") for k in ([0, 1], [True, True, False], slice("a", "b"), slice(2))),
    ],
)
def test_columns_that_the_model_does_not_use_are_no_part_of_the_case_mix(model, fitted_on, library):
    y = X[:, 0] + X[:, 2]  # the errors are independent of a and b
    table = library.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y})
    result = wdro.stress_test(model.fit(table[list(fitted_on)], y), table, y)
    assert result.case_mix_loss == result.mean_loss
    assert {shift.column for shift in result.columns} == {"a", "b"}


def test_the_report_and_the_plot_show_the_case_mix_and_each_class():
    labels = np.where(Y > 1, "$ill$", "well")
    result = wdro.stress_test(LogisticRegression().fit(X, labels), X, labels)
    well, ill = result.y_shifts
    assert (ill.rows, well.rows) == ("$ill$", "well")
    assert_allclose([ill.share, ill.worst_share], [np.mean(Y > 1), result.weights @ (Y > 1)])
    assert f"features changes: at worst {result.case_mix_loss:.4g}" in str(result)
    curves, bars = wdro.plots.StressDisplay(result).plot(Figure().subplots(1, 2)).axes_
    assert_allclose(curves.lines[-1].get_ydata(), result.case_mix_losses)
    assert bars.get_yticklabels()[-1].get_text() == "(y): $ill$"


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

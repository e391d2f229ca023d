"""Labels in another order: columns are matched, and rows are refused."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import cross_val_score

import wdro_fw as wdro
from compare import assert_allclose, assert_array_equal
from wdro_fw import guarantees, kernels, plots

pytestmark = pytest.mark.filterwarnings("ignore::wdro_fw.OverlapWarning")

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.random((60, 3)) * [1, 2, 4], columns=list("abc"))
Y = 3 * X.a - X.b + RNG.standard_normal(60) / 10
LABEL = (Y > Y.median()).astype(int)
WEIGHT = pd.Series(RNG.integers(1, 4, 60))
ARM = pd.Series(np.resize(["p", "q"], 60))
MATRIX = np.array([[9, 1, 0], [1, 2, 0.5], [0, 0.5, 1]])
TURN = [2, 0, 1]


def ball(norm="l2", support=None):
    return wdro.Wasserstein(norm, support=support)


# Each takes the table, and functions that label a vector and a matrix.
BY_COLUMN = {
    "limits": lambda T, v, m: wdro.Portfolio(0, max_weight=v([1, 0.2, 0.1])).fit(T).weights_,
    "prices": lambda T, v, m: wdro.Newsvendor(v([2, 5, 9]), 1, 0.1).fit(T).predict(T),
    "support": lambda T, v, m: (
        wdro.Newsvendor(5, 1, 2, shortage_cost=9, ambiguity=ball("l1", wdro.Box(0, v([1, 2, 4]))))
        .fit(T)
        .quantity_
    ),
    "groups": lambda T, v, m: wdro.GWGLRegressor(v(["u", "v", "v"])).fit(T, Y).coef_,
    "weighted": lambda T, v, m: (
        wdro.DRORegressor(ambiguity=ball(wdro.Weighted(v([9, 1, 0.1])))).fit(T, Y).coef_
    ),
    "group norm": lambda T, v, m: (
        wdro.DROClassifier(ambiguity=ball(wdro.GroupNorm(v([7, 8, 8])))).fit(T, LABEL).coef_
    ),
    "mahalanobis": lambda T, v, m: (
        wdro.DRORegressor(ambiguity=ball(wdro.Mahalanobis(m(MATRIX)))).fit(T, Y).coef_
    ),
    "knn": lambda T, v, m: (
        wdro.DROKNNRegressor(ambiguity=ball(wdro.Weighted(v([9, 1, 0.1])))).fit(T, Y).predict(T)
    ),
    "outcome model": lambda T, v, m: (
        wdro.Prescriber("minimize", wdro.GWGLRegressor(v([7, 8, 8])))
        .fit(T, Y, ARM)
        .predict_outcomes(T)
    ),
    "box": lambda T, v, m: (
        wdro.event_probability(wdro.Box(upper=v([0.5, 1, 3])), T, radius=0).largest
    ),
    "polyhedron": lambda T, v, m: (
        wdro.event_probability(wdro.Polyhedron(v([3, 1, 0]), 2), T, radius=0).largest
    ),
    "slopes": lambda T, v, m: (
        wdro.Problem(wdro.MaxAffine([v([1, 2, 3]), [0, 0, 4]], [0, 0]), T, radius=0)
        .solve()
        .objective
    ),
    "problem": lambda T, v, m: (
        wdro.Problem("absolute", [T, Y], ambiguity=ball(wdro.Weighted(v([9, 1, 0.1])))).solve().coef
    ),
    "distance": lambda T, v, m: wdro.wasserstein_distance(T, 2 * T, wdro.Weighted(v([9, 1, 2]))),
    "search": lambda T, v, m: kernels.weighted_knn(T, T, v([9, 1, 2]), 2)[0],
    "softmax": lambda T, v, m: kernels.softmax_prescription(T, 1, v([True, True, False])),
}


@pytest.mark.parametrize("columns", [list("abc"), [501, 502, 503], [0, 1, 2], [1, 2, 0]], ids=str)
@pytest.mark.parametrize("call", BY_COLUMN.values(), ids=BY_COLUMN)
def test_parameters_are_matched_to_the_columns_by_label(call, columns):
    table = X.set_axis(columns, axis=1)
    found = call(
        table,
        lambda values: pd.Series(values, columns).iloc[TURN],
        lambda values: pd.DataFrame(values, columns, columns).iloc[[1, 0, 2], TURN],
    )
    assert_allclose(found, call(table, np.array, np.array), atol=1e-7)


def test_integer_labels_that_name_no_column_go_by_position_and_a_few_are_refused():
    table, caps = X.set_axis([1, 2, 3], axis=1), [1, 0.2, 0.1]
    expected = wdro.Portfolio(0, max_weight=caps).fit(table).weights_
    for given in (pd.Series(caps), pd.Series(caps, [9, 8, 7])):
        assert_allclose(wdro.Portfolio(0, max_weight=given).fit(table).weights_, expected)
    as_text = wdro.Portfolio(0, max_weight=pd.Series({3: 0.1, 2: 0.2, 1: 1}))
    assert_allclose(as_text.fit(table.rename(columns=str)).weights_, expected)
    with pytest.raises(ValueError, match="max_weight names 2, but X has 1, 2, 3"):
        wdro.Portfolio(0, max_weight=pd.Series({2: 0.5})).fit(table)
    with pytest.raises(ValueError, match="labelled 'b', 'a', 'z' where the columns are"):
        wdro.event_probability(wdro.Box(pd.Series(0, list("baz"))), X, radius=0)


def test_the_bounds_of_a_box_are_matched_to_each_other():
    box = wdro.Box(pd.Series({"a": 0, "b": 5}), pd.Series({"b": 6, "a": 1}))
    assert_array_equal(box.bounds(2), [[0, 5], [1, 6]])


def test_a_labelled_norm_survives_saving(tmp_path):
    norm = wdro.Weighted(pd.Series({"c": 0.1, "a": 9, "b": 1}))
    wdro.save(model := wdro.DRORegressor(ambiguity=ball(norm)).fit(X, Y), tmp_path / "model")
    assert_array_equal(wdro.load(tmp_path / "model").fit(X, Y).coef_, model.coef_)


@pytest.mark.parametrize("rows", [X, X.to_numpy()], ids=["table", "array"])
def test_weights_of_groups_and_classes_go_by_label(rows):
    def coef(form):
        weights = {"group_weights": form({1: 0.1, 0: 3}), "class_weight": form({1: 5, 0: 1})}
        return wdro.GWGLClassifier([0, 1, 1], **weights).fit(rows, LABEL).coef_

    assert_array_equal(coef(pd.Series), coef(dict))


def test_every_argument_with_one_entry_per_row_is_checked():
    regressor, classifier = wdro.DRORegressor().fit(X, Y), wdro.DROClassifier().fit(X, LABEL)
    detector, knn = wdro.OutlierDetector().fit(X, Y), wdro.DROKNNRegressor().fit(X, Y)
    prescriber, portfolio = wdro.Prescriber("minimize").fit(X, Y, ARM), wdro.Portfolio(0).fit(X)
    y, label, weight, arm = Y[::-1], LABEL[::-1], WEIGHT[::-1], ARM[::-1]
    allowed = pd.DataFrame({"p": weight > 1, "q": True})
    blocks = dd.from_pandas(X[::-1], npartitions=2)  # which sorts the rows

    def evaluate(y=Y, action=ARM, **others):
        wdro.evaluate_policy(prescriber, X, y, action, **others)

    for call in [
        *(lambda f=f: f(X, y) for f in (regressor.fit, regressor.path, regressor.worst_case)),
        *(lambda f=f: f(X, y) for f in (regressor.score, knn.fit, knn.score, detector.score)),
        *(lambda f=f: f(X, y) for f in (detector.fit, detector.flag, detector.rank)),
        *(lambda f=f: f(X, label) for f in (classifier.score, classifier.error_bounds)),
        lambda: regressor.fit(X, y.to_frame()),
        lambda: regressor.fit(X, Y, weight),
        lambda: regressor.fit(X.to_numpy(), Y, weight),
        lambda: regressor.fit(blocks, y),
        lambda: regressor.score(blocks, y),
        lambda: regressor.fit(dd.from_pandas(X, 1), dd.from_pandas(y, 1, sort=False)),
        lambda: wdro.DRORegressor(radius="cv").fit(X, Y, groups=weight),
        lambda: wdro.Problem("absolute", (X, y)),
        lambda: wdro.Problem("absolute", (X, Y)).reweighted(weight),
        lambda: wdro.Problem(wdro.MaxAffine([[1, 1, 1]], [0]), X, sample_weight=weight),
        lambda: portfolio.fit(X, sample_weight=weight),
        lambda: portfolio.worst_case(X, weight),
        lambda: wdro.Newsvendor(3, 1).fit(X, groups=weight),
        lambda: prescriber.fit(X, Y, arm),
        lambda: prescriber.predict(X, current=arm),
        lambda: prescriber.predict(X, allowed=allowed),
        lambda: prescriber.predict(X, allowed={"p": allowed.p}),
        lambda: evaluate(y=y),
        lambda: evaluate(action=arm),
        lambda: evaluate(current=arm),
        lambda: evaluate(allowed=allowed),
        lambda: evaluate(propensity=weight / 4),
        lambda: wdro.review_metrics(LABEL, label),
        lambda: wdro.event_probability(wdro.Box(0), X, radius=0, sample_weight=weight),
        lambda: wdro.wasserstein_distance(X, X, a_weight=weight),
        lambda: wdro.wasserstein_distance(X, Y, b_weight=weight),
        lambda: wdro.Polyhedron(X, y),
        lambda: guarantees.prescription_bound(X, X[::-1], 1),
        lambda: kernels.softmax_prescription(X, 1, X[::-1] > 0),
        lambda: plots.ResidualDisplay.from_estimator(detector, X, y),
        lambda: plots.WorstCaseDisplay.from_estimator(regressor, X, y),
        lambda: plots.CoefficientPathDisplay.from_estimator(regressor, X, y),
    ]:
        with pytest.raises(ValueError, match=r"in another order.*by label.*by position"):
            call()


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([f"id{k}" for k in range(60)]),
        pd.Index(np.arange(60) // 2),
        pd.Index([None, "x", *range(58)]),
        pd.MultiIndex.from_product([range(30), ["u", "v"]]),
        pd.date_range("2020", periods=60, tz="UTC"),
    ],
    ids=["text", "repeated", "mixed", "two levels", "dates"],
)
def test_any_kind_of_index(index):
    table, y, model = X.set_axis(index), Y.set_axis(index), wdro.DRORegressor()
    expected = model.fit(X, Y).coef_
    for given in (y, y.to_numpy(), Y, Y.set_axis(Y.index + 30), Y.set_axis(index.copy(deep=True))):
        assert_array_equal(model.fit(table, given).coef_, expected)
    with pytest.raises(ValueError, match="another order"):
        model.fit(table, y[::-1])


def test_rows_that_were_filtered_and_renumbered_pass_through_cross_validation():
    kept = X.index % 7 != 0
    scores = cross_val_score(wdro.DRORegressor(), X[kept], Y[kept].reset_index(drop=True))
    assert scores.min() > 0.9

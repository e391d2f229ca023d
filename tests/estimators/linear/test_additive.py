"""Curves, interactions and signs, against the truth and against cvxpy on columns built by hand."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import cvxpy as cp
import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.base import clone, is_classifier
from threadpoolctl import threadpool_info, threadpool_limits

import wdro_fw as wdro
from compare import assert_allclose, assert_array_equal
from every_estimator import LINEAR, each, fit, output


def records(n=600, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.uniform(20, 90, n),
            "dose": rng.lognormal(0, 1, n),
            "line": rng.normal(size=n),
            "sex": rng.choice(["f", "m"], n),
            "ward": rng.choice(["a", "b", "c"], n),
            "noise": rng.normal(size=n),
        }
    )
    truth = np.abs(X["age"] - 55) / 8 + np.log(X["dose"]) + X["line"] + (X["ward"] == "b")
    return X, truth.to_numpy() + 0.3 * rng.normal(size=n), truth.to_numpy()


X, Y, _ = records()
NEW, _, TRUTH = records(seed=1)
NUMBERS, NEW_NUMBERS = (table[["age", "dose", "line"]].to_numpy() for table in (X, NEW))
PAIRS = [("age", "sex"), ("line", "dose"), ("ward", "sex")]


def curved(model):
    return {name.split(" (")[0] for name in model.coef_names_ if " (up to" in name}


def along(model, column, values, **others):
    rows = X.iloc[[0] * len(values)].assign(**{column: values}, **others)
    return output(model, rows)


@each(LINEAR)
def test_curves_are_found_where_the_truth_bends(model):
    straight, smooth = fit(model, X, Y), fit(model, X, Y, smooth=True)
    assert curved(smooth) == {"age", "dose"}
    assert (smooth.solution_.solver, smooth.solution_.status) == ("native", "optimal")
    if is_classifier(model):
        labels = np.median(Y) < TRUTH
        assert smooth.score(NEW, labels) > 0.93 > 0.85 > straight.score(NEW, labels)
    else:
        errors = [np.abs(m.predict(NEW) - TRUTH).mean() for m in (smooth, straight)]
        assert errors[0] < 0.1 < 0.9 < errors[1]
    assert curved(fit(model, X, Y, smooth=["age", "line"])) == {"age"}


@pytest.mark.parametrize("loss", ["absolute", "squared", "huber", wdro.Pinball(0.9)], ids=str)
@pytest.mark.parametrize("noise", [0, 1])
def test_a_straight_truth_gives_the_straight_model(loss, noise):
    y = NUMBERS @ [0.1, 1, -2] + noise * np.random.default_rng(0).standard_t(3, len(X))
    smooth, straight = (wdro.DRORegressor(loss, smooth=s).fit(X, y) for s in (True, False))
    assert_array_equal(smooth.coef_, straight.coef_)


def test_knots_follow_the_loss():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (3000, 1))
    y = (0.2 + np.abs(x[:, 0])) * rng.normal(size=3000)
    assert wdro.DRORegressor(smooth=True).fit(x, y).coef_.size == 1
    upper = wdro.DRORegressor(wdro.Pinball(0.9), smooth=True).fit(x, y)
    assert_allclose(upper.predict([[-1.5], [0], [1.5]]), [2.18, 0.26, 2.18], atol=0.3)


def test_each_of_several_classes_can_have_a_curve():
    labels = np.where(X["age"].between(40, 70), "middle", np.where(X["line"] > 0, "up", "down"))
    model = wdro.DROClassifier(smooth=True).fit(X, labels)
    assert "age" in curved(model)
    assert model.score(X, labels) > 0.95
    with pytest.raises(ValueError, match=r"monotonic .* two classes"):
        wdro.DROClassifier(monotonic={"age": 1}).fit(X, labels)


def test_a_rare_event_among_many_rows_gets_its_curve():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (100_000, 1))
    model = wdro.DROClassifier(smooth=True).fit(x, rng.random(len(x)) < expit(2 * x[:, 0] ** 2 - 7))
    left, middle, right = model.decision_function([[-0.95], [0], [0.95]])
    assert min(left, right) - middle > 1


def hand_built(model):
    """The columns that the docs describe, for smooth=True and PAIRS."""
    knots = {curve.feature: curve.knots for curve in model.basis_.curves}
    terms, male = {}, 1.0 * (X["sex"] == "m")
    wards = [1.0 * (X["ward"] == level) for level in "abc"]
    for j, name in enumerate(["age", "dose", "line"]):
        edges = [-np.inf, *knots.get(j, []), np.inf]
        terms[name] = [X[name].clip(a, b) for a, b in pairwise(edges)]
    age, dose, line = (X[name] - X[name].median() for name in ("age", "dose", "line"))
    terms |= {"sex": [male], "ward": wards, "noise": [X["noise"]], "age:sex": [age * male]}
    return terms | {"line:dose": [line * dose], "ward:sex": [ward * male for ward in wards]}


@pytest.mark.parametrize("monotonic", [None, {"age": 1, "noise": -1}])
def test_the_grouped_optimum_is_that_of_cvxpy(monotonic):
    model = wdro.GWGLRegressor(radius=0.02, smooth=True, interactions=PAIRS, monotonic=monotonic)
    terms = hand_built(model.fit(X, Y))
    coefs = {name: cp.Variable(len(columns)) for name, columns in terms.items()}
    scores = cp.Variable() + sum(np.transpose(terms[name]) @ coefs[name] for name in terms)
    units = {name: np.std(columns, axis=1) for name, columns in terms.items()}
    units |= {"sex": 1, "ward": 3**-0.5, "ward:sex": 3**-0.5}
    penalty = sum(
        np.sqrt(coef.size) * cp.norm(cp.multiply(units[name], coef)) for name, coef in coefs.items()
    )
    signs = [coefs["age"] >= 0, coefs["age"] + coefs["age:sex"][0] >= 0, coefs["noise"] <= 0]
    objective = cp.Minimize(cp.mean(cp.abs(Y - scores)) + 0.02 * penalty)
    optimum = cp.Problem(objective, signs if monotonic else []).solve(cp.CLARABEL)
    assert model.solution_.objective == pytest.approx(optimum, rel=2e-6)
    assert (model.solution_.solver, model.solution_.gap <= 1e-6) == ("native", True)
    assert [len(names) for names in model.groups_.values()] == list(map(len, terms.values()))
    assert list(model.groups_) == list(terms)


def test_a_curve_is_straight_beyond_the_data():
    model = wdro.DRORegressor(smooth=True).fit(X, Y)
    for ages, slope in [(np.arange(90, 1000, 100), 1 / 8), (np.arange(-900, 20, 100), -1 / 8)]:
        steps = np.diff(along(model, "age", ages)) / 100
        assert_allclose(steps, steps[0], rtol=1e-9)
        assert steps[0] == pytest.approx(slope, rel=0.2)


def test_groups_keep_or_drop_whole_curves():
    model = wdro.GWGLRegressor({"body": ["age", "line"]}, smooth=True).fit(X, Y)
    ages = [name for name in model.coef_names_ if name.startswith("age")]
    assert model.groups_["body"] == [*ages, "line"]
    is_dose = np.isin(model.coef_names_, model.groups_["dose"])
    used = (model.path(X, Y, radii=12).coefs[:, is_dose] != 0).sum(axis=1)
    assert set(used) == {0, is_dose.sum()} != {0, 1}
    model.set_params(interactions=PAIRS, group_weights={"age:sex": np.inf, "dose": np.inf})
    assert {"age:sex", "dose"} <= set(model.fit(X, Y).summary().groups_dropped)


def test_weights_and_groups_of_a_norm_are_given_by_column():
    def model(norm):
        ball = wdro.Wasserstein(norm, target_cost=np.inf)
        return wdro.DRORegressor(ambiguity=ball, radius=0.01, smooth=True, interactions=[(0, 2)])

    grouped = wdro.GWGLRegressor([0, 1, 0], 0.01, group_weights=[1, 2], smooth=True)
    grouped.set_params(interactions=[(0, 2)]).fit(NUMBERS, Y)
    assert_allclose(model(wdro.GroupNorm([0, 1, 0], [1, 2])).fit(NUMBERS, Y).coef_, grouped.coef_)
    priced = model(wdro.Weighted([np.inf, 1e-4, 2])).fit(NUMBERS, Y)
    prices = dict(zip(priced.coef_names_, priced.ambiguity_.norm.weights, strict=True))
    assert {(name[:2], price) for name, price in prices.items() if ":" not in name} == {
        ("x0", np.inf),
        ("x1", 1e-4),
        ("x2", 2),
    }
    assert prices["x0:x2"] == 2
    with pytest.raises(ValueError, match="Mahalanobis"):
        model(wdro.Mahalanobis(np.eye(3))).fit(NUMBERS, Y)


def test_interactions_of_every_kind_are_recovered_exactly():
    def truth(T):
        male = T["sex"] == "m"
        return T["age"] * male + T["line"] * T["dose"] + 5 * (male & (T["ward"] == "c"))

    model = wdro.DRORegressor(radius=0, interactions=[*PAIRS, ("sex", "age")]).fit(X, truth(X))
    assert_allclose(model.predict(NEW), truth(NEW), atol=1e-4)
    assert model.coef_names_[-5:-2] == ["age:sex=m", "line:dose", "ward=a:sex=m"]
    assert f"measure age from {X['age'].median():.4g}" in str(model.summary())
    plain = wdro.DRORegressor(radius=0, interactions=[(1, 2)], fit_intercept=False)
    plain.fit(NUMBERS, NUMBERS[:, 1] * NUMBERS[:, 2])
    assert_allclose(plain.coef_, [0, 0, 0, 1], atol=1e-6)


@each(LINEAR)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_direction_holds_for_every_partner(model, sign):
    y = Y - sign * X["age"] * ((X["ward"] == "c") + X["line"]) / 20
    pairs = [("age", "sex"), ("ward", "age"), ("age", "line")]
    options = {"smooth": True, "interactions": pairs}
    free, held = (fit(model, X, y, **options, monotonic=m) for m in (None, {"age": sign}))
    assert (held.solution_.solver, held.solution_.status) == ("native", "optimal")

    def least_step(model):
        return min(
            np.min(sign * np.diff(along(model, "age", range(120), sex=s, ward=w, line=line)))
            for s in "fm"
            for w in "abc"
            for line in X["line"].agg(["min", "max"])
        )

    assert least_step(free) < -0.01 < -1e-9 < least_step(held)


@pytest.mark.parametrize(
    "monotonic", [{2: -1}, {"x2": -1.0, 0: 0}, [0, 0, -1], pd.Series({2: -1})], ids=str
)
def test_a_wrong_sign_leaves_a_column_out(monotonic):
    model = wdro.DRORegressor("squared", radius=0, monotonic=monotonic).fit(NUMBERS, Y)
    best = np.linalg.lstsq(np.column_stack([NUMBERS[:, :2], np.ones(len(Y))]), Y)[0]
    assert_allclose(model.coef_, [*best[:2], 0], atol=1e-4)
    assert model.coef_[2] == 0


@each(LINEAR)
def test_everything_keeps_the_names_of_the_columns(model, tmp_path):
    gappy = X.assign(age=X["age"].mask(X.index % 9 == 0))
    model = fit(model, gappy, Y, smooth=True, interactions=PAIRS, monotonic={"dose": 1})
    y, names = np.median(Y) < Y if is_classifier(model) else Y, model.coef_names_
    assert list(model.summary().coefficients) == names
    assert (list(model.feature_names_in_), model.n_features_in_) == (list(X), 6)
    assert model.feature_scale_[names.index("age (empty)")] == 1
    worst, rows = model.worst_case(gappy, y), model.worst_case(gappy, y, radius=0)
    assert worst.expected_loss == pytest.approx(model.solution_.objective, rel=1e-4)
    scores = output(model, gappy)
    assert_allclose(rows.X @ model.coef_.ravel() + model.intercept_, scores, atol=1e-9)
    terms = model._contributions(gappy).reshape(len(X), -1)
    assert_allclose(terms.sum(axis=1) + model.intercept_, scores, atol=1e-9)
    path = model.path(gappy, y, radii=[10, model.radius_])
    assert path.coefs.shape == (2, len(names))
    assert path.objectives[1] == pytest.approx(model.solution_.objective, rel=2e-6)
    if is_classifier(model):
        assert_allclose(model.error_bounds(gappy, y, radius=0), 1 - model.score(gappy, y))
    wdro.save(model, tmp_path / "m")
    for loaded in (wdro.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert loaded.coef_names_ == names
        assert_array_equal(output(loaded, gappy.iloc[:, ::-1]), scores)


def test_names_stay_distinct():
    model = wdro.GWGLRegressor(smooth=["age"], interactions=[("age", "line")])
    taken = model.fit(X, Y).coef_names_[0]
    names = model.fit(X.rename(columns={"noise": taken, "dose": "age:line"}), Y).coef_names_
    assert (names[0], names[-1]) == (f"{taken} #2", "age:line #2")


def test_cross_validation_takes_all_three():
    model = wdro.GWGLRegressor(radius="cv", cv=2, smooth=True, interactions=PAIRS[:1])
    model.set_params(monotonic={"dose": 1}).fit(X, Y)
    assert np.abs(model.predict(NEW) - TRUTH).mean() < 0.1


ADDITIVE = wdro.DRORegressor("squared", smooth=True, interactions=[(0, 2)], tol=1e-10)
EXPECTED = clone(ADDITIVE).fit(NUMBERS, Y).predict(NEW_NUMBERS)


@pytest.mark.parametrize(
    "form",
    [
        lambda X: X * [1e-8, 1e10, 1],
        lambda X: X + np.array([1.7e9, 0, -1.7e9]),
        np.asfortranarray,
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        lambda X: X.astype(np.float32),
        np.ma.array,
        sparse.csr_array,
        sparse.coo_matrix,
        pd.DataFrame,
        pl.DataFrame,
        np.ndarray.tolist,
    ],
)
def test_the_form_and_units_of_x_do_not_matter(form):
    model = clone(ADDITIVE).fit(form(NUMBERS), Y * 1e8)
    assert_allclose(model.predict(form(NEW_NUMBERS)) / 1e8, EXPECTED, atol=1e-4)


@each(LINEAR)
def test_weights_are_repeated_rows_in_any_order(model):
    weight = np.random.default_rng(0).integers(0, 3, len(X))
    rows = np.repeat(X.index, weight)[::-1]
    y = np.median(Y) < Y if is_classifier(model) else Y
    model = clone(model).set_params(smooth=True, interactions=PAIRS, radius=0.01, tol=1e-10)
    wild = X.assign(age=X["age"].where(weight > 0, 1e9))
    weighted, repeated = clone(model).fit(wild, y, weight), model.fit(X.loc[rows], y[rows])
    assert weighted.coef_names_ == repeated.coef_names_
    assert_allclose(output(weighted, NEW), output(repeated, NEW), atol=1e-3)


def test_fits_in_several_threads_agree_and_restore_the_threads_of_blas():
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        before = threadpool_info()
        for model in pool.map(lambda _: clone(ADDITIVE).fit(NUMBERS, Y), range(8)):
            assert_allclose(model.predict(NEW_NUMBERS), EXPECTED)
        assert threadpool_info() == before


def test_a_large_sparse_encoding_gives_the_dense_result():
    big, y, _ = records(4000)
    big["site"] = [f"s{k}" for k in np.arange(4000) % 260]
    model = wdro.DRORegressor("squared", smooth=True, interactions=[*PAIRS, ("ward", "dose")])
    assert sparse.issparse(model.fit(big, y)._matrix(big))
    assert curved(model) == {"age", "dose"}
    assert_allclose(model.predict(big)[:50], model.predict(big[:50]), atol=1e-9)


def test_dask_rows_can_be_predicted_and_take_signs():
    lazy = da.from_array(NUMBERS, (200, 3)), da.from_array(Y, 200)
    with pytest.raises(ValueError, match="interactions need the rows in memory"):
        clone(ADDITIVE).fit(*lazy)
    model = clone(ADDITIVE).fit(NUMBERS, Y)
    assert_allclose(model.predict(lazy[0]).compute(), model.predict(NUMBERS))
    assert wdro.DRORegressor(monotonic={2: -1}).fit(*lazy).coef_[2] == 0


@pytest.mark.parametrize("far", [[1e9], [-1e12, 1e12], [9999, 9999, 9999]], ids=str)
def test_far_rows_leave_the_curve_alone(far):
    wild = X.assign(age=[*far, *X["age"][len(far) :]])
    y = np.append(Y[:-2], [1e4, -1e4])
    model = wdro.DRORegressor(smooth=True).fit(wild, y)
    assert np.median(np.abs(model.predict(NEW) - TRUTH)) < 0.1


def test_a_column_that_is_mostly_zero_bends_among_the_rest():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 5000) * (rng.random(5000) < 0.05)
    model = wdro.DRORegressor(smooth=True).fit(x[:, None], np.sin(x) + 0.1 * rng.normal(size=5000))
    grid = np.linspace(0, 9.5, 50)
    assert np.abs(model.predict(grid[:, None]) - np.sin(grid)).mean() < 0.12


@each(LINEAR)
def test_few_values_few_rows_and_constants_stay_straight(model):
    rng = np.random.default_rng(0)
    few = rng.integers(0, 4, 300)
    level = 0.3 + rng.integers(0, 8, 300) * 2.0**-54
    odd = np.column_stack([few, level, np.zeros(300), few * (1 + rng.integers(0, 3, 300) * 2e-16)])
    y = few % 2 + 0.1 * rng.normal(size=300)
    found = fit(model, odd, y, smooth=True, interactions=[(0, 1), (1, 2)])
    assert found.coef_names_ == ["x0", "x1", "x2", "x3"]
    assert fit(model, NUMBERS[:20], Y[:20], smooth=True).coef_.size == 3


def test_more_columns_than_rows_a_copy_and_a_constant_response():
    wide = np.random.default_rng(0).normal(size=(150, 200))
    model = wdro.GWGLRegressor(smooth=True).fit(wide, 3 * np.abs(wide[:, 7]) + wide[:, 9])
    assert "x7" in curved(model)
    twice = wdro.DRORegressor(radius=0, smooth=True).fit(np.tile(NUMBERS, 2), Y)
    assert np.abs(twice.predict(np.tile(NEW_NUMBERS, 2)) - TRUTH).mean() < 0.5
    assert_allclose(wdro.DRORegressor(smooth=True).fit(X, 0 * Y + 3).predict(NEW), 3)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"smooth": ["agee"]}, "smooth names 'agee', but the columns are 'age'"),
        ({"smooth": [6]}, "positions 0 to 5"),
        ({"smooth": "ward"}, "'ward', but only numbers"),
        ({"smooth": [True, False]}, "each of the 6 columns"),
        ({"smooth": {"age": 5}}, "smooth must be True, False or a list"),
        ({"interactions": ("age", "sex")}, "list of pairs"),
        ({"interactions": True}, "list of pairs"),
        ({"interactions": [("age", "sex", "ward")]}, "list of pairs"),
        ({"interactions": [("age", 0)]}, "'age' with itself"),
        ({"interactions": [("age", ["sex"])]}, r"interactions names \['sex'\]"),
        ({"monotonic": {"age": 2}}, "got 2 for 'age'"),
        ({"monotonic": {"age": "up"}}, "got 'up' for 'age'"),
        ({"monotonic": {"age": np.nan}}, "got nan for 'age'"),
        ({"monotonic": ["age"]}, "monotonic must map columns"),
        ({"monotonic": {"ward": 1}}, "'ward', a category of 3 levels"),
        ({"smooth": True, "ambiguity": wdro.Wasserstein(support=wdro.Box(0))}, "support"),
    ],
)
def test_a_wrong_parameter_is_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        wdro.DRORegressor(**parameters).fit(X, Y)


def test_a_bad_cell_is_named_in_the_user_s_columns():
    bad = NUMBERS.copy()
    bad[17, 2] = np.nan
    with pytest.raises(ValueError, match="NaN in column 2, first in row 17"):
        wdro.DRORegressor(smooth=True).fit(bad, Y)


def test_an_outcome_model_names_the_columns_of_the_prescribers_table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"sex": rng.choice(["f", "m"], 600), "age": rng.uniform(20, 80, 600)})
    action = rng.choice(["a", "b"], 600)
    y = (action == "a") * (np.abs(X["age"] - 50) - 15) + rng.normal(0, 1, 600)
    model = wdro.DRORegressor(smooth=["age"], interactions=[("age", "sex=m")])
    prescriber = wdro.Prescriber("minimize", outcome_model=model).fit(X, y, action)
    new = pd.DataFrame({"sex": "f", "age": [25, 50, 75]})
    assert list(prescriber.predict(new)) == ["b", "a", "b"]

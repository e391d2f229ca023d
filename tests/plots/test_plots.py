import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import wdro_fw as wdro
from example_tables import patients
from wdro_fw import plots

X, Y = patients()
X = X.rename(columns={"age": r"$\age$", "weight": "_weight"})


def texts_of(display):
    """The text of the picture as it is drawn."""
    picture = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        display.figure_.savefig(picture, format="svg")
    return picture.getvalue()


def test_the_path_shows_each_coefficient_under_its_own_name():
    model = wdro.GWGLRegressor().fit(X, Y)
    display = plots.CoefficientPathDisplay.from_estimator(model, X, Y, ax=Figure().subplots())
    assert not display.coefs[0].any()
    plain = wdro.GWGLRegressor(radius=0).fit(X, Y)
    assert display.coefs[-1, 0] == pytest.approx(
        plain.coef_[0] * X.iloc[:, 0].std(ddof=0), rel=1e-3
    )
    assert all(f">{name}<" in texts_of(display) for name in (r"$\age$", "_weight"))


def test_the_path_of_a_weighted_fit_passes_through_its_coefficients():
    rows = np.random.default_rng(0).standard_normal((400, 2))
    y, weight, ax = abs(rows).sum(axis=1), np.where(rows[:, 0] > 0, 20, 1), Figure().subplots()
    model = wdro.DRORegressor().fit(rows, y, weight)
    display = plots.CoefficientPathDisplay.from_estimator(
        model, rows, y, sample_weight=weight, radii=[model.radius_], ax=ax
    )
    assert display.coefs[0] == pytest.approx(model.coef_ * model.feature_scale_, abs=1e-3)


def test_a_few_empty_cells_do_not_take_the_labels_of_the_path():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.standard_normal((400, 10)), columns=list("abcdefghij"))
    y = rows.sum(axis=1) + 4 * (rows.index < 4)
    rows.loc[:3, "a"] = np.nan
    model = wdro.DRORegressor().fit(rows, y)
    display = plots.CoefficientPathDisplay.from_estimator(model, rows, y, ax=Figure().subplots())
    labels = {text.get_text() for text in display.ax_.get_legend().get_texts()}
    assert labels == {*rows, "fitted radius"}
    empty = model.coef_names_.index("a (empty)")
    coefs = model.path(rows, y).coefs[:, empty]
    assert display.coefs[:, empty] == pytest.approx(coefs * rows["a"].isna().std(ddof=0))


def test_the_validation_curve_marks_the_chosen_radius():
    model = wdro.DRORegressor(radius="cv").fit(X, Y)
    display = plots.ValidationCurveDisplay.from_estimator(model, ax=Figure().subplots())
    *_, mean, chosen, _ = display.ax_.lines
    assert chosen.get_xdata()[0] == mean.get_xdata()[mean.get_ydata().argmin()] == model.radius_
    with pytest.raises(ValueError, match='radius="cv"'):
        plots.ValidationCurveDisplay.from_estimator(wdro.DRORegressor().fit(X, Y))


def test_flagged_residuals_lie_past_the_threshold():
    y = Y.rename("$cost$")
    detector = wdro.OutlierDetector(2, "upper").fit(X, y)
    display = plots.ResidualDisplay.from_estimator(detector, X, y, ax=Figure().subplots())
    normal, flagged, limit = (np.array(line.get_ydata()) for line in display.ax_.lines)
    assert normal.max() <= limit[0] == 2 < flagged.min()
    assert ">Expected $cost$<" in texts_of(display)


@pytest.mark.parametrize(
    ("model", "y", "entry"),
    [
        (wdro.DRORegressor(), Y, "worst case"),
        (wdro.DRORegressor(ambiguity="kl"), Y, "sized by weight"),
        (wdro.DROClassifier(), Y > 13, "moves far away"),
        (wdro.DROClassifier("hinge", wdro.Wasserstein(target_cost=0.5)), Y > 13, "label flipped"),
    ],
)
def test_the_worst_case_is_drawn_at_the_scale_of_the_data(model, y, entry):
    display = plots.WorstCaseDisplay.from_estimator(
        model.fit(X, y), X, y, features=r"$\age$", ax=Figure().subplots()
    )
    assert entry in texts_of(display)
    assert -200 < min(display.ax_.get_xlim()) < 20 < 89 < max(display.ax_.get_xlim()) < 300


@pytest.mark.parametrize("loss", ["absolute", "poisson"])
def test_the_worst_case_of_a_table_shows_the_predictions_and_the_columns_that_move(loss):
    y = Y.clip(0).rename("$stay$")
    model, axes = wdro.DRORegressor(loss).fit(X, y), Figure().subplots(1, 2)
    display = plots.WorstCaseDisplay.from_estimator(model, X, y, radius=0.2, ax=axes)
    assert display.data == pytest.approx(np.column_stack([model.predict(X), y]))
    if loss == "absolute":
        errors = np.abs(np.subtract(*display.worst.T))
        assert errors.mean() == pytest.approx(model.worst_case(X, y, radius=0.2).expected_loss)
    longest = max(display.moves, key=display.moves.get)
    assert axes[1].get_yticklabels()[0].get_text() == longest
    assert axes[1].patches[0].get_width() == display.moves[longest]
    assert display.moves[longest] < 0.2 * np.max(
        model.feature_scale_ / model._matrix(X).std(axis=0)
    )
    assert all(f">{text}<" in texts_of(display) for text in ("Predicted $stay$", r"$\age$"))


@pytest.mark.parametrize("cuts", [[13], [11, 15]])
def test_the_worst_case_of_indicators_shows_every_row_by_its_margin(cuts):
    rows = X[["smoker"]].assign(old=X[r"$\age$"] > 55)
    labels = np.array(["$a$", "_b", "c"])[np.digitize(Y, cuts)]
    model, axes = wdro.DROClassifier().fit(rows, labels), Figure().subplots(1, 2)
    display = plots.WorstCaseDisplay.from_estimator(model, rows, labels, ax=axes)
    margins, heights = display.data.T
    assert np.array_equal(margins > 0, model.predict(rows) == labels)
    assert np.array_equal(model.classes_[heights.round().astype(int)], labels)
    assert len(np.unique(display.data, axis=0)) == len(rows)
    steps = [move * rows[name].astype(float).std(ddof=0) for name, move in display.moves.items()]
    assert np.hypot(*steps) == pytest.approx(model.radius_, rel=1e-3)
    assert ">$a$<" in texts_of(display)

    display = plots.WorstCaseDisplay.from_estimator(
        model, rows, labels, features=["smoker", "old"], ax=Figure().subplots()
    )
    assert np.array_equal(display.data.round(), rows)
    assert len(np.unique(display.data, axis=0)) == len(rows)


def test_the_policy_plot_has_a_row_for_each_rule():
    action = np.resize(["$1 pill$", "_none"], len(Y))
    result = wdro.evaluate_policy(wdro.Prescriber("minimize"), X, Y, action, 0.5)
    display = plots.PolicyValueDisplay(result).plot(Figure().subplots())
    points = [bar.lines[0].get_xdata()[0] for bar in display.ax_.containers]
    assert points == [estimate.value for _, estimate in result.rows()]
    assert ">always $1 pill$<" in texts_of(display)


def test_the_policy_plot_shows_the_paired_differences_and_the_gain_curve():
    action = np.resize(["$1 pill$", "_none"], len(Y))
    result = wdro.evaluate_policy(wdro.PolicyTree("minimize"), X, Y, action, 0.5)
    display = plots.PolicyValueDisplay(result, "$1 pill$").plot(Figure().subplots(3))
    points = [bar.lines[0].get_xdata()[0] for bar in display.axes_[1].containers]
    others = "$1 pill$", "_none", "observed"
    assert points == [result.contrast("policy", other).value for other in others]
    gains = display.axes_[2].lines[0].get_ydata()
    assert gains[[0, -1]] == pytest.approx([0, result.contrast("_none", "$1 pill$").value])
    assert "given $1 pill$<" in texts_of(display)


def test_shapes_are_the_changes_in_the_prediction_over_the_density():
    age, rows = r"$\age$", X.assign(ward=X["ward"].replace("neuro", r"$\neuro$"))
    rows["day"] = np.datetime64("2024-01-01") + np.arange(len(X)) % 50
    pairs = [("ward", age), ("noise", "ward"), ("day", "_weight")]
    model = wdro.DRORegressor(smooth=True, interactions=pairs[1:])
    model.fit(rows, Y + (X[age] - 50).abs())
    display = plots.ShapeDisplay.from_estimator(model, rows, ax=Figure().subplots())
    assert [shape.name for shape in display.shapes] == [*rows, "noise:ward", "day:_weight"]
    ages, effect = display.axes_[0].lines[0].get_data()
    predicted = model.predict(rows.iloc[[0] * len(ages)].assign(**{age: ages}))
    assert effect - effect[0] == pytest.approx(predicted - predicted[0], abs=1e-9)
    assert np.interp(X[age], ages, effect).mean() == pytest.approx(0, abs=1e-9)
    assert display.shapes[1].shares.sum() == pytest.approx(1)
    assert display.shapes[2].shares[0] == pytest.approx(X["ward"].isna().mean())
    assert display.shapes[6].values[0] == np.datetime64("2024-01-01")
    assert all(text in texts_of(display) for text in (age, r"$\neuro$", r"ward=$\neuro$"))

    model.set_params(interactions=pairs).fit(rows, Y)
    display = plots.ShapeDisplay.from_estimator(model, rows, terms=pairs[:1], ax=Figure().gca())
    slopes = dict(zip(model.coef_names_, model.coef_, strict=True))
    (shape,) = display.shapes
    assert shape.effects["ward=ortho"] == pytest.approx(
        slopes[f"ward=ortho:{age}"] * (shape.values - X[age].median())
    )
    with pytest.raises(ValueError, match="terms must be some of"):
        plots.ShapeDisplay.from_estimator(model, rows, terms="height")


def test_shapes_have_a_line_for_each_class_and_leave_far_rows_off():
    rows = np.column_stack([np.append(Y[1:], 1e9), np.ones(len(Y))])
    model = wdro.DROClassifier().fit(rows, X["noise"])
    display = plots.ShapeDisplay.from_estimator(model, rows, ax=Figure().subplots(2))
    assert [list(shape.effects) for shape in display.shapes] == [list("abcd")] * 2
    assert display.shapes[0].values.max() < 100


def test_the_forest_shows_each_interval_for_a_round_step():
    labels = Y > Y.median()
    model = wdro.DROClassifier().fit(X, labels)
    display = plots.ForestDisplay.from_estimator(model, X, labels, ax=Figure().subplots())
    first = display.ax_.collections[0].get_segments()[0][:, 0]
    step = float(f"{X.iloc[:, 0].std():.0e}")
    assert first == pytest.approx(np.exp(step * display.result.interval[0]))
    assert rf"$\age$ (per {step:g})" in texts_of(display)
    assert "(reference)" in texts_of(display)


@pytest.mark.parametrize("ball", ["kl", "wasserstein"])
def test_a_stress_test_shows_its_curve_and_its_columns(ball):
    model, axes = wdro.DRORegressor().fit(X, Y), Figure().subplots(1, 2)
    display = plots.StressDisplay.from_estimator(model, X, Y, ax=axes, ambiguity=ball)
    assert display.ax_.lines[0].get_ydata() == pytest.approx(display.result.losses)
    assert r"$\age$" in texts_of(display)

"""Reference levels, `covariance` and `contrast`, against statsmodels."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from scipy.special import expit

import wdro_fw as wdro
from compare import assert_allclose

RNG, N = np.random.default_rng(0), 1200
GRADES = ["low", "mid", "high"]
TABLE = pd.DataFrame(
    {
        "age": RNG.normal(60, 10, N),
        "grade": RNG.choice(GRADES, N, p=[0.2, 0.5, 0.3]),
        "arm": RNG.choice(["placebo", "drug"], N),
    }
)
Y = (TABLE["age"] / 10 * (TABLE["arm"] == "drug") + RNG.normal(size=N)).to_numpy()
DECLARED = TABLE.assign(
    grade=pd.Categorical(TABLE["grade"], GRADES, ordered=True),
    arm=pd.Categorical(TABLE["arm"], ["placebo", "drug"]),
)


def squares(**options):
    return wdro.DRORegressor("squared", radius=0.01, **options)


def notes_of(X, **options):
    return squares().fit(X, Y).inference(X, Y, **options).to_frame()["note"]


@pytest.mark.parametrize("how", ["declared", "named", "loaded", "polars", "dask"])
def test_the_reference_is_the_first_declared_level_or_the_named_one(how, tmp_path):
    enums = {"grade": pl.Enum(GRADES), "arm": pl.Enum(["placebo", "drug"])}
    others = {"named": TABLE, "polars": pl.DataFrame(TABLE.to_dict("list"), schema_overrides=enums)}
    X, y = others.get(how, DECLARED), Y
    model = squares(interactions=[("arm", "grade")]).fit(X, y)
    before, reference = model.predict(TABLE), {"grade": "low", "arm": "placebo"}
    if how == "loaded":
        wdro.save(model, tmp_path / "model.wdro")
        model = wdro.load(tmp_path / "model.wdro")
    if how == "dask":
        X = dd.from_pandas(X.assign(y=Y), 2)
        y = X["y"]
    frame = model.inference(X, y, reference=reference if how == "named" else None).to_frame()
    known = sm.OLS.from_formula("y ~ age + arm * grade", DECLARED.assign(y=Y)).fit(cov_type="HC1")
    ours = ["(intercept)", "arm=drug", "grade=high", "arm=drug:grade=mid"]
    theirs = ["Intercept", "arm[T.drug]", "grade[T.high]", "arm[T.drug]:grade[T.mid]"]
    assert_allclose(frame.loc[ours, "estimate"], known.params[theirs], atol=1e-5)
    assert_allclose(frame.loc[ours, "standard_error"], known.bse[theirs], rtol=0.01)
    assert frame.loc[ours[1:3], "note"].tolist() == ["against placebo", "against low"]
    assert_allclose(model.predict(TABLE), before)


def test_the_empty_level_is_the_reference_only_on_request():
    X = TABLE.assign(grade=TABLE["grade"].mask(np.arange(N) % 2 == 0))
    X["arm"] = X["arm"].mask(X["arm"] == "placebo")
    assert notes_of(X)[["grade=low", "arm=(empty)"]].tolist() == ["against mid", "against drug"]
    named = notes_of(X, reference={"grade": None, "arm": "(empty)"})
    assert named[["grade=low", "arm=drug"]].tolist() == ["against (empty)"] * 2


def test_sorted_categories_declare_nothing_and_absent_levels_are_passed_over():
    assert notes_of(TABLE.astype({"grade": "category"}))["grade=mid"] == "reference"
    rows, model = TABLE["grade"] != "low", squares().fit(DECLARED, Y)
    frame = model.inference(DECLARED[rows], Y[rows]).to_frame()
    assert frame.loc["grade=high", "note"] == "against mid"
    with pytest.raises(ValueError, match=r"no row of .*low"):
        model.inference(DECLARED[rows], Y[rows], reference={"grade": "low"})


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("placebo", "must map columns to levels"),
        ({"age": 60}, "did not read as categories.*age"),
        ({"arm": "sham"}, "one of its levels.*placebo.*sham"),
        ({"arm": "placebo"}, "fit_intercept=False"),
    ],
)
def test_a_bad_reference_is_named(reference, message):
    with pytest.raises(ValueError, match=message):
        squares(fit_intercept=False).fit(TABLE, Y).inference(TABLE, Y, reference=reference)


def test_the_covariance_and_a_contrast_are_those_of_statsmodels():
    model = squares(interactions=[("age", "arm")]).fit(DECLARED, Y)
    result = pickle.loads(pickle.dumps(model.inference(DECLARED, Y, confidence=0.9)))
    data = DECLARED.assign(y=Y, age=TABLE["age"] - TABLE["age"].median())
    known = sm.OLS.from_formula("y ~ age * arm + grade", data).fit(cov_type="HC1")
    names = ["age", "grade[T.mid]", "grade[T.high]", "arm[T.drug]", "age:arm[T.drug]"]
    errors = known.bse[names].to_numpy()
    found = np.delete(np.delete(result.covariance, 1, 0), 1, 1)
    assert_allclose(
        (found - known.cov_params().loc[names, names]) / np.outer(errors, errors), 0, atol=0.01
    )
    assert not result.covariance[1].any()

    old = DECLARED[TABLE["age"] > 70]
    contrast = result.contrast(old.assign(arm="drug"), old.assign(arm="placebo"))
    weights = pd.Series({names[3]: 1, names[4]: data["age"][old.index].mean()})
    expected = known.t_test(weights.reindex(known.params.index, fill_value=0).to_numpy())
    assert isinstance(contrast, wdro.Estimate)
    assert contrast.value == pytest.approx(expected.effect.item(), abs=1e-5)
    assert contrast.standard_error == pytest.approx(expected.sd.item(), rel=0.01)
    assert_allclose(contrast.interval, expected.conf_int(0.1)[0], atol=0.02 * expected.sd.item())
    assert result.contrast(old, old) == (0, 0, (0, 0), 0)


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_the_contrast_of_one_coefficient_is_its_row_of_the_table(loss):
    X, y = TABLE[["grade", "arm"]][:200], Y[:200].round()
    result = wdro.DRORegressor(loss, radius=0.01).fit(X, y).inference(X, y)
    contrast = result.contrast({"grade": "low", "arm": "drug"}, {"grade": "mid", "arm": "drug"})
    assert_allclose(contrast.interval, result.interval[1])


def test_each_class_gets_a_contrast_against_the_first():
    X = TABLE[["age"]].to_numpy()
    y = np.random.default_rng(1).binomial(2, expit((X[:, 0] - 60) / 10))
    result = wdro.DROClassifier(radius=0.01).fit(X, y).inference(X, y)
    known = sm.MNLogit(y, sm.add_constant(X)).fit(cov_type="HC0", disp=False)
    found = result.contrast([[70]], [[60]])
    assert_allclose([found[k].value for k in (1, 2)], 10 * known.params[1], rtol=1e-4)
    assert_allclose([found[k].standard_error for k in (1, 2)], 10 * known.bse[1], rtol=0.01)
    assert_allclose(result.covariance, np.pad(known.cov_params()[1::2, 1::2], (1, 0)), rtol=0.02)


def test_a_contrast_must_respect_collinear_columns():
    X = np.column_stack([TABLE["age"], 12 * TABLE["age"]])
    result = squares().fit(X, Y).inference(X, Y)
    assert np.isnan(result.covariance).tolist() == [[False, True], [True, True]]
    assert result.contrast([[61, 732]], [[60, 720]]).value == pytest.approx(
        np.polyfit(X[:, 0], Y, 1)[0]
    )
    with pytest.raises(ValueError, match=r"do not determine.*x1"):
        result.contrast([[61, 720]], [[60, 720]])

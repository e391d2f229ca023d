"""A change of level costs the adversary the same for every level."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import wdro_fw as wdro
from compare import assert_allclose

RNG = np.random.default_rng(0)
LEVEL = RNG.choice(4, 3000, p=[0.8, 0.15, 0.04, 0.01])
AGE = RNG.normal(50, 9, 3000)
Y = AGE / 9 + (LEVEL == 1) + RNG.standard_normal(3000)
TABLE = pd.DataFrame({"age": AGE, "ward": np.array(list("abcd"))[LEVEL]})


@pytest.mark.parametrize(
    "form",
    [np.asarray, np.asfortranarray, np.float32, sparse.csr_array, lambda X: da.from_array(X, 1100)],
)
@pytest.mark.parametrize("copies", [1, 3])
def test_a_column_of_two_values_is_measured_by_their_distance(form, copies):
    three = np.where(LEVEL == 3, 2, LEVEL == 2)
    columns = [AGE, LEVEL == 3, np.where(LEVEL == 2, -3, 7), np.where(LEVEL == 1, 9, 5), three]
    X, weight = np.tile(np.column_stack(columns), copies), np.ones(3000)
    X[[0, 1777]], weight[[0, 1777]] = [[-100], [100]], 0
    with dask.config.set(scheduler="synchronous"):
        model = wdro.DRORegressor(radius=0.1).fit(form(X), Y, weight)
    expected = [AGE[weight > 0].std(), 1, 10, 4, three[weight > 0].std()]
    assert_allclose(model.feature_scale_, expected * copies, rtol=1e-6)


def test_a_slope_has_one_unit_in_every_level():
    model = wdro.DRORegressor(interactions=[("age", "ward")]).fit(TABLE, Y)
    slope = np.sqrt(np.mean((AGE - np.median(AGE)) ** 2))
    assert_allclose(model.feature_scale_, [AGE.std(), *[1] * 4, *[slope] * 4], rtol=0.01)


def test_a_category_is_no_harder_to_keep_for_having_many_levels():
    rng = np.random.default_rng(0)
    site, noise = rng.integers(50, size=4000), rng.standard_normal((4000, 10))
    table = pd.DataFrame(noise).add_prefix("x").assign(site=site)
    y = rng.normal(0, 0.4, 50)[site] + rng.standard_normal(4000)
    kept = wdro.GWGLRegressor(radius=0.035, categorical="site").fit(table, y).groups_kept_
    assert "site" in kept and len(kept) <= 2


def test_rare_levels_do_not_look_important():
    y = AGE / 9 + 3 * (LEVEL == 3) + RNG.standard_normal(3000) / 10
    age, ward = wdro.DRORegressor().fit(TABLE, y).feature_importances_
    assert ward < age


def test_a_rare_flag_in_an_array_counts_by_its_deviation():
    X = np.column_stack([AGE, LEVEL == 3])
    model = wdro.DRORegressor(radius=1e-4).fit(X, X @ [1 / 9, 3] + RNG.standard_normal(3000) / 10)
    assert_allclose(model.feature_importances_, X.std(axis=0) * [1 / 9, 3], rtol=0.05)

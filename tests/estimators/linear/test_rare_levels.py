"""Intervals on a large table, some of whose levels have few rows near the fit."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import wdro_fw as wdro

SIZES = [3, 15, 60]


def table(seed, scale):
    rng = np.random.default_rng(seed)
    level = np.repeat(["common", "a", "b", "c"], [3000, *SIZES])
    X = pd.DataFrame({"x": rng.standard_normal(level.size), "level": level})
    return X, X["x"] + np.where(level == "common", 1, scale) * rng.standard_t(4, level.size)


@pytest.mark.parametrize("scale", [1, 3])
def test_they_need_no_refits_and_cover(scale):
    hits, errors = [], []
    for seed in range(60):
        X, y = table(seed, scale)
        result = wdro.DRORegressor(radius=0.01).fit(X, y).inference(X, y)
        assert result.method == "sandwich"
        rows = [
            row
            for row in result.coefficients
            if row.name[:6] == "level=" and not row.note.startswith("ref")
        ]
        hits.append([row.lower <= 0 <= row.upper for row in rows])
        errors.append(rows[-1].standard_error)
    assert np.mean(hits, axis=0).min() >= 0.88
    of_a_median = scale / (2 * stats.t.pdf(0, 4) * np.sqrt(SIZES[-1]))
    assert np.median(errors) == pytest.approx(of_a_median, rel=0.15)

"""Dates and durations count as days, whatever their library, resolution or time zone."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import wdro_fw as wdro
from compare import assert_allclose
from every_estimator import PREDICTORS, X, Y, each, fit, output

DAYS = np.where(np.arange(len(X)) % 10 == 3, np.nan, 19_700 + X[:, 0])
SPANS = pd.Series(pd.to_timedelta(DAYS, "D"))
DATES = pd.Timestamp("1970-01-01") + SPANS
ZONED = DATES.dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin")
POLARS = pl.from_pandas(DATES)

FORMS = {
    **{unit: DATES.dt.as_unit(unit) for unit in ("s", "ms", "us", "ns")},
    "zoned": ZONED,
    "zoned objects": ZONED.astype(object),
    "date objects": DATES.dt.date,
    "periods": DATES.dt.to_period("D"),
    "arrow dates": DATES.astype(pd.ArrowDtype(pa.date32())),
    "arrow zoned": ZONED.astype(pd.ArrowDtype(pa.timestamp("ms", "Asia/Tokyo"))),
    "polars dates": POLARS.cast(pl.Date),
    "polars ms": POLARS.cast(pl.Datetime("ms")),
    "polars zoned": pl.from_pandas(ZONED),
}
DURATIONS = {
    "spans": SPANS,
    "span objects": SPANS.astype(object),
    "arrow spans": SPANS.astype(pd.ArrowDtype(pa.duration("s"))),
    "polars spans": pl.from_pandas(SPANS),
}


def table(column):
    return (pl if isinstance(column, pl.Series) else pd).DataFrame({"when": column, "x": X[:, 1]})


PLAIN, DATED = (wdro.DRORegressor().fit(table(column), Y) for column in (DAYS, DATES))


@pytest.mark.parametrize("name", FORMS | DURATIONS)
def test_every_form_is_the_number_of_days(name):
    rows = table((FORMS | DURATIONS)[name])
    model = wdro.DRORegressor().fit(rows, Y)
    assert model.coef_names_ == ["when", "when (empty)", "x"]
    assert_allclose(model.coef_, PLAIN.coef_)
    assert_allclose((DATED if name in FORMS else model).predict(rows), PLAIN.predict(table(DAYS)))


@each(PREDICTORS)
def test_every_estimator_takes_dates(model, tmp_path):
    wdro.save(fit(model, table(ZONED)), tmp_path / "m")
    expected = output(fit(model, table(DAYS)), table(DAYS))
    assert_allclose(output(wdro.load(tmp_path / "m"), table(POLARS)), expected)


def test_an_array_of_dates_ignores_its_resolution():
    days = np.arange(40)[:, None].astype("M8[D]")
    model = wdro.DRORegressor(radius=0).fit(days.astype("M8[ns]"), 2 * np.arange(40))
    assert_allclose(model.coef_, [2])
    assert_allclose(model.predict(np.array([["1970-01-02T12"]], "M8[h]")), [3])


def test_a_fit_without_an_encoding_counts_ticks_as_format_1_did():
    ticks = np.arange(40)[:, None]
    model = wdro.DRORegressor(radius=0).fit(ticks, 2 * np.arange(40))
    assert_allclose(model.predict(ticks[1:3].astype("M8[s]")), [2, 4])


def test_hours_and_distant_years_are_kept():
    moments = np.array(["1500-01-01", "1970-01-01T06", "9999-12-31"], "M8[ms]")
    for column in (moments, pl.Series(moments), pd.Series(moments.tolist(), dtype=object)):
        rows = (pl if isinstance(column, pl.Series) else pd).DataFrame({"when": column, "x": 0})
        assert_allclose(DATED._matrix(rows)[:, 0], [-171_664, 0.25, 2_932_896])


def test_dates_are_shown_as_dates():
    y = np.abs(np.nan_to_num(DAYS - 19_800))
    model = wdro.DRORegressor(smooth=["when"]).fit(table(DATES), y)
    assert (
        model.coef_names_[0]
        == f"when (up to {np.datetime64(int(model.basis_.curves[0].knots[0]), 'D')})"
    )
    assert f"median, {DATES.median():%Y-%m-%d}" in str(model.summary())


def test_an_empty_column_of_any_type_gets_the_median():
    for empty in (None, np.nan, pd.NaT):
        rows = pd.DataFrame({"when": [empty], "x": X[3, 1]})
        assert_allclose(DATED.predict(rows), DATED.predict(table(DATES))[3:4])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit(PLAIN, table(DATES.dt.strftime("%F"))), r"to_datetime\(X\['when'\]\)"),
        (lambda: DATED.predict(table(DATES.dt.strftime("%F"))), r"held dates.*to_datetime"),
        (lambda: DATED.predict(table(DAYS)), "held dates in the fit, but now has numbers"),
        (lambda: DATED.predict(table(SPANS)), "held dates in the fit, but now has durations"),
        (lambda: PLAIN.predict(table(DATES)), "held numbers in the fit, but now has dates"),
        (lambda: fit(PLAIN, table(DATES.astype(object).fillna("?"))), r"mixes dates .*'\?'"),
        (lambda: fit(PLAIN, table(DATES), categorical="when"), "convert it to text"),
        (lambda: wdro.Portfolio(0.1).fit(table(DATES)), "'when' .* dates"),
        (lambda: fit(PLAIN, np.arange(150)[:, None].astype("m8[M]")), "months or years"),
    ],
)
def test_what_is_unclear_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()

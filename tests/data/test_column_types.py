"""Every type that a column or its name can have fits, or gets an error that names the column."""

import datetime
import uuid
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePath

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import wdro_fw as wdro
from compare import assert_allclose

pytestmark = pytest.mark.filterwarnings("error::wdro_fw.LevelWarning")

# Each column holds three values, and then an empty cell or else the second value again.
WHOLE, REAL, TEXT = [1, 2, 4, None], [0.5, 1.0, 2.0, None], ["a", "b", "c", None]
BYTES, TRUTHS = [b"a", b"b", b"c", None], [True, False, True, None]
DECIMALS = [Decimal("0.5"), Decimal(1), Decimal(2), None]
DAYS = [datetime.date(2024, 1, k) for k in (1, 2, 4)] + [None]
MOMENTS = [datetime.datetime(2024, 1, k) for k in (1, 2, 4)] + [None]
SPANS = [datetime.timedelta(k) for k in (1, 2, 4)] + [None]
TIMES = [datetime.time(k) for k in (1, 2, 3)] + [None]
LISTS, RECORDS = [[1], [2], [3], None], [{"a": 1}, {"a": 2}, {"a": 3}, None]
IDS = [uuid.UUID(int=k) for k in (1, 2, 3)] + [None]
BANDS = pd.cut([5, 15, 25, np.nan], [0, 10, 20, 30])
WIDTHS = [f"{sign}{bits}" for sign in ("Int", "UInt") for bits in (8, 16, 32, 64)]
OBJECTS = {
    "numbers": [
        *(REAL, WHOLE, DECIMALS, [Fraction(1, 2), np.float32(1), np.int8(2), np.nan]),
        *(DAYS, MOMENTS, SPANS, [*np.array([1, 2, 4], "M8[ns]"), pd.NaT]),
    ],
    "levels": [TEXT, BYTES, IDS, ["a", 1, b"c", None], [*map(PurePath, "abc"), None]],
    "refused": [LISTS, RECORDS, [{1}, {2}, {3}, None], [*np.eye(3), None]],
    "levels if marked": [TIMES],
    "named": [[10**400, 1, 2, None]],
}
ARROW = {
    "numbers": [
        *(pa.array(WHOLE, name.lower()) for name in WIDTHS),
        *(pa.array(REAL, name) for name in ("float16", "float32", "float64")),
        *(pa.array([0.5, 1, 2, np.nan], name) for name in ("float16", "float32", "float64")),
        *(pa.array(DECIMALS, getattr(pa, f"decimal{n}")(5, 1)) for n in (32, 64, 128, 256)),
    ],
    "levels": [
        *(pa.array(TEXT, kind) for kind in (pa.string(), pa.large_string(), pa.string_view())),
        *(pa.array(BYTES, kind) for kind in (pa.binary(), pa.large_binary(), pa.binary(1))),
        pa.array(BYTES, pa.binary_view()),
        *(pa.array(values).dictionary_encode() for values in (TEXT, WHOLE)),
        pa.array(TEXT).dictionary_encode("encode"),
    ],
    "days": [
        pa.array(DAYS, pa.date32()),
        *(pa.array(MOMENTS, pa.timestamp("us", zone)) for zone in (None, "UTC")),
        pa.array(SPANS),
    ],
    "refused": [
        *(pa.array(TIMES, kind) for kind in (pa.time32("s"), pa.time64("us"))),
        *(pa.array(values) for values in (RECORDS, LISTS)),
        *(pa.array(LISTS, kind(pa.int8())) for kind in (pa.large_list, pa.list_view)),
        pa.array(LISTS, pa.list_(pa.int8(), 1)),
        pa.array([[("a", 1)], [("a", 2)], [], None], pa.map_(pa.string(), pa.int8())),
    ],
    "named": [
        pa.array(TRUTHS),
        pa.nulls(4),
        pa.array([(1, 0, 0), (2, 0, 0), (3, 0, 0), None], pa.month_day_nano_interval()),
        pa.array([k and k.bytes for k in IDS], pa.uuid()),
        pa.array(["1", "{}", "[]", None], pa.json_()),
        pa.array([1, 0, 1, None], pa.bool8()),
        pa.array(TEXT, pa.run_end_encoded(pa.int32(), pa.string())),
        pa.UnionArray.from_sparse(
            pa.array([0, 1, 0, 1], "int8"), [pa.array(WHOLE), pa.array(TEXT)]
        ),
    ],
}
PANDAS = {
    "numbers": [
        *(np.array([1, 2, 4, 2], f"{e}{k}{n}") for e in "<>" for k in "iu" for n in (1, 2, 4, 8)),
        *(np.array([0.5, 1, 2, np.nan], f"{e}{k}") for e in "<>" for k in "efdg"),
        *(pd.array(WHOLE, name) for name in WIDTHS),
        *(pd.array(REAL, name) for name in ("Float32", "Float64")),
        pd.arrays.SparseArray([0.5, 1, 2, np.nan]),
        pd.arrays.SparseArray([1, 2, 4, 2], fill_value=2),
        *(pd.PeriodIndex(DAYS, freq=unit).array for unit in "Dhs"),
        pd.arrays.ArrowExtensionArray(pa.array(DAYS, pa.date64())),
    ],
    "levels": [
        *(pd.array(TEXT, name) for name in ("str", "string[python]", "string[pyarrow]")),
        *(pd.Categorical(values) for values in (TEXT, WHOLE, REAL, DAYS, MOMENTS, BYTES)),
        *(np.array(list("abcb"), name) for name in ("U1", ">U1", "S1", "T")),
        pd.Categorical(TEXT, list("cbaz"), ordered=True),
        BANDS,
        BANDS.astype(object),
        pd.arrays.IntervalArray(BANDS),
        pd.Series(BANDS).astype(str).array,
        pd.arrays.SparseArray(TEXT),
    ],
    "refused": [],
    "days": [
        *(
            np.array([1, 2, 4, 2]).astype(f"{e}{k}8[{u}]")
            for e in "<>"
            for k in "Mm"
            for u in ("s", "ns")
        ),
        pd.DatetimeIndex(MOMENTS, tz="UTC").array,
    ],
    "levels if marked": [
        *(np.array([1j, 2, 3, 2], name) for name in ("c8", "c16")),
    ],
    "named": [np.array([True, False, True, False]), pd.array(TRUTHS), np.zeros(4, "V2")],
}
POLARS = {
    "numbers": [
        *(pl.Series(WHOLE, dtype=getattr(pl, name)) for name in [*WIDTHS, "Int128", "UInt128"]),
        *(pl.Series(REAL, dtype=kind) for kind in (pl.Float16, pl.Float32, pl.Float64)),
        *(pl.Series([0.5, 1, 2, np.nan], dtype=k) for k in (pl.Float16, pl.Float32, pl.Float64)),
        pl.Series(DECIMALS),
    ],
    "levels": [
        *(pl.Series(TEXT, dtype=k) for k in (pl.String, pl.Categorical, pl.Enum(list("cbaz")))),
        pl.Series(BYTES),
    ],
    "days": [pl.Series(values) for values in (DAYS, MOMENTS, SPANS)],
    "refused": [
        *(pl.Series(values) for values in (TIMES, LISTS, RECORDS)),
        pl.Series(LISTS, dtype=pl.Array(pl.Int8, 1)),
    ],
    "named": [pl.Series(TRUTHS), pl.Series([None] * 4)],
}
ROWS = np.tile(np.arange(4), 6)


def tables():
    """What is expected, the name of the case, and the table."""
    for expected in PANDAS:
        for values in OBJECTS.get(expected, []):
            cells = [values[k] for k in ROWS]
            yield expected, "pandas object", pd.DataFrame({"odd": pd.Series(cells, dtype=object)})
            yield expected, "polars Object", pl.DataFrame([pl.Series("odd", cells, pl.Object)])
        for array in ARROW.get(expected, []):
            chunks = pa.chunked_array([array] * 6)
            table = pd.DataFrame({"odd": pd.arrays.ArrowExtensionArray(chunks)})
            yield expected, f"arrow {array.type}", table
        for array in PANDAS[expected]:
            yield expected, f"pandas {array.dtype}", pd.DataFrame({"odd": array[ROWS]})
        for series in POLARS.get(expected, []):
            yield expected, f"polars {series.dtype}", series.gather(ROWS).to_frame("odd")


@pytest.mark.parametrize("categorical", [None, ["odd"]])
@pytest.mark.parametrize(
    ("expected", "table"), [pytest.param(e, table, id=name) for e, name, table in tables()]
)
def test_every_type_of_column(expected, table, categorical):
    # Linear in the numbers, with an empty cell at the median.
    y = np.array([1.0, 2, 4, 2])[ROWS]
    model = wdro.DRORegressor("squared", radius=0, categorical=categorical)
    if expected in ("refused", "days" if categorical else "levels if marked"):
        with pytest.raises(ValueError, match="'odd'"):
            model.fit(table, y)
    elif expected == "named":
        try:
            assert np.isfinite(model.fit(table, y).predict(table)).all()
        except ValueError as error:
            assert "'odd'" in str(error)
    else:
        assert_allclose(model.fit(table, y).predict(table), y, atol=1e-5)
        is_numbers = expected in ("numbers", "days") and categorical is None
        assert len(model.coef_names_) in ((1, 2) if is_numbers else (3, 4))
        assert not any("nan" in name.lower() or "<NA>" in name for name in model.coef_names_)


NAMES = [
    [0, 1, 2],
    [2, 0, 1],
    [1, "1", 1.5],
    [True, False, "x"],
    [None, "", " "],
    [b"a", b"b", "b"],
    [np.nan, 1.0, 2.0],
    DAYS[:3],
    pd.date_range("2024", periods=3),
    pd.interval_range(0, 3),
    pd.CategoricalIndex(list("abc")),
    pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]),
    [("a", 1), "a", ("a",)],
]


@pytest.mark.parametrize("names", NAMES, ids=lambda names: str(list(names))[:30])
@pytest.mark.parametrize("kind", [wdro.DRORegressor, wdro.GWGLRegressor, wdro.OutlierDetector])
def test_any_name_of_a_column_is_matched(kind, names):
    rng = np.random.default_rng(0)
    plain = pd.DataFrame({"a": rng.integers(0, 3, 40), "b": rng.random(40), "c": ["u", "v"] * 20})
    y, table = plain["a"] % 2 + plain["b"] + rng.random(40), plain.set_axis(names, axis=1)
    expected = kind(categorical="a").fit(plain, y).predict(plain)
    for categorical in ([table.columns[0]], table.columns[:1]):
        model = kind(categorical=categorical).fit(table, y)
        assert_allclose(model.predict(table.iloc[:, ::-1]), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["a", 7, ("a", 1), DAYS[0]], ids=str)
def test_a_repeated_name_is_named(name):
    table = pd.DataFrame(np.eye(3)).set_axis([name, "b", name], axis=1)
    with pytest.raises(ValueError, match="2 times") as caught:
        wdro.DRORegressor().fit(table, [1, 2, 3])
    assert str(name) in str(caught.value) or repr(name) in str(caught.value)

"""Models with every kind of parameter, label and level, to be stored fitted and not.

`python tests/stored_variants.py tests/saved/version_N/variants` writes them, once for each format.
"""

import datetime as dt
import json
import sys
import unicodedata
import warnings
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import KFold, PredefinedSplit, ShuffleSplit

import wdro_fw as wdro
from example_tables import patients
from wdro_fw import DROClassifier, DRORegressor, GWGLClassifier, GWGLRegressor, Wasserstein

TABLE, Y = patients(36)
NUMBERS = TABLE[["age", "site", "smoker"]].to_numpy(float)
NAMED = pd.DataFrame(NUMBERS, columns=["a", "b", "c"])
THREE = np.arange(36) % 3
TWO = (Y.median() < Y).to_numpy()

NFC, NFD = (unicodedata.normalize(form, "Zoë") for form in ("NFC", "NFD"))
LEVELS = {
    "both": [NFC, NFD, "Day unit", "Day\xa0unit"],
    "one": [NFC, "Day unit", "x", None],
    "code": ["250.1", "01", str(2**60), "true"],
    "number": [250.1, 1, 3, None],
}
NEW_LEVELS = {
    "both": [NFD, NFC, "DAY UNIT", "Day\xa0unit", "Day\u202funit", None],
    "one": [NFD, NFC, "Day\xa0unit", " X", "", "y"],
    "code": ["250.10", "1", str(2**60 + 1), "TRUE", "1_0", "250.1"],
    "number": ["250.10", "01", "3.0", "true", None, "4"],
}
LEVEL_TABLE = pd.DataFrame(
    {name: np.random.default_rng(k).permutation(9 * LEVELS[name]) for k, name in enumerate(LEVELS)}
)
HALVES = pl.DataFrame({"c": [0.1, 2.3, 250.1] * 12}).cast(pl.Float16)
SPANS = pd.DataFrame({"c": [dt.timedelta(int(k)) for k in THREE]}, dtype=object)

# The estimator, then what it is fitted on.
VARIANTS = {
    "levels": (DRORegressor(radius=0.001, categorical=list(LEVELS)), LEVEL_TABLE, Y),
    "levels_knn": (wdro.DROKNNRegressor(3, radius=0.001, categorical=[*LEVELS]), LEVEL_TABLE, Y),
    "half_floats": (DRORegressor(radius=0.001, categorical="c"), HALVES, Y),
    "spans": (DRORegressor(radius=0.001, categorical="c"), SPANS, Y),
    "integer_names": (GWGLRegressor([[7, 8]], 0.01), NAMED.set_axis([7, 8, 9], axis=1), Y),
    "tuple_names": (DRORegressor(), NAMED.set_axis([("a", 1), ("a", 2), ("b", 1)], axis=1), Y),
    "sparse": (
        DRORegressor(wdro.EpsilonInsensitive(np.float32(0.5)), fit_intercept=False),
        sparse.csr_array(NUMBERS),
        Y,
    ),
    "cvxpy": (DRORegressor(ambiguity=wdro.KL(), solver="cvxpy", standardize=False), NUMBERS, Y),
    "variation": (DRORegressor(wdro.Huber(2), wdro.TotalVariation(), 0.01), NUMBERS, Y),
    "polyhedron": (
        DRORegressor(ambiguity=Wasserstein(support=wdro.Polyhedron(-np.eye(3), [0, 0, np.inf]))),
        NUMBERS,
        Y,
    ),
    "box_with_y": (DRORegressor(ambiguity=Wasserstein(support=wdro.Box((0,) * 4))), NUMBERS, Y),
    "nested_norms": (
        DRORegressor(ambiguity=Wasserstein(wdro.Weighted([1, np.inf, 2], wdro.GroupNorm([0, 0])))),
        NUMBERS,
        Y,
    ),
    "overlaps": (GWGLRegressor([range(2), {1, 2}], group_weights=np.array([1, 2])), NUMBERS, Y),
    "series": (
        GWGLRegressor(pd.Series(["u", "u", "v"], list("cba")), group_weights=pd.Series({"u": 2})),
        NAMED,
        Y,
    ),
    "clusters": (GWGLRegressor("cluster", n_groups=2), TABLE, Y),
    "splits": (DRORegressor(radius="cv", cv=list(KFold(2).split(NUMBERS))), NUMBERS, Y),
    "predefined": (DROClassifier(radius="cv", cv=PredefinedSplit(THREE)), NUMBERS, TWO),
    "plugins": (DRORegressor("logcosh", Wasserstein("topk"), solver="native"), NUMBERS, Y),
    "sites": (DROClassifier(ambiguity="subpopulations"), NUMBERS, TWO),
    "flips": (GWGLClassifier(["u", "v", "u"], target_cost=2, class_weight="balanced"), NAMED, TWO),
    "two_scores": (DROClassifier(wdro.Multinomial(), radius=0.01), NUMBERS, TWO * 1.0),
    "three_classes": (DROClassifier(class_weight={0: 2}, radius=0.01), NUMBERS, THREE),
    "detector_singles": (wdro.OutlierDetector(), NUMBERS.astype(np.float32), Y),
    "detector_indicators": (wdro.OutlierDetector(radius="cv"), sparse.csr_array(NUMBERS > 4), Y),
    "knn_singles": (wdro.DROKNNRegressor(99, loss="squared"), NUMBERS.astype(np.float32), Y),
    "refits": (wdro.Prescriber("minimize", DRORegressor(), xi=np.inf), NAMED[["a"]], Y, TWO),
    "limits": (
        wdro.Portfolio(0.001, min_weight=None, max_weight=np.array([0.5, 0.6, 0.7])),
        NUMBERS / 100,
    ),
    "prices": (
        wdro.Newsvendor({"b": 5, "a": 4, "c": 6}, [1, 2, 3], cv=ShuffleSplit(1, random_state=0)),
        NAMED,
    ),
}

RECORDS, STAY = patients(150)
RECORDS["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(150) * 7 % 150, "D")
RECORDS["wait"] = pd.to_timedelta(np.arange(150) % 11, "h")
BENT = STAY + (RECORDS["age"] - RECORDS["age"].median()).abs()
PAIRS = [("age", "noise"), ("day", "weight"), ("site", "noise")]
CROSSED = np.random.default_rng(0).standard_normal((300, 2)).round(2)
ARMS = np.resize(["old", "new"], 300)
SIGNS = np.sign(CROSSED.prod(axis=1))
# What format 1 could not hold.
SINCE_2 = {
    "additive": (
        GWGLRegressor(smooth=True, interactions=PAIRS, monotonic={"wait": 1}, categorical="site"),
        RECORDS,
        BENT,
    ),
    "additive_labels": (
        DROClassifier(smooth=[0], interactions=[(0, 1)]),
        RECORDS[["age", "site"]].to_numpy(float),
        (BENT.median() < BENT).to_numpy(),
    ),
    "detector_additive": (
        wdro.OutlierDetector(loss=wdro.Huber(), smooth="age", categorical="site"),
        RECORDS,
        np.exp(BENT / 10 + (RECORDS["age"] > 60) * np.random.default_rng(0).normal(0, 2, 150)),
    ),
    "knn_additive": (wdro.DROKNNRegressor(5), CROSSED, CROSSED.prod(axis=1) + abs(CROSSED[:, 0])),
    "knn_rare_levels": (
        wdro.DROKNNRegressor(4, radius=1e-4),
        sparse.csr_array(np.column_stack([RECORDS["age"], np.eye(60)[np.arange(150) % 60]])),
        BENT,
    ),
    "pooled_forest": (
        wdro.Prescriber("maximize", costs={"new": 0.1}),
        CROSSED,
        3 * CROSSED[:, 0] + SIGNS * (ARMS == "new"),
        ARMS,
        0.5,
    ),
    "refits_labels": (
        wdro.Prescriber("minimize", DROClassifier()),
        NAMED[["a"]],
        Y > np.median(Y),
        TWO,
    ),
    "policy_tree": (wdro.PolicyTree("minimize", costs={"new": 1}), RECORDS, STAY, ARMS[:150]),
}
# What format 2 could not hold. The last entry of the first is the groups.
SINCE_3 = {
    "worst_group": (GWGLRegressor(ambiguity=wdro.WorstGroup(min_rows=12)), TABLE, Y, None, THREE),
    "cvar": (DROClassifier(ambiguity="cvar", radius=0.3), NUMBERS, TWO),
}
VARIANTS |= SINCE_2 | SINCE_3

DAYS = pd.date_range("2024-03-30", periods=3, unit="ns") + pd.Timedelta(1, "ns")
BERLIN, EAST = ZoneInfo("Europe/Berlin"), dt.timezone(dt.timedelta(hours=5.5))
# Three of each type, in order.
LABELS = {
    **{f"{k}8[{u}]": np.arange(1, 4).astype(f"{k}8[{u}]") for k in "Mm" for u in ("ns", "s", "D")},
    "months": np.array(["2024-01", "2024-02", "2024-03"], ">M8[M]"),
    "fixed bytes": np.array([b"a", b"b", b"\xff"]),
    "strings": np.array(["a", "b", "é"], "T"),
    "long integers": np.array([2**63, 2**63 + 1, 2**63 + 2], np.uint64),
    **{
        name: np.fromiter(labels, object)
        for name, labels in {
            "bytes": [b"a", b"a\0", b"\xff"],
            "complex": [1j, 2j, 3j],
            "decimals": map(Decimal, ["0.1", "1.50", str(2**60 + 1)]),
            "fractions": [Fraction(k, 3) for k in range(3)],
            "identifiers": [UUID(int=k) for k in range(3)],
            "tuples": [("a", dt.date(2024, 1, k)) for k in (1, 2, 3)],
            "dates": DAYS.date,
            "times": [dt.time(k, 0, 0, 5, EAST) for k in range(3)],
            "datetimes": [dt.datetime(2024, 10, 27, k, tzinfo=BERLIN, fold=1) for k in range(3)],
            "timedeltas": [dt.timedelta(k, 1, 1) for k in range(-1, 2)],
            "numpy dates": DAYS.to_numpy(),
            "numpy spans": np.arange(3).astype("m8[ns]"),
            "timestamps": DAYS,
            "zoned timestamps": DAYS.tz_localize(BERLIN),
            "offset timestamps": DAYS.tz_localize(EAST).as_unit("s"),
            "pandas spans": DAYS - DAYS[0].floor("D"),
            "periods": pd.period_range("2024Q1", periods=3, freq="Q-MAR"),
            "bands": pd.cut([1, 2, 3], 3).categories,
            "bands of days": pd.interval_range(DAYS[0], periods=3, closed="left"),
        }.items()
    },
}


def fit(name):
    return refit(name, clone(VARIANTS[name][0]))


def refit(name, model):
    _, *data = VARIANTS[name]
    return model.fit(*data[:-1], groups=data[-1]) if name == "worst_group" else model.fit(*data)


def predictions(name, model):
    X = pd.DataFrame(NEW_LEVELS) if name.startswith("levels") else VARIANTS[name][1]
    with warnings.catch_warnings(action="ignore"):
        if isinstance(model, wdro.Prescriber):
            return np.ravel(model.predict_outcomes(X[:6], return_std=True))
        if isinstance(model, wdro.PolicyTree):
            return 1.0 * (model.predict(X[:30]) == "new")
        if name == "detector_additive":
            return model.outlier_scores(X[:6], VARIANTS[name][2][:6])
        return np.ravel(getattr(model, "decision_function", model.predict)(X[:6]))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True)
    expected = {}
    for name, (template, *_) in VARIANTS.items():
        wdro.save(template, folder / f"{name}.unfitted.wdro")
        model = fit(name)
        model.note_ = {"by": "a user"}
        wdro.save(model, folder / f"{name}.wdro")
        expected[name] = predictions(name, model).tolist()
    (folder / "answers.json").write_text(json.dumps(expected) + "\n")
    if folder.parent.name != "version_1":
        wdro.save(DRORegressor(categorical=LABELS), folder / "labels.unfitted.wdro")

"""The detector's false and true flags: `python benchmarks/outliers.py [tuning]`.

It reports on the tables that had no part in setting the detector's constants, or on those that did.
"""

import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import wdro_fw as wdro
from outlier_tables import SCAN_KINDS, scans, tuning_and_reporting_tables
from planted_errors import LEAST_VALUES, cases
from real_tables import Table

METHODS: tuple[Any, ...] = ("auto", "simple")
FALSE_RATE, TRAINING_SHARE = 0.01, 0.7


def report_scans() -> None:
    for kind in SCAN_KINDS:
        for method in METHODS:
            false, found = [], []
            for seed in range(5):
                data = scans(kind, seed=seed)
                flags = wdro.OutlierDetector(method=method).fit(data.X, data.dose)
                flags = flags.flag(data.X, data.dose)
                false += [flags[rows & ~data.overdose].mean() for rows in data.groups().values()]
                found += [flags[rows & data.overdose].mean() for rows in data.groups().values()]
            print(f"{kind}, {method}: at worst {max(false):.1%} false, {min(found):.0%} found")


def on_raw_table(method: Any, table: Table) -> dict[str, Any]:
    """The rows come shuffled, so the first ones serve for training."""
    X, y, split = table.X, table.y.to_numpy(), int(TRAINING_SHARE * len(table.y))
    detector = wdro.OutlierDetector(method=method)
    flagged = detector.fit(X, y).flag(X, y).mean()
    expected = detector.fit(X[:split], y[:split]).predict(X[split:])
    error, constant = (np.abs(y[split:] - e).mean() for e in (expected, np.median(y[:split])))
    return {
        "flagged": flagged,
        "new rows flagged": detector.flag(X[split:], y[split:]).mean(),
        "error": error / max(constant, 1e-9 * y.std()),
    }


def report_raw_tables(tables: list[Table], measured: list[Table]) -> None:
    for method in METHODS:
        results = pd.DataFrame([on_raw_table(method, t) for t in tables], [t.name for t in tables])
        for some in (results, results.loc[[table.name for table in measured]]):
            print(f"{method}, {len(some)} tables, {(some['flagged'] > 0.05).sum()} above 5%")
            print(some.agg(["median", "max"]).round(4))


def on_planted_errors(table: Table) -> Iterator[dict[str, Any]]:
    """The share of gross errors that is flagged, and that each method finds at one false rate."""
    for case in cases(table):
        result = {"table": table.name, "kind": case.kind, "share": case.share}
        for method in METHODS:
            detector = wdro.OutlierDetector(method=method).fit(case.X, case.y)
            sizes = np.abs(detector.outlier_scores(case.X, case.y))
            bar = np.quantile(sizes[~case.is_wrong], 1 - FALSE_RATE) * (1 + 1e-6)
            result[method] = np.mean(sizes[case.is_gross] > bar)
            if method == "auto":
                result["flagged"] = np.mean(sizes[case.is_gross] > detector.threshold)
        yield result | {"gross": case.is_gross.sum() / case.is_wrong.sum()}


def report_planted_errors(tables: list[Table]) -> None:
    results = pd.DataFrame([result for table in tables for result in on_planted_errors(table)])
    for keys in (["kind", "share"], ["kind"]):
        each = results.groupby([*keys, "table"])[["gross", "flagged", *METHODS]].mean()
        lead = each["auto"] - each["simple"]
        groups = each.assign(ahead=lead > 0.1, behind=lead < -0.1).groupby(keys)
        summary = groups.agg(
            tables=("gross", "size"),
            gross=("gross", "mean"),
            median_flagged=("flagged", "median"),
            mean_flagged=("flagged", "mean"),
            found=("auto", "mean"),
            by_simple=("simple", "mean"),
            ahead=("ahead", "sum"),
            behind=("behind", "sum"),
        )
        print(summary.round(3).to_string())


def main() -> None:
    warnings.simplefilter("ignore")
    report_scans()
    tuning, reporting = tuning_and_reporting_tables()
    tables = tuning if sys.argv[1:] == ["tuning"] else reporting
    measured = [table for table in tables if table.y.nunique() >= LEAST_VALUES]
    report_raw_tables(tables, measured)
    report_planted_errors(measured)


if __name__ == "__main__":
    main()

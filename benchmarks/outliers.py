"""The detector's false and true flags: `python benchmarks/outliers.py [tuning]`.

It reports on the tables that had no part in setting the detector's constants, or on those that did.
"""

import sys
import warnings
from typing import Any

import numpy as np
import pandas as pd

import wdro_fw as wdro
from outlier_tables import SCAN_KINDS, scans, tuning_and_reporting_tables
from real_tables import Table

PLANTED_SHARE, FALSE_RATE, TRAINING_SHARE = 0.04, 0.01, 0.7
ERRORS = ("times 10", "divided by 10", "3 deviations up", "3 deviations down", "another row's")


def report_scans() -> None:
    for kind in SCAN_KINDS:
        for method in ("auto", "simple"):
            false, found = [], []
            for seed in range(5):
                data = scans(kind, seed=seed)
                flags = wdro.OutlierDetector(method=method).fit(data.X, data.dose)
                flags = flags.flag(data.X, data.dose)
                false += [flags[rows & ~data.overdose].mean() for rows in data.groups().values()]
                found += [flags[rows & data.overdose].mean() for rows in data.groups().values()]
            print(f"{kind}, {method}: at worst {max(false):.1%} false, {min(found):.0%} found")


def with_errors(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The response with errors planted, and each row's position in `ERRORS`, or -1."""
    rng = np.random.default_rng(0)
    wrong = np.array([10 * y, y / 10, y + 3 * y.std(), y - 3 * y.std(), rng.permutation(y)])
    rows = rng.choice(y.size, round(PLANTED_SHARE * y.size), replace=False)
    kinds, planted = np.full(y.size, -1), y.copy()
    kinds[rows] = np.arange(rows.size) % len(ERRORS)
    planted[rows] = wrong[kinds[rows], rows]
    return planted, np.where(planted == y, -1, kinds)


def measure(detector: Any, table: Table) -> dict[str, float]:
    """The rows come shuffled, so the first ones serve for training."""
    X, y, split = table.X, table.y.to_numpy(), int(TRAINING_SHARE * len(table.y))
    result = {"flagged": detector.fit(X, y).flag(X, y).mean()}

    expected = detector.fit(X[:split], y[:split]).predict(X[split:])
    error, constant = (np.abs(y[split:] - e).mean() for e in (expected, np.median(y[:split])))
    result["error"] = error / max(constant, 1e-9 * y.std())

    planted, kinds = with_errors(y)
    is_found = found_at_false_rate(detector, X, planted, kinds >= 0)
    for k, name in enumerate(ERRORS):
        result[name] = is_found[kinds == k].mean() if (kinds == k).any() else np.nan
    result["all"] = is_found[kinds >= 0].mean()

    # The hardest case for a detector that adapts to skew: many errors, all on one side.
    is_raised = np.arange(y.size) < PLANTED_SHARE * y.size
    is_found = found_at_false_rate(detector, X, y + 3 * y.std() * is_raised, is_raised)
    return result | {"only up": is_found[is_raised].mean()}


def found_at_false_rate(detector: Any, X: Any, y: np.ndarray, is_wrong: np.ndarray) -> np.ndarray:
    sizes = np.abs(detector.fit(X, y).outlier_scores(X, y))
    return sizes > np.quantile(sizes[~is_wrong], 1 - FALSE_RATE) * (1 + 1e-6)


def report_tables(detector: Any, tables: list[Table]) -> pd.DataFrame:
    results = pd.DataFrame({table.name: measure(detector, table) for table in tables}).T
    flagged, error = results["flagged"], results["error"]
    print(f"{detector}, {len(tables)} tables")
    print(f"    flagged: median {flagged.median():.2%}, {(flagged > 0.05).sum()} tables above 5%")
    print(f"        most: {flagged.nlargest(6).round(3).to_dict()}")
    print(f"    error: median {error.median():.2f}, {(error > 1.5).sum()} tables above 1.5")
    print(f"        most: {error.nlargest(3).round(2).to_dict()}")
    print(f"    found: {results[[*ERRORS, 'all', 'only up']].mean().round(3).to_dict()}")
    return results


def main() -> None:
    warnings.simplefilter("ignore")
    report_scans()
    tuning, reporting = tuning_and_reporting_tables()
    tables = tuning if sys.argv[1:] == ["tuning"] else reporting
    ours, simple = (
        report_tables(wdro.OutlierDetector(method=method), tables)["all"]
        for method in ("auto", "simple")
    )
    print(f"More found in {(ours > simple).sum()} tables, and fewer in {(ours < simple).sum()}")


if __name__ == "__main__":
    main()

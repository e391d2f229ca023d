"""Held-out error of `smooth=True`, against the straight model and gradient boosting.

It prints the tables of docs/additive.md. With `--tuning` it takes the other tables of
`real_tables.py`, on which the constants of the search for knots were set.
"""

import argparse
import warnings
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, mean_absolute_error, root_mean_squared_error
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict

import wdro_fw as wdro
from real_tables import Table, tuning_and_reporting_tables

ERRORS = {"absolute": mean_absolute_error, "squared": root_mean_squared_error, "logistic": log_loss}


def held_out_error(model: Any, X: Any, table: Table, loss: str) -> float:
    folds = (StratifiedKFold if table.has_labels else KFold)(5, shuffle=True, random_state=0)
    method = "predict_proba" if table.has_labels else "predict"
    return float(
        ERRORS[loss](table.y, cross_val_predict(model, X, table.y, cv=folds, method=method))
    )


def ratios(table: Table, loss: str) -> tuple[float, float]:
    """The error of `smooth=True` over that of the straight model, and over that of boosting."""
    kind = wdro.DROClassifier if table.has_labels else wdro.DRORegressor
    texts = list(table.X.select_dtypes(exclude="number"))
    straight, smooth = (
        held_out_error(kind(loss, smooth=flag, categorical=texts), table.X, table, loss)
        for flag in (False, True)
    )
    trees = (
        HistGradientBoostingClassifier(random_state=0)
        if table.has_labels
        else HistGradientBoostingRegressor(f"{loss}_error", random_state=0)
    )
    boosted = held_out_error(trees, table.X.astype(dict.fromkeys(texts, "category")), table, loss)
    return smooth / straight, smooth / boosted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--losses", nargs="+", choices=list(ERRORS), default=list(ERRORS))
    options = parser.parse_args()
    tables = tuning_and_reporting_tables()[not options.tuning]
    warnings.simplefilter("ignore", wdro.LevelWarning)
    warnings.simplefilter("ignore", wdro.ConstantModelWarning)
    for loss in options.losses:
        print(f"\n{loss}\n\n| Table: response | Rows | Over straight | Over boosting |")
        print("|---|--:|--:|--:|")
        found = []
        for table in tables:
            if table.has_labels == (loss == "logistic"):
                found.append(pair := ratios(table, loss))
                cells = f"{table.name} | {len(table.X):,} | {pair[0]:.3f} | {pair[1]:.3f}"
                print(f"| {cells} |", flush=True)
        for name, row in {
            "Median": np.median(found, axis=0).round(3),
            "Median where boosting is within 10x": np.median(
                [pair for pair in found if pair[1] > 0.1], axis=0
            ).round(3),
            "Largest": np.max(found, axis=0).round(3),
            "Tables over 1.03": np.greater(found, 1.03).sum(axis=0),
            "Tables under 0.97": np.less(found, 0.97).sum(axis=0),
        }.items():
            print(f"| {name} | | {row[0]} | {row[1]} |")


if __name__ == "__main__":
    main()

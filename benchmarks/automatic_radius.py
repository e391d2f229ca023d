"""The default radius against the best fixed one: `python benchmarks/automatic_radius.py [tuning]`.

It reports on the tables that had no part in setting the rule's factors, or on those that did.
"""

import sys
import warnings
from typing import Any

import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold

import wdro_fw as wdro
from real_tables import Table, tuning_and_reporting_tables

RADII = np.geomspace(1e-4, 2, 26)


def held_out_losses(kind: Any, table: Table) -> np.ndarray:
    """Over four folds: the mean loss of the default, and then that at each of `RADII`."""
    X, y, folds = table.X, table.y, []
    text = list(X.select_dtypes(exclude=["number", "bool"]))
    splitter = (StratifiedKFold if table.has_labels else KFold)(4, shuffle=True, random_state=0)
    for train, test in splitter.split(X, y):
        model = kind(categorical=text).fit(X.iloc[train], y.iloc[train])
        path = model.path(X.iloc[train], y.iloc[train], radii=RADII)
        task = model._task(X.iloc[test], y.iloc[test], None)
        arguments = (
            task.arguments(s.coef, s.intercept) for s in [model.solution_, *path.solutions]
        )
        folds.append([task.loss_unit * task.loss.value(a).mean() for a in arguments])
    return np.mean(folds, axis=0)


def report(kind: Any, tables: list[Table]) -> None:
    losses = np.array([held_out_losses(kind, table) for table in tables])
    default, best = losses[:, 0], losses[:, 1:].min(axis=1)
    # Two exact fits differ only by the solver's tolerance.
    excess = (default - best) / np.maximum(best, 1e-6 * losses.max(axis=1))
    print(
        f"{kind.__name__}, {len(tables)} tables: {np.median(excess):+.1%} at the median, "
        f"{(excess > 0.02).sum()} above 2%, {(excess > 0.1).sum()} above 10%"
    )
    for k in np.argsort(-excess)[: max((excess > 0.1).sum(), 3)]:
        name, shape = tables[k].name, tables[k].X.shape
        print(f"    {excess[k]:+.1%} {name} {shape}: {default[k]:.4g} against {best[k]:.4g}")


def main() -> None:
    warnings.simplefilter("ignore")
    tuning, reporting = tuning_and_reporting_tables()
    tables = tuning if sys.argv[1:] == ["tuning"] else reporting
    for kind in (wdro.DRORegressor, wdro.GWGLRegressor):
        report(kind, [table for table in tables if not table.has_labels])
    for kind in (wdro.DROClassifier, wdro.GWGLClassifier):
        report(kind, [table for table in tables if table.has_labels])


if __name__ == "__main__":
    main()

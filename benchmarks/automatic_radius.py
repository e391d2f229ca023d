"""The default radius on real tables: `python benchmarks/automatic_radius.py [tuning] [gwgl]`.

Its held-out loss is set beside that of the best fixed radius, the constant model and a
cross-validated ridge. It reports on tables that set no constant of the rule, or with `tuning` on
those that did. With `gwgl` it judges the grouped estimators.
"""

import sys
import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.model_selection import KFold, StratifiedKFold

import wdro_fw as wdro
from real_tables import Table, special_tables, tuning_and_reporting_tables, wide_tables
from wdro_fw.data.matrix import as_dense

# The first gives the constant model.
RADII = np.append(1e6, np.geomspace(16, 2**-17, 22))
# It is added to a log-loss, so that nearly exact fits do not dominate the ratios.
LOG_LOSS_OFFSET = 0.02


class Losses(NamedTuple):
    default: float
    best: float
    constant: float
    ridge: float


def ridge_loss(model: Any, X: Any, y: Any, new_X: Any, new_y: Any) -> float:
    """On the model's own encoding and units, which are better than standardised indicators."""
    center = as_dense(model._matrix(X)).mean(axis=0)
    A, B = ((as_dense(model._matrix(rows)) - center) / model.feature_scale_ for rows in (X, new_X))
    if model.loss == "squared":
        fit = RidgeCV(np.geomspace(1e-6, 1e6, 37)).fit(A, y)
        return float(np.mean((fit.predict(B) - new_y) ** 2))
    if model.loss != "logistic":
        return np.nan
    fit = LogisticRegressionCV(l1_ratios=(0,), scoring="neg_log_loss", max_iter=300).fit(A, y)
    is_true = new_y.to_numpy()[:, None] == fit.classes_
    return float(-np.log(fit.predict_proba(B)[is_true].clip(1e-300)).mean())


def held_out_losses(template: Any, table: Table) -> Losses:
    """Means over four folds."""
    X, y, folds = table.X, table.y, []
    model = clone(template).set_params(categorical=[*X.select_dtypes(exclude=["number", "bool"])])
    rough = clone(model).set_params(solver="native", tol=1e-4, max_iter=60)
    splitter = (StratifiedKFold if table.has_labels else KFold)(4, shuffle=True, random_state=0)
    for train, test in splitter.split(X, y):
        known, new = (X.iloc[train], y.iloc[train]), (X.iloc[test], y.iloc[test])
        fits = [model.fit(*known).solution_, *rough.path(*known, radii=RADII).solutions]
        task = model._task(*new, None)
        arguments = (task.arguments(fit.coef, fit.intercept) for fit in fits)
        losses = [task.loss_unit * task.loss.value(a).mean() for a in arguments]
        folds.append(
            [ridge_loss(model, *known, *new) if hasattr(model, "ambiguity") else np.nan, *losses]
        )
    ridge, default, *fixed = np.mean(folds, axis=0)
    # Two exact fits of a response differ only by the solver's tolerance.
    offset = LOG_LOSS_OFFSET if table.has_labels else 1e-4 * fixed[0]
    return Losses(*(loss + offset for loss in (default, min(fixed), fixed[0], ridge)))


def report(template: Any, tables: list[Table]) -> None:
    found = np.array([held_out_losses(template, table) for table in tables])
    over_best, over_constant, over_ridge = (found[:, :1] / found[:, 1:] - 1).T
    print(
        f"{template}, {len(tables)} tables: {np.median(over_best):+.2%} over the best radius at "
        f"the median, {(over_best > 0.1).sum()} above 10%; at most {over_constant.max():+.1%} over "
        f"the constant; {np.median(over_ridge):+.1%} over ridge at the median, "
        f"{(over_ridge > 0.05).sum()} above 5%, {(over_ridge < -0.05).sum()} below -5%",
        flush=True,
    )
    for k in np.flatnonzero((over_best > 0.1) | (over_constant > 0.03) | (over_ridge > 0.05)):
        print(f"    {tables[k].name} {tables[k].X.shape}: {Losses(*found[k].round(4).tolist())}")


def main() -> None:
    warnings.simplefilter("ignore")
    is_reported = "tuning" not in sys.argv
    tables = tuning_and_reporting_tables()[is_reported] + special_tables()[is_reported]
    tables += wide_tables() if is_reported else []
    models = [wdro.DRORegressor(), wdro.DRORegressor("squared"), wdro.DROClassifier()]
    for model in [wdro.GWGLRegressor(), wdro.GWGLClassifier()] if "gwgl" in sys.argv else models:
        report(model, [t for t in tables if t.has_labels == (model.loss == "logistic")])


if __name__ == "__main__":
    main()

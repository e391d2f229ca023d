"""The worst mean loss of a fitted model against the radius."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from wdro_fw.ambiguity.column_order import in_column_order
from wdro_fw.ambiguity.reweighting import ReweightingBall
from wdro_fw.ambiguity.wasserstein import Wasserstein
from wdro_fw.ambiguity.worst_group import ball_of
from wdro_fw.contracts.ambiguity import AmbiguitySet
from wdro_fw.contracts.forms import PenalisedForm
from wdro_fw.data.arrays import Array
from wdro_fw.data.matrix import as_dense
from wdro_fw.data.row_order import check_rows
from wdro_fw.data.rows import require_in_memory
from wdro_fw.data.weights import check_shares
from wdro_fw.estimators.linear.additive.ball import on_basis
from wdro_fw.estimators.linear.base import LinearDRO
from wdro_fw.estimators.report import Page, Report
from wdro_fw.estimators.stress.case_mix import loss_strata
from wdro_fw.estimators.stress.columns import (
    TARGET,
    ColumnShift,
    own_columns,
    reweighted_columns,
    reweighted_target,
)
from wdro_fw.estimators.stress.losses import RowLoss, row_losses
from wdro_fw.plugins.registry import registry
from wdro_fw.radius.parameter import check_radii, check_radius

RADII = np.array([0, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1])
MOST_PRINTED = 10


@dataclass(frozen=True, repr=False)
class StressTest(Report):
    """What `stress_test` found. `plots.StressDisplay` draws it.

    Attributes
    ----------
    radii : ndarray of shape (n_radii,)
        The radii that were tried.
    losses : ndarray of shape (n_radii,)
        The worst mean loss at each.
    radius : float
        The radius at which the adversary is described.
    mean_loss : float
        The mean loss on the rows as they are, at radius 0.
    worst_loss : float
        The worst mean loss at `radius`.
    columns : list of named tuples
        How the adversary at `radius` changes each column, the largest change first. Each has
        `column` and `size`, and for a divergence the favoured `rows`, their `share` of the data and
        their `worst_share`.
    weights : ndarray of shape (n_rows,) or None
        For a divergence, the adversary's weight on each row at `radius`.
    loss_name, ball_name : str
        What the report calls the loss and the ball.
    y_shifts : list of named tuples
        For a divergence, each class or each fifth of y as `rows`, with its `share`, its
        `worst_share` under `weights`, and their difference as `size`.
    case_mix_losses : ndarray of shape (n_radii,) or None
        For a divergence, the worst mean loss at each radius if only the mix of the features
        changes, and y given X does not. It is an estimate, from a cross-fitted model of the loss.
    case_mix_loss : float or None
        The same at `radius`.
    case_mix_weights : ndarray of shape (n_rows,) or None
        The weight on each row that gives `case_mix_loss`.
    """

    radii: Array
    losses: Array
    radius: float
    mean_loss: float
    worst_loss: float
    columns: list[ColumnShift]
    weights: Array | None = field(repr=False)
    loss_name: str
    ball_name: str
    y_shifts: list[ColumnShift] = field(default_factory=list)
    case_mix_losses: Array | None = None
    case_mix_loss: float | None = None
    case_mix_weights: Array | None = None

    def to_frame(self) -> Any:
        """Convert `columns` to pandas.

        Returns
        -------
        pandas.DataFrame
            A row for each column, the largest change first.
        """
        import pandas as pd

        frame = pd.DataFrame(self.columns, columns=ColumnShift._fields).set_index("column")
        return frame[["size"]] if self.weights is None else frame

    def _page(self) -> Page:
        above = [
            f"Mean {self.loss_name}: {self.mean_loss:.4g} on these rows, and at worst "
            f"{self.worst_loss:.4g} in the {self.ball_name} ball of radius {self.radius:g}."
        ]
        shown, below = self.columns[:MOST_PRINTED], [f"By radius: {self._listed(self.losses)}"]
        if self.case_mix_losses is None:
            rows = [[str(shift.column), f"{shift.size:.3g}"] for shift in shown]
            return Page(above, ["", "mean move, in standard deviations"], rows, below)
        above.append(f"If only the mix of the features changes: at worst {self.case_mix_loss:.4g}.")
        if self.case_mix_loss == self.mean_loss < self.worst_loss:
            above.append("The features do not predict the loss beyond chance, so none is named.")
            shown = []
        else:
            below.append(f"By the features alone: {self._listed(self.case_mix_losses)}")
        rows = [
            [str(shift.column), shift.rows, f"{shift.share:.1%}", f"{shift.worst_share:.1%}"]
            for shift in (*shown, *self.y_shifts)
        ]
        return Page(above, ["", "rows", "their share", "at worst"], rows, below)

    def _listed(self, losses: Array) -> str:
        pairs = zip(self.radii, losses, strict=True)
        return ", ".join(f"{loss:.4g} at {radius:g}" for radius, loss in pairs)


def stress_test(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    ambiguity: str | AmbiguitySet = "kl",
    radius: float = 0.1,
    radii: ArrayLike | None = None,
    loss: RowLoss = None,
) -> StressTest:
    """The exact worst mean loss of any fitted scikit-learn model, over distributions near X and y.

    Give it rows that the fit did not see: on its training rows a flexible model has little loss
    for an adversary to find.

    Parameters
    ----------
    model : estimator
        A fitted scikit-learn regressor or classifier.
    X : array-like or table of shape (n_rows, n_columns)
        The features. Columns of a table that the model does not use are ignored.
    y : array-like of shape (n_rows,)
        The responses or labels.
    sample_weight : array-like of shape (n_rows,), optional
        The weight of each row.
    ambiguity : str or AmbiguitySet, default="kl"
        A divergence ball, such as "kl", "chi2", "tv" or "cvar". For this package's linear models it
        may be a Wasserstein ball: "wasserstein" is the model's own, if it has one.
    radius : float, default=0.1
        The radius at which the adversary is described.
    radii : array-like, optional
        The radii at which the worst loss is found. By default they run from 0 to 1.
    loss : str, Loss or callable, optional
        For a regressor, a name or a `Loss`, by default "absolute". For a classifier, "log" (the
        default if it has probabilities), "brier" or "error". Or a function of y and the predictions
        that gives each row's loss. From a classifier with `predict_proba` it gets probabilities:
        those of `classes_[1]` if there are two classes, and otherwise a column for each. A linear
        model of this package has its own loss as the default.

    Returns
    -------
    StressTest
        The worst loss at each radius, and how the columns and y shift. For a divergence, also the
        worst loss if only the mix of the features changes.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import LinearRegression
    >>> from wdro_fw import stress_test
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = LinearRegression().fit(X[:300], y[:300])
    >>> result = stress_test(model, X[300:], y[300:], radius=0.1)
    >>> round(result.mean_loss), round(result.worst_loss)
    (41, 57)
    """
    check_is_fitted(model)
    require_in_memory(X, "stress_test needs")
    check_rows(X=X, y=y, sample_weight=sample_weight)
    radius, ball = check_radius(radius), registry().find(AmbiguitySet, ambiguity)
    grid = (
        np.union1d(RADII[RADII <= ball.largest_radius], [radius])
        if radii is None
        else check_radii(radii)
    )
    is_own = isinstance(model, LinearDRO) and loss is None
    if isinstance(ball, ReweightingBall):
        if is_own:
            task, name = model._task(X, y, None, by_class=False), _loss_name(model)
            losses = task.loss_unit * task.losses(task.arguments(*model.solution_.linear_model))
        else:
            losses, name = row_losses(model, X, y, loss)
        weight = check_shares(sample_weight, losses.size)
        worst = {r: ball.worst_weights(losses, weight, r) for r in {0.0, radius, *grid.tolist()}}
        values, weights = {r: float(q @ losses) for r, q in worst.items()}, worst[radius]
        columns = reweighted_columns(own_columns(model, X), weight, worst[radius])
        strata = loss_strata(model, X, losses, weight)
        by_mix = {r: values[0.0] + strata.worst_rise(ball, r) for r in worst}
        of_divergence: dict[str, Any] = {
            "y_shifts": reweighted_target(y, is_classifier(model), weight, worst[radius]),
            "case_mix_losses": np.array([by_mix[r] for r in grid]),
            "case_mix_loss": by_mix[radius],
            "case_mix_weights": strata.worst_weights(ball, radius, weight),
        }
    elif isinstance(ball, Wasserstein) and is_own:
        if isinstance(ambiguity, str) and isinstance(ball_of(model.ambiguity_), Wasserstein):
            ball = ball_of(model.ambiguity_)
        else:
            names = model.encoding_.encoded_names if model.encoding_ else None
            ball = on_basis(in_column_order(ball, names), model._layout)
        name, weights, of_divergence = _loss_name(model), None, {}
        values, columns = _transported(model, ball, (X, y, sample_weight), radius, grid)
    else:
        raise ValueError(
            'ambiguity must be a divergence ball, such as "kl". A Wasserstein ball has an exact '
            "worst case only for this package's linear models, with their own loss. For the "
            "worst group, use the model's worst_case."
        )
    curve, columns = np.array([values[r] for r in grid]), sorted(columns, key=lambda s: -s.size)
    found = values[0.0], values[radius], columns, weights
    return StressTest(grid, curve, radius, *found, name, type(ball).__name__, **of_divergence)


def _loss_name(model: LinearDRO) -> str:
    return f"{type(model.loss_).__name__} loss"


def _transported(
    model: LinearDRO, ball: Wasserstein, rows: tuple[Any, Any, Any], radius: float, grid: Array
) -> tuple[dict[float, float], list[ColumnShift]]:
    task, fitted = model._task(*rows, by_class=False), model.solution_.linear_model

    def value(at: float) -> float:
        if isinstance(form := ball.form(task, at), PenalisedForm):
            return form.objective(*fitted)
        return ball.worst_case(task, at, *fitted).expected_loss

    case, data, layout = ball.worst_case(task, radius, *fitted), task.data, model._layout
    units = np.append(data.spread(True), data.target_spread(True))
    origins = np.column_stack([as_dense(data.X[case.origin]), data.y[case.origin]])
    moves = case.weights @ np.abs(case.points - origins) / np.where(units > 0, units, 1)
    spans = pairwise([*layout.term_starts, moves.size])
    columns = [
        ColumnShift(name, float(np.linalg.norm(moves[start:end])))
        for name, (start, end) in zip([*layout.term_names, TARGET], spans, strict=True)
    ]
    return {r: value(r) for r in {0.0, radius, *grid.tolist()}}, columns

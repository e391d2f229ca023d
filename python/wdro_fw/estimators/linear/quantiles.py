"""Many quantiles at once, and prediction intervals."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.model_selection import PredefinedSplit
from sklearn.utils.validation import check_is_fitted

from wdro_fw.ambiguity.wasserstein import Wasserstein
from wdro_fw.ambiguity.worst_group import ball_of
from wdro_fw.contracts.ambiguity import AmbiguitySet
from wdro_fw.contracts.loss import Loss
from wdro_fw.contracts.solver import Settings
from wdro_fw.contracts.task import Task
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.checks import check_floats, check_number
from wdro_fw.data.groups import RowLabels
from wdro_fw.data.row_order import check_rows
from wdro_fw.estimators.docstrings import with_shared_text
from wdro_fw.estimators.linear.calibration import QUANTILES, Calibration, Lines, most_rows
from wdro_fw.estimators.linear.export.rule import Node
from wdro_fw.estimators.linear.regression import DRORegressor, WithAmbiguity
from wdro_fw.estimators.linear.summary import Summary
from wdro_fw.estimators.parameters import (
    AmbiguityLike,
    Columns,
    Folds,
    Interactions,
    Signs,
    SolverLike,
)
from wdro_fw.losses.regression import Pinball
from wdro_fw.modelling.chain import solve_forms
from wdro_fw.modelling.problem import linear_task
from wdro_fw.norms.lp import Lp
from wdro_fw.plugins.registry import registry
from wdro_fw.radius.parameter import Radius, is_automatic
from wdro_fw.radius.splits import Split, check_splittable, folds_of

MOST_QUANTILES = 1000
# A fold's fit only ranks held-out rows, so it needs no finer gap than this.
FOLD_TOLERANCE = 1e-4


@with_shared_text
class DROQuantileRegressor(WithAmbiguity):
    """Robust linear quantiles that never cross, and calibrated prediction intervals.

    As a linear estimator it is the model of the median: that is what `coef_`, `inference`, `path`
    and `worst_case` are about.

    The automatic radius is chosen once, for the median, and scaled to the noise level of each other
    quantile. "cv" or a list searches for each quantile by itself.

    Parameters
    ----------
    quantiles : float or sequence of float, default=(0.05, 0.25, 0.5, 0.75, 0.95)
        The quantiles to fit, each between 0 and 1.
    $ambiguity
    $radius
    $terms
    $categorical
    cv : int, splitter or list of splits, default=5
        The folds that calibrate the intervals, and that choose the radius unless it is a number.
    $solving
    $n_threads
    $n_jobs
    $verbose

    Attributes
    ----------
    estimators_ : list of DRORegressor
        For each of `quantiles`, the fitted model with that pinball loss.
    $regression_model
    $fitted_radius
    $linear_fit
    $columns_seen

    Examples
    --------
    >>> import numpy as np
    >>> from wdro_fw import DROQuantileRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(0, 10, (500, 1))
    >>> y = 2 * X[:, 0] + rng.normal(size=500)
    >>> model = DROQuantileRegressor([0.1, 0.5, 0.9]).fit(X, y)
    >>> model.predict_quantiles([[5.0]]).round()
    array([[ 9., 10., 11.]])
    >>> model.predict_interval([[5.0]], confidence=0.95).round()
    array([[ 8., 12.]])
    """

    def __init__(
        self,
        quantiles: Sequence[float] | float = (0.05, 0.25, 0.5, 0.75, 0.95),
        ambiguity: AmbiguityLike = "wasserstein",
        radius: Radius = "auto",
        *,
        smooth: bool | Columns = False,
        interactions: Interactions = None,
        monotonic: Signs = None,
        categorical: Columns = None,
        cv: Folds = 5,
        standardize: bool = True,
        fit_intercept: bool = True,
        solver: SolverLike = "auto",
        tol: float = 1e-6,
        max_iter: int = Settings.max_iter,
        n_threads: int | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.quantiles = quantiles
        self.ambiguity = ambiguity
        self.radius = radius
        self.smooth = smooth
        self.interactions = interactions
        self.monotonic = monotonic
        self.categorical = categorical
        self.cv = cv
        self.standardize = standardize
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.n_threads = n_threads
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _losses(self) -> list[Loss]:
        """Outer quantiles place knots too: the spread can bend where the median does not."""
        return [Pinball(0.5), Pinball(0.1), Pinball(0.9)]

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit the quantiles, and calibrate the intervals on held-out folds.

        Parameters
        ----------
        X : array-like, sparse matrix or table of shape (n_rows, n_columns)
            The features. A table may have text, dates and empty cells. It may be a Dask collection.
        y : array-like of shape (n_rows,)
            The responses.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row. Whole numbers count as repeated rows, but only distinct rows
            count towards the number that a confidence needs.
        groups : array-like of shape (n_rows,), optional
            Each row's site or period. Whole groups are then held out, so that the intervals are
            calibrated for a new one. A `WorstGroup` takes them as its groups instead.

        Returns
        -------
        self
            The fitted estimator.
        """
        asked = _check_quantiles(self.quantiles)
        check_rows(X=X, y=y, sample_weight=sample_weight, groups=groups)
        check_splittable(X, self.cv, groups)
        features = self._read_features(X, sample_weight)
        takes_groups = registry().find(AmbiguitySet, self.ambiguity).takes_groups
        problem, layout = self._problem(
            features,
            y,
            sample_weight,
            cv=self.cv,
            groups=groups if takes_groups or is_automatic(self.radius) else None,
        )
        task = linear_task(problem).subsample
        if takes_groups and isinstance(self.cv, Integral):
            groups = None
        elif groups is not None:
            groups = RowLabels.read(groups, task.data.n_rows).codes
        splits = self._splits(task, groups)

        shared = {k: v for k, v in self.get_params(deep=False).items() if k != "quantiles"}
        shared = {k: v for k, v in shared.items() if k in DRORegressor._get_param_names()}
        levels = sorted({*asked, *QUANTILES})
        found = problem._for_losses([*map(Pinball, levels)], self.solver, self._settings())
        problems = dict(zip(levels, found, strict=True))
        cv = self.cv if groups is None else splits
        models = {
            q: DRORegressor(Pinball(q), **shared)._solve(own, features, layout, cv, None, False)
            for q, own in problems.items()
        }
        liveliest = max(models, key=lambda q: np.abs(models[q].coef_) @ task.data.spread(True))
        problems[liveliest]._advise(models[liveliest].solution_, self.solver, self._settings())

        three = [models[q] for q in QUANTILES]
        ball = ball_of(problem.ambiguity)
        ball = ball if isinstance(ball, Wasserstein) else Wasserstein(Lp(2))
        calibration = Calibration.learn(
            task, _lines(three), splits, partial(self._refit, three), ball._penalty(task), groups
        )
        self._remember(features)
        self.__dict__.update({k: v for k, v in vars(models[0.5]).items() if k.endswith("_")})
        self.estimators_, self.calibration_ = [models[q] for q in asked], calibration
        return self

    def _splits(self, task: Task, groups: IndexArray | None) -> list[Split]:
        n_rows, cv = task.data.n_rows, self.cv
        if isinstance(cv, Integral) and (count := int(cv)) >= 2:
            if groups is not None and groups.max() > 0:
                # Neighbouring labels go together, so that of periods the first and the last are
                # predicted from one side, as a later one will be.
                cv, groups = PredefinedSplit(groups * count // (groups.max() + 1)), None
            elif groups is None and n_rows == 1:
                return []
            elif groups is None and n_rows > 2 * most_rows(task.data):
                # One split leaves each side more rows than a fold would use.
                is_held_out = np.random.default_rng(0).random(n_rows) < 0.5
                return [(np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out))]
        return folds_of(cv, n_rows, task.data.y, groups)

    def _refit(self, models: list[DRORegressor], task: Task) -> Lines:
        settings = Settings(max(self.tol, FOLD_TOLERANCE), self.max_iter)
        forms = [m.ambiguity_.form(replace(task, loss=m.loss_), m.radius_) for m in models]
        found = [solve_forms([form], self.solver, settings)[0].linear_model for form in forms]
        return np.array([model.coef for model in found]), np.array([m.intercept for m in found])

    @property
    def _fitted_quantiles(self) -> list[float]:
        check_is_fitted(self)
        return [model.loss_.quantile for model in self.estimators_]  # type: ignore[attr-defined]

    def _in_order(self) -> tuple[list[float], Lines]:
        """The quantiles with the median, in rising order."""
        models = {0.5: self, **dict(zip(self._fitted_quantiles, self.estimators_, strict=True))}
        return sorted(models), _lines([models[q] for q in sorted(models)])

    def predict(self, X: Any) -> Array:
        """Predict the median, as `predict_quantiles` gives it.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_columns), or mapping
            The features, or one row as a mapping from columns to cells. A Dask collection gives a
            lazy result.

        Returns
        -------
        ndarray of shape (n_rows,)
            The median for each row.
        """
        levels, lines = self._in_order()
        return self._from_scores(X, partial(_rearranged, levels.index(0.5)), lines)

    def predict_quantiles(self, X: Any) -> Array:
        """Predict every quantile. Where two fits cross, their values change places.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_columns), or mapping
            The features, or one row as a mapping from columns to cells. A Dask collection gives a
            lazy result.

        Returns
        -------
        ndarray of shape (n_rows, n_quantiles)
            One column for each of `quantiles`.
        """
        levels, lines = self._in_order()
        columns = [levels.index(q) for q in self._fitted_quantiles]
        return self._from_scores(X, partial(_rearranged, columns), lines)

    def predict_interval(self, X: Any, confidence: float = 0.9, shift: float = 0) -> Array:
        """Predict an interval that holds y for a given share of new rows.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_columns), or mapping
            The features, or one row as a mapping from columns to cells. A Dask collection gives a
            lazy result.
        confidence : float, default=0.9
            The share of new rows whose interval holds y.
        shift : float, default=0
            That share holds for every distribution within this Wasserstein distance of the held-out
            rows, in the norm and units of the radius.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The lower and the upper end of each interval. Neither is negative unless some y of the
            fit was.
        """
        check_is_fitted(self)
        calibration, shift = self.calibration_, check_number("shift", shift)
        level = calibration.level(check_number("confidence", confidence, 0, 1, "()"))
        lines = calibration.coef, calibration.intercept
        return self._from_scores(X, partial(calibration.interval, level, shift), lines)

    def _rule(self) -> Node:
        raise ValueError(
            "Quantiles that cross change places, so they have no single rule. Export each of "
            "estimators_, and sort their values."
        )

    def summary(self) -> Summary:
        """Describe the fitted model.

        Returns
        -------
        Summary
            The coefficients of each quantile, and the certificate of the median.
        """
        summary, (coef, intercept) = super().summary(), _lines(self.estimators_)
        return replace(
            summary,
            title=f"{type(self).__name__}, with the radius and the certificate of the median",
            coefficients=dict(zip(summary.coefficients, coef.T.tolist(), strict=True)),
            intercept=intercept.tolist(),
            quantiles=self._fitted_quantiles,
        )


def _check_quantiles(given: Any) -> list[float]:
    quantiles = check_floats("quantiles", [given] if np.isscalar(given) else given).tolist()
    if not 0 < len(quantiles) <= MOST_QUANTILES or len(set(quantiles)) < len(quantiles):
        raise ValueError(f"quantiles must be 1 to {MOST_QUANTILES:,} distinct numbers.")
    # So that 0.15 * 3 + 0.05, say, is the median.
    quantiles = [next((k for k in QUANTILES if abs(q - k) < 1e-12), q) for q in quantiles]
    return [check_number("Each of quantiles", q, 0, 1, "()") for q in quantiles]


def _lines(models: Sequence[Any]) -> Lines:
    return np.array([m.coef_ for m in models]), np.array([m.intercept_ for m in models])


def _rearranged(columns: int | list[int], scores: Array) -> Array:
    """Sorting never takes an estimate further from the true quantiles (Chernozhukov et al.)."""
    return np.sort(scores, axis=1)[:, columns]

"""How the linear estimators are fitted."""

from abc import ABC, abstractmethod
from typing import Any, Self

from wdro_fw.ambiguity.worst_group import ball_of
from wdro_fw.contracts.loss import Loss, target_of
from wdro_fw.contracts.solver import Settings
from wdro_fw.data.basis import Curve
from wdro_fw.data.cases import read_cases
from wdro_fw.data.features import Features
from wdro_fw.data.row_order import check_rows
from wdro_fw.estimators.linear.additive.layout import Layout
from wdro_fw.estimators.linear.additive.terms import Terms
from wdro_fw.estimators.linear.bounds import BoundMixin
from wdro_fw.estimators.linear.export.mixin import ExportMixin
from wdro_fw.estimators.linear.inference.mixin import InferenceMixin
from wdro_fw.estimators.linear.units import share_units_of_levels
from wdro_fw.modelling.problem import Problem, RadiusPath, check_settings, linear_task
from wdro_fw.plugins.registry import registry
from wdro_fw.radius.automatic import NO_FOLDS
from wdro_fw.radius.parameter import (
    Radius,
    is_automatic,
    searches_radius,
)


class LinearDRO(InferenceMixin, BoundMixin, ExportMixin, ABC):
    loss: Any
    radius: Radius
    smooth: Any
    interactions: Any
    monotonic: Any
    standardize: bool
    solver: Any
    tol: float
    max_iter: int
    verbose: bool
    cv: Any
    n_jobs: int | None
    _takes_dask = True

    @abstractmethod
    def _ambiguity(self, features: Features, layout: Layout, sample_weight: Any) -> Any:
        """The ambiguity set that the parameters describe, for the columns of the basis."""

    @abstractmethod
    def _check_loss(self, loss: Loss) -> None: ...

    @abstractmethod
    def _publish(self, problem: Problem) -> None:
        """Set the fitted attributes that follow from `solution_`."""

    def _losses(self) -> list[Loss]:
        """The model's loss, and then any others whose fits place knots too."""
        return [registry().find(Loss, self.loss)]

    def _problem(
        self,
        features: Features,
        y: Any,
        sample_weight: Any,
        curves: list[Curve] | None = None,
        **folds: Any,
    ) -> tuple[Problem, Layout]:
        """`folds` are the `cv` and the `groups` that choose the radius."""
        loss, *others = self._losses()
        self._check_loss(loss)
        X, y, weight = read_cases(features.matrix, y, sample_weight, target_of(loss))
        terms = Terms.of(features, self.smooth, self.interactions, self.monotonic)
        layout, constraints = terms.learn(
            lambda: linear_task(
                Problem(
                    loss,
                    (X, y),
                    sample_weight=weight,
                    fit_intercept=self.fit_intercept,
                    n_threads=self.n_threads,
                    feature_names=features.names,
                )
            ),
            others,
            curves,
        )
        weight, class_sizes = self._row_weights(X, y, weight)
        problem = Problem(
            loss,
            (layout.expand(X), y),
            ambiguity=self._ambiguity(features, layout, sample_weight),
            constraints=constraints,
            radius=self.radius,
            sample_weight=weight,
            fit_intercept=self.fit_intercept,
            standardize=self.standardize,
            n_threads=self.n_threads,
            feature_names=layout.coef_names if layout.basis else features.names,
            **folds,
        )
        terms.check_scores(linear_task(problem))
        data = linear_task(problem).data
        if class_sizes is not None:
            data.class_sizes, data.effective_rows = class_sizes, class_sizes.effective_rows
        if self.standardize:
            norm = getattr(ball_of(problem.ambiguity), "norm", None)
            share_units_of_levels(linear_task(problem), layout, norm)
        return problem, layout

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit the model.

        A fit that raises leaves the estimator as it was.

        A Dask collection works with curves, divergence balls and `radius="cv"` too. It needs a
        number of folds as `cv`, and takes no `groups` of rows.

        Parameters
        ----------
        X : array-like, sparse matrix or table of shape (n_rows, n_columns)
            The features. A table may have text, dates and empty cells. It may be a Dask collection.
        y : array-like of shape (n_rows,)
            The responses or labels.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row. Whole numbers count as repeated rows.
        groups : array-like of shape (n_rows,), optional
            Each row's label, such as its site. Whole groups are held out to choose the radius. With
            `ambiguity="worst_group"`, the fit is to the worst of these groups instead.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit(X, y, sample_weight, groups)

    def _fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        advise: bool = True,
        is_draft: bool = False,
        curves: list[Curve] | None = None,
    ) -> Self:
        """Without `advise`, for a model inside another, a constant model gives no warning.

        A draft only prepares another fit, so its automatic radius takes no folds. With
        `curves`, no knots are searched.
        """
        check_rows(X=X, y=y, sample_weight=sample_weight, groups=groups)
        features = self._read_features(X, sample_weight)
        cv = NO_FOLDS if is_draft and is_automatic(self.radius) else self.cv
        problem, layout = self._problem(features, y, sample_weight, curves, cv=cv, groups=groups)
        return self._solve(problem, features, layout, self.cv, groups, advise)

    def _settings(self) -> Settings:
        return check_settings(self.tol, self.max_iter, None)

    def _solve(
        self,
        problem: Problem,
        features: Features,
        layout: Layout,
        cv: Any,
        groups: Any,
        advise: bool,
    ) -> Self:
        task, search, settings = linear_task(problem), None, self._settings()
        data = task.data
        if searches_radius(self.radius):
            search = problem.search_radius(
                cv,
                groups,
                self.solver,
                tol=self.tol,
                max_iter=self.max_iter,
                n_jobs=self.n_jobs,
            )
        solution = problem._solve(self.solver, settings, self.verbose)
        if advise:
            problem._advise(solution, self.solver, settings)
        self._remember(features)
        self.solution_, self.radius_, self.n_iter_ = solution, problem.radius, solution.iterations
        self.radius_search_, self.basis_ = search, layout.basis
        self.n_rows_ = data.rows_used
        self.loss_ = task.loss
        self.ambiguity_ = problem.ambiguity
        self.feature_scale_, self.target_scale_ = data.feature_scale, data.target_scale
        self.feature_spread_ = data.spread(task.fit_intercept) if self.standardize else None
        self._publish(problem)
        return self

    def path(
        self, X: Any, y: Any, sample_weight: Any = None, *, radii: Any = 30, groups: Any = None
    ) -> RadiusPath:
        """Solve for many radii with warm starts, as `Problem.path` does.

        This does not fit the estimator.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_columns)
            The features.
        y : array-like of shape (n_rows,)
            The responses or labels.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row.
        radii : int or array-like, default=30
            The radii, or how many to take on a grid from the constant model down to 0.
        groups : array-like of shape (n_rows,), optional
            Each row's group, for a `WorstGroup`.

        Returns
        -------
        RadiusPath
            A solution for each radius.
        """
        check_rows(X=X, y=y, sample_weight=sample_weight)
        problem, _ = self._problem(
            self._read_features(X, sample_weight), y, sample_weight, groups=groups
        )
        return problem.path(
            radii, self.solver, tol=self.tol, max_iter=self.max_iter, verbose=self.verbose
        )

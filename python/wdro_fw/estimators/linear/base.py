"""What the linear estimators share."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from wdro_fw.contracts.ambiguity import AmbiguitySet, WorstCase
from wdro_fw.contracts.loss import LinkedLoss, Loss, target_of
from wdro_fw.contracts.solver import Settings
from wdro_fw.contracts.task import Task
from wdro_fw.data.arrays import Array, Mask
from wdro_fw.data.basis import Basis
from wdro_fw.data.checks import check_number
from wdro_fw.data.dataset import Dataset, thread_count
from wdro_fw.data.labels import check_known_labels, check_labels, listed
from wdro_fw.data.matrix import as_matrix, linear_scores, view_rows
from wdro_fw.data.partitioned.blocks import Blocks, is_dask, map_rows, read_together
from wdro_fw.data.partitioned.columns import are_dask_columns, lazy_columns
from wdro_fw.data.partitioned.dataset import read_partitions
from wdro_fw.data.partitioned.reader import BlockReader
from wdro_fw.data.row_order import check_rows
from wdro_fw.data.weights import ClassSizes, are_counts, check_sample_weight
from wdro_fw.estimators.linear.additive.layout import Layout
from wdro_fw.estimators.linear.additive.terms import Terms
from wdro_fw.estimators.linear.export.rule import Node, scoring_rule
from wdro_fw.estimators.linear.inference.analysis import analyse, terms_of
from wdro_fw.estimators.linear.inference.design import Design, design_of
from wdro_fw.estimators.linear.inference.partitioned import lazy_design
from wdro_fw.estimators.linear.inference.references import (
    check_baselines,
    preferred_levels,
    with_references_first,
)
from wdro_fw.estimators.linear.inference.result import Inference
from wdro_fw.estimators.linear.inference.selection import selection_frequency
from wdro_fw.estimators.linear.summary import Summary, describe_imputation
from wdro_fw.estimators.linear.units import share_units_of_levels
from wdro_fw.estimators.tabular import Features, TabularEstimator
from wdro_fw.modelling.problem import Problem, RadiusPath, check_settings, linear_task
from wdro_fw.norms.groups import GroupNorm, members_by_label
from wdro_fw.plugins.registry import registry
from wdro_fw.radius.automatic import NO_FOLDS
from wdro_fw.radius.parameter import (
    Radius,
    check_radius,
    is_automatic,
    searches_radius,
)


class LinearDRO(TabularEstimator, ABC):
    loss: Any
    radius: Radius
    smooth: Any
    interactions: Any
    monotonic: Any
    standardize: bool
    fit_intercept: bool
    solver: Any
    tol: float
    max_iter: int
    verbose: bool
    cv: Any
    n_jobs: int | None
    coef_: Array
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

    def _row_weights(
        self, X: Any, y: Any, sample_weight: Any, classes: Any = None
    ) -> tuple[Any, ClassSizes | None]:
        """With class weights included, and then also the sizes of the classes."""
        return sample_weight, None

    def _problem(
        self, features: Features, y: Any, sample_weight: Any, **folds: Any
    ) -> tuple[Problem, Layout]:
        """`folds` are the `cv` and the `groups` that choose the radius."""
        loss, *others = self._losses()
        self._check_loss(loss)
        X, y, weight = read_together(features.matrix, y, sample_weight)
        if not is_dask(X):
            y = target_of(loss).check(y, X.shape[0])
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
            norm = getattr(problem.ambiguity, "norm", None)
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
            Each row's label, such as its site. Whole groups are held out to choose the radius.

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
    ) -> Self:
        """Without `advise`, for a model inside another, a constant model gives no warning.

        A draft only prepares another fit, so its automatic radius takes no folds.
        """
        searches_radius(self.radius, groups)
        check_rows(X=X, y=y, sample_weight=sample_weight, groups=groups)
        features = self._read_features(X, sample_weight)
        cv = NO_FOLDS if is_draft and is_automatic(self.radius) else self.cv
        problem, layout = self._problem(features, y, sample_weight, cv=cv, groups=groups)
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
        self.n_rows_: int | None = data.rows_used
        self.loss_: Loss = task.loss
        self.ambiguity_: AmbiguitySet = problem.ambiguity
        self.feature_scale_, self.target_scale_ = data.feature_scale, data.target_scale
        self.feature_spread_ = data.spread(task.fit_intercept) if self.standardize else None
        self._publish(problem)
        return self

    def path(self, X: Any, y: Any, sample_weight: Any = None, *, radii: Any = 30) -> RadiusPath:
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

        Returns
        -------
        RadiusPath
            A solution for each radius.
        """
        check_rows(X=X, y=y, sample_weight=sample_weight)
        problem, _ = self._problem(self._read_features(X, sample_weight), y, sample_weight)
        return problem.path(
            radii, self.solver, tol=self.tol, max_iter=self.max_iter, verbose=self.verbose
        )

    @property
    def coef_names_(self) -> list[str]:
        """What each coefficient multiplies.

        That is a column, a level, an indicator of empty cells, a piece of a curve, or a product.
        """
        return self._layout.coef_names

    @property
    def _layout(self) -> Layout:
        check_is_fitted(self)
        return Layout(self.n_features_in_, self.encoding_, self.basis_)

    @property
    def feature_importances_(self) -> Array:
        """For each column of X, the length of its coefficients, each times its `feature_spread_`.

        Where that is None, `feature_scale_` serves. An interaction counts for both its columns.
        """
        layout = self._layout
        squares = np.square(np.atleast_2d(self.coef_) * self._spread()).sum(axis=0)
        totals = np.array([squares[own].sum() for own in terms_of(layout).values()])
        for product, total in zip(layout.products, totals[layout.n_columns :], strict=True):
            totals[product.columns] += total
        return np.sqrt(totals[: layout.n_columns])

    def _spread(self) -> Array:
        return self.feature_scale_ if self.feature_spread_ is None else self.feature_spread_

    def _rule(self) -> Node:
        layout = self._layout
        return scoring_rule(layout, self.coef_, self.intercept_, self.loss_, self._class_list())

    def to_json(self) -> str:
        """Export the whole scoring rule, with its encoding, for serving without this package.

        Of a `DROQuantileRegressor`, export each of `estimators_`.

        Returns
        -------
        str
            A JSON document.
        """
        return json.dumps(self._rule(), allow_nan=False)

    def to_sql(
        self,
        dialect: str = "sqlite",
        method: Literal["predict", "decision_function", "predict_proba"] = "predict",
    ) -> str:
        """Export the model as SQL.

        Of a `DROQuantileRegressor`, export each of `estimators_`.

        Parameters
        ----------
        dialect : str, default="sqlite"
            Any dialect of sqlglot.
        method : {"predict", "decision_function", "predict_proba"}, default="predict"
            What to compute. "decision_function" gives the linear score, and "predict_proba" the
            probability of the second of two classes.

        Returns
        -------
        str
            One SQL expression of the table's columns. An array's are called x0, x1 and so on.
        """
        from wdro_fw.estimators.linear.export.sql import as_sql

        return as_sql(self._rule(), dialect, method)

    def _contributions(self, X: Any) -> Array:
        """What each of `_layout.term_names` adds to each row's scores, besides the intercept."""
        return self._layout.contributions(self._matrix(X), self.coef_)

    def summary(self) -> Summary:
        """Describe the fitted model.

        Returns
        -------
        Summary
            The coefficients by name, what was imputed, and the certificate.
        """
        names, solution = self.coef_names_, self.solution_
        columns = self.encoding_.columns if self.encoding_ else []
        return Summary(
            f"{type(self).__name__} with the {type(self.loss_).__name__} loss",
            dict(zip(names, solution.linear_model.coef.T.tolist(), strict=True)),
            np.asarray(solution.intercept).tolist(),
            {column.name: describe_imputation(column) for column in columns if column.empty_cells},
            self.radius_,
            solution,
            self.classes_.tolist() if hasattr(self, "classes_") else None,
            centers=self._layout.centers,
            n_rows=self.n_rows_,
        )

    def inference(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        confidence: float = 0.95,
        reference: Mapping[Any, Any] | None = None,
    ) -> Inference:
        """Estimate the coefficients free of the radius's bias, with intervals and tests.

        The model holds no rows, so it is given them. The estimates are those of its loss and its
        terms with no penalty and no constraint.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_columns)
            The features. For a Dask collection, only the sandwich method is available.
        y : array-like of shape (n_rows,)
            The responses or labels.
        sample_weight : array-like of shape (n_rows,), optional
            Whole numbers count as repeated rows. Other weights count as sampling weights, and so do
            the exposures of a loss with a link.
        groups : array-like of shape (n_rows,), optional
            Labels for rows that are not independent, such as their patient or site. They need the
            rows in memory.
        confidence : float, default=0.95
            The level of the intervals.
        reference : dict, optional
            For some categories, the level to state the others against, as in `{"arm": "placebo"}`.
            By default it is the first in a declared order, or else the commonest, or the first of
            two. The empty level is never the default.

        Returns
        -------
        Inference
            The estimates, their standard errors and intervals, and the tests.
        """
        confidence = check_number("confidence", confidence, 0, 1, "()")
        preferences, stated = preferred_levels(self._layout, X, reference), copy(self)
        if not self.fit_intercept:
            check_baselines(self._layout, preferences, reference)
        elif self.encoding_:
            stated.encoding_ = with_references_first(self.encoding_, preferences)
        read = stated._lazy_design if is_dask(X) else stated._design
        return analyse(
            read(X, y, sample_weight, groups),
            stated._layout,
            stated._matrix,
            self._groups(),
            self._class_list(),
            preferences,
            confidence,
        )

    def selection_frequency(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None
    ) -> dict[Any, float]:
        """Count how often each group of columns is kept in refits on half of the rows.

        It needs a penalty that drops columns, as GWGL's does.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_columns)
            The features.
        y : array-like of shape (n_rows,)
            The responses or labels.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row.
        groups : array-like of shape (n_rows,), optional
            Labels for rows that stay together.

        Returns
        -------
        dict
            For each group of columns, the share of refits that keep it. The commonest come first.
        """
        check_is_fitted(self)
        if not getattr(getattr(self.ambiguity_, "norm", None), "selects_features", False):
            raise ValueError(
                "This model's penalty never drops a column. Use GWGLRegressor or GWGLClassifier, "
                'or Wasserstein(norm="linf").'
            )
        design = self._design(X, y, sample_weight, groups)
        return selection_frequency(design, self.ambiguity_, self.radius_, self._groups())

    def _class_list(self) -> list[Any] | None:
        return listed(self.classes_) if hasattr(self, "classes_") else None

    def _groups(self) -> dict[Any, list[int]]:
        """The coefficients of each group of the penalty, or else of each term."""
        norm = getattr(self.ambiguity_, "norm", None)
        if isinstance(norm, GroupNorm):
            return members_by_label(norm.groups)
        return terms_of(self._layout)

    def _design(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> Design:
        check_rows(X=X, groups=groups)
        task = self._task(X, y, sample_weight)
        weight = check_sample_weight(sample_weight, n_rows := task.data.n_rows)
        labels = None if groups is None else check_labels(groups, n_rows, role="groups")
        # With a link the weights are exposures, which say nothing of repeated rows.
        if isinstance(task.loss, LinkedLoss):
            task.data.effective_rows, weight = float(np.count_nonzero(weight)), np.ones(n_rows)
        counts = weight if are_counts(weight) else np.ones(n_rows)
        return design_of(task, counts, labels)

    def _lazy_design(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> Design:
        has_class_weights = getattr(self, "class_weight", None) is not None
        if groups is not None or (has_class_weights and sample_weight is not None):
            raise ValueError(
                "Inference with groups, or with both class_weight and sample_weight, needs the "
                "rows in memory, not in a Dask collection: compute() a sample of it."
            )
        check_rows(X=X, y=y, sample_weight=sample_weight)
        X, y, weight = read_together(self._blocks(X), y, sample_weight)
        X, classes = self._layout.expand(X), getattr(self, "classes_", None)
        blocks = Blocks.of(X, y, self._row_weights(X, y, weight, classes)[0])
        read = BlockReader(target_of(self.loss_), classes, self.coef_names_)
        data = read_partitions(blocks, read, self.fit_intercept, self.n_threads)
        data.feature_scale, data.target_scale = self.feature_scale_, self.target_scale_
        return lazy_design(Task(self.loss_, data, self.fit_intercept), sample_weight is not None)

    def worst_case(
        self, X: Any, y: Any, sample_weight: Any = None, *, radius: float | None = None
    ) -> WorstCase:
        """Find the distribution near these rows on which the fitted model does worst.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_columns)
            The features.
        y : array-like of shape (n_rows,)
            The responses or labels.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row.
        radius : float, optional
            The size of the ball. By default it is `radius_`.

        Returns
        -------
        WorstCase
            The distribution. Its features are those of `coef_names_`: a table's encoded columns,
            and the pieces of any curves.
        """
        task, solution = self._task(X, y, sample_weight), self.solution_
        radius = self.radius_ if radius is None else check_radius(radius)
        found = self.ambiguity_.worst_case(task, radius, *solution.linear_model)
        return replace(found, classes=getattr(self, "classes_", None))

    def _task(self, X: Any, y: Any, sample_weight: Any, by_class: bool = True) -> Task:
        """Other rows, in the units of the fit."""
        matrix = self._layout.expand(self._matrix(X))
        check_rows(X=X, y=y, sample_weight=sample_weight)
        classes = getattr(self, "classes_", None)
        y = target_of(self.loss_).check(y, matrix.shape[0], classes)
        if by_class:
            sample_weight, _ = self._row_weights(matrix, y, sample_weight, classes)
        if classes is not None:
            check_known_labels(y, classes, sample_weight)
        codes = target_of(self.loss_).encode(y, classes)
        data = Dataset(matrix, codes, sample_weight, n_threads=self.n_threads)
        data.feature_scale, data.target_scale = self.feature_scale_, self.target_scale_
        return Task(self.loss_, data, self.fit_intercept)

    def _from_scores(
        self, X: Any, finish: Callable[[Array], Any], model: tuple[Array, Any] | None = None
    ) -> Any:
        """`finish` of the linear scores. For a Dask collection it is a lazy one of that kind.

        `model` holds other coefficients and intercepts than the estimator's own.
        """
        if "solution_" in vars(self) and (row := self._one_row(X)) is not None:
            coef, intercept = model or (self.coef_, self.intercept_)
            return finish((self.basis_.expand(row) if self.basis_ else row) @ coef.T + intercept)
        layout = self._layout
        model = model or (self.coef_, self.intercept_)
        if is_dask(X):
            predict, blocks = partial(_predict_block, layout.basis, *model, finish), self._blocks(X)
            if not are_dask_columns(blocks):
                return map_rows(predict, blocks)
            example = predict(np.zeros((1, blocks.shape[1])))
            return lazy_columns(predict, "prediction", blocks, example=example)
        # An unknown level adds one number to a score, unless it has interactions. As a row of X it
        # would take one for each level.
        unknown: dict[int, Mask] = {}
        rows = view_rows(layout.expand(self._matrix(X, None if layout.products else unknown)))
        scores = linear_scores(rows, *model, thread_count(self.n_threads))
        for j, is_unknown in unknown.items():
            if is_unknown.any() and (category := layout.category(j)):
                own = model[0][..., layout.starts[layout.value_features(j)]]
                scores[is_unknown] += own @ category.average
        return finish(scores)


def _predict_block(
    basis: Basis | None, coef: Array, intercept: Any, finish: Callable[[Array], Any], X: Any
) -> Any:
    X = as_matrix(X, must_be_finite=True)
    return finish(linear_scores(view_rows(basis.expand(X) if basis else X), coef, intercept, 1))

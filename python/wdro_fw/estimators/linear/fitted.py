"""What a linear estimator knows once it is fitted: its scores, its terms and its worst case."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from wdro_fw.contracts.ambiguity import AmbiguitySet, WorstCase
from wdro_fw.contracts.loss import Loss, target_of
from wdro_fw.contracts.solver import Solution
from wdro_fw.contracts.task import Task
from wdro_fw.data.arrays import Array, Mask
from wdro_fw.data.basis import Basis
from wdro_fw.data.cases import read_cases, read_dataset
from wdro_fw.data.dataset import thread_count
from wdro_fw.data.groups import RowLabels
from wdro_fw.data.labels import listed
from wdro_fw.data.matrix import linear_scores, view_rows
from wdro_fw.data.row_order import check_rows
from wdro_fw.data.rows import predict_rows, require_in_memory, threads_per_call
from wdro_fw.data.weights import ClassSizes
from wdro_fw.estimators.linear.additive.layout import Layout
from wdro_fw.estimators.linear.inference.analysis import terms_of
from wdro_fw.estimators.linear.summary import Summary, describe_imputation
from wdro_fw.estimators.tabular import TabularEstimator
from wdro_fw.radius.parameter import (
    check_radius,
)

# A smaller product is over before a thread could start on a busy core.
FEWEST_SHARED_ENTRIES = 2_000_000


class FittedLinear(TabularEstimator):
    fit_intercept: bool
    coef_: Array
    intercept_: Any
    solution_: Solution
    radius_: float
    basis_: Basis | None
    n_rows_: int | None
    loss_: Loss
    ambiguity_: AmbiguitySet
    feature_scale_: Array
    feature_spread_: Array | None
    target_scale_: float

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

    def _class_list(self) -> list[Any] | None:
        return listed(self.classes_) if hasattr(self, "classes_") else None

    def worst_case(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        radius: float | None = None,
        groups: Any = None,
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
        groups : array-like of shape (n_rows,), optional
            Each row's group, for a `WorstGroup`.

        Returns
        -------
        WorstCase
            The distribution. Its features are those of `coef_names_`: a table's encoded columns,
            and the pieces of any curves.
        """
        require_in_memory(X)
        task, solution = self._task(X, y, sample_weight, groups=groups), self.solution_
        radius = self.radius_ if radius is None else check_radius(radius)
        found = self.ambiguity_.worst_case(task, radius, *solution.linear_model)
        return replace(found, classes=getattr(self, "classes_", None))

    def _row_weights(
        self, X: Any, y: Any, sample_weight: Any, classes: Any = None
    ) -> tuple[Any, ClassSizes | None]:
        """With class weights included, and then also the sizes of the classes."""
        return sample_weight, None

    def _task(
        self, X: Any, y: Any, sample_weight: Any, by_class: bool = True, groups: Any = None
    ) -> Task:
        """Other rows, in the units of the fit."""
        matrix = self._rows(X)
        check_rows(X=X, y=y, sample_weight=sample_weight, groups=groups)
        target, classes = target_of(self.loss_), getattr(self, "classes_", None)
        matrix, y, weight = read_cases(matrix, y, sample_weight, target, classes)
        matrix = self._layout.expand(matrix)
        if by_class:
            weight, _ = self._row_weights(matrix, y, weight, classes)
        options = self.fit_intercept, self.n_threads, self.coef_names_, classes
        data, _ = read_dataset((matrix, y, weight), lambda _: target, *options)
        data.feature_scale, data.target_scale = self.feature_scale_, self.target_scale_
        if groups is not None and self.ambiguity_.takes_groups:
            data.groups = RowLabels.read(groups, data.n_rows)
        return Task(self.loss_, data, self.fit_intercept, feature_names=self.coef_names_)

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
        # An unknown level adds one number to a score, unless it has interactions. As a row of X it
        # would take one for each level.
        unknown: dict[int, Mask] = {}
        matrix = self._rows(X, None if layout.products else unknown)
        shifts = [
            (is_unknown, model[0][..., layout.starts[layout.value_features(j)]] @ category.average)
            for j, is_unknown in unknown.items()
            if is_unknown.any() and (category := layout.category(j))
        ]
        n_threads = threads_per_call(matrix, self.n_threads)
        predict = partial(_predict, layout.basis, model, shifts, finish, n_threads)
        return predict_rows(predict, matrix, "prediction")


def _predict(
    basis: Basis | None,
    model: tuple[Array, Any],
    shifts: list[tuple[Mask, Any]],
    finish: Callable[[Array], Any],
    n_threads: int | None,
    matrix: Any,
) -> Any:
    rows = view_rows(basis.expand(matrix) if basis else matrix)
    threads = thread_count(n_threads) if matrix.size > FEWEST_SHARED_ENTRIES else 1
    scores = linear_scores(rows, *model, threads)
    for is_unknown, shift in shifts:
        scores[is_unknown] += shift
    return finish(scores)

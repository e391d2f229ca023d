"""What the linear estimators share."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from wdro_fw._checks import Array
from wdro_fw.contracts.ambiguity import AmbiguitySet, WorstCase
from wdro_fw.contracts.loss import Loss
from wdro_fw.contracts.task import Task
from wdro_fw.data import Dataset, linear_scores, thread_count, view_rows
from wdro_fw.problem import Problem, RadiusPath
from wdro_fw.registry import registry
from wdro_fw.targets import MATRIX_FORMAT, check_target


class LinearDRO(BaseEstimator, ABC):
    loss: Any
    radius: float | str
    standardize: bool
    fit_intercept: bool
    solver: Any
    tol: float
    max_iter: int
    n_threads: int | None
    verbose: bool

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments unchanged, as scikit-learn requires."""
        for name in self._get_param_names():
            setattr(self, name, arguments[name])

    @abstractmethod
    def _ambiguity(self, n_features: int) -> Any:
        """The ambiguity set that the parameters describe."""

    @abstractmethod
    def _check_loss(self, loss: Loss) -> None: ...

    @abstractmethod
    def _publish(self, problem: Problem) -> None:
        """Set the fitted attributes that follow from `solution_`."""

    def _row_weights(self, y: Any, sample_weight: Any) -> Any:
        return sample_weight

    def _encode(self, y: Any) -> Array:
        return np.asarray(y)

    def _problem(self, X: Any, y: Any, sample_weight: Any) -> Problem:
        loss = registry().find(Loss, self.loss)
        self._check_loss(loss)
        matrix = check_array(X, input_name="X", estimator=self, **MATRIX_FORMAT)
        y = check_target(y, matrix.shape[0], loss)
        return Problem(
            loss,
            (matrix, y),
            ambiguity=self._ambiguity(matrix.shape[1]),
            radius=self.radius,
            sample_weight=self._row_weights(y, sample_weight),
            fit_intercept=self.fit_intercept,
            standardize=self.standardize,
            n_threads=self.n_threads,
            feature_names=getattr(X, "columns", None),
        )

    def _options(self) -> dict[str, Any]:
        return {"tol": self.tol, "max_iter": self.max_iter, "verbose": self.verbose}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. A fit that raises leaves the estimator as it was."""
        problem = self._problem(X, y, sample_weight)
        solution = problem.solve(self.solver, **self._options())
        data = problem.task.data
        validate_data(self, X if hasattr(X, "columns") else data.X, skip_check_array=True)
        self.solution_, self.radius_, self.n_iter_ = solution, problem.radius, solution.iterations
        self.loss_: Loss = problem.task.loss
        self.ambiguity_: AmbiguitySet = problem.ambiguity
        self.feature_scale_, self.target_scale_ = data.feature_scale, data.target_scale
        self._publish(problem)
        return self

    def path(self, X: Any, y: Any, sample_weight: Any = None, *, radii: Any = 30) -> RadiusPath:
        """Solve for many radii with warm starts, as `Problem.path` does. This does not fit."""
        return self._problem(X, y, sample_weight).path(radii, self.solver, **self._options())

    def worst_case(self, X: Any, y: Any, sample_weight: Any = None) -> WorstCase:
        """The distribution within `radius_` of these rows on which the fitted model does worst."""
        task, solution = self._task(X, y, sample_weight), self.solution_
        found = self.ambiguity_.worst_case(task, self.radius_, solution.coef, solution.intercept)
        return replace(found, classes=getattr(self, "classes_", None))

    def _task(self, X: Any, y: Any, sample_weight: Any, by_class: bool = True) -> Task:
        """Other rows, in the units of the fit."""
        check_is_fitted(self)
        matrix = validate_data(self, X, reset=False, **MATRIX_FORMAT)
        y = check_target(y, matrix.shape[0], self.loss_)
        data = Dataset(
            matrix,
            self._encode(y),
            self._row_weights(y, sample_weight) if by_class else sample_weight,
            n_threads=self.n_threads,
            feature_names=getattr(X, "columns", None),
        )
        data.feature_scale, data.target_scale = self.feature_scale_, self.target_scale_
        return Task(self.loss_, data, self.fit_intercept)

    def _scores(self, X: Any) -> Array:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, **MATRIX_FORMAT | {"ensure_all_finite": True})
        return linear_scores(
            view_rows(X), self.coef_, self.intercept_, thread_count(self.n_threads)
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

"""What the decision estimators share."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from wdro_fw.contracts.ambiguity import AmbiguitySet, WorstCase
from wdro_fw.contracts.decision import DecisionTask
from wdro_fw.contracts.part import Builtin
from wdro_fw.contracts.solver import Solution
from wdro_fw.data.arrays import Array
from wdro_fw.data.checks import check_number
from wdro_fw.data.filter_lock import FILTER_LOCK
from wdro_fw.data.frames import as_table
from wdro_fw.data.row_order import check_rows
from wdro_fw.data.samples import check_samples
from wdro_fw.data.tables.encoding import in_order
from wdro_fw.data.weights import check_shares
from wdro_fw.estimators.decisions.items import Items
from wdro_fw.estimators.tabular import TabularEstimator
from wdro_fw.modelling.problem import Problem
from wdro_fw.plugins.registry import registry
from wdro_fw.radius.parameter import SearchedRadius, confidence_in, listed_radii, searches_radius
from wdro_fw.radius.search import RadiusSearch
from wdro_fw.reformulate.expressions.matrices import VECTOR, MatrixPieces, needs_cvxpy

GRID_SIZE = 12


class DecisionEstimator(TabularEstimator, ABC):
    """A decision is a vector, of entries near one, whose loss and constraints are matrices."""

    radius: SearchedRadius
    ambiguity: Any
    cv: Any
    confidence: float | None
    solver: Any
    tol: float
    n_threads: int | None
    n_jobs: int | None

    @abstractmethod
    def _model(self, items: Items) -> MatrixPieces: ...

    @abstractmethod
    def _default_ambiguity(self, samples: Array) -> Any: ...

    @abstractmethod
    def _publish(self, decision: Array) -> Array:
        """Set the fitted attributes of a decision, and return the entries to keep of it."""

    def _check_amounts(self, samples: Array, names: list[Any] | None) -> None:
        """Refuse samples that are of another quantity than the decision's."""

    @abstractmethod
    def _check_no_target(self, y: Any) -> None:
        """Refuse a y that could be the samples, since X would then be features."""

    def _fitted_model(self) -> MatrixPieces:
        """The loss as a function of the entries that were kept."""
        return self._model(self.items_)

    def _ambiguity(self, samples: Array) -> AmbiguitySet:
        given = self._default_ambiguity(samples) if self.ambiguity is None else self.ambiguity
        found: AmbiguitySet = registry().find(AmbiguitySet, given)
        return found

    def _problem(
        self,
        task: DecisionTask,
        items: Items,
        radius: Any = 0,
        in_cvxpy: bool = False,
        **options: Any,
    ) -> Problem:
        """A plugin's ambiguity set and a worst case need the loss in cvxpy."""
        ambiguity = self._ambiguity(task.samples)
        if not needs_cvxpy(task.loss) and (in_cvxpy or not isinstance(ambiguity, Builtin)):
            assert isinstance(task.loss, MatrixPieces)
            task = task.loss.in_cvxpy(task)
        return Problem(
            task.loss,
            task.samples,
            ambiguity=ambiguity,
            radius=radius,
            constraints=task.constraints,
            sample_weight=task.weight,
            n_threads=self.n_threads,
            feature_names=items.names,
            **options,
        )

    def _constrained(self, task: DecisionTask) -> DecisionTask:
        """With any constraints that the matrices cannot hold."""
        return task

    def fit(self, X: Any, y: None = None, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Find the decision with the least worst-case expected loss.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_items)
            One row per observation, and one column per item.
        y : None
            Must be None: the decision uses no features.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row.
        groups : array-like of shape (n_rows,), optional
            Each row's label, such as its site, for the splitter of `radius="cv"`.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_no_target(y)
        check_rows(X=X, sample_weight=sample_weight, groups=groups)
        samples, table, search = check_samples(X, "X"), as_table(X), None
        weight, sizes = check_shares(sample_weight, len(samples)), _mean_sizes(samples)
        items = Items(None if table is None else table.columns, np.where(sizes > 0, sizes, 1))
        task = self._constrained(DecisionTask(self._model(items), samples, weight))
        self._check_amounts(samples, items.names)
        confidence_in(self.radius, self.confidence)
        if not searches_radius(self.radius, groups):
            check_number('radius, unless it is "cv" or a list,', self.radius)
        else:
            search = self._search(samples, weight, items, groups)
        problem = self._problem(task, items, search.best_radius if search else self.radius)
        solution = problem.solve(self.solver, tol=self.tol)
        self.radius_, self.radius_search_ = problem.radius, search
        self.n_features_in_, self.items_ = samples.shape[1], items
        kept = self._publish(vector_of(problem, solution))
        self.solution_ = replace(solution, decisions={VECTOR: kept})
        return self

    def _search(self, samples: Array, weight: Array, items: Items, groups: Any) -> RadiusSearch:
        task = DecisionTask(self._model(items), samples, weight)
        problem = self._problem(task, items, "cv", confidence=self.confidence)
        if (radii := listed_radii(self.radius)) is None and self.confidence is None:
            radii = problem.radii(GRID_SIZE)
        return problem.search_radius(
            self.cv, groups, self.solver, radii=radii, tol=self.tol, n_jobs=self.n_jobs
        )

    def _samples(self, X: Any) -> Array:
        """New rows. A table's columns are matched by name."""
        check_is_fitted(self)
        with FILTER_LOCK:
            if self.items_.names is not None and (table := as_table(X)) is not None:
                X = in_order(table, self.items_.names)
        samples = check_samples(X, "X")
        if samples.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {samples.shape[1]} columns, but the fit had {self.n_features_in_}."
            )
        self._check_amounts(samples, self.items_.names)
        return samples

    def worst_case(self, X: Any, sample_weight: Any = None) -> WorstCase:
        """Find the distribution within `radius_` of these rows on which the decision does worst.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_items)
            The observations. A table's columns are matched by name.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row.

        Returns
        -------
        WorstCase
            The distribution, and the decision's expected loss on it.
        """
        check_rows(X=X, sample_weight=sample_weight)
        samples = self._samples(X)
        weight = check_shares(sample_weight, len(samples))
        task = DecisionTask(self._fitted_model(), samples, weight)
        problem = self._problem(task, self.items_, self.radius_, in_cvxpy=True)
        assert isinstance(problem.task, DecisionTask)
        decisions = {problem.task.variables[0].id: (self.solution_.decisions or {})[VECTOR]}
        return problem.worst_case(replace(self.solution_, decisions=decisions))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags


def _mean_sizes(samples: Array) -> Array:
    """Of each column, without a copy of all the samples."""
    starts = range(0, len(samples), step := 100_000 // samples.shape[1] + 1)
    return np.sum([np.abs(samples[k : k + step]).sum(axis=0) for k in starts], axis=0) / len(
        samples
    )


def vector_of(problem: Problem, solution: Solution) -> Array:
    """The variable of the loss. The user's constraints may have brought others."""
    if len(decisions := solution.decisions or {}) == 1:
        return next(iter(decisions.values()))
    assert isinstance(problem.task, DecisionTask)
    return solution.value(replace(problem.task, constraints=()).variables[0])

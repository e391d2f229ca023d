"""What the decision estimators share."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from wdro_fw._checks import Array, IndexArray, check_floats, some_of
from wdro_fw.contracts.ambiguity import WorstCase
from wdro_fw.contracts.solver import Solution
from wdro_fw.cross_validation import make_splits, search_radius
from wdro_fw.estimators.tabular import TabularEstimator
from wdro_fw.problem import Problem
from wdro_fw.samples import check_samples, check_shares
from wdro_fw.tables.encoding import as_table

GRID_SIZE = 12


class DecisionEstimator(TabularEstimator, ABC):
    """A decision is a vector, which the model states as one cvxpy variable of entries near one."""

    radius: float | str
    ambiguity: Any
    cv: Any
    n_jobs: int | None

    @abstractmethod
    def _model(self, n_columns: int, unit: float) -> tuple[Any, list[Any]]:
        """The loss and the constraints. `unit` is the size of a sample's entries."""

    @abstractmethod
    def _default_ambiguity(self) -> Any: ...

    def _problem(self, samples: Array, weight: Array, unit: float) -> Problem:
        loss, constraints = self._model(samples.shape[1], unit)
        ambiguity = self._default_ambiguity() if self.ambiguity is None else self.ambiguity
        return Problem(
            loss,
            samples,
            ambiguity=ambiguity,
            radius=0,
            constraints=constraints,
            sample_weight=weight,
        )

    def fit(self, X: Any, y: None = None, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """X has one row per observation. `groups` labels the rows for the splitter."""
        samples, search = check_samples(X, "X"), None
        weight, unit = check_shares(sample_weight, len(samples)), float(np.abs(samples).mean() or 1)
        problem = self._problem(samples, weight, unit)
        if isinstance(self.radius, str) and self.radius == "cv":
            splits = make_splits(self.cv, len(samples), None, groups)
            losses_of = partial(self._held_out_losses, samples, weight, unit)
            search = search_radius(problem.radii(GRID_SIZE), splits, losses_of, self.n_jobs)
        problem.radius = search.best_radius if search else self.radius  # type: ignore[assignment]
        self.solution_ = replace(problem.solve(), decisions=None)
        self.radius_, self.radius_search_, self.unit_ = problem.radius, search, unit
        self.n_features_in_, table = samples.shape[1], as_table(X)
        self.columns_ = None if table is None else list(table.columns)
        return self

    def _held_out_losses(
        self,
        samples: Array,
        weight: Array,
        unit: float,
        radii: Array,
        train: IndexArray,
        test: IndexArray,
    ) -> Array:
        problem, losses = self._problem(samples[train], weight[train], unit), []
        for solution in problem.path(radii).solutions:
            with problem.task.deciding(solution.decisions):
                losses.append(problem.task.loss.value(samples[test]))
        return np.asarray(np.average(losses, axis=1, weights=weight[test]))

    def _samples(self, X: Any) -> Array:
        """New rows. A table's columns are matched by name."""
        check_is_fitted(self)
        if self.columns_ is not None and (table := as_table(X)) is not None:
            if missing := [name for name in self.columns_ if name not in table.columns]:
                raise ValueError(f"X lacks columns that the fit used: {some_of(missing)}.")
            X = table[:, [table.columns.index(name) for name in self.columns_]].to_native()
        samples = check_samples(X, "X")
        if samples.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {samples.shape[1]} columns, but the fit had {self.n_features_in_}."
            )
        return samples

    def worst_case(self, X: Any, sample_weight: Any = None) -> WorstCase:
        """The distribution within `radius_` of these rows on which the decision does worst."""
        samples = self._samples(X)
        problem = self._problem(samples, check_shares(sample_weight, len(samples)), self.unit_)
        problem.radius, (variable,) = self.radius_, problem.task.variables
        solution: Solution = self.solution_
        return problem.worst_case(replace(solution, decisions={variable.id: solution.coef}))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags


def per_column(name: str, values: Any, n_columns: int, allow_infinite: bool = False) -> Array:
    """One number for all columns, or one for each."""
    array = check_floats(name, np.atleast_1d(values), allow_infinite=allow_infinite)
    if array.size not in (1, n_columns):
        raise ValueError(f"{name} must be one number, or {n_columns}; got {array.size}.")
    return np.broadcast_to(array, n_columns)

"""What the decision estimators share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from wdro_fw.contracts.ambiguity import AmbiguitySet, WorstCase
from wdro_fw.contracts.decision import DecisionTask
from wdro_fw.contracts.part import Builtin
from wdro_fw.contracts.solver import Solution
from wdro_fw.data.alignment import keyed
from wdro_fw.data.arrays import Array, IndexArray, unmasked
from wdro_fw.data.checks import check_floats, check_number, some_of
from wdro_fw.data.filter_lock import FILTER_LOCK
from wdro_fw.data.row_order import check_rows
from wdro_fw.data.samples import check_samples
from wdro_fw.data.tables.encoding import as_table, in_order
from wdro_fw.data.weights import check_shares
from wdro_fw.estimators.tabular import TabularEstimator
from wdro_fw.modelling.cross_validation import folds_of, search_radius, searches_radius
from wdro_fw.modelling.problem import Problem
from wdro_fw.plugins.registry import registry
from wdro_fw.solvers.programs.matrix_pieces import VECTOR, MatrixPieces

GRID_SIZE = 12


@dataclass(frozen=True)
class Items:
    """The columns of X: their names if it was a table, and the typical size of their entries."""

    names: list[Any] | None
    sizes: Array

    def each(self, name: str, given: Any, allow_infinite: bool = False) -> Array:
        """A parameter that is one number, one for each column, or a mapping from their names."""
        if self.names is not None and isinstance(named := keyed(given, self.names), Mapping):
            if set(named) != set(self.names):
                raise ValueError(
                    f"{name} names {some_of(list(named))}, but X has {some_of(self.names)}."
                )
            given = [named[column] for column in self.names]
        array = check_floats(name, np.atleast_1d(unmasked(given)), allow_infinite=allow_infinite)
        if array.size not in (1, self.sizes.size):
            raise ValueError(f"{name} must be one number, or {self.sizes.size}; got {array.size}.")
        return np.broadcast_to(array, self.sizes.size)


class DecisionEstimator(TabularEstimator, ABC):
    """A decision is a vector, of entries near one, whose loss and constraints are matrices."""

    radius: float | str
    ambiguity: Any
    cv: Any
    n_jobs: int | None

    @abstractmethod
    def _model(self, items: Items) -> MatrixPieces: ...

    @abstractmethod
    def _default_ambiguity(self, samples: Array) -> Any: ...

    @abstractmethod
    def _publish(self) -> None:
        """Set the fitted attributes that follow from `solution_`."""

    @property
    def _decision(self) -> Array:
        assert self.solution_.decisions is not None
        return self.solution_.decisions[VECTOR]

    def _problem(
        self, samples: Array, weight: Array, items: Items, radius: Any = 0, in_cvxpy: bool = False
    ) -> Problem:
        """A plugin's ambiguity set and a worst case need the loss in cvxpy."""
        given = self._default_ambiguity(samples) if self.ambiguity is None else self.ambiguity
        ambiguity = registry().find(AmbiguitySet, given)
        task = DecisionTask(loss := self._model(items), samples, weight)
        if in_cvxpy or not isinstance(ambiguity, Builtin):
            task = loss.in_cvxpy(task)
        return Problem(
            task.loss,
            samples,
            ambiguity=ambiguity,
            radius=radius,
            constraints=task.constraints,
            sample_weight=weight,
            feature_names=items.names,
        )

    def fit(self, X: Any, y: None = None, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """X has one row per observation. `groups` labels the rows for the splitter."""
        check_rows(X=X, sample_weight=sample_weight, groups=groups)
        samples, table, search = check_samples(X, "X"), as_table(X), None
        weight, sizes = check_shares(sample_weight, len(samples)), _mean_sizes(samples)
        items = Items(None if table is None else table.columns, np.where(sizes > 0, sizes, 1))
        if not searches_radius(self.radius, groups):
            check_number('radius, unless it is "cv",', self.radius)
        else:
            splits = folds_of(self.cv, len(samples), None, groups)
            radii = self._problem(samples, weight, items).radii(GRID_SIZE)
            losses_of = partial(self._held_out_losses, samples, weight, items)
            search = search_radius(radii, splits, losses_of, self.n_jobs)
        problem = self._problem(
            samples, weight, items, search.best_radius if search else self.radius
        )
        solution = problem.solve()
        self.solution_ = replace(solution, decisions={VECTOR: _vector(solution)})
        self.radius_, self.radius_search_ = problem.radius, search
        self.n_features_in_, self.items_ = samples.shape[1], items
        self._publish()
        return self

    def _held_out_losses(
        self,
        samples: Array,
        weight: Array,
        items: Items,
        radii: Array,
        train: IndexArray,
        test: IndexArray,
    ) -> Array:
        path, loss = (
            self._problem(samples[train], weight[train], items).path(radii),
            self._model(items),
        )
        losses = [loss.value_at(_vector(solution), samples[test]) for solution in path.solutions]
        return np.asarray(np.average(losses, axis=1, weights=weight[test]))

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
        return samples

    def worst_case(self, X: Any, sample_weight: Any = None) -> WorstCase:
        """The distribution within `radius_` of these rows on which the decision does worst."""
        check_rows(X=X, sample_weight=sample_weight)
        samples = self._samples(X)
        weight = check_shares(sample_weight, len(samples))
        problem = self._problem(samples, weight, self.items_, self.radius_, in_cvxpy=True)
        assert isinstance(problem.task, DecisionTask)
        decisions = {problem.task.variables[0].id: self._decision}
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


def _vector(solution: Solution) -> Array:
    (vector,) = (solution.decisions or {}).values()
    return vector

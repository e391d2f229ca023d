"""The problem builder, on which the estimators sit."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from wdro_fw.ambiguity.constant_model import why_constant
from wdro_fw.ambiguity.relief import relieved
from wdro_fw.ambiguity.wasserstein import Wasserstein
from wdro_fw.contracts.ambiguity import AmbiguitySet, WorstCase
from wdro_fw.contracts.decision import SampleLoss
from wdro_fw.contracts.loss import Loss
from wdro_fw.contracts.solver import Settings, Solution
from wdro_fw.contracts.task import Task
from wdro_fw.data.checks import Array, check_count, check_flag, check_floats, check_number
from wdro_fw.data.partitioned.dataset import PartitionedDataset
from wdro_fw.data.samples import check_shares
from wdro_fw.data.tables.order import check_rows, in_column_order
from wdro_fw.exceptions import ConstantModelWarning
from wdro_fw.modelling.dispatch import solve_decisions, solve_predictions
from wdro_fw.modelling.progress import progress_bar
from wdro_fw.modelling.tasks import decision_task, read_rows, use_standard_units
from wdro_fw.plugins.registry import registry

LARGEST_RADIUS = 1e100


def check_radius(radius: Any) -> float:
    return check_number(
        'radius, unless it is to be chosen ("auto" or "cv"),', radius, 0, LARGEST_RADIUS, "[]"
    )


def _check_radii(radii: Any) -> Array:
    if len(radii) == 0:
        raise ValueError("radii must not be empty.")
    return np.array([check_radius(radius) for radius in check_floats("radii", radii).tolist()])


@dataclass(frozen=True)
class RadiusPath:
    """One solution per radius. `coefs`, `intercepts` and `objectives` stack them."""

    radii: Array
    solutions: list[Solution]

    @property
    def coefs(self) -> Array:
        return np.array([solution.coef for solution in self.solutions])

    @property
    def intercepts(self) -> Array:
        return np.array([solution.intercept for solution in self.solutions])

    @property
    def objectives(self) -> Array:
        return np.array([solution.objective for solution in self.solutions])


class Problem:
    """Minimise the worst expected loss of a linear model, or of a decision, over an ambiguity set.

    Parameters
    ----------
    loss : the name or object of a prediction loss; or a `MaxAffine`, `MinAffine` or `ConvexLoss`.
    data : for a prediction, (X, y), where X is an array, a SciPy sparse matrix or a Dask
        collection, and is read in place where possible. For a decision, an (N, m) array of samples.
    ambiguity : a registered name or an object.
    radius : a distance. For a prediction it may be "auto".
    constraints : for a decision, cvxpy constraints on its variables. For a prediction, functions
        from the cvxpy vector of coefficients to constraints, such as `lambda coef: coef >= 0`; with
        several classes they get one row per class.
    standardize : measure distances in standard deviations of each column, and of a response.
    n_threads : by default the cores that the process may use, capped by OMP_NUM_THREADS.
    feature_names : for error messages; by default a table's own.
    """

    def __init__(
        self,
        loss: Any,
        data: Any,
        *,
        ambiguity: Any = "wasserstein",
        radius: float | str = "auto",
        constraints: Any = (),
        sample_weight: Any = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        n_threads: int | None = None,
        feature_names: Sequence[str] | None = None,
    ) -> None:
        self.ambiguity: AmbiguitySet = registry().find(AmbiguitySet, ambiguity)
        self._radius = (
            None if isinstance(radius, str) and radius == "auto" else check_radius(radius)
        )
        self._chosen_radius: float | None = None
        is_many = isinstance(constraints, Iterable)
        constraints = tuple(constraints) if is_many else (constraints,)
        self._is_decision = isinstance(loss, SampleLoss)
        #: The sorted labels, for a classification loss. Of two, the second is coded +1.
        self.classes = None
        self.task: Any
        is_pair = not self._is_decision and isinstance(data, tuple | list) and len(data) == 2
        table = data[0] if is_pair else data
        self._labelled_rows = table if hasattr(table, "iloc") else None
        columns = getattr(table, "columns", None) if feature_names is None else feature_names
        self.ambiguity = in_column_order(self.ambiguity, columns)
        if self._is_decision:
            if check_flag("standardize", standardize):
                raise ValueError("standardize applies only to a prediction; use a Weighted norm.")
            self.task = decision_task(loss, data, sample_weight, constraints)
            return

        fit_intercept = check_flag("fit_intercept", fit_intercept)
        if not all(map(callable, constraints)):
            raise ValueError(
                "constraints must be functions of the coefficients, such as lambda coef: coef >= 0."
            )
        loss, dataset, self.classes = read_rows(
            registry().find(Loss, loss),
            data,
            sample_weight,
            fit_intercept,
            n_threads,
            feature_names,
        )
        if check_flag("standardize", standardize):
            use_standard_units(dataset, loss, fit_intercept)
        self.task = Task(loss, dataset, fit_intercept, constraints)

    @property
    def radius(self) -> float:
        """The radius as a number, also where "auto" was given. Finding that may take a solve."""
        if self._radius is not None:
            return self._radius
        if self._is_decision:
            raise ValueError("A decision has no automatic radius: pass a number as radius.")
        if self._chosen_radius is None:
            self._chosen_radius, _ = self._choose_radius(
                partial(self._at, "auto", Settings(), False)
            )
        return self._chosen_radius

    @radius.setter
    def radius(self, radius: float) -> None:
        self._radius = check_radius(radius)

    def reweighted(self, sample_weight: Any) -> Self:
        """The same problem in the same units, with other weights on its rows."""
        check_rows(X=self._labelled_rows, sample_weight=sample_weight)
        other = copy(self)
        if self._is_decision:
            other.task = replace(
                self.task, weight=check_shares(sample_weight, self.task.weight.size)
            )
        else:
            other.task = replace(self.task, data=self.task.data.reweighted(sample_weight))
            other._chosen_radius = None
        return other

    def solve(
        self,
        solver: Any = "auto",
        *,
        tol: float = 1e-6,
        max_iter: int = Settings.max_iter,
        verbose: bool = False,
    ) -> Solution:
        """Solve to a relative gap of `tol`. Any status but "optimal" comes with a warning.

        A decision's variables are left with their values.
        """
        settings = _check_settings(tol, max_iter)
        solution = self._solve(solver, settings, verbose)
        if self._is_decision:
            for variable in self.task.variables:
                variable.save_value(solution.value(variable).copy())
        elif solution.status == "optimal":
            solve = partial(self._at, solver, settings, False)
            if message := why_constant(self.task, self.radius, solution, solve):
                warnings.warn(message, ConstantModelWarning, stacklevel=2)
        return solution

    def path(
        self,
        radii: Any = 30,
        solver: Any = "auto",
        *,
        tol: float = 1e-6,
        max_iter: int = Settings.max_iter,
        verbose: bool = False,
    ) -> RadiusPath:
        """Solve for many radii, each started from its neighbour's solution.

        A count gives the grid of `Problem.radii`. A list is answered in its own order.
        """
        settings = _check_settings(tol, max_iter)
        grid = _check_radii(radii) if np.ndim(radii) else self.radii(radii, solver)
        order = np.argsort(-grid, kind="stable")
        found = self._along(solver, settings, verbose, grid[order])
        solutions = [found[k] for k in np.argsort(order)]
        for radius, solution in zip(grid, solutions, strict=True):
            _warn_unless_optimal(solution, radius, tol)
        return RadiusPath(grid, solutions)

    def worst_case(self, solution: Solution | None = None) -> WorstCase:
        """The distribution on which a solution does worst. Without one, the problem is solved."""
        if isinstance(getattr(self.task, "data", None), PartitionedDataset):
            raise ValueError(
                "The worst case is as large as the data: pass rows that are in memory."
            )
        solution = solution or self.solve()
        if self._is_decision:
            with self.task.deciding(solution.decisions or {}):
                return self.ambiguity.decision_worst_case(self.task, self.radius)
        found = self.ambiguity.worst_case(self.task, self.radius, solution.coef, solution.intercept)
        return replace(found, classes=self.classes)

    def radii(self, count: int = 30, solver: Any = "auto") -> Array:
        """A geometric grid down from the radius at which the coefficients vanish, and then 0.

        For a smooth penalty it starts where they nearly vanish, and for a decision at the spread
        of the samples.
        """
        count = check_count("radii, unless a list,", count)
        if self._is_decision:
            top, bottom = self.ambiguity.decision_path_ends(self.task)
        else:
            solve = partial(self._at, solver, Settings(), False)
            top, bottom = self.ambiguity.path_ends(self.task, solve)
        return np.append(np.geomspace(top, bottom, count - 1), 0)

    def _solve(self, solver: Any, settings: Settings, verbose: bool) -> Solution:
        """At the problem's own radius. The solves that choose "auto" end with the answer."""
        solve = partial(self._at, solver, settings, verbose)
        if self._radius is None and not self._is_decision:
            self._chosen_radius, solution = self._choose_radius(solve)
        else:
            solution = solve(self.radius)
        _warn_unless_optimal(solution, self.radius, settings.tol)
        return solution

    def _choose_radius(self, solve: Callable[[float], Solution]) -> tuple[float, Solution]:
        radius = self.ambiguity.auto_radius(self.task)
        if isinstance(self.ambiguity, Wasserstein):
            return relieved(radius, partial(self.ambiguity.form, self.task), solve)
        return radius, solve(radius)

    def _at(self, solver: Any, settings: Settings, verbose: bool, radius: float) -> Solution:
        return self._along(solver, settings, verbose, np.array([radius]))[0]

    def _along(
        self, solver: Any, settings: Settings, verbose: bool, radii: Array
    ) -> list[Solution]:
        solve = solve_decisions if self._is_decision else solve_predictions
        with progress_bar(radii.size, settings.tol) if verbose else nullcontext() as report:
            return solve(self.task, self.ambiguity, radii, solver, replace(settings, report=report))


def _check_settings(tol: Any, max_iter: Any) -> Settings:
    return Settings(check_number("tol", tol, 0, 1, "()"), check_count("max_iter", max_iter))


def _warn_unless_optimal(solution: Solution, radius: float, tol: float) -> None:
    if solution.status == "optimal":
        return
    if solution.status == "no_minimizer":
        message = (
            f"No minimiser exists at radius {radius:.3g}: the classes are separable, wholly or in "
            "part, so the loss keeps falling as the coefficients grow. Use a larger radius, at "
            "order 1 and with every feature penalised."
        )
    else:
        gap = "unknown" if solution.gap is None else f"{solution.gap:.2g}"
        if solution.status == "iteration_limit":
            advice = "Raise max_iter."
        elif solution.decisions is None:
            advice = "Check for nearly collinear columns."
        else:
            advice = "Restate the problem in units that bring its numbers closer together."
        message = (
            f"The {solution.solver} solver ended with the status {solution.status!r} at radius "
            f"{radius:.3g}. The relative gap is {gap}, and tol is {tol:g}. {advice}"
        )
    warnings.warn(message, ConvergenceWarning, stacklevel=4)

"""The problem builder, on which the estimators sit."""

import math
import time
import warnings
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from wdro_fw.ambiguity.column_order import in_column_order
from wdro_fw.contracts.ambiguity import AmbiguitySet, WorstCase
from wdro_fw.contracts.decision import DecisionTask, SampleLoss
from wdro_fw.contracts.loss import Loss
from wdro_fw.contracts.solver import Settings, Solution, Solver
from wdro_fw.contracts.task import Task
from wdro_fw.data.arrays import Array, LabelArray
from wdro_fw.data.checks import check_count, check_flag, check_number
from wdro_fw.data.row_order import check_rows
from wdro_fw.losses.of_samples import Written
from wdro_fw.modelling.cross_validation import (
    Radius,
    RadiusSearch,
    check_radii,
    check_radius,
    listed_radii,
    searches_radius,
)
from wdro_fw.modelling.decision import Decision
from wdro_fw.modelling.posed import Evaluation, PosedTask
from wdro_fw.modelling.prediction import Prediction
from wdro_fw.modelling.progress import progress_bar
from wdro_fw.plugins.registry import registry
from wdro_fw.plugins.workers import in_parallel
from wdro_fw.solvers.programs.matrix_pieces import MatrixPieces

COUNT_NAME = "radii, unless a list,"


@dataclass(frozen=True)
class RadiusPath:
    """One solution per radius.

    `objectives` stacks their objectives, and `coefs` and `intercepts` those of linear models.
    """

    radii: Array
    solutions: list[Solution]

    @property
    def coefs(self) -> Array:
        return np.array([solution.linear_model.coef for solution in self.solutions])

    @property
    def intercepts(self) -> Array:
        return np.array([solution.linear_model.intercept for solution in self.solutions])

    @property
    def objectives(self) -> Array:
        return np.array([solution.objective for solution in self.solutions])


class Problem:
    """Minimise the worst expected loss of a linear model, or of a decision, over an ambiguity set.

    Parameters
    ----------
    loss : the name or object of a prediction loss; or for a decision a cvxpy expression, which may
        hold an `Uncertain`, or a `SampleLoss` such as `MaxAffine`, or a plugin's name for one.
    data : for a prediction, (X, y), where X is an array, a SciPy sparse matrix or a Dask
        collection, and is read in place where possible. For a decision, an (N, m) array of samples.
    ambiguity : a registered name or an object.
    radius : a distance; or "cv", or a list of distances, to choose it on held-out rows. For a
        prediction it may be "auto".
    constraints : for a decision, cvxpy constraints on its variables, and bounds on an
        `expectation`, a `cvar` or a `probability`. For a prediction, functions from the cvxpy
        vector of coefficients to constraints, such as `lambda coef: coef >= 0`; with several
        classes they get one row per class.
    cv, groups : for "cv", a number of folds or any splitter, and each row's label for it.
    standardize : measure distances in standard deviations of each column, and of a response.
    n_threads : by default the cores that the process may use, capped by OMP_NUM_THREADS.
    feature_names : for error messages; by default a table's own.
    """

    def __init__(
        self,
        loss: object,
        data: object,
        *,
        ambiguity: str | AmbiguitySet = "wasserstein",
        radius: Radius = "auto",
        constraints: object = (),
        sample_weight: object = None,
        cv: object = 5,
        groups: object = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        n_threads: int | None = None,
        feature_names: Sequence[str] | None = None,
    ) -> None:
        self.ambiguity: AmbiguitySet = registry().find(AmbiguitySet, ambiguity)
        self._cv, self._is_searched = cv, searches_radius(radius, groups)
        is_chosen = self._is_searched or (isinstance(radius, str) and radius == "auto")
        self._radius, self._listed = (
            None if is_chosen else check_radius(radius),
            listed_radii(radius),
        )
        self._chosen_radius: float | None = None
        self._search: RadiusSearch | None = None
        given = tuple(constraints) if isinstance(constraints, Iterable) else (constraints,)
        self._posed: PosedTask
        if isinstance(loss, str) and loss in registry().entries[SampleLoss]:
            loss = registry().find(SampleLoss, loss)
        if isinstance(loss, SampleLoss | Real) or hasattr(loss, "is_dcp"):
            if check_flag("standardize", standardize):
                raise ValueError("standardize applies only to a prediction; use a Weighted norm.")
            self._posed = _decision(loss, data, sample_weight, given, n_threads)
        else:
            found: Loss = registry().find(Loss, loss)
            options = fit_intercept, standardize, n_threads, feature_names
            self._posed = Prediction.of(found, data, sample_weight, given, *options)
        table = self._posed.table_in(data)
        self._note_rows(table, groups)
        columns = getattr(table, "columns", None) if feature_names is None else feature_names
        self.ambiguity = in_column_order(self.ambiguity, columns)

    def _note_rows(self, table: object, groups: object) -> None:
        check_rows(X=table, groups=groups)
        self._labelled_rows, self._groups = table if hasattr(table, "iloc") else None, groups

    @property
    def task(self) -> Task | DecisionTask:
        return self._posed.task

    @property
    def classes(self) -> LabelArray | None:
        """The sorted labels, for a classification loss. Of two, the second is coded +1."""
        return self._posed.classes

    @property
    def radius(self) -> float:
        """The radius as a number, also where it was to be chosen. That may take many solves."""
        if self._radius is not None:
            return self._radius
        if search := self.radius_search:
            return search.best_radius
        if self._chosen_radius is None:
            solve = partial(self._at, "auto", Settings(), False)
            self._chosen_radius, _ = self._posed.choose_radius(self.ambiguity, solve)
        return self._chosen_radius

    @radius.setter
    def radius(self, radius: float) -> None:
        self._radius = check_radius(radius)

    @property
    def radius_search(self) -> RadiusSearch | None:
        """With radius="cv", the held-out results of each radius that was tried."""
        if self._is_searched and self._search is None:
            self.search_radius(self._cv, self._groups)
        return self._search

    def search_radius(
        self,
        cv: object = 5,
        groups: object = None,
        solver: str | Solver = "auto",
        *,
        radii: ArrayLike | None = None,
        tol: float = 1e-6,
        max_iter: int = Settings.max_iter,
        n_jobs: int | None = None,
    ) -> RadiusSearch:
        """Cross-validate these radii, or the default ones, with one warm-started path per fold.

        A problem with radius="cv" then takes the best of them.
        """
        posed, settings = self._posed, check_settings(tol, max_iter, None)
        splits, radii = posed.splits(cv, groups), self._listed if radii is None else radii
        grid = (
            posed.radii_to_try(partial(self.radii, solver=solver))
            if radii is None
            else check_radii(radii)
        )
        grid = -np.sort(-grid)
        jobs = (partial(posed.fold, self.ambiguity, grid, s, solver, settings) for s in splits)
        folds = in_parallel(n_jobs, jobs)
        for fold in folds:
            for radius, found in zip(grid, fold, strict=True):
                if found and found[0].status != "approximate":
                    _warn_unless_optimal(found[0], radius, tol, posed.advice)
        search = RadiusSearch.of_folds(grid, folds, posed.risks)
        if not search.is_reliable.any():
            warnings.warn(
                "At no radius did the uncertain constraints hold on the held-out samples. The "
                f"largest feasible one is {search.best_radius:.3g}. More samples would help.",
                stacklevel=2,
            )
        self._search = search if self._is_searched else None
        return search

    def with_samples(
        self, data: object, sample_weight: object = None, groups: object = None
    ) -> Self:
        """The same problem on other data. A decision's expressions are not compiled again.

        A table's columns are matched by name. A radius that was to be chosen is chosen anew.
        """
        other = self._with(self._posed.with_data(data, sample_weight))
        other._note_rows(other._posed.table_in(data), groups)
        return other

    def _with(self, posed: PosedTask) -> Self:
        other = copy(self)
        other._posed, other._chosen_radius, other._search = posed, None, None
        return other

    def _for_losses(
        self, losses: Sequence[Loss], solver: str | Solver, settings: Settings
    ) -> list[Self]:
        """The same prediction for losses that differ little from one to the next.

        They share the data, and each one's first solve starts from that of the one before.
        """
        posed = self._posed
        assert isinstance(posed, Prediction)
        found = posed.for_losses(losses, self.ambiguity, self._radius, solver, settings)
        return [self._with(each) for each in found]

    def evaluate(
        self, solution: Solution, held_out: object, sample_weight: object = None
    ) -> Evaluation:
        """The loss of a solution on other data, and how often each uncertain constraint fails."""
        return self._posed.evaluate(solution, held_out, sample_weight)

    def second_stage(self, solution: Solution, samples: object) -> dict[object, Array]:
        """For each variable of a `Recourse`, its best value for each of these samples."""
        if isinstance(posed := self._posed, Decision) and (
            actions := posed.second_stage(solution, posed.read(samples, None)[0])
        ):
            return actions
        raise ValueError("The problem has no Recourse.")

    def reweighted(self, sample_weight: object) -> Self:
        """The same problem in the same units, with other weights on its rows."""
        check_rows(X=self._labelled_rows, sample_weight=sample_weight)
        return self._with(self._posed.reweighted(sample_weight))

    def solve(
        self,
        solver: str | Solver = "auto",
        *,
        tol: float = 1e-6,
        max_iter: int = Settings.max_iter,
        time_limit: float | None = None,
        verbose: bool = False,
    ) -> Solution:
        """Solve to a relative gap of `tol`. Any status but "optimal" comes with a warning.

        `solver` is "auto", a solver, a registered name, or one of cvxpy's backends such as "SCS".
        After `time_limit` seconds, the best answer so far is returned with its gap. A decision's
        variables are left with their values.
        """
        if self._radius is None and self._is_searched and self._search is None:
            self.search_radius(self._cv, self._groups, solver, tol=tol, max_iter=max_iter)
        settings = check_settings(tol, max_iter, time_limit)
        solution = self._solve(solver, settings, verbose)
        self._advise(solution, solver, settings)
        return solution

    def _advise(self, solution: Solution, solver: str | Solver, settings: Settings) -> None:
        self._posed.warn_of(self.ambiguity, self.radius)
        self._posed.publish(solution, self.radius, partial(self._at, solver, settings, False))

    def path(
        self,
        radii: int | ArrayLike = 30,
        solver: str | Solver = "auto",
        *,
        tol: float = 1e-6,
        max_iter: int = Settings.max_iter,
        time_limit: float | None = None,
        verbose: bool = False,
    ) -> RadiusPath:
        """Solve for many radii, each started from its neighbour's solution.

        A count gives the grid of `Problem.radii`. A list is answered in its own order.
        """
        settings = check_settings(tol, max_iter, time_limit)
        grid = (
            check_radii(radii)
            if np.ndim(radii)
            else self.radii(check_count(COUNT_NAME, radii), solver)
        )
        order = np.argsort(-grid, kind="stable")
        found = self._along(solver, settings, verbose, grid[order])
        solutions = [found[k] for k in np.argsort(order)]
        for radius, solution in zip(grid, solutions, strict=True):
            _warn_unless_optimal(solution, radius, tol, self._posed.advice)
        return RadiusPath(grid, solutions)

    def worst_case(self, solution: Solution | None = None) -> WorstCase:
        """The distribution on which a solution does worst. Without one, the problem is solved."""
        return self._posed.worst_case(
            self.ambiguity, lambda: (solution or self.solve(), self.radius)
        )

    def radii(self, count: int = 30, solver: str | Solver = "auto") -> Array:
        """A geometric grid down from the radius at which the coefficients vanish, and then 0.

        For a smooth penalty it starts where they nearly vanish, and for a decision at the spread
        of the samples.
        """
        count = check_count(COUNT_NAME, count)
        solve = partial(self._at, solver, Settings(), False)
        top, bottom = self._posed.path_ends(self.ambiguity, solve)
        return np.append(np.geomspace(top, bottom, count - 1), 0)

    def _solve(self, solver: str | Solver, settings: Settings, verbose: bool) -> Solution:
        """At the problem's own radius. The solves that choose "auto" end with the answer."""
        solve = partial(self._at, solver, settings, verbose)
        if self._radius is None and not self._is_searched:
            self._chosen_radius, solution = self._posed.choose_radius(self.ambiguity, solve)
        else:
            solution = solve(self.radius)
        _warn_unless_optimal(solution, self.radius, settings.tol, self._posed.advice)
        return solution

    def _at(
        self, solver: str | Solver, settings: Settings, verbose: bool, radius: float
    ) -> Solution:
        return self._along(solver, settings, verbose, np.array([radius]))[0]

    def _along(
        self, solver: str | Solver, settings: Settings, verbose: bool, radii: Array
    ) -> list[Solution]:
        with progress_bar(radii.size, settings.tol) if verbose else nullcontext() as report:
            return self._posed.solve_along(
                self.ambiguity, radii, solver, replace(settings, report=report)
            )


def _decision(
    loss: object, data: object, weight: object, constraints: Sequence[object], n_threads: int | None
) -> Decision:
    if isinstance(loss, MatrixPieces):  # which needs no cvxpy
        return Decision.of(loss, data, weight, constraints, n_threads)
    from wdro_fw.modelling.written import WrittenDecision, as_written

    loss, constraints = as_written(loss, constraints, getattr(data, "columns", None))
    kind = WrittenDecision if isinstance(loss, Written) else Decision
    return kind.of(loss, data, weight, constraints, n_threads)


def linear_task(problem: Problem) -> Task:
    """The task of a problem that is known to be a prediction."""
    assert isinstance(problem.task, Task)
    return problem.task


def check_settings(tol: object, max_iter: object, time_limit: object) -> Settings:
    seconds = (
        math.inf if time_limit is None else check_number("time_limit", time_limit, closed="(]")
    )
    return Settings(
        check_number("tol", tol, 0, 1, "()"),
        check_count("max_iter", max_iter),
        deadline=time.monotonic() + seconds,
    )


def _warn_unless_optimal(solution: Solution, radius: float, tol: float, advice: str) -> None:
    if solution.status == "optimal":
        return
    if solution.status == "no_minimizer":
        message = (
            f"No minimiser exists at radius {radius:.3g}: the classes are separable, wholly or in "
            "part, or y is zero for a whole level. The loss then keeps falling as the coefficients "
            "grow. Use the default ball with a larger radius, and every feature penalised."
        )
    elif solution.status == "approximate":
        message = (
            "The worst case has no exact form in this ball, so the objective "
            f"{solution.objective:.6g} is an upper bound. The lower bound is "
            f"{solution.lower_bound}. The l1 norm with a Box as the support is exact."
        )
    else:
        gap = "unknown" if solution.gap is None else f"{solution.gap:.2g}"
        limits = {"iteration_limit": "Raise max_iter.", "time_limit": "Raise time_limit."}
        advice = limits.get(solution.status, advice)
        if solution.violation > tol:
            gap += f", a constraint is breached by {solution.violation:.2g} of its terms"
        message = (
            f"The {solution.solver} solver ended with the status {solution.status!r} at radius "
            f"{radius:.3g}. The relative gap is {gap}, and tol is {tol:g}. {advice}"
        )
    warnings.warn(message, ConvergenceWarning, stacklevel=4)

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

from wdro_fw.ambiguity.column_order import check_one_order, in_column_order
from wdro_fw.contracts.ambiguity import AmbiguitySet, WorstCase
from wdro_fw.contracts.decision import DecisionTask, SampleLoss
from wdro_fw.contracts.loss import Loss
from wdro_fw.contracts.solver import Settings, Solution, Solver
from wdro_fw.contracts.task import Task
from wdro_fw.data.arrays import Array, LabelArray
from wdro_fw.data.checks import check_count, check_flag, check_number
from wdro_fw.data.frames import column_names
from wdro_fw.data.iterators import reusable
from wdro_fw.data.row_order import check_rows
from wdro_fw.losses.of_samples import Written
from wdro_fw.modelling.confidence import ConfidenceSearch
from wdro_fw.modelling.cross_validation import cross_validate
from wdro_fw.modelling.decision import Decision
from wdro_fw.modelling.posed import PosedTask
from wdro_fw.modelling.prediction import Prediction, held_out_groups, known_groups
from wdro_fw.modelling.progress import progress_bar
from wdro_fw.plugins.registry import registry
from wdro_fw.radius.parameter import (
    Parameter,
    Radius,
    check_radii,
    check_radius,
    confidence_in,
    given_radius,
    is_automatic,
    listed_radii,
    searches_radius,
)
from wdro_fw.radius.search import Evaluation, RadiusSearch
from wdro_fw.radius.splits import held_out_rows
from wdro_fw.reformulate.expressions.matrices import needs_cvxpy

COUNT_NAME = "radii, unless a list,"


@dataclass(frozen=True)
class RadiusPath:
    """One solution per radius.

    Attributes
    ----------
    radii : ndarray of shape (n_radii,)
        The radii.
    solutions : list of Solution
        The solution at each.
    """

    radii: Array
    solutions: list[Solution]

    @property
    def coefs(self) -> Array:
        """The coefficients of a linear model, stacked with one entry per radius."""
        return np.array([solution.linear_model.coef for solution in self.solutions])

    @property
    def intercepts(self) -> Array:
        """The intercepts of a linear model, stacked with one entry per radius."""
        return np.array([solution.linear_model.intercept for solution in self.solutions])

    @property
    def objectives(self) -> Array:
        """The worst-case expected loss at each radius."""
        return np.array([solution.objective for solution in self.solutions])


class Problem:
    """Minimise the worst expected loss of a linear model, or of a decision, over an ambiguity set.

    Parameters
    ----------
    loss : str, Loss, cvxpy expression or SampleLoss
        For a prediction, the name or object of its loss. For a decision, a cvxpy expression, which
        may hold an `Uncertain`; or a `SampleLoss` such as `MaxAffine`, or a plugin's name for one.
    data : tuple or array-like
        For a prediction, (X, y), where X is an array, a SciPy sparse matrix or a Dask collection,
        and is read in place where possible. For a decision, an (N, m) array or table of samples,
        or an array with a sample of the shape of its `Uncertain` in each row.
    ambiguity : str or AmbiguitySet, default="wasserstein"
        The ball: "wasserstein", "kl", "chi2", "tv", "cvar", "worst_group", a plugin's name, or an
        object.
    radius : float, {"auto", "cv"}, list of float or cvxpy Parameter, default="auto"
        The size of the ball, as a distance. "cv", or a list of distances, chooses it on held-out
        rows. "auto" is a quicker search around the level of sampling noise, for a prediction. A
        Parameter is read at each solve.
    constraints : constraint, callable or list of them, default=()
        For a decision, cvxpy constraints on its variables, and bounds on an `expectation`, a `cvar`
        or a `probability`. For a prediction, functions from the cvxpy vector of coefficients to
        constraints, such as `lambda coef: coef >= 0`; with several classes they get one row per
        class.
    sample_weight : array-like of shape (n_rows,), optional
        The weight of each row.
    cv : int, splitter or list of splits, default=5
        The folds that choose the radius, unless it is a number.
    groups : array-like of shape (n_rows,), optional
        Each row's label, such as its site. Whole groups are held out to choose the radius, unless
        the ambiguity set takes them, as `WorstGroup` does.
    confidence : float, optional
        With it, the search takes the least radius at which the objective bounds the true mean loss,
        and the uncertain constraints hold, with this probability. With `groups`, that is for one
        new group.
    fit_intercept : bool, default=True
        Whether a prediction has an intercept, which is never penalised.
    standardize : bool, default=False
        For a prediction, measure distances in standard deviations of each column, and of a
        response. A column of two values is measured by the step between them.
    n_threads : int, optional
        The threads of the compiled code. By default it takes the cores that the process may use,
        capped by `OMP_NUM_THREADS`.
    feature_names : list of str, optional
        The names of the columns, for error messages. By default a table's own.

    Attributes
    ----------
    ambiguity : AmbiguitySet
        The ball as an object.

    Examples
    --------
    Order at 1 and sell at 3, before the demand is known.

    >>> import cvxpy as cp
    >>> from wdro_fw import Problem, Uncertain
    >>> order, demand = cp.Variable(nonneg=True), Uncertain()
    >>> loss = order - 3 * cp.minimum(order, demand)
    >>> solution = Problem(loss, [[80], [90], [100], [110], [120]], radius=2).solve()
    >>> round(float(solution.value(order))), round(solution.objective)
    (110, -178)
    """

    def __init__(
        self,
        loss: object,
        data: object,
        *,
        ambiguity: str | AmbiguitySet = "wasserstein",
        radius: Radius | Parameter = "auto",
        constraints: object = (),
        sample_weight: object = None,
        cv: object = 5,
        groups: object = None,
        confidence: float | None = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        n_threads: int | None = None,
        feature_names: Sequence[str] | None = None,
    ) -> None:
        self.ambiguity: AmbiguitySet = registry().find(AmbiguitySet, ambiguity)
        radius, constraints = reusable("radius", radius), reusable("constraints", constraints)
        feature_names = reusable("feature_names", feature_names)
        self._confidence = confidence_in(radius, confidence)
        self._cv, self._is_searched = (
            reusable("cv", cv),
            bool(confidence)
            or searches_radius(radius, None if self.ambiguity.takes_groups else groups),
        )
        is_chosen = self._is_searched or is_automatic(radius)
        self._radius, self._listed = (
            None if is_chosen else given_radius(radius),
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
        columns = self._posed.columns if feature_names is None else feature_names
        if isinstance(self._posed, Decision):
            check_one_order(self.ambiguity, self._posed.columns, self._posed.named_columns)
        self.ambiguity = self._posed.adapted(in_column_order(self.ambiguity, columns))

    def _note_rows(self, table: object, groups: object) -> None:
        check_rows(X=table, groups=groups)
        self._labelled_rows = table if hasattr(table, "iloc") else None
        self._groups = reusable("groups", groups)
        if self.ambiguity.takes_groups:
            self._posed.take_groups(self._groups)

    @property
    def task(self) -> Task | DecisionTask:
        """The loss, the data and the constraints, as a `Task` or a `DecisionTask`."""
        return self._posed.task

    @property
    def classes(self) -> LabelArray | None:
        """The sorted labels, for a classification loss. Of two, the second is coded +1."""
        return self._posed.classes

    @property
    def radius(self) -> float:
        """The radius as a number, also where it was to be chosen. That may take many solves."""
        if self._radius is not None:
            return check_radius(getattr(self._radius, "value", self._radius))
        if search := self.radius_search:
            return search.best_radius
        if self._chosen_radius is None:
            self._chosen_radius, _ = self._choose_radius("auto", Settings())
        return self._chosen_radius

    @radius.setter
    def radius(self, radius: float) -> None:
        self._radius = given_radius(radius)

    def _choose_radius(
        self, solver: str | Solver, settings: Settings
    ) -> tuple[float, Solution | None]:
        return self._posed.choose_radius(self.ambiguity, self._cv, self._groups, solver, settings)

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
        """Cross-validate the radius, with one warm-started path per fold.

        A problem with `radius="cv"` then takes the best one.

        Parameters
        ----------
        cv : int, splitter or list of splits, default=5
            The folds.
        groups : array-like of shape (n_rows,), optional
            Each row's label, such as its site, for the splitter.
        solver : str or Solver, default="auto"
            "auto", a solver, a registered name, or one of cvxpy's backends such as "SCS". A
            prediction's folds go to the native solver if it takes them.
        radii : array-like, optional
            The radii to try. By default they are the problem's own list, or else a grid.
        tol : float, default=1e-6
            The relative gap to reach for a decision. A prediction's folds need only rough fits.
        max_iter : int, default=5000
            The limit on the solver's iterations.
        n_jobs : int, optional
            How many folds joblib runs at once.

        Returns
        -------
        RadiusSearch
            The held-out results of each radius.
        """
        posed, settings = self._posed, check_settings(tol, max_iter, None)
        radii = self._listed if radii is None else radii
        if self._confidence:
            posed.check_claims(self.ambiguity)
            groups = held_out_groups(self.ambiguity, cv, groups)
            trial_of, splits = (
                partial(posed.trial, self.ambiguity, solver, settings),
                posed.row_splits(cv, groups),
            )
            known = known_groups(self.ambiguity, posed.task, groups)
            rows = held_out_rows(posed.weight, splits, cv, groups, known)
            search = ConfidenceSearch(
                trial_of, posed.claims, self._confidence, posed.weight, splits, rows, n_jobs
            ).run(self._grid(radii, solver), radii is None, self.ambiguity.largest_radius)
        else:
            splits = posed.splits(self.ambiguity, cv, groups)
            fold_of = partial(posed.fold, self.ambiguity, solver=solver, settings=settings)
            search, folds = cross_validate(
                fold_of, self._grid(radii, solver), splits, n_jobs, posed.claims.risks
            )
            for fold in folds:
                for radius, found in zip(search.radii, fold, strict=True):
                    if found and found[0].status not in posed.usual_in_folds:
                        _warn_unless_optimal(found[0], radius, tol, posed.advice)
            search = posed.settled(search)
        self._search = search if self._is_searched else None
        return search

    def _grid(self, radii: ArrayLike | None, solver: str | Solver) -> Array:
        if radii is None:
            return self._posed.radii_to_try(partial(self.radii, solver=solver))
        return check_radii(radii)

    def with_samples(
        self, data: object, sample_weight: object = None, groups: object = None
    ) -> Self:
        """Pose the same problem on other data.

        A decision's expressions are not compiled again. A radius that was to be chosen is chosen
        anew.

        Parameters
        ----------
        data : tuple or array-like
            The new data, in the form of the old. A table's columns are matched by name.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row.
        groups : array-like of shape (n_rows,), optional
            Each row's label, such as its site. Whole groups are held out to choose the radius.

        Returns
        -------
        Problem
            A new problem.
        """
        if self._confidence and self._groups is not None and groups is None:
            raise ValueError("The confidence is for a new group, so pass the new rows' groups too.")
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

        They share the data, and each one's solve starts from that of the one before. The automatic
        radius is chosen once, for this problem's own loss. The others take the same share of their
        own noise levels, but no more than all of it: they may have signal where this loss has none.
        """
        posed, ball = self._posed, self.ambiguity
        assert isinstance(posed, Prediction)
        if self._is_searched:
            return [self._with(posed.with_loss(loss)) for loss in losses]
        radii = [self.radius] * len(losses)
        if self._radius is None and (level := ball.auto_radius(posed.task)) > 0:
            share = min(self.radius / level, 1)
            radii = [
                self.radius
                if loss == posed.task.loss
                else share * ball.auto_radius(posed.with_loss(loss).task)
                for loss in losses
            ]
        problems = [*map(self._with, posed.for_losses(losses, ball, radii, solver, settings))]
        for problem, radius in zip(problems, radii, strict=True):
            problem.radius = radius
        return problems

    def evaluate(
        self, solution: Solution, held_out: object, sample_weight: object = None
    ) -> Evaluation:
        """Judge a solution on other data.

        Parameters
        ----------
        solution : Solution
            A solution of this problem.
        held_out : tuple or array-like
            Other data, in the form of `data`.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row.

        Returns
        -------
        Evaluation
            The mean loss, and how often each uncertain constraint fails.
        """
        return self._posed.evaluate(solution, held_out, sample_weight)

    def second_stage(self, solution: Solution, samples: object) -> dict[object, Array]:
        """Find the best second-stage decisions for some samples.

        Parameters
        ----------
        solution : Solution
            The first-stage decision.
        samples : array-like or table of shape (n_rows, size)
            The values of the uncertain vector.

        Returns
        -------
        dict
            For each variable of a `Recourse`, its best value for each of the samples.
        """
        if isinstance(posed := self._posed, Decision) and (
            actions := posed.second_stage(solution, posed.read(samples, None)[0])
        ):
            return actions
        raise ValueError("The problem has no Recourse.")

    def reweighted(self, sample_weight: object) -> Self:
        """Pose the same problem in the same units, with other weights on its rows.

        Parameters
        ----------
        sample_weight : array-like of shape (n_rows,)
            The new weight of each row.

        Returns
        -------
        Problem
            A new problem.
        """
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
        """Solve the problem.

        Any status but "optimal" comes with a warning. A decision's variables are left with their
        values.

        Parameters
        ----------
        solver : str or Solver, default="auto"
            "auto", a solver, a registered name, or one of cvxpy's backends such as "SCS".
        tol : float, default=1e-6
            The relative gap to reach.
        max_iter : int, default=5000
            The limit on the solver's iterations.
        time_limit : float, optional
            After this many seconds, the best answer so far is returned with its gap.
        verbose : bool, default=False
            Show a progress bar, and then print each of the attempts.

        Returns
        -------
        Solution
            The model or decision, with its certificate.
        """
        if self._radius is None and self._is_searched and self._search is None:
            self.search_radius(self._cv, self._groups, solver, tol=tol, max_iter=max_iter)
        settings = check_settings(tol, max_iter, time_limit)
        solution = self._solve(solver, settings, verbose)
        self._advise(solution, solver, settings)
        return solution

    def _advise(self, solution: Solution, solver: str | Solver, settings: Settings) -> None:
        self._posed.warn_of(self.ambiguity, self.radius)
        self._posed.publish(
            solution, self.radius, self._radius is None, partial(self._at, solver, settings)
        )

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

        Parameters
        ----------
        radii : int or array-like, default=30
            A count gives the grid of `Problem.radii`. A list is answered in its own order.
        solver : str or Solver, default="auto"
            "auto", a solver, a registered name, or one of cvxpy's backends such as "SCS".
        tol : float, default=1e-6
            The relative gap to reach.
        max_iter : int, default=5000
            The limit on the solver's iterations.
        time_limit : float, optional
            After this many seconds, the best answer so far is returned with its gap.
        verbose : bool, default=False
            Show a progress bar, and then print each of the attempts.

        Returns
        -------
        RadiusPath
            A solution for each radius.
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
        """Find the distribution in the ball on which a solution does worst.

        Parameters
        ----------
        solution : Solution, optional
            A solution of this problem. Without one, the problem is solved. The ball has the
            problem's own radius, also for a solution of its `path`.

        Returns
        -------
        WorstCase
            The distribution, and the solution's expected loss on it.
        """
        return self._posed.worst_case(
            self.ambiguity, lambda: (solution or self.solve(), self.radius)
        )

    def radii(self, count: int = 30, solver: str | Solver = "auto") -> Array:
        """Make a geometric grid down from the radius at which the coefficients vanish, and then 0.

        For a smooth penalty it starts where they nearly vanish, and for a decision at the spread of
        the samples.

        Parameters
        ----------
        count : int, default=30
            The number of radii.
        solver : str or Solver, default="auto"
            The solver for the fits that find the top of the grid.

        Returns
        -------
        ndarray of shape (count,)
            The radii, in falling order.
        """
        count = check_count(COUNT_NAME, count)
        solve = partial(self._at, solver, Settings())
        top, bottom = self._posed.path_ends(self.ambiguity, solve)
        return np.append(np.geomspace(top, bottom, count - 1), 0)

    def _solve(self, solver: str | Solver, settings: Settings, verbose: bool) -> Solution:
        """At the problem's own radius. Choosing "auto" may give the answer too."""
        solution = None
        with progress_bar(1, settings.tol) if verbose else nullcontext() as report:
            shown = replace(settings, report=report)
            if self._radius is None and self._chosen_radius is None and not self._is_searched:
                self._chosen_radius, solution = self._choose_radius(solver, shown)
            if solution is None:
                radii = np.array([self.radius])
                (solution,) = self._posed.solve_along(self.ambiguity, radii, solver, shown)
        if verbose:
            print(*solution.attempts, sep="\n")
        _warn_unless_optimal(solution, self.radius, settings.tol, self._posed.advice)
        return solution

    def _at(self, solver: str | Solver, settings: Settings, radius: float) -> Solution:
        return self._along(solver, settings, False, np.array([radius]))[0]

    def _along(
        self, solver: str | Solver, settings: Settings, verbose: bool, radii: Array
    ) -> list[Solution]:
        with progress_bar(radii.size, settings.tol) if verbose else nullcontext() as report:
            shown = replace(settings, report=report)
            solutions = self._posed.solve_along(self.ambiguity, radii, solver, shown)
        for radius, solution in zip(radii, solutions, strict=True) if verbose else ():
            print(*(f"Radius {radius:.3g}: {attempt}" for attempt in solution.attempts), sep="\n")
        return solutions


def _decision(
    loss: object, data: object, weight: object, constraints: Sequence[object], n_threads: int | None
) -> Decision:
    if not needs_cvxpy(loss):
        assert isinstance(loss, SampleLoss)
        return Decision.of(loss, data, weight, constraints, n_threads)
    from wdro_fw.modelling.written import WrittenDecision, as_written

    loss, constraints = as_written(loss, constraints, column_names(data))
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
            f"{solution.lower_bound}. The manual's page on decisions says which balls are exact."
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
